"""Walking a JSON value, and reading or changing it at a path."""

import enum
from collections.abc import Iterable, Iterator
from typing import Any

Path = tuple[str | int, ...]


class _Absent(enum.Enum):
    ABSENT = "(absent)"  # how it is encoded


ABSENT: Any = _Absent.ABSENT  # stands for a key or an item that is not there


def children(value: Any) -> Iterable[tuple[Any, Any]]:
    """Return the keys and values of an object, or the indexes and items of an array. A scalar has none."""
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, list):
        return enumerate(value)
    return ()


def walk(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield a value and all that is in it, outermost first, each with its path."""
    yield path, value
    for key, item in children(value):
        yield from walk(item, (*path, key))


def get(value: Any, path: Iterable[str | int], default: Any = ABSENT) -> Any:
    """Return what is at a path, or `default`."""
    for key in path:
        is_there = key in range(len(value)) if isinstance(value, list) else isinstance(value, dict) and key in value
        if not is_there:
            return default
        value = value[key]
    return value


def put(document: Any, path: Path, value: Any) -> Any:
    """Return a document with `value` at a path, or with nothing there if that is ABSENT. The original stays as it is.

    Objects that are missing on the way are made. Raises TypeError if a scalar is in the way.
    """
    if not path:
        return value
    if not isinstance(document, list if isinstance(path[0], int) else dict):
        raise TypeError("the path leads through a value that is not an object or an array")
    changed: Any = document.copy()
    if len(path) > 1 or value is not ABSENT:
        changed[path[0]] = put(get(document, path[:1], {}), path[1:], value)
    elif get(document, path) is not ABSENT:
        del changed[path[0]]
    return changed


def show_path(path: Iterable[str | int]) -> str:
    """Write `("contacts", 0, "fax")` as `contacts[0].fax`."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")
