"""Keeping the saved originals from bringing back what the key store has forgotten.

A rollback asks the key store. An application may not reach the events, so the key store is told about the originals.
"""

from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from workbench.config import Config
from workbench.errors import WorkbenchError
from workbench.events import Row
from workbench.guard.entry import guarded_import
from workbench.migration.history import History, Record
from workbench.migration.undo import Undo
from workbench.privacy.ciphertext import key_ids_in
from workbench.privacy.keys import KeyStore, Owner
from workbench.privacy.marks import marks_of
from workbench.privacy.plaintext import all_plaintext_in
from workbench.project import Project
from workbench.replay.reader import Reader
from workbench.results.findings import Code, Fault, Findings
from workbench.schemas.catalog import Catalog
from workbench.stores.source import Source

RESTORES_FORGOTTEN = Code(
    "restores-forgotten",
    "A rollback would put personal values back whose subject the key store records as forgotten.",
    "Run `wb prune`, which deletes those originals. To get an older version back, use `wb migrate --down`.",
)
_KEY_STORE_NEEDED = (
    "Migration {number} encrypted personal values, and only the key store can say whether a subject was forgotten "
    "since. Name it as `keys` in workbench.toml, or as WB_KEYS. If it is lost, create an empty one with "
    "`Vault(project, create=True)`. Nothing was changed."
)


class _Exposure(NamedTuple):
    """What an original row keeps readable without a certain key."""

    row: Row
    key_ids: set[str]  # the keys that the migration has put its values under
    owners: set[Owner]  # whose marked values it holds in the clear


def restoring_forgotten(project: Project, store: Source, record: Record) -> Findings:
    """Find the originals of a migration that hold values of a forgotten subject."""
    findings = Findings()
    keys = KeyStore(project.config) if project.config.keys else None
    if keys is None or not keys.exists():
        _require_nothing_encrypted(project, store, record)
        return findings

    destroyed = keys.destroyed()
    if not destroyed:
        return findings
    ids = {key.id for key in destroyed}
    owners = keys.without_live_key({(key.subject, key.purpose) for key in destroyed})
    for exposure in _exposures(project, store, record, _has_marks(project)):
        if exposure.key_ids & ids or exposure.owners & owners:
            message = "An original row holds personal values of a subject who was forgotten."
            findings.add(RESTORES_FORGOTTEN, message, **exposure.row.where)
    return findings


def _has_marks(project: Project) -> bool:
    """A rollback must also work when the project is broken. It then goes by the keys' ids alone."""
    try:
        with guarded_import(project.config):  # models are the user's code
            return marks_of(project).any_personal
    except (WorkbenchError, Fault):
        return False


def _require_nothing_encrypted(project: Project, store: Source, record: Record) -> None:
    if any(earlier.encrypts for earlier in History(store).records()) or record.details.get("with_keys"):
        with closing(_exposures(project, store, record, by_marks=False)) as exposures:
            if any(exposures):
                raise WorkbenchError(_KEY_STORE_NEEDED.format(number=record.number))


def _exposures(project: Project, store: Source, record: Record, by_marks: bool) -> Generator[_Exposure, None, None]:
    reader = Reader(project, store, catalog=None if by_marks else Catalog({}))
    with closing(Undo(store, record).originals_and_written()) as pairs:
        for raw, written in pairs:
            original = reader.at_rest(raw)
            key_ids = {id for row in written for id in _key_ids(reader.at_rest(row))} - _key_ids(original)
            owners = _owners_of_plaintext(project, original) if by_marks else set()
            if key_ids or owners:
                yield _Exposure(raw, key_ids, owners)


def _key_ids(row: Row) -> set[str]:
    return key_ids_in(row.data + (row.metadata or b""))


def _owners_of_plaintext(project: Project, row: Row) -> set[Owner]:
    try:
        found = all_plaintext_in(marks_of(project), row)
    except (ValueError, RecursionError):  # what is not JSON has no marks
        return set()
    return {(spot.subject, spot.purpose) for _, spot in found if spot.subject is not None}


class OriginalsNotice:
    """The key store's note that one event table's saved originals may hold plaintext. `Vault.forget` heeds it."""

    def __init__(self, config: Config, history: History) -> None:
        self._keys = KeyStore(config) if config.keys else None
        self._history = history
        self._name = f"{history.event_table} in {_portable(history.db.shown, config.root)}"

    def post(self, create: bool) -> None:
        """Leave the note, before any original is saved. With `create`, a missing key store is made."""
        if self._keys and create:
            self._keys.create()
        if self._keys and self._keys.exists():
            self._keys.note_unpruned(self._name)

    def withdraw(self) -> None:
        """Remove the note, once the originals are gone."""
        if self._keys and self._is_posted():
            self._keys.note_pruned(self._name)

    def withdraw_if_all_gone(self) -> None:
        """Remove the note if a rollback has left no originals. If that fails, the note stays until `wb prune`."""
        with suppress(WorkbenchError):
            if not (self._history.with_originals() or self._history.keeps_rebuilt_rows()):
                self.withdraw()

    def withdraw_if_needless(self, project: Project, store: Source) -> None:
        """Remove the note if no original holds plaintext. If that fails, the note stays until `wb prune`."""
        with suppress(WorkbenchError):
            if self._is_posted() and not any(_saves_plaintext(project, store)):
                self.withdraw()

    def _is_posted(self) -> bool:
        return self._keys is not None and self._name in self._keys.unpruned()


def _saves_plaintext(project: Project, store: Source) -> Iterator[bool]:
    yield History(store).keeps_rebuilt_rows()  # a read model's rows have no marks to go by
    for record in History(store).with_originals():
        with closing(_exposures(project, store, record, by_marks=True)) as exposures:
            found = any(exposures)
        yield found


def _portable(location: str, root: Path) -> str:
    """A file is the same store when the project's folder has moved."""
    with suppress(ValueError):
        return Path(location).relative_to(root).as_posix()
    return location
