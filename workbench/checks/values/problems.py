"""What every rule on values reports."""

from typing import Any, NamedTuple

from workbench.checks.runner import Case
from workbench.checks.values.leaves import Leaf
from workbench.json_values.paths import ABSENT
from workbench.results.findings import Code

IF_MEANT = "If it is meant, give the step an `Example` that shows it."  # ends the fix of several codes


class ValueProblem(NamedTuple):
    """What is wrong with one value of a hop."""

    code: Code
    text: str  # follows the step's name in the message, and holds no value
    leaf: Leaf
    twin: Case | None = None  # another input with the same output
    output: Any = ABSENT  # what the value became
