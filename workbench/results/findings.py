"""What is wrong with a user's data or code, grouped by cause."""

import csv
import os
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import PurePath
from typing import Any, NamedTuple, Unpack

import msgspec

from workbench import system
from workbench.errors import WorkbenchError
from workbench.events import Row
from workbench.json_values.paths import Path
from workbench.results.shown import Evidence

EXAMPLES_KEPT = 3


class Code(NamedTuple):
    """A stable name for one cause. Define it as a module constant: the reference page is built from those."""

    name: str
    meaning: str
    fix: str


class Place(NamedTuple):
    """A line in one of the user's files."""

    file: str
    line: int = 1

    def __str__(self) -> str:
        return f"{self.shown_file}:{self.line}"

    @property
    def shown_file(self) -> str:
        """The file, relative to the current folder if it lies there."""
        return _shown(self.file, os.getcwd())


class Fault(Exception):
    """One occurrence of a finding.

    The message holds no stored value, so equal causes have equal messages. What may hold one travels apart:
    `path`, and the user's own exception as `__cause__`.
    """

    def __init__(
        self, code: Code, message: str, place: Place | None = None, path: Path = (), row: Row | None = None
    ) -> None:
        super().__init__(code, message, place, path, row)
        self.code = code
        self.message = message
        self.place = place
        self.path = path
        self.row = row

    def __str__(self) -> str:
        place = f"{self.place}: " if self.place else ""
        event = f" (stream {self.row.stream_id}, position {self.row.position})" if self.row else ""
        return f"{place}{self.message}{event} [{self.code.name}]"


class Finding(msgspec.Struct, omit_defaults=True):
    """All faults of one cause, as a report shows them."""

    code: str
    message: str
    count: int
    examples: list[dict[str, Any]]
    fix: str
    file: str | None = None
    line: int | None = None


class Findings:
    """Findings by cause: a million bad events make one entry."""

    def __init__(self, faults: Iterable[Fault] = ()) -> None:
        self._by_cause: dict[tuple[str, str, str, int], Finding] = {}
        for fault in faults:
            self.add(fault.code, fault.message, fault.place)

    def add(
        self, code: Code, message: str, place: Place | None = None, *, count: int = 1, **evidence: Unpack[Evidence]
    ) -> None:
        """Count one occurrence. Keywords make its example."""
        self._add(code, message, place, count, evidence)

    def add_made_up(self, fault: Fault, example: Mapping[str, object]) -> None:
        """Count a fault that a check has met on an input of its own making, which holds nothing stored."""
        self._add(fault.code, fault.message, fault.place, 1, example)

    def _add(self, code: Code, message: str, place: Place | None, count: int, evidence: Mapping[str, object]) -> None:
        file = place.shown_file if place else None
        line = place.line if place else None
        example = {key: value for key, value in evidence.items() if value is not None}
        self.extend([Finding(code.name, message, count, [example] if example else [], code.fix, file, line)])

    def add_fault(self, fault: Fault, example: Callable[[], Evidence], count: int = 1) -> None:
        """Count a fault. Its example, which may be costly to make, is asked for only if it will be kept."""
        file = fault.place.shown_file if fault.place else ""
        line = fault.place.line if fault.place else 0
        known = self._by_cause.get((fault.code.name, fault.message, file, line))
        is_wanted = known is None or len(known.examples) < EXAMPLES_KEPT
        evidence: Evidence = example() if is_wanted else {}
        self.add(fault.code, fault.message, fault.place, count=count, **evidence)

    def without(self, known: "Findings") -> "Findings":
        """Return the findings whose causes are not known yet."""
        return Findings.join(finding for cause, finding in self._by_cause.items() if cause not in known._by_cause)

    def confirm(self, again: "Findings") -> None:
        """Add another check's findings. One that is known takes the other's count, and one of its examples."""
        for cause, new in again._by_cause.items():
            examples = new.examples
            if cause in self._by_cause:
                examples = self._by_cause[cause].examples[:1] + new.examples[:1]
            self._by_cause[cause] = msgspec.structs.replace(new, examples=examples)

    def extend(self, findings: Iterable[Finding]) -> None:
        """Add findings, joining those of one cause."""
        for new in findings:
            cause = (new.code, new.message, new.file or "", new.line or 0)
            if cause not in self._by_cause:
                self._by_cause[cause] = msgspec.structs.replace(new, count=0, examples=[])
            known = self._by_cause[cause]
            known.count += new.count
            known.examples += new.examples[: EXAMPLES_KEPT - len(known.examples)]

    @classmethod
    def join(cls, *groups: Iterable[Finding]) -> "Findings":
        """Return the findings of several groups together."""
        joined = cls()
        for group in groups:
            joined.extend(group)
        return joined

    def __iter__(self) -> Iterator[Finding]:
        return (self._by_cause[cause] for cause in sorted(self._by_cause))

    def __len__(self) -> int:
        return len(self._by_cause)


