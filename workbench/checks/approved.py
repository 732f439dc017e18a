"""The examples that a person has approved: a small file for each step, under `approved/`."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec

from workbench.checks.lock.file import LockedCase, json_line
from workbench.checks.lock.released import gives_again
from workbench.checks.runner import TIMES
from workbench.checks.step_check import Failure, StepCheck
from workbench.errors import WorkbenchError
from workbench.events import Kind
from workbench.json_values import codec
from workbench.results.findings import Code, Fault
from workbench.upcasting.steps import Step

FOLDER = "approved"
FORMAT = 1
NOT_AS_APPROVED = Code(
    "not-as-approved",
    "A step does not give one of the examples that were approved for it.",
    "Undo the edit. If it is meant, run `wb review`, and approve what the step gives now.",
)


class _Content(msgspec.Struct, forbid_unknown_fields=True):
    format: int
    step: str
    examples: list[LockedCase]


class Approved(NamedTuple):
    """The file of one step."""

    file: Path
    step: str
    examples: list[LockedCase]


def read_approved(root: Path) -> dict[Kind, Approved]:
    """Read a project's approved examples, by the kind that each step leaves."""
    found: dict[Kind, Approved] = {}
    for file in sorted((root / FOLDER).glob("[!.]*.json")):
        approved = _read(file)
        if approved:
            source = Kind.parse(approved.step.partition(" -> ")[0].partition(" + ")[0])
            other = found.setdefault(source, approved)
            if other is not approved:
                raise WorkbenchError(f"{other.file} and {file} are both for the step from {source}. Delete one.")
    return found


def _read(file: Path) -> Approved | None:
    """Read one step's file. Return None for a file that another tool has put in the folder."""
    content = file.read_bytes().removeprefix(b"\xef\xbb\xbf")
    if not (file.stem.rpartition(".v")[2][:1].isdigit() or b'"examples"' in content):
        return None
    try:
        document: Any = codec.decode(content)
        if document["format"] != FORMAT:
            raise WorkbenchError(f"{file} has format {document['format']}, and this wb reads {FORMAT}. Upgrade wb.")
        examples = [{"recorded_at": TIMES[0], **example} for example in document["examples"]]
        read = msgspec.convert({**document, "examples": examples}, _Content)
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        advice = "Restore it from version control, or delete it and run `wb review`."
        raise WorkbenchError(f"{file} cannot be read: {error}. {advice}") from None
    return Approved(file, read.step, read.examples)


def write_approved(root: Path, step: Step, examples: list[LockedCase]) -> Path:
    """Save a step's examples, with a line for each input and each output."""
    known = read_approved(root).get(step.sources[0])
    file = known.file if known else _new_file(root / FOLDER, step.sources[0])
    blocks = ",\n".join(map(_block, examples))
    text = f'{{\n  "format": {FORMAT},\n  "step": {json_line(step.name)},\n  "examples": [\n{blocks}\n  ]\n}}\n'
    file.parent.mkdir(exist_ok=True)
    file.write_text(text, encoding="utf-8", newline="\n")
    return file


def _new_file(folder: Path, source: Kind) -> Path:
    """Return an unused file name. Many file systems ignore case, so names are compared without it."""
    taken = {file.name.casefold() for file in folder.glob("*")}
    stem = quote(str(source), safe="")
    names = (f"{stem}.json" if number == 1 else f"{stem}-{number}.json" for number in count(1))
    return folder / next(name for name in names if name.casefold() not in taken)


def _block(example: LockedCase) -> str:
    values = codec.decode(codec.encode(example))
    if example.recorded_at == TIMES[0]:
        del values["recorded_at"]
    lines = ",\n".join(f"      {json_line(key)}: {json_line(value)}" for key, value in values.items())
    return f"    {{\n{lines}\n    }}"


def gives_what_was_approved(check: StepCheck) -> Iterator[Failure]:
    """Check that a step still gives each of its approved examples."""
    step = check.step
    if approved := read_approved(check.project.config.root).get(step.sources[0]):
        message = f"{step.name} no longer gives an example in {FOLDER}/{approved.file.name}."
        yield from gives_again(check, approved.examples, Fault(NOT_AS_APPROVED, message, step.place))
