"""Finding by experiment what depends on personal values: events are replayed as they are, and again as their twins."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from workbench.events import Kind, Row
from workbench.guard.bypass import bypass
from workbench.guard.entry import install_guard
from workbench.json_values import codec
from workbench.json_values.paths import walk
from workbench.json_values.states import as_json, plain_key
from workbench.privacy.marks import marks_of
from workbench.privacy.origins import KEY, Origin, field_at, is_data
from workbench.privacy.own_texts import own_texts, texts_in_files
from workbench.privacy.suspects import Change, Suspects
from workbench.privacy.twins import basic_changes, borrowing_from, further_changes, opaque, twin_chain, twin_of
from workbench.project import Project
from workbench.projections.projection import Projection
from workbench.replay.loop import Loop
from workbench.replay.observer import Observer, StreamState
from workbench.replay.reader import Reader, StoredEvent
from workbench.results.findings import Fault
from workbench.schemas.fields import FieldPath, Spot
from workbench.stores.source import EVERYTHING, Partition, Selection, Source, StoreRef
from workbench.upcasting.chain import Chain
from workbench.upcasting.executor import Executor
from workbench.upcasting.hops import Hop
from workbench.upcasting.steps import Step

WHOLE_LOG_LIMIT = 200_000  # events. A longer log is not replayed again for the sake of an example
_BASIC_EVENTS = 5000  # that meet the least and the most values
_FURTHER_EVENTS = 500  # that meet the further twins, of which there are dozens
_LENDING_EVENTS = 2000
_SPOTS_KEPT = 1000
_WHOLE_LOG = ""  # in the place of a stream's id, for a projection with keys of its own


class Moment(NamedTuple):
    """Where a replay stops."""

    sequence: int | None = None
    position: int | None = None

    def includes(self, row: Row) -> bool:
        """Tell whether an event is replayed."""
        pairs = (row.sequence, self.sequence), (row.position, self.position)
        return all(number is None or last is None or number <= last for number, last in pairs)


THE_END = Moment()


class Experiment(msgspec.Struct, frozen=True, kw_only=True):
    """Which events to replay, and what to watch."""

    store: StoreRef
    projections: tuple[str, ...]
    streams: tuple[str, ...] = ()  # none: the whole log in its order
    until: Moment = THE_END
    every_event: bool = False  # also watch the steps' outputs, the calls to stubs, and the state after each event
    after_events: frozenset[int] = frozenset()  # also watch the states after so many events of the whole log
    moved_from: tuple[str, ...] = ()  # the store is read through a plan that moves events out of these streams
    new_keys: Any = None


class Origins(msgspec.Struct):
    """What an experiment has found."""

    found: dict[str, Origin] = {}  # by a projection's name, a kind or a stub's name
    suspect: set[str] = set()  # the streams that hold a personal value
    untested: set[str] = set()  # those of them whose twins could not be replayed

    def of(self, name: str, stream_id: str = _WHOLE_LOG) -> Origin:
        """Return the origin of what a projection, a step or a stub has made of a stream, or of the whole log."""
        origin = self.found.get(name, Origin())
        if stream_id not in self.suspect:  # production may have what this stream lacks
            return Origin(all_ordinary=True, personal=origin.personal, filled=origin.filled, names=origin.names)
        return replace(origin, tested=set()) if stream_id in self.untested else origin


NOTHING_KNOWN = Origins(suspect={_WHOLE_LOG}, untested={_WHOLE_LOG})


def run_experiment(project: Project, experiment: Experiment) -> Origins:
    """Find out which fields depend on personal values. It may run in a worker."""
    if not experiment.every_event and not _may_see_personal_values(project, experiment.projections):
        return Origins()
    # Patching is slow, so all replays share the patches. Each enters the guard itself, once it has its connections.
    with experiment.store.open() as source, install_guard(project.config):
        if not experiment.streams and source.count() > WHOLE_LOG_LIMIT:
            return NOTHING_KNOWN
        laboratory = _Laboratory(project, source, experiment)
        for selection in Selection.batches(experiment.streams) if experiment.streams else [EVERYTHING]:
            laboratory.test(selection)
        if experiment.streams:
            laboratory.test_other_streams()
        return laboratory.origins


def _may_see_personal_values(project: Project, names: tuple[str, ...]) -> bool:
    """Tell whether any mark lies on a way to these projections' handlers. A step's context is such a way too."""
    marks = marks_of(project)
    suspects = Suspects(project)
    handled = {type for projection in project.projections if projection.name in names for type in projection.handlers}
    for kind in project.catalog:
        if not _is_read(project.chain, kind, handled):
            continue
        step = project.chain.leaving.get(kind)
        if marks.of(kind).holds_personal or (step and suspects.looks_up_personal(step)):
            return True
    return marks.metadata.holds_personal


def _is_read(chain: Chain, kind: Kind, handled: set[str]) -> bool:
    """Tell whether a stored kind, or one that it becomes, reaches a handler or a step's context."""
    reached = [kind, *(target for step in chain.steps_from(kind) for target in step.targets)]
    return any(other.type in handled or other.family in chain.needed for other in reached)


