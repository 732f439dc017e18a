"""The one replay loop: stored events through the chain and the projections, with observers listening."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from workbench.events import Row
from workbench.project import Project
from workbench.projections.projection import Projection
from workbench.replay.hop_batches import HopBatches
from workbench.replay.lookahead import batching_programs
from workbench.replay.observer import Change, Observer, StreamState
from workbench.replay.reader import Reader, StoredEvent
from workbench.results.findings import Code, Fault, Findings, place_of
from workbench.runtime.accepted import AcceptedEvents
from workbench.stores.source import Partition
from workbench.upcasting import faults
from workbench.upcasting.executor import UNDECODED, Executor

if TYPE_CHECKING:
    from workbench.replay.examples import ExampleBuilder

HANDLER_CRASHED = Code(
    "handler-crashed",
    "A projection raised an exception. The rest of that stream is skipped.",
    "Make the handler cope with this event. `wb explain STREAM` shows what led up to it.",
)
DUPLICATE_SEQUENCE = Code(
    "duplicate-sequence",
    "Two events of one stream have the same sequence, so their order is not known.",
    "If one event was stored twice, remove a copy with a repair. "
    "If the two belong to different tenants, add that column to `stream_id` under [layout].",
)
STATE_NOT_COMPARABLE = Code(
    "state-not-comparable",
    "A state holds a cycle, or something without a value, such as an open file or a generator.",
    "Keep only data in the state, or leave the rest out with `Projection(..., result=...)`.",
)
T = TypeVar("T")
_NO_ROW = Row("", "", b"{}")


class ReplayStats(msgspec.Struct):
    """What a replay, or any partition of one, has seen. Partitions add up."""

    counts: Counter[str] = msgspec.field(default_factory=Counter)
    stored: Counter[tuple[str, Any]] = msgspec.field(default_factory=Counter)  # by type and version
    calls: Counter[str] = msgspec.field(default_factory=Counter)  # by stub
    findings: Findings = msgspec.field(default_factory=Findings)
    defaults: Findings = msgspec.field(default_factory=Findings)  # the events that found no row, and took a default
    skipped: set[tuple[str, str]] = set()  # the identities of accepted events that are still bad
    excused: list[tuple[Any, Any, str]] = []  # with `show_values`: each excused crash's position, sequence and message

    def add(self, other: "ReplayStats") -> None:
        """Add another partition's."""
        self.counts.update(other.counts)
        self.stored.update(other.stored)
        self.calls.update(other.calls)
        self.findings.extend(other.findings)
        self.defaults.extend(other.defaults)
        self.skipped |= other.skipped
        self.excused += other.excused

    def add_keyed(self, keyed: "ReplayStats") -> None:
        """Add a pass in the log's order. It has read the same events again, so only what its handlers did is news."""
        self.calls.update(keyed.calls)
        self.findings.extend(keyed.findings.without(self.findings))
        self.counts.update({name: keyed.counts[name] for name in ("events_handled", "states")})
        if excused := keyed.counts["sql_crashes_excused"]:
            self.counts["sql_crashes_excused"] += excused
            self.excused += keyed.excused
        self.counts["keyed_incomplete"] = int(keyed.counts["streams_set_aside"] > 0)


