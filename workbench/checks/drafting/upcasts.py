"""Drafting the step from one version to the next."""

from workbench.checks.compatibility import compatibility
from workbench.checks.drafting.code import DraftedStep, StepCode
from workbench.checks.drafting.draft import Draft
from workbench.checks.models import tightened_limits
from workbench.checks.positions import reorderings
from workbench.events import Kind
from workbench.schemas.catalog import Catalog
from workbench.schemas.sampling.shapes import shape_of
from workbench.schemas.schema import Schema


def draft_upcast(catalog: Catalog, old: Kind, new: Kind, has_other_meaning: bool = False) -> DraftedStep:
    """Draft a step from the difference between two schemas. A change of meaning shows in neither."""
    draft = Draft(shape_of(catalog[old]), shape_of(catalog[new]))
    ask_about_limits(draft, catalog[old], catalog[new])
    ask_about_order(draft, catalog[old], catalog[new])
    if has_other_meaning:
        question = f"the fields are as in {old}, so convert the values whose meaning has changed"
        conversion = draft.ask_both_ways(question, f"convert the values back to what they meant in {old}")
        draft.lines += conversion.up
        draft.down = [*conversion.down, *draft.down]
    if not draft.lines:
        _ask_about_other_rules(draft, catalog[old], catalog[new])
    if not draft.lines:
        return DraftedStep(StepCode("rename", old, [new], []), [f"Every {old} is valid as it is."], [])
    down = [*draft.down, "return data"] if draft.reversible else None
    code = StepCode("upcast", old, [new], [*draft.lines, "return data"], down, tuple(draft.discards))
    return DraftedStep(code, draft.decided, draft.open)


def ask_about_limits(draft: Draft, old: Schema, new: Schema) -> None:
    """Add a question for each field under which the model loads less, though the schema takes the same."""
    for field, limit in tightened_limits(old, new):
        if not any(f"convert '{field}'" in question for question in draft.open):
            draft.lines.append(draft.ask(f"convert '{field}': not every old value meets the new `{limit}`"))
            draft.reversible = False


def ask_about_order(draft: Draft, old: Schema, new: Schema) -> None:
    """Add a question for each array whose fields have changed places."""
    for reordering in reorderings(old, new):
        question = f"reorder the values of {reordering.subject} {reordering.change}"
        conversion = draft.ask_both_ways(question, f"put the values of {reordering.subject} back in their old order")
        draft.lines += conversion.up
        draft.down = [*conversion.down, *draft.down]


def _ask_about_other_rules(draft: Draft, old: Schema, new: Schema) -> None:
    verdict = compatibility(old, new)
    if verdict.answer == "not compatible" and not verdict.needs_undeclared_field:
        draft.lines.append(draft.ask(f"convert the payload: {verdict.reason}"))
        draft.reversible = False
