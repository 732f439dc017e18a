"""Drafting the step that leaves a kind whose class is gone: a rename, a split, or else a drop."""

from collections import Counter

from workbench.checks.drafting.code import DraftedStep, StepCode
from workbench.checks.drafting.splits import draft_split, fields_without_tags, parts_split_off
from workbench.checks.drafting.upcasts import draft_upcast
from workbench.checks.models import UNANSWERED
from workbench.checks.positions import positions_in
from workbench.events import Kind
from workbench.schemas.catalog import Catalog
from workbench.schemas.sampling.shapes import shape_of


def draft_for_vanished(catalog: Catalog, old: Kind, candidates: list[Kind], vanished: list[Kind]) -> DraftedStep:
    """Draft the step from a kind to those new classes that have its fields. In doubt, the user decides."""
    heirs = _heirs(catalog, old, candidates)
    if len(heirs) == 1 and not _is_contested(catalog, heirs[0], old, vanished):
        step = draft_upcast(catalog, old, heirs[0])
        sentence = f"This class was taken for a rename of {old}, whose class is gone. If it is none, edit the step."
        return step._replace(decided=[sentence, *step.decided])
    if not heirs and (split := _split(catalog, old, candidates)):
        return split
    return _drop(old, heirs or candidates)


def _fields(catalog: Catalog, kind: Kind) -> set[str]:
    positional = [name for order in positions_in(catalog[kind]).get("", []) for name in order]
    return {*positional, *fields_without_tags(shape_of(catalog[kind]))}


def _heirs(catalog: Catalog, old: Kind, candidates: list[Kind]) -> list[Kind]:
    """The candidates with just the old fields, or else those with a few more."""
    fields = _fields(catalog, old)
    offered = {kind: _fields(catalog, kind) for kind in candidates}
    same = [kind for kind, names in offered.items() if names == fields]
    return same or [kind for kind, names in offered.items() if fields < names and len(names - fields) <= len(fields)]


def _is_contested(catalog: Catalog, heir: Kind, old: Kind, vanished: list[Kind]) -> bool:
    """Tell whether another vanished class had as many of a new class's fields, and no others."""
    rivals = [kind for kind in vanished if kind != old and _heirs(catalog, kind, [heir])]
    return any(len(_fields(catalog, rival)) >= len(_fields(catalog, old)) for rival in rivals)


def _split(catalog: Catalog, old: Kind, candidates: list[Kind]) -> DraftedStep | None:
    """Draft a split, if several candidates together have all the old fields."""
    fields = _fields(catalog, old)
    shares = _shares(catalog, fields, candidates)
    sharers = _with_a_field_of_their_own(shares)
    if len(sharers) < 2 or fields.difference(*(shares[kind] for kind in sharers)):
        return None
    parts = parts_split_off(catalog, old, sharers[0], sharers[1:])
    if not parts:
        return None
    step = draft_split(catalog, old, sharers[0], parts)
    return step._replace(decided=[f"The class of {old} went, and new classes share its fields.", *step.decided])


def _shares(catalog: Catalog, fields: set[str], candidates: list[Kind]) -> dict[Kind, set[str]]:
    """Return the old fields of each candidate that has at least as many old fields as others."""
    shares = {}
    for kind in candidates:
        names = _fields(catalog, kind)
        if len(names & fields) >= len(names - fields):
            shares[kind] = names & fields
    return shares


def _with_a_field_of_their_own(shares: dict[Kind, set[str]]) -> list[Kind]:
    """A class that shares only what others have too, such as an id, is no part."""
    owners = Counter(name for names in shares.values() for name in names)
    return [kind for kind, names in shares.items() if any(owners[name] == 1 for name in names)]


def _drop(old: Kind, candidates: list[Kind]) -> DraftedStep:
    question = "the class is gone, so say in `reason` why nothing needs its stored events"
    if candidates:
        question += f", or replace the drop by a step to {' or '.join(map(str, candidates))}"
    code = StepCode("drop", old, [], [], reason=f"{UNANSWERED}: say why nothing needs these events")
    return DraftedStep(code, [], [question])
