"""Where the bars go in a drawing of versions over time: a row for each kind, a column for each month."""

import re
from collections import Counter, defaultdict
from typing import Any, NamedTuple

from workbench.reports.graph import type_of


class Bar(NamedTuple):
    month: str
    events: int
    column: int
    height: float  # as a share of the type's busiest month, so that rare types show too


class Lane(NamedTuple):
    kind: str
    old: bool
    bars: list[Bar]


class Timeline(NamedTuple):
    first: str
    last: str
    months: int
    lanes: list[Lane]


def lay_out(entries: list[dict[str, Any]], chain: dict[str, Any] | None) -> Timeline | None:
    """Without the chain to say which kinds are old, it is those with a later version stored."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for entry in entries:
        if entry["count"] and re.fullmatch(r"\d{4}-\d\d", str(entry["month"])):
            counts[entry["kind"]][entry["month"]] += entry["count"]
    months = sorted({month for by_month in counts.values() for month in by_month})
    if not months:
        return None
    kinds, start = sorted(counts, key=_numbers_by_value), _number(months[0])
    newest = {type_of(kind): kind for kind in kinds}
    old = {it["kind"] for it in chain["kinds"] if not it["current"]} if chain else set(kinds) - set(newest.values())
    peaks: Counter[str] = Counter()
    for kind in kinds:
        peaks |= Counter({type_of(kind): max(counts[kind].values())})
    lanes = [
        Lane(
            kind,
            kind in old,
            [Bar(it, count, _number(it) - start, count / peaks[type_of(kind)]) for it, count in counts[kind].items()],
        )
        for kind in kinds
    ]
    return Timeline(months[0], months[-1], _number(months[-1]) - start + 1, lanes)


def _number(month: str) -> int:
    return int(month[:4]) * 12 + int(month[5:])


def _numbers_by_value(kind: str) -> str:
    """Sorts v10 after v9."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), kind)
