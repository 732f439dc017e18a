"""Payloads that are stored compressed, encrypted, or both."""

import base64
import os
import zlib
from dataclasses import dataclass, field
from typing import Protocol

from workbench.errors import WorkbenchError
from workbench.json_values.codec import MAX_PAYLOAD_BYTES
from workbench.results.findings import Code, Fault

ENCRYPTED_PAYLOAD = Code(
    "encrypted-payload",
    "Payloads are encrypted, and there is no key for them, or the key does not open them.",
    "Set CIPHER_KEY in the environment, as for the application. For a cipher or compressor of your own, set `app` too.",
)
KEY_VARIABLE = "CIPHER_KEY"


class Cipher(Protocol):
    """An application's cipher."""

    def encrypt(self, plaintext: bytes, /) -> bytes: ...
    def decrypt(self, ciphertext: bytes, /) -> bytes: ...


class Compressor(Protocol):
    """An application's compressor."""

    def compress(self, data: bytes, /) -> bytes: ...
    def decompress(self, data: bytes, /) -> bytes: ...


@dataclass(frozen=True)
class Packing:
    """A store's cipher and compressor. Without a compressor, zlib is still told by its header."""

    cipher: Cipher | None = field(default=None, repr=False)
    compressor: Compressor | None = None

    @classmethod
    def from_environment(cls) -> "Packing":
        """Take the cipher's key from the variable that the application uses."""
        key = os.environ.get(KEY_VARIABLE)
        return cls(_AesGcm(key) if key else None)

    def unpack(self, data: bytes, encrypted: bool = False) -> bytes:
        """Decrypt and decompress a payload, of a store known to be `encrypted` or not. Raises `Fault` or ValueError."""
        try:
            data = self.cipher.decrypt(data) if self.cipher else data
        except Exception:
            raise Fault(
                ENCRYPTED_PAYLOAD, "The key does not open a payload: it is wrong, or the row is damaged."
            ) from None
        try:
            if self.compressor:
                return self.compressor.decompress(data)
            if self.cipher or not encrypted:
                return inflate(data) if data.startswith(b"x") else data
        except Exception:
            if self.cipher or not encrypted:
                raise ValueError("cannot be decompressed") from None
        raise Fault(ENCRYPTED_PAYLOAD, f"The payloads are encrypted, and {KEY_VARIABLE} is not set.")

    def pack(self, data: bytes, like: bytes) -> bytes:
        """Compress and encrypt a payload as another stored one is."""
        if self.compressor:
            data = self.compressor.compress(data)
        elif (self.cipher.decrypt(like) if self.cipher else like).startswith(b"x"):
            data = zlib.compress(data)
        return self.cipher.encrypt(data) if self.cipher else data


def looks_encrypted(data: bytes) -> bool:
    """Tell whether a payload is neither text nor zlib."""
    for read in (bytes.decode, inflate):
        try:
            read(data)
        except ValueError:
            continue
        return False
    return True


def inflate(data: bytes) -> bytes:
    """Decompress zlib or gzip. Raises ValueError if that fails."""
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
    try:
        text = inflater.decompress(data, MAX_PAYLOAD_BYTES + 1)  # one more, so that the chain sees it is too large
    except zlib.error:
        raise ValueError("damaged") from None
    if (not inflater.eof or inflater.unused_data[:1] == b"\x1f") and len(text) <= MAX_PAYLOAD_BYTES:
        raise ValueError("cut short")
    return text


class _AesGcm:
    """The form of the `eventsourcing` library's ciphers: a nonce of 12 bytes, a tag of 16, and the ciphertext."""

    def __init__(self, key: str) -> None:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        try:
            self._aes = AESGCM(base64.b64decode(key))
        except ValueError:
            raise WorkbenchError(f"{KEY_VARIABLE} must be 16, 24 or 32 bytes in base64.") from None

    def encrypt(self, plaintext: bytes) -> bytes:
        nonce = os.urandom(12)
        sealed = self._aes.encrypt(nonce, plaintext, None)
        return nonce + sealed[-16:] + sealed[:-16]

    def decrypt(self, ciphertext: bytes) -> bytes:
        return self._aes.decrypt(ciphertext[:12], ciphertext[28:] + ciphertext[12:28], None)
