"""`workbench.accepted.json`: differences and bad events that someone has looked at. It holds digests, no payloads."""

import hashlib
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from workbench.config import ACCEPTED_FILE
from workbench.errors import WorkbenchError
from workbench.events import Row, family_of, instant
from workbench.json_values import codec
from workbench.upcasting import faults
from workbench.upcasting.executor import Executor, Stream

FORMAT = 2
_FORMER_ALIAS = re.compile(r"personal-[0-9a-f]{10}")  # format 1 named a personal stream by a hash that could be undone
# The faults of one stored event, which can be accepted as known to be bad.
ACCEPTABLE = {
    faults.UNREADABLE_PAYLOAD,
    faults.INVALID_EVENT,
    faults.AMBIGUOUS_VERSION,
    faults.BROKEN_ASSUMPTION,
    faults.MISSING_CONTEXT,
    faults.UNPAIRED_PART,
    faults.STEP_CRASHED,
    faults.INVALID_OUTPUT,
}


class AcceptedEntry(msgspec.Struct, frozen=True, omit_defaults=True):
    """One accepted event or difference."""

    code: str
    digest: str  # binds the entry to that exact event or difference
    about: str  # the event's kind, or the projection
    stream_id: str | None = None  # None if it is personal, and for a projection with keys of its own
    fields: tuple[str, ...] = ()
    reason: str = ""
    # A digest of personal values is keyed: by the time of one of its stream's events, or by so many first streams.
    keyed_by: int | Literal["time"] = 0

    @property
    def has_former_alias(self) -> bool:
        """Whether the entry names its stream as format 1 did."""
        return bool(_FORMER_ALIAS.fullmatch(self.stream_id or ""))

    @property
    def identity(self) -> tuple[str, str]:
        """What tells this entry from all others."""
        return self.code, self.digest


class Accepted(msgspec.Struct):
    """The file's content."""

    format: int = FORMAT
    events: list[AcceptedEntry] = []
    differences: list[AcceptedEntry] = []

    @classmethod
    def read(cls, root: Path) -> "Accepted":
        """Read a project's file, which need not exist."""
        file = root / ACCEPTED_FILE
        if not file.exists():
            return cls()
        try:
            text = file.read_text(encoding="utf-8-sig")
            if msgspec.json.decode(text, type=_Header).format > FORMAT:
                raise WorkbenchError(f"{file} was written by a later wb. Upgrade upcast-workbench.")
            return msgspec.json.decode(text, type=cls)
        except ValueError as error:
            raise WorkbenchError(f"{file} cannot be read: {error}. Restore it from version control.") from None

    @property
    def _lowest_format(self) -> int:
        """A deployed application may read the file with an earlier release."""
        hides_events = any(entry.stream_id is None for entry in self.events)
        return FORMAT if hides_events or any(entry.keyed_by for entry in self.differences) else 1

    def write(self, root: Path) -> None:
        """Write the file with an entry on each line, in a stable order, for reviewers."""
        parts = [f' "format": {self._lowest_format}']
        for name, entries in (("events", self.events), ("differences", self.differences)):
            ordered = sorted(entries, key=lambda entry: (entry.about, entry.stream_id or "", entry.digest))
            lines = ",".join(f"\n  {msgspec.json.encode(entry).decode()}" for entry in ordered)
            parts.append(f' "{name}": [{lines}\n ]')
        draft = root / f"{ACCEPTED_FILE}.new"
        draft.write_text("{\n" + ",\n".join(parts) + "\n}\n", encoding="utf-8", newline="\n")
        draft.replace(root / ACCEPTED_FILE)


class _Header(msgspec.Struct):
    format: int


def digest_of(*parts: object) -> str:
    """Return a short digest of some JSON values."""
    return hashlib.sha256(codec.canonical(codec.encode(parts))).hexdigest()[:32]


def event_digest(row: Row) -> str:
    """Return a raw row's digest. It stays the same wherever the event is copied to, and however it is renumbered."""
    time = str(row.recorded_at)
    with suppress(ValueError):
        time = str(instant(row.recorded_at))
    return digest_of(row.stream_id, row.type, codec.canonical(row.data), time)


class AcceptedEvents:
    """The accepted events by stream, for replays and for `project.upcast`."""

    def __init__(self, root: Path, strict: Executor, former_digests: Iterable[tuple[str, str]] = ()) -> None:
        self._strict = strict
        self._former_digests = dict(former_digests)
        self._codes: dict[str, set[str]] = {}  # by digest
        self._streams: set[str] = set()
        self._families: set[str] = set()  # of the events whose streams the file does not name
        for entry in Accepted.read(root).events:
            self._codes.setdefault(entry.digest, set()).add(entry.code)
            if entry.stream_id is None or entry.has_former_alias:
                self._families.add(family_of(entry.about.rpartition(".v")[0]))
            else:
                self._streams.add(entry.stream_id)

    def __bool__(self) -> bool:
        return bool(self._codes)

    def may_have(self, stream_id: str, type: str) -> bool:
        """Tell quickly whether an event may be among the accepted ones."""
        return stream_id in self._streams or (bool(self._families) and family_of(type) in self._families)

    def codes(self, raw: Row) -> set[str]:
        """Return the causes for which an event is accepted."""
        return self._codes.get(self.digest(raw), set())

    def digest(self, raw: Row) -> str:
        """Return the digest under which an event would be accepted."""
        digest = event_digest(raw)
        return self._former_digests.get(digest, digest)

    def skips(self, row: Row, stream: Stream) -> bool:
        """Tell whether an event is accepted, and its steps still fail for that cause."""
        codes = self.codes(row)
        if not codes:
            return False
        strict = stream.fork()
        strict.executor = self._strict
        cause = strict.why_not(row)
        return cause is not None and cause.name in codes
