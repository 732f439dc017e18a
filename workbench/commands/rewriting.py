"""What follows a rehearsal in a rewrite in place: the gates, the preflight, the question and the writing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from workbench.commands.accounting import refused
from workbench.commands.gates import Asked, judge
from workbench.commands.preflight import listing, preflight_section
from workbench.commands.preview import preview
from workbench.errors import WorkbenchError
from workbench.migration.applying import ReadBackDiffers, apply_and_read_back
from workbench.migration.export import export_map
from workbench.migration.forgotten import OriginalsNotice
from workbench.migration.history import Author, Record
from workbench.migration.preflight.checks import check_plan, missing_privileges
from workbench.migration.preflight.unlisted_columns import other_tables
from workbench.migration.rehearsal import Rehearsal
from workbench.migration.renumbering import strategy_for
from workbench.migration.strategy import BatchOptions, Strategy
from workbench.migration.without_originals import WithoutOriginals
from workbench.project import Project
from workbench.results.findings import Fault, Findings, counted
from workbench.results.report import Report, Section, Verdict, joined
from workbench.stores.opening import NOT_IN_PLACE, is_log_file
from workbench.stores.source import Source
from workbench.stores.sql.database import Busy

_UNCHANGED = "Nothing was changed."
_HALF_DONE = "The store is readable. Run the command again to finish, or `wb rollback` to undo what was done."
_OVERWRITTEN = "The values are overwritten. Run the command again to finish."
_ONE_TRANSACTION = "Nothing is half done, since this is one transaction. Run the command again once the cause is gone."


class Run(msgspec.Struct, frozen=True):
    """The options that every rewrite in place has."""

    dry_run: bool = False
    reason: str = ""
    map_file: Path | None = None
    show_values: bool = False


@contextmanager
def open_to_rewrite(project: Project, run: Run) -> Iterator[Source]:
    """Open the store. Unless this is a dry run, no other `wb` can rewrite it until the block ends."""
    if run.dry_run and run.map_file:
        raise WorkbenchError("--map cannot be used with --dry-run. Only the real run assigns the new numbers.")
    if is_log_file(project.config.required_store()):
        raise WorkbenchError(NOT_IN_PLACE)
    with project.open_store(writable=not run.dry_run) as store:
        store.db.release()  # a long rehearsal must not hold up the server's own upkeep
        with nullcontext() if run.dry_run else store.db.rewrite_lock():
            yield store


def _strategy_of(rehearsal: Rehearsal) -> type[Strategy]:
    return strategy_for(rehearsal.plan.renumbers) if rehearsal.rewrite.saves_originals else WithoutOriginals


class InPlace:
    """A rehearsed rewrite on its way into the live table. `said` grows with each stage."""

    def __init__(self, command: str, store: Source, rehearsal: Rehearsal, run: Run, batches: BatchOptions) -> None:
        self.command = command
        self.store = store
        self.rehearsal = rehearsal
        self.plan = rehearsal.plan
        self.run = run
        self.said = Section()
        batches = replace(batches, offline=batches.offline or run.dry_run)
        author = Author.here(rehearsal.project.config.root, run.reason)
        self.strategy = _strategy_of(rehearsal)(store, batches, author)
        self._missing_privileges: list[str] = []

    def add(self, *sections: Section) -> None:
        """Add what a stage has to say."""
        self.said = joined(self.said, *sections)

    @property
    def has_work(self) -> bool:
        """Whether anything would be written."""
        return bool(self.plan.rows or self.plan.snapshots.counts)

    @property
    def extent(self) -> str:
        """What would be written, as in "12 rows and 1 snapshot"."""
        rows = counted(self.plan.rows, "row")
        snapshots = self.plan.snapshots.counts.total()
        return f"{rows} and {counted(snapshots, 'snapshot')}" if snapshots else rows

    def check(self, asked: Asked) -> None:
        """Take the rehearsal through the gates, and then through the preflight."""
        self.add(judge(self.rehearsal, asked))
        if self.said.findings or not self.has_work:
            return
        found = check_plan(self.rehearsal, self.strategy.options.offline)
        self.add(preflight_section(self.store, found))
        if self.run.dry_run:
            self.add(Section(tables=[listing(self.store)]))
        if not found.faults:
            self.add(preview(self.rehearsal, self.run.dry_run))
            self._missing_privileges = missing_privileges(self.store, found.writes, self.plan.renumbers)

    def report(self, headline: str) -> Report:
        """Return a report whose verdict begins with a sentence, and goes on with what each stage has checked."""
        return Report.of(self.command, Verdict(headline, self.said.verdict), self.said)

    def refusal(self) -> Report:
        """Return the report for findings that have stopped it."""
        return Report.of(self.command, refused(self.said.findings, _UNCHANGED), self.said)

    def dry_run_report(self, headline: str, *sections: Section) -> Report:
        """Return the report of a dry run that has passed."""
        self.add(*sections)
        self.add(self.on_privileges())
        return self.report(headline)

    def on_privileges(self) -> Section:
        """Warn, in a dry run, of what the role lacks."""
        if missing := ", ".join(self._missing_privileges):
            return Section(warnings=[f"The real run needs {missing}, which this role lacks."])
        return Section()

    def ask(self, confirm: Callable[[str], None]) -> None:
        """Raise an error unless the role may write, and the user agrees."""
        self.require_privileges()
        confirm(f"{self.said.verdict} Rewrite {self.extent} of {self.store.layout.table} in {self.store.shown}?")

    def require_privileges(self) -> None:
        """Raise an error unless the role may write."""
        if missing := ", ".join(self._missing_privileges):
            raise WorkbenchError(f"This rewrite needs {missing}, which this role lacks. {_UNCHANGED}")

    def write(self, details: dict[str, Any], finish: Callable[[Record], None]) -> Report:
        """Apply the plan and read it back. `finish` ends a rewrite in batches."""
        project = self.rehearsal.project
        notice = OriginalsNotice(project.config, self.strategy.history)
        try:
            notice.post(create=bool(self.rehearsal.outcome.facts.new_subjects))
            record = self.apply(details)
            if record.state == "running":
                self.note_lookups(record, self.rehearsal)
                finish(record)
        except BaseException as error:
            if isinstance(error, Exception):
                notice.withdraw_if_needless(project, self.store)
            return self.stopped(error)
        notice.withdraw_if_needless(project, self.store)

        rows = record.details["rows"]
        name = details.get("repair") or f"Migration {record.number}"
        headline = f"{name} rewrote {counted(rows, 'row')}, and read them back."
        self._write_map(record, headline)
        note = "The original rows are kept: `wb rollback` restores them, and `wb prune` deletes them."
        self.add(Section(counts={"rows_written": rows}, notes=[note], details={"migration": record.number}))
        return self.report(headline)

    def apply(self, details: dict[str, Any]) -> Record:
        """Put the rewrite on record, apply the plan and read it back. Give any exception to `stopped`."""
        details = {"verdict": str(self.said.verdict), "counts": self.said.counts, **details}
        if self.plan.renumbers:  # so that a rollback can tell which are new
            details["tables"] = other_tables(self.store)
        if lookups := self.rehearsal.editions:
            details["lookups"] = lookups
        if self.rehearsal.project.config.keys:  # so that a rollback without the project misses the key store
            details["with_keys"] = True
        return apply_and_read_back(self.strategy, self.rehearsal, details)

    def note_lookups(self, record: Record, rehearsal: Rehearsal) -> None:
        """Add to the record, if the reference data has changed since the rewrite began."""
        known = record.details.get("lookups", [])
        if new := [edition for edition in rehearsal.editions if edition not in known]:
            self.strategy.history.update(record, record.state, lookups=known + new)

    def _write_map(self, record: Record, done: str) -> None:
        if self.run.map_file:
            try:
                export_map(self.store, record, self.run.map_file)
            except BaseException as error:
                error.add_note(f"{done} Only the map is missing: `wb history --map FILE` writes it.")
                raise

    def stopped(self, error: BaseException) -> Report:
        """Report findings. Any other error is raised again, with a note on the store's state."""
        if isinstance(error, ReadBackDiffers):
            findings, outcome = error.args
            verdict = Verdict("The store did not read back as rehearsed.", outcome)
            return Report.of(self.command, verdict, self.said, Section(findings=findings))
        state = self._state_after(error)
        if isinstance(error, Fault):
            return Report.of(self.command, Verdict("Stopped.", state), self.said, Section(findings=Findings([error])))
        error.add_note(state)
        raise error

    def _state_after(self, error: BaseException) -> str:
        saves_originals = self.rehearsal.rewrite.saves_originals
        if self.strategy.has_begun:
            return _HALF_DONE if saves_originals else _OVERWRITTEN
        is_one_transaction = self.plan.renumbers or not saves_originals
        if is_one_transaction and not isinstance(error, Fault | Busy):
            return _ONE_TRANSACTION
        return f"{_UNCHANGED} Once the cause is gone, run the command again."
