"""Running a step on twins of many stored events, quickly enough to leave none out.

This only picks the hops whose unmarked output changes. `leaks_of` then decides whether each of those is a leak.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from workbench.checks.time_limit import TimeLimitExceeded, memory_limit, time_limit
from workbench.events import Row, family_of
from workbench.guard.context import GuardContext
from workbench.privacy.leaks import OtherValues, Payload, leaks
from workbench.privacy.marks import marks_of
from workbench.privacy.twins import least, longer_text, most
from workbench.project import Project
from workbench.replay.lookahead import ask_also
from workbench.results.findings import Fault
from workbench.schemas.fields import UNDECLARED, Field, Spot
from workbench.upcasting.chain import Chain
from workbench.upcasting.executor import Executor, Stream
from workbench.upcasting.hops import Hop
from workbench.upcasting.lookups import GivenRows, LookedUp, rows_by_key
from workbench.upcasting.steps import Step

_VALUES_KEPT = 10_000
_NOT_STRUCTURE = bytes(set(range(256)) - set(b"{}[],:\0"))


class _ReusedValues(OtherValues):
    """Drawing another value is slow, so values that begin alike and have the same structure share one."""

    def __init__(self, project: Project, is_high: bool) -> None:
        super().__init__(project, self._high if is_high else self._low)
        self._drawn: dict[tuple[Field, bytes, bytes], bytes] = {}

    def _low(self, spot: Spot) -> object:
        return least(replace(spot, value=self.other(spot)))

    def _high(self, spot: Spot) -> object:
        return most(replace(spot, value=longer_text(spot)))

    def _other_text(self, field: Field, text: bytes) -> bytes:
        structure = text.replace(b"null", b"\0").translate(None, _NOT_STRUCTURE)
        key = field, text[:2], structure
        if key not in self._drawn:
            if len(self._drawn) == _VALUES_KEPT:
                self._drawn.clear()
            self._drawn[key] = super()._other_text(field, text)
        return self._drawn[key]


class QuickTwins:
    """Gives each hop of a step two twins, so that a threshold shows from whichever side."""

    def __init__(self, project: Project, guard: GuardContext, step: Step) -> None:
        self._project = project
        self._guard = guard
        self._step = step
        self._marks = marks_of(project)
        self._roots = [self._marks.of(kind) for kind in step.sources]
        self._others = [_ReusedValues(project, is_high) for is_high in (False, True)]
        self._lookups = GivenRows({})
        chain = Chain(project.catalog, [step], project.chain.serialized, self._lookups)
        # A twin need not obey the schemas' bounds.
        self._executor = Executor(chain, project.decode, trusting=True)

    def suspects(self, hops: Sequence[Hop]) -> list[Hop]:
        """Return the hops for which a twin gives other unmarked values, or gives nothing that can be compared."""
        suspected: set[int] = set()
        for others in self._others:
            twins = {index: twin for index, hop in enumerate(hops) if (twin := self._twin(others, hop)) != hop}
            ask_also(self._project, self._step, (self._rows_given(twin)[-1] for twin in twins.values()))
            suspected |= twins.keys() - self._cleared(hops, twins)
        return [hops[index] for index in sorted(suspected)]

    def _twin(self, others: OtherValues, hop: Hop) -> Hop:
        """Return a hop with other personal values in all that the step is given."""
        given = [others.put_in(*payload) for payload in self._payloads_given(hop)]
        if not self._step.takes_context:
            return replace(hop, given=given)

        metadata = hop.row.metadata
        with suppress(ValueError, RecursionError):  # what cannot be read, the step has not read
            metadata = metadata and others.put_in(self._marks.metadata, metadata)
        earlier = {type: others.put_in(self._root_of_earlier(type), text) for type, text in hop.earlier.items()}
        looked_up = tuple(
            call._replace(row=call.row and others.put_in(self._marks.lookups.get(call.name, UNDECLARED), call.row))
            for call in hop.looked_up
        )
        return replace(hop, row=replace(hop.row, metadata=metadata), given=given, earlier=earlier, looked_up=looked_up)

    def _payloads_given(self, hop: Hop) -> list[Payload]:
        return list(zip(self._roots, hop.given, strict=True))

    def _root_of_earlier(self, type: str) -> Field:
        return self._marks.of(self._project.catalog.versions(type)[-1])

    def _rows_given(self, hop: Hop) -> list[Row]:
        sources = zip(self._step.sources, hop.given, strict=True)
        return [replace(hop.row, type=kind.type, version=kind.version, data=text) for kind, text in sources]

    def _cleared(self, hops: Sequence[Hop], twins: dict[int, Hop]) -> set[int]:
        """Return the indexes of the hops whose twins give the same. A high number may end that early."""
        cleared = set()
        with suppress(TimeLimitExceeded, MemoryError), time_limit(), memory_limit():
            for index, twin in twins.items():
                if self._give_the_same(hops[index], twin):
                    cleared.add(index)
        return cleared

    def _give_the_same(self, hop: Hop, twin: Hop) -> bool:
        stream = Stream(self._executor)
        try:
            theirs = list(self._output(stream, twin))
        except Fault:  # the step may refuse the other values
            return False
        if self._step.lookups and _keys(stream.looked_up) != _keys(
            hop.looked_up
        ):  # a key was made from a personal value
            return False
        ours = hop.rows
        return len(ours) == len(theirs) and not any(leaks(self._marks, self._payloads_given(hop), ours, theirs))

    def _output(self, stream: Stream, twin: Hop) -> Iterator[Row]:
        self._lookups.rows = rows_by_key(twin.looked_up)
        stream.context = {family_of(type): text for type, text in twin.earlier.items()}
        for row in self._rows_given(twin):
            for new, _ in self._guard.call(row, stream.push, row):
                yield new


def _keys(calls: Sequence[LookedUp]) -> list[object]:
    return [call.key for call in calls]
