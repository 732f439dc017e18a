"""Running a step on twins of many stored events, quickly enough to leave none out.

Two twins of each hop only pick the suspects, and `leaks_of` decides on those. A third has another event's personal
values. It shows what no pseudonym does, since that keeps a value's form: a list's length, or a leading plus.
"""

from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from workbench.checks.personal import fault_for, fault_for_kind
from workbench.checks.time_limit import TimeLimitExceeded, memory_limit, time_limit
from workbench.events import Row, family_of
from workbench.guard.context import GuardContext
from workbench.json_values import codec
from workbench.json_values.paths import get
from workbench.privacy.leaks import Leak, OtherValues, Payload, leaks, telling_kinds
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


class _BorrowedValues(OtherValues):
    """Gives each field the latest other value that it has had."""

    def __init__(self, project: Project) -> None:
        super().__init__(project)
        self._other = self._other_text  # which must not be cached
        self._latest: dict[Field, tuple[bytes, bytes]] = {}  # a field's latest value, and the latest that differed

    def _other_text(self, field: Field, text: bytes) -> bytes:
        if text in (b"null", b'""') or codec.holds_forgotten(text):  # that there is no value is no secret
            return text
        fields = codec.decode(text) if text.startswith(b"{") else None
        if fields is not None and not field.undeclared_keys(fields):  # nor is it which of its fields an object has
            texts = {name: self._other_text(field.child(name), codec.encode(value)) for name, value in fields.items()}
            return codec.encode({name: msgspec.Raw(inner) for name, inner in texts.items()})

        if len(self._latest) == _VALUES_KEPT:
            self._latest.clear()
        latest, borrowed = self._latest.get(field, (text, text))
        if latest != text:
            borrowed = latest
        self._latest[field] = text, borrowed
        return borrowed


class QuickTwins:
    """Runs one step on twins."""

    def __init__(self, project: Project, guard: GuardContext, step: Step) -> None:
        self._project = project
        self._guard = guard
        self._step = step
        self._marks = marks_of(project)
        self._roots = [self._marks.of(kind) for kind in step.sources]
        self._low_and_high = [_ReusedValues(project, is_high) for is_high in (False, True)]
        self._borrowed = _BorrowedValues(project)
        self._lookups = GivenRows({})
        chain = Chain(project.catalog, [step], project.chain.serialized, self._lookups)
        # A twin need not obey the schemas' bounds.
        self._executor = Executor(chain, project.decode, trusting=True)

    def suspects(self, hops: Sequence[Hop]) -> list[Hop]:
        """Return the hops for which a twin gives other unmarked values, or gives nothing that can be compared."""
        suspected: set[int] = set()
        for others in self._low_and_high:
            twins = self._twins(others, hops)
            self._ask_ahead(twins.values())
            cleared = set()
            # A high number may make the step take long. The twins that are left then stay suspected.
            with suppress(TimeLimitExceeded, MemoryError), time_limit(), memory_limit():
                for index, twin in twins.items():
                    if self._give_the_same(hops[index], twin):
                        cleared.add(index)
            suspected |= twins.keys() - cleared
        return [hops[index] for index in sorted(suspected)]

    def leaks_by_borrowing(self, hops: Sequence[Hop], chosen: Container[int]) -> list[tuple[Hop, Fault]]:
        """Return a fault for what changes in a chosen hop's unmarked output when it gets another's personal values."""
        # All hops lend their values, since the chosen ones may be all alike.
        all_twins = self._twins(self._borrowed, hops)
        twins = {index: twin for index, twin in all_twins.items() if index in chosen}
        self._ask_ahead(twins.values())
        found = []
        for index, twin in twins.items():
            with suppress(TimeLimitExceeded), time_limit():
                if theirs := self._output(twin):
                    found += [(hops[index], fault) for fault in self._differences(hops[index], theirs)]
        return found

    def _differences(self, hop: Hop, theirs: list[Row]) -> Iterator[Fault]:
        """A step may give a part or an item for each item of a personal list. So only equally many are compared."""
        ours = hop.rows
        if len(ours) != len(theirs):
            return
        if [row.kind for row in ours] != [row.kind for row in theirs]:
            yield from (fault_for_kind(self._step, kind) for kind in telling_kinds(self._marks, ours, theirs))
            return
        for leak in leaks(self._marks, self._payloads_given(hop), ours, theirs):
            twin = theirs[ours.index(leak.row)]
            if not leak.spot.cleared and _has_equally_long_lists(leak, twin):
                yield fault_for(self._step, leak)

    def _twins(self, others: OtherValues, hops: Sequence[Hop]) -> dict[int, Hop]:
        """Return, by its index, the twin of each hop that holds a personal value."""
        return {index: twin for index, hop in enumerate(hops) if (twin := self._twin(others, hop)) != hop}

    def _ask_ahead(self, twins: Iterable[Hop]) -> None:
        ask_also(self._project, self._step, (self._rows_given(twin)[-1] for twin in twins))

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

    def _give_the_same(self, hop: Hop, twin: Hop) -> bool:
        ours = hop.rows
        theirs = self._output(twin)
        if theirs is None or len(ours) != len(theirs) or telling_kinds(self._marks, ours, theirs):
            return False
        return not any(leaks(self._marks, self._payloads_given(hop), ours, theirs))

    def _output(self, twin: Hop) -> list[Row] | None:
        """Return None if the step refuses the other values, or looks up other keys for them."""
        self._lookups.rows = rows_by_key(twin.looked_up)
        stream = Stream(self._executor)
        stream.context = {family_of(type): text for type, text in twin.earlier.items()}
        try:
            rows = [new for row in self._rows_given(twin) for new, _ in self._guard.call(row, stream.push, row)]
        except Fault:
            return None
        has_other_keys = self._step.lookups and _keys(stream.looked_up) != _keys(twin.looked_up)
        return None if has_other_keys else rows


def _has_equally_long_lists(leak: Leak, twin: Row) -> bool:
    """Tell whether each list around a leak has as many items in the twin."""
    path = leak.spot.path
    ours, theirs = (codec.decode(getattr(row, leak.part) or b"null") for row in (leak.row, twin))
    lists = [(get(ours, path[:end]), get(theirs, path[:end])) for end, key in enumerate(path) if isinstance(key, int)]
    return all(isinstance(one, list) and isinstance(other, list) and len(one) == len(other) for one, other in lists)


def _keys(calls: Sequence[LookedUp]) -> list[object]:
    return [call.key for call in calls]
