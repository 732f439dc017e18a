"""The real run: applying a rehearsed plan to the live table, and reading it back."""

from typing import Any

from msgspec.structs import replace

from workbench.errors import WorkbenchError
from workbench.migration.encrypt import commit_keys
from workbench.migration.history import Record
from workbench.migration.rehearsal import Rehearsal
from workbench.migration.strategy import Strategy
from workbench.results.findings import Findings


class ReadBackDiffers(Exception):
    """The rewritten store is not what was verified. The arguments are the findings, and a sentence on what was done."""


def apply_and_read_back(strategy: Strategy, rehearsal: Rehearsal, details: dict[str, Any]) -> Record:
    """Apply the rehearsed plan. Raises `ReadBackDiffers`, and undoes it, unless the store then equals the copies."""
    strategy.db.set_lock_timeout(strategy.options.lock_timeout)
    commit_keys(rehearsal.project, rehearsal.rewrite.new_keys, rehearsal.outcome.facts.new_subjects)
    record = strategy.apply(rehearsal.plan, details)
    if rehearsal.plan.rows and (findings := rehearsal.read_back()):
        if not rehearsal.rewrite.saves_originals:
            raise ReadBackDiffers(findings, "It saved no originals, so it stays. Look at these streams.")
        raise _undone(strategy, record, findings)
    return record


def _undone(strategy: Strategy, record: Record, findings: Findings) -> ReadBackDiffers:
    strategy.options = replace(strategy.options, keep_changes=not strategy.renumbers)
    try:
        strategy.rollback(record)
    except WorkbenchError as error:
        return ReadBackDiffers(findings, f"Undoing it failed, so run `wb rollback`: {error}")
    return ReadBackDiffers(findings, "The migration was undone.")
