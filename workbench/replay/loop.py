"""The one replay loop: stored rows through the chain and the projections, for whoever is watching."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import msgspec

from workbench.events import Row
from workbench.findings import Code, Fault, Findings, place_of
from workbench.guard.context import CallLog
from workbench.privacy.ciphertext import require_no_ciphertext
from workbench.privacy.keyring import decrypting
from workbench.privacy.keys import NewKeys
from workbench.privacy.redaction import Redactor
from workbench.project import Project
from workbench.projections.projection import Projection
from workbench.replay.accepted import Accepted, Entry, event_digest
from workbench.stores.store import Selection, Store
from workbench.upcasting import faults
from workbench.upcasting.run import Run, Stream

HANDLER_CRASHED = Code(
    "handler-crashed",
    "A projection raised an exception. The rest of that stream is set aside.",
    "Make the handler cope with this event. `wb explain STREAM` shows what led up to it.",
)
DUPLICATE_SEQUENCE = Code(
    "duplicate-sequence",
    "Two events of one stream have the same sequence, so their order is not known.",
    "Repair the rows. If they belong to different tenants, add that column to `stream_id` under [layout].",
)
STATE_NOT_COMPARABLE = Code(
    "state-not-comparable",
    "A state holds a cycle, or something without a value, such as an open file or a generator.",
    "Keep only data in the state, or leave the rest out with `Projection(..., result=...)`.",
)
# Faults of one stored event, which `wb accept` can record as known to be bad.
ACCEPTABLE = {
    faults.UNREADABLE_PAYLOAD,
    faults.INVALID_EVENT,
    faults.AMBIGUOUS_VERSION,
    faults.BROKEN_ASSUMPTION,
    faults.MISSING_CONTEXT,
    faults.UNPAIRED_PART,
    faults.STEP_CRASHED,
    faults.INVALID_OUTPUT,
}
_NO_ROW = Row("", "", b"{}")


class ReplayStats(msgspec.Struct):
    """What a replay, or any part of one, has seen. Parts add up."""

    counts: Counter[str] = msgspec.field(default_factory=Counter)
    stored: Counter[tuple[str, Any]] = msgspec.field(default_factory=Counter)  # by type and version
    calls: Counter[str] = msgspec.field(default_factory=Counter)
    findings: Findings = msgspec.field(default_factory=Findings)
    skipped: set[tuple[str, str]] = set()  # the identities of accepted events that are still bad

    def add(self, other: "ReplayStats") -> None:
        self.counts.update(other.counts)
        self.stored.update(other.stored)
        self.calls.update(other.calls)
        self.findings.extend(other.findings)
        self.skipped |= other.skipped


class Track(Stream):
    """A stream, and how far the loop has come in it."""

    __slots__ = ("aside", "id", "index", "sequence")

    def __init__(self, run: Run, id: str) -> None:
        self.run, self.earlier, self.context, self.held = run, None, {}, ()
        self.id, self.index, self.aside = id, 0, False
        self.sequence: Any = None


class Loop:
    """Set any of the `on_` attributes, then `play`. A stream with a fault is set aside, and the run goes on."""

    # A row as its columns hold it, and what it became: None if it is accepted as bad, and skipped.
    on_row: Callable[[Row, list[Row] | None, Track], None] | None = None
    on_event: Callable[[Row, Track], None] | None = None  # an upcast row, once the handlers have had it
    on_stream: Callable[[Track], None] | None = None  # at its end, even if it was set aside
    on_state: Callable[[Projection, Any, Any], None] | None = None  # a final state, after its key

    def __init__(
        self,
        project: Project,
        store: Store,
        run: Run,
        projections: Sequence[Projection] = (),
        show_values: bool = False,
    ) -> None:
        self.project, self.store, self.run = project, store, run
        self.redactor = Redactor(project, show_values)
        self.decoder = decoder_for(project, store)
        self.states: dict[Projection, dict[Any, Any]] = {projection: {} for projection in projections}
        self.tally = ReplayStats()
        self.bad_events: list[Entry] = []
        self.log: CallLog | None = None  # set it to hear of each stubbed call
        self.cut_short = False  # at a checkpoint, where a merge may still be waiting for a part
        self.every_bad_event = False  # go on running the steps of a stream that is set aside
        self.steps_reported = False  # by another pass, so that this one reports only what its handlers do
        self._accepted: dict[str | None, dict[str, set[str]]] = {}  # codes, by stream and digest
        for entry in Accepted.read(project.config.root).events:
            self._accepted.setdefault(entry.stream_id, {}).setdefault(entry.digest, set()).add(entry.code)

    @property
    def skips_any(self) -> bool:
        return bool(self._accepted)

    def play(self, selection: Selection, *, log_order: bool = False, also: Sequence[str] = ()) -> ReplayStats:
        self._log_order, self._delivered = log_order, 0
        with self.project.guarded() as self.scene:
            self.scene.log = self.log
            self._play(self.store.batches(selection, log_order=log_order, also=also))
            if log_order:
                self._hand_over_states()
        tally = self.tally
        tally.calls.update(self.scene.calls)
        for (_, version), node in self.run.nodes.items():
            if node.stored:
                tally.stored[node.type, node.version] += node.stored
                tally.counts["events_without_version"] += node.stored if version in (None, "") else 0
        return tally

    def _play(self, batches: Iterable[list[Row]]) -> None:
        # Every line here runs for every event, hence the locals and the long body.
        scene, run, log_order, decode = self.scene, self.run, self._log_order, self.run.decode
        accepted, decoder, on_row, on_event = self._accepted, self.decoder, self.on_row, self.on_event
        handlers: dict[str, list[tuple[Projection, dict[Any, Any]]]] = {}
        for projection, states in self.states.items():
            for type in projection.handlers:
                handlers.setdefault(type, []).append((projection, states))
        tracks: dict[str, Track] = {}
        track, stream_id = Track(run, ""), None
        read = streams = handled = 0
        for batch in batches:
            read += len(batch)
            if not self.project.config.keys:
                require_no_ciphertext(batch)
            for raw in batch:
                if raw.stream_id != stream_id:
                    if stream_id is not None and not log_order:
                        self._end(track)
                    stream_id = raw.stream_id
                    if stream_id in tracks:
                        track = tracks[stream_id]
                    else:
                        track = Track(run, stream_id)
                        streams += 1
                        if log_order:
                            tracks[stream_id] = track
                try:
                    if raw.sequence == track.sequence and raw.sequence is not None:
                        raise Fault(DUPLICATE_SEQUENCE, "A stream has the same sequence twice.")
                    track.sequence = raw.sequence
                    if accepted and stream_id in accepted and self._skips(raw, track):
                        continue
                    stored = raw if decoder is None else self._decode(raw)
                    if track.aside:
                        self._probe(track, stored)
                        continue
                    scene.row = stored
                    out = track.push(stored)
                    if scene.faults:
                        raise scene.faults[0]
                    for row in out:
                        for projection, states in handlers.get(row.type, ()):
                            scene.index = track.index
                            try:
                                scene.event = event = row.event(decode)
                                projection.apply(states, event)
                            except (Fault, KeyboardInterrupt):
                                raise
                            except BaseException as error:
                                raise self._crash(projection, row, error) from error
                            handled += 1
                            if scene.faults:
                                raise scene.faults[0]
                        scene.event = None
                        track.index += 1
                        if on_event:
                            scene.row = None
                            on_event(row, track)
                            scene.row = stored
                    scene.row = None
                    if on_row:
                        on_row(raw, out, track)
                except Fault as fault:
                    self._set_aside(track, fault, raw)
        for each in tracks.values() if log_order or stream_id is None else [track]:
            self._end(each)
        self.tally.counts.update(
            events_read=read, streams=streams, events_handled=handled, events_delivered=self._delivered
        )

    def _probe(self, track: Track, stored: Row) -> None:
        """A later row of a stream that is set aside may show another cause."""
        if self.every_bad_event and not track.held:
            self.scene.row = stored
            track.push(stored)
            self.scene.row = None
            self.scene.faults.clear()
        else:
            track.admit(stored)

    def _decode(self, raw: Row) -> Row:
        try:
            return self.decoder(raw) if self.decoder else raw
        except (ValueError, RecursionError):
            raise Fault(faults.UNREADABLE_PAYLOAD, f"A stored {raw.type} cannot be decoded.") from None

    def _skips(self, raw: Row, track: Track) -> bool:
        """Whether this is an accepted event that still fails, and for the accepted cause."""
        digest = event_digest(raw)
        codes = self._accepted[raw.stream_id].get(digest, set())
        if not codes or not (cause := self._why_bad(raw, track)):
            return False
        if cause.name not in codes and not self.run.migrated:  # there no step runs, so the cause is another
            return False
        self.tally.skipped.update((code, digest) for code in codes if code == cause.name or self.run.migrated)
        self.tally.counts["events_skipped"] += 1
        if self.on_row and not track.aside:
            self.on_row(raw, None, track)
        return True

    def _why_bad(self, raw: Row, track: Track) -> Code | None:
        trial = track.fork()
        trial.run = Run(self.run.chain, self.run.decode, migrated=self.run.migrated)
        try:
            self.scene.row = row = self._decode(msgspec.structs.replace(raw))
            trial.push(row)
            if len(trial.held) > len(track.held):
                return faults.UNPAIRED_PART
            row.event()
        except Fault as fault:
            return fault.code
        except (ValueError, TypeError, OverflowError, RecursionError):
            return faults.UNREADABLE_PAYLOAD
        finally:
            self.scene.row = None
            self.scene.faults.clear()
        return None

    def _crash(self, projection: Projection, row: Row, error: BaseException) -> Fault:
        if self.scene.event is None:
            return Fault(faults.UNREADABLE_PAYLOAD, f"The metadata or the time of a {row.type} cannot be read.")
        message = f"{projection.name} raised {type(error).__name__} on {row.type}."
        return Fault(HANDLER_CRASHED, message, place_of(error, projection.places[row.type]))

    def _end(self, track: Track) -> None:
        if track.held and not track.aside and not self.cut_short:
            try:
                track.finish()
            except Fault as fault:
                self._set_aside(track, fault, track.stored)
        if not self._log_order:
            self._hand_over_states(track)
        self._delivered += track.index
        if self.on_stream:
            self.on_stream(track)

    def _hand_over_states(self, track: Track | None = None) -> None:
        for projection, states in self.states.items():
            if states and not (track and track.aside):
                self.tally.counts["states"] += len(states)
                if self.on_state or projection.result:
                    for key, state in states.items():
                        self._hand_over(projection, key, state, track)
            states.clear()

    def _hand_over(self, projection: Projection, key: Any, state: Any, track: Track | None) -> None:
        try:
            state = self.result(projection, state)
            if self.on_state:
                self.on_state(projection, key, state)
        except Fault as fault:
            self.report(fault, Row(track.id if track else "", "", b"{}"))
        except Exception:  # whatever the state's own classes raise
            found = not_comparable(projection)
            self.tally.findings.add(found.code, found.message, found.place, stream_id=track and track.id)

    def result(self, projection: Projection, state: Any) -> Any:
        """What is compared of a state."""
        return self.guarded(projection, projection.result, state) if projection.result else state

    def guarded(self, projection: Projection, function: Callable[[Any], Any], argument: Any) -> Any:
        """Call a projection's code between events."""
        scene = self.scene
        try:
            scene.row = _NO_ROW
            result = function(argument)
        except (Fault, KeyboardInterrupt):
            raise
        except BaseException as error:
            message = f"{projection.name} raised {type(error).__name__} on a state."
            raise Fault(HANDLER_CRASHED, message, place_of(error, projection.place)) from error
        finally:
            scene.row, blocked, scene.faults[:] = None, scene.faults[:1], []
        if blocked:
            raise blocked[0]
        return result

    def _set_aside(self, track: Track, fault: Fault, raw: Row) -> None:
        scene = self.scene
        in_handler, scene.row, scene.event = scene.event is not None, None, None
        # What the guard blocked is the cause of whatever crashed next.
        found = list({(it.code, it.message, it.place): it for it in scene.faults}.values()) or [fault]
        scene.faults.clear()
        if not track.aside:
            track.aside = True
            self.tally.counts["streams_set_aside"] += 1
        for each in found if in_handler or not self.steps_reported else ():
            row = each.row or raw
            self.report(each, row)
            if each.code in ACCEPTABLE:
                bad = raw if row.sequence == raw.sequence and row.position == raw.position else self._raw_of(row)
                self.bad_events.append(Entry(each.code.name, event_digest(bad), row.kind, row.stream_id))

    def _raw_of(self, row: Row) -> Row:
        if self.decoder is None:
            return row
        rows = self.store.rows(Selection(streams=(row.stream_id,)))
        return next(it for it in rows if (it.sequence, it.position) == (row.sequence, row.position))

    def report(self, fault: Fault, row: Row) -> None:
        example: dict[str, Any] = {}
        if self.tally.findings.wants_example(fault.code, fault.message, fault.place):
            example = {"stream_id": row.stream_id, "position": row.position, "sequence": row.sequence}
            example["kind"] = row.kind or None
            if fault.path or fault.__cause__:
                redactor = self.redactor_for(row.stream_id)
                example["path"] = redactor.path(fault.path) or None
                example["error"] = fault.__cause__ and redactor.exception(fault.__cause__)
            if self.redactor.show_values and row.type:
                example["data"] = self.redactor_for(row.stream_id).payload(row)
        self.tally.findings.add(fault.code, fault.message, fault.place, **example)

    def redactor_for(self, stream_id: str) -> Redactor:
        complete = not any(projection.key for projection in self.states)
        return self.redactor.knowing(readable_rows(self.store, self.decoder, stream_id), complete)


def not_comparable(projection: Projection) -> Fault:
    return Fault(STATE_NOT_COMPARABLE, f"A state of {projection.name} cannot be compared.", projection.place)


def decoder_for(project: Project, store: Store, new_keys: NewKeys | None = None) -> Callable[[Row], Row] | None:
    """From a row as its columns hold it to one that the chain can read. None where they are the same."""
    return decrypting(project, store.layout.decoder(), new_keys)


def readable_rows(store: Store, decoder: Callable[[Row], Row] | None, stream_id: str) -> Iterator[Row]:
    """A stream's rows, for a redactor to learn from. One that cannot be decoded comes with no payload."""
    for row in store.rows(Selection(streams=(stream_id,))):
        try:
            yield decoder(row) if decoder else row
        except (Fault, ValueError, RecursionError):
            yield msgspec.structs.replace(row, data=b"")
