"""`wb replay` and `wb accept`."""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import msgspec
from msgspec.structs import replace

from workbench.findings import Findings, counted, refuse
from workbench.json_values import codec
from workbench.project import Project
from workbench.replay.accepted import FILE, Accepted, Entry
from workbench.replay.jobs import Job, Result, work
from workbench.replay.judge import Judge
from workbench.replay.loop import ACCEPTABLE
from workbench.replay.oracles import configured_oracles
from workbench.replay.parting import Parting
from workbench.replay.route import Parts, Route
from workbench.replay.showing import ExampleBuilder, start_report, verdict
from workbench.replay.verdicts import Difference
from workbench.report import Report, Table
from workbench.stores.store import EVERYTHING, Selection
from workbench.workers.options import DEFAULT_POOL, PoolOptions
from workbench.workers.pool import Workers


class Leftovers(msgspec.Struct):
    """For `accept`: what a replay found that could be accepted, and the identities of the entries that still apply."""

    events: list[Entry] = []
    differences: list[tuple[Entry, Difference]] = []
    in_use: set[tuple[str, str]] = set()


def replay(
    project: Project,
    selection: Selection = EVERYTHING,
    *,
    pool: PoolOptions = DEFAULT_POOL,
    projections: bool = True,
    states: Path | None = None,
    against: Path | None = None,
    show_values: bool = False,
    leftovers: Leftovers | None = None,
    every_bad_event: bool = False,
) -> Report:
    refuse(project.faults())
    pool.require_server(project.config.store, "the store")
    oracles = configured_oracles(project, against) if projections else []
    with ExitStack() as stack:
        workers = stack.enter_context(pool.start(project, seed=1))
        second = stack.enter_context(pool.start(project, seed=2, count=1))
        store = stack.enter_context(project.open_store())
        with store.db.moment():
            view, judge = store.pin(), Judge(project, store, selection, oracles, stack)
        parts, shower = Parts(store, selection), ExampleBuilder(project, store, show_values)
        current = [name for name in judge.oracles if name not in judge.checkpoints]
        job = Job(view, only=None if projections else (), states=None if states else tuple(current))
        job = replace(job, snapshots=judge.snapshots, show_values=show_values, every_bad_event=every_bad_event)
        route = Route(workers, job, parts, keyed=projections and bool(judge.keyed))
        repeats = _repeat_first_part(route, second)
        parting = Parting((workers, second), ("first run", "second run"), shower)
        with _states_file(states) as file:
            for each, result in route.results("Replaying"):
                judge.hear(result, current, each.keyed)
                if file:
                    file.writelines(_state_line(*state) for state in result.states)
                if leftovers is not None:
                    leftovers.events += result.bad_events
                if each.digests != "none" and not result.tally.findings:
                    again = repeats[each.keyed].result()
                    if again.digests != result.digests:
                        parting.explain(each, each)
        for name, position in judge.checkpoints.items():
            earlier = replace(view, last_position=min(position, view.last_position or position))
            with earlier.open() as past:
                job = Job(earlier, only=(name,), states=(name,), cut_short=True)
                lagging = Route(workers, job, Parts(past, selection), name in judge.keyed)
            for each, result in lagging.results(f"Replaying {name} to its checkpoint"):
                judge.hear(result, [name], each.keyed)
        report = start_report("replay", project, store, selection, route.tally)
        report.findings.extend(parting.findings)
        in_use = judge.add_verdict(report, shower, None if leftovers is None else leftovers.differences)
    if leftovers is not None:
        leftovers.in_use = in_use | route.tally.skipped
    report.summary = _summary(report)
    return report


def _repeat_first_part(route: Route, second: Workers) -> "dict[bool, Future[Result]]":
    """Run it again under another hash seed, to find results that vary. `verify` does so for the whole log."""
    route.jobs[0] = replace(route.jobs[0], digests="whole")
    if route.keyed_job and len(route.jobs) == 1:
        route.keyed_job = replace(route.keyed_job, digests="whole")
    jobs = [job for job in (route.jobs[0], route.keyed_job) if job and job.digests != "none"]
    return {job.keyed: second.submit(work, replace(job, states=(), snapshots=())) for job in jobs}


def _summary(report: Report) -> str:
    different, compared = report.counts["states_different"], counted(report.counts["states_compared"], "state")
    if different:
        return verdict(report, f"Production differs in {different:,} of {compared}.")
    matched = f" Production agrees on {compared}." if report.counts["states_compared"] else ""
    return verdict(report, f"Replayed {{log}}.{matched}" if report.ok else None)


@contextmanager
def _states_file(path: Path | None) -> Iterator[IO[bytes] | None]:
    """It gets its name only when it is whole."""
    if path is None:
        yield None
        return
    if path.is_symlink() or (path.exists() and not path.is_file()):  # such as /dev/stdout, which must stay
        with path.open("wb") as file:
            yield file
        return
    draft = path.with_name(f"{path.name}.partial")
    try:
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _state_line(projection: str, key: str, state: bytes) -> bytes:
    return codec.encode({"projection": projection, "key": key, "state": msgspec.Raw(state)}) + b"\n"


def accept(project: Project, reason: str, selection: Selection, *, pool: PoolOptions, against: Path | None) -> Report:
    """Record every bad event and difference that a replay finds now, and remove stale entries."""
    root = project.config.root
    before = accepted = Accepted.read(root)
    while True:  # skipping a bad event lets the rest of its stream run, which may show more
        found = Leftovers()
        report = replay(project, selection, pool=pool, against=against, leftovers=found, every_bad_event=True)
        known = {entry.identity for entry in accepted.events}
        events = {it.identity: replace(it, reason=reason) for it in found.events if it.identity not in known}
        if not events:
            break
        accepted = replace(accepted, events=[*accepted.events, *events.values()])
        accepted.write(root)
    acceptable = {code.name for code in ACCEPTABLE} | {entry.code for entry, _ in found.differences}
    remaining = [finding for finding in report.findings if finding.code not in acceptable or found.events]
    whole = not selection.partial and not remaining
    events_kept = [entry for entry in accepted.events if entry.identity in found.in_use or not whole]
    differences = [entry for entry in accepted.differences if entry.identity in found.in_use]
    differences += [replace(entry, reason=reason) for entry, _ in found.differences]
    after = Accepted(events=events_kept, differences=differences)
    if after != before or accepted != before:
        after.write(root)
    old, new = ({*it.events, *it.differences} for it in (before, after))
    added = Counter((entry.code, entry.about) for entry in new - old)
    findings = Findings()
    findings.extend(remaining)
    summary = f"Accepted {counted(added.total(), 'finding')}." if added else "Nothing to accept."
    summary += f" Stale entries removed: {len(old - new):,}." if old - new else ""
    counts = {**report.counts, "accepted": added.total(), "removed": len(old - new)}
    table = Table("Newly accepted", ["finding", "of", "count"], [[*key, count] for key, count in sorted(added.items())])
    notes = [f"Review {FILE} and commit it."] if old != new else []
    notes += ["The findings above cannot be accepted."] if remaining else []
    return Report("accept", summary, counts, findings, [table] if added else [], notes)
