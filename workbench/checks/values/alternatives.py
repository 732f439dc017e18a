"""Other values to put in a leaf's place, to see what the output does.

They come from the leaf's schema, from the form of its present value, and from the constants in the step's code.
"""

import re
from typing import Any

from workbench.checks.values.leaves import Leaf
from workbench.checks.values.quantities import quantity
from workbench.json_values.paths import ABSENT
from workbench.schemas.sampling.samples import distinct, samples

# No float holds these fractions exactly, and each falls just short of a whole number of cents.
_FRACTIONS = [0.29, 0.57, 1.15, 8.2, 19.99, 1234.56, -4.35]
_NUMBERS = [3, 42, 365, 4321, 86_461, 1_614_834_367, -17, -4321, *_FRACTIONS]
_DAYS = ["2022-05-01", "2016-11-23", "2019-08-17", "2009-01-30"]
_PHRASES = ["Ada King", "Jean de la Rue", "one two", "north-west, 12", "First line\nsecond line"]
_HOURS = ["09", "23", "00", "14"]  # one for each of the days
_TEXT_LIMITS = range(21, 100_001)  # constants of this size may be limits on a text's length


def members(leaf: Leaf) -> list[Any] | None:
    """Return every value but null that a leaf may hold, or None if its schema does not list them."""
    forms = [form for form in leaf.shape.forms if form.type != "null"]
    if leaf.declared and all(form.members is not None or form.type == "boolean" for form in forms):
        return [value for value in samples(leaf.shape) if value is not None]
    return [True, False] if isinstance(leaf.value, bool) else None


def alternatives(leaf: Leaf, constants: list[Any]) -> list[Any]:
    """Return other scalars that fit a leaf's own schema, and ABSENT if the leaf is a property of an object."""
    candidates = members(leaf)
    if candidates is None:
        from_schema = samples(leaf.shape) if leaf.shape.document is not True else ()
        candidates = [*from_schema, *similar(leaf.value), *_from_constants(leaf.value, constants)]

    _, *others = distinct([leaf.value, *candidates, None])
    fitting = [value for value in others if not isinstance(value, dict | list) and leaf.shape.accepts(value)]
    if not leaf.is_key and leaf.path and isinstance(leaf.path[-1], str):
        fitting.append(ABSENT)
    return fitting


def _from_constants(value: Any, constants: list[Any]) -> list[Any]:
    """Return the constants of a value's sort. For a text, add texts that exceed a limit, as in `name[:200]`."""
    if not isinstance(value, str):
        return [constant for constant in constants if not isinstance(constant, str)]
    texts = [constant for constant in constants if isinstance(constant, str)]
    limits = [constant for constant in constants if type(constant) is int and constant in _TEXT_LIMITS]
    return texts + [("long text " * limit)[:limit] + "end" for limit in limits[:2]]


def similar(value: Any) -> list[Any]:
    """Return values of the same form, since a step may expect more of a value than the schema says."""
    read = quantity(value)
    if not isinstance(value, str):
        return _similar_numbers(value) if read else []
    if not read:
        return _similar_texts(value)
    if read.reading == "number":
        return _similar_numbers_in_text(value)
    return _similar_times(value)


def _similar_numbers(value: float) -> list[float]:
    numbers = [number for number in _NUMBERS if isinstance(value, float) or isinstance(number, int)]
    return [*numbers, value + 1]


def _similar_numbers_in_text(text: str) -> list[str]:
    places = len(text.partition(".")[2])
    with_same_places = [f"{number:.{places}f}" for number in _NUMBERS]
    return with_same_places + [str(number) for number in _FRACTIONS]


def _similar_times(text: str) -> list[str]:
    """Return the same time of day on other days. If the time has an offset, add other hours and another offset."""
    time_of_day = re.sub(r"(Z|[+-]\d\d:?\d\d)$", "Z", text[10:])
    on_other_days = [day + time_of_day for day in _DAYS]
    if not time_of_day.endswith("Z"):
        return on_other_days

    at_other_hours = [f"{day}T{hour}:41:19Z" for day, hour in zip(_DAYS, _HOURS, strict=True)]
    with_offset = at_other_hours[0].removesuffix("Z") + "+02:00"
    return [*on_other_days, *at_other_hours, with_offset]


def _similar_texts(text: str) -> list[str]:
    """Return the text with a character changed near its start, middle or end, in another case, and some phrases."""
    positions = [match.start() for match in re.finditer(r"[A-Za-z\d]", text)]
    middle = len(positions) // 2
    chosen = [*positions[:2], *positions[middle : middle + 1], *positions[-2:]]
    changed = [with_another_character(text, position) for position in chosen]
    return [*changed, text.swapcase(), text.title(), *_PHRASES]


def with_another_character(text: str, position: int) -> str:
    """Change one digit of a text to another digit, or one letter to another letter of the same case."""
    old = text[position]
    if old.isdecimal():
        new = str((int(old) + 1) % 10)
    elif old.lower() == "a":
        new = "b"
    else:
        new = "a"

    if old.isupper():
        new = new.upper()
    return text[:position] + new + text[position + 1 :]
