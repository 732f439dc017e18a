"""Encrypting what a migration or a copy is about to write. Nothing that was decrypted gets past it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import starmap
from typing import Any

from msgspec.structs import replace

from workbench.errors import WorkbenchError
from workbench.events import Kind, Row, family_of
from workbench.json_values import codec
from workbench.migration.preflight.places import place_name
from workbench.privacy.ciphertext import may_hold_ciphertext
from workbench.privacy.keyring import Keyring, plaintext_in
from workbench.privacy.keys import KeyStore, NewKeys, Owner
from workbench.privacy.leaks import PERSONAL_DATA_UNMARKED, OtherValues, copied_out, leaks
from workbench.privacy.marks import Marks, marks_of
from workbench.privacy.naming import personal_texts
from workbench.project import Project
from workbench.replay.loop import Loop
from workbench.replay.observer import Change, StreamState
from workbench.replay.reader import StoredEvent
from workbench.results.findings import Fault
from workbench.schemas.fields import Field
from workbench.upcasting.executor import Executor, Stream
from workbench.upcasting.faults import UNREADABLE_PAYLOAD


@dataclass
class _Inputs:
    """What a stream's next output is made from."""

    context: dict[str, bytes] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)  # several for a merge
    encrypted: bool = False  # anything in the stream so far, since steps can carry values forward


class Encrypter:
    """Encrypts the rows that steps make from encrypted ones. With `everything`, it encrypts all personal values."""

    def __init__(self, loop: Loop, new_keys: NewKeys, everything: bool = False) -> None:
        self.loop, self.everything = loop, everything
        self.keyring = Keyring.of(loop.project, new_keys)
        self.marks = self.keyring.marks
        self._executor = Executor(loop.executor.chain, loop.executor.decode, loop.executor.scope)
        self._inputs: dict[str, _Inputs] = {}
        self._needs = lru_cache(None)(self._needs_of)
        self._disguised = OtherValues(loop.project).put_in

    def encrypt(self, change: Change, stream: StreamState) -> list[Row] | None:
        """Return a change's rows, fit to be written, or None if the stored event stays as it is."""
        stored, at_rest = change.stored.row, change.stored.at_rest
        inputs = self._inputs.get(stream.id) or self._inputs.setdefault(stream.id, _Inputs())
        inputs.encrypted |= may_hold_ciphertext(at_rest.data) or may_hold_ciphertext(at_rest.metadata)
        inputs.rows.append(stored)
        rows = change.rows if change.outcome in ("changed", "edited") else None
        try:
            if (
                rows is None
                and self.everything
                and (plaintext_in(self.marks, at_rest, stored) or self.keyring.misfiled(at_rest))
            ):
                rows = [self.keyring.encrypt(stored)]
            elif rows and change.outcome == "edited":
                rows = encrypt_edited(self.keyring, [stored], rows) if inputs.encrypted else rows
            elif rows and (self.everything or inputs.encrypted):
                self._require_marked(inputs, rows)
                rows = [self.keyring.encrypt(row) for row in rows]
        except (ValueError, RecursionError):
            raise Fault(UNREADABLE_PAYLOAD, f"The metadata of a {stored.type} cannot be read.") from None
        if not stream.held:
            inputs.context, inputs.rows = dict(stream.context), []
        return rows

    def forget(self, stream: StreamState) -> None:
        """Drop what is remembered of a stream that has ended."""
        self._inputs.pop(stream.id, None)

    def copies_beside(self, stored: StoredEvent, columns: dict[str, Any]) -> Iterator[str]:
        """Yield the further columns, and the keys of the metadata, in which a personal value would stay readable."""
        row = stored.row
        if not columns and not row.metadata:
            return
        unmarked = [(name, str(value)) for name, value in columns.items() if value is not None]
        for spot in self.marks.metadata.walk(codec.decode(row.metadata or b"null")):
            if isinstance(spot.value, str) and not spot.personal:
                unmarked.append((place_name("metadata", spot.path), spot.value))
        personal = [text.casefold() for text in personal_texts(self.marks, row) if len(text) > 3]
        yield from (name for name, value in unmarked if any(text in value.casefold() for text in personal))

    def _require_marked(self, inputs: _Inputs, out: list[Row]) -> None:
        needed = {family for row in inputs.rows for family in self._needs(row.type, row.version)}
        context = {it: (self._current[it], text) for it, text in inputs.context.items() if it in needed}
        parts = [{part: (it, getattr(row, part)) for part, it in self.marks.parts(row)} for row in inputs.rows]
        given = [*context.values(), *(payload for each in parts for payload in each.values())]
        if not any(marks.holds_personal for marks, _ in given):
            return
        stream = Stream(self._executor)
        stream.context = inputs.context | {family: self._disguised(*it) for family, it in context.items()}
        rows = [
            replace(row, **{part: self._disguised(*it) for part, it in each.items()})
            for row, each in zip(inputs.rows, parts, strict=True)
        ]
        try:
            other = [[new for new, _ in self.loop.guard.call(row, stream.push, row)] for row in rows][-1]
        except Fault:
            other = None
        for row, spot in leaks(self.marks, given, out, other):
            message = f"Personal data would be written in the clear, in '{spot.name}' of {row.kind}."
            raise Fault(PERSONAL_DATA_UNMARKED, message, self.marks.catalog[Kind(row.type, row.version)].place)

    def _needs_of(self, type: str, version: object) -> set[str]:
        kinds = self.marks.kinds(Row("", type, b"", version))
        return {family_of(it) for kind in kinds for step in self._executor.chain.steps_from(kind) for it in step.needs}

    @cached_property
    def _current(self) -> dict[str, Field]:
        return {kind.family: self.marks.of(kind) for kind in self.marks.catalog}  # the newest comes last


def encrypt_edited(keyring: Keyring, given: list[Row], rows: list[Row]) -> list[Row]:
    """Encrypt what a repair or a `down` has made of decrypted rows, each value for the subject that it has now."""
    require_marked(keyring.marks, given, rows)
    return list(map(keyring.encrypt, rows))


def require_marked(marks: Marks, given: list[Row], rows: list[Row]) -> None:
    """Raise `Fault` if a repair or a `down` has copied a personal value to where it is not marked."""
    for row, spot in copied_out(marks, given, rows) if marks.any_personal else ():
        message = f"Personal data would be written in the clear, in '{spot.name}' of {row.kind}."
        raise Fault(PERSONAL_DATA_UNMARKED, message)


def require_something_to_encrypt(project: Project) -> None:
    """Raise an error unless the project has a key store and a personal field."""
    KeyStore(project.config).exists()  # named and reachable, though it need not be there yet
    if not marks_of(project).any_personal:
        raise WorkbenchError(
            'There is nothing to encrypt: no field is marked "x-personal". `wb inspect` suggests some.'
        )


def commit_keys(project: Project, new_keys: NewKeys, subjects: Iterable[Owner]) -> None:
    """Store new subjects' keys. Call it before the first write of anything that was encrypted with them."""
    if ordered := sorted(subjects, key=lambda it: (it[1] or "", it[0])):
        store = KeyStore(project.config)
        store.create()
        store.add(starmap(new_keys.of, ordered))
