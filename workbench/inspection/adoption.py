"""The first schemas of a team that has models: current versions from the classes, old ones from the store."""

from collections import Counter
from typing import Any, NamedTuple

from workbench.checks.drafting.model_changes import after
from workbench.events import Kind
from workbench.inspection.takeover import Takeover
from workbench.json_values import codec
from workbench.models.finding import find_models
from workbench.models.model import Model
from workbench.project import Project
from workbench.replay.reader import Reader
from workbench.results.findings import counted
from workbench.schemas.catalog import Catalog
from workbench.schemas.fields import ENTRY, ITEM, Field, show_field
from workbench.schemas.keywords import MARK
from workbench.schemas.references import Subschema
from workbench.schemas.sampling.inline import inline
from workbench.schemas.schema import Schema, Violation
from workbench.stores.source import Source
from workbench.upcasting.chain import Chain
from workbench.workers.progress import progress

Documents = dict[Kind, dict[str, Any]]


class Adoption(NamedTuple):
    """The schemas to write, and what the user must know about them."""

    documents: Documents
    notes: list[str]


class _Tally(NamedTuple):
    """By kind: the stored events, those that the model refuses, and the rule that the first of those breaks."""

    read: Counter[Kind]
    refused: Counter[Kind]
    violations: dict[Kind, Violation]

    def all_refused(self, kind: Kind) -> bool:
        """Tell whether a kind has stored events, and its model refuses every one."""
        return 0 < self.refused[kind] == self.read[kind]


def adopt_models(project: Project, store: Source, inferred: Documents) -> Adoption:
    """Replace inferred schemas by the models' own, and let the others take over the rules that their events meet."""
    filed = {kind: schema for kind, schema in project.catalog.items() if schema.place}
    inferred = {kind: document for kind, document in inferred.items() if kind not in filed}
    catalog = Catalog({**project.catalog, **{kind: Schema(document) for kind, document in inferred.items()}})
    models = _models_by_kind(project, catalog)
    takeovers = _takeovers(inferred, models, Chain(catalog, project.chain.steps))
    schemas = {kind: Schema(model.schema) for kind, model in models.items() if kind in inferred}
    tally = _read(Reader(project, store, catalog=catalog), takeovers, schemas)

    documents = {kind: takeover.document() for kind, takeover in takeovers.items()}
    notes = []
    for kind, model in models.items():
        if tally.all_refused(kind) and not model.versioned:
            later = after(kind)
            documents[later] = model.schema
            name = model.cls.__name__
            reason = _reason(schemas[kind], tally.violations[kind])
            notes.append(f"No stored {kind} fits {name}, so the class became {later}. In the first event, {reason}.")
        else:
            documents[kind] = model.schema
            notes += _notes_on_misfits(kind, model, inferred.get(kind, {}), tally.refused[kind])
    return Adoption(documents, notes)


def _takeovers(inferred: Documents, models: dict[Kind, Model], chain: Chain) -> dict[Kind, Takeover]:
    return {kind: Takeover(document, _successors(kind, models, chain)) for kind, document in inferred.items()}


def _notes_on_misfits(kind: Kind, model: Model, inferred: dict[str, Any], refused: int) -> list[str]:
    """Say where a model does not fit the stored events of its own kind."""
    name = model.cls.__name__
    notes = []
    if refused:
        notes.append(f"{name} does not fit {counted(refused, 'stored event')}. `wb check` shows why.")
    if unknown := _unknown_fields(inferred, model):
        notes.append(f"{name} has no field for {', '.join(map(repr, unknown))}, which stored {kind} events hold.")
    return notes


def _models_by_kind(project: Project, catalog: Catalog) -> dict[Kind, Model]:
    """A class without a version is the latest that the store or a step knows of."""
    targets = {kind: Schema({}) for step in project.chain.steps for kind in step.targets}
    return find_models(project.config.models or "", project.config.root, Catalog({**targets, **catalog}))


def _successors(kind: Kind, models: dict[Kind, Model], chain: Chain) -> list[Any]:
    """The schemas of the models that events of a kind end up as, the nearest first."""
    later = sorted(other for other in models if other.family == kind.family and not other < kind)
    later += [target for step in chain.steps_from(kind) for target in step.targets if target in models]
    return [inline(Schema(models[other].schema), keep=(MARK,)) for other in dict.fromkeys(later)]


def _read(reader: Reader, takeovers: dict[Kind, Takeover], schemas: dict[Kind, Schema]) -> _Tally:
    """Show every stored event to its takeover. Count the events of each kind, and those that its model refuses."""
    read: Counter[Kind] = Counter()
    refused: Counter[Kind] = Counter()
    violations: dict[Kind, Violation] = {}
    with progress("Holding events against the models", reader.source.count()) as advance:
        for stored in reader.events():
            advance(1)
            if stored.fault or stored.row.version is None:
                continue
            kind = Kind(stored.row.type, stored.row.version)
            read[kind] += 1
            if kind in takeovers and takeovers[kind].is_open:
                takeovers[kind].meet(codec.decode(stored.row.data))
            if kind in schemas and (violation := schemas[kind].violation(stored.row.data)):
                refused[kind] += 1
                violations.setdefault(kind, violation)
    return _Tally(read, refused, violations)


def _reason(schema: Schema, violation: Violation) -> str:
    """Name the field and the rule. The key of a map is a stored value, so only declared names are shown."""
    field = Field([Subschema.root(schema)])
    names = []
    for key in violation.path:
        if isinstance(key, int):
            names.append(ITEM)
        else:
            names.append(key if key in field.names else ENTRY)
        field = field.child(key)
    quoted = f"'{show_field(tuple(names))}'"
    if not names or quoted in violation.rule:
        return violation.rule
    return f"{violation.rule}, at {quoted}"


def _unknown_fields(inferred: dict[str, Any], model: Model) -> list[str]:
    declared = model.schema.get("properties")
    return [name for name in inferred.get("properties", ()) if declared is not None and name not in declared]
