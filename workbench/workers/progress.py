"""A progress bar on standard error, shown only on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from workbench import system


class Progress:
    """Whether this process shows bars."""

    hidden = False  # in a worker


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a progress bar, and yield a function that advances it by a number of events."""
    if Progress.hidden or not system.is_terminal(sys.stderr):
        yield lambda events: None
        return
    from rich import console
    from rich import progress as bars

    rate = bars.TextColumn("{task.fields[rate]:,.0f}/s")
    columns = "{task.description}", bars.BarColumn(), bars.MofNCompleteColumn(), rate, bars.TimeRemainingColumn()
    with bars.Progress(*columns, console=console.Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total, rate=0)
        yield lambda events: bar.update(task, advance=events, rate=bar.tasks[0].speed or 0)
