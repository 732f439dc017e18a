"""The runs of a repair in a worker: the real one, and those that only look for leaks."""

from msgspec.structs import replace

from workbench.events import Row
from workbench.migration.repair.carried_values import EventId, NewValues
from workbench.migration.repair.edit_file import EditFile
from workbench.migration.repair.edits import Edits, Repairer, RepairRequest
from workbench.migration.repair.upcast_rows import Upcast
from workbench.privacy.leaks import PERSONAL_DATA_UNMARKED
from workbench.privacy.suspects import Suspects
from workbench.privacy.twins import TwinRows, basic_changes, twin_of
from workbench.project import Project
from workbench.replay.reader import Reader, StoredEvent
from workbench.results.findings import Fault


def find_edits(project: Project, request: RepairRequest) -> Edits:
    """In a worker: run a repair over a store."""
    _ = project.repair(request.id), project.loaders  # which imports them, before the guard is entered
    with request.store.open() as source, EditFile(request.file) as file, project.guarded() as guard:
        file.create()
        reader = Reader(project, source, request.new_keys)
        repairer = Repairer(reader, guard, request, file)
        edits = repairer.run(reader.read(request.log))
        if repairer.leaks.has_left_some_out and not edits.findings:
            edits.findings = _LeakSearch(reader, guard, request, file).run(reader.read(request.log)).findings
        if any(finding.code == PERSONAL_DATA_UNMARKED.name for finding in edits.findings):
            edits.shown.clear()
        file.finish()
    return edits


def new_values_for_twins(project: Project, request: RepairRequest) -> NewValues:
    """In a worker that has not run it yet: run a repair over the same events with other personal values."""
    _ = project.repair(request.id), project.loaders
    change = basic_changes(project)[0]
    suspects = Suspects(project)

    def twin(stored: StoredEvent) -> StoredEvent:
        if EventId.of(stored.row) in request.without_twin:
            return stored
        return replace(stored, row=twin_of(suspects, change, stored.row))

    with request.store.open() as source, EditFile(request.file) as file, project.guarded() as guard:
        guard.is_experiment = True
        reader = Reader(project, source, request.new_keys)
        run = _TwinRun(reader, guard, request, file)
        run.caller.lookups = TwinRows(project, change)
        return run.run(map(twin, reader.read(request.log))).new_values


class _LeakSearch(Repairer):
    """Runs a repair again, only to try each edit. Nothing of this run is written."""

    def _note(self, upcast: Upcast, results: list[list[Row]], open_until: int | None) -> None:
        for old, result in zip(upcast.rows or [], results, strict=True):
            self.leaks.note(old, result, upcast.before)
        self._look_for_leaks()

    def _report(self, fault: Fault, row: Row) -> None:
        """The real run had no fault, so this one comes from state that the repair keeps."""


class _TwinRun(Repairer):
    """Runs a repair on twins, only to see what it would put into unmarked fields."""

    def _note(self, upcast: Upcast, results: list[list[Row]], open_until: int | None) -> None:
        self._note_new_values(upcast, results)

    def _report(self, fault: Fault, row: Row) -> None:
        self._found.new_values[EventId.of(row)] = None
