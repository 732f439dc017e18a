"""Encrypting and decrypting the marked fields of rows."""

import os
from contextlib import suppress
from functools import lru_cache

from msgspec.structs import replace

from workbench.events import BY_SHAPE, Row
from workbench.guard.bypass import bypass
from workbench.json_values import codec
from workbench.json_values.codec import FORGOTTEN_JSON
from workbench.json_values.paths import get
from workbench.privacy import ciphertext
from workbench.privacy.ciphertext import IN_JSON, NONCE_BYTES, PREFIX, Key, is_ciphertext, may_hold_ciphertext
from workbench.privacy.keys import KeyStore, NewKeys, Owner
from workbench.privacy.marks import Marks, marks_of
from workbench.privacy.plaintext import is_plaintext, marked_plaintext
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
_KEY_ID = slice(2, 34)  # of a stored value, after its prefix
_SEALED = slice(35, -9)
_FORGOTTEN_TEXT = codec.encode(FORGOTTEN_JSON)
_KEYS_CACHED = 10_000
_DOLLAR = ord("$")  # one byte is found ten times as fast as several


class Keyring:
    """Remembers the keys that it has read, so use one for one job. It never writes the key store."""

    def __init__(self, marks: Marks, store: KeyStore, new_keys: NewKeys | None = None) -> None:
        self.marks, self.new_keys = marks, new_keys
        self.new_subjects: set[Owner] = set()  # whose `new_keys` must be stored before what was encrypted is
        self._nonces: list[bytes] = []
        self._misfiled: list[tuple[Spot, Key]] = []
        self._store, self._by_id = store, dict[str, Key]()
        self._keys_of, self._key_for = lru_cache(_KEYS_CACHED)(store.of), lru_cache(_KEYS_CACHED)(self._find_or_derive)
        self._derived = lru_cache(_KEYS_CACHED)(new_keys.of) if new_keys else None

    @classmethod
    def of(cls, project: Project, new_keys: NewKeys | None = None) -> "Keyring":
        """Return a keyring for a project's marks and key store."""
        return cls(marks_of(project), KeyStore(project.config), new_keys)

    def prefetch(self, ids: set[str]) -> None:
        """Read many keys in one go. One that is missing is an error only when it is needed."""
        if len(self._by_id) > _KEYS_CACHED:
            self._by_id.clear()
        self._by_id |= {key.id: key for key in self._store.find_many(list(ids - self._by_id.keys()))}

    def _find(self, id: str, spot: Spot) -> Key:
        if self._derived and spot.subject is not None and (new := self._derived(spot.subject, spot.purpose)).id == id:
            return new
        self.prefetch({id})
        return self._by_id.get(id) or self._store.find(id)

    def decrypt(self, row: Row) -> Row:
        """Return a row with its personal values in the clear, or FORGOTTEN. Raises `Fault` for a damaged one."""
        data, metadata, self._misfiled = row.data, row.metadata, []
        if may_hold_ciphertext(data) and row.version != BY_SHAPE:
            data = self._decrypted(row, data, self.marks.payload(row))
        elif may_hold_ciphertext(data):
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

    def decrypt_for_search(self, row: Row) -> Row:
        """Like `decrypt`, but several times as fast, since it does not ask whether each value lies where it belongs."""
        data = self._opened(row.data)
        metadata = row.metadata and self._opened(row.metadata)
        if data is None or (row.metadata and metadata is None):
            return self.decrypt(row)
        return replace(row, data=data, metadata=metadata)

    def _opened(self, text: bytes) -> bytes | None:
        """Return None if any value is damaged, or its key has not been fetched."""
        while _DOLLAR in text and len(pieces := text.split(IN_JSON)) > 1:  # one subject's value may hold another's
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
        while _DOLLAR in text and len(pieces := text.split(IN_JSON)) > 1:  # one subject's value may hold another's
            document = codec.decode_quickly(text)
            spots = [it for it in field.walk(document, row.stream_id, "whole") if is_ciphertext(it.value)]
            parts = [it.partition(b'"') for it in pieces[1:]]
            if [it.value[len(PREFIX) :].encode() for it in spots] == [it[0] for it in parts]:
                # Each is where a mark expects it, and is spelt as we spell it. So it can be replaced in the text.
                clear = [self._plaintext(row, spot) + it[2] for spot, it in zip(spots, parts, strict=True)]
                text = b"".join([pieces[0], *clear])
            elif any(is_ciphertext(it.value) for it in field.walk(document)):
                document = field.rewrite(
                    codec.decode(text),
                    lambda it: codec.decode(self._plaintext(row, it)) if is_ciphertext(it.value) else it.value,
                    row.stream_id,
                )
                text = codec.encode(document)
            else:
                break
        return text

    def _plaintext(self, row: Row, spot: Spot) -> bytes:
        code, problem = ALTERED_CIPHERTEXT, "was altered after it was encrypted"
        id, sealed = ciphertext.parse(spot.value) or ("", b"")
        if id and (key := self._by_id.get(id) or self._find(id, spot)).subject != spot.subject:
            code = MISPLACED_CIPHERTEXT
            problem = "was encrypted for another subject" if spot.personal else "is encrypted, but not marked"
        elif id and (key.secret is None or (self.new_keys and key.id in self.new_keys.destroyed)):
            return codec.encode(FORGOTTEN_JSON)
        elif id and (plaintext := ciphertext.decrypt(key, sealed)):
            if spot.field.inner_purposes and (hidden := _other_purpose(spot.field, plaintext, key)):
                self._misfiled.append((replace(spot, purpose=hidden), key))
            elif key.purpose != spot.purpose:
                self._misfiled.append((spot, key))
            return plaintext
        raise Fault(code, f"'{spot.name}' of a stored {row.kind} {problem}.")

    def encrypt(self, row: Row) -> Row:
        """Encrypt the personal values of a decrypted row."""
        changed: dict[str, bytes] = {}
        for part, field in self.marks.parts(row):
            if field.holds_personal:
                document = codec.decode(getattr(row, part))
                # Innermost first, so that a value goes into the one around it already encrypted.
                spots = list(filter(is_plaintext, reversed(field.walk(document, row.stream_id, "whole"))))
                for spot in spots:
                    if spot.path:
                        get(document, spot.path[:-1])[spot.path[-1]] = self._ciphertext(row, spot)
                    else:
                        document = self._ciphertext(row, spot)
                changed |= {part: codec.encode(document)} if spots else {}
        return replace(row, **changed) if changed else row

    def _ciphertext(self, row: Row, spot: Spot) -> str:
        if spot.subject is None:
            raise Fault(NO_SUBJECT, f"A {row.kind} does not say whose '{spot.name}' it holds.")
        if not self._nonces:
            with bypass():  # a replay pins chance, and a nonce must never repeat
                drawn = os.urandom(64 * NONCE_BYTES)
            self._nonces = [drawn[at : at + NONCE_BYTES] for at in range(0, len(drawn), NONCE_BYTES)]
        return ciphertext.encrypt(
            self._key_for(spot.subject, spot.purpose), codec.encode(spot.value), self._nonces.pop()
        )

    def _find_or_derive(self, subject: str, purpose: str | None) -> Key:
        if key := next((key for key in self._keys_of(subject) if key.secret and key.purpose == purpose), None):
            return key
        assert self.new_keys
        self.new_subjects.add((subject, purpose))
        return self.new_keys.of(subject, purpose)


def _other_purpose(field: Field, plaintext: bytes, key: Key) -> str | None:
    """Find a value inside a decrypted one that needs the key of another purpose."""
    inner = (it for it in field.walk(codec.decode(plaintext)) if it.path and it.whole and not is_ciphertext(it.value))
    return next((it.purpose for it in inner if it.purpose and it.purpose != key.purpose), None)


def plaintext_in(marks: Marks, stored: Row, decrypted: Row) -> list[Spot]:
    """List the personal values that a row holds in the clear."""
    return [spot for _, spot in marked_plaintext(marks, replace(stored, version=decrypted.version))]
