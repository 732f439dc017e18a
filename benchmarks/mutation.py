"""How many wrong steps the rules catch with no test written. Run: python benchmarks/mutation.py [-v]

A program changes each step of business_steps.py in one place at a time. A mutant counts if it gives another value than
the step for any of 60 random inputs, or of the chosen ones. Those that crash or give invalid events are counted apart.
"""

import ast
import copy
import inspect
import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

import business_steps

from workbench import upcast
from workbench.checks.check import check_steps
from workbench.checks.lock.file import read_lock
from workbench.checks.step_check import USUAL_EFFORT, Effort, StepCheck
from workbench.config import Config
from workbench.project import Project

OPERATORS = {
    ast.Mult: [ast.Div, ast.Add],
    ast.Div: [ast.Mult, ast.FloorDiv],
    ast.Add: [ast.Sub, ast.Mult],
    ast.Lt: [ast.LtE, ast.Gt],
    ast.In: [ast.NotIn],
}
CALLS = {"round": "int", "int": "round", "abs": "int", "Decimal": "float", "lower": "upper"}
WRAPPERS = [
    *("-X", "abs(X)", "X + 1", "int(X)", "round(X, 1)", "min(X, 1000)", "X or 1"),
    *("X.lower()", "X.upper()", "X[:10]", "X[:1]", "X[1:]", "X[::-1]", "sorted(X)", "list(dict.fromkeys(X))", "not X"),
]


def replacements(node, texts):
    """Yield what may stand in a node's place."""
    match node:
        case ast.Constant(bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(int(value)):
            yield from map(ast.Constant, {value * 10, value // 10, value + 1} - {value})
        case ast.Constant(str(value)):
            yield from (ast.Constant(text) for text in texts if text != value)
        case ast.BinOp(left, operator, right):
            yield from (ast.BinOp(left, other(), right) for other in OPERATORS.get(type(operator), ()))
        case ast.Compare(left, [operator], right):
            yield from (ast.Compare(left, [other()], right) for other in OPERATORS.get(type(operator), ()))
        case ast.IfExp(test, body, otherwise):
            yield ast.IfExp(test, otherwise, body)
        case ast.Name(name) if name in CALLS:
            yield ast.Name(CALLS[name], ast.Load())
        case ast.Attribute(value, name) if name in CALLS:
            yield ast.Attribute(value, CALLS[name], ast.Load())
        case ast.Dict(keys, values):
            for at in range(len(values) - 1):
                yield ast.Dict(keys, [*values[:at], values[at + 1], values[at], *values[at + 2 :]])
        case ast.Subscript(ast.Name()):
            yield from (ast.parse(it.replace("X", ast.unparse(node)), mode="eval").body for it in WRAPPERS)


def mutants(function, new_schema):
    """Yield the text and the function of each mutant."""
    tree = ast.parse(inspect.getsource(function)).body[0]
    tree.decorator_list = []
    members = [it for field in new_schema["properties"].values() for it in field.get("enum", ())]
    texts = [it.value for it in ast.walk(tree) if isinstance(it, ast.Constant) and isinstance(it.value, str)]
    for index, node in enumerate(ast.walk(tree)):
        for other in replacements(node, dict.fromkeys(texts + members)):
            mutant = copy.deepcopy(tree)
            target = list(ast.walk(mutant))[index]
            target.__class__, target.__dict__ = type(other), copy.deepcopy(vars(other))
            names = dict(vars(business_steps))
            exec(text := ast.unparse(ast.fix_missing_locations(mutant)), names)
            yield text, names[function.__name__]


def measure(steps=business_steps.STEPS, verbose=False):
    """Count the false alarms, the mutants, and those that are caught without `down` and with it."""
    counts = Counter()
    for function, down, old, new, declared in steps:
        with tempfile.TemporaryDirectory() as folder:
            (schemas := Path(folder, "schemas", "Event")).mkdir(parents=True)
            (schemas / "v1.json").write_text(json.dumps(old))
            (schemas / "v2.json").write_text(json.dumps(new))
            counts += _measure(Project(Config(Path(folder))), function, down, new, declared, verbose)
    return counts


def _measure(project, function, down, new, declared, verbose):
    def step(function, down=None):
        return upcast("Event.v1", to="Event.v2", down=down, **declared)(function)

    def fails(step):
        return check_steps(project, [step], USUAL_EFFORT, read_lock(project.config.root)).all_failures

    alarms = fails(step(function)) + fails(step(function, down))
    counts = Counter(steps=1, false_alarms=len(alarms))
    with project.guarded() as guard:
        right = StepCheck(project, guard, [step(function)], Effort(60, seed=1)).results
    for text, mutant in mutants(function, new):
        with project.guarded() as guard:
            check = StepCheck(project, guard, [step(mutant)])
            check.skips_slow, differs = True, False
            for case, outcome in right:
                if (other := check.run(case)).faults:
                    break
                differs |= other.parts != outcome.parts
        if other.faults:
            counts["broken"] += 1
        elif differs:
            caught = bool(fails(step(mutant)))
            with_down = caught or bool(fails(step(mutant, down)))
            counts.update(mutants=1, caught=caught, caught_with_down=with_down)
            if verbose and not caught:
                print("caught by down:" if with_down else "missed:", text.partition("return ")[2])
    for fault, example in alarms if verbose else ():
        print("false alarm:", function.__name__, fault.message, example)
    return counts


if __name__ == "__main__":
    found = measure(verbose="-v" in sys.argv)
    print(f"{found['steps']} correct steps: {found['false_alarms']} false alarms")
    print(f"{found['broken']} mutants crash or give invalid events; {found['mutants']} give wrong values")
    for name in ("caught", "caught_with_down"):
        print(f"{name.replace('_', ' ')}: {found[name]}, {found[name] / found['mutants']:.1%}")
