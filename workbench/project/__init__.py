"""A project as the commands see it: with its store, its projections and its repairs, behind the guard."""

import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from workbench.config import Config
from workbench.errors import WorkbenchError, did_you_mean
from workbench.events import Kind
from workbench.importing.modules import checked_by_caller, collect
from workbench.json_values import codec
from workbench.projections.projection import Projection
from workbench.results.findings import Code, Fault, refuse
from workbench.runtime.project import RuntimeProject
from workbench.upcasting.chain import UNKNOWN_TYPE
from workbench.upcasting.lookups import UNKNOWN_LOOKUP, Lookups
from workbench.upcasting.repairs import Repair

if TYPE_CHECKING:
    from workbench.guard.context import GuardContext
    from workbench.guard.stubs import Stub
    from workbench.project.program_steps import ProgramSteps
    from workbench.project.reference_data import ReferenceData
    from workbench.projections.programs import Program
    from workbench.schemas.new_files import SchemaFiles
    from workbench.stores.source import Source
    from workbench.upcasting.steps import Step

UNKNOWN_CLASS = Code(
    "unknown-class",
    "Stored events end up with a type for which the application has no class, so it cannot load them.",
    "Restore the class and import it in the application's module, or add a step that renames or drops the type.",
)


class Project(RuntimeProject):
    """What an application loads, and all that only the commands need."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._stubs: list[Stub] | None = None
        self._repairs: list[Repair] | None = None
        self.decode = codec.decode_with_forgotten  # even without keys, since `wb forget --overwrite` needs none

    @cached_property
    def reference_data(self) -> "ReferenceData":
        """The rows of `[lookups]`, once `read_lookups` has read them."""
        from workbench.project.reference_data import ReferenceData

        return ReferenceData(self.config)

    def _lookups(self) -> Lookups:
        return self.reference_data if self.config.lookups else super()._lookups()

    def _check_lookups(self) -> None:
        refuse(self.unknown_lookups())

    @property
    def lookup_file(self) -> str | None:
        """The file from which a worker reads the reference data, if that has been read."""
        return self.reference_data.file if self.config.lookups else None

    def read_lookups(self, events: "Source", again: bool = False) -> None:
        """Read the reference data at the moment of these events, unless it has been read already."""
        if self.config.lookups and (again or not self.lookup_file):
            self.reference_data.read(events)

    def unknown_lookups(self, askers: "Iterable[Step | Repair] | None" = None) -> Iterator[Fault]:
        """Yield a fault for each lookup that the steps declare, and that the configuration lacks."""
        if askers is None:
            askers = self.chain.steps
        for asker in askers:
            for name in asker.lookups:
                if name not in self.config.lookups:
                    hint = did_you_mean(name, self.config.lookups)
                    message = f"{asker.name} needs [lookups.{name}], which is not there.{hint}"
                    yield Fault(UNKNOWN_LOOKUP, message, asker.place)

    @cached_property
    def program(self) -> "Program":
        """The program that `[program]` names."""
        from workbench.projections.programs import Program

        settings = self.config.program
        assert self.config.file
        return Program.configured(settings.command, settings.timeout, self.config.file)

    @cached_property
    def program_steps(self) -> "ProgramSteps | None":
        """What the program's upcaster does, if that is the chain."""
        if not self.config.program.upcasts:
            return None
        from workbench.project.program_steps import ProgramSteps
        from workbench.project.program_upcaster import ProgramUpcaster

        refuse(self.catalog.faults)
        return ProgramSteps(ProgramUpcaster(self.program), self.catalog, self.config.steps)

    def _generate_events(self) -> None:
        from workbench.project.program_steps import generated_rows

        refuse(self.catalog.faults)
        for kind in self.catalog:
            generated_rows(kind, self.catalog[kind])

    def _steps_of_program(self) -> "list[Step]":
        return self.program_steps.steps if self.program_steps else []

    def _projections_of_program(self) -> Iterator[Projection]:
        for name, types in self.config.program.projections.items():
            projection = self.program.projection(name, on=types)
            projection.place = self.program.place
            projection.places = dict.fromkeys(projection.places, projection.place)
            yield projection

    @cached_property
    def uses_programs(self) -> bool:
        """Whether any step or projection runs in another program."""
        from workbench.projections.programs import program_of

        functions = [step.function for step in self.chain.steps]
        functions += [projection.result for projection in self.projections]
        return any(map(program_of, functions))

    def schema_files(self) -> "SchemaFiles":
        """Return the schema files that are there now, to add others."""
        from workbench.schemas.new_files import SchemaFiles

        return SchemaFiles(self.schema_folder, self.config.schema_files)

    @property
    def scratch(self) -> tuple[str | None, bool]:
        """The server for private tables, and whether they must otherwise stay in memory."""
        return self.config.scratch, self.holds_secrets

    @cached_property
    def projections(self) -> list[Projection]:
        """The projections, in the order of their names."""
        found = self.app.projections(self.chain) if self.app else []
        found += collect(Projection, self.config.root, "projections", self.config.projections)
        found += self._projections_of_program()

        by_name: dict[str, Projection] = {}
        for projection in found:
            projection.handle_all([kind.type for kind in self.models or self.catalog if self.chain.current(kind.type)])
            first = by_name.setdefault(projection.name, projection)
            if first is not projection:
                raise WorkbenchError(
                    f"{projection.place}: the projection at {first.place} is also named {first.name}. Rename one."
                )
        return sorted(found, key=lambda projection: projection.name)

    @property
    def holds_secrets(self) -> bool:
        """Whether replayed values may have been decrypted, and so must stay in memory."""
        from workbench.stores.packing import KEY_VARIABLE

        return bool(self.config.keys or os.environ.get(KEY_VARIABLE) or (self.app and self.app.decrypts))

    def open_store(self, writable: bool = False) -> "AbstractContextManager[Source]":
        """Open the configured store."""
        from workbench.stores.opening import open_store

        adopt = self.app.adopt if self.app else list
        return open_store(
            self.config.required_store(),
            self.config.layout,
            writable=writable,
            adopt=adopt,
            csv=self.config.csv,
            may_be_copy=self.config.store_may_be_copy(writable),
        )

    def import_guarded(self) -> "list[Stub]":
        """Import the steps, the projections and what `[stubs]` names, behind the guard. Returns the stubs."""
        from workbench.guard.entry import guarded_import
        from workbench.guard.stubs import read_stubs

        if self._stubs is None:  # found now, since the next project may have modules of the same names
            if self.config.program.upcasts and not self.config.app:
                self._generate_events()  # now, since the guard would blame the project for what Hypothesis writes
            with guarded_import(self.config):
                _ = self.chain, self.projections, self.loaders
                self._stubs = read_stubs(self.config)
        return self._stubs

    @property
    def has_imported_code(self) -> bool:
        """Whether any step or projection of the user's has been loaded to be run."""
        return self._stubs is not None and bool(self._steps or self.projections or self.program_steps)

    @contextmanager
    def guarded(self) -> "Iterator[GuardContext]":
        """Enter the guard. Every command runs the user's code inside this."""
        from workbench.guard.entry import guarded

        with guarded(self.config, self.import_guarded()) as context, checked_by_caller():
            yield context

    def faults(self) -> Iterator[Fault]:
        """Yield what keeps a replay from starting."""
        yield from self.chain.faults()
        yield from self.unknown_lookups()
        for projection in self.projections:
            for type, place in projection.places.items():
                # A type with no schema passes through, so it may be handled.
                if self.catalog.versions(type) and (problem := self.chain.why_not_current(type)):
                    yield Fault(UNKNOWN_TYPE, f"{projection.name} handles {type}, {problem}", place)

    def unloadable(self, stored: Iterable[Kind]) -> Iterator[Fault]:
        """Yield a fault for each type that these stored kinds lead to, and that the application has no class for."""
        if not self.app:
            return
        for kind in stored:
            reached = [kind, *(target for step in self.chain.steps_from(kind) for target in step.targets)]
            for end in reached:
                if end not in self.chain.leaving and self.app.cannot_load(end.type):
                    yield Fault(UNKNOWN_CLASS, f"{self.config.app} has no class for {end.type}.")

    def repair(self, id: str) -> "Repair":
        """Import the repairs behind the guard, and return the one with this id."""
        from workbench.guard.entry import guarded_import

        if self._repairs is None:
            self.import_guarded()
            with guarded_import(self.config):
                self._repairs = collect(Repair, self.config.root, "repairs", self.config.repairs)

        found = [repair for repair in self._repairs if repair.id == id]
        if len(found) > 1:
            raise WorkbenchError(f"{found[1].place}: the repair at {found[0].place} has the id {id} too.")
        if not found:
            folder = self.config.repairs or "repairs/"
            hint = did_you_mean(id, [repair.id for repair in self._repairs])
            raise WorkbenchError(f"No repair in {folder} has the id {id}.{hint}")
        return found[0]


def load_guarded(config: Config) -> Project:
    """Return the project, with its modules imported behind the guard. Raises `Refusal` if an import tries to act."""
    project = Project(config)
    project.import_guarded()
    return project
