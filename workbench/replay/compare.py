"""`wb compare`: one history under two versions of the code."""

import csv
import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from workbench.errors import WorkbenchError
from workbench.findings import Code, counted, refuse
from workbench.json_values import codec
from workbench.json_values.diff import FieldDiff, explain_diff
from workbench.json_values.paths import ABSENT
from workbench.privacy.redaction import Redactor
from workbench.project import Project
from workbench.replay.checkout import base_of, strays
from workbench.replay.jobs import CALLS, Job
from workbench.replay.route import Parts, Route
from workbench.replay.showing import NOTHING_CHECKED, ExampleBuilder, start_report, verdict
from workbench.replay.spool import Spool
from workbench.replay.verdicts import same_key
from workbench.report import Report, Table
from workbench.states import as_json
from workbench.stores.store import EVERYTHING, Selection
from workbench.workers.options import DEFAULT_POOL, PoolOptions

STATE_CHANGED = Code(
    "state-changed",
    "The working tree leads to another state than the base does.",
    "If that is the point of the change, all is well. `--changes FILE` lists every key.",
)
CALLS_CHANGED = Code(
    "calls-changed",
    "The working tree would make other calls to a stub than the base, or give them other arguments.",
    "If that is the point of the change, all is well. `wb explain STREAM` shows a stream's calls.",
)
SIDES = ("base", "working tree")
ROWS_SHOWN = 20


def compare(
    project: Project,
    name: str,
    selection: Selection = EVERYTHING,
    *,
    pool: PoolOptions = DEFAULT_POOL,
    export: Path | None = None,
    show_values: bool = False,
) -> Report:
    refuse(project.faults())
    pool.require_server(project.config.store, "the store")
    with ExitStack() as stack:
        base = stack.enter_context(base_of(project.config, name))
        ours = stack.enter_context(pool.start(project, seed=1))
        theirs = stack.enter_context(pool.start(base.project, seed=1, path=base.path, cwd=base.project.config.root))
        store, spool = stack.enter_context(project.open_store()), stack.enter_context(Spool(project))
        try:
            base_keyed, base_texts = theirs.submit(_describe, (base.top, base.instead_of)).result()
        except WorkbenchError as error:
            raise WorkbenchError(f"The base, {name}, cannot be replayed. {error}") from None
        job, parts = Job(store.pin(), states=None, calls=True, show_values=show_values), Parts(store, selection)
        keyed = {projection.name for projection in project.projections if projection.key}
        routes = {"ours": Route(ours, job, parts, bool(keyed)), "theirs": Route(theirs, job, parts, bool(base_keyed))}
        aside: set[str] = set()
        for (side, route), label in zip(routes.items(), reversed(SIDES), strict=True):
            for _, result in route.results(f"Replaying the {label}"):
                spool.add(side, result.states)
                aside.update(map(same_key, result.aside))
        report = start_report("compare", project, store, selection, routes["ours"].tally)
        report.findings.extend(
            replace(
                it,
                message=f"In the base{f', at {it.file}:{it.line}' if it.file else ''}: {it.message}",
                file=None,
                line=None,
            )
            for it in routes["theirs"].tally.findings
        )
        shower = ExampleBuilder(project, store, show_values)
        shower.redactor.safe_texts.update(base_texts)
        with _exporter(export) as write:
            _add_changes(report, project, spool, shower, keyed | base_keyed, aside, write)
    calls = [route.tally.calls for route in routes.values()]
    if any(calls):
        rows = [
            [stub, calls[1][stub], calls[0][stub], calls[0][stub] - calls[1][stub]]
            for stub in sorted(calls[0] | calls[1])
        ]
        report.tables.append(Table("Calls that were not made", ["stub", *SIDES, "difference"], rows))
    counts = report.counts
    if not counts["states_compared"] and not calls[0] and report.ok:
        report.findings.add(NOTHING_CHECKED, "Neither version has a projection with a state.")
    changed = f"{counts['states_different']:,} of {counted(counts['states_compared'], 'state')} changed"
    report.summary = verdict(report, f"{changed} against {name}, over {{log}}.")
    return report


def _describe(project: Project, trees: tuple[Path, Path]) -> tuple[set[str], set[str]]:
    """In a base's worker: its keyed projections, and the texts of its code."""
    refuse(project.faults())
    if found := strays(*trees):
        raise WorkbenchError(f"It imports {found[0]} from the working tree. Commit that file, or use a whole folder.")
    return {projection.name for projection in project.projections if projection.key}, Redactor(project).safe_texts


