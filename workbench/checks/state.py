"""Finding steps that keep state between calls. Both routes meet the events in one order, and so would agree."""

import hashlib

from workbench.checks.runner import Case, Runner
from workbench.findings import Findings
from workbench.project import Project
from workbench.replay.samples import Samples
from workbench.replay.stored_hops import StoredHop
from workbench.upcasting.faults import NOT_REPEATABLE
from workbench.workers.pool import Workers

_Inputs = list[tuple[str, StoredHop]]  # each with its step's name


def steps_with_state(one: Workers, other: Workers, samples: Samples) -> Findings:
    """Give the sampled inputs to two processes in opposite orders, and report the steps whose outputs differ."""
    steps, findings = {it.name: it for it in one.project.chain.steps}, Findings()
    inputs = [
        (name, hop)
        for (name, _), sample in samples.items()
        if steps[name].function
        for _, hop in sorted(sample.inputs.items())
    ]
    inputs += dict(inputs).items()  # once more, for a step that has only one input
    forwards, backwards = one.submit(_outputs, inputs), other.submit(_outputs, inputs[::-1])
    reported = set()
    for (name, stored), left, right in zip(inputs, forwards.result(), backwards.result()[::-1], strict=True):
        if left and right and left != right and name not in reported:
            reported.add(name)
            message = f"{name} gives another output when events come in another order, or to another process."
            findings.add(NOT_REPEATABLE, message, steps[name].place, **stored.row.where)
    return findings


def _outputs(project: Project, inputs: _Inputs) -> list[bytes | None]:
    with project.guarded() as guard:
        runners = {it.name: Runner(project, guard, [it]) for it in project.chain.steps}
        for runner in runners.values():
            runner.skips_slow = True
        outcomes = (runners[name].run(Case.of(it)) for name, it in inputs)
        return [None if it.faults else hashlib.sha256(it.fingerprint).digest() for it in outcomes]
