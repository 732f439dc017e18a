"""A step's covering set: the few events that together show each branch, and each sort of value that it changes."""

from typing import NamedTuple

import msgspec

from workbench.checks.branches import Branch
from workbench.replay.stored_hops import StoredHop

USUAL_SIZE = 6  # only further branches and members make a set larger
_LARGEST = 12  # and only further branches larger than this


class Sort(NamedTuple):
    """A sort of value in a field, such as zero, or one member of an enum."""

    side: str  # "in" or "out"
    field: str
    name: str
    is_member: bool = False


class Candidate(NamedTuple):
    """A hop, with what it shows."""

    hop: StoredHop
    branches: frozenset[Branch]
    sorts: frozenset[Sort]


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
        """Choose, one by one, the candidate that adds most. Branches count first, then members, then other sorts."""
        branches = set(self.taken)
        members = {sort for sort in self.sorts if sort.is_member}
        sorts = self.sorts - members

        def gain(candidate: Candidate) -> tuple[int, int, int]:
            return len(candidate.branches & branches), len(candidate.sorts & members), len(candidate.sorts & sorts)

        chosen: list[Candidate] = []
        while self.candidates and (
            not chosen or branches or (members and len(chosen) < _LARGEST) or (sorts and len(chosen) < USUAL_SIZE)
        ):
            best = max(self.candidates, key=gain)
            chosen.append(best)
            branches -= best.branches
            members -= best.sorts
            sorts -= best.sorts
        return chosen
