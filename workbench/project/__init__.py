"""A user's project: its configuration, schemas and code, each loaded when first needed."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from workbench.config import Config, find_config
from workbench.errors import WorkbenchError, did_you_mean
from workbench.events import Event, Kind, Row
from workbench.findings import Code, Fault, place_of, refuse
from workbench.json_values import codec
from workbench.modules import collect, leaving_path_alone
from workbench.project.declarations import with_declarations
from workbench.projections.projection import Projection
from workbench.schemas.catalog import Catalog, load_catalog
from workbench.schemas.schema import Schema
from workbench.upcasting.chain import UNKNOWN_TYPE, Chain
from workbench.upcasting.executor import Executor
from workbench.upcasting.not_yet_written import Promise
from workbench.upcasting.repairs import Repair
from workbench.upcasting.runtime import Lookup, Reading, Shortcuts, upcast_events
from workbench.upcasting.steps import Step

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from workbench.guard.context import GuardContext
    from workbench.guard.stubs import Stub
    from workbench.models.model import Model
    from workbench.project.apps.app import App
    from workbench.schemas.new_files import SchemaFiles
    from workbench.stores.source import Source

UNKNOWN_CLASS = Code(
    "unknown-class",
    "Stored events end up with a type for which the application has no class, so it cannot load them.",
    "Restore the class and import it in the application's module, or add a step that renames or drops the type.",
)


class Project:
    """A configuration, with the schemas, steps and projections that it names."""

    def __init__(self, config: Config, validate: bool = True) -> None:
        self.config, self._validate = config, validate
        self.schema_folder = config.root / (config.schemas or "schemas")
        self._stubs: list[Stub] | None = None
        self._repairs: list[Repair] | None = None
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
        own = with_declarations(self.app.steps if self.app else [], self.config.steps)
        return [*own, *collect(Step, self.config.root, "upcasters", self.config.upcasters)]

    @cached_property
    def catalog(self) -> Catalog:
        """The schemas."""
        if self.config.schemas and not self.config.models and not self.schema_folder.is_dir():
            raise WorkbenchError(f"The schema folder {self.schema_folder} does not exist. Check `schemas`.")
        files = load_catalog(self.schema_folder, self.config.schema_files)
        if not self.app:
            return files
        # The application's classes say which kinds there are, so schema files are optional.
        kinds = [*self.app.kinds, *(kind for step in self._steps for kind in step.sources + step.targets)]
        catalog = Catalog({**files, **{kind: Schema({}) for kind in kinds if kind not in files}}, files.faults)
        catalog.documents, catalog.retrieve, catalog.unread = files.documents, files.retrieve, files.unread
        return catalog

    def schema_files(self) -> "SchemaFiles":
        """Return the schema files that are there now, to add others."""
        from workbench.schemas.new_files import SchemaFiles

        return SchemaFiles(self.schema_folder, self.config.schema_files)

    @cached_property
    def chain(self) -> Chain:
        """The steps as they are written, perhaps broken: see `faults`."""
        if not self.config.models:
            return Chain(self.catalog, self._steps)
        from workbench.models.model import serialized

        return Chain(self.catalog, self._steps, serialized)

    @cached_property
    def models(self) -> "dict[Kind, Model]":
        """The classes that `models` names."""
        if not self.config.models:
            return {}
        from workbench.models.finding import find_models

        return find_models(self.config.models, self.config.root, self.catalog)

    @cached_property
    def loaders(self) -> dict[str, Callable[[Row], Any]]:
        """By type, what loads a current event with the application's own class. Each raises `Fault` if that fails."""
        found = self.app.loaders() if self.app else {}
        for kind, model in self.models.items():
            if self.chain.current(kind.type) in (kind, None) and kind not in self.chain.leaving:
                found[kind.type] = partial(_with_payload, model.load)
        return {type: partial(_load, it) for type, it in found.items()}

    @property
    def scratch(self) -> tuple[str | None, bool]:
        """The server for private tables, and whether they must otherwise stay in memory."""
        return self.config.scratch, self.holds_secrets

    @cached_property
    def executor(self) -> Executor:
        """The chain's executor for the application at run time."""
        return Executor(self.chain if self._validate else self.chain.unchecked(), codec.decode_with_forgotten)

    @cached_property
    def promise(self) -> Promise:
        """What `[not_yet_written]` says that this release does not write."""
        return Promise.read(self.config.not_yet_written, self.catalog)

    @cached_property
    def _reading(self) -> Reading:
        from workbench.project.accepted import AcceptedEvents

        accepted = AcceptedEvents(self.config.root, Executor(self.chain, codec.decode_with_forgotten)) or None
        if not self._validate:
            return Reading(accepted, shortcuts=Shortcuts(self.executor))
        return Reading(accepted, self.loaders if self.config.models else {})

    @cached_property
    def projections(self) -> list[Projection]:
        """The projections, in the order of their names."""
        found = self.app.projections(self.chain) if self.app else []
        found += collect(Projection, self.config.root, "projections", self.config.projections)
        by_name: dict[str, Projection] = {}
        for projection in found:
            projection.handle_all([it.type for it in self.models or self.catalog if self.chain.current(it.type)])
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
        config = self.config
        return open_store(
            config.required_store(),
            config.layout,
            writable=writable,
            adopt=adopt,
            csv=config.csv,
            may_be_copy=config.store_may_be_copy(writable),
        )

    def import_guarded(self) -> "list[Stub]":
        """Import the steps, the projections and what `[stubs]` names, behind the guard. Returns the stubs."""
        from workbench.guard.entry import guarded_import
        from workbench.guard.stubs import read_stubs

        if self._stubs is None:  # found now, since the next project may have modules of the same names
            with guarded_import(self.config):
                _ = self.chain, self.projections, self.loaders
                self._stubs = read_stubs(self.config)
        return self._stubs

    @property
    def has_imported_code(self) -> bool:
        """Whether any step or projection of the user's has been loaded to be run."""
        return self._stubs is not None and bool(self._steps or self.projections)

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
        return upcast_events(self.executor, events, earlier, self._reading)

    def downcast(
        self, events: Iterable[Event], to: Iterable[str] | None = None, earlier: Lookup | None = None
    ) -> Iterator[Event]:
        """Make events ready to be stored, in these kinds or those of `writes`, lazily. Raises `Fault` on any loss."""
        from workbench.project.writing import Writing
        from workbench.upcasting.downcasting import downcast_events

        events = Writing(self.catalog, self.models, self.promise).prepared(events)
        return downcast_events(self.executor, events, self.config.writes if to is None else to, self.promise, earlier)

    def repair(self, id: str) -> "Repair":
        """Import the repairs behind the guard, and return the one with this id."""
        from workbench.guard.entry import guarded_import

        if self._repairs is None:
            self.import_guarded()
            with guarded_import(self.config):
                self._repairs = collect(Repair, self.config.root, "repairs", self.config.repairs)
        repairs = self._repairs
        found = [it for it in repairs if it.id == id]
        if len(found) > 1:
            raise WorkbenchError(f"{found[1].place}: the repair at {found[0].place} has the id {id} too.")
        if not found:
            folder, hint = self.config.repairs or "repairs/", did_you_mean(id, [it.id for it in repairs])
            raise WorkbenchError(f"No repair in {folder} has the id {id}.{hint}")
        return found[0]


