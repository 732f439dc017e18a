"""The constants in a step's code. A branch on `country == "US"` is not one that chance would ever take."""

import dis
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial
from itertools import pairwise, takewhile
from types import CellType, CodeType, FunctionType
from typing import Any
from uuid import UUID

from workbench.events import instant
from workbench.json_values import codec
from workbench.projections.programs import program_of
from workbench.results.findings import is_users_file
from workbench.schemas.sampling.samples import distinct
from workbench.upcasting.steps import Step

_MAX_HINTS = 100
_MAX_DEPTH = 6


def constants(step: Step) -> list[Any]:
    """Return the short texts and the numbers in a step's code."""
    found: list[Any] = []
    for value in _in_code_of(step):
        if isinstance(value, str | UUID) and len(str(value)) <= 60 and not codec.first_non_json(str(value)):
            found.append(str(value))
        elif type(value) in (int, float, Decimal) and value == value and abs(value) < 2**53:
            found.append(float(value) if type(value) is Decimal else value)
    return distinct(found)[:_MAX_HINTS]


def held_values(step: Step) -> Iterator[str | int | float]:
    """Yield every text and number that a step's code can reach, also in a long table."""
    for value in _reachable([step.function, step.assume], set(), 0, width=None):
        if isinstance(value, str | UUID):
            yield str(value)
        elif type(value) in (int, float, Decimal):
            yield float(value) if type(value) is Decimal else value


def hints(step: Step) -> list[Any]:
    """Return a step's constants, the neighbours of its numbers, and times around those that it names."""
    found = []
    for value in constants(step):
        found.append(value)
        if not isinstance(value, str):
            found += [value + 1, value - 1]
    times = [text for moment in moments(step) for text in (moment.isoformat(), moment.date().isoformat())]
    return distinct(found)[:_MAX_HINTS] + distinct(times)


def moments(step: Step) -> list[datetime]:
    """Return each time that a step's code names, the seconds before and after it, and times between them."""
    named = sorted(moment for moment in _named_moments(step) if 1970 < moment.year < 2100)[:20]
    gaps = [timedelta(seconds=seconds) for seconds in (-86_400, -1, 0, 1, 86_400)]
    around = [moment + gap for moment in named for gap in gaps]
    between = [earlier + (later - earlier) / 2 for earlier, later in pairwise(named)]
    return sorted({*around, *between})


def _named_moments(step: Step) -> set[datetime]:
    named = set()
    for value in _in_code_of(step):
        candidates = _runs_of_numbers(value) if isinstance(value, CodeType) else [value]
        for candidate in candidates:
            with suppress(ValueError, TypeError, OverflowError):
                if moment := _moment(candidate):
                    named.add(moment)
    return named


def _moment(value: Any) -> datetime | None:
    if isinstance(value, list | tuple) and value and value[0] > 1970:  # a year, and perhaps a month and more
        return datetime(*value[:6], *[1] * (3 - len(value)), tzinfo=UTC)  # type: ignore[misc]
    if isinstance(value, str) and re.match(r"\d{4}-\d\d", value):
        return instant(value if len(value) > 7 else f"{value}-01")
    if isinstance(value, date):
        return instant(value.isoformat())
    return instant(value) if type(value) in (int, float) and value > 10**9 else None


def _runs_of_numbers(code: CodeType) -> Iterator[list[int]]:
    """`datetime(2024, 3, 1)` and `year == 2024 and month == 3` both load a year, and then its month."""
    instructions = dis.get_instructions(code)
    loaded = [load.argval for load in instructions if load.opname in ("LOAD_CONST", "LOAD_SMALL_INT")]
    for at, year in enumerate(loaded):
        if type(year) is int:
            run = [year, *takewhile(lambda part: type(part) is int and part < 60, loaded[at + 1 : at + 6])]
            yield from (run[:end] for end in range(1, len(run) + 1))


def code_of(step: Step) -> list[CodeType]:
    """Return the user's code that a step's function names, with its own."""
    return [code for code in _reachable([step.function], set(), 0) if isinstance(code, CodeType)]


def reads(step: Step, attribute: str) -> bool:
    """Tell whether a step's code names an attribute of `context.event`."""
    if not step.takes_context:
        return False
    if program := program_of(step.function):
        return attribute in program.sources.text
    found = _reachable([step.function], set(), 0)
    return any(isinstance(code, CodeType) and attribute in code.co_names for code in found)


def _in_code_of(step: Step) -> Iterator[Any]:
    yield from _reachable([step.function, step.assume], set(), 0)
    if program := program_of(step.function):
        yield from program.sources.literals


def _reachable(value: Any, seen: set[int], depth: int, width: int | None = _MAX_HINTS) -> Iterator[Any]:
    """Yield a value and all that it holds or names, up to `width` values in each."""
    if id(value) in seen or depth > _MAX_DEPTH:
        return
    yield value
    if isinstance(value, FunctionType):
        seen.add(id(value))
    for item in _held_by(value)[:width]:
        yield from _reachable(item, seen, depth + 1, width)


def _held_by(value: Any) -> list[Any]:
    if isinstance(value, FunctionType):
        return _held_by_function(value)
    if isinstance(value, CodeType):
        return list(value.co_consts)
    if type(value) is dict:
        return [*value, *value.values()]
    if type(value) in (list, tuple):
        return list(value)
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if type(value) in (set, frozenset):
        return sorted((item for item in value if isinstance(item, str | int | float | UUID | date)), key=repr)
    return []


def _held_by_function(function: FunctionType) -> list[Any]:
    """List a function's closure. Only the user's own function also gives its code, defaults and globals."""
    code = function.__code__
    held = [cell.cell_contents for cell in function.__closure__ or () if cell != CellType()]  # if it was assigned
    if is_users_file(code.co_filename):
        held += [code, function.__defaults__, *(function.__globals__.get(name) for name in _names(code))]
    return held


def _names(code: CodeType) -> list[str]:
    nested = [name for inner in code.co_consts if isinstance(inner, CodeType) for name in _names(inner)]
    return [*code.co_names, *nested]
