"""Other values to put in a leaf's place, to see what the output does."""

import re
from typing import Any

from workbench.checks.values.leaves import Leaf
from workbench.checks.values.quantities import quantity
from workbench.json_values.paths import ABSENT
from workbench.schemas.sampling.samples import distinct, samples

# No float holds these fractions exactly, and each falls just short of a whole number of cents.
_NUMBERS = [3, 42, 365, 4321, 86_461, 1_614_834_367, -17, -4321, 0.29, 0.57, 1.15, 8.2, 19.99, 1234.56, -4.35]
_DAYS = ["2022-05-01", "2016-11-23", "2019-08-17", "2009-01-30"]
_PHRASES = ["Ada King", "Jean de la Rue", "one two", "north-west, 12", "First line\nsecond line"]


def members(leaf: Leaf) -> list[Any] | None:
    """Return all that a leaf may hold, if its schema lists that, without null."""
    forms = [form for form in leaf.shape.forms if form.type != "null"]
    if not leaf.declared or not all(form.members is not None or form.type == "boolean" for form in forms):
        return [True, False] if isinstance(leaf.value, bool) else None
    return [value for value in samples(leaf.shape) if value is not None]


def alternatives(leaf: Leaf, constants: list[Any]) -> list[Any]:
    """Return values that fit a leaf's own schema, with ABSENT if the leaf has a name."""
    if (found := members(leaf)) is None:
        like = [it for it in constants if isinstance(it, str) == isinstance(leaf.value, str)]
        limits = (
            [it for it in constants if type(it) is int and 20 < it <= 100_000] if isinstance(leaf.value, str) else []
        )
        like += [("long text " * it)[:it] + "end" for it in limits[:2]]
        found = [*(samples(leaf.shape) if leaf.shape.document is not True else ()), *similar(leaf.value), *like]
    found = [
        it
        for it in distinct([leaf.value, *found, None])[1:]
        if not isinstance(it, dict | list) and leaf.shape.accepts(it)
    ]
    if leaf.is_key:
        return found
    return [*found, ABSENT] if leaf.path and isinstance(leaf.path[-1], str) else found


def similar(value: Any) -> list[Any]:
    """Return values of the same form, since a step may expect more of them than the schema says."""
    read = quantity(value)
    if not isinstance(value, str):
        return [it for it in _NUMBERS if isinstance(value, float) or isinstance(it, int)] + [value + 1] if read else []
    if read and read.reading != "number":
        clock = [re.sub(r"(Z|[+-]\d\d:?\d\d)$", "Z", value[10:])] if value[10:] else [""]
        shifted = [
            f"{day}T{hour}:41:19Z"
            for day, hour in zip(_DAYS, ("09", "23", "00", "14"), strict=True)
            if clock[0][-1:] == "Z"
        ]
        return [day + clock[0] for day in _DAYS] + shifted + [it[:-1] + "+02:00" for it in shifted[:1]]
    if read:
        return [f"{it:.{len(value.partition('.')[2])}f}" for it in _NUMBERS] + [str(it) for it in _NUMBERS[8:]]
    spots = [it.start() for it in re.finditer(r"[A-Za-z\d]", value)]
    changed = [with_another_character(value, at) for at in (*spots[:2], *spots[len(spots) // 2 :][:1], *spots[-2:])]
    return [*changed, value.swapcase(), value.title(), *_PHRASES]


def with_another_character(text: str, at: int) -> str:
    """Change one character of a text to another of its sort."""
    old = text[at]
    new = str((int(old) + 1) % 10) if old.isdecimal() else "b" if old.lower() == "a" else "a"
    return text[:at] + (new.upper() if old.isupper() else new) + text[at + 1 :]