def _with_payload(load: Callable[[bytes], Any], row: Row) -> Any:
    return load(row.data)


def _load(load: Callable[[Row], Any], row: Row) -> Any:
    try:
        return load(row)
    except Fault:
        raise
    except Exception as error:
        from workbench.models.model import MODEL_REJECTS

        message = f"The application's class raised {type(error).__name__} on a {row.kind}."
        raise Fault(MODEL_REJECTS, message, place_of(error)) from error


def load_guarded(config: Config) -> Project:
    """Return the project, with its modules imported behind the guard. Raises `Refusal` if an import tries to act."""
    project = Project(config)
    project.import_guarded()
    return project


def load(folder: str | PathLike[str] | ModuleType = ".", *, validate: bool = True) -> Project:
    """Load the project in or above a folder, or in an installed package. Raises `WorkbenchError` if it is broken."""
    project = Project(find_config(_folder_of(folder)), validate)
    with leaving_path_alone(project.config.root):
        refuse(project.chain.faults())
    if not project.catalog:  # else every old event would pass through as it is
        raise WorkbenchError(f"There are no schemas in {project.schema_folder}.")
    return project


def _folder_of(where: str | PathLike[str] | ModuleType) -> Path:
    if isinstance(where, ModuleType):
        return Path(next(iter(getattr(where, "__path__", None) or [Path(where.__file__ or ".").parent])))
    if Path(where).is_dir():
        return Path(where)
    with suppress(ImportError, ValueError):
        if isinstance(where, str) and (spec := find_spec(where)) and spec.submodule_search_locations:
            return Path(next(iter(spec.submodule_search_locations)))
    raise WorkbenchError(f"The project folder {where} does not exist, and neither does such a package.")
