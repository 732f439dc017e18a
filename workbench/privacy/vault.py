"""Crypto-shredding inside an application: encrypt on append, decrypt on read."""

from collections.abc import Iterable, Iterator
from itertools import starmap

from msgspec.structs import replace

from workbench.errors import WorkbenchError
from workbench.events import Event, Row
from workbench.guard.bypass import bypass
from workbench.json_values import codec
from workbench.libraries import needing
from workbench.results.findings import Fault
from workbench.runtime.project import RuntimeProject
from workbench.schemas.fields import UNDECLARED
from workbench.upcasting.runtime import encode_event

with needing("`Vault`", "sqlalchemy", "cryptography", "referencing"):
    from workbench.privacy.ciphertext import PREFIX, is_ciphertext
    from workbench.privacy.keyring import MISPLACED_CIPHERTEXT, Keyring
    from workbench.privacy.keys import KeyStore, NewKeys
    from workbench.privacy.marks import marks_of


class Vault:
    """Keeps no key between calls, so `wb forget` takes effect at once. Threads may share one."""

    def __init__(self, project: RuntimeProject, *, create: bool = False) -> None:
        """A missing key store is an error unless `create` is given, or a mistyped path would begin a second one."""
        self._project = project
        self._marks = marks_of(project)
        self._keys = KeyStore(project.config)
        if create:
            self._keys.create()
        self._keys.require()

    def encrypt(self, event: Event) -> Event:
        """Return the event as it is to be stored. A new subject's key is committed before this returns."""
        if not self._project.catalog.versions(event.type):
            raise WorkbenchError(f"{event.type} has no schema, so nothing says which of its fields to encrypt.")
        row = self._row_of(event)
        # Under another version's marks, values would stay in the clear.
        self._project.executor.node(row.type, row.version).admit(row)
        if any(is_ciphertext(spot.value) for spot in UNDECLARED.walk([event.data, event.metadata])):
            raise Fault(MISPLACED_CIPHERTEXT, f"A {row.kind} is already encrypted, or has text that begins {PREFIX}")
        with bypass():
            new_keys = NewKeys()
        keyring = Keyring(self._marks, self._keys, new_keys)
        row = keyring.encrypt(row)
        if keyring.new_subjects:
            self._keys.add(starmap(new_keys.of, keyring.new_subjects))
        return _with_content(event, row, codec.decode)

    def decrypt(self, events: Iterable[Event]) -> Iterator[Event]:
        """Decrypt stored events, lazily, with `FORGOTTEN` for each value whose key is destroyed."""
        keyring = Keyring(self._marks, self._keys)
        for event in events:
            row = self._row_of(event)
            try:
                yield _with_content(event, keyring.decrypt(row), codec.decode_with_forgotten)
            except Fault as fault:
                fault.row = row
                raise

    def forget(self, subject: str, purpose: str | None = None) -> list[str]:
        """Destroy a subject's keys, or those for one purpose, and return their ids. It does not search the store.

        Raises while a migration's saved originals may hold plaintext.
        """
        if purpose is not None:
            self._marks.require_purpose(purpose)
        self._require_pruned()
        keys = self._keys.of(str(subject), purpose)
        if purpose and not keys and self._has_general_key(str(subject)):
            raise WorkbenchError(
                f"This subject has no key for '{purpose}', so the subject's general key may encrypt those values. "
                "`wb forget --purpose` checks whether it does."
            )
        if keys:
            self._keys.destroy(keys)
        return [key.id for key in keys if key.secret]

    def _has_general_key(self, subject: str) -> bool:
        return any(key.secret and key.purpose is None for key in self._keys.of(subject))

    def _require_pruned(self) -> None:
        """The key store knows this, so the application needs no access to the events."""
        if stores := self._keys.unpruned():
            raise WorkbenchError(
                f"The originals that a migration saved of {', '.join(stores)} may hold this subject's values "
                "unencrypted, so no key was destroyed. Run `wb prune` there, with this key store. "
                "If that store is gone, delete its row from the key store's table wb_keys_unpruned."
            )

    def _row_of(self, event: Event) -> Row:
        return encode_event(self._project.executor, replace(event, stream_id=str(event.stream_id)))[0]


def _with_content(event: Event, row: Row, decode: codec.Decode) -> Event:
    return replace(event, data=decode(row.data), metadata=row.metadata and decode(row.metadata))
