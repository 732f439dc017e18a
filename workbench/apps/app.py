"""The interface to an application, whatever its framework."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from workbench.events import Kind, Row
from workbench.projections.projection import Projection
from workbench.upcasting.chain import Chain
from workbench.upcasting.steps import Step

if TYPE_CHECKING:
    from workbench.guard.context import GuardContext
    from workbench.stores.layout import Layout


class App(ABC):
    """An application that supplies a project with steps, event kinds and projections."""

    steps: list[Step]
    kinds: list[Kind]  # those that it writes today
    decrypts = False
    own_texts: frozenset[str] = frozenset()  # the keys and names that the framework writes, which are no data

    @abstractmethod
    def projections(self, chain: Chain) -> list[Projection]:
        """Return a projection for each aggregate class."""

    @abstractmethod
    def cannot_load(self, type: str) -> bool:
        """Return whether an event type looks like one of the application's own, but has no class in it."""

    def load(self, raw: Row) -> None:
        """Load a raw row as the application does, and raise whatever that raises."""
        return None

    def loaders(self) -> dict[str, Callable[[Row], Any]]:
        """Return, by type, what loads the upcast events that no projection of the application's would load."""
        return {}

    def upcast_snapshot(self, raw: Row, guard: "GuardContext") -> Row | None:
        """Return a raw snapshot at its current version: the same row if it is, or None if its class is not known."""
        return None

    def adopt(self, layouts: "list[Layout]") -> "list[Layout]":
        """Select the application's own event tables, and fill in the settings that only it knows."""
        return layouts
