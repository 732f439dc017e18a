"""The stored form of one encrypted value. docs/privacy.md specifies it for other languages."""

import base64
import re
import zlib
from dataclasses import dataclass, field
from typing import Any

from workbench.errors import WorkbenchError

PREFIX = "$wb:enc:"
FORMAT = 1
NONCE_BYTES = 12
IN_JSON = f'"{PREFIX}'.encode()
_FORM = re.compile(r"(\$wb:enc:(\d+):([^:\"]+):([^:\"]+)):([0-9a-f]{8})")


@dataclass(frozen=True)
class Key:
    """One of a subject's encryption keys."""

    id: str  # random, so it tells a subject's generations apart, and one key store's keys from another's
    subject: str
    secret: bytes | None = field(repr=False)  # None once the subject is forgotten
    purpose: str | None = None


def encrypt(key: Key, plaintext: bytes, nonce: bytes) -> str:
    """Encrypt a value's JSON text into its stored form."""
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    assert key.secret
    sealed = nonce + AESGCM(key.secret).encrypt(nonce, plaintext, _bound_to(key))
    text = f"{PREFIX}{FORMAT}:{key.id}:{base64.urlsafe_b64encode(sealed).decode().rstrip('=')}"
    return f"{text}:{_checksum(text)}"


def decrypt(key: Key, text: str) -> bytes | None:
    """Decrypt a stored value. Return None if it was not made with this key."""
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    assert key.secret
    try:
        sealed = base64.urlsafe_b64decode(text.split(":")[-2] + "==")
        return AESGCM(key.secret).decrypt(sealed[:NONCE_BYTES], sealed[NONCE_BYTES:], _bound_to(key))
    except (InvalidTag, ValueError):
        return None


def key_id(text: str) -> str | None:
    """Return a stored value's key id, or None if it is damaged, which the checksum tells from a wrong key store."""
    match = _FORM.fullmatch(text)
    if not match or _checksum(match[1]) != match[5]:
        return None
    if int(match[2]) != FORMAT:
        raise WorkbenchError("Values were encrypted by a later wb. Upgrade upcast-workbench.")
    return match[3]


def is_ciphertext(value: Any) -> bool:
    """Tell whether a value begins like an encrypted one."""
    return isinstance(value, str) and value.startswith(PREFIX)


def may_hold_ciphertext(text: bytes | None) -> bool:
    """Tell whether JSON text may hold an encrypted value, without decoding it."""
    return text is not None and IN_JSON in text


def require_plain(text: bytes) -> None:
    """Raise if JSON text holds an encrypted value. For projects without `keys`."""
    if IN_JSON in text and any(key_id(it[0]) for it in _FORM.finditer(text.decode(errors="replace"))):
        raise WorkbenchError(
            "The store holds encrypted values. Set `keys` in workbench.toml, or WB_KEYS, to read them."
        )


def _bound_to(key: Key) -> bytes:
    return f"{PREFIX}{FORMAT}:{key.id}:{key.subject}".encode()


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"
