"""What a project takes from an application, whatever its framework."""

import inspect
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from workbench.events import Kind
from workbench.findings import Place
from workbench.projections.projection import Projection
from workbench.upcasting.chain import Chain
from workbench.upcasting.steps import Step

if TYPE_CHECKING:
    from workbench.stores.layout import Layout


class App(ABC):
    steps: list[Step]
    kinds: list[Kind]  # those that it writes today
    decrypts = False

    @abstractmethod
    def projections(self, chain: Chain) -> list[Projection]:
        """One for each aggregate class."""

    @abstractmethod
    def cannot_load(self, type: str) -> bool:
        """Whether this type looks like one of the application's own, yet it has no class for it."""

    def adopt(self, layouts: "list[Layout]") -> "list[Layout]":
        """Its own among a database's event tables, with what only the application knows filled in."""
        return layouts


def place_of_code(code: Any) -> Place:
    """Of a function or a class."""
    code = inspect.unwrap(code)
    try:
        return Place(inspect.getfile(code), inspect.getsourcelines(code)[1])
    except (OSError, TypeError):  # made at run time
        return Place(f"<{code.__qualname__}>")
