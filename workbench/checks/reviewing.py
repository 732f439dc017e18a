"""Getting a step's examples ready for a person to read and approve."""

from collections.abc import Iterator
from typing import NamedTuple

from workbench.checks.branches import Branch
from workbench.checks.covering import Candidate, CoveringSet
from workbench.checks.runner import Case
from workbench.checks.stand_ins import NoStandIn, StandIns
from workbench.checks.step_check import Results, StepCheck
from workbench.checks.values.batches import Batch
from workbench.checks.values.choosing import Chooser
from workbench.checks.values.leaves import Leaf
from workbench.checks.values.lineage import HopValues, Lineage
from workbench.json_values import codec
from workbench.privacy.own_texts import own_texts
from workbench.schemas.sampling.samples import UNDECLARED
from workbench.upcasting.hops import Hop

_READABLE_BYTES = 400  # by which a generated input may be longer than the typical one


class Review(NamedTuple):
    """What there is to see of one step."""

    examples: Results
    telling: list[list[Leaf]]  # for each example, the input values that have a say in other fields than their own
    is_generated: bool  # or else the examples stand in for stored events
    untaken: list[Branch]
    not_shown: list[Candidate]  # stored events for which nothing else takes the same branches


def review_of(check: StepCheck, stored: CoveringSet | None) -> Review:
    """Return a step's covering examples: stand-ins for the stored ones, or generated ones if none is stored."""
    lineage = Lineage(check)
    if not stored:
        generated = _generated(lineage)
        cases = [Case.of(candidate.hop) for candidate in generated.chosen()]
        return Review(*_examples(lineage, cases), True, generated.untaken, [])

    stand_ins = StandIns(lineage, Chooser(lineage), own_texts(check.project))
    cases = []
    not_shown = []
    for candidate in stored.chosen():
        try:
            cases.append(stand_ins.for_(candidate))
        except NoStandIn:
            alike = [other for other in _generated(lineage).candidates if other.branches == candidate.branches]
            if alike:
                cases.append(Case.of(alike[0].hop))
            else:
                not_shown.append(candidate)
    return Review(*_examples(lineage, cases), False, stored.untaken, not_shown)


def _generated(lineage: Lineage) -> CoveringSet:
    """Choose among the generated inputs that are easy to read. Another is taken only for a branch of its own."""
    check = lineage.check
    random = _stored(check, check.random)
    hops = _stored(check, check.without_loaded_values([*check.results, *lineage.tried]))
    chooser = Chooser(lineage)
    readable = [hop for hop in hops if hop not in random and _is_readable(hop, typical=hops[0])]
    if readable or hops:
        chooser.look_at(Batch(lineage, readable or hops))
    chooser.look_for_branches(hops)
    return chooser.covering


def _stored(check: StepCheck, results: Results) -> list[Hop]:
    return [check.as_stored(case, outcome) for case, outcome in results if not outcome.faults]


def _is_readable(hop: Hop, typical: Hop) -> bool:
    return UNDECLARED.encode() not in _text_of(hop) and len(_text_of(hop)) <= len(_text_of(typical)) + _READABLE_BYTES


def _text_of(hop: Hop) -> bytes:
    return b"".join([*hop.given, *hop.earlier.values(), *(text for _, text in hop.parts)])


def _examples(lineage: Lineage, cases: list[Case]) -> tuple[Results, list[list[Leaf]]]:
    if not lineage.step.takes_context:
        cases = [Case(case.given) for case in cases]
    different = {codec.encode(case): case for case in cases}.values()
    results = [(case, lineage.check.run(case)) for case in different]
    hops = [lineage.hop(*result) for result in results]
    for hop in hops:
        for found in hop.inputs.values():  # a field may have its say on only one branch
            lineage.sweep(hop, found[0])
    return results, [list(_with_a_say(lineage, hop)) for hop in hops]


def _with_a_say(lineage: Lineage, hop: HopValues) -> Iterator[Leaf]:
    for field, found in hop.inputs.items():
        if not field.is_key and any(other != field for other in lineage.dependants(field)):
            yield from found
