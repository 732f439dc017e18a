"""A project's schemas, steps and models, each loaded when first needed."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from workbench.config import Config
from workbench.errors import WorkbenchError, did_you_mean
from workbench.events import Event, Kind, Row
from workbench.importing.modules import collect, is_checked_by_caller, leaving_path_alone
from workbench.json_values import codec
from workbench.libraries import needing
from workbench.results.findings import Fault, place_of, refuse
from workbench.runtime.accepted import AcceptedEvents
from workbench.runtime.declarations import with_declarations
from workbench.schemas.catalog import Catalog, load_catalog
from workbench.schemas.keywords import MARK
from workbench.schemas.schema import Schema
from workbench.upcasting.chain import Chain
from workbench.upcasting.executor import Executor
from workbench.upcasting.lookups import Lookups, ProvidedRows, Provider
from workbench.upcasting.not_yet_written import Promise
from workbench.upcasting.runtime import Loader, Lookup, Reading, tolerant_reading, upcast_events
from workbench.upcasting.steps import Step

if TYPE_CHECKING:
    from workbench.apps.app import App
    from workbench.models.model import Model


class RuntimeProject:
    """The part of a project that an application needs to read and write its events."""

    def __init__(self, config: Config, validate: bool = True, providers: Mapping[str, Provider] | None = None) -> None:
        self.config = config
        self._providers = providers or {}
        self.schema_folder = config.root / (config.schemas or "schemas")
        self.check_at_first_use = False  # set where `load` could not check
        self._validate = validate

    @cached_property
    def app(self) -> "App | None":
        """The application that `app` names, if any."""
        if not self.config.app:
            return None
        with needing("The setting `app`", "sqlalchemy"):
            from workbench.apps import load_app

        return load_app(self.config.app, self.config.root)

    @cached_property
    def _steps(self) -> list[Step]:
        of_app = self.app.steps if self.app else []
        own = collect(Step, self.config.root, "upcasters", self.config.upcasters, wait=not self.check_at_first_use)
        if not self.config.program.upcasts:
            return [*with_declarations(of_app, self.config.steps), *own]
        if own or self.config.app:
            other = own[0].place if own else "`app`"
            raise WorkbenchError(
                f"{other}: with `upcasts` under [program], the program is the whole chain, since production runs "
                "no other step. Move the step into its upcaster."
            )
        return with_declarations(self._steps_of_program(), self.config.steps)

    def _steps_of_program(self) -> list[Step]:
        raise WorkbenchError("This project's upcaster is in `[program]`, which only the `wb` command runs.")

    @cached_property
    def catalog(self) -> Catalog:
        """The schemas."""
        if self.config.schemas and not self.config.models and not self.schema_folder.is_dir():
            raise WorkbenchError(f"The schema folder {self.schema_folder} does not exist. Check `schemas`.")
        files = load_catalog(self.schema_folder, self.config.schema_files)
        if not self.app:
            return files
        # The application's classes say which kinds there are, so schema files are optional.
        of_steps = [kind for step in self._steps for kind in step.sources + step.targets]
        return _with_open_schemas(files, [*self.app.kinds, *of_steps])

    @cached_property
    def chain(self) -> Chain:
        """The steps as they are written, perhaps broken: see `check`."""
        if not self.config.models:
            return Chain(self.catalog, self._steps, lookups=self._lookups())
        from workbench.models.model import serialized

        return Chain(self.catalog, self._steps, serialized, self._lookups())

    def _lookups(self) -> Lookups:
        return ProvidedRows(self._providers)

    @cached_property
    def models(self) -> "dict[Kind, Model]":
        """The classes that `models` names."""
        if not self.config.models:
            return {}
        from workbench.models.finding import find_models

        return find_models(self.config.models, self.config.root, self.catalog)

    @cached_property
    def loaders(self) -> dict[str, Loader]:
        """By type, what loads a current event with the application's own class. Each raises `Fault` if that fails."""
        found = self.app.loaders() if self.app else {}
        for kind, model in self.models.items():
            if self.chain.current(kind.type) in (kind, None) and kind not in self.chain.leaving:
                found[kind.type] = partial(_with_payload, model.load)
        return {type: partial(_load, loader) for type, loader in found.items()}

    def check(self) -> None:
        """Import the steps. Raises `WorkbenchError` unless they lead every event to its current version."""
        with leaving_path_alone(self.config.root):
            refuse(self.chain.faults())
        self.check_schemas()
        self._check_lookups()

    def _check_lookups(self) -> None:
        """Require a provider for each lookup now. Without one, an application would fail only on an old event."""
        for name in self._providers:
            if name not in self.config.lookups and name not in self.chain.looked_up:
                raise WorkbenchError(f"There is no lookup '{name}'.{did_you_mean(name, self.chain.looked_up)}")
        for step in self.chain.steps:
            for name in step.lookups:
                if name not in self._providers:
                    raise WorkbenchError(
                        f"{step.place}: {step.name} needs reference data. Pass a mapping or a function for it, "
                        f'as in `workbench.load(".", lookups={{"{name}": ...}})`.'
                    )

    def check_schemas(self) -> None:
        """Raise `WorkbenchError` if a schema is broken, or if there is none."""
        refuse(self.catalog.faults)
        if not self.catalog:  # else every old event would pass through as it is
            raise WorkbenchError(f"There are no schemas in {self.schema_folder}.")

    @cached_property
    def executor(self) -> Executor:
        """The chain's executor for the application at run time."""
        if self.check_at_first_use and not is_checked_by_caller():
            self.check()
        chain = self.chain if self._validate else self.chain.unchecked()
        return Executor(chain, codec.decode_with_forgotten)

    @cached_property
    def promise(self) -> Promise:
        """What `[not_yet_written]` says that this release does not write."""
        return Promise.read(self.config.not_yet_written, self.catalog)

    @cached_property
    def _reading(self) -> Reading:
        strict = Executor(self.chain, codec.decode_with_forgotten)
        accepted = AcceptedEvents(self.config.root, strict) or None
        loaders = self.loaders if self.config.models else {}
        if self._validate:
            return Reading(accepted, loaders, has_marks=self._has_marks)
        return tolerant_reading(self.executor, accepted, loaders)._replace(has_marks=self._has_marks)

    @property
    def _has_marks(self) -> bool:
        documents = [*self.catalog.documents.values(), *(self.catalog[kind].document for kind in self.catalog)]
        return bool(self.config.privacy.metadata) or MARK in repr(documents)

    def upcast(self, events: Iterable[Event], earlier: Lookup | None = None) -> Iterator[Event]:
        """Bring stored events to their current versions, lazily. Raises `Fault` where `wb` would report.

        Given only a stream's tail, steps get their context from `earlier(stream_id, type)`.
        """
        return upcast_events(self.executor, events, earlier, self._reading)

    def downcast(
        self, events: Iterable[Event], to: Iterable[str] | None = None, earlier: Lookup | None = None
    ) -> Iterator[Event]:
        """Make events ready to be stored, in these kinds or those of `writes`, lazily. Raises `Fault` on any loss."""
        from workbench.runtime.writing import Writing
        from workbench.upcasting.downcasting import downcast_events

        events = Writing(self.catalog, self.models, self.promise).prepared(events)
        return downcast_events(self.executor, events, self.config.writes if to is None else to, self.promise, earlier)


def _with_open_schemas(files: Catalog, kinds: list[Kind]) -> Catalog:
    """Add a schema that accepts anything for each kind that has no file."""
    added = {kind: Schema({}) for kind in kinds if kind not in files}
    catalog = Catalog({**files, **added}, files.faults)
    catalog.documents = files.documents
    catalog.retrieve = files.retrieve
    catalog.unread = files.unread
    return catalog


def _with_payload(load: Callable[[bytes], Any], row: Row) -> Any:
    return load(row.data)


def _load(load: Loader, row: Row) -> Any:
    try:
        return load(row)
    except Fault:
        raise
    except Exception as error:
        from workbench.models.model import MODEL_REJECTS

        message = f"The application's class raised {type(error).__name__} on a {row.kind}."
        raise Fault(MODEL_REJECTS, message, place_of(error)) from error
