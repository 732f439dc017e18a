"""Migrations as Alembic revisions."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sqlalchemy import Engine


def store_engine(folder: Path) -> "Engine":
    """Return an engine for the store of the project in or above a folder, for the `env.py` of `wb revision`."""
    from workbench.config import find_config
    from workbench.stores.sql.dialects.registry import create_engine

    return create_engine(find_config(folder).required_store())
