"""The real data: which kinds a store holds, and whether each has a way to its current version."""

import dataclasses
from collections import Counter
from collections.abc import Iterator

from workbench.events import BY_SHAPE, Kind
from workbench.guard.context import GuardContext
from workbench.project import Project
from workbench.replay.reader import Reader, StoredEvent
from workbench.results.findings import Code, Fault, Findings, counted
from workbench.schemas.catalog import Catalog
from workbench.upcasting.chain import Chain
from workbench.upcasting.executor import Executor, Stream

STRANDED_KIND = Code(
    "stranded-kind",
    "The store holds events of a kind from which no steps lead to the current version.",
    "Add or restore the missing schema and steps.",
)


def stored_kinds(project: Project, catalog: Catalog, archived_too: bool = False) -> Counter[tuple[Kind, ...]]:
    """Count the stored events by the kinds that each may be: one, several if that cannot be told, or none."""
    with project.open_store() as source, project.guarded() as guard:
        layout = dataclasses.replace(source.layout, archived=None) if archived_too else source.layout
        reader = Reader(project, source.with_layout(layout), catalog=catalog)
        return Counter(tuple(possible_kinds(stored, reader, guard)) for stored in reader.events())


def possible_kinds(stored: StoredEvent, reader: Reader, guard: GuardContext) -> Iterator[Kind]:
    """Yield the kinds that a stored event may be."""
    row = stored.row
    chain = reader.project.chain
    known = reader.catalog.versions(row.type)
    fitting = [Kind(row.type, version) for version in stored.fitting]
    if stored.fault and stored.at_rest.version == BY_SHAPE:
        yield from known
    elif known:
        try:
            if len(fitting) > 1 and all(kind in chain.catalog for kind in fitting):
                guard.call(row, Stream(Executor(chain)).require_unambiguous, row, stored.fitting)
            yield known[0] if row.version in (None, "") else Kind(row.type, row.version)
        except (Fault, ValueError):
            yield from fitting


def stranded_kinds(project: Project, stored: Counter[tuple[Kind, ...]]) -> Findings:
    """Find the stored kinds from which no steps lead to a current version."""
    findings = Findings()
    for kinds, count in stored.items():
        if len(kinds) == 1 and not _reaches_current(project.chain, kinds[0]):
            message = f"{kinds[0]} is stored {counted(count, 'time')}, and has no way to the current version."
            findings.add(STRANDED_KIND, message, count=count)
    return findings


def _reaches_current(chain: Chain, start: Kind) -> bool:
    """Tell whether each kind on the way from `start` has a schema, and either has a step or is current."""
    reached = [start, *(target for step in chain.steps_from(start) for target in step.targets)]
    return all(
        kind in chain.catalog and (kind in chain.leaving or chain.current(kind.type) == kind) for kind in reached
    )
