"""Alembic loads this while it is itself being imported, so everything else is imported only when it is called."""

from typing import Any


def setup(plugin: Any) -> None:
    from alembic.util import DispatchPriority

    from workbench.revisions.operations import leave_our_tables  # the import registers the operations

    plugin.add_autogenerate_comparator(leave_our_tables, "schema", priority=DispatchPriority.LAST)
