"""`wb verify`: prove that a migrated copy gives the same states, and measure both routes."""

import math
from statistics import median

from workbench.commands.accounting import accounting, extent, findings_in, partly, without_schema
from workbench.commands.witnesses import ask_witnesses
from workbench.findings import Findings, counted, refuse
from workbench.migration.plan import PlanOptions
from workbench.migration.rehearsal import SIDES, Rehearsal, rehearse
from workbench.project import Project
from workbench.replay.route import Route
from workbench.report import Report, Section, Table
from workbench.stores.source import EVERYTHING, Selection
from workbench.workers.options import DEFAULT_POOL, PoolOptions

NOISE = 0.05  # two runs of one route differ by about this much even on a quiet machine


def verify(
    project: Project,
    selection: Selection = EVERYTHING,
    *,
    pool: PoolOptions = DEFAULT_POOL,
    repeat: int = 1,
    base: str | None = None,
    show_values: bool = False,
) -> Report:
    """Rehearse the migration of the chosen streams, and time each route `repeat` times."""
    summary, sections = verification(project, selection, pool, repeat, show_values, base)
    return Report.of("verify", summary, *sections)


def verification(
    project: Project,
    selection: Selection,
    pool: PoolOptions,
    repeat: int = 1,
    show_values: bool = False,
    base: str | None = None,
) -> tuple[str, list[Section]]:
    """Return the verdict and the sections of `wb verify`."""
    refuse(project.faults())
    options = PlanOptions(show_values=show_values, time_steps=True)
    with project.open_store() as store, rehearse(project, store, pool, options, selection) as rehearsal:
        sections = [accounting(project, store, selection, rehearsal.routes[0].stats), comparison(rehearsal)]
        summary = rehearsal_summary(rehearsal)
        if not rehearsal.findings:
            speed = _speed(rehearsal, _times(rehearsal.routes, repeat))
            said, witnessed = ask_witnesses(rehearsal, selection, pool, base)
            findings = Findings.join(*(it.findings for it in witnessed))
            summary = f"{counted(len(findings), 'finding')}. " * bool(findings) + summary + said
            sections += [*witnessed, speed]
        return summary + without_schema(project, rehearsal.routes[0].stats) + partly(selection), sections


def rehearsal_summary(rehearsal: Rehearsal) -> str:
    """Return the verdict on a rehearsal."""
    stats = rehearsal.routes[0].stats
    if not rehearsal.findings:
        states = f" and {counted(stats.counts['states'], 'state')}" if stats.counts["states"] else ""
        return f"Both routes agree on {extent(stats)}{states}."
    if not rehearsal.streams_different and not rehearsal.states_different:
        return findings_in(rehearsal.findings, stats)
    different = f"{counted(rehearsal.streams_different, 'stream')} and {counted(rehearsal.states_different, 'state')}"
    return f"The routes differ in {different}, over {extent(stats)}."


def comparison(rehearsal: Rehearsal) -> Section:
    """Return a rehearsal's findings, and how its routes compare."""
    months = sorted(rehearsal.plan.facts.months.items())
    timeline = [{"month": month, "kind": kind, "count": count} for (month, kind), count in months if month]
    section = Section(findings=rehearsal.findings, details={"timeline": timeline})
    for migrated in rehearsal.routes[1:]:
        section.counts = {
            "states_compared": rehearsal.routes[0].stats.counts["states"],
            "states_different": rehearsal.states_different,
            "streams_different": rehearsal.streams_different,
            "events_after": migrated.stats.counts["events_read"],
        }
    return section


def _times(routes: list[Route], repeat: int) -> list[list[float]]:
    times = [[route.seconds] for route in routes]
    for turn in range(1, repeat):
        for side in (1, 0) if turn % 2 else (0, 1):  # so that neither always comes first
            for _ in routes[side].results(f"Timing, {turn + 1} of {repeat}"):
                pass
            times[side].append(routes[side].seconds)
    return times


def _speed(rehearsal: Rehearsal, times: list[list[float]]) -> Section:
    """`times` are each route's seconds, one for each repeat. All seconds are summed over the workers."""
    plan, events, (slow, fast) = rehearsal.plan, rehearsal.routes[0].total, map(median, times)
    migration = plan.seconds + rehearsal.apply_seconds
    within_noise = abs(slow - fast) <= max(NOISE * slow, *(max(each) - min(each) for each in times))
    pays_off_after = math.ceil(migration / (slow - fast)) if plan.rows and not within_noise and fast < slow else None
    routes, rows = [], []
    for name, each in zip(SIDES, times, strict=True):
        rate = round(events / median(each))
        routes.append({"name": name, "seconds": [round(it, 4) for it in each], "events_per_second": rate})
        spread = f" ({min(each):.2f} to {max(each):.2f})" if len(each) > 1 else ""
        rows.append([f"replay, {name}", f"{median(each):.2f}{spread}", rate])
    rows.append(["the migration", f"{migration:.2f}", round(events / migration)])
    steps = plan.step_seconds.most_common()
    tables = [
        Table(f"Speed on {rehearsal.engine}", ["", "seconds", "events a second"], rows),
        Table("Costliest steps", ["step", "seconds"], [[name, f"{seconds:.3f}"] for name, seconds in steps[:5]]),
    ]
    details = {
        "engine": rehearsal.engine,
        "routes": routes,
        "migration_seconds": round(migration, 4),
        "pays_off_after": pays_off_after,
        "within_noise": within_noise,
        "steps": [{"step": name, "seconds": round(seconds, 4)} for name, seconds in steps],
    }
    if not plan.rows:
        note = "There is nothing to migrate."
    elif pays_off_after:
        note = f"Migrating pays for itself after {counted(pays_off_after, 'full replay')}."
    elif within_noise:
        note = "The routes' speeds are within the noise of each other: migrating would not pay for itself."
    else:
        note = "The migrated copy is slower to replay: migrating would not pay for itself."
    return Section(tables=tables, notes=[note], details={"speed": details})
