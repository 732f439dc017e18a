"""SQLAlchemy, imported on first use. A worker that only runs compiled queries starts twice as fast without it."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sqlalchemy import *  # noqa: F403
    from sqlalchemy import event as event
    from sqlalchemy import exc as exc
    from sqlalchemy import schema as schema
    from sqlalchemy import types as types
else:

    def __getattr__(name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(import_module("sqlalchemy"), name)
