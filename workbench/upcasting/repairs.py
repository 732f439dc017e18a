"""A repair: a one-off edit of stored events, which is never part of the chain."""

from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from workbench.errors import WorkbenchError
from workbench.events import Event
from workbench.importing.definitions import caller, note_definition
from workbench.results.findings import Place


class Repair(msgspec.Struct, frozen=True, eq=False):
    """A function that gets each event of some types, under the id by which a store remembers that it has run."""

    id: str
    types: tuple[str, ...]
    function: Callable[..., Any]
    place: Place
    unreadable: bool = False  # whether it also gets rows that cannot be read
    lookups: tuple[str, ...] = ()  # with any, the function takes a context too

    def __post_init__(self) -> None:
        note_definition(self)

    @property
    def name(self) -> str:
        """What messages call it."""
        return f"The repair {self.id}"

    def __call__(self, event: Event, *context: Any) -> Any:
        """A decorated function can still be called, as in a unit test."""
        return self.function(event, *context)


def repair(
    id: str, *, types: Iterable[str], unreadable: bool = False, lookups: Iterable[str] = ()
) -> Callable[[Callable[..., Any]], Repair]:
    """Make a repair of a function that changes an event, or returns the event or the events that take its place.

    With `unreadable`, it also gets events whose `data`, `metadata` or `recorded_at` cannot be read, with bytes there.
    With `lookups`, it takes a second argument, whose `lookup` finds rows as a step's does.
    """
    names = (types,) if isinstance(types, str) else tuple(types)
    place = caller()
    if not (isinstance(id, str) and id.strip() and names):
        raise WorkbenchError('A repair takes an id and its types, as in `@repair("INC-412", types=["Paid"])`.')
    declared = (lookups,) if isinstance(lookups, str) else tuple(lookups)
    return lambda function: Repair(id, names, function, place, unreadable, declared)
