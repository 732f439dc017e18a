"""New fields that the base would accept and ignore. Two events that differ only there show who depends on one."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from workbench.checks.deploy.problems import ReadProblem
from workbench.checks.deploy.reader import TrialReader
from workbench.events import Kind
from workbench.json_values import codec
from workbench.json_values.paths import ABSENT, put
from workbench.project import Project
from workbench.schemas.sampling.samples import samples
from workbench.schemas.sampling.shapes import shape_of
from workbench.schemas.schema import Schema
from workbench.upcasting.not_yet_written import is_named

_PAIRS = 40  # for each field


class NewField(NamedTuple):
    """A field that the base does not use, with the payloads that the new release writes."""

    kind: str
    name: str
    payloads: list[bytes]


class Dependence(NamedTuple):
    """Two payloads that differ only in one field, and give a projection different states."""

    kind: str
    field: str
    projection: str
    payload: bytes
    other: bytes


def dependences_on(project: Project, fields: list[NewField]) -> list[Dependence]:
    """In the new release: find the projections whose states depend on these fields."""
    with project.guarded() as guard:
        reader = TrialReader(project, guard)
        return [dependence for field in fields for dependence in _dependences(reader, field)]


def _dependences(reader: TrialReader, field: NewField) -> list[Dependence]:
    kind = Kind.parse(field.kind)
    found: dict[str, Dependence] = {}
    for payload, other in islice(_pairs(reader.project.catalog[kind], field), _PAIRS):
        for projection in _telling_apart(reader, kind, payload, other) - found.keys():
            # A column that the database fills from its clock tells any two runs apart.
            if projection not in _telling_apart(reader, kind, payload, payload):
                found[projection] = Dependence(field.kind, field.name, projection, payload, other)
    return sorted(found.values())


def _pairs(schema: Schema, field: NewField) -> Iterator[tuple[bytes, bytes]]:
    """Yield each payload that has the field, beside the same without it, or else with another value."""
    for text in field.payloads:
        payload = codec.decode(text)
        for spot in shape_of(schema).walk(payload):
            if spot.value is ABSENT or not is_named(spot.path, field.name):
                continue
            values: list[Any] = [ABSENT, *samples(spot.field)]
            others = (codec.encode(put(payload, spot.path, value)) for value in values)
            other = next((other for other in others if other != text and schema.is_valid(other)), None)
            if other:
                yield text, other


def _telling_apart(reader: TrialReader, kind: Kind, payload: bytes, other: bytes) -> set[str]:
    """Name the projections that take both payloads, and end with different states."""
    left = reader.state_fingerprints_after(kind, payload)
    right = reader.state_fingerprints_after(kind, other)
    found = set()
    for name in left.keys() & right.keys():
        if any(one and two and one != two for one, two in zip(left[name], right[name], strict=True)):
            found.add(name)
    return found


def fields_ignored(project: Project, dependences: list[Dependence]) -> dict[str, ReadProblem]:
    """In the base: find the kinds with a field that makes no difference here, and does in the new release."""
    found: dict[str, ReadProblem] = {}
    own = {projection.name for projection in project.projections}
    with project.guarded() as guard:
        reader = TrialReader(project, guard)
        for dependence in dependences:
            noticing = _telling_apart(reader, Kind.parse(dependence.kind), dependence.payload, dependence.other)
            if dependence.projection in noticing or (noticing and dependence.projection not in own):
                continue
            text = (
                f"It would ignore the field `{dependence.field}`, "
                f"on which this release's {dependence.projection} depends."
            )
            found.setdefault(dependence.kind, ReadProblem(text, dependence.payload))
    return found