class Loop:
    """One replay of one partition. A stream with a fault is set aside, and the replay goes on."""

    def __init__(
        self,
        reader: Reader,
        partition: Partition,
        executor: Executor | None = None,
        projections: Sequence[Projection] = (),
        show_values: bool = False,
    ) -> None:
        self.reader = reader
        self.partition = partition
        self.show_values = show_values
        self.project: Project = reader.project
        self.executor = executor or Executor(self.project.chain, self.project.decode)
        self.states: dict[Projection, Any] = {projection: {} for projection in projections}
        self.stats = ReplayStats()
        self.edit: Callable[[Change, StreamState], Change] | None = None  # has the last word on what an event becomes
        self.excuses_sql = partition.selection.partial  # since its tables lack the rows of the other streams
        self.is_experiment = False  # its events are not the stored ones, so it shows nothing of them
        # These lack what an excused handler would have written.
        self._excused_streams: set[tuple[Projection, str]] = set()

    def run(self, *observers: Observer[Any]) -> ReplayStats:
        """Replay the partition."""
        self._on = _listeners_by_hook(observers)
        self.executor.on_hop = self._on["on_hop"]
        batches = HopBatches(self._on["on_hops"])
        if self._on["on_hops"]:
            self.executor.on_hop.append(batches.add)
        self._accepted = AcceptedEvents(self.project.config.root, self.executor, self.reader.source.layout.digests)
        self.project.read_lookups(self.reader.source)
        with ExitStack() as stack:
            self._open_states(stack)
            self._enter_guard(stack)
            events = self.reader.read(self.partition)
            self._replay(batching_programs(events, self.project, self.executor, self.guard))
            batches.flush()
            self._tell("on_end")
        self._gather_counts()
        return self.stats

    def _open_states(self, stack: ExitStack) -> None:
        for projection in self.states:
            self.states[projection] = stack.enter_context(projection.new_states(*self.project.scratch))
            if self.excuses_sql:
                projection.expect_missing_rows(self.states[projection])

    def _enter_guard(self, stack: ExitStack) -> None:
        self.guard = stack.enter_context(self.project.guarded())
        self.guard.on_call = self._on["on_call"]
        self.guard.is_experiment = self.is_experiment
        self.guard.show_values = self.show_values
        self.guard.read_stream = None if self.partition.log_order else self.reader.rows_of

    def _gather_counts(self) -> None:
        """Add what the guard, the reader and the executor have counted."""
        stats = self.stats
        stats.calls.update(self.guard.calls)
        if self.executor.misses.counts and not self.is_experiment:
            stats.defaults = self.examples.of_misses(self.executor.misses)
        stats.counts["events_without_version"] = self.reader.without_version
        stats.counts += Counter(payloads_only_text=self.reader.texts)
        stats.counts += Counter(events_later=self.reader.later, events_backdated=self.reader.backdated)
        for node in self.executor.nodes.values():
            stats.stored += Counter({(node.type, node.version): node.stored})

    def scan(self, *observers: Observer[Any]) -> ReplayStats:
        """Only read the partition: run no step and no projection."""
        listeners = [observer.on_read for observer in observers]
        stream = None
        read = 0
        with ExitStack() as self.resources:
            for stored in self.reader.read(self.partition):
                read += 1
                if stream is None or stream.id != stored.row.stream_id:
                    stream = StreamState(self.executor, stored.row.stream_id)
                for listener in listeners:
                    listener(stored, stream)
                stream.sequence = stored.row.sequence
                stream.index += 1
        self.stats.counts += Counter(events_read=read, payloads_only_text=self.reader.texts)
        return self.stats

    def _replay(self, events: Iterable[StoredEvent]) -> None:
        # Every line of the loop runs for every event, hence the locals and the long body.
        guard = self.guard
        decode = self.executor.decode
        nodes = self.executor.nodes
        accepted = bool(self._accepted)
        log_order = self.partition.log_order
        on_read = self._on["on_read"]
        on_event = self._on["on_event"]
        on_change = self._on["on_change"]
        handlers = self._handlers_by_type()
        loaders = self.project.loaders
        loads_all = not (log_order or self.executor.trusting)
        open_streams: dict[str, StreamState] = {}
        stream_id = None
        read = 0
        handled = 0
        for stored in events:
            read += 1
            row = stored.row
            if row.stream_id != stream_id:
                stream_id = row.stream_id
                if stream_id not in open_streams:
                    if open_streams and not log_order:
                        self._end(open_streams)
                    open_streams[stream_id] = StreamState(self.executor, stream_id)
                stream = open_streams[stream_id]
            stream.read += 1
            try:
                for listener in on_read:
                    listener(stored, stream)
                if row.sequence == stream.sequence and row.sequence is not None:
                    raise Fault(DUPLICATE_SEQUENCE, "A stream has the same sequence twice.")
                stream.sequence = row.sequence
                if (stored.fault or stored.fitting or stream.set_aside or accepted) and not self._admit(stored, stream):
                    continue
                guard.row = row
                out = stream.push(row)
                if guard.faults:
                    raise guard.faults[0]
                rows = []
                for new, data in out:
                    rows.append(new)
                    load = loaders.get(new.type) if loaders else None
                    if load and new.type not in handlers and loads_all:
                        self._load(load, new, stream)
                    for projection, states in handlers.get(new.type, ()):
                        guard.index = stream.index
                        try:
                            guard.event = event = new.as_event(decode(new.data) if data is UNDECODED else data, decode)
                            if load:
                                event.model = load(new)
                            projection.apply(states, event)
                        except (Fault, KeyboardInterrupt):
                            raise
                        except BaseException as error:
                            self._on_crash(projection, new, error)
                        guard.event = None
                        data = UNDECODED
                        handled += 1
                        if guard.faults:
                            raise guard.faults[0]
                    stream.index += 1
                    for listener in on_event:
                        guard.row = None
                        listener(new, stream)
                        guard.row = row
                guard.row = None
                if on_change:
                    changed = nodes[row.type, row.version].changes
                    change = Change(stored, rows, "changed" if changed else "unchanged")
                    if self.edit:
                        change = self.edit(change, stream)
                    for listener in on_change:
                        listener(change, stream)
            except Fault as fault:
                self._fail(fault, row, stream)
        self._end(open_streams)
        self.stats.counts.update(events_read=read, events_handled=handled)
        self.stats.counts += Counter(empty_splits=self.executor.empty_splits)

    def _handlers_by_type(self) -> dict[str, list[tuple[Projection, dict[Any, Any]]]]:
        handlers: dict[str, list[tuple[Projection, dict[Any, Any]]]] = {}
        for projection, states in self.states.items():
            for type in projection.handlers:
                handlers.setdefault(type, []).append((projection, states))
        return handlers

    def _load(self, load: Callable[[Row], Any], row: Row, stream: StreamState) -> None:
        """Load the model of an event that no handler takes. Its validators run as a handler would."""
        try:
            self.guard.index = stream.index
            self.guard.event = row.as_event(None)
        except ValueError:
            raise _unreadable_envelope(row) from None
        load(row)
        self.guard.event = None
        if self.guard.faults:
            raise self.guard.faults[0]

    def _tell(self, hook: str, *arguments: Any) -> None:
        for listener in self._on[hook]:
            listener(*arguments)

    def _admit(self, stored: StoredEvent, stream: StreamState) -> bool:
        """Deal with the unusual: returns False for an event that is not to be replayed, or raises its fault."""
        if self._accepted and self._is_accepted(stored, stream):
            self.stats.counts["events_skipped"] += 1
            if not stream.set_aside:
                self._tell("on_change", Change(stored, [stored.row], "skipped"), stream)
            return False
        self._require_readable(stored, stream)
        if stream.set_aside:
            self.executor.node(stored.row.type, stored.row.version).admit(stored.row)
            self._tell("on_set_aside", stored, stream)
        return not stream.set_aside

    def _require_readable(self, stored: StoredEvent, stream: StreamState) -> None:
        if stored.fault:
            raise stored.fault
        if len(stored.fitting) > 1:
            self.guard.call(stored.row, stream.require_unambiguous, stored.row, stored.fitting)

    def _is_accepted(self, stored: StoredEvent, stream: StreamState) -> bool:
        """Tell whether an event is accepted as bad, and still fails for the accepted cause."""
        if not self._accepted.may_have(stored.raw.stream_id, stored.row.type):
            return False
        codes = self._accepted.codes(stored.raw)
        if codes and (cause := self._why_bad(stored, stream)) and cause.name in codes:
            self.stats.skipped.add((cause.name, self._accepted.digest(stored.raw)))
            return True
        return False

    def _why_bad(self, stored: StoredEvent, stream: StreamState) -> Code | None:
        try:
            self._require_readable(stored, stream)
            if cause := self.guard.call(stored.row, stream.why_not, stored.row):
                return cause
            stored.row.as_event(None)
        except Fault as fault:
            return fault.code
        except (ValueError, RecursionError):
            return faults.UNREADABLE_PAYLOAD
        return None

    def _on_crash(self, projection: Projection, row: Row, error: BaseException) -> None:
        """Raise the fault for a handler's exception, unless a row of another stream may be all that it lacked."""
        if self.guard.event is None:
            raise _unreadable_envelope(row) from error
        message = f"{projection.name} raised {type(error).__name__} on {row.type}."
        if not self._is_excused(projection, row, error):
            raise Fault(HANDLER_CRASHED, message, place_of(error, projection.places[row.type])) from error
        self._excused_streams.add((projection, row.stream_id))
        self.stats.counts["sql_crashes_excused"] += 1
        if self.show_values:
            self.stats.excused.append((row.position, row.sequence, message))

    def _is_excused(self, projection: Projection, row: Row, error: BaseException) -> bool:
        if (projection, row.stream_id) in self._excused_streams:
            return True
        return projection.may_lack_rows(self.states[projection], error)

    def _fail(self, fault: Fault, row: Row, stream: StreamState) -> None:
        guard = self.guard
        guard.row = guard.event = None
        # What the guard blocked is the cause of whatever crashed next.
        causes = list({(cause.code, cause.message, cause.place): cause for cause in guard.faults}.values()) or [fault]
        guard.faults.clear()
        self.stats.counts["streams_set_aside"] += not stream.set_aside
        stream.set_aside = True
        for cause in causes:
            self._report(cause, cause.row or row)
            self._tell("on_fault", cause, cause.row or row)

    def _end(self, streams: dict[str, StreamState]) -> None:
        """End these streams, and hand over the states that they have made."""
        counts = self.stats.counts
        owner = None  # of the states, unless they are made from the whole log
        for stream in streams.values():
            if stream.held:
                self._require_no_waiting_merge(stream)
            counts["streams"] += 1
            counts["events_delivered"] += stream.index
            if not self.partition.log_order:
                owner = stream
        self._end_states(owner)
        for listener in self._on["on_stream_end"]:
            for stream in streams.values():
                listener(stream)
        streams.clear()

    def _require_no_waiting_merge(self, stream: StreamState) -> None:
        """A replay to a checkpoint may end between the parts of a merge."""
        if stream.set_aside or self.reader.source.at_checkpoint:
            return
        try:
            stream.finish()
        except Fault as fault:
            self._fail(fault, stream.stored, stream)

    def _end_states(self, owner: StreamState | None) -> None:
        are_complete = owner is None or not owner.set_aside
        stream_id = owner.id if owner else ""
        for projection, states in self.states.items():
            if states and are_complete:
                self.stats.counts["states"] += len(states)
                if projection.result or self._on["on_state"]:
                    for key, state in states.items():
                        self._hand_over(projection, key, state, stream_id)
            states.clear()

    def _hand_over(self, projection: Projection, key: Any, state: Any, stream_id: str) -> None:
        try:
            self._tell("on_state", projection, key, self.result(projection, state))
        except Fault as fault:
            self._report(fault, Row(stream_id, "", b"{}"))
        except Exception:  # whatever the state's own classes raise
            self._report(not_comparable(projection), Row(stream_id, "", b"{}"))

    def result(self, projection: Projection, state: Any) -> Any:
        """Return what is compared of a state."""
        return self.call_projection(projection, projection.result, state) if projection.result else state

    def call_projection(self, projection: Projection, function: Callable[[Any], T], argument: Any) -> T:
        """Call a projection's code between events, and turn a crash into a `Fault`."""
        try:
            return self.guard.call(_NO_ROW, function, argument)
        except (Fault, KeyboardInterrupt):
            raise
        except BaseException as error:
            message = f"{projection.name} raised {type(error).__name__} on a state."
            raise Fault(HANDLER_CRASHED, message, place_of(error, projection.place)) from error

    @cached_property
    def examples(self) -> "ExampleBuilder":
        """Makes the examples of findings. Most replays have none, and need not import it."""
        from workbench.replay.examples import ExampleBuilder

        return ExampleBuilder(self.reader, self.show_values)

    def _report(self, fault: Fault, row: Row) -> None:
        if self.is_experiment:
            return
        keyed = any(projection.key for projection in self.states)
        self.stats.findings.add_fault(fault, lambda: self.examples.of_fault(fault, row, keyed))


def _listeners_by_hook(observers: Sequence[Observer[Any]]) -> dict[str, list[Any]]:
    """Only overridden methods are listed, since each call costs as much as validating a small event."""
    listeners: dict[str, list[Any]] = {hook: [] for hook in vars(Observer) if hook.startswith("on_")}
    for hook in listeners:
        for observer in observers:
            if getattr(type(observer), hook) is not getattr(Observer, hook):
                listeners[hook].append(getattr(observer, hook))
    return listeners


def _unreadable_envelope(row: Row) -> Fault:
    return Fault(faults.UNREADABLE_PAYLOAD, f"The metadata or the time of a {row.type} cannot be read.")


def not_comparable(projection: Projection) -> Fault:
    """Return the fault for a state that has no value to compare."""
    return Fault(STATE_NOT_COMPARABLE, f"A state of {projection.name} cannot be compared.", projection.place)
