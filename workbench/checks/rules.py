"""The rules that every step must meet. Each takes a `StepCheck` and gives its failures; `RULES` lists them."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from workbench.checks.approved import gives_what_was_approved
from workbench.checks.compatibility import compatibility
from workbench.checks.losses import LOST_FIELD, losses
from workbench.checks.personal import keeps_personal_data_marked, survives_forgetting
from workbench.checks.repeatability.same_process import second_call_differs
from workbench.checks.runner import Case, CaseOutcome, showable
from workbench.checks.step_check import Failure, StepCheck
from workbench.checks.values.advice import with_fix_for
from workbench.checks.values.leaves import PayloadField
from workbench.checks.values.lost_values import LOST_ITEMS, LOST_VALUE
from workbench.checks.values.round_trip import NOT_REVERSIBLE
from workbench.checks.values.rules import ValueFault, ValueRules
from workbench.errors import WorkbenchError
from workbench.json_values.paths import ABSENT, walk
from workbench.results.findings import Code, Fault
from workbench.schemas.fields import ENTRY, show_field
from workbench.schemas.sampling.shapes import shape_of
from workbench.upcasting.steps import Example

NO_INPUTS = Code(
    "no-inputs",
    "No valid input could be generated for a step, so nothing was checked.",
    "Give the step an entry in `examples=`, add `examples` to its schema, or loosen its `assume`.",
)
UNDECLARED_FIELD = Code(
    "undeclared-field",
    "A step's output has a field that the target schema does not declare, as when a rename was left out.",
    "Move or remove the field in the step, or declare it in the target schema.",
)
WRONG_EXAMPLE = Code(
    "wrong-example", "A step does not give what one of its `examples` says.", "Mend the step, or the example."
)


def has_inputs(check: StepCheck) -> Iterator[Failure]:
    """Check that at least one input could be generated."""
    if not check.results:
        yield Failure(Fault(NO_INPUTS, f"No input could be generated for {check.step.name}.", check.step.place), {})


def gives_valid_output(check: StepCheck) -> Iterator[Failure]:
    """Check that a step does not crash, does nothing that the guard blocks, and gives valid output."""
    return check.failures(lambda case, outcome: outcome.faults)


def renames_only_what_fits(check: StepCheck) -> Iterator[Failure]:
    """Check a rename against its two schemas, which may prove it wrong where no generated input did."""
    step = check.step
    if step.action != "rename" or not check.results or any(outcome.faults for _, outcome in check.results):
        return

    catalog = check.project.catalog
    verdict = compatibility(catalog[step.sources[0]], catalog[step.targets[0]])
    plausible = not verdict.needs_undeclared_field and shape_of(check.schemas[0]).accepts(verdict.proof)
    if verdict.answer == "not compatible" and plausible:
        case = Case([verdict.proof])
        yield from check.failures(lambda case, outcome: outcome.faults, [(case, check.run(case))])


def gives_only_declared_fields(check: StepCheck) -> Iterator[Failure]:
    """Check that a step adds no field that its target does not declare."""

    def find_faults(case: Case, outcome: CaseOutcome) -> Iterator[Fault]:
        for kind, payload in outcome.parts:
            for spot, name in shape_of(check.project.catalog[kind]).undeclared(payload):
                if name not in _undeclared_names(check, case):
                    field = show_field((*spot.field_path, name))
                    message = f"{check.step.name} gives '{field}', which {kind} does not declare."
                    yield Fault(UNDECLARED_FIELD, message, check.step.place, (*spot.path, name))
                    break  # a step that turns values into keys would have a finding for each

    return islice(check.failures(find_faults), 5)


def _undeclared_names(check: StepCheck, case: Case) -> set[Any]:
    """Every key of the input, at any depth, that its own schema does not name."""
    names = set()
    for slot in [*range(len(case.given)), *case.earlier]:
        shape = shape_of(check.schemas[slot])
        payload = case.payload(slot)
        named = {spot.path for spot in shape.walk(payload) if spot.field_path[-1:] != (ENTRY,)}
        names |= {path[-1] for path, _ in walk(payload) if path not in named}
    return names


def loses_nothing_unannounced(values: ValueRules) -> Iterator[Failure]:
    """Check that each declared field of the input influences the output, or is in `discards`."""
    check = values.check
    step = values.step
    for slot, source in enumerate(step.sources):
        for loss in losses(check, slot):
            if values.excuses.is_named_like_a_stamp(PayloadField("", loss.field)):
                continue
            field = show_field(loss.field)
            message = f"{step.name} loses '{field}' of {source}: it never influences the output."
            fault = Fault(with_fix_for(check.project, step, LOST_FIELD, field), message, step.place)
            example = check.failure(fault, loss.case, loss.outcome).example
            yield Failure(fault, example | {"path": field, "same_output_for": check.input(loss.other)})


def keeps_values(values: ValueRules) -> Iterator[Failure]:
    """Check each input against the step's lineage, and against its `down`."""
    check = values.check
    lossy = set()
    for fault, example in check.failures(values.faults, check.results + values.lineage.tried):
        problem = fault.problem if isinstance(fault, ValueFault) else None
        if problem and fault.code.name in (LOST_ITEMS.name, LOST_VALUE.name):
            if problem.leaf.field in lossy:  # one cause often shows in several ways
                continue
            lossy.add(problem.leaf.field)
            fault.code = with_fix_for(check.project, check.step, fault.code, show_field(problem.leaf.field.path))

        if problem and problem.twin:
            example["same_output_for"] = check.input(problem.twin)
        if problem and fault.code is NOT_REVERSIBLE:
            example["came_back_as"] = "nothing" if problem.output is ABSENT else showable(problem.output)
        yield Failure(fault, example)