class _Trace(NamedTuple):
    """What one projection, step or stub has made of one stream."""

    values: Counter[FieldPath]  # the sum of the hashes of each field's values
    keys: defaultdict[FieldPath, set[str]]
    distinct: defaultdict[FieldPath, set[str | bool]]  # each field's flags and words of the code
    filled: set[FieldPath]


class _Run(NamedTuple):
    """One replay, by stream."""

    traces: defaultdict[str, dict[str, _Trace]]
    stopped: dict[str, tuple[Any, ...]]  # where its faults were


class _Laboratory:
    def __init__(self, project: Project, source: Source, experiment: Experiment) -> None:
        self._project = project
        self._source = source
        self._experiment = experiment
        self._suspects = Suspects(project)
        self._names = own_texts(project)
        self._projections = [each for each in project.projections if each.name in experiment.projections]
        self._has_met_further_twins = False
        self._only_moves = True  # as far as is known, the code looks at no personal value
        self._partition = lru_cache(1)(self._partition_of)
        self.origins = Origins()

    def test(self, selection: Selection) -> None:
        """Replay some streams as they are, and as each twin."""
        suspect, spots = self._personal_spots(selection)
        if not suspect:
            return
        self.origins.suspect |= suspect
        if selection.streams:
            selection = Selection(streams=tuple(sorted(suspect)))

        real = self._replay(selection)
        self._only_moves = self._only_moves and self._only_moves_personal_values(selection, real)
        if not self._only_moves:
            self._test_every_stream(selection, real, suspect)
            self._note_what_may_be_chosen(selection, real)
        if not self._has_met_further_twins:
            self._has_met_further_twins = True
            self._test_beginning(selection, _changing(spots, self._basic_changes), _BASIC_EVENTS)
            self._test_beginning(selection, _changing(spots, further_changes(self._project)), _FURTHER_EVENTS)

    def test_other_streams(self) -> None:
        """A field that is personal for anyone is hidden for everyone, or hiding it would tell something."""
        first = {stored.row.stream_id for stored in islice(self._reader().events(), _FURTHER_EVENTS)}
        others = Selection(streams=tuple(sorted(first - self.origins.suspect)))
        suspect, spots = self._personal_spots(others, _FURTHER_EVENTS) if others.streams else (set(), None)
        if suspect:
            others = Selection(streams=tuple(sorted(suspect)))
            self._test_beginning(others, _changing(spots, self._basic_changes), _FURTHER_EVENTS)

    def _only_moves_personal_values(self, selection: Selection, real: _Run) -> bool:
        """Give the code values that raise when it looks at them. If it never does, this one twin is proof."""
        if not self._opaque_values_raise:
            return False
        twin = self._replay(selection, opaque)
        if twin.stopped != real.stopped:
            return False
        self._compare(real, twin)
        return True

    @cached_property
    def _opaque_values_raise(self) -> bool:
        """A model or a program gets such a value as text, and code that knows FORGOTTEN goes round it."""
        files = self._handler_files | {step.place.file for step in self._project.chain.steps}
        knows_forgotten = "FORGOTTEN" in texts_in_files(files)
        return not (self._project.loaders or self._project.uses_programs or knows_forgotten)

    def _test_every_stream(self, selection: Selection, real: _Run, suspect: set[str]) -> None:
        untested = suspect - self._compare(real, self._replay(selection, self._basic_changes[0]))
        if untested:  # a validator may refuse a pseudonym
            untested -= self._compare(real, self._replay(selection, self._borrowing))
        self.origins.untested |= untested

    def _test_beginning(self, selection: Selection, changes: Iterable[Change], events: int) -> None:
        beginning = self._replay(selection, limit=events)
        for change in changes:
            self._compare(beginning, self._replay(selection, change, limit=events))

    def _note_what_may_be_chosen(self, selection: Selection, real: _Run) -> None:
        """That is each field which only the events with personal values have a say in."""
        if not self._names_a_marked_field:
            return
        without_others = self._replay(selection, only_personal=True)
        for stream, traces in real.traces.items():
            for name, trace in traces.items():
                other = without_others.traces[stream].get(name)
                same = [field for field in trace.values if not other or trace.distinct[field] == other.distinct[field]]
                self.origins.found.setdefault(name, Origin(names=self._names)).chosen.update(same)

    @cached_property
    def _names_a_marked_field(self) -> bool:
        """Code that names none can hand a personal value on, but hardly test it."""
        if self._opaque_values_raise:  # and one has raised
            return True
        if self._project.uses_programs:  # whose code we cannot read
            return True
        marks = marks_of(self._project)
        fields = [each for kind in self._project.catalog for each in marks.of(kind).declared()]
        marked = {
            name.rpartition(".")[2].removesuffix("[]") for name, field, inside in fields if field.personal or inside
        }
        return not marked.isdisjoint(texts_in_files(self._handler_files))

    @property
    def _handler_files(self) -> set[str]:
        return {place.file for each in self._projections for place in (each.place, *each.places.values())}

    @cached_property
    def _basic_changes(self) -> list[Change]:
        return basic_changes(self._project)

    @cached_property
    def _borrowing(self) -> Change:
        events = islice(self._reader().events(), _LENDING_EVENTS)
        spots = (spot for stored in events for spot in self._personal_in(stored.row))
        return borrowing_from(spots, otherwise=self._basic_changes[0])

    def _personal_spots(self, selection: Selection, limit: int | None = None) -> tuple[set[str], list[Spot] | None]:
        """Return the streams that hold personal values, and those values if they are few and known."""
        suspect: set[str] = set()
        spots: list[Spot] = []
        are_known = True
        for stored in islice(self._reader().read(self._partition(selection)), limit):
            stream_id = stored.row.stream_id if selection.streams else _WHOLE_LOG
            if len(spots) > _SPOTS_KEPT:
                if self._suspects.may_lie_in(stored.row):  # which is quicker to tell
                    suspect.add(stream_id)
            elif found := self._personal_in(stored.row):
                suspect.add(stream_id)
                spots += found
            if self._suspects.may_gain_some(stored.row):
                suspect.add(stream_id)
                are_known = False
        return suspect, spots if are_known and len(spots) <= _SPOTS_KEPT else None

    def _personal_in(self, row: Row) -> list[Spot]:
        if not self._suspects.may_lie_in(row):
            return []
        try:
            return [spot for spot in self._suspects.spots(row) if spot.personal]
        except (ValueError, RecursionError):
            return []

    def _partition_of(self, selection: Selection) -> Partition:
        return self._source.partition(selection, log_order=not selection.streams)

    def _reader(self) -> "_TwinReader":
        return _TwinReader(self._project, self._source, self._experiment)

    def _replay(
        self, selection: Selection, change: Change | None = None, limit: int | None = None, only_personal: bool = False
    ) -> _Run:
        reader = self._reader()
        reader.limit = limit
        if only_personal:
            reader.keeps = self._suspects.may_lie_in
        chain = self._project.chain
        if change:
            reader.twin_of = partial(twin_of, self._suspects, change)
            chain = twin_chain(self._project, self._suspects, change)
        # A twin need not obey the schemas' bounds.
        executor = Executor(chain, self._project.decode, trusting=True)
        loop = Loop(reader, self._partition(selection), executor, self._projections)
        loop.is_experiment = True
        observer = self._observer(loop)
        loop.run(observer)
        return observer.result()

    def _observer(self, loop: Loop) -> "_FinalStates":
        if self._experiment.every_event:
            return _EveryEvent(loop, self._names)
        if self._experiment.after_events:
            return _SomeMoments(loop, self._names, self._experiment.after_events)
        return _FinalStates(loop, self._names)

    def _compare(self, real: _Run, twin: _Run) -> set[str]:
        """Note what differs. Return the streams whose twins came as far as they did themselves."""
        streams = {*real.traces, *real.stopped}
        comparable = {stream for stream in streams if real.stopped.get(stream) == twin.stopped.get(stream)}
        for stream in comparable:
            for name, trace in real.traces[stream].items():
                origin = self.origins.found.setdefault(name, Origin(names=self._names))
                _note_differences(origin, trace, twin.traces[stream].get(name) or _new_trace())
        return comparable


