"""A user's project: its configuration, schemas and code, each loaded when first needed."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.config import Config, find_config
from workbench.errors import WorkbenchError, did_you_mean
from workbench.events import Event, Kind
from workbench.findings import Code, Fault, refuse
from workbench.json_values import codec
from workbench.modules import collect
from workbench.projections.projection import Projection
from workbench.schemas.catalog import Catalog, load_catalog
from workbench.schemas.schema import Schema
from workbench.upcasting.chain import UNKNOWN_TYPE, Chain
from workbench.upcasting.executor import Executor
from workbench.upcasting.repairs import Repair
from workbench.upcasting.runtime import Lookup, upcast_events
from workbench.upcasting.steps import Step

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from workbench.guard.context import GuardContext
    from workbench.guard.stubs import Stub
    from workbench.project.apps.app import App
    from workbench.stores.source import Source

UNKNOWN_CLASS = Code(
    "unknown-class",
    "Stored events end up with a type for which the application has no class, so it cannot load them.",
    "Restore the class and import it in the application's module, or add a step that renames or drops the type.",
)


class Project:
    """A configuration, with the schemas, steps and projections that it names."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.schema_folder = config.root / (config.schemas or "schemas")
        self._stubs: list[Stub] | None = None
        self.decode = codec.decode_with_forgotten if config.keys else codec.decode

    @cached_property
    def app(self) -> "App | None":
        """The application that `app` names, if any."""
        if not self.config.app:
            return None
        from workbench.project.apps import load_app

        return load_app(self.config.app, self.config.root)

    @cached_property
    def _steps(self) -> list[Step]:
        own = self.app.steps if self.app else []
        return [*own, *collect(Step, self.config.root, "upcasters", self.config.upcasters)]

    @cached_property
    def catalog(self) -> Catalog:
        """The schemas."""
        if self.config.schemas and not self.schema_folder.is_dir():
            raise WorkbenchError(f"The schema folder {self.schema_folder} does not exist. Check `schemas`.")
        files = load_catalog(self.schema_folder)
        if not self.app:
            return files
        # The application's classes say which kinds there are, so schema files are optional.
        kinds = [*self.app.kinds, *(kind for step in self._steps for kind in step.sources + step.targets)]
        catalog = Catalog({**files, **{kind: Schema({}) for kind in kinds if kind not in files}}, files.faults)
        catalog.documents, catalog.retrieve = files.documents, files.retrieve
        return catalog

    @cached_property
    def chain(self) -> Chain:
        """The steps as they are written, perhaps broken: see `faults`."""
        return Chain(self.catalog, self._steps)

    @cached_property
    def executor(self) -> Executor:
        """The chain's executor for the application at run time."""
        return Executor(self.chain, codec.decode_with_forgotten)

    @cached_property
    def projections(self) -> list[Projection]:
        """The projections, in the order of their names."""
        found = self.app.projections(self.chain) if self.app else []
        found += collect(Projection, self.config.root, "projections", self.config.projections)
        by_name: dict[str, Projection] = {}
        for projection in found:
            if (first := by_name.setdefault(projection.name, projection)) is not projection:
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
        return open_store(self.config.required_store(), self.config.layout, writable=writable, adopt=adopt)

    def import_guarded(self) -> "list[Stub]":
        """Import the steps, the projections and what `[stubs]` names, behind the guard. Returns the stubs."""
        from workbench.guard.entry import guarded_import
        from workbench.guard.stubs import read_stubs

        if self._stubs is None:  # found now, since the next project may have modules of the same names
            with guarded_import(self.config):
                _ = self.chain, self.projections
                self._stubs = read_stubs(self.config)
        return self._stubs

    def guarded(self) -> "AbstractContextManager[GuardContext]":
        """Enter the guard. Every command runs the user's code inside this."""
        from workbench.guard.entry import guarded

        return guarded(self.config, self.import_guarded())

    def faults(self) -> Iterator[Fault]:
        """Yield what keeps a replay from starting."""
        yield from self.chain.faults()
        for projection in self.projections:
            for type, place in projection.places.items():
                # A type with no schema passes through, so it may be handled.
                if self.catalog.versions(type) and (problem := self.chain.why_not_current(type)):
                    yield Fault(UNKNOWN_TYPE, f"{projection.name} handles {type}, {problem}", place)

    def unloadable(self, stored: Iterable[Kind]) -> Iterator[Fault]:
        """Yield a fault for each type that these stored kinds lead to, and that the application has no class for."""
        for kind in stored if self.app else ():
            reached = [kind, *(target for step in self.chain.steps_from(kind) for target in step.targets)]
            for end in reached:
                if end not in self.chain.leaving and self.app and self.app.cannot_load(end.type):
                    yield Fault(UNKNOWN_CLASS, f"{self.config.app} has no class for {end.type}.")

    def upcast(self, events: Iterable[Event], earlier: Lookup | None = None) -> Iterator[Event]:
        """Bring stored events to their current versions, lazily. Raises `Fault` where `wb` would report.

        Given only a stream's tail, steps get their context from `earlier(stream_id, type)`.
        """
        return upcast_events(self.executor, events, earlier)

    def downcast(
        self, events: Iterable[Event], to: Iterable[str] | None = None, earlier: Lookup | None = None
    ) -> Iterator[Event]:
        """Take events back to these kinds, or to those of `writes`, lazily. Raises `Fault` on any loss."""
        from workbench.upcasting.downcasting import downcast_events

        return downcast_events(self.executor, events, self.config.writes if to is None else to, earlier)

    def repair(self, id: str) -> "Repair":
        """Import the repairs behind the guard, and return the one with this id."""
        from workbench.guard.entry import guarded_import

        self.import_guarded()
        with guarded_import(self.config):
            repairs = collect(Repair, self.config.root, "repairs", self.config.repairs)
        found = [it for it in repairs if it.id == id]
        if len(found) > 1:
            raise WorkbenchError(f"{found[1].place}: the repair at {found[0].place} has the id {id} too.")
        if not found:
            folder, hint = self.config.repairs or "repairs/", did_you_mean(id, [it.id for it in repairs])
            raise WorkbenchError(f"No repair in {folder} has the id {id}.{hint}")
        return found[0]


def load_guarded(config: Config) -> Project:
    """Return the project, with its modules imported behind the guard. Raises `Refusal` if an import tries to act."""
    project = Project(config)
    project.import_guarded()
    return project


def load(folder: str | PathLike[str] = ".") -> Project:
    """Load the project in or above a folder. Raises `WorkbenchError` if its chain is broken."""
    if not Path(folder).is_dir():
        raise WorkbenchError(f"The project folder {folder} does not exist.")
    project = Project(find_config(Path(folder)))
    refuse(project.chain.faults())
    if not project.catalog:  # else every old event would pass through as it is
        raise WorkbenchError(f"There are no schemas in {project.schema_folder}.")
    return project
