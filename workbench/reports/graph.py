"""The layout of a chain's drawing: a row for each type, with steps running left to right."""

from collections import defaultdict
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

from rich.cells import cell_len

from workbench.reports.values import visible

LETTER = 7.3  # pixels, in the drawing's monospaced font
ROW = 56  # the height of a type's row
GAP = 76  # between two columns of boxes


class Box(NamedTuple):
    """One kind in the drawing."""

    kind: str
    version: str
    stored: int
    current: bool
    x: int  # of its left edge
    y: int  # of its middle


class Arrow(NamedTuple):
    """One step in the drawing, from one source to one target."""

    action: str
    title: str
    path: str
    label_at: tuple[int, int]


class Graph(NamedTuple):
    """The drawing of a chain, in pixels."""

    width: int
    height: int
    box_width: int
    types: dict[str, int]  # to the middle of its row
    boxes: list[Box]
    arrows: list[Arrow]


def type_of(kind: str) -> str:
    """Return the type in a kind's name: `Paid` for `Paid.v2`."""
    return kind.rpartition(".v")[0] or kind


def lay_out(chain: dict[str, Any]) -> Graph:
    """Place a box for each kind of a chain, and arrows for its steps."""
    known = {entry["kind"]: entry for entry in chain["kinds"]}
    before = _sources_by_kind(chain)
    rows = {type: index * ROW + ROW // 2 for index, type in enumerate(_ordered_types(before))}
    counts = [f"{entry['stored']:,}" for entry in known.values()]
    left = _pixels([*rows]) + 16
    width = _pixels([*map(_version_of, before), "000,000", *counts]) + 16

    boxes = {}
    for kind, column in _columns(before).items():
        about = known.get(kind, {"stored": 0, "current": False})
        x = left + column * (width + GAP)
        boxes[kind] = Box(kind, _version_of(kind), about["stored"], about["current"], x, rows[type_of(kind)])

    right = max((box.x + width + (2 if box.current else GAP) for box in boxes.values()), default=0)
    return Graph(right, len(rows) * ROW, width, rows, list(boxes.values()), _arrows(chain["steps"], boxes, width))


def _version_of(kind: str) -> str:
    return kind.removeprefix(type_of(kind)).removeprefix(".")


def _sources_by_kind(chain: dict[str, Any]) -> dict[str, list[str]]:
    """Return, for every kind, the kinds from which a step leads to it."""
    before: dict[str, list[str]] = {entry["kind"]: [] for entry in chain["kinds"]}
    for step in chain["steps"]:
        for kind in step["sources"]:
            before.setdefault(kind, [])
        for kind in step["targets"]:
            before.setdefault(kind, []).extend(step["sources"])
    return before


def _arrows(steps: list[dict[str, Any]], boxes: dict[str, Box], box_width: int) -> list[Arrow]:
    return [
        _arrow(step["action"], boxes[source], boxes.get(target), box_width)
        for step in steps
        for source in step["sources"]
        for target in dict.fromkeys(step["targets"] or [""])  # a drop's arrow leads to no box
    ]


def _pixels(texts: list[str]) -> int:
    return round(LETTER * max((cell_len(visible(text)) for text in texts), default=0))


def _ordered_types(before: dict[str, list[str]]) -> list[str]:
    """Order the types so that those which a step joins are neighbours, which keeps arrows short."""
    joined = defaultdict(list)
    for target, sources in before.items():
        for source in sources:
            joined[type_of(source)].append(type_of(target))
            joined[type_of(target)].append(type_of(source))
    order: dict[str, None] = {}
    waiting = [type_of(kind) for kind in reversed(before)]
    while waiting:
        type = waiting.pop()
        if type not in order:
            order[type] = None
            waiting += reversed(joined[type])
    return list(order)


def _columns(before: dict[str, list[str]]) -> dict[str, int]:
    columns: dict[str, int] = {}
    free: dict[str, int] = defaultdict(int)  # the first empty column in each type's row
    for kind in TopologicalSorter(before).static_order():
        columns[kind] = max([free[type_of(kind)], *(columns[source] + 1 for source in before[kind])])
        free[type_of(kind)] = columns[kind] + 1
    return columns


def _arrow(action: str, source: Box, target: Box | None, box_width: int) -> Arrow:
    x = source.x + box_width
    y = source.y
    if target is None:
        return Arrow(action, f"{action} {source.kind}", f"M{x} {y}h{GAP - 24}", (x + GAP // 2 - 10, y - 6))

    path = f"M{x} {y}"
    label_at = (x + GAP // 2, (y + target.y) // 2 + (-6 if y == target.y else 4))
    if target.x - x > GAP:  # pass other boxes in the space between two rows
        lane = y + (ROW if target.y > y else -ROW) // 2
        path += f"{_curve(x, y, lane)}H{target.x - GAP}"
        label_at = (x + GAP, lane + 4)
        x = target.x - GAP
        y = lane
    return Arrow(action, f"{action} {source.kind} to {target.kind}", path + _curve(x, y, target.y), label_at)


def _curve(x: int, y: int, to_y: int) -> str:
    """Return an SVG curve across one gap between columns."""
    return f"C{x + GAP // 2} {y} {x + GAP // 3} {to_y} {x + GAP} {to_y}"