class Refusal(WorkbenchError):
    """Findings that stop a command before it starts, such as a broken chain."""

    def __init__(self, findings: Findings) -> None:
        super().__init__(findings)
        self.findings = findings

    def __str__(self) -> str:
        lines = []
        for finding in self.findings:
            place = f"{finding.file}:{finding.line}: " if finding.file else ""
            lines.append(f"{place}{finding.message} [{finding.code}]")
        return "\n".join(lines)


def refuse(faults: Iterable[Fault]) -> None:
    """Raise `Refusal` if there are any faults."""
    if findings := Findings(faults):
        raise Refusal(findings)


@cache  # asked for each fault
def _shown(file: str, current_folder: str) -> str:
    if os.path.isabs(file):
        for path in (file, os.path.realpath(file)):
            with suppress(ValueError):
                return PurePath(path).relative_to(current_folder).as_posix()
    return file.replace(os.sep, "/")


@cache  # asked for each frame of each fault
def is_users_file(file: str) -> bool:
    """Tell whether a file is the user's own, and not part of Python, a library or `wb`."""
    return not (file.startswith("<") or _lies_in(file, _library_folders()) or _is_installed(file))


@cache
def is_standard_file(file: str) -> bool:
    """Tell whether a file is part of Python itself."""
    return file.startswith("<") or (_lies_in(file, _standard_folders()) and "-packages" not in file)


def _lies_in(file: str, folders: tuple[str, ...]) -> bool:
    """An installer may link a library's files one by one, or the whole of Python."""
    return os.path.normcase(file).startswith(folders) or system.resolved(file).startswith(folders)


@cache
def _standard_folders() -> tuple[str, ...]:
    return _spellings(sysconfig.get_path("stdlib"), os.path.dirname(os.__file__))


@cache
def _library_folders() -> tuple[str, ...]:
    installed = [folder for folder in sys.path if os.path.basename(folder) in ("site-packages", "dist-packages")]
    own = [sysconfig.get_path("purelib"), sysconfig.get_path("platlib"), system.WORKBENCH_FOLDER]
    return _standard_folders() + _spellings(*installed, *own)


def _is_installed(file: str) -> bool:
    """`pip install --target` fills a folder of any name, which may hold the user's own files too."""
    paths = {os.path.normcase(file), system.resolved(file)}
    for folder in _import_folders(*sys.path):
        for path in paths:
            if path.startswith(folder) and path.removeprefix(folder) in _installed_in(folder):
                return True
    return False


@cache
def _import_folders(*entries: str) -> frozenset[str]:
    return frozenset(_spellings(*map(os.path.abspath, entries)))


@cache
def _installed_in(folder: str) -> frozenset[str]:
    """Return the files that installers have recorded in a folder, relative to that folder."""
    files: set[str] = set()
    with suppress(OSError):
        for name in os.listdir(folder):
            if name.endswith(".dist-info"):
                files.update(_recorded_files(os.path.join(folder, name)))
    return frozenset(files)


def _recorded_files(dist_info: str) -> list[str]:
    with suppress(OSError, msgspec.DecodeError, AttributeError), open(f"{dist_info}/direct_url.json", "rb") as origin:
        if msgspec.json.decode(origin.read()).get("dir_info", {}).get("editable"):
            return []
    try:
        with open(f"{dist_info}/RECORD", encoding="utf-8", errors="surrogateescape", newline="") as record:
            return [os.path.normcase(row[0]) for row in csv.reader(record) if row]
    except (OSError, csv.Error):
        return []


def _spellings(*folders: str) -> tuple[str, ...]:
    return tuple(spell(folder) + os.sep for folder in folders for spell in (os.path.normcase, system.resolved))


def place_of(error: BaseException, otherwise: Place | None = None) -> Place | None:
    """Return the innermost line of the user's own code that an exception passed through."""
    place = otherwise
    traceback = error.__traceback__
    while traceback:
        file = traceback.tb_frame.f_code.co_filename
        if is_users_file(file):
            place = Place(file, traceback.tb_lineno)
        traceback = traceback.tb_next
    return place


def place_of_code(code: Any) -> Place:
    """Return the file and line where a function or a class is defined."""
    import inspect

    code = inspect.unwrap(code)
    try:
        return Place(inspect.getfile(code), inspect.getsourcelines(code)[1])
    except (OSError, TypeError):  # made at run time
        return Place(f"<{code.__qualname__}>")


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, as in "1 event" and "1,200 events"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
