"""Encrypting and decrypting the marked fields of rows."""

import os
from contextlib import suppress
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from workbench.events import BY_SHAPE, Row
from workbench.guard.bypass import bypass
from workbench.json_values import codec
from workbench.json_values.codec import FORGOTTEN_JSON
from workbench.privacy import ciphertext
from workbench.privacy.ciphertext import IN_JSON, NONCE_BYTES, PREFIX, Key, is_ciphertext, may_hold_ciphertext
from workbench.privacy.keys import KeyStore, NewKeys, Owner
from workbench.privacy.marked_values import decode_for_editing, marked_values, set_in_place
from workbench.privacy.marks import Marks, marks_of
from workbench.privacy.plaintext import is_plaintext
from workbench.project import Project
from workbench.results.findings import Code, Fault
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
_AFTER_PREFIX = slice(len(PREFIX), None)
_KEY_ID = slice(2, 34)  # of a stored value, after its prefix
_SEALED = slice(35, -9)
_FORGOTTEN_TEXT = codec.encode(FORGOTTEN_JSON)
_KEYS_CACHED = 10_000
_NONCES_DRAWN = 64  # at a time
_DOLLAR = ord("$")  # one byte is found ten times as fast as several


class Keyring:
    """Encrypts and decrypts rows, and never writes the key store. Keys are cached, so use a keyring for one job."""

    def __init__(self, marks: Marks, store: KeyStore, new_keys: NewKeys | None = None) -> None:
        self.marks = marks
        self.new_keys = new_keys
        self.new_subjects: set[Owner] = set()  # whose `new_keys` must be stored before what was encrypted is
        self._nonces: list[bytes] = []
        self._misfiled: list[tuple[Spot, Key]] = []
        self._store = store
        self._by_id: dict[str, Key] = {}
        self._keys_of = lru_cache(_KEYS_CACHED)(store.of)
        self._key_for = lru_cache(_KEYS_CACHED)(self._find_or_derive)
        self._derived = lru_cache(_KEYS_CACHED)(new_keys.of) if new_keys else None

    @classmethod
    def of(cls, project: Project, new_keys: NewKeys | None = None) -> "Keyring":
        """Return a keyring for a project's marks and key store."""
        return cls(marks_of(project), KeyStore(project.config), new_keys)

    def prefetch(self, ids: set[str]) -> None:
        """Read many keys in one go. One that is missing is an error only when it is needed."""
        if len(self._by_id) > _KEYS_CACHED:
            self._by_id.clear()
        missing = [id for id in ids if id not in self._by_id]
        self._by_id |= {key.id: key for key in self._store.find_many(missing)}

    def _find(self, id: str, spot: Spot) -> Key:
        """Return a key that has not been fetched: a rehearsal's new key, or else the key store's."""
        if self._derived and spot.subject is not None:
            new = self._derived(spot.subject, spot.purpose)
            if new.id == id:
                return new
        self.prefetch({id})
        return self._by_id.get(id) or self._store.find(id)

    def decrypt(self, row: Row) -> Row:
        """Return a row with its personal values in the clear, or FORGOTTEN. Raises `Fault` for a damaged value."""
        self._misfiled = []
        data = row.data
        if row.version != BY_SHAPE:
            data = self._decrypted(row, data, self.marks.payload(row))
        elif may_hold_ciphertext(data):
            data = self._decrypted_without_version(row)
        metadata = row.metadata and self._decrypted(row, row.metadata, self.marks.metadata)
        return replace(row, data=data, metadata=metadata)

    def _decrypted_without_version(self, row: Row) -> bytes:
        """Decrypt a payload by the marks of the newest version under which no value is misplaced."""
        newest_first = [self.marks.of(kind) for kind in reversed(self.marks.kinds(row))]
        *newer, oldest = newest_first or [self.marks.of()]
        for field in newer:
            with suppress(Fault):
                return self._decrypted(row, row.data, field)
        return self._decrypted(row, row.data, oldest)

    def decrypt_for_search(self, row: Row) -> Row:
        """Like `decrypt`, but faster: the place of a value is not checked against the marks."""
        data = self._opened(row.data)
        metadata = row.metadata and self._opened(row.metadata)
        if data is None or (row.metadata and metadata is None):
            return self.decrypt(row)
        return replace(row, data=data, metadata=metadata)

    def _opened(self, text: bytes) -> bytes | None:
        """Return None if any value is damaged, or its key has not been fetched."""
        while _DOLLAR in text and IN_JSON in text:  # one subject's value may hold another's
            pieces = text.split(IN_JSON)
            parts = [pieces[0]]
            for piece in pieces[1:]:
                value, _, rest = piece.partition(b'"')
                key = self._by_id.get(value[_KEY_ID].decode(errors="replace"))
                if key is None:
                    return None
                plaintext = ciphertext.decrypt(key, value[_SEALED]) if key.secret else _FORGOTTEN_TEXT
                if plaintext is None:
                    return None
                parts += plaintext, rest
            text = b"".join(parts)
        return text

    def misfiled(self, row: Row) -> list[tuple[Spot, Key]]:
        """List a stored row's values whose keys are for another purpose than their marks name, with those keys."""
        self.decrypt(row)
        return self._misfiled

    def _decrypted(self, row: Row, text: bytes, field: Field) -> bytes:
        while _DOLLAR in text and IN_JSON in text:  # one subject's value may hold another's
            document = codec.decode_quickly(text)
            spots = [spot for spot in marked_values(field, document, row.stream_id) if is_ciphertext(spot.value)]
            if around := _text_around(text, spots):
                parts = [around[0]]
                for number, spot in enumerate(spots, 1):
                    parts += self._plaintext(row, spot), around[number]
                text = b"".join(parts)
            elif any(is_ciphertext(spot.value) for spot in field.walk(document)):
                text = self._decrypted_anywhere(row, text, field)
            else:
                break
        return text

    def _decrypted_anywhere(self, row: Row, text: bytes, field: Field) -> bytes:
        """Decrypt the slow way, which also meets values that no mark expects, or that are spelt with escapes."""

        def in_the_clear(spot: Spot) -> Any:
            return codec.decode(self._plaintext(row, spot)) if is_ciphertext(spot.value) else spot.value

        return codec.encode(field.rewrite(codec.decode(text), in_the_clear, row.stream_id))

    def _plaintext(self, row: Row, spot: Spot) -> bytes:
        """Decrypt one value to JSON text."""
        id, sealed = ciphertext.parse(spot.value) or ("", b"")
        if not id:
            raise _altered(row, spot)

        key = self._by_id.get(id) or self._find(id, spot)
        if key.subject != spot.subject:
            raise _misplaced(row, spot)
        if key.secret is None or (self.new_keys and id in self.new_keys.destroyed):
            return _FORGOTTEN_TEXT

        plaintext = ciphertext.decrypt(key, sealed)
        if not plaintext:
            raise _altered(row, spot)
        if spot.field.inner_purposes or key.purpose != spot.purpose:
            self._note_if_misfiled(spot, plaintext, key)
        return plaintext

    def _note_if_misfiled(self, spot: Spot, plaintext: bytes, key: Key) -> None:
        if spot.field.inner_purposes and (hidden := _other_purpose(spot.field, plaintext, key)):
            self._misfiled.append((replace(spot, purpose=hidden), key))
        elif key.purpose != spot.purpose:
            self._misfiled.append((spot, key))

    def encrypt(self, row: Row) -> Row:
        """Encrypt the personal values of a decrypted row."""
        data = self._encrypted(row, row.data, self.marks.payload(row))
        metadata = row.metadata and self._encrypted(row, row.metadata, self.marks.metadata)
        if data is row.data and metadata is row.metadata:
            return row
        return replace(row, data=data, metadata=metadata)

    def _encrypted(self, row: Row, text: bytes, field: Field) -> bytes:
        """Return the text itself if it holds nothing to encrypt."""
        if not field.holds_personal:
            return text
        document = decode_for_editing(text)
        spots = list(filter(is_plaintext, marked_values(field, document, row.stream_id)))
        # Innermost first, so that a value is already encrypted when the value around it is.
        for spot in reversed(spots):
            document = set_in_place(document, spot.path, self._ciphertext(row, spot))
        return codec.encode(document) if spots else text

    def _ciphertext(self, row: Row, spot: Spot) -> str:
        if spot.subject is None:
            raise Fault(NO_SUBJECT, f"A {row.kind} does not say whose '{spot.name}' it holds.")
        if not self._nonces:
            self._nonces = _fresh_nonces()
        key = self._key_for(spot.subject, spot.purpose)
        return ciphertext.encrypt(key, codec.encode(spot.value), self._nonces.pop())

    def _find_or_derive(self, subject: str, purpose: str | None) -> Key:
        for key in self._keys_of(subject):
            if key.secret and key.purpose == purpose:
                return key
        assert self.new_keys
        self.new_subjects.add((subject, purpose))
        return self.new_keys.of(subject, purpose)


