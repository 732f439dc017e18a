"""What a team may have chosen, and a few teams among which every pair of choices occurs."""

import random
from itertools import combinations, product
from typing import NamedTuple

VALUES = {
    "store": ["sqlite", "postgres", "mysql", "file"],
    "layout": ["default", "own", "framework"],
    "events": ["schemas", "pydantic", "app", "program"],
    "read_model": ["none", "stream", "keyed", "sql"],
    "personal": ["none", "marked", "encrypted"],
    "change": ["upcast", "context", "lookup", "rename", "split", "merge", "drop"],
}


class Choices(NamedTuple):
    store: str = "sqlite"
    layout: str = "default"
    events: str = "schemas"
    read_model: str = "none"
    personal: str = "none"
    change: str = "upcast"

    def __str__(self):
        return "-".join(self)

    @property
    def pairs(self):
        return set(combinations(enumerate(self), 2))

    @property
    def is_possible(self):
        """`app` reads its own library's table, and a log file cannot be encrypted in place."""
        if self.events == "app" and (self.layout != "framework" or self.store not in ("sqlite", "postgres")):
            return False
        return (self.store, self.personal) != ("file", "encrypted")


POSSIBLE = [choices for choices in map(Choices._make, product(*VALUES.values())) if choices.is_possible]


def covering_all_pairs():
    """Take the team that has most of the missing pairs, until none is missing."""
    candidates = [(choices, choices.pairs) for choices in drawn(len(POSSIBLE))]
    missing = set().union(*(pairs for _, pairs in candidates))
    while missing:
        best, pairs = max(candidates, key=lambda candidate: len(candidate[1] & missing))
        missing -= pairs
        yield best


def drawn(count):
    return random.Random(23).sample(POSSIBLE, count)
