"""What stored events are judged for, and what the rules have found in them."""

from collections import Counter
from typing import NamedTuple

import msgspec

from workbench.checks.covering import CoveringSet
from workbench.results.findings import Findings


class Purpose(NamedTuple):
    """What the stored hops are looked at for."""

    rules: bool = True
    covering: bool = False
    steps: frozenset[str] | None = None  # None: all
    sorts_keys: bool = False  # whether the real store does, where the hops are read from a copy


JUDGING = Purpose()


class Judgement(msgspec.Struct):
    """What the rules found in stored events. Partitions add up."""

    findings: Findings = msgspec.field(default_factory=Findings)
    events: Counter[str] = msgspec.field(default_factory=Counter)  # that were judged, by step
    reversed: set[str] = set()  # the steps whose `down` had a value to give back
    values: Counter[tuple[str, str, str]] = msgspec.field(default_factory=Counter)  # by step, field, and "in" or "out"
    covering: dict[str, CoveringSet] = {}  # by step, if they were asked for

    def add(self, other: "Judgement") -> None:
        """Add another partition's."""
        self.findings.extend(other.findings)
        self.events.update(other.events)
        self.reversed |= other.reversed
        self.values.update(other.values)
        for name, covering in other.covering.items():
            self.covering.setdefault(name, CoveringSet()).add(covering)
