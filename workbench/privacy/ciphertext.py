"""The stored form of one encrypted value. docs/forgetting.md specifies it for other languages."""

import re
from binascii import a2b_base64, b2a_base64
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from zlib import crc32

from workbench.errors import WorkbenchError

PREFIX = "$wb:enc:"
FORMAT = 1
NONCE_BYTES = 12
IN_JSON = f'"{PREFIX}'.encode()
_START = f"{PREFIX}{FORMAT}:".encode()
_TO_URL = bytes.maketrans(b"+/", b"-_")
_FROM_URL = bytes.maketrans(b"-_", b"+/")
_ID = re.compile(rb"\$wb:enc:1:([0-9a-f]{32}):")
_FORM = re.compile(r'\$wb:enc:\d+:[^:"]+:[^:"]+:[0-9a-f]{8}')


@dataclass(frozen=True)
class Key:
    """One of a subject's encryption keys."""

    id: str  # random, so it tells a subject's generations apart, and one key store's keys from another's
    subject: str
    secret: bytes | None = field(repr=False)  # None once the subject is forgotten
    purpose: str | None = None

    @cached_property
    def cipher(self) -> tuple[Any, bytes]:
        """The cipher, and the associated data that binds a value to this key's subject."""
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        assert self.secret
        return AESGCM(self.secret), f"{PREFIX}{FORMAT}:{self.id}:{self.subject}".encode()


def encrypt(key: Key, plaintext: bytes, nonce: bytes) -> str:
    """Encrypt a value's JSON text into its stored form."""
    cipher, bound_to = key.cipher
    sealed = b2a_base64(nonce + cipher.encrypt(nonce, plaintext, bound_to)).translate(_TO_URL, b"=\n")
    text = b"%s%s:%s" % (_START, key.id.encode(), sealed)
    return (b"%s:%08x" % (text, crc32(text))).decode()


def parse(text: str) -> tuple[str, bytes] | None:
    """Return a stored value's key id and sealed text, or None if its checksum says that it is damaged."""
    raw = text.encode()
    parts = raw.split(b":")
    if len(parts) != 6 or parts[5] != b"%08x" % crc32(raw[:-9]) or not parts[2].isdigit():
        return None
    if int(parts[2]) != FORMAT:
        raise WorkbenchError("Values were encrypted by a later wb. Upgrade upcast-workbench.")
    return parts[3].decode(), parts[4]


def decrypt(key: Key, sealed: bytes) -> bytes | None:
    """Decrypt a value's sealed text. Return None if it was not made with this key."""
    cipher, bound_to = key.cipher
    try:
        sealed = a2b_base64(sealed.translate(_FROM_URL) + b"==")
        return cipher.decrypt(sealed[:NONCE_BYTES], sealed[NONCE_BYTES:], bound_to)  # type: ignore[no-any-return]
    except Exception:  # InvalidTag, or what is not base64
        return None


def key_ids_in(text: bytes) -> set[str]:
    """Return what looks like the ids of keys in JSON text."""
    return set(map(bytes.decode, set(_ID.findall(text))))


def is_ciphertext(value: Any) -> bool:
    """Tell whether a value begins like an encrypted one."""
    return isinstance(value, str) and value.startswith(PREFIX)


def may_hold_ciphertext(text: bytes | None) -> bool:
    """Tell whether JSON text may hold an encrypted value, without decoding it."""
    return text is not None and IN_JSON in text


def require_plain(text: bytes) -> None:
    """Raise if JSON text holds an encrypted value. For projects without `keys`."""
    if IN_JSON in text and any(map(parse, _FORM.findall(text.decode(errors="replace")))):
        raise WorkbenchError(
            "The store holds encrypted values. Set `keys` in workbench.toml, or WB_KEYS, to read them."
        )
