"""`op.upcast_events` and `op.restore_events`."""

import re
from importlib.util import find_spec
from typing import Any

from alembic.operations import MigrateOperation, Operations

_OUR_TABLES = re.compile(r"wb_(history|before_\d+(_\d+)?|after_\d+|copy_unfinished)")


@Operations.register_operation("upcast_events")
@Operations.register_operation("restore_events")
class RewriteEvents(MigrateOperation):
    """The operation behind both of them."""

    def __init__(self, function: str, arguments: dict[str, Any]) -> None:
        self.function = function
        self.arguments = arguments

    @classmethod
    def upcast_events(
        cls,
        operations: Any,
        revision: str,
        project: Any,
        steps: Any,
        only: Any = None,
        offline: bool = False,
        reason: str = "",
        readers_deployed: bool = False,
    ) -> Any:
        """Run `wb migrate` with exactly these steps, each pinned to its behaviour in workbench.lock."""
        arguments = {
            "steps": steps,
            "only": only,
            "offline": offline,
            "reason": reason,
            "readers_deployed": readers_deployed,
        }
        return operations.invoke(cls("upgrade", {"revision": revision, "folder": project, **arguments}))

    @classmethod
    def restore_events(cls, operations: Any, revision: str, project: Any, offline: bool = False) -> Any:
        """Run `wb rollback` for what this revision migrated, if anything."""
        return operations.invoke(cls("downgrade", {"revision": revision, "folder": project, "offline": offline}))


@Operations.implementation_for(RewriteEvents)
def _run(operations: Operations, operation: RewriteEvents) -> None:
    from workbench.revisions.running import run

    run(operations, operation.function, operation.arguments)


def leave_our_tables(context: Any, changes: Any, schemas: Any) -> None:
    """Keep autogenerate from dropping our tables."""
    changes.ops[:] = [op for op in changes.ops if not _OUR_TABLES.fullmatch(getattr(op, "table_name", None) or "")]


if not find_spec("alembic.runtime.plugins"):  # before Alembic 1.18, a revision's import of this is all that we get
    from alembic.autogenerate import comparators

    comparators.dispatch_for("schema")(leave_our_tables)
