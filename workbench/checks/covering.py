"""A step's covering set: the few events that together show each branch, and each sort of value that it changes."""

from itertools import product
from typing import Literal, NamedTuple

import msgspec

from workbench.checks.branches import Branch
from workbench.upcasting.hops import Hop

USUAL_SIZE = 6  # a set grows beyond this only to show another branch, or another member of an enum
_LARGEST = 12  # a set grows beyond this only to show another branch


class Sort(NamedTuple):
    """A sort of value in a field, such as zero, or one member of an enum."""

    side: Literal["in", "out", "kept"]  # the last is for a value that passes the step unchanged
    field: str
    name: str
    is_member: bool = False


class Candidate(NamedTuple):
    """A hop, with the branches that it takes and the sorts of value that it holds."""

    hop: Hop
    branches: frozenset[Branch]
    sorts: frozenset[Sort]

    def shows(self) -> "Coverage":
        """Return what the hop shows, the most important first."""
        members = {sort for sort in self.sorts if sort.is_member}
        kept = {sort for sort in self.sorts if sort.side == "kept"}
        given = [sort for sort in self.sorts if sort.side == "in"]
        pairs = set(product(self.branches, given))
        return Coverage(set(self.branches), set(members), set(self.sorts - members - kept), {*kept, *pairs})


class Coverage(NamedTuple):
    """What one or more hops show."""

    branches: set[object]
    members: set[object]
    sorts: set[object]  # of the values that change
    details: set[object]  # the sorts of the other values, and each sort on each branch


class CoveringSet(msgspec.Struct):
    """The candidates for one step. Partitions add up."""

    candidates: list[Candidate] = []
    branches: set[Branch] = set()  # all that the code has
    taken: set[Branch] = set()
    sorts: set[Sort] = set()  # that the candidates show

    def keep(self, candidate: Candidate) -> None:
        """Add a candidate."""
        self.candidates.append(candidate)
        self.taken |= candidate.branches
        self.sorts |= candidate.sorts

    def add(self, other: "CoveringSet") -> None:
        """Add what another partition shows beyond this one."""
        is_first = not self.candidates
        self.branches |= other.branches
        for candidate in other.candidates:
            if is_first or not (candidate.branches <= self.taken and candidate.sorts <= self.sorts):
                self.keep(candidate)

    @property
    def untaken(self) -> list[Branch]:
        """The branches that no event takes."""
        return sorted(self.branches - self.taken)

    def chosen(self) -> list[Candidate]:
        """Choose, one by one, the candidate that adds most."""
        waiting = [(candidate, candidate.shows()) for candidate in self.candidates]
        chosen: list[Candidate] = []
        while waiting:
            best, new = max(waiting, key=lambda pair: list(map(len, pair[1])))
            is_needed = not chosen or new.branches or (new.members and len(chosen) < _LARGEST)
            if not (is_needed or (any(new) and len(chosen) < USUAL_SIZE)):
                break
            chosen.append(best)
            waiting = [(candidate, Coverage(*map(set.difference, shown, new))) for candidate, shown in waiting]
        return chosen
