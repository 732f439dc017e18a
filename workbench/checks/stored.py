"""The real data: which kinds a store holds, and whether each of its events gets through the chain."""

from collections import Counter
from dataclasses import replace

from workbench.events import BY_SHAPE, Kind, Row
from workbench.findings import Code, Fault, counted
from workbench.project import Project
from workbench.report import Report
from workbench.schemas.catalog import Catalog
from workbench.stores.store import Store
from workbench.upcasting.faults import UNKNOWN_VERSION

STRANDED_KIND = Code(
    "stranded-kind",
    "The store holds events of a kind from which no steps lead to the current version.",
    "Add or restore the missing schema and steps.",
)


def add_stored_events(project: Project, report: Report, show_values: bool = False) -> None:
    from workbench.replay.replay import replay

    stuck = any(project.faults())
    if not stuck:
        replayed = replay(project, projections=False, show_values=show_values)
        report.findings.extend(replayed.findings)
        report.counts |= {name: replayed.counts[name] for name in ("events_read", "events_changed", "streams")}
        report.tables += replayed.tables
        report.notes += replayed.notes
        report.summary += f" Ran {counted(replayed.counts['events_read'], 'stored event')} through the chain."
        stuck = any(finding.code == UNKNOWN_VERSION.name for finding in replayed.findings)
    if stuck:  # a replay does not start, or leaves a stream at its first fault, so it has not counted them all
        kinds = stored_kinds(project, project.catalog)
        report.counts["events_read"] = kinds.total()
        for kind, count in kinds.items():
            if kind and project.catalog.versions(kind.type) and not _arrives(project, kind):
                message = f"{kind} is stored {counted(count, 'time')}, and has no way to the current version."
                report.findings.add(STRANDED_KIND, message, count=count)


def stored_kinds(project: Project, catalog: Catalog, archived_too: bool = False) -> Counter[Kind | None]:
    """None counts the events whose type is not in the catalog, or whose version cannot be read."""
    kinds: Counter[Kind | None] = Counter()
    with project.open_store() as store:
        decode = store.layout.decoder()
        for row in (Store(store.db, replace(store.layout, archived=None)) if archived_too else store).rows():
            try:
                kinds[_kind_of(decode(row) if decode else row, catalog)] += 1
            except (Fault, ValueError):
                kinds[None] += 1
    return kinds


def _kind_of(row: Row, catalog: Catalog) -> Kind | None:
    if not (versions := catalog.versions(row.type)):
        return None
    if row.version == BY_SHAPE:
        return next((kind for kind in reversed(versions) if not catalog[kind].violation(row.data)), None)
    return versions[0] if row.version in (None, "") else Kind(row.type, row.version)


def _arrives(project: Project, kind: Kind) -> bool:
    chain = project.chain
    reached = [kind, *(target for step in chain.steps_from(kind) for target in step.targets)]
    return all(
        each in chain.catalog and (each in chain.leaving or chain.current(each.type) == each) for each in reached
    )
