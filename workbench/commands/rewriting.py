"""What `wb migrate` and `wb repair` report of their writing, finished or not."""

from pathlib import Path

from workbench.findings import Fault, Findings, counted
from workbench.migration.export import export_map
from workbench.migration.history import Record
from workbench.migration.migrate import ReadBackDiffers
from workbench.migration.strategy import Strategy
from workbench.report import Section


def written(name: str, strategy: Strategy, record: Record, map_file: Path | None) -> tuple[str, Section]:
    """Write the map if it is asked for, and return the verdict and its section."""
    rows = record.details["rows"]
    summary = f"{name} rewrote {counted(rows, 'row')}, and read them back."
    if map_file:
        try:
            export_map(strategy.store, record, map_file)
        except BaseException as error:
            error.add_note(f"{summary} Only the map is missing: `wb history --map FILE` writes it.")
            raise
    note = "The original rows are kept: `wb rollback` restores them, and `wb prune` deletes them."
    return summary, Section(counts={"rows_written": rows}, notes=[note], details={"migration": record.number})


def stopped(strategy: Strategy, error: BaseException) -> tuple[str, Section]:
    """Return the verdict and the findings. Any other error is raised again, with a note on the store's state."""
    if isinstance(error, ReadBackDiffers):
        findings, outcome = error.args
        return f"The store did not read back as rehearsed. {outcome}", Section(findings=findings)
    if isinstance(error, Fault):
        return f"Stopped. {strategy.if_interrupted}", Section(findings=Findings([error]))
    error.add_note(strategy.if_interrupted)
    raise error
