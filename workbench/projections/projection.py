"""Projections: an initial state and a handler per event type, folded over events."""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from inspect import isasyncgenfunction, iscoroutinefunction, isgeneratorfunction
from typing import Any, TypeVar

from workbench.errors import WorkbenchError
from workbench.events import Event, Row
from workbench.importing.definitions import caller, note_definition
from workbench.json_values.paths import ABSENT
from workbench.results.findings import Place, place_of_code

Handler = Callable[[Any, Event], Any]
H = TypeVar("H", bound=Handler)
_TASK_SECONDS = 5


class Projection:
    """A fold with one state per stream, or per `key(event)`. `result` maps a final state to what is compared."""

    table_names: tuple[str, ...] = ()  # of one whose states are rows

    def __init__(
        self,
        name: str,
        initial: Callable[[], Any] = dict,
        key: Callable[[Event], Hashable] | None = None,
        result: Callable[[Any], Any] | None = None,
        evolve: Callable[[Any, Any], Any] | None = None,
    ) -> None:
        if not callable(initial):
            raise WorkbenchError("`initial` must be a function that makes a new state, such as `lambda: {}`.")
        self.name = name
        self.initial = initial
        self.key = key
        self.result = result
        self.place = caller()
        self._evolve = evolve
        self.restore: Callable[[Row], Any] | None = None  # a stored snapshot to a state, where a framework knows how
        self.handlers: dict[str, Handler] = {}
        self.places: dict[str, Place] = {}
        note_definition(self)

    def on(self, *types: str) -> Callable[[H], H]:
        """Handle these event types. A handler returns the new state, or changes it and returns nothing."""
        if not types or not all(isinstance(type, str) for type in types):
            raise WorkbenchError('`on` takes event types, as in `@balance.on("MoneyDeposited")`.')
        place = caller()

        def register(handler: H) -> H:
            if isgeneratorfunction(handler) or isasyncgenfunction(handler):
                raise WorkbenchError("A handler that yields would never run. Return the new state instead.")
            for type in types:
                if type in self.handlers:
                    raise WorkbenchError(f"{self.name} already handles {type}, at {self.places[type]}.")
                self.handlers[type] = _synchronous(handler)
                self.places[type] = place
            return handler

        return register

    def handle_all(self, types: list[str]) -> None:
        """Give `evolve`, if there is one, the events of these types that have no handler."""
        evolve = self._evolve
        if not evolve:
            return
        handler = _synchronous(evolve)
        for type in types:
            if type not in self.handlers:
                self.handlers[type] = lambda state, event: handler(state, event if event.model is None else event.model)
                self.places[type] = place_of_code(evolve) if hasattr(evolve, "__qualname__") else self.place

    def new_states(self, scratch: str | None, in_memory: bool) -> AbstractContextManager[Any]:
        """Return what holds the states of one replay."""
        return nullcontext({})

    def expect_missing_rows(self, states: Any) -> None:
        """Prepare for a partial replay, whose states will lack what the other streams would have made."""

    def may_lack_rows(self, states: Any, error: BaseException) -> bool:
        """Tell whether a row of another stream may be all that the last handler lacked, when it raised `error`."""
        return False

    def finder(self, key: Any, state: Any) -> Callable[[Any], Any]:
        """Return a function that looks one state up in another replay's states, and gives ABSENT if it is not there."""
        return lambda states: states.get(key, ABSENT)

    def apply(self, states: dict[Any, Any], event: Event) -> None:
        """Fold one event of a handled type into `states`."""
        key = event.stream_id if self.key is None else self.key(event)
        state = states[key] if key in states else self.initial()
        new = self.handlers[event.type](state, event)
        states[key] = state if new is None else new


def _synchronous(handler: Handler) -> Handler:
    if not iscoroutinefunction(handler):
        return handler
    import asyncio

    async def with_its_tasks(state: Any, event: Event) -> Any:
        """In production, a task that a handler starts goes on after it. So the guard must see that too."""
        result = await handler(state, event)
        async with asyncio.timeout(_TASK_SECONDS):
            while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
                for task in (await asyncio.wait(tasks))[0]:
                    if not task.cancelled():
                        task.result()
        return result

    return lambda state, event: asyncio.run(with_its_tasks(state, event))
