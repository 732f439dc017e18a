"""How the states of two replays differ, as a section of a report and as a CSV file."""

import re
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from workbench.commands.changes_file import ChangesFile, changes_file
from workbench.commands.hidden_ids import personal_among
from workbench.json_values import codec
from workbench.json_values.aligned_diff import explain_diff
from workbench.json_values.diff import FieldDiff
from workbench.json_values.paths import ABSENT
from workbench.json_values.states import as_json
from workbench.privacy.marks import marks_of
from workbench.privacy.naming import personal_names
from workbench.privacy.origins import Origin
from workbench.replay.comparison import Comparison, Pair, same_key
from workbench.replay.examples import ExampleBuilder, Producer
from workbench.replay.experiment import Origins
from workbench.replay.observers import CALLS
from workbench.results.findings import Code, Fault
from workbench.results.report import Section, Table
from workbench.results.shown import Shown, ShownDifference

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


class TwoReplays(NamedTuple):
    """The states of two replays, the new ones on the left."""

    comparison: Comparison
    old: Producer
    new: Producer
    keyed: set[str]  # the projections with keys of their own
    set_aside: set[str]  # the streams that either side could not replay


def state_changes(
    examples: ExampleBuilder, replays: TwoReplays, file: Path | None, also_personal: Iterable[tuple[str, str]] = ()
) -> Section:
    """Describe how the new states differ from the old ones, and write each change to `file`.

    `also_personal` has values that the store does not, each after its stream.
    """
    comparison = replays.comparison
    names = comparison.projections()
    keys = {key for name in names for key, new, old in comparison.pairs(name) if new != old} if file else set()
    personal = personal_among(examples.redactor.project, keys) | set(personal_names(keys, also_personal, hashed=True))
    with changes_file(file, {key: examples.store_key.alias(key) for key in personal}) as written:
        changes = _StateChanges(examples, replays, written)
        for name in names:
            changes.add(name)
    return changes.section()


class _StateChanges:
    def __init__(self, examples: ExampleBuilder, replays: TwoReplays, file: ChangesFile | None) -> None:
        self._examples = examples
        self._replays = replays
        self._file = file
        self._project = examples.redactor.project
        self._has_marks = marks_of(self._project).any_personal
        self._of_no_stream = examples.redactor.knowing([], complete=False)
        self._section = Section(counts={"states_compared": 0, "states_different": 0})
        self._fields: dict[tuple[str, str], _FieldChanges] = {}

    def add(self, name: str) -> None:
        """Compare the states of one projection, or the calls to stubs."""
        if self._replays.set_aside and name in self._replays.keyed:
            return
        if name == CALLS:
            self._add_calls()
            return

        old_origins, new_origins = self._origins(name)
        for pair in self._replays.comparison.pairs(name):
            if same_key(pair.key) in self._replays.set_aside:
                if self._file and pair.left != pair.right:
                    self._file.add_key(name, pair.key, "(not compared, for a bad event)")
                continue
            self._section.counts["states_compared"] += 1
            if found := _differences(pair):
                scope = () if name in self._replays.keyed else (pair.key,)
                self._add_state(name, pair.key, found, (old_origins.of(name, *scope), new_origins.of(name, *scope)))

    def _changed_keys(self, name: str) -> Iterator[str]:
        for key, new, old in self._replays.comparison.pairs(name):
            if new != old and same_key(key) not in self._replays.set_aside:
                yield key

    def _origins(self, name: str) -> tuple[Origins, Origins]:
        """Find on each side which fields of the changed states depend on personal values."""
        changed = list(self._changed_keys(name)) if self._has_marks else []
        if not changed:
            return Origins(), Origins()
        streams = [] if name in self._replays.keyed else changed
        return self._replays.old.origins(name, streams), self._replays.new.origins(name, streams)

    def _add_calls(self) -> None:
        """Only their digests are known."""
        fault = Fault(CALLS_CHANGED, "The calls to stubs, or their arguments, changed.")
        for key in self._changed_keys(CALLS):
            self._section.findings.add(fault.code, fault.message, stream_id=key)
            if self._file:
                self._file.add_key(CALLS, key)

    def _add_state(self, name: str, key: str, found: list[FieldDiff], origins: tuple[Origin, Origin]) -> None:
        is_keyed = name in self._replays.keyed
        place = next((projection.place for projection in self._project.projections if projection.name == name), None)
        example = partial(self._examples.of_difference, key, is_keyed, found, SIDES, origins)
        self._section.findings.add_fault(Fault(STATE_CHANGED, f"A state of {name} changed.", place), example)
        self._section.counts["states_different"] += 1

        redactor = self._of_no_stream
        if self._has_marks and not is_keyed:  # only then is it worth the time to read the stream again
            redactor = self._examples.redactor_for(key, complete=True)
        differences = [redactor.difference(field_diff, *origins) for field_diff in found]
        for shown in differences:
            field = re.sub(r"\[\d+]", "[]", shown["path"]) or "(the state)"
            self._fields.setdefault((name, field), _FieldChanges()).add(shown)
        if self._file:
            listed = self._examples.listed_key(key, origins[0] | origins[1]) if is_keyed else key
            self._file.add_differences(name, listed, differences)

    def section(self) -> Section:
        ranked = sorted(self._fields.items(), key=lambda item: (-item[1].changed, item[0]))
        changes = [{"projection": name, "path": path, **field.summary()} for (name, path), field in ranked]
        self._section.details["changes"] = changes
        self._section.tables = _tables(changes[:ROWS_SHOWN])
        return self._section


