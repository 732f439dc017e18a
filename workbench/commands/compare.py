"""`wb compare`: one history under two versions of the code."""

import csv
import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from workbench.commands.accounting import accounting, extent, partly
from workbench.commands.hidden_ids import personal_among
from workbench.errors import WorkbenchError
from workbench.events import alias_of
from workbench.findings import Code, Fault, Finding, counted, refuse
from workbench.json_values import codec
from workbench.json_values.diff import FieldDiff, explain_diff
from workbench.json_values.paths import ABSENT
from workbench.privacy.redaction import Redactor
from workbench.project import Project
from workbench.reader import Reader
from workbench.replay.checkout import base_of, modules_from_working_tree
from workbench.replay.comparison import Comparison, Side, same_key
from workbench.replay.evidence import NOTHING_CHECKED, missing_evidence
from workbench.replay.examples import ExampleBuilder
from workbench.replay.loop import ReplayStats
from workbench.replay.observers import CALLS, Calls, SetAside, States
from workbench.replay.route import Route
from workbench.replay.tasks import Replay
from workbench.report import Report, Section, Table
from workbench.states import as_json
from workbench.stores.source import EVERYTHING, Selection
from workbench.workers.options import DEFAULT_POOL, PoolOptions

STATE_CHANGED = Code(
    "state-changed",
    "The working tree leads to another state than the base does.",
    "If that is the point of the change, all is well. `wb compare --changes FILE` lists every key.",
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
    base: str,
    selection: Selection = EVERYTHING,
    *,
    pool: PoolOptions = DEFAULT_POOL,
    changes: Path | None = None,
    show_values: bool = False,
) -> Report:
    """Replay the chosen streams with the working tree and with `base`, and write what changed to `changes`."""
    found = compare_with(project, base, selection, pool, changes, show_values)
    changed, (before, after) = found.changed, (it.calls for it in found.stats)
    changed.findings.extend(found.in_base)
    calls = [[stub, before[stub], after[stub], after[stub] - before[stub]] for stub in sorted(before | after)]
    changed.tables.append(Table("Calls answered by stubs", ["stub", *SIDES, "difference"], calls))
    if not changed.counts["states_compared"] and not after and not changed.findings:
        changed.findings.add(NOTHING_CHECKED, "Neither version has a projection with a state.")
    states = f"{changed.counts['states_different']:,} of {counted(changed.counts['states_compared'], 'state')}"
    summary = f"{states} changed against {base}, over {extent(found.stats[1])}.{partly(selection)}"
    return Report.of("compare", summary, replace(found.read, tables=[]), changed)


class Compared(NamedTuple):
    """One history under the base and the working tree."""

    read: Section
    changed: Section
    in_base: list[Finding]  # what went wrong there
    set_aside: set[str]  # streams that either side could not replay
    stats: tuple[ReplayStats, ReplayStats]  # of each side


def compare_with(
    project: Project, base: str, selection: Selection, pool: PoolOptions, changes: Path | None, show_values: bool
) -> Compared:
    """Replay with both versions of the code, and compare their states and calls."""
    refuse(project.faults())
    pool.require_server(project.config.store, "the store")
    with ExitStack() as stack:
        old = stack.enter_context(base_of(project.config, base))
        workers = stack.enter_context(pool.start(project, seed=1))
        old_workers = stack.enter_context(pool.start(old.project, seed=1, path=old.path, cwd=old.project.config.root))
        source, comparison = stack.enter_context(project.open_store()), stack.enter_context(Comparison(project))
        try:
            old_keyed, old_texts = old_workers.submit(_describe, (old.top, old.instead_of)).result()
        except WorkbenchError as error:
            raise WorkbenchError(f"The base, {base}, cannot be replayed. {error}") from None
        replay = Replay(observers=(States, Calls, SetAside), show_values=show_values)
        keyed = {projection.name for projection in project.projections if projection.key}
        ours = Route(workers, source, selection, replay, keyed=bool(keyed))
        theirs = Route(old_workers, source, selection, replay, keyed=bool(old_keyed), ranges=ours.ranges)
        set_aside = _replay(ours, "left", SIDES[1], comparison) | _replay(theirs, "right", SIDES[0], comparison)
        read = accounting(project, source, selection, ours.stats)
        examples = ExampleBuilder(Reader(project, source), show_values)
        examples.redactor.safe_texts.update(old_texts)
        names = comparison.projections() if changes else ()
        hidden = personal_among(project, {key for it in names for key, new, was in comparison.pairs(it) if new != was})
        with _exporter(changes, hidden) as write:
            changed = _changes(project, comparison, examples, keyed | old_keyed, set_aside, write)
        changed.findings.extend([*ours.stats.findings, *missing_evidence(project, source, selection, ours.stats)])
    in_base = []
    for each in theirs.stats.findings:
        where = f"In the base, at {each.file}:{each.line}" if each.file else "In the base"
        in_base.append(replace(each, message=f"{where}: {each.message}", file=None, line=None))
    return Compared(read, changed, in_base, set_aside, (theirs.stats, ours.stats))


