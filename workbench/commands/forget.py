"""`wb forget`: destroy some subjects' keys and overwrite their plaintext, if nothing else of theirs stays readable."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from workbench.commands.forget_report import Account, Finished, Leftovers
from workbench.commands.gates import Asked
from workbench.commands.hidden_ids import personal_among
from workbench.commands.rebuild_advice import saved_elsewhere
from workbench.commands.rewriting import InPlace, Run, open_to_rewrite
from workbench.erasure.overwriting import Overwriting, arrived_meanwhile
from workbench.erasure.replay_afterwards import breaks_afterwards
from workbench.erasure.residual_data import ResidualData, files_hold
from workbench.erasure.subject_values import PLAINTEXT_IN_EVENTS, SubjectValues
from workbench.erasure.text_search import TextSearch
from workbench.errors import WorkbenchError, without_passwords
from workbench.json_values import codec
from workbench.migration.history import History
from workbench.migration.rehearsal import rehearse
from workbench.migration.strategy import BatchOptions
from workbench.privacy.keys import KeyStore, NewKeys
from workbench.privacy.marks import marks_of
from workbench.privacy.plaintext import Erasure
from workbench.project import Project
from workbench.results.findings import Code, Findings, refuse
from workbench.results.report import Report, Section
from workbench.stores.opening import is_log_file
from workbench.stores.source import Source
from workbench.stores.sql.dialects.registry import connect
from workbench.workers.options import DEFAULT_POOL, PoolOptions

UNKNOWN_SUBJECT = Code(
    "unknown-subject",
    "A subject has never had a key, or with `--overwrite` a marked field either, so there is nothing to forget.",
    "Check the spelling. A subject is a stream's id, or the value of the property that `x-personal` names.",
)
_LOG_FILE = (
    "A log file is never rewritten, so its values cannot be overwritten. Copy it into a database with "
    "`wb copy events.db`, run `wb forget --overwrite --store events.db` with the subjects, and delete the file."
)
_RUN_AGAIN = "The values are forgotten, but deleted content may linger in the files. Run `wb forget` again."
_DEFAULT_BATCHES = BatchOptions()


def forget(
    project: Project,
    subjects: Sequence[str],
    confirm: Callable[[str], None],
    *,
    overwrite: bool = False,
    purpose: str | None = None,
    excepted: Sequence[str] = (),
    dry_run: bool = False,
    reason: str = "",
    batches: BatchOptions = _DEFAULT_BATCHES,
    pool: PoolOptions = DEFAULT_POOL,
) -> Report:
    """Search the store for what would stay readable of some subjects, and forget them all if there is nothing."""
    erasure = Erasure(tuple(dict.fromkeys(subjects)), purpose)
    _check_request(project, erasure, overwrite)
    run = Run(dry_run, reason)
    with _opened(project, run, overwrite) as store:
        forgetting = _Forgetting(project, store, erasure, overwrite, excepted, pool)
        if stopped := forgetting.search() or forgetting.erase(run, confirm, batches):
            return stopped
        files = [] if store.log_file else store.db.files()
    if not overwrite and forgetting.may_linger_in(files):
        with _advising_to_run_again(), connect(str(files[0]), writable=True) as db:
            db.erase_deleted(rebuild=True)
    return forgetting.account.receipt(forgetting.outcome, reason, is_file=bool(files))


def _check_request(project: Project, erasure: Erasure, overwrite: bool) -> None:
    if any(map(codec.first_non_json, erasure.subjects)):
        raise WorkbenchError("SUBJECT is not valid UTF-8.")
    refuse(project.faults())  # a broken schema has no marks, and a broken chain cannot be replayed
    if erasure.purpose is not None:
        marks_of(project).require_purpose(erasure.purpose)
    if project.config.keys and not overwrite:
        return
    if is_log_file(project.config.required_store()):
        raise WorkbenchError(_LOG_FILE)
    if not overwrite:
        raise WorkbenchError(
            "No key store is named, so there is no key to destroy. If the store is encrypted, set `keys` in "
            "workbench.toml, or WB_KEYS. If not, erase the marked values in place, for good:\n"
            f"  {_with_overwrite(project, erasure)}"
        )


def _with_overwrite(project: Project, erasure: Erasure) -> str:
    """Return the command to offer. Errors end up in logs too, so a personal id is left out."""
    words = ["wb", "forget", *erasure.subjects, "--overwrite"]
    if personal_among(project, erasure.subjects):
        words = ["wb", "forget", "SUBJECT...", "--overwrite"]
    if erasure.purpose:
        words += ["--purpose", erasure.purpose]
    if project.config.store_is_other and project.config.store != project.config.usual_store:
        words += ["--store", without_passwords(project.config.required_store())]
    return shlex.join(words)


@contextmanager
def _opened(project: Project, run: Run, overwrite: bool) -> Iterator[Source]:
    if overwrite:
        with open_to_rewrite(project, run) as store:
            yield store
        return
    # A migration that is under way could write the subjects' values again, under a new key.
    with project.open_store() as store, nullcontext() if run.dry_run or store.log_file else store.db.rewrite_lock():
        yield store


@contextmanager
def _advising_to_run_again() -> Iterator[None]:
    try:
        yield
    except WorkbenchError as error:
        error.add_note(_RUN_AGAIN)
        raise


class _Forgetting:
    """One run. A stage that ends the run early, by a refusal or as a dry run, returns the report."""

    _search: ResidualData  # from `search` on

    def __init__(
        self,
        project: Project,
        store: Source,
        erasure: Erasure,
        overwrite: bool,
        excepted: Sequence[str],
        pool: PoolOptions,
    ) -> None:
        self._project = project
        self._erasure = erasure
        self._overwrite = overwrite
        self._excepted = excepted
        self._pool = pool
        self._key_store = KeyStore(project.config) if project.config.keys else None
        self._keys = self._key_store.of_each(erasure.subjects, erasure.purpose) if self._key_store else []
        self._afterwards = NewKeys(destroyed=frozenset(key.id for key in self._keys if key.secret))
        searched = store.as_of_now() if overwrite else store
        self._values = SubjectValues(project, searched, erasure, overwrite, self._afterwards)
        self._store = store.with_layout(self._values.store.layout)  # archived events are overwritten too
        self.account = Account(self._values, self._keys, self._key_store)
        self.outcome = Finished()

    def search(self) -> Report | None:
        """Refuse if anything of theirs would stay readable in the events."""
        self._values.learn(self._pool)
        self._search = ResidualData(self._values, self._excepted)
        self.account.left = Leftovers.of(self._search, self._search.search(self._pool))
        findings = self._values.findings or self._unknown_subjects() or saved_elsewhere(self._project)
        return self._refusal(Section(findings=findings)) if findings else None

    def _unknown_subjects(self) -> Findings:
        known: set[str | None] = {key.subject for key in self._keys}
        if self._overwrite:
            known |= self._values.with_marks
            problem = "No event has a marked field of this subject"
        else:
            assert self._key_store
            self._key_store.require()
            problem = f"{self._key_store.shown} has no key for this subject"
        message = f"{problem} and purpose." if self._erasure.purpose else f"{problem}."
        findings = Findings()
        for subject in self._erasure.subjects:
            if subject not in known:
                findings.add(UNKNOWN_SUBJECT, message, subject=subject)
        return findings

    def _refusal(self, section: Section) -> Report:
        return self.account.refusal(self._search.to_excuse, section)

    def erase(self, run: Run, confirm: Callable[[str], None], batches: BatchOptions) -> Report | None:
        """Try the erasure on their streams, ask, and then overwrite the plaintext and destroy the keys."""
        self._check_reason(run.reason)
        if self._values.needs_overwriting:  # first, since the database may refuse an overwrite
            stopped = self._overwrite_plaintext(run, confirm, batches)
        else:
            stopped = self._try_without_keys(run, confirm)
        if stopped:
            return stopped
        if self._key_store and self._keys:
            self.outcome.destroyed_at = self._key_store.destroy(self._keys)
        if self._overwrite:
            self._finish_overwrites(batches)
        return None

    def _try_without_keys(self, run: Run, confirm: Callable[[str], None]) -> Report | None:
        has_live_keys = bool(self._afterwards.destroyed)
        if has_live_keys and (findings := breaks_afterwards(self._values, self._afterwards, self._pool)):
            return self._refusal(Section(findings=findings))
        if run.dry_run:
            return self.account.dry_run(Section())
        if has_live_keys:
            confirm(self.account.question())
        return None

    def _overwrite_plaintext(self, run: Run, confirm: Callable[[str], None], batches: BatchOptions) -> Report | None:
        rewrite = Overwriting(self._erasure, self._values.streams, self._afterwards)
        with rehearse(self._project, self._values.store, rewrite, self._pool.local) as rehearsal:
            in_place = InPlace("forget", self._store, rehearsal, run, batches)
            in_place.check(Asked(production=False))  # a read model that lags must not keep anyone in the store
            if in_place.said.findings:
                return self._refusal(in_place.said)
            self.account.rows = rehearsal.plan.rows
            self.account.caveats = in_place.said.verdict
            if run.dry_run:
                return self.account.dry_run(in_place.on_privileges())
            in_place.require_privileges()
            confirm(self.account.question())
            try:
                in_place.apply(self.account.for_the_record())
            except BaseException as error:
                return in_place.stopped(error)
        return self._search_again()

    def _check_reason(self, reason: str) -> None:
        if TextSearch(self._values.rare).any_in(reason):
            raise WorkbenchError(
                "--reason holds one of the personal values, and the receipt would keep it. Nothing was erased. "
                "Give a reason without the value, such as the request's number."
            )

    def _search_again(self) -> Report | None:
        """This is the last moment at which the values are known."""
        if self._store.db.triggers(self._store.layout.table):  # one may have copied the old rows
            self.account.left = Leftovers.of(self._search, self._search.other_tables(self._values.store))
        findings = Findings()
        code = PLAINTEXT_IN_EVENTS._replace(fix="Stop what writes them. Mark the field, and run the command again.")
        for row in arrived_meanwhile(self._values):
            findings.add(code, "An event that arrived meanwhile holds their values.", **row.where)
        return self.account.stopped(findings) if findings else None

    def _finish_overwrites(self, batches: BatchOptions) -> None:
        """An overwrite stays running until the old values have left the database's files too."""
        history = History(self._store)
        unfinished = [record for record in history.overwrites() if record.state == "running"]
        with _advising_to_run_again():
            self._store.db.set_lock_timeout(batches.lock_timeout)
            history.drop_leftovers()
            self._store.db.erase_deleted(rebuild=True)
            with self._store.db.transaction():
                for record in unfinished:
                    history.update(record, "done")
        self.outcome.overwrites = unfinished

    def may_linger_in(self, files: list[Path]) -> bool:
        """Tell whether deleted content of the events' files may hold the values. No connection may be open."""
        if not files:
            return False
        # Snapshots that were deleted for this may have held anything. A second run no longer knows the values.
        if self._store.layout.snapshots or not all(key.secret for key in self._keys):
            return True
        return files_hold(files, self._values.values)
