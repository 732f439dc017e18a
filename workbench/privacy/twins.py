"""Twins of stored events: the same events, with other personal values.

What comes out differently for a twin was made from a personal value. One twin would miss a threshold, or a test for one
value, so there are several.
"""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from workbench.events import Kind, Row
from workbench.guard.bypass import bypass
from workbench.json_values import codec
from workbench.json_values.codec import FORGOTTEN_JSON
from workbench.json_values.states import plain
from workbench.privacy.leaks import OtherValues
from workbench.privacy.marks import marks_of
from workbench.privacy.own_texts import declared_names, own_constants
from workbench.privacy.pseudonyms import is_number, is_replaceable, like
from workbench.privacy.suspects import Change, Suspects
from workbench.project import Project
from workbench.schemas.fields import FieldPath, Spot
from workbench.upcasting.chain import Chain
from workbench.upcasting.steps import Step

_MEMBERS_TRIED = 20
_CONSTANTS_TRIED = 30
_DAY = re.compile(r"\d{4}-\d\d-\d\d")


def twin_of(suspects: Suspects, change: Change, row: Row) -> Row:
    """Return a row with each personal value replaced by what `change` gives for it."""
    if not suspects.may_lie_in(row):
        return row
    change_if_personal = partial(_if_personal, change)
    try:
        data = codec.encode(suspects.rewritten_payload(row, change_if_personal))
        metadata = row.metadata
        if metadata and suspects.may_lie_in_metadata:
            metadata = codec.encode(suspects.rewritten_metadata(row, change_if_personal))
    except (ValueError, RecursionError):  # the replay stops at this row anyway
        return row
    return replace(row, data=data, metadata=metadata)


def twin_chain(project: Project, suspects: Suspects, change: Change) -> Chain:
    """Return the chain in which the personal values that steps look up are changed too."""
    chain = project.chain
    if not chain.looked_up:
        return chain
    steps = [
        _with_twin_outputs(step, suspects, change) if suspects.looks_up_personal(step) else step for step in chain.steps
    ]
    return Chain(chain.catalog, steps, chain.serialized, TwinRows(project, change))


def _with_twin_outputs(step: Step, suspects: Suspects, change: Change) -> Step:
    """A marked field may be filled from a column that is not marked."""

    def twin(kind: Kind, payload: Any) -> Any:
        with bypass():
            row = Row("", kind.type, codec.encode(plain(payload)), kind.version)
            return codec.decode_with_forgotten(twin_of(suspects, change, row).data)

    def function(*arguments: Any) -> Any:
        result = step(*arguments)
        if step.action == "split":
            return [(name, twin(Kind.parse(name), payload)) for name, payload in result]
        return twin(step.targets[0], result)

    return replace(step, function=function)


class TwinRows:
    """The reference data, with other values in its personal columns."""

    def __init__(self, project: Project, change: Change) -> None:
        self._real = project.chain.lookups
        self._fields = marks_of(project).lookups
        self._change = change

    def find(self, name: str, key: Any) -> bytes | None:
        """Return a key's row, or None if there is none."""
        row = self._real.find(name, key)
        if row is None or not self._fields[name].holds_personal:
            return row
        with bypass():
            return codec.encode(self._fields[name].rewrite(codec.decode(row), partial(_if_personal, self._change)))


def _if_personal(change: Change, spot: Spot) -> Any:
    return change(spot) if spot.personal else spot.value


def basic_changes(project: Project) -> list[Change]:
    """List the changes that find most. The first changes every value."""
    return [OtherValues(project).other, least, most]


def further_changes(project: Project) -> Iterator[Change]:
    """Yield the changes that find what a length, a last digit, a member or a test for one value gives away."""
    yield longer_text
    yield _larger_container
    yield _mirrored
    yield _not_null
    yield _next
    for index in range(_MEMBERS_TRIED):
        yield partial(_member, index)
    names = declared_names(project)
    constants = [value for value in own_constants(project) if value not in names]
    for constant in constants[:_CONSTANTS_TRIED]:
        yield partial(_constant, constant)