def _replay(route: Route, side: Side, label: str, comparison: Comparison) -> set[str]:
    """Add a route's states and calls to the comparison, and return the streams that it set aside."""
    set_aside: set[str] = set()
    for _, result in route.results(f"Replaying the {label}"):
        comparison.add(side, [*result.of(States), *result.of(Calls)])
        set_aside.update(map(same_key, result.of(SetAside)))
    return set_aside


def _describe(project: Project, trees: tuple[Path, Path]) -> tuple[set[str], set[str]]:
    """In a base's worker, return its keyed projections, and the texts of its code."""
    refuse(project.faults())
    if found := modules_from_working_tree(*trees):
        raise WorkbenchError(f"It imports {found[0]} from the working tree. Commit that file, or use a whole folder.")
    return {projection.name for projection in project.projections if projection.key}, Redactor(project).safe_texts


class _FieldChanges:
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


def _changes(
    project: Project,
    comparison: Comparison,
    examples: ExampleBuilder,
    keyed: set[str],
    set_aside: set[str],
    write: Callable[..., None],
) -> Section:
    section, fields = (
        Section(counts={"states_compared": 0, "states_different": 0}),
        dict[tuple[str, str], _FieldChanges](),
    )
    places = {projection.name: projection.place for projection in project.projections}
    redactor = examples.redactor.knowing([], complete=False)  # to read each changed stream again would take too long
    for name in comparison.projections():
        fault = Fault(STATE_CHANGED, f"A state of {name} changed.", places.get(name))
        if name == CALLS:
            fault = Fault(CALLS_CHANGED, "The calls to stubs, or their arguments, changed.")
        for key, new, old in () if set_aside and name in keyed else comparison.pairs(name):
            if same_key(key) in set_aside:
                continue
            section.counts["states_compared"] += name != CALLS
            before, after = (ABSENT if it is None else codec.decode(it) for it in (old, new))
            if old == new or not (found := list(explain_diff(before, after))):
                continue
            found = [] if name == CALLS else found  # only their digests are known
            section.findings.add_fault(fault, partial(examples.of_difference, key, name in keyed, found, SIDES))
            section.counts["states_different"] += name != CALLS
            for path, *values in found or [FieldDiff((), "", "")]:
                shown = redactor.pair(*values)
                write(name, key, redactor.path(path), *shown)
                if found:
                    general = re.sub(r"\[\d+]", "[]", redactor.path(path)) or "(the state)"
                    fields.setdefault((name, general), _FieldChanges()).add(*shown)
    ranked = sorted(fields.items(), key=lambda item: (-item[1].changed, item[0]))
    section.details["changes"] = [{"projection": name, "path": path, **it.summary()} for (name, path), it in ranked]
    section.tables = _tables(section.details["changes"][:ROWS_SHOWN])
    return section


def _tables(found: list[dict[str, Any]]) -> list[Table]:
    named = [(f"{it['projection']}: {it['path']}", it) for it in found]
    moves = [[name, *move.values()] for name, it in named for move in it["transitions"]]
    sums = [[name, it["changed"], *it["numbers"].values()] for name, it in named if it["numbers"]]
    return [
        Table("Changed categories", ["field", "from", "to", "states"], moves),
        Table(
            "Changed numbers", ["field", "states", "sum before", "sum after", "least change", "median", "most"], sums
        ),
    ]


@contextmanager
def _exporter(path: Path | None, hidden: set[str]) -> Iterator[Callable[..., None]]:
    if path is None:
        yield lambda *cells: None
        return
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["projection", "key", "field", "before", "after"])
        yield lambda name, key, *cells: writer.writerow(
            map(_inert, (name, alias_of(key) if key in hidden else key, *cells))
        )


def _inert(value: Any) -> str:
    """A cell that a spreadsheet does not run, and that sends no escape sequence to a terminal."""
    if not isinstance(value, str):
        return codec.encode(value).decode()
    text = re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]", lambda match: ascii(match[0])[1:-1], value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r", "\n")) else text
