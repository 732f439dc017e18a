"""Which declared fields of its input a step never uses."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from workbench.checks.runner import Case, CaseOutcome
from workbench.checks.step_check import StepCheck
from workbench.json_values import codec
from workbench.json_values.paths import ABSENT, put
from workbench.results.findings import Code
from workbench.schemas.fields import ENTRY, ITEM, FieldPath, Spot, show_field
from workbench.schemas.sampling.payloads import is_valid
from workbench.schemas.sampling.samples import extremes, samples
from workbench.schemas.sampling.shapes import Shape, shape_of

LOST_FIELD = Code(
    "lost-field",
    "A field of a step's input never influences its output.",
    "Carry the field over. If it is meant to go, name it in the step's `discards`.",
)
_THOROUGH_TRIES = 30  # after this many inputs, each further one tries only a few other values
_MAX_TRIES = 1000


class Loss(NamedTuple):
    """Two inputs that differ in a field and give the same outcome."""

    field: FieldPath
    case: Case
    other: Case
    outcome: CaseOutcome


def losses(check: StepCheck, slot: int) -> list[Loss]:
    """Return the fields of one input for which no other value, and no absence, ever changes the output."""
    shape = shape_of(check.schemas[slot])
    leaves = dict(_leaves(shape))
    discards = check.step.discards
    suspects = {field: 0 for field, repeated in leaves.items() if not covers(discards, field, repeated)}
    lost: dict[FieldPath, Loss] = {}
    for case, outcome in check.results:
        if not suspects:
            break
        for spot in () if outcome.faults else shape.walk(case.given[slot]):
            if suspects.get(spot.field_path, _MAX_TRIES) >= _MAX_TRIES:
                continue
            suspects[spot.field_path] += 1
            for other, result in _alternatives(check, slot, case, spot, suspects[spot.field_path]):
                if result.fingerprint != outcome.fingerprint:
                    del suspects[spot.field_path]
                    lost.pop(spot.field_path, None)
                    break
                loss = Loss(spot.field_path, case, other, outcome)
                lost[spot.field_path] = min(lost.get(spot.field_path, loss), loss, key=_size)
    widest = {_widest(field, leaves, lost): loss for field, loss in reversed(lost.items())}
    return [loss._replace(field=field) for field, loss in sorted(widest.items())]


def _size(loss: Loss) -> int:
    return len(codec.encode([loss.case.given, loss.other.given]))


def _alternatives(check: StepCheck, slot: int, case: Case, spot: Spot, turn: int) -> Iterator[tuple[Case, CaseOutcome]]:
    values: list[Any] = [*samples(spot.field), ABSENT]
    if turn <= _THOROUGH_TRIES:
        values += [*check.hints, *extremes(spot.field)]
    else:
        values = [values[(turn + offset) % len(values)] for offset in range(2)]
    present = None if spot.value is ABSENT else codec.encode(spot.value)
    for value in values:
        if present == (None if value is ABSENT else codec.encode(value)):
            continue
        if value is ABSENT and (isinstance(spot.path[-1], int) or spot.field_path[-1] == ENTRY):
            continue
        if is_valid(check.schemas[slot], payload := put(case.given[slot], spot.path, value)):
            other = case.having(slot, payload)
            if not (result := check.attempt(other)).excluded:
                yield other, result


def _leaves(shape: Shape, field: FieldPath = (), repeated: bool = False) -> Iterator[tuple[FieldPath, bool]]:
    """Fields with no named field inside, and whether they lie in a recursion. A list of numbers is one field."""
    repeated = repeated or shape.is_repeated
    inner = [leaf for name, each in shape.fields.items() for leaf in _leaves(each, (*field, name), repeated)]
    for name, each in ((ITEM, shape.items), (ENTRY, shape.entries)):
        if isinstance(each.document, dict):
            is_map = name == ENTRY and not shape.fields  # its values can be lost while its keys are kept
            inner += [leaf for leaf in _leaves(each, (*field, name), repeated) if is_map or leaf[0] != (*field, name)]
    yield from inner or ([(field, repeated)] if field and len(samples(shape)) > 0 else [])


@lru_cache(maxsize=16384)
def covers(declared: tuple[str, ...], field: FieldPath, repeated: bool = False, least: int = 0) -> bool:
    """Tell whether `discards` or `narrows` names a field, or a parent of it that is at `least` this deep.

    A recursive field is named once, not at every depth.
    """
    starts = range(len(field)) if repeated else [0]
    ends = range(least, len(field) + 1)
    names = {show_field(field[start:end]) for start in starts for end in ends if end > start}
    return any(name.removesuffix(ITEM).removesuffix(f".{ENTRY}") in names for name in declared)


def _widest(field: FieldPath, leaves: dict[FieldPath, bool], lost: dict[FieldPath, Loss]) -> FieldPath:
    """`address` rather than each of its fields, when all of them are lost."""
    for end in range(1, len(field)):
        if field[end - 1] not in (ITEM, ENTRY) and all(leaf in lost for leaf in leaves if leaf[:end] == field[:end]):
            return field[:end]
    return field
