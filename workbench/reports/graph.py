"""The layout of a chain's drawing: a row for each type, with steps running left to right."""

from collections import defaultdict
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

from rich.cells import cell_len

from workbench.reports.values import visible

LETTER = 7.3  # pixels, in the drawing's monospaced font
ROW, GAP = 56, 76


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
    steps, known = chain["steps"], {it["kind"]: it for it in chain["kinds"]}
    before: dict[str, list[str]] = {kind: [] for kind in known}
    for step in steps:
        for kind in step["sources"]:
            before.setdefault(kind, [])
        for kind in step["targets"]:
            before.setdefault(kind, []).extend(step["sources"])
    rows = {type: index * ROW + ROW // 2 for index, type in enumerate(_ordered_types(before))}
    versions = {kind: kind.removeprefix(type_of(kind)).removeprefix(".") for kind in before}
    left = _pixels([*rows]) + 16
    width = _pixels([*versions.values(), "000,000", *(f"{it['stored']:,}" for it in known.values())]) + 16
    boxes = {}
    for kind, column in _columns(before).items():
        about = known.get(kind, {"stored": 0, "current": False})
        x, y = left + column * (width + GAP), rows[type_of(kind)]
        boxes[kind] = Box(kind, versions[kind], about["stored"], about["current"], x, y)
    arrows = [
        _arrow(step["action"], boxes[source], boxes.get(target), width)
        for step in steps
        for source in step["sources"]
        for target in dict.fromkeys(step["targets"] or [""])  # a drop's arrow leads to no box
    ]
    right = max((box.x + width + (2 if box.current else GAP) for box in boxes.values()), default=0)
    return Graph(right, len(rows) * ROW, width, rows, list(boxes.values()), arrows)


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
        if (type := waiting.pop()) not in order:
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
    x, y = source.x + box_width, source.y
    if target is None:
        return Arrow(action, f"{action} {source.kind}", f"M{x} {y}h{GAP - 24}", (x + GAP // 2 - 10, y - 6))
    path, label_at = f"M{x} {y}", (x + GAP // 2, (y + target.y) // 2 + (-6 if y == target.y else 4))
    if target.x - x > GAP:  # pass other boxes in the space between two rows
        lane = y + (ROW if target.y > y else -ROW) // 2
        path += f"{_curve(x, y, lane)}H{target.x - GAP}"
        x, y, label_at = target.x - GAP, lane, (x + GAP, lane + 4)
    return Arrow(action, f"{action} {source.kind} to {target.kind}", path + _curve(x, y, target.y), label_at)


def _curve(x: int, y: int, to_y: int) -> str:
    """Return an SVG curve across one gap between columns."""
    return f"C{x + GAP // 2} {y} {x + GAP // 3} {to_y} {x + GAP} {to_y}"
