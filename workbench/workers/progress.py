"""A progress bar on standard error, shown only on a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from workbench import system
from workbench.guard.console import own_stderr

_EVENTS_PER_UPDATE = 1000  # an update takes longer than copying an event


class Progress:
    """Whether this process shows bars."""

    hidden = False  # in a worker


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a progress bar, and yield a function that advances it by a number of events."""
    if Progress.hidden or not system.is_terminal(own_stderr()):
        yield lambda events: None
        return
    from rich import console
    from rich import progress as bars

    rate = bars.TextColumn("{task.fields[rate]:,.0f}/s")
    columns = "{task.description}", bars.BarColumn(), bars.MofNCompleteColumn(), rate, bars.TimeRemainingColumn()
    terminal = console.Console(file=own_stderr())
    with bars.Progress(*columns, console=terminal, transient=True, redirect_stdout=False, redirect_stderr=False) as bar:
        task = bar.add_task(label, total=total, rate=0)
        step = min(_EVENTS_PER_UPDATE, total // 100)
        waiting = 0

        def advance(events: int) -> None:
            nonlocal waiting
            waiting += events
            if waiting >= step:
                bar.update(task, advance=waiting, rate=bar.tasks[0].speed or 0)
                waiting = 0

        yield advance