def _changing(spots: list[Spot] | None, changes: Iterable[Change]) -> Iterator[Change]:
    """Leave out the changes that would change none of the values."""
    for change in changes:
        if spots is None or any(change(spot) != spot.value for spot in spots):
            yield change


def _new_trace() -> _Trace:
    return _Trace(Counter(), defaultdict(set), defaultdict(set), set())


def _note_differences(origin: Origin, real: _Trace, twin: _Trace) -> None:
    origin.tested.update(real.values, real.keys)
    origin.filled.update(real.filled)
    for field in real.values.keys() | twin.values.keys():
        if real.values[field] != twin.values[field]:
            origin.personal.add(field)
    for field, keys in real.keys.items():
        if not keys <= twin.keys[field]:
            origin.personal_keys.add(field)


class _TwinReader(Reader):
    """Reads an experiment's events, as they are or as twins."""

    def __init__(self, project: Project, source: Source, experiment: Experiment) -> None:
        super().__init__(project, source, experiment.new_keys)
        self._experiment = experiment
        self.twin_of: partial[Row] | None = None
        self.limit: int | None = None
        self.keeps: Callable[[Row], bool] = bool

    def read(self, partition: Partition) -> Iterator[StoredEvent]:
        for stored in islice(self._stored(partition), self.limit):
            if self._experiment.until.includes(stored.row) and self.keeps(stored.row):
                yield replace(stored, row=self.twin_of(stored.row)) if self.twin_of else stored

    def _stored(self, partition: Partition) -> Iterable[StoredEvent]:
        """A plan shows an event in its new stream only to a reader in the log's order."""
        wanted = set(partition.selection.streams)
        if not wanted or not self._experiment.moved_from:
            return super().read(partition)
        involved = Selection(streams=tuple(sorted(wanted.union(self._experiment.moved_from))))
        in_order = super().read(self.source.partition(involved, log_order=True))
        return sorted((each for each in in_order if each.row.stream_id in wanted), key=attrgetter("row.stream_id"))


