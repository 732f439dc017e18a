"""What one release can write, and what it makes of that itself."""

from collections.abc import Container
from typing import NamedTuple

import msgspec

from workbench.checks.deploy.promises import Fields, checked_promise, declared_fields, keeping
from workbench.checks.deploy.reader import TrialReader, payloads_of
from workbench.checks.time_limit import TimeLimitExceeded
from workbench.errors import WorkbenchError
from workbench.events import Kind
from workbench.json_values import codec
from workbench.json_values.paths import ABSENT
from workbench.project import Project
from workbench.results.findings import Fault, refuse
from workbench.upcasting.downcasting import Downcaster
from workbench.upcasting.not_yet_written import Promise, Unwritten


class Restraint(NamedTuple):
    """What a release holds back: `writes` and `[not_yet_written]`."""

    writes: tuple[str, ...]
    unwritten: tuple[Unwritten, ...]


class Written(msgspec.Struct):
    """One kind that a release writes."""

    payloads: list[bytes]
    came_from: list[str]  # the older kinds that lead to it
    used_by: list[str]  # the projections, or the application, that take what it becomes
    # Only of the base, by payload: the projections that take it without a crash, and what it becomes.
    handled: dict[bytes, set[str]] = {}
    contents: dict[bytes, list[tuple[str, bytes]]] = {}


class Release(msgspec.Struct):
    """What a release writes, by kind."""

    restraint: Restraint
    writes: dict[str, Written]
    fields: dict[Kind, Fields]  # of every kind that it reads, without what it has promised not to write

    def writes_type(self, type: str) -> bool:
        """Tell whether the release writes any version of a type."""
        return any(Kind.parse(name).family == Kind(type, 1).family for name in self.writes)


def release_of(project: Project) -> Release:
    """Generate what the project writes, as it is configured."""
    refuse(project.faults())
    return release_with(project, Restraint(project.config.writes, tuple(checked_promise(project).entries)))


def release_with(project: Project, restraint: Restraint, only: Container[Kind] | None = None) -> Release:
    """Generate what the project would write with other settings. Raises an error for those that cannot be kept."""
    promise = Promise(restraint.unwritten)
    older = [Kind.parse(name) for name in restraint.writes]
    replaced = Downcaster(project.chain, restraint.writes).steps
    release = Release(restraint, {}, {})
    for kind in project.catalog:
        if only is not None and kind not in only:
            continue
        release.fields[kind] = _fields_in_use(project, kind, promise)
        is_current = kind not in project.chain.leaving and kind not in replaced
        if (is_current or kind in older) and not promise.covers(kind.type):
            payloads = _payloads(project, kind, promise)
            release.writes[str(kind)] = Written(payloads, _came_from(project, kind), users_of(project, kind))
    return release


def _fields_in_use(project: Project, kind: Kind, promise: Promise) -> Fields:
    fields = declared_fields(project.catalog[kind])
    for entry in promise.about(kind.type):
        if entry.field in fields and entry.member is None:
            del fields[entry.field]
    return fields


def _payloads(project: Project, kind: Kind, promise: Promise) -> list[bytes]:
    schema = project.catalog[kind]
    payloads = payloads_of(schema)
    entries = promise.about(kind.type)
    if not payloads or not entries:
        return list(map(codec.encode, payloads))

    fields = declared_fields(schema)
    kept = [keeping(entries, fields, payload) for payload in payloads]
    texts = dict.fromkeys(codec.encode(payload) for payload in kept if payload is not ABSENT)
    if valid := [text for text in texts if schema.is_valid(text)]:
        return valid
    raise WorkbenchError(
        f"[not_yet_written]: no {kind} is valid without the fields or values that are listed for it. "
        "Make the field optional, or hold back the whole version with `writes`."
    )


def _came_from(project: Project, kind: Kind) -> list[str]:
    chain = project.chain
    return [str(older) for older in project.catalog if any(kind in step.targets for step in chain.steps_from(older))]


def users_of(project: Project, kind: Kind) -> list[str]:
    """Name the projections that handle a kind, or what it becomes. The application counts as one."""
    types = {kind.type, *(target.type for step in project.chain.steps_from(kind) for target in step.targets)}
    names = [projection.name for projection in project.projections if not types.isdisjoint(projection.handlers)]
    if not names and project.app and any(known.type in types for known in project.app.kinds):
        return ["the application"]
    return names


def with_own_readings(project: Project, release: Release) -> Release:
    """Note what the base makes of its own events. The new release must make no less of them."""
    with project.guarded() as guard:
        reader = TrialReader(project, guard)
        for name, written in release.writes.items():
            for payload in written.payloads:
                try:
                    reading = reader.read(Kind.parse(name), payload)
                except (Fault, TimeLimitExceeded):
                    continue
                types = {row.type for row in reading.rows}
                taking = {
                    projection.name for projection in project.projections if not types.isdisjoint(projection.handlers)
                }
                written.handled[payload] = taking - {crash.projection for _, crash in reading.crashes}
                written.contents[payload] = reading.contents
    return release