def small_changes(spots: Iterable[Spot], other: Change) -> Iterator[Change]:
    """Yield changes to one value at a time, and to one end of a text. Code that picks by a value still takes some."""
    for spot in spots:
        if not (spot.personal and is_replaceable(spot)):
            continue
        value = spot.value
        pseudonym = other(spot)
        yield partial(_only_at, spot, pseudonym)
        if _is_number(spot):
            yield partial(_only_at, spot, _next(spot))
        if isinstance(value, str) and len(value) == len(pseudonym):
            differing = [at for at in range(len(value)) if value[at] != pseudonym[at]]
            for at in {*differing[:1], *differing[-1:]}:
                yield partial(_only_at, spot, value[:at] + pseudonym[at] + value[at + 1 :])


def _only_at(place: Spot, value: Any, spot: Spot) -> Any:
    return value if spot.path == place.path else spot.value


def borrowing_from(spots: Iterable[Spot], otherwise: Change) -> Change:
    """Return a change to other people's values. Unlike a pseudonym, those have the right check digits."""
    values: dict[FieldPath, list[Any]] = {}
    for spot in filter(is_replaceable, spots):
        values.setdefault(spot.field_path, []).append(spot.value)

    def borrowed(spot: Spot) -> Any:
        for value in values.get(spot.field_path, ()):
            if is_replaceable(spot) and type(value) is type(spot.value) and value != spot.value:
                return value
        return otherwise(spot)

    return borrowed


def least(spot: Spot) -> Any:
    """Give false, zero, or an early day."""
    if isinstance(spot.value, bool):
        return False
    if _is_day(spot):
        return "1900-01-01" + spot.value[10:]
    return _number_like(spot.value, 0) if _is_number(spot) else spot.value


def most(spot: Spot) -> Any:
    """Give true, a far larger number, or a late day."""
    if isinstance(spot.value, bool):
        return True
    if _is_day(spot):
        return "2099-12-31" + spot.value[10:]
    return _number_like(spot.value, int(abs(float(spot.value))) * 1000 + 999) if _is_number(spot) else spot.value


def _next(spot: Spot) -> Any:
    return _number_like(spot.value, int(float(spot.value)) + 1) if _is_number(spot) else spot.value


def longer_text(spot: Spot) -> Any:
    """Lengthen free text, since a pseudonym has the length of its original."""
    return spot.value[:1] + spot.value if _is_free_text(spot) else spot.value


def opaque(spot: Spot) -> Any:
    """Give a value that code can only move. Any look at it raises."""
    return FORGOTTEN_JSON if is_replaceable(spot) else spot.value


def _larger_container(spot: Spot) -> Any:
    if isinstance(spot.value, dict):
        return spot.value | {f"{key}2": spot.value[key] for key in spot.field.undeclared_keys(spot.value)}
    return spot.value * 2 if isinstance(spot.value, list) else spot.value


def _mirrored(spot: Spot) -> Any:
    """Turn the order of numbers and of days round."""
    if _is_day(spot):
        return f"{3950 - int(spot.value[:4]) % 3000:04}-06-15{spot.value[10:]}"
    return _number_like(spot.value, -int(float(spot.value))) if _is_number(spot) else spot.value


def _not_null(spot: Spot) -> Any:
    return "1" if spot.value is None else spot.value


def _member(index: int, spot: Spot) -> Any:
    members = spot.field.members
    return members[index] if index < len(members) and is_replaceable(spot) else spot.value


def _constant(constant: str | int | float, spot: Spot) -> Any:
    if isinstance(constant, str):
        return constant if _is_free_text(spot) else spot.value
    return _number_like(spot.value, constant) if _is_number(spot) else spot.value


def _is_number(spot: Spot) -> bool:
    """Tell whether a value is a number of a usual size, perhaps written as text."""
    if spot.field.members or isinstance(spot.value, bool) or not is_replaceable(spot):
        return False
    return bool(is_number(str(spot.value))) and abs(float(str(spot.value))) < 1e30


def _is_day(spot: Spot) -> bool:
    return isinstance(spot.value, str) and bool(_DAY.match(spot.value))


def _is_free_text(spot: Spot) -> bool:
    is_text = isinstance(spot.value, str) and is_replaceable(spot)
    return is_text and not (spot.field.members or _is_day(spot) or _is_number(spot))


def _number_like(original: Any, number: int | float) -> Any:
    """Write a number as the original is written: as text or not, and with a fraction or not."""
    text = str(number)
    if "." in str(original) and "." not in text:
        text += ".00"
    return like(original, text)
