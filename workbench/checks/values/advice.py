"""Fitting a finding's fix to the step that it is about.

An application's own upcaster takes no `narrows`, `discards` or `examples`, so those go into the configuration.
"""

import json
import re
from copy import copy
from difflib import get_close_matches

from workbench.checks.losses import LOST_FIELD
from workbench.checks.step_check import Failure
from workbench.checks.values.distortions import COLLAPSED_MEMBERS
from workbench.checks.values.excuses import ORDER_OF
from workbench.checks.values.lost_values import LOST_ITEMS, LOST_VALUE
from workbench.checks.values.problems import IF_MEANT
from workbench.checks.values.round_trip import NOT_REVERSIBLE
from workbench.privacy.marks import marks_of
from workbench.project import Project
from workbench.results.findings import Code
from workbench.upcasting.faults import INVALID_OUTPUT, STEP_CRASHED
from workbench.upcasting.steps import Step

_DECLARED_AS = {LOST_FIELD: "discards", LOST_VALUE: "narrows", LOST_ITEMS: "narrows", COLLAPSED_MEMBERS: "narrows"}
_LOSSES = {code.name for code in (*_DECLARED_AS, NOT_REVERSIBLE)}
_MAY_NEED_ASSUME = {code.name for code in (STEP_CRASHED, INVALID_OUTPUT, NOT_REVERSIBLE, LOST_ITEMS, LOST_VALUE)}
_ASSUME = (
    "If no old event is like the generated input, say so with `assume=`. "
    "A stored event like it is then refused, whereas a declared loss would let it pass."
)


def offering_assume(step: Step, failure: Failure) -> Failure:
    """Add `assume` to the fix of a failure on a generated input. A schema often allows more than was ever written."""
    code = failure.fault.code
    if step.from_app or not step.function or code.name not in _MAY_NEED_ASSUME:
        return failure
    fault = copy(failure.fault)
    fault.code = code._replace(fix=f"{code.fix} {_ASSUME}")
    return Failure(fault, failure.example)


def without_useless_example(failure: Failure) -> Failure:
    """An `Example` clears hardly any loss, so a loss offers one to paste only if its fix asks for one."""
    code = failure.fault.code
    if code.name not in _LOSSES or IF_MEANT in code.fix:
        return failure
    return Failure(failure.fault, failure.example | {"paste": None})


def with_fix_for(project: Project, step: Step, code: Code, field: str) -> Code:
    """Return the code of a rule on values, with the fix that works for this step."""
    if code.name in _LOSSES and (name := _misspelt_name(project, step, field)):
        hint = f"The step declares a loss of {_quoted(name)}, which is no field of its input. Check the spelling."
        return code._replace(fix=f"{hint} {_for_step(project, step, code, field).fix}")
    return _for_step(project, step, code, field)


def _misspelt_name(project: Project, step: Step, field: str) -> str | None:
    """Find a name in `discards` or `narrows` that the schemas lack, and that is much like a lost field's."""
    known = {name for name, _, _ in marks_of(project).of(*step.sources).declared()}
    paths = [field[: end.start()] for end in re.finditer(r"[.[]|$", field)]
    for name in (*step.discards, *step.narrows):
        path = name.removeprefix(ORDER_OF)
        if path not in known and path not in paths and get_close_matches(path, paths):
            return name
    return None


def _for_step(project: Project, step: Step, code: Code, field: str) -> Code:
    if step.lookups and code is LOST_FIELD:
        return code._replace(
            fix="Keep the field. Using it as a lookup's key does not keep it, since two keys may find equal rows. "
            f"If it is to go, declare `discards=[{_quoted(field)}]`."
        )
    if not step.from_app:
        return code

    file = project.config.file.name if project.config.file else "workbench.toml"
    table = f"steps.{_quoted(str(step.sources[0]))}"
    if file == "pyproject.toml":
        table = f"tool.workbench.{table}"

    if code not in _DECLARED_AS:
        return code._replace(
            fix=f"Mend the upcaster. If this is meant, show it in `examples` under `[{table}]` in {file}."
        )
    line = f"{_DECLARED_AS[code]} = [{_quoted(field)}]"
    return code._replace(fix=f"Mend the upcaster. If the loss is meant, put `{line}` under `[{table}]` in {file}.")


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
