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
    row, chain = stored.row, reader.project.chain
    known, fitting = reader.catalog.versions(row.type), [Kind(row.type, version) for version in stored.fitting]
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
    findings, chain = Findings(), project.chain
    for kind, count in ((kinds[0], count) for kinds, count in stored.items() if len(kinds) == 1):
        reached = [kind, *(target for step in chain.steps_from(kind) for target in step.targets)]
        if not all(it in chain.catalog and (it in chain.leaving or chain.current(it.type) == it) for it in reached):
            message = f"{kind} is stored {counted(count, 'time')}, and has no way to the current version."
            findings.add(STRANDED_KIND, message, count=count)
    return findings
