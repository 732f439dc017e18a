"""`wb explain`: one stream's history, hop by hop and state by state."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from workbench.commands.accounting import read_models_in_part
from workbench.commands.history_lines import change_lines, event_line, json_text, name_and_time, name_of
from workbench.commands.key_history import key_history, only_in_production
from workbench.commands.replay import in_the_past, replay_sections, replay_summary
from workbench.errors import WorkbenchError
from workbench.events import Row
from workbench.guard.bypass import bypass
from workbench.json_values.paths import ABSENT, get
from workbench.json_values.paths import Path as JsonPath
from workbench.json_values.states import as_json
from workbench.privacy import aliases
from workbench.privacy.origins import Origin
from workbench.privacy.redaction import Redactor
from workbench.project import Project
from workbench.replay.differences import Difference, mismatches
from workbench.replay.experiment import Experiment, Origins, run_experiment
from workbench.replay.loop import Loop
from workbench.replay.observer import Observer, StreamState
from workbench.replay.reader import Reader
from workbench.replay.replay import Replayed, replayed
from workbench.replay.route import WORKER_DIED
from workbench.replay.tasks import Replay
from workbench.replay.until import Until, go_back, parse_until, up_to
from workbench.results.findings import refuse
from workbench.results.report import Report, Section, Table, Verdict
from workbench.stores.source import Selection, Source
from workbench.upcasting.hops import Hop
from workbench.upcasting.steps import Step
from workbench.workers.options import PoolOptions


def explain(project: Project, stream: str, against: Path | None = None, until: str | None = None) -> Report:
    """Show what each event of a stream did. If no stream has that name, it may be a projection's own key."""
    refuse(project.faults())
    moment = parse_until(until)
    with project.open_store() as source:
        stream_id = _stream_named(source, stream)
        if stream_id is None:
            return _explain_key(project, source, stream, against, moment)
    return _explain_stream(project, stream_id, against, moment)


def _stream_named(source: Source, name: str) -> str | None:
    """Return the id of the stream that has this id or this alias."""
    if source.count(Selection(streams=(name,))):
        return name
    if not name.startswith(aliases.PREFIX):
        return None
    key = aliases.StoreKey.of(source)
    return next((stream_id for stream_id in source.stream_ids() if key.alias(stream_id) == name), None)


def _explain_key(project: Project, source: Source, name: str, against: Path | None, until: Until | None) -> Report:
    go_back(source, until)
    if report := key_history(project, source, name):
        return replace(report, summary=str(Verdict(report.summary, up_to(until))))
    if until is None and (report := only_in_production(project, source, name, against)):
        return report
    message = f"The store has no stream {name!r}."
    if any(projection.key for projection in project.projections):
        message += " No projection has such a key, either."
    if aliases.PREFIX in name:
        message += " An alias works only with the store that it was reported for, or a whole copy of it."
    raise WorkbenchError(message)


def _explain_stream(project: Project, stream_id: str, against: Path | None, until: Until | None) -> Report:
    selection = Selection(streams=(stream_id,))
    with replayed(project, selection, PoolOptions(1), Replay(show_values=True), against, until=until) as done:
        history = _history(project, done, stream_id)
        read, said = replay_sections(project, selection, done)
    read = replace(read, tables=[], details={"partial": True, "stream_id": stream_id})
    verdict = Verdict(f"Stream {stream_id}.", replay_summary(done), in_the_past(project, until, against))
    verdict.add(read_models_in_part(project, selection, done.stats))
    return Report.of("explain", verdict, history, read, said)


def _history(project: Project, done: Replayed, stream_id: str) -> Section:
    """Replay the stream again, in this process."""
    projections = [projection for projection in project.projections if not projection.key]
    partition = done.source.partition(Selection(streams=(stream_id,)))
    loop = Loop(Reader(project, done.source), partition, projections=projections)
    loop.is_experiment = True  # the first replay has shown the findings, and what was printed
    differences = [
        difference for difference in done.check.differences() if difference.digest not in done.oracles.accepted
    ]
    history = _History(loop, stream_id, differences)

    if all(finding.code != WORKER_DIED.name for finding in done.findings):  # or it would end this process too
        if history.redactor.may_be_personal:
            names = tuple(projection.name for projection in projections)
            experiment = Experiment(store=done.source.pin(), projections=names, streams=(stream_id,), every_event=True)
            history.origins = run_experiment(project, experiment)
        loop.run(history)
    for position, sequence, message in done.stats.excused:
        history.lines[position, sequence].append(f"excused: {message} It may lack a row of another stream.")
    return history.result()


