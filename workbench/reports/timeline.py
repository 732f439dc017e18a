"""The layout of the drawing of versions over time: a row for each kind, a column for each month."""

import re
from collections import Counter, defaultdict
from typing import Any, NamedTuple

from workbench.reports.graph import type_of


class Bar(NamedTuple):
    """The events of one kind in one month."""

    month: str
    events: int
    column: int
    height: float  # as a share of the type's busiest month, so that rare types show too


class Timeline(NamedTuple):
    """The drawing of all kinds, from the first month with events to the last."""

    first: str
    last: str
    months: int
    rows: dict[str, list[Bar]]  # by kind
    old: set[str]


def lay_out(entries: list[dict[str, Any]], chain: dict[str, Any] | None) -> Timeline | None:
    """Place the bars. Without a chain, a kind counts as old if a later version of it is stored."""
    counts = _counts_by_kind_and_month(entries)
    months = sorted({month for by_month in counts.values() for month in by_month})
    if not months:
        return None

    kinds = sorted(counts, key=_numbers_by_value)
    start = _number(months[0])
    rows = {}
    for kind in kinds:
        peak = max(max(counts[other].values()) for other in kinds if type_of(other) == type_of(kind))
        rows[kind] = [Bar(month, count, _number(month) - start, count / peak) for month, count in counts[kind].items()]
    return Timeline(months[0], months[-1], _number(months[-1]) - start + 1, rows, _old_kinds(kinds, chain))


def _counts_by_kind_and_month(entries: list[dict[str, Any]]) -> dict[str, Counter[str]]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for entry in entries:
        if entry["count"] and re.fullmatch(r"\d{4}-\d\d", str(entry["month"])):
            counts[entry["kind"]][entry["month"]] += entry["count"]
    return counts


def _old_kinds(oldest_first: list[str], chain: dict[str, Any] | None) -> set[str]:
    if chain:
        return {entry["kind"] for entry in chain["kinds"] if not entry["current"]}
    newest = {type_of(kind): kind for kind in oldest_first}
    return set(oldest_first) - set(newest.values())


def _number(month: str) -> int:
    return int(month[:4]) * 12 + int(month[5:])


def _numbers_by_value(kind: str) -> str:
    """Return a sort key that puts v10 after v9."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), kind)
