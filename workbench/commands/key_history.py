"""`wb explain` for a projection's own key: the events that changed its state, from whichever stream."""

from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from workbench.commands.history_lines import change_lines, event_line, name_and_time
from workbench.events import Row
from workbench.json_values.diff import FieldDiff
from workbench.json_values.paths import ABSENT
from workbench.json_values.states import as_json, plain_key
from workbench.privacy.aliases import PREFIX
from workbench.privacy.marks import marks_of
from workbench.privacy.origins import ORDINARY, Origin
from workbench.project import Project
from workbench.projections.projection import Projection
from workbench.replay.differences import MISSING_IN_REPLAY
from workbench.replay.examples import ExampleBuilder
from workbench.replay.experiment import Experiment, run_experiment
from workbench.replay.loop import Loop
from workbench.replay.observer import Observer, StreamState
from workbench.replay.oracles import OracleReader, configured_oracles, oracles_lacking_in
from workbench.replay.reader import Reader
from workbench.results.findings import Findings, counted
from workbench.results.report import Report, Section, Table, Verdict
from workbench.stores.source import EVERYTHING, Source

_CHANGES_SHOWN = 50


class _Found(NamedTuple):
    """The state that was asked for."""

    projection: Projection
    key: str
    look_up: Callable[[Any], Any]  # takes the projection's states


class _Change(NamedTuple):
    event: Row
    number: int  # of the event among all that the replay has delivered
    before: Any
    after: Any


def key_history(project: Project, source: Source, name: str) -> Report | None:
    """Show what led to the states with this key or alias. Return None if no projection has one."""
    keyed = [projection for projection in project.projections if projection.key]
    if not keyed:
        return None
    examples = ExampleBuilder(Reader(project, source), show_values=True)
    search = _Search(name, examples)
    stats = _loop(project, source, keyed).run(search)
    if not search.found:
        return None

    section = Section(findings=Findings.join(stats.findings), counts={"events_read": stats.counts["events_read"]})
    verdict = Verdict()
    for found in search.found:
        loop = _loop(project, source, [found.projection])
        loop.is_experiment = True  # the search has shown what there is to show
        changes = _Changes(loop, found)
        loop.run(changes)
        origin = _origin(project, source, found.projection, changes.latest)
        key = examples.shown_key(found.key, origin)
        verdict.add(f"Key {key} of {found.projection.name} was changed by {counted(changes.count, 'event')}.")
        if changes.count > len(changes.latest):
            verdict.add(f"These are the last {len(changes.latest)}.")
        rows = list(_rows(examples, found.projection, changes.latest, origin))
        section.tables.append(Table(f"History in {found.projection.name}", ["stream", "event", ""], rows))
        section.details["key"] = key
    return Report.of("explain", verdict, section)


def only_in_production(project: Project, source: Source, name: str, against: Path | None) -> Report | None:
    """Show what can be shown of a state that no event leads to. Return None if no oracle has this key or alias."""
    examples = ExampleBuilder(Reader(project, source), show_values=True)
    for oracle in configured_oracles(project, against):
        if oracle.projection in oracles_lacking_in(project, source):
            continue
        answers = OracleReader(project, source, oracle).answers()
        for projection, key, state in [answer for answer in answers if _is_named(answer[1], name, examples)]:
            is_keyed = any(declared.key for declared in project.projections if declared.name == projection)
            origins = examples.origin_of(projection, key, is_keyed), None
            found = [FieldDiff((), ABSENT, as_json(state))]
            section = Section()
            example = examples.of_difference(key, is_keyed, found, ("replay", "production"), origins)
            section.findings.add(MISSING_IN_REPLAY, f"No event leads to this state of {projection}.", **example)
            return Report.of("explain", f"Only production has {name}, in {oracle.name}.", section)
    return None


def _is_named(key: str, name: str, examples: ExampleBuilder) -> bool:
    return key == name or (PREFIX in name and examples.store_key.alias(key) == name.rpartition("/")[2])


def _loop(project: Project, source: Source, projections: list[Projection]) -> Loop:
    whole_log = source.partition(EVERYTHING, log_order=True)
    return Loop(Reader(project, source), whole_log, projections=projections, show_values=True)


def _origin(project: Project, source: Source, projection: Projection, changes: deque[_Change]) -> Origin:
    if not marks_of(project).any_personal:
        return ORDINARY
    moments = frozenset(change.number for change in changes)
    experiment = Experiment(store=source.pin(), projections=(projection.name,), after_events=moments)
    return run_experiment(project, experiment).of(projection.name)


def _rows(
    examples: ExampleBuilder, projection: Projection, changes: deque[_Change], origin: Origin
) -> Iterator[list[str]]:
    for event, _, before, after in changes:
        redactor = examples.redactor_for(event.stream_id)
        stored = examples.stored_row(event)
        lines = [event_line(redactor, stored), *change_lines(redactor, projection.name, before, after, origin)]
        yield [event.stream_id, name_and_time(event), "\n".join(lines)]


class _Search(Observer[None]):
    """Looks for a key or its alias among the final states."""

    def __init__(self, name: str, examples: ExampleBuilder) -> None:
        self._name = name
        self._examples = examples
        self.found: list[_Found] = []

    def on_state(self, projection: Projection, key: Any, state: Any) -> None:
        text = plain_key(key)
        if _is_named(text, self._name, self._examples):
            self.found.append(_Found(projection, text, projection.finder(key, state)))


class _Changes(Observer[None]):
    """Notes each event after which one state is another."""

    def __init__(self, loop: Loop, found: _Found) -> None:
        self._loop = loop
        self._found = found
        self._delivered = 0
        self._state: Any = ABSENT
        self.count = 0
        self.latest: deque[_Change] = deque(maxlen=_CHANGES_SHOWN)

    def on_event(self, row: Row, stream: StreamState) -> None:
        self._delivered += 1
        projection = self._found.projection
        if row.type not in projection.handlers:
            return
        state = self._found.look_up(self._loop.states[projection])
        if state is not ABSENT:
            state = as_json(self._loop.result(projection, state))
        if state != self._state:
            self.count += 1
            self.latest.append(_Change(row, self._delivered, self._state, state))
            self._state = state
