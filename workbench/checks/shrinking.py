"""Making a failing input small. It works on the value, so chosen and hand-written inputs shrink as random ones do."""

from collections.abc import Callable, Iterator
from typing import Any

from workbench.json_values import codec
from workbench.json_values.paths import ABSENT, put, walk

_MAX_ATTEMPTS = 3000


def shrink(value: Any, still_fails: Callable[[Any], bool]) -> Any:
    """Remove and simplify parts of a value for as long as it still fails."""
    attempts, settled = 0, 0  # the first `settled` nodes could not be made smaller in this round
    improved = False
    while attempts < _MAX_ATTEMPTS:
        remaining = list(walk(value))[settled:]
        if not remaining:
            if not improved:
                break
            settled, improved = 0, False
            continue
        path, node = remaining[0]
        settled += 1
        for smaller in ([ABSENT] if path else []) + [each for each in _simpler(node) if _size(each) < _size(node)]:
            attempts += 1
            if still_fails(candidate := put(value, path, smaller)):
                value, settled, improved = candidate, settled - 1, True
                break
    return value


def _simpler(node: Any) -> Iterator[Any]:
    if isinstance(node, str):
        yield from ("", "a", node[: len(node) // 2], node[len(node) // 2 :], node[: len(node) * 9 // 10])
        yield from (node[1:], node[:-1])
    elif isinstance(node, int | float) and not isinstance(node, bool):
        yield from (0, 1, -1, int(node), abs(node), int(node) // 10, int(node) // 2, round(node, 1), round(node, 2))


def _size(value: Any) -> tuple[int, bytes]:
    text = codec.encode(value)
    return len(text), text
