"""What `wb migrate` and `wb repair` report when writing stops before it is done."""

from workbench.findings import Fault, Findings
from workbench.migration.migrate import ReadBackDiffers
from workbench.migration.strategy import Strategy
from workbench.report import Section


def stopped(strategy: Strategy, error: BaseException) -> tuple[str, Section]:
    """Return the verdict and the findings. Any other error is raised again, with a note on the store's state."""
    if isinstance(error, ReadBackDiffers):
        findings, outcome = error.args
        return f"The store did not read back as rehearsed. {outcome}", Section(findings=findings)
    if isinstance(error, Fault):
        return f"Stopped. {strategy.if_interrupted}", Section(findings=Findings([error]))
    error.add_note(strategy.if_interrupted)
    raise error
