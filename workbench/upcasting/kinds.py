"""Telling which kind a stored type and version, or a payload, stands for."""

from typing import Any

from workbench.events import Kind, Row
from workbench.json_values import codec
from workbench.results.findings import Fault
from workbench.schemas.catalog import Catalog
from workbench.upcasting.faults import UNKNOWN_VERSION


def stored_kind(catalog: Catalog, type: str, version: Any) -> Kind | None:
    """Return the kind as its schema spells it, or None for a type without schemas. No version means the first.

    Raises `Fault` for a version that has no schema.
    """
    versions = catalog.versions(type)
    if not versions:
        return None
    try:
        return versions[0] if version in (None, "") else versions[versions.index(Kind(type, version))]
    except ValueError:
        known = ", ".join(f"v{kind.version}" for kind in versions)
        message = f"{type} is stored at version {version}, but has schemas only for {known}."
        raise Fault(UNKNOWN_VERSION, message) from None


def fitting_kinds(catalog: Catalog, row: Row) -> list[Kind]:
    """List the versions of a row's type whose schemas its payload fits, oldest first."""
    if codec.why_unreadable(row.data):
        return []
    return [kind for kind in catalog.versions(row.type) if not catalog[kind].violation(row.data)]
