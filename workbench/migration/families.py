"""Which stored types become which, as the steps rename, split and merge them."""

from collections.abc import Iterable

from workbench.events import Kind, family_of
from workbench.project import Project


def families_leading_to(project: Project, types: Iterable[str]) -> set[str]:
    """Return the types, as they are stored, whose events are or become one of these."""
    wanted = set(map(family_of, types))
    return wanted | {kind.family for kind in project.catalog if not wanted.isdisjoint(families_of(project, kind))}


def families_of(project: Project, kind: Kind) -> set[str]:
    """Return the types that an event of this kind has, now and after each step."""
    return {kind.family, *(target.family for step in project.chain.steps_from(kind) for target in step.targets)}
