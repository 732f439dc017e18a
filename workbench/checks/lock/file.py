"""The format of workbench.lock: JSON with a line for each schema and each recorded input, so that it diffs well."""

import hashlib
import os
from pathlib import Path
from typing import Any

import msgspec

from workbench.checks.runner import POSITION, STREAM_ID
from workbench.errors import WorkbenchError
from workbench.events import Kind
from workbench.json_values import codec
from workbench.upcasting.steps import Step

NAME = "workbench.lock"
FORMAT = 3  # format 2 is the same without `lookups`, and format 1 also without `position` and `gives_metadata`


class LockedSchema(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """A released schema. `meaning` is its normalized document."""

    meaning: Any
    retired: bool = False


class LockedCase(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """One input of a released step, with the output that it gave."""

    given: list[Any]
    gives: list[tuple[str, Any]]
    recorded_at: Any  # as a store may have it: text, a number or null
    earlier: dict[str, Any] = {}  # by kind, so that it can be upcast when that type has moved on
    metadata: dict[str, Any] = {}
    stream_id: str = STREAM_ID
    position: int = POSITION
    gives_metadata: list[Any] = []  # for each part, if the step changes it
    earlier_upcast: dict[str, Any] | None = None  # stands in for `earlier` once one of its kinds is retired
    lookups: dict[str, dict[str, Any]] = {}  # the made-up rows that the step has found, by key


class LockedStep(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """A released step, with the cases that record what it does."""

    sources: list[str]
    targets: list[str]
    retired: bool = False
    cases: list[LockedCase] = []

    def is_of(self, step: Step) -> bool:
        """Tell whether this entry has the same sources and targets as a step."""
        if tuple(map(Kind.parse, self.sources)) != step.sources:
            return False
        has_moved_on = step.leads_to_current and bool(self.targets)  # its cases then tell whether it does the same
        return has_moved_on or set(map(Kind.parse, self.targets)) == set(step.targets)

    @property
    def digest(self) -> str:
        """A hash of the step's kinds and cases."""
        cases: list[Any] = [
            [case.given, case.earlier, case.recorded_at, case.metadata, case.gives] for case in self.cases
        ]
        cases += [case.gives_metadata for case in self.cases if case.gives_metadata]
        cases += [case.lookups for case in self.cases if case.lookups]
        return hashlib.sha256(codec.canonical(codec.encode([self.sources, self.targets, cases]))).hexdigest()


class Lock(msgspec.Struct, forbid_unknown_fields=True):
    """The content of the lock file."""

    format: int
    schemas: dict[str, LockedSchema]
    steps: dict[str, LockedStep]

    def kinds(self) -> dict[Kind, LockedSchema]:
        """Return the released schemas by kind."""
        return {Kind.parse(name): locked for name, locked in self.schemas.items()}

    def find(self, step: Step) -> LockedStep | None:
        """Return a step's entry, however its kinds are spelled."""
        return self.steps.get(step.name) or next((locked for locked in self.steps.values() if locked.is_of(step)), None)


def read_lock(root: Path) -> Lock:
    """Read a project's lock file. A missing file gives an empty lock."""
    file = root / NAME
    if not file.exists():
        return Lock(FORMAT, {}, {})
    try:
        document = codec.decode(file.read_bytes().removeprefix(b"\xef\xbb\xbf"))
        if isinstance(document, dict) and document.get("format", FORMAT) not in (1, 2, FORMAT):
            raise WorkbenchError(f"{file} has format {document['format']}, and this wb reads {FORMAT}. Upgrade wb.")
        lock = msgspec.convert(document, Lock)
        for name in (*lock.schemas, *(name for step in lock.steps.values() for name in step.sources + step.targets)):
            Kind.parse(name)
    except (ValueError, RecursionError) as error:
        raise WorkbenchError(
            f"{file} cannot be read: {error}. Restore it from version control. In a merge conflict, keep both sides."
        ) from None
    return lock


def write_lock(root: Path, lock: Lock) -> None:
    """Replace a project's lock file atomically."""
    text = _lock_text(lock)
    unfinished = root / f".{NAME}.{os.getpid()}"
    try:
        unfinished.write_text(text, encoding="utf-8", newline="\n")
        unfinished.replace(root / NAME)
    finally:
        unfinished.unlink(missing_ok=True)


def json_line(value: Any) -> str:
    """Write a value as JSON on one line, with a space after each comma and colon."""
    return msgspec.json.format(codec.encode(value), indent=0).decode()


def _lock_text(lock: Lock) -> str:
    schemas = [f"{json_line(name)}: {json_line(lock.schemas[name])}" for name in sorted(lock.schemas, key=Kind.parse)]
    steps = [f"{json_line(name)}: {_step_text(lock.steps[name])}" for name in sorted(lock.steps)]
    has_lookups = any(case.lookups for step in lock.steps.values() for case in step.cases)
    lowest = FORMAT if has_lookups else 2  # a teammate may have an earlier wb
    parts = [f'"format": {lowest}', f'"schemas": {{{_block(schemas, "  ")}}}', f'"steps": {{{_block(steps, "  ")}}}']
    return f"{{{_block(parts, '')}}}\n"


def _step_text(step: LockedStep) -> str:
    head = json_line(msgspec.structs.replace(step, cases=[])).removesuffix("}")
    cases = _block([json_line(case) for case in step.cases], "    ")
    return f'{head}, "cases": [{cases}]}}'


def _block(lines: list[str], indent: str) -> str:
    """Write what stands between two brackets, the second of which has this indent."""
    if not lines:
        return ""
    return ",".join(f"\n{indent}  {line}" for line in lines) + f"\n{indent}"
