"""For `wb init`: the outline of each kind's payloads, from a census of the store and from the project's steps."""

from collections.abc import Callable, Iterator
from typing import Any

from workbench.events import BY_SHAPE, Kind, family_of
from workbench.inspection.census import Census, KindCensus, Variant
from workbench.json_values import codec
from workbench.project import Project
from workbench.replay.loop import Loop
from workbench.replay.observer import Observer, StreamState
from workbench.replay.reader import Reader
from workbench.results.report import Section
from workbench.schemas.catalog import Catalog
from workbench.schemas.inference import Outline
from workbench.schemas.schema import Schema
from workbench.schemas.skeletons import skeleton
from workbench.stores.source import EVERYTHING, Source
from workbench.upcasting.chain import Chain
from workbench.upcasting.executor import Executor
from workbench.upcasting.faults import UNKNOWN_VERSION
from workbench.upcasting.hops import Hop
from workbench.upcasting.steps import Step
from workbench.workers.progress import progress

ERA_EVENTS = 5  # with fewer, two shapes may well follow each other by chance

_NumberedKinds = dict[tuple[str, Any], Kind]  # by the stored type and version


def stored_outlines(project: Project, store: Source, census: Census, section: Section) -> dict[Kind, Outline]:
    """Outline each stored kind. Findings, and notes on the versions that were chosen, go to `section`."""
    numbered = _numbered_kinds(census, section)
    outlines: dict[Kind, Outline] = {}
    spellings: dict[Kind, list[KindCensus]] = {}  # a version may be stored as 1, as "1", or not at all
    for (type, version), kind_census in census.events.items():
        if not kind_census.skeletons or not type:
            continue
        if version == BY_SHAPE and not project.catalog.versions(type):
            outlines |= _versions_by_shape(type, kind_census, section)
        elif version in (None, ""):
            kind = _first_version(project, type, numbered)
            alike = _stored_as(kind, census, numbered)
            if _needs_own_version(project, store, type, kind, kind_census, alike):
                kind = Kind(type, 0)
                section.notes.append(f"{type} without a version is not what it is with one, so it became {kind}.")
            spellings.setdefault(kind, []).append(kind_census)
        elif (type, version) in numbered:
            spellings.setdefault(numbered[type, version], []).append(kind_census)

    for kind, censuses in spellings.items():
        outlines[kind] = Outline.of(kind_census.outline for kind_census in censuses)
    return outlines


def _numbered_kinds(census: Census, section: Section) -> _NumberedKinds:
    numbered: _NumberedKinds = {}
    for (type, version), kind_census in census.events.items():
        if version in (None, "", BY_SHAPE):
            continue
        try:
            numbered[type, version] = Kind(type, version)
        except ValueError:
            message = f"{type} is stored at a version that is not a number, so no schema can stand for it."
            section.findings.add(UNKNOWN_VERSION, message, count=kind_census.span.count)
    return numbered


def _versions_by_shape(type: str, kind_census: KindCensus, section: Section) -> dict[Kind, Outline]:
    eras = list(_eras(kind_census))
    if len(eras) > 1:
        section.notes.append(f"{type} had {len(eras)} shapes, one after another, so it got that many versions.")
    return {Kind(type, number): outline for number, outline in enumerate(eras, 1)}


def _first_version(project: Project, type: str, numbered: _NumberedKinds) -> Kind:
    """An event without a version is read as its type's first."""
    if known := project.catalog.versions(type):
        return known[0]
    stored = [kind for kind in numbered.values() if kind.family == family_of(type)]
    return min([Kind(type, 1), *stored])


def _stored_as(kind: Kind, census: Census, numbered: _NumberedKinds) -> list[KindCensus]:
    return [census.events[key] for key, stored in numbered.items() if stored == kind]


def _needs_own_version(
    project: Project, store: Source, type: str, first: Kind, unversioned: KindCensus, versioned: list[KindCensus]
) -> bool:
    """Tell whether the events without a version are unlike those that are stored at the first version."""
    if not versioned or project.catalog.versions(type) or not first.number:
        return False
    return store.layout.absent_version_is_apart or _share_no_shape(unversioned, versioned)


def _share_no_shape(one: KindCensus, others: list[KindCensus]) -> bool:
    paths = {shape.paths for shape in one.shapes()}
    return paths.isdisjoint(shape.paths for other in others for shape in other.shapes())


def _eras(kind_census: KindCensus) -> Iterator[Outline]:
    """Shapes written side by side are one version with optional fields. One that replaced them is the next."""
    shapes = kind_census.shapes()
    spans = _spans(shapes)
    if kind_census.varied.count or any(low is None for low, _ in spans):
        yield kind_census.outline
        return

    era = Outline()
    end = spans[0][0]
    events_left = sum(shape.span.count for shape in shapes)
    for shape, (low, high) in zip(shapes, spans, strict=True):
        if low > end and min(era.seen, events_left) >= ERA_EVENTS:
            yield era.settled(like=kind_census.outline)
            era = Outline()
        for payload_skeleton, count in shape.skeletons:
            era.add(payload_skeleton, count)
        end = max(end, high)
        events_left -= shape.span.count
    yield era.settled(like=kind_census.outline)


def _spans(shapes: list[Variant]) -> list[tuple[Any, Any]]:
    """Return where each shape begins and ends: as positions if all shapes have them, or else as times."""
    if any(shape.span.low is None for shape in shapes):
        return [(shape.span.first, shape.span.last) for shape in shapes]
    return [(shape.span.low, shape.span.high) for shape in shapes]


def learn_from_steps(project: Project, store: Source, outlines: dict[Kind, Outline]) -> None:
    """Steps that exist add two things: kinds that no event is stored as yet, and null or text for what old ones lack.

    Anything more would make the schemas agree with a wrong step.
    """
    filed = {kind for kind, schema in project.catalog.items() if schema.place}
    chain = _lenient_chain(project, outlines, filed)
    outputs = {kind: Outline() for step in chain.steps for kind in step.targets if kind not in filed}
    if not outputs or any(chain.faults()):
        return

    reader = Reader(project, store, catalog=chain.catalog)
    loop = Loop(reader, store.partition(EVERYTHING), Executor(chain, project.decode))
    with progress("Trying the steps", store.count()) as advance:
        loop.run(_StepOutputs(outputs, advance))

    for kind, output in outputs.items():
        if kind in outlines:
            outlines[kind].allow_gaps_of(output)
        elif output.seen:
            outlines[kind] = output.settled()


def _lenient_chain(project: Project, outlines: dict[Kind, Outline], filed: set[Kind]) -> Chain:
    """Return the project's chain, with a lenient schema for each stored kind that has no file."""
    lenient = {kind: Schema(outline.schema(lenient=True)) for kind, outline in outlines.items() if kind not in filed}
    chain = project.chain
    return Chain(Catalog({**project.catalog, **lenient}), chain.steps, chain.serialized, chain.lookups)


class _StepOutputs(Observer[None]):
    def __init__(self, outlines: dict[Kind, Outline], advance: Callable[[int], None]) -> None:
        self._outlines = outlines
        self._advance = advance

    def on_stream_end(self, stream: StreamState) -> None:
        self._advance(stream.index)

    def on_hop(self, step: Step, hop: Hop) -> None:
        for row in hop.rows:
            if outline := self._outlines.get(Kind(row.type, row.version)):
                outline.add(skeleton(codec.decode(row.data)))
