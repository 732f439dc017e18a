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
    suspects = [field for field, repeated in leaves.items() if not covers(discards, field, repeated)]
    lost = _never_used(check, slot, suspects)
    widest = {_widest(field, leaves, lost): loss for field, loss in reversed(lost.items())}
    return [loss._replace(field=field) for field, loss in sorted(widest.items())]


def _never_used(check: StepCheck, slot: int, suspects: list[FieldPath]) -> dict[FieldPath, Loss]:
    """Try other values in each suspect field, and return the smallest proof for those that never had an effect."""
    shape = shape_of(check.schemas[slot])
    tries = dict.fromkeys(suspects, 0)  # a field leaves this once it has had an effect
    lost: dict[FieldPath, Loss] = {}
    for case, outcome in check.results:
        if not tries:
            break
        if outcome.faults:
            continue
        for spot in shape.walk(case.given[slot]):
            field = spot.field_path
            if tries.get(field, _MAX_TRIES) >= _MAX_TRIES:
                continue
            tries[field] += 1
            for other, result in _alternatives(check, slot, case, spot, tries[field]):
                if result.fingerprint != outcome.fingerprint:
                    del tries[field]
                    lost.pop(field, None)
                    break
                loss = Loss(field, case, other, outcome)
                lost[field] = min(lost.get(field, loss), loss, key=_size)
    return lost


def _size(loss: Loss) -> int:
    return len(codec.encode([loss.case.given, loss.other.given]))


def _alternatives(check: StepCheck, slot: int, case: Case, spot: Spot, turn: int) -> Iterator[tuple[Case, CaseOutcome]]:
    """Yield the valid inputs that differ from a case in one spot, with their outcomes."""
    for value in _other_values(check, spot, turn):
        payload = put(case.given[slot], spot.path, value)
        if not is_valid(check.schemas[slot], payload):
            continue
        other = case.having(slot, payload)
        result = check.attempt(other)
        if not result.is_impossible:
            yield other, result


def _other_values(check: StepCheck, spot: Spot, turn: int) -> Iterator[Any]:
    values: list[Any] = [*samples(spot.field), ABSENT]
    if turn <= _THOROUGH_TRIES:
        values += [*check.hints, *extremes(spot.field)]
    else:
        values = [values[(turn + offset) % len(values)] for offset in range(2)]

    present = _text_of(spot.value)
    for value in values:
        if _text_of(value) == present:
            continue
        if value is ABSENT and (isinstance(spot.path[-1], int) or spot.field_path[-1] == ENTRY):
            continue
        yield value


def _text_of(value: Any) -> bytes | None:
    return None if value is ABSENT else codec.encode(value)


def _leaves(shape: Shape, field: FieldPath = (), repeated: bool = False) -> Iterator[tuple[FieldPath, bool]]:
    """Fields with no named field inside, and whether they lie in a recursion. A list of numbers is one field."""
    repeated = repeated or shape.is_repeated
    inner = [leaf for name, child in shape.fields.items() for leaf in _leaves(child, (*field, name), repeated)]
    for name, child in ((ITEM, shape.items), (ENTRY, shape.entries)):
        if isinstance(child.document, dict):
            is_map = name == ENTRY and not shape.fields  # a map's values can be lost while its keys are kept
            path = (*field, name)
            inner += [leaf for leaf in _leaves(child, path, repeated) if is_map or leaf[0] != path]

    if inner:
        yield from inner
    elif field and samples(shape):
        yield field, repeated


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
    """Return the outermost object around a field whose fields are all lost: `address` rather than `address.city`."""
    for end in range(1, len(field)):
        if field[end - 1] not in (ITEM, ENTRY) and all(leaf in lost for leaf in leaves if leaf[:end] == field[:end]):
            return field[:end]
    return field
