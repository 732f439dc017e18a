"""`wb explain`: one stream's history, hop by hop and state by state."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from workbench.commands.accounting import read_models_in_part
from workbench.commands.replay import replay_sections, replay_summary
from workbench.errors import WorkbenchError
from workbench.events import Row, alias_of
from workbench.guard.bypass import bypass
from workbench.json_values import codec
from workbench.json_values.aligned_diff import explain_diff
from workbench.json_values.paths import ABSENT, get
from workbench.json_values.paths import Path as JsonPath
from workbench.privacy.redaction import Redactor
from workbench.project import Project
from workbench.reader import Reader
from workbench.replay.differences import Difference, mismatches
from workbench.replay.loop import Loop
from workbench.replay.observer import Observer, StreamState
from workbench.replay.replay import replayed
from workbench.replay.route import WORKER_DIED
from workbench.replay.tasks import Replay
from workbench.report import Report, Section, Table, Verdict
from workbench.states import as_json
from workbench.stores.source import Selection
from workbench.upcasting.executor import Hop
from workbench.workers.options import PoolOptions


def explain(project: Project, stream: str, against: Path | None = None) -> Report:
    """Replay one stream, and show what each of its events did."""
    selection = Selection(streams=(stream := _named(project, stream),))
    with replayed(project, selection, PoolOptions(1), Replay(show_values=True), against) as done:
        if not done.source.count(selection):
            raise WorkbenchError(f"The store has no stream {stream!r}.")
        projections = [projection for projection in project.projections if not projection.key]
        loop = Loop(Reader(project, done.source), done.source.partition(selection), projections=projections)
        history = _History(loop, [it for it in done.check.differences() if it.digest not in done.oracles.accepted])
        if all(finding.code != WORKER_DIED.name for finding in done.findings):  # or it would end this process too
            loop.run(history)
        for position, sequence, message in done.stats.excused:
            history.lines[position, sequence].append(f"excused: {message} It may lack a row of another stream.")
        read, said = replay_sections(project, selection, done)
    read = Section(counts=read.counts, notes=read.notes, details={"partial": True, "stream_id": stream})
    verdict = Verdict(f"Stream {stream}.", replay_summary(done), read_models_in_part(project, selection, done.stats))
    return Report.of("explain", verdict, history.result(), read, said)


def _named(project: Project, name: str) -> str:
    """Return the id that a report's alias stands for, or else the name itself."""
    if not name.startswith("personal-"):
        return name
    with project.open_store() as source:
        return next((it for it in source.stream_ids() if alias_of(it) == name), name)


class _History(Observer[Section]):
    """Writes a line for each hop, each change of a state and each call to a stub."""

    def __init__(self, loop: Loop, differences: list[Difference]) -> None:
        self.loop, self.differences = loop, differences
        self.stored = [each.row for each in loop.reader.read(loop.partition)]
        self.redactor = Redactor(loop.project, show_values=True).knowing(self.stored)
        self.lines: dict[tuple[Any, Any], list[str]] = defaultdict(list)  # by position and sequence
        self.states: dict[str, Any] = {}
        self.calls: list[tuple[str, Any]] = []
        # For each field that ends up unlike the oracle's: the events after which it was like it, and ceased to be.
        self.turns: dict[tuple[str, JsonPath], tuple[Row | None, Row]] = {}
        self.agreed: dict[tuple[str, JsonPath], Row] = {}

    def on_hop(self, hop: Hop) -> None:
        if stored := self.loop.guard.row:
            with bypass():
                lines = [f"-> {self._event(row)}" for row in hop.rows]
            self.lines[stored.position, stored.sequence] += lines or [f"-> dropped: {hop.step.reason}"]

    def on_call(self, stub: str, arguments: Any) -> None:
        self.calls.append((stub, arguments))

    def on_event(self, row: Row, stream: StreamState) -> None:
        lines = self.lines[row.position, row.sequence]
        for projection, states in self.loop.states.items():
            if row.type not in projection.handlers or stream.id not in states:
                continue
            try:
                state = as_json(self.loop.result(projection, states[stream.id]))
            except Exception:
                continue  # the replay has reported it
            before = self.states.get(projection.name, {} if isinstance(state, dict) else ABSENT)
            for path, *values in explain_diff(before, state):
                old, new = (ABSENT.value if it == ABSENT.value else _json(it) for it in self.redactor.pair(*values))
                lines.append(f"{projection.name}: {self.redactor.path(path) or 'state'} {old} => {new}")
            self._follow(projection.name, row, before, state)
            self.states[projection.name] = state
        lines += [f"call: {name} {_json(self.redactor.value(_shown(arguments)))}" for name, arguments in self.calls]
        self.calls.clear()

    def _event(self, row: Row) -> str:
        return f"{row.kind} {_json(self.redactor.payload(row))}"

    def _follow(self, name: str, row: Row, before: Any, state: Any) -> None:
        for difference in (it for it in self.differences if it.projection == name and it.sequence is None):
            for path, _, theirs in difference.fields:
                old, new = get(before, path), get(state, path)
                if not mismatches([new], [theirs]):
                    self.agreed[name, path] = row
                    self.turns.pop((name, path), None)
                elif old != new and ((name, path) not in self.turns or (name, path) not in self.agreed):
                    self.turns[name, path] = self.agreed.get((name, path)), row

    def result(self) -> Section:
        rows = [[_name(it), "\n".join([self._event(it), *self.lines[it.position, it.sequence]])] for it in self.stored]
        rows += [[f"final {name}", _json(self.redactor.value(state))] for name, state in self.states.items()]
        notes = [
            f"{it.projection} first diverges from the store's snapshots at sequence {it.sequence}."
            for it in self.differences
            if it.sequence is not None
        ]
        for (name, path), (agreed, row) in self.turns.items():
            field = f"In {name}, {self.redactor.path(path) or 'the state'}"
            if agreed:
                notes.append(f"{field} has production's value after {_name(agreed)}, and diverges at {_name(row)}.")
            else:
                notes.append(f"{field} never has production's value. It last changed at {_name(row)}.")
        return Section(tables=[Table("History", ["", ""], rows)], notes=notes)


def _json(value: Any) -> str:
    return codec.encode(value).decode()


def _name(row: Row) -> str:
    numbers = {"sequence": row.sequence, "position": row.position}
    return ", ".join(f"{name} {number}" for name, number in numbers.items() if number is not None)


def _shown(arguments: Any) -> Any:
    try:
        return as_json(arguments)
    except (TypeError, ValueError, RecursionError):
        return "(not shown)"