def keeps_no_state(check: StepCheck) -> Iterator[Failure]:
    """Check that the same inputs give the same outputs again, last first."""
    for case, outcome in reversed(check.results):
        again = check.run(case)
        if again.fingerprint != outcome.fingerprint:
            yield check.failure(second_call_differs(check.step), case, outcome, other_output=check.output(again))
            return


def gives_its_examples(check: StepCheck) -> Iterator[Failure]:
    """Check that a step gives what each of its `examples` says."""
    step = check.step
    for number, example in enumerate(step.examples, start=1):
        subject = f"Example {number} of {step.name}"
        case = check.case_of(example) if isinstance(example, Example) else None
        if not case:
            given = f"a list of {len(step.sources)} JSON payloads" if step.action == "merge" else "a JSON payload"
            message = f"{subject} must be `Example(given, gives=...)`, with {given} as `given`."
            yield Failure(Fault(WRONG_EXAMPLE, message, step.place), {})
            continue

        outcome = check.run(case)
        if problem := _problem_with(check, example, case, outcome):
            fault = Fault(WRONG_EXAMPLE, f"{subject} {problem}", step.place)
            yield check.failure(fault, case, outcome, expected=showable(example.gives))


def _problem_with(check: StepCheck, example: Example, case: Case, outcome: CaseOutcome) -> str | None:
    """Say what is wrong with an example, as the end of a sentence about it."""
    if outcome.faults:
        return f"fails: {outcome.faults[0].message}"
    if not check.is_valid(case):
        return "has an `earlier` event that is not in `needs`, or is not valid at its current version."
    if _is_expected(outcome, example.gives, check.step.action == "split"):
        return None
    return "still has `...` for what it gives." if example.gives is ... else "gives something else."


def _is_expected(outcome: CaseOutcome, gives: Any, split: bool) -> bool:
    try:
        return outcome.gives(gives if split else [(outcome.rows[0].kind, gives)])
    except (TypeError, ValueError, WorkbenchError):
        return False


RULES: list[Callable[[StepCheck], Iterator[Failure]]] = [
    has_inputs,
    gives_valid_output,
    renames_only_what_fits,
    gives_only_declared_fields,
    keeps_personal_data_marked,
    survives_forgetting,
    keeps_no_state,
    gives_its_examples,
    gives_what_was_approved,
]
