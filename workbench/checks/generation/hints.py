"""The constants in a step's code. A branch on `country == "US"` is not one that chance would ever take."""

from collections.abc import Iterator
from types import CellType, CodeType, FunctionType
from typing import Any

from workbench.checks.generation.samples import distinct
from workbench.findings import is_users_file
from workbench.json_values import codec
from workbench.upcasting.steps import Step

_MAX_HINTS = 100
_MAX_DEPTH = 6


def hints(step: Step) -> list[Any]:
    """Return the short texts and the numbers in a step's code, and the neighbours of those numbers."""
    found: list[Any] = []
    for value in _reachable([step.function, step.assume], set(), 0):
        if type(value) is str and len(value) <= 40 and not codec.first_non_json(value):
            found.append(value)
        elif type(value) in (int, float) and abs(value) < 2**53:
            found += [value, value + 1, value - 1]
    return distinct(found)[:_MAX_HINTS]


def reads(step: Step, attribute: str) -> bool:
    """Tell whether a step's code names an attribute of `context.event`."""
    found = _reachable([step.function], set(), 0) if step.takes_context else ()
    return any(isinstance(code, CodeType) and attribute in code.co_names for code in found)


def _reachable(value: Any, seen: set[int], depth: int) -> Iterator[Any]:
    if id(value) in seen or depth > _MAX_DEPTH:
        return
    yield value
    inner: list[Any] = []
    if isinstance(value, FunctionType):
        seen.add(id(value))
        code = value.__code__
        inner = [cell.cell_contents for cell in value.__closure__ or () if cell != CellType()]  # if it was assigned
        if is_users_file(code.co_filename):
            inner += [code, *(value.__globals__.get(name) for name in _names(code))]
    elif isinstance(value, CodeType):
        inner = list(value.co_consts)
    elif type(value) in (list, tuple, dict):
        inner = list(value)
    elif type(value) in (set, frozenset):
        inner = sorted((item for item in value if type(item) in (str, int, float)), key=repr)
    for item in inner[:_MAX_HINTS]:
        yield from _reachable(item, seen, depth + 1)


def _names(code: CodeType) -> list[str]:
    nested = [name for inner in code.co_consts if isinstance(inner, CodeType) for name in _names(inner)]
    return [*code.co_names, *nested]
