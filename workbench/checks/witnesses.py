"""Asking the witnesses that need no stored event: a step's examples, its approved examples, and the lock."""

from workbench.checks.approved import gives_what_was_approved
from workbench.checks.judge import patient_check
from workbench.checks.lock.file import read_lock
from workbench.checks.lock.released import behaves_as_released, changed_or_deleted
from workbench.checks.personal import keeps_personal_data_marked
from workbench.checks.rules import gives_its_examples
from workbench.checks.step_check import findings_of
from workbench.project import Project
from workbench.results.findings import Findings


def ask_steps(project: Project, names: list[str], used: set[str]) -> Findings:
    """Hold the named steps to these witnesses, and those that are `used` also to the marks on personal data."""
    lock = read_lock(project.config.root)
    with project.guarded() as guard:
        failures = list(changed_or_deleted(project, lock))
        for step in project.chain.steps:
            if step.name in names and step.action != "drop":
                check = patient_check(project, guard, step)
                failures += gives_its_examples(check)
                failures += gives_what_was_approved(check)
                failures += behaves_as_released(check, lock)
                if step.name in used:
                    failures += keeps_personal_data_marked(check)
    return findings_of(failures)
