"""How the states of two replays differ, as a section of a report and as a CSV file."""

import csv
import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

from workbench.commands.hidden_ids import personal_among
from workbench.events import alias_of
from workbench.file_modes import open_privately
from workbench.findings import Code, Fault
from workbench.json_values import codec
from workbench.json_values.aligned_diff import explain_diff
from workbench.json_values.diff import FieldDiff
from workbench.json_values.paths import ABSENT
from workbench.privacy.marks import marks_of
from workbench.privacy.naming import personal_names
from workbench.project import Project
from workbench.replay.comparison import Comparison, same_key
from workbench.replay.examples import ExampleBuilder
from workbench.replay.observers import CALLS
from workbench.report import Section, Table
from workbench.states import as_json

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


def state_changes(
    examples: ExampleBuilder,
    comparison: Comparison,
    keyed: set[str],
    set_aside: set[str],
    file: Path | None,
    also_personal: Iterable[tuple[str, str]] = (),
) -> Section:
    """Describe how the left side's states differ from the right side's, and write each change to `file`.

    `also_personal` has values that the store does not, each after its stream.
    """
    project = examples.redactor.project
    names = comparison.projections() if file else ()
    keys = {key for name in names for key, new, old in comparison.pairs(name) if new != old}
    hidden = personal_among(project, keys) | set(personal_names(keys, also_personal, hashed=True))
    with _exporter(file, hidden) as write:
        return _changes(project, comparison, examples, keyed, set_aside, write)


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
    of_no_stream = examples.redactor.knowing([], complete=False)
    has_marks = marks_of(project).any_personal  # only then is it worth the time to read each changed stream again
    for name in comparison.projections():
        fault = Fault(STATE_CHANGED, f"A state of {name} changed.", places.get(name))
        if name == CALLS:
            fault = Fault(CALLS_CHANGED, "The calls to stubs, or their arguments, changed.")
        for key, new, old in () if set_aside and name in keyed else comparison.pairs(name):
            if same_key(key) in set_aside:
                if old != new and name != CALLS:
                    write(name, key, "(not compared, for a bad event)", "", "")
                continue
            section.counts["states_compared"] += name != CALLS
            before, after = (ABSENT if it is None else codec.decode(it) for it in (old, new))
            if old == new or not (found := list(explain_diff(before, after))):
                continue
            found = [] if name == CALLS else found  # only their digests are known
            section.findings.add_fault(fault, partial(examples.of_difference, key, name in keyed, found, SIDES))
            section.counts["states_different"] += name != CALLS
            redactor = examples.redactor_for(key) if has_marks and name not in keyed else of_no_stream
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
    with open(path, "w", encoding="utf-8", newline="", opener=open_privately) as file:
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
