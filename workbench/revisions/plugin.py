"""Alembic loads this while it is itself being imported, so everything else is imported only when it is called."""

import re
from typing import Any

_OUR_TABLES = re.compile(r"wb_(history|before_\d+(_\d+)?|after_\d+|copy_unfinished)")


def setup(plugin: Any) -> None:
    """Register the operations, and keep autogenerate from dropping our tables."""
    from alembic.util import DispatchPriority, PriorityDispatchResult

    import workbench.revisions.operations  # noqa: F401 - it registers them

    def leave_our_tables(context: Any, changes: Any, schemas: Any) -> PriorityDispatchResult:
        changes.ops[:] = [op for op in changes.ops if not _OUR_TABLES.fullmatch(getattr(op, "table_name", None) or "")]
        return PriorityDispatchResult.CONTINUE

    plugin.add_autogenerate_comparator(leave_our_tables, "schema", priority=DispatchPriority.LAST)
