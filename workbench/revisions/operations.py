"""`op.upcast_events` and `op.restore_events`."""

from typing import Any

from alembic.operations import MigrateOperation, Operations


@Operations.register_operation("upcast_events")
@Operations.register_operation("restore_events")
class RewriteEvents(MigrateOperation):
    """The operation behind both of them."""

    def __init__(self, function: str, arguments: dict[str, Any]) -> None:
        self.function, self.arguments = function, arguments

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
