"""Encrypting what a migration or a copy is about to write. Nothing that was decrypted is written in the clear."""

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
from workbench.privacy.keyring import Keyring
from workbench.privacy.keys import KeyStore, NewKeys, Owner
from workbench.privacy.leaks import PERSONAL_DATA_UNMARKED, OtherValues, Payload, copied_out, leaks
from workbench.privacy.marks import Marks, marks_of
from workbench.privacy.naming import personal_texts
from workbench.privacy.plaintext import marked_plaintext
from workbench.project import Project
from workbench.replay.loop import Loop
from workbench.replay.observer import Change, StreamState
from workbench.replay.reader import StoredEvent
from workbench.results.findings import Fault
from workbench.schemas.fields import Field, Spot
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
        self.loop = loop
        self.everything = everything
        self.keyring = Keyring.of(loop.project, new_keys)
        self.marks = self.keyring.marks
        self._executor = Executor(loop.executor.chain, loop.executor.decode, loop.executor.scope)
        self._inputs: dict[str, _Inputs] = {}
        self._needs = lru_cache(None)(self._needs_of)
        self._other_values = OtherValues(loop.project)

    def encrypt(self, change: Change, stream: StreamState) -> list[Row] | None:
        """Return a change's rows, fit to be written, or None if the stored event stays as it is."""
        stored = change.stored
        at_rest = stored.at_rest
        inputs = self._inputs.get(stream.id) or self._inputs.setdefault(stream.id, _Inputs())
        inputs.encrypted = (
            inputs.encrypted or may_hold_ciphertext(at_rest.data) or may_hold_ciphertext(at_rest.metadata)
        )
        inputs.rows.append(stored.row)

        try:
            rows = self._encrypted(change, inputs)
        except (ValueError, RecursionError):
            raise Fault(UNREADABLE_PAYLOAD, f"The metadata of a {stored.row.type} cannot be read.") from None

        if not stream.held:
            inputs.context = dict(stream.context)
            inputs.rows = []
        return rows

    def _encrypted(self, change: Change, inputs: _Inputs) -> list[Row] | None:
        stored = change.stored
        rows = change.rows if change.outcome in ("changed", "edited") else None
        if rows is None:
            if self.everything and self._needs_encrypting(stored):
                return [self.keyring.encrypt(stored.row)]
            return None
        if not rows:
            return rows
        if change.outcome == "edited":
            return encrypt_edited(self.keyring, [stored.row], rows) if inputs.encrypted else rows
        if self.everything or inputs.encrypted:
            self._require_marked(inputs, rows)
            return list(map(self.keyring.encrypt, rows))
        return rows

    def _needs_encrypting(self, stored: StoredEvent) -> bool:
        """Tell whether a personal value is stored in the clear, or under the key of another purpose."""
        at_rest = replace(stored.at_rest, version=stored.row.version)
        plaintext = list(marked_plaintext(self.marks, at_rest))
        return bool(plaintext or self.keyring.misfiled(stored.at_rest))

    def forget(self, stream: StreamState) -> None:
        """Drop what is remembered of a stream that has ended."""
        self._inputs.pop(stream.id, None)

    def copies_beside(self, stored: StoredEvent, columns: dict[str, Any]) -> Iterator[str]:
        """Yield the further columns, and the keys of the metadata, in which a personal value would stay readable."""
        row = stored.row
        if not columns and not row.metadata:
            return
        unmarked = list(self._unmarked_texts(row, columns))
        personal = [text.casefold() for text in personal_texts(self.marks, row) if len(text) > 3]
        for name, value in unmarked:
            if any(text in value.casefold() for text in personal):
                yield name

    def _unmarked_texts(self, row: Row, columns: dict[str, Any]) -> Iterator[tuple[str, str]]:
        """Yield the name and the text of each further column, and of each unmarked key of the metadata."""
        for name, value in columns.items():
            if value is not None:
                yield name, str(value)
        for spot in self.marks.metadata.walk(codec.decode(row.metadata or b"null")):
            if isinstance(spot.value, str) and not spot.personal:
                yield place_name("metadata", spot.path), spot.value

    def _require_marked(self, inputs: _Inputs, out: list[Row]) -> None:
        """Raise `Fault` if the steps have made an unmarked value of `out` from a personal value."""
        context = self._needed_context(inputs)
        given = list(context.values())
        for row in inputs.rows:
            for part, root in self.marks.parts(row):
                given.append((root, getattr(row, part)))
        if not any(root.holds_personal for root, _ in given):
            return

        # Run the steps again with other personal values. An unmarked value that changes then is a leak.
        other_output = self._output_for_other_values(inputs, context)
        for row, _, spot in leaks(self.marks, given, out, other_output):
            place = self.marks.catalog[Kind(row.type, row.version)].place
            raise Fault(PERSONAL_DATA_UNMARKED, _in_the_clear(row, spot), place)

    def _needed_context(self, inputs: _Inputs) -> dict[str, Payload]:
        """Return the earlier payloads that the steps look at, by family."""
        if not inputs.context:
            return {}
        needed = {family for row in inputs.rows for family in self._needs(row.type, row.version)}
        return {family: (self._current[family], text) for family, text in inputs.context.items() if family in needed}

    def _output_for_other_values(self, inputs: _Inputs, context: dict[str, Payload]) -> list[Row] | None:
        """Run the steps again, with other personal values. Return None if they fail on those."""
        stream = Stream(self._executor)
        stream.context = dict(inputs.context)
        for family, (root, text) in context.items():
            stream.context[family] = self._other_values.put_in(root, text)
        rows = list(map(self._with_other_values, inputs.rows))

        try:
            for row in rows:  # a merge gives its output with its last row
                output = self.loop.guard.call(row, stream.push, row)
        except Fault:
            return None
        return [new for new, _ in output]

    def _with_other_values(self, row: Row) -> Row:
        data = self._other_values.put_in(self.marks.payload(row), row.data)
        metadata = row.metadata and self._other_values.put_in(self.marks.metadata, row.metadata)
        return replace(row, data=data, metadata=metadata)

    def _needs_of(self, type: str, version: object) -> set[str]:
        kinds = self.marks.kinds(Row("", type, b"", version))
        steps = (step for kind in kinds for step in self._executor.chain.steps_from(kind))
        return {family_of(needed) for step in steps for needed in step.needs}

    @cached_property
    def _current(self) -> dict[str, Field]:
        return {kind.family: self.marks.of(kind) for kind in self.marks.catalog}  # the newest comes last


