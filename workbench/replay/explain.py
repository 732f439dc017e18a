"""`wb explain`: one stream's history, hop by hop and state by state."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError
from workbench.events import Row
from workbench.json_values import codec
from workbench.json_values.diff import explain_diff
from workbench.json_values.paths import ABSENT
from workbench.json_values.paths import Path as JsonPath
from workbench.privacy.redaction import Redactor
from workbench.project import Project
from workbench.replay.loop import Loop, Track, readable_rows
from workbench.replay.replay import Leftovers, replay
from workbench.replay.verdicts import Difference, mismatches
from workbench.report import Report, Table
from workbench.states import as_json
from workbench.stores.store import Selection, Store
from workbench.upcasting.run import Run
from workbench.upcasting.steps import Step
from workbench.workers.options import PoolOptions


def explain(project: Project, stream_id: str, against: Path | None = None) -> Report:
    selection, found = Selection(streams=(stream_id,)), Leftovers()
    report = replay(project, selection, pool=PoolOptions(1), against=against, show_values=True, leftovers=found)
    if not report.counts["events_read"] and [it.code for it in report.findings] == ["nothing-checked"]:
        raise WorkbenchError(f"The store has no stream {stream_id!r}.")
    with project.open_store() as store:
        story = _Story(project, store, stream_id, [difference for _, difference in found.differences])
        died = any(finding.code == "worker-died" for finding in report.findings)
        report.tables = [story.table(replayed=not died)]
    report.command, report.notes = "explain", [*story.partings(), *report.notes]
    report.summary = f"Stream {stream_id}. {report.summary.partition(' This verdict is partial')[0]}"
    report.details.pop("chain")
    return report


class _Story:
    def __init__(self, project: Project, store: Store, stream_id: str, differences: list[Difference]) -> None:
        self.stream_id, self.differences = stream_id, differences
        projections = [projection for projection in project.projections if not projection.key]
        self.loop = Loop(project, store, Run(project.chain, project.decode, watch=self._hop), projections)
        self.stored = list(readable_rows(store, self.loop.decoder, stream_id))
        self.redactor = Redactor(project, show_values=True).knowing(self.stored)
        self.lines: dict[tuple[Any, Any], list[str]] = defaultdict(list)  # by position and sequence
        self.states: dict[str, Any] = {}
        self.calls: list[tuple[str, Any]] = []
        # For each field that ends up unlike the oracle's: the events after which it was like it, and ceased to be.
        self.turns: dict[tuple[str, JsonPath], tuple[Row | None, Row]] = {}
        self._agreed: dict[tuple[str, JsonPath], Row] = {}

    def table(self, replayed: bool) -> Table:
        self.loop.on_event, self.loop.log = self._event, self.calls
        if replayed:
            self.loop.play(Selection(streams=(self.stream_id,)))
        rows = []
        for row in self.stored:
            lines = [f"{row.kind} {self._json(self.redactor.payload(row))}", *self.lines[row.position, row.sequence]]
            rows.append([_name(row), "\n".join(lines)])
        finals = [[f"final {name}", self._json(self.redactor.value(state))] for name, state in self.states.items()]
        return Table("History", ["", ""], rows + finals)

    def _json(self, value: Any) -> str:
        return codec.encode(value).decode()

    def _hop(self, step: Step, out: list[Row], seconds: float) -> None:
        # Only noted here: this runs among the steps, behind the guard.
        stored, self.loop.scene.row = self.loop.scene.row, None
        if stored:
            lines = [f"-> {row.kind} {self._json(self.redactor.payload(row))}" for row in out]
            self.lines[stored.position, stored.sequence] += lines or [f"-> dropped: {step.reason}"]
        self.loop.scene.row = stored

    def _event(self, row: Row, track: Track) -> None:
        lines = self.lines[row.position, row.sequence]
        for projection, states in self.loop.states.items():
            if row.type not in projection.handlers or self.stream_id not in states:
                continue
            try:
                state = as_json(self.loop.result(projection, states[self.stream_id]))
            except Exception:
                continue  # the replay has reported it
            before = self.states.get(projection.name, {} if isinstance(state, dict) else ABSENT)
            for path, *values in explain_diff(before, state):
                old, new = map(self._json, self.redactor.pair(*values))
                lines.append(
                    f"{projection.name}: {self.redactor.path(path) or 'state'} {old} => {new}".replace(
                        f'"{ABSENT.value}"', ABSENT.value
                    )
                )
            self._follow(projection.name, row, before, state)
            self.states[projection.name] = state
        lines += [
            f"call: {name} {self._json(self.redactor.value(_shown(arguments)))}" for name, arguments in self.calls
        ]
        self.calls.clear()

    def _follow(self, name: str, row: Row, before: Any, state: Any) -> None:
        for difference in (it for it in self.differences if it.projection == name and it.sequence is None):
            for path, _, theirs in difference.fields:
                old, new = _at(before, path), _at(state, path)
                if not mismatches([new], [theirs]):
                    self._agreed[name, path] = row
                    self.turns.pop((name, path), None)
                elif old != new and ((name, path) not in self.turns or (name, path) not in self._agreed):
                    self.turns[name, path] = self._agreed.get((name, path)), row

    def partings(self) -> list[str]:
        notes = [
            f"{it.projection} first parts from the store's snapshots at sequence {it.sequence}."
            for it in self.differences
            if it.sequence is not None
        ]
        for (name, path), (agreed, row) in self.turns.items():
            field = f"{name}: {self.redactor.path(path) or 'the state'}"
            if agreed:
                notes.append(
                    f"{field} has production's value after {_name(agreed)}, and parts from it at {_name(row)}."
                )
            else:
                notes.append(f"{field} never has production's value. The last event to change it is {_name(row)}.")
        return notes


def _name(row: Row) -> str:
    numbers = {"sequence": row.sequence, "position": row.position}
    return ", ".join(f"{name} {number}" for name, number in numbers.items() if number is not None)


def _at(value: Any, path: JsonPath) -> Any:
    for part in path:
        try:
            value = value[part]
        except (LookupError, TypeError):
            return ABSENT
    return value


def _shown(arguments: Any) -> Any:
    try:
        return as_json(arguments)
    except (TypeError, ValueError, RecursionError):
        return "(not shown)"
