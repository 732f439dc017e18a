"""A repair: a one-off edit of stored events, which is never part of the chain."""

from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from workbench.definitions import caller, note_definition
from workbench.errors import WorkbenchError
from workbench.events import Event
from workbench.findings import Place


class Repair(msgspec.Struct, frozen=True, eq=False):
    """A function that gets each event of some types, under the id by which a store remembers that it has run."""

    id: str
    types: tuple[str, ...]
    function: Callable[[Event], Any]
    place: Place
    unreadable: bool = False  # whether it also gets rows that cannot be read

    def __post_init__(self) -> None:
        note_definition(self)

    def __call__(self, event: Event) -> Any:
        """A decorated function can still be called, as in a unit test."""
        return self.function(event)


def repair(id: str, *, types: Iterable[str], unreadable: bool = False) -> Callable[[Callable[[Event], Any]], Repair]:
    """Make a repair of a function that changes an event, or returns the event or the events that take its place.

    With `unreadable`, it also gets events whose `data`, `metadata` or `recorded_at` cannot be read, with bytes there.
    """
    names = (types,) if isinstance(types, str) else tuple(types)
    place = caller()
    if not (isinstance(id, str) and id.strip() and names):
        raise WorkbenchError('A repair takes an id and its types, as in `@repair("INC-412", types=["Paid"])`.')
    return lambda function: Repair(id, names, function, place, unreadable)