class _History(Observer[Section]):
    """Writes a line for each hop, each change of a state and each call to a stub."""

    def __init__(self, loop: Loop, stream_id: str, differences: list[Difference]) -> None:
        self._loop = loop
        self._stream_id = stream_id
        self._differences = differences
        self._stored = list(loop.reader.rows_of(stream_id))
        self._states: dict[str, Any] = {}
        self._calls: list[tuple[str, Any]] = []
        # For each field that ends up unlike the oracle's: the events after which it was like it, and ceased to be.
        self._turns: dict[tuple[str, JsonPath], tuple[Row | None, Row]] = {}
        self._agreed: dict[tuple[str, JsonPath], Row] = {}
        self.redactor = Redactor(loop.project, True, loop.reader.rows_of).knowing(self._stored)
        self.origins = Origins()
        self.lines: dict[tuple[Any, Any], list[str]] = defaultdict(list)  # by position and sequence

    def _origin(self, name: str) -> Origin:
        return self.origins.of(name, self._stream_id)

    def on_hop(self, step: Step, hop: Hop) -> None:
        stored = self._loop.guard.row
        if stored is None:
            return
        given = [Row(stored.stream_id, stored.type, text) for text in hop.given]
        with bypass():
            lines = [f"-> {event_line(self.redactor, row, given, self._origin(row.kind))}" for row in hop.rows]
        self.lines[stored.position, stored.sequence] += lines or [f"-> dropped: {step.reason}"]

    def on_call(self, stub: str, arguments: Any) -> None:
        self._calls.append((stub, arguments))

    def on_event(self, row: Row, stream: StreamState) -> None:
        lines = self.lines[row.position, row.sequence]
        for projection, states in self._loop.states.items():
            if row.type not in projection.handlers or stream.id not in states:
                continue
            try:
                state = as_json(self._loop.result(projection, states[stream.id]))
            except Exception:
                continue  # the replay has reported it
            name = projection.name
            before = self._states.get(name, ABSENT)
            lines += change_lines(self.redactor, name, before, state, self._origin(name))
            self._follow(name, row, before, state)
            self._states[name] = state
        lines += [self._call_line(stub, arguments) for stub, arguments in self._calls]
        self._calls.clear()

    def _call_line(self, stub: str, arguments: Any) -> str:
        try:
            return f"call: {stub} {json_text(self.redactor.computed(as_json(arguments), self._origin(stub)))}"
        except (TypeError, ValueError, RecursionError):
            return f"call: {stub} (not shown)"

    def _follow(self, name: str, row: Row, before: Any, state: Any) -> None:
        """Note where each field that production has otherwise takes production's value, or leaves it."""
        for difference in self._differences:
            if difference.projection != name or difference.sequence is not None:
                continue
            for path, _, theirs in difference.fields:
                field = name, path
                if not mismatches([get(state, path)], [theirs]):
                    self._agreed[field] = row
                    self._turns.pop(field, None)
                elif get(before, path) != get(state, path) and (field not in self._turns or field not in self._agreed):
                    self._turns[field] = self._agreed.get(field), row

    def result(self) -> Section:
        rows = []
        for row in self._stored:
            lines = [event_line(self.redactor, row), *self.lines[row.position, row.sequence]]
            rows.append([name_and_time(row), "\n".join(lines)])
        for name, state in self._states.items():
            rows.append([f"final {name}", json_text(self.redactor.computed(state, self._origin(name)))])
        return Section(tables=[Table("History", ["", ""], rows)], notes=list(self._notes()))

    def _notes(self) -> Iterator[str]:
        for difference in self._differences:
            sequence = difference.sequence
            if sequence is not None:
                yield f"{difference.projection} first diverges from the store's snapshots at sequence {sequence}."
        for (name, path), (agreed, row) in self._turns.items():
            field = f"In {name}, {self.redactor.path(path, self._origin(name)) or 'the state'}"
            if agreed:
                yield f"{field} has production's value after {name_of(agreed)}, and diverges at {name_of(row)}."
            else:
                yield f"{field} never has production's value. It last changed at {name_of(row)}."