class _FinalStates(Observer[_Run]):
    """Traces each field of the final states."""

    def __init__(self, loop: Loop, names: frozenset[str]) -> None:
        self._loop = loop
        self._names = names
        self._run = _Run(defaultdict(dict), {})

    def on_fault(self, fault: Fault, row: Row) -> None:
        stream = self._stream_of(row.stream_id)
        self._run.stopped[stream] = (*self._run.stopped.get(stream, ()), row.position, row.sequence)

    def on_state(self, projection: Projection, key: Any, state: Any) -> None:
        trace = self._note(projection.name, plain_key(key), as_json(state))
        beginning = plain_key(key).partition("/")[0]  # of a row's key, that is its table
        trace.keys[field_at((KEY, beginning), self._names)].add(plain_key(key))

    def _stream_of(self, stream_id: str) -> str:
        return _WHOLE_LOG if self._loop.partition.log_order else stream_id

    def _note(self, name: str, stream_id: str, value: Any) -> _Trace:
        trace = self._run.traces[self._stream_of(stream_id)].setdefault(name, _new_trace())
        for path, inner in walk(value):
            field = field_at(path, self._names)
            if path and isinstance(path[-1], str):
                trace.keys[field].add(path[-1])
            if not (inner and isinstance(inner, dict | list)):
                indexes = [key for key in path if isinstance(key, int)]  # an order may come from personal values
                trace.values[field] += hash((codec.encode(inner), *indexes))
            if isinstance(inner, bool) or (isinstance(inner, str) and inner in self._names):
                trace.distinct[field].add(inner)
            if is_data(inner, self._names):
                trace.filled.add(field)
        return trace

    def result(self) -> _Run:
        return self._run


class _SomeMoments(_FinalStates):
    """Also traces all states after some events."""

    def __init__(self, loop: Loop, names: frozenset[str], moments: frozenset[int]) -> None:
        super().__init__(loop, names)
        self._moments = moments
        self._delivered = 0

    def on_event(self, row: Row, stream: StreamState) -> None:
        self._delivered += 1
        if self._delivered not in self._moments:
            return
        for projection, states in self._loop.states.items():
            for key, state in states.items():
                self.on_state(projection, key, self._loop.result(projection, state))


class _EveryEvent(_FinalStates):
    """Traces all that `wb explain` shows."""

    def on_hop(self, step: Step, hop: Hop) -> None:
        with bypass():
            for row in hop.rows:
                self._note(row.kind, row.stream_id, codec.decode(row.data))

    def on_call(self, stub: str, arguments: Any) -> None:
        row = self._loop.guard.row
        with bypass(), suppress(TypeError, ValueError, RecursionError):
            self._note(stub, row.stream_id if row else _WHOLE_LOG, as_json(arguments))

    def on_event(self, row: Row, stream: StreamState) -> None:
        for projection, states in self._loop.states.items():
            if row.type in projection.handlers and not projection.key and stream.id in states:
                with suppress(Exception):  # the replay itself reports a state that has no value
                    self._note(projection.name, stream.id, as_json(self._loop.result(projection, states[stream.id])))
