"""Reading a store in the state that `wb forget` will leave."""

from msgspec.structs import replace

from workbench.events import Row
from workbench.privacy.ciphertext import may_hold_ciphertext
from workbench.privacy.keys import NewKeys
from workbench.privacy.marks import marks_of
from workbench.privacy.plaintext import Erasure, overwritten
from workbench.project import Project
from workbench.replay.reader import Reader, StoredEvent
from workbench.results.findings import Fault
from workbench.stores.source import Source


def at_rest_of(stored: StoredEvent) -> Row:
    """Return an event with its values still encrypted, in its resolved version."""
    return replace(stored.at_rest, version=stored.row.version)


class ReaderAfterwards(Reader):
    """Reads `FORGOTTEN` for the plaintext that `overwriting` covers, and for what the destroyed `keys` encrypt."""

    def __init__(
        self, project: Project, source: Source, overwriting: Erasure | None, keys: NewKeys | None = None
    ) -> None:
        super().__init__(project, source, keys)
        self._overwriting = overwriting
        self._marks = marks_of(project)

    def stored_event(self, raw: Row, needs_type: bool = True) -> StoredEvent:
        return self.as_overwritten(super().stored_event(raw, needs_type))

    def as_overwritten(self, stored: StoredEvent) -> StoredEvent:
        """Return an event without that plaintext. An event that has none, or cannot be read, stays the same object."""
        if self._overwriting is None or stored.fault:
            return stored
        before = at_rest_of(stored)
        try:
            after = overwritten(self._marks, before, self._overwriting)
            if after is before:
                return stored
            is_encrypted = may_hold_ciphertext(after.data) or may_hold_ciphertext(after.metadata)
            row = self.decrypt(after) if is_encrypted else after
        except (Fault, ValueError, RecursionError):  # the search refuses for such an event
            return stored
        return replace(stored, row=row, at_rest=replace(after, version=stored.at_rest.version))
