"""Type names that miss each other by a slip. Nothing fails then: the events are just not checked, or not handled."""

import re
from collections.abc import Iterator, Set
from difflib import SequenceMatcher

from workbench.events import VERSION, family_of
from workbench.findings import Fault
from workbench.project import Project
from workbench.upcasting.chain import UNKNOWN_TYPE


def misspelt_types(project: Project, stored: Set[str]) -> Iterator[Fault]:
    """`stored` has every type in the log. A name that is like no other may be that of a new type, so it passes."""
    catalog = project.catalog
    arriving = sorted({*stored, *(kind.type for step in project.chain.steps for kind in step.targets)})
    unmatched = [type for type in arriving if not catalog.versions(type)]
    families = set(map(family_of, arriving))
    for kind, schema in catalog.items():
        for type in unmatched if kind.family not in families else ():
            if _letters(type) == _letters(kind.type):
                message = f"No event has the type {kind.type}, and {type} has no schema. Rename the schemas' folder."
                yield Fault(UNKNOWN_TYPE, message, schema.place)
    for projection in project.projections:
        for type, place in projection.places.items():
            unknown = type not in stored and not catalog.versions(type)
            for other in arriving:
                same = family_of(other) == family_of(type)
                if other not in projection.handlers and (same or (unknown and _one_slip_apart(type, other))):
                    yield Fault(UNKNOWN_TYPE, f"{projection.name} handles {type}. Did you mean '{other}'?", place)


def _letters(type: str) -> str:
    return re.sub(r"[\W_]", "", type).casefold()


def _one_slip_apart(handled: str, other: str) -> bool:
    left, right = _letters(re.sub(rf"\.v{VERSION}$", "", handled)), _letters(other)
    common = sum(block.size for block in SequenceMatcher(None, left, right).get_matching_blocks())
    return left == right or (common > 2 and max(len(left), len(right)) - common == 1)