def encrypt_edited(keyring: Keyring, given: list[Row], rows: list[Row]) -> list[Row]:
    """Encrypt what a repair or a `down` has made of decrypted rows, each value for the subject that it has now."""
    require_marked(keyring.marks, given, rows)
    return list(map(keyring.encrypt, rows))


def require_marked(marks: Marks, given: list[Row], rows: list[Row]) -> None:
    """Raise `Fault` if a repair or a `down` has copied a personal value to where it is not marked."""
    if not marks.any_personal:
        return
    for row, spot in copied_out(marks, given, rows):
        raise Fault(PERSONAL_DATA_UNMARKED, _in_the_clear(row, spot))


def _in_the_clear(row: Row, spot: Spot) -> str:
    return f"Personal data would be written in the clear, in '{spot.name}' of {row.kind}."


def require_something_to_encrypt(project: Project) -> None:
    """Raise an error unless the project has a key store and a personal field."""
    KeyStore(project.config).exists()  # named and reachable, though it need not be there yet
    if not marks_of(project).any_personal:
        raise WorkbenchError(
            'There is nothing to encrypt: no field is marked "x-personal". `wb inspect` suggests some.'
        )


def commit_keys(project: Project, new_keys: NewKeys, subjects: Iterable[Owner]) -> None:
    """Store new subjects' keys. This must come before the first write of anything encrypted with them."""
    if ordered := sorted(subjects, key=lambda owner: (owner[1] or "", owner[0])):
        store = KeyStore(project.config)
        store.create()
        store.add(starmap(new_keys.of, ordered))