def _fresh_nonces() -> list[bytes]:
    with bypass():  # a replay pins chance, and a nonce must never repeat
        drawn = os.urandom(_NONCES_DRAWN * NONCE_BYTES)
    return [drawn[at : at + NONCE_BYTES] for at in range(0, len(drawn), NONCE_BYTES)]


def _text_around(text: bytes, spots: list[Spot]) -> list[bytes] | None:
    """Return the JSON text before, between and after some encrypted values.

    Returns None unless the text holds exactly these values, in this order and without escapes.
    """
    pieces = text.split(IN_JSON)
    if len(pieces) != len(spots) + 1:
        return None
    for number, spot in enumerate(spots, 1):
        stored, _, pieces[number] = pieces[number].partition(b'"')
        if stored != spot.value[_AFTER_PREFIX].encode():
            return None
    return pieces


def _other_purpose(field: Field, plaintext: bytes, key: Key) -> str | None:
    """Find a value inside a decrypted value that needs the key of another purpose. Return that purpose."""
    for spot in field.walk(codec.decode(plaintext)):
        is_inner_plaintext = spot.path and spot.whole and not is_ciphertext(spot.value)
        if is_inner_plaintext and spot.purpose and spot.purpose != key.purpose:
            return spot.purpose
    return None


def _altered(row: Row, spot: Spot) -> Fault:
    return Fault(ALTERED_CIPHERTEXT, f"'{spot.name}' of a stored {row.kind} was altered after it was encrypted.")


def _misplaced(row: Row, spot: Spot) -> Fault:
    problem = "was encrypted for another subject" if spot.personal else "is encrypted, but not marked"
    return Fault(MISPLACED_CIPHERTEXT, f"'{spot.name}' of a stored {row.kind} {problem}.")
