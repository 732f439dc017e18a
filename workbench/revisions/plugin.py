"""Alembic loads this while it is itself being imported, so everything else is imported only when it is called."""

import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any


def setup(plugin: Any) -> None:
    """Register the operations, and keep autogenerate from dropping our tables."""
    from alembic.util import DispatchPriority, PriorityDispatchResult

    from workbench.revisions.operations import leave_our_tables

    def compare(*arguments: Any) -> PriorityDispatchResult:
        leave_our_tables(*arguments)
        return PriorityDispatchResult.CONTINUE

    plugin.add_autogenerate_comparator(compare, "schema", priority=DispatchPriority.LAST)


class _Plugin(ModuleType):
    """Alembic 1.18 to 1.20.0 iterate over an entry point, and later releases want a module."""

    def __iter__(self) -> Iterator[ModuleType]:
        yield self


sys.modules[__name__].__class__ = _Plugin
