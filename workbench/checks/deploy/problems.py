"""Why one release cannot read what another writes."""

from typing import NamedTuple

from workbench.checks.deploy.reader import ReadResult, TrialReader
from workbench.checks.deploy.release import Release, Written, users_of
from workbench.checks.time_limit import TimeLimitExceeded
from workbench.events import Kind
from workbench.project import Project
from workbench.projections.programs import PROGRAM_ROUNDS
from workbench.results.findings import Fault, Place
from workbench.upcasting import faults

_NOT_THE_EVENTS_FAULT = (faults.BROKEN_ASSUMPTION, faults.UNPAIRED_PART, PROGRAM_ROUNDS)


class ReadProblem(NamedTuple):
    """Why a release cannot read a kind."""

    text: str
    payload: bytes | None = None
    place: Place | None = None


class Problems(NamedTuple):
    """What a release makes of another's kinds."""

    unread: dict[str, ReadProblem]
    passed_over: list[str]  # unknown kinds that do no harm, since neither release uses them


def problems_with(project: Project, other: Release) -> Problems:
    """Give this release each event of another."""
    found = Problems({}, [])
    with project.guarded() as guard:
        reader = TrialReader(project, guard)
        for name, written in other.writes.items():
            kind = Kind.parse(name)
            is_known = bool(project.catalog.versions(kind.type) or users_of(project, kind))
            problem = _first_problem(reader, kind, written) if is_known else _why_needed(project, kind, written)
            if problem:
                found.unread[name] = problem
            elif not is_known:
                found.passed_over.append(name)
    return found


def handlers_missing(project: Project, wanted: dict[str, list[str]]) -> dict[str, ReadProblem]:
    """Find the new types that this release knows, but not in the projections in which another release uses them."""
    found = {}
    own = {projection.name for projection in project.projections}
    for name, users in wanted.items():
        kind = Kind.parse(name)
        if any(not step.targets for step in project.chain.steps_from(kind)):
            continue  # it is dropped on purpose
        using = users_of(project, kind)
        lacking = [user for user in users if user not in using and (user in own or not using)]
        if lacking:
            found[name] = _passing_over(lacking)
    return found


def _passing_over(users: list[str]) -> ReadProblem:
    return ReadProblem(f"It would pass over these events, which the other release uses in {', '.join(users)}.")


def _why_needed(project: Project, kind: Kind, written: Written) -> ReadProblem | None:
    """Say why passing over an unknown type does harm."""
    if known := [name for name in written.came_from if Kind.parse(name) in project.catalog]:
        return ReadProblem(f"It would pass over these events, which take the place of {known[-1]}.")
    if project.app and project.app.cannot_load(kind.type):
        return ReadProblem("Its application has no class for them.")
    if written.used_by:
        return _passing_over(written.used_by)
    return None


def _first_problem(reader: TrialReader, kind: Kind, written: Written) -> ReadProblem | None:
    for payload in written.payloads:
        try:
            reading = reader.read(kind, payload)
        except TimeLimitExceeded:
            continue
        except Fault as fault:
            if fault.code in _NOT_THE_EVENTS_FAULT:
                continue
            if fault.code is faults.UNKNOWN_VERSION:
                return ReadProblem("It has no schema for that version.")
            return ReadProblem(fault.message.replace("A stored ", "A "), payload, fault.place)
        if problem := _other_values(reader, kind, payload, reading, written):
            return problem
        if problem := _new_crash(reader, payload, reading, written):
            return problem
    return None


def _other_values(
    reader: TrialReader, kind: Kind, payload: bytes, reading: ReadResult, written: Written
) -> ReadProblem | None:
    steps = reader.project.chain.steps_from(kind)
    if any(step.needs for step in steps):  # each release makes up its own context
        return None
    ours = reading.contents
    theirs = written.contents.get(payload, [])
    if ours == theirs or [name for name, _ in ours] != [name for name, _ in theirs]:
        return None
    return ReadProblem("Its steps give other values than the base's.", payload, steps[0].place if steps else None)


def _new_crash(reader: TrialReader, payload: bytes, reading: ReadResult, written: Written) -> ReadProblem | None:
    for row, crash in reading.crashes:
        if crash.projection in written.handled.get(payload, ()) or crash not in reader.own_crashes(row):
            return ReadProblem(f"{crash.projection} raised {crash.error} on {row.type}.", payload, crash.place)
    return None
