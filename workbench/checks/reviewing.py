"""Getting a step's examples ready for a person to read and approve."""

from typing import NamedTuple

from workbench.checks.branches import Branch
from workbench.checks.covering import Candidate, CoveringSet
from workbench.checks.runner import Case
from workbench.checks.stand_ins import NoStandIn, StandIns
from workbench.checks.step_check import Results, StepCheck
from workbench.checks.values.batches import Batch
from workbench.checks.values.choosing import Chooser
from workbench.checks.values.lineage import Lineage
from workbench.json_values import codec
from workbench.privacy.redaction import Redactor

_READABLE_BYTES = 400  # by which a generated input may be longer than the typical one


class Review(NamedTuple):
    """What there is to see of one step."""

    examples: Results
    is_generated: bool  # or else the examples stand in for stored events
    untaken: list[Branch]
    not_shown: list[Candidate]  # stored events for which nothing else takes the same branches


def review_of(check: StepCheck, stored: CoveringSet | None) -> Review:
    """Return a step's covering examples: stand-ins for the stored ones, or generated ones if none is stored."""
    lineage = Lineage(check)
    if not stored:
        generated = _generated(lineage)
        cases = [Case.of(candidate.hop) for candidate in generated.chosen()]
        return Review(_results(check, cases), True, generated.untaken, [])

    stand_ins = StandIns(lineage, Chooser(lineage), Redactor(check.project).safe_texts)
    cases = []
    not_shown = []
    for candidate in stored.chosen():
        try:
            cases.append(stand_ins.for_(candidate))
        except NoStandIn:
            alike = [other for other in _generated(lineage).candidates if other.branches == candidate.branches]
            cases += [Case.of(other.hop) for other in alike[:1]]
            not_shown += [] if alike else [candidate]
    return Review(_results(check, cases), False, stored.untaken, not_shown)


def _generated(lineage: Lineage) -> CoveringSet:
    check = lineage.check
    results = [*check.results, *lineage.tried]
    hops = [check.as_stored(case, outcome) for case, outcome in results if not outcome.faults]
    chooser = Chooser(lineage)
    if hops:
        longest = sum(map(len, hops[0].given)) + _READABLE_BYTES
        chooser.look_at(Batch(lineage, [hop for hop in hops if sum(map(len, hop.given)) <= longest]))
    return chooser.covering


def _results(check: StepCheck, cases: list[Case]) -> Results:
    if not check.step.takes_context:
        cases = [Case(case.given) for case in cases]
    different = {codec.encode(case): case for case in cases}.values()
    return [(case, check.run(case)) for case in different]