def _differences(pair: Pair) -> list[FieldDiff]:
    if pair.left == pair.right:
        return []
    after = ABSENT if pair.left is None else codec.decode(pair.left)
    before = ABSENT if pair.right is None else codec.decode(pair.right)
    return list(explain_diff(before, after))


class _FieldChanges:
    """How one field changed, over all states."""

    def __init__(self) -> None:
        self.changed = 0
        self._transitions: Counter[tuple[bytes, bytes]] = Counter()
        self._before = Decimal()
        self._gains: list[Decimal] = []

    def add(self, difference: ShownDifference) -> None:
        old = difference["left"]
        new = difference["right"]
        self.changed += 1
        if _is_number(old) and _is_number(new):
            self._before += Decimal(str(old))
            self._gains.append(Decimal(str(new)) - Decimal(str(old)))
        else:
            self._transitions[_category(old), _category(new)] += 1

    def summary(self) -> dict[str, Any]:
        commonest = sorted(self._transitions.items(), key=lambda item: (-item[1], item[0]))[:ROWS_SHOWN]
        transitions = [
            {"from": codec.decode(old), "to": codec.decode(new), "count": count} for (old, new), count in commonest
        ]
        return {"changed": self.changed, "transitions": transitions, "numbers": self._numbers()}

    def _numbers(self) -> Any:
        if not self._gains:
            return None
        numbers = {
            "sum_before": self._before,
            "sum_after": self._before + sum(self._gains),
            "min": min(self._gains),
            "median": statistics.median(self._gains),
            "max": max(self._gains),
        }
        return as_json(numbers)


def _is_number(value: Shown) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _category(value: Shown) -> bytes:
    if isinstance(value, dict):
        return codec.encode("(an object)")
    return codec.encode("(a list)" if isinstance(value, list) else value)


def _tables(changes: list[dict[str, Any]]) -> list[Table]:
    transitions = []
    sums = []
    for change in changes:
        field = f"{change['projection']}: {change['path']}"
        transitions += [[field, *transition.values()] for transition in change["transitions"]]
        if change["numbers"]:
            sums.append([field, change["changed"], *change["numbers"].values()])
    of_numbers = ["field", "states", "sum before", "sum after", "least change", "median", "most"]
    return [
        Table("Changed categories", ["field", "from", "to", "states"], transitions),
        Table("Changed numbers", of_numbers, sums),
    ]
