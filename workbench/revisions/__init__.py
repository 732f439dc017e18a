"""Migrations as Alembic revisions."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sqlalchemy import Engine


def store_engine(folder: Path) -> "Engine":
    """The store of the project in or above a folder, for the `env.py` that `wb revision` writes."""
    import sqlalchemy as sa

    from workbench.config import find_config

    location = find_config(folder).required_store()
    if "://" in location:
        return sa.create_engine(sa.make_url(location).set(drivername="postgresql+psycopg"), poolclass=sa.NullPool)
    return sa.create_engine(sa.URL.create("sqlite", database=location), poolclass=sa.NullPool)
