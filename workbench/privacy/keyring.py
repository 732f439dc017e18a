"""Encrypting and decrypting the marked fields of rows."""

import os
from contextlib import suppress
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from workbench.events import Row
from workbench.findings import Code, Fault
from workbench.guard.bypass import bypass
from workbench.json_values import codec
from workbench.json_values.codec import FORGOTTEN_JSON
from workbench.privacy import ciphertext
from workbench.privacy.ciphertext import Key, is_ciphertext, may_hold_ciphertext
from workbench.privacy.keys import KeyStore, NewKeys, Owner
from workbench.privacy.marks import Marks, marks_of
from workbench.project import Project
from workbench.schemas.fields import Field, Spot

ALTERED_CIPHERTEXT = Code(
    "altered-ciphertext",
    "An encrypted value was changed after it was written, so it cannot be decrypted.",
    f'Restore the row from a backup. To give the value up, put "{FORGOTTEN_JSON}" in its place.',
)
MISPLACED_CIPHERTEXT = Code(
    "misplaced-ciphertext",
    "An encrypted value lies in another subject's field, or in one that is not marked personal.",
    "Restore the row from a backup, or the field's `x-personal` if that was changed.",
)
NO_SUBJECT = Code(
    "no-subject",
    "A personal field names a property as its subject, and the event has no usable value there, or several.",
    "Name a required property beside or above the field, with the same purpose in every branch of a union. "
    "It must hold text or an integer, and not be personal itself.",
)
_KEYS_CACHED = 10_000


class Keyring:
    """Remembers the keys that it has read, so use one for one job. It never writes the key store."""

    def __init__(self, marks: Marks, store: KeyStore, new_keys: NewKeys | None = None) -> None:
        self.marks, self.new_keys = marks, new_keys
        self.new_subjects: set[Owner] = set()  # whose `new_keys` must be stored before what was encrypted is
        self._misfiled: list[tuple[Spot, Key]] = []
        self._find, self._keys_of = lru_cache(_KEYS_CACHED)(store.find), lru_cache(_KEYS_CACHED)(store.of)

    @classmethod
    def of(cls, project: Project, new_keys: NewKeys | None = None) -> "Keyring":
        """Return a keyring for a project's marks and key store."""
        return cls(marks_of(project), KeyStore(project.config), new_keys)

    def decrypt(self, row: Row) -> Row:
        """Return a row with its personal values in the clear, or FORGOTTEN. Raises `Fault` for a damaged one."""
        data, metadata, self._misfiled = row.data, row.metadata, []
        if may_hold_ciphertext(data):
            # Where the store records no version, the newest under whose marks all is well.
            *newer, oldest = [self.marks.of(kind) for kind in reversed(self.marks.kinds(row))] or [self.marks.of()]
            for field in newer:
                with suppress(Fault):
                    data = self._decrypted(row, row.data, field)
                    break
            else:
                data = self._decrypted(row, row.data, oldest)
        if metadata and may_hold_ciphertext(metadata):
            metadata = self._decrypted(row, metadata, self.marks.metadata)
        return replace(row, data=data, metadata=metadata)

    def misfiled(self, row: Row) -> list[tuple[Spot, Key]]:
        """List a stored row's values whose keys are for another purpose than their marks name, with those keys."""
        self.decrypt(row)
        return self._misfiled

    def _decrypted(self, row: Row, text: bytes, field: Field) -> bytes:
        document = codec.decode(text)
        while may_hold_ciphertext(text):  # one subject's value may hold another's
            if not any(is_ciphertext(it.value) for it in field.walk(document)):
                break
            document = field.rewrite(
                document, lambda it: self._value(row, it) if is_ciphertext(it.value) else it.value, row.stream_id
            )
            text = codec.encode(document)
        return text

    def _value(self, row: Row, spot: Spot) -> Any:
        where = f"'{spot.name}' of a stored {row.kind}"
        if id := ciphertext.key_id(spot.value):
            new = self.new_keys.of(spot.subject, spot.purpose) if self.new_keys and spot.subject is not None else None
            key = new if new and new.id == id else self._find(id)
            if key.subject != spot.subject:
                problem = "was encrypted for another subject" if spot.personal else "is encrypted, but not marked"
                raise Fault(MISPLACED_CIPHERTEXT, f"{where} {problem}.")
            if key.secret is None or (self.new_keys and key.id in self.new_keys.destroyed):
                return FORGOTTEN_JSON
            if plaintext := ciphertext.decrypt(key, spot.value):
                value = codec.decode(plaintext)
                inner = (it for it in spot.field.walk(value) if it.path and not is_ciphertext(it.value) and it.purpose)
                hidden = (
                    next((it for it in inner if it.whole and it.purpose != key.purpose), None)
                    if spot.field.inner_purposes
                    else None
                )
                if key.purpose != spot.purpose or hidden:
                    self._misfiled.append((spot._replace(purpose=hidden.purpose) if hidden else spot, key))
                return value
        raise Fault(ALTERED_CIPHERTEXT, f"{where} was altered after it was encrypted.")

    def encrypt(self, row: Row) -> Row:
        """Encrypt the personal values of a decrypted row."""
        changed = {}
        for part, field in self.marks.parts(row):
            if field.holds_personal:
                document = codec.decode(getattr(row, part))
                if any(map(_is_plaintext, field.walk(document, row.stream_id))):
                    changed[part] = field.rewrite(
                        document, lambda it: self._ciphertext(row, it) if _is_plaintext(it) else it.value, row.stream_id
                    )
        return replace(row, **{part: codec.encode(it) for part, it in changed.items()}) if changed else row

    def _ciphertext(self, row: Row, spot: Spot) -> str:
        if spot.subject is None:
            raise Fault(NO_SUBJECT, f"A {row.kind} does not say whose '{spot.name}' it holds.")
        with bypass():  # a replay pins chance, and a nonce must never repeat
            nonce = os.urandom(ciphertext.NONCE_BYTES)
        return ciphertext.encrypt(self._key_for(spot.subject, spot.purpose), codec.encode(spot.value), nonce)

    def _key_for(self, subject: str, purpose: str | None) -> Key:
        if key := next((key for key in self._keys_of(subject) if key.secret and key.purpose == purpose), None):
            return key
        assert self.new_keys
        self.new_subjects.add((subject, purpose))
        return self.new_keys.of(subject, purpose)


def _is_plaintext(spot: Spot) -> bool:
    return spot.whole and spot.value not in (None, FORGOTTEN_JSON) and not is_ciphertext(spot.value)


def plaintext_in(marks: Marks, stored: Row, decrypted: Row) -> list[Spot]:
    """List the personal values that a row holds in the clear."""
    return [
        spot
        for part, field in marks.parts(decrypted)
        if field.holds_personal
        for spot in field.walk(codec.decode(getattr(stored, part)), stored.stream_id)
        if _is_plaintext(spot)
    ]
