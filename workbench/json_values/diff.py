"""Finding where two JSON values differ."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from workbench.json_values.codec import canonical, encode
from workbench.json_values.paths import ABSENT, Path


class FieldDiff(NamedTuple):
    """Two different values at one path."""

    path: Path
    left: Any
    right: Any


def identical(pair: FieldDiff) -> bool:
    """Compare by canonical form: key order and spelling do not count, but `1`, `1.0` and `true` differ."""
    return canonical(encode(pair.left)) == canonical(encode(pair.right))


def diff(left: Any, right: Any, same: Callable[[FieldDiff], bool] = identical, path: Path = ()) -> Iterator[FieldDiff]:
    """Yield the innermost pairs of values that are not the `same`. Arrays of different lengths come whole."""
    if isinstance(left, dict) and isinstance(right, dict):
        for key in {**left, **right}:
            yield from diff(left.get(key, ABSENT), right.get(key, ABSENT), same, (*path, key))
    elif isinstance(left, list) and isinstance(right, list) and len(left) == len(right):
        for index, (ours, theirs) in enumerate(zip(left, right, strict=True)):
            yield from diff(ours, theirs, same, (*path, index))
    elif not same(pair := FieldDiff(path, left, right)):
        yield pair