class _Field:
    """How one field changed, over all states."""

    def __init__(self) -> None:
        self.changed = 0
        self.transitions: Counter[tuple[bytes, bytes]] = Counter()
        self.before = Decimal()
        self.gains: list[Decimal] = []

    def add(self, old: Any, new: Any) -> None:
        self.changed += 1
        if all(isinstance(it, int | float) and not isinstance(it, bool) for it in (old, new)):
            self.before += Decimal(str(old))
            self.gains.append(Decimal(str(new)) - Decimal(str(old)))
        else:
            self.transitions[codec.encode(_category(old)), codec.encode(_category(new))] += 1

    def summary(self) -> dict[str, Any]:
        moves = sorted(self.transitions.items(), key=lambda item: (-item[1], item[0]))[:ROWS_SHOWN]
        numbers = self.gains and {
            "sum_before": self.before,
            "sum_after": self.before + sum(self.gains),
            "min": min(self.gains),
            "median": statistics.median(self.gains),
            "max": max(self.gains),
        }
        return {
            "changed": self.changed,
            "transitions": [{"from": codec.decode(a), "to": codec.decode(b), "count": n} for (a, b), n in moves],
            "numbers": as_json(numbers) if numbers else None,
        }


def _category(value: Any) -> Any:
    return "(an object)" if isinstance(value, dict) else "(a list)" if isinstance(value, list) else value


def _add_changes(
    report: Report,
    project: Project,
    spool: Spool,
    shower: ExampleBuilder,
    keyed: set[str],
    aside: set[str],
    write: Callable[..., None],
) -> None:
    fields: dict[tuple[str, str], _Field] = {}
    places = {projection.name: projection.place for projection in project.projections}
    stranger = shower.redactor.knowing([], complete=False)  # to read each changed stream again would take too long
    for name in sorted({*spool.projections("ours"), *spool.projections("theirs")}):
        code, message = (
            (CALLS_CHANGED, "The calls to stubs, or their arguments, changed.")
            if name == CALLS
            else (STATE_CHANGED, f"A state of {name} changed.")
        )
        for key, new, old in spool.pairs(name) if not (aside and name in keyed) else ():
            if same_key(key) in aside:
                continue
            report.counts["states_compared"] += name != CALLS
            before, after = (ABSENT if it is None else codec.decode(it) for it in (old, new))
            if old == new or not (found := list(explain_diff(before, after))):
                continue
            example = {}
            if report.findings.wants_example(code, message, places.get(name)):
                example = shower.example(key, name in keyed, found if name != CALLS else [], SIDES)
            report.findings.add(code, message, places.get(name), **example)
            report.counts["states_different"] += name != CALLS
            for path, *values in found if name != CALLS else [FieldDiff((), "", "")]:
                shown = stranger.pair(*values)
                write(name, key, stranger.path(path), *shown)
                if name != CALLS:
                    general = re.sub(r"\[\d+]", "[]", stranger.path(path)) or "(the state)"
                    fields.setdefault((name, general), _Field()).add(*shown)
    ranked = sorted(fields.items(), key=lambda item: (-item[1].changed, item[0]))
    found_changes = [{"projection": name, "path": path, **field.summary()} for (name, path), field in ranked]
    report.details["changes"] = found_changes
    report.tables = _tables(found_changes[:ROWS_SHOWN])


def _tables(found: list[dict[str, Any]]) -> list[Table]:
    named = [(f"{it['projection']}: {it['path']}", it) for it in found]
    moves = [[name, *move.values()] for name, it in named for move in it["transitions"]]
    sums = [[name, it["changed"], *it["numbers"].values()] for name, it in named if it["numbers"]]
    tables = [
        Table("Changed categories", ["field", "from", "to", "states"], moves),
        Table("Changed numbers", ["field", "states", "sum before", "sum after", "change from", "median", "to"], sums),
    ]
    return [table for table in tables if table.rows]


@contextmanager
def _exporter(path: Path | None) -> Iterator[Callable[..., None]]:
    if path is None:
        yield lambda *cells: None
        return
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["projection", "key", "field", "before", "after"])
        yield lambda *cells: writer.writerow(map(_inert, cells))


def _inert(value: Any) -> str:
    """A cell that a spreadsheet does not run, and that sends no escape sequence to a terminal."""
    if not isinstance(value, str):
        return codec.encode(value).decode()
    text = re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]", lambda match: ascii(match[0])[1:-1], value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r", "\n")) else text
