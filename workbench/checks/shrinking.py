"""Making a failing input small. It works on the value, so chosen and hand-written inputs shrink as random ones do."""

from collections.abc import Callable, Iterator
from typing import Any

from workbench.json_values import codec
from workbench.json_values.paths import ABSENT, put, walk

_MAX_ATTEMPTS = 3000


def shrink(value: Any, still_fails: Callable[[Any], bool]) -> Any:
    """Remove and simplify parts of a value for as long as it still fails."""
    attempts = 0
    settled = 0  # the first `settled` nodes could not be made smaller in this round
    improved = False
    while attempts < _MAX_ATTEMPTS:
        remaining = list(walk(value))[settled:]
        if not remaining:
            if not improved:
                break
            settled = 0
            improved = False
            continue
        path, node = remaining[0]
        settled += 1
        for smaller in _replacements(node, is_removable=bool(path)):
            attempts += 1
            candidate = put(value, path, smaller)
            if still_fails(candidate):
                value = candidate
                settled -= 1
                improved = True
                break
    return value


def _replacements(node: Any, is_removable: bool) -> list[Any]:
    smaller = [simpler for simpler in _simpler(node) if _size(simpler) < _size(node)]
    return [ABSENT, *smaller] if is_removable else smaller


def _simpler(node: Any) -> Iterator[Any]:
    if isinstance(node, str):
        yield from ("", "a", node[: len(node) // 2], node[len(node) // 2 :], node[: len(node) * 9 // 10])
        yield from (node[1:], node[:-1])
    elif isinstance(node, int | float) and not isinstance(node, bool):
        yield from (0, 1, -1, int(node), abs(node), int(node) // 10, int(node) // 2, round(node, 1), round(node, 2))


def _size(value: Any) -> tuple[int, bytes]:
    text = codec.encode(value)
    return len(text), text
