"""Three real schema histories, and the official test suite."""

import json
import re
import zlib
from collections import Counter
from functools import cache
from itertools import islice, pairwise

import jsonschema
import pytest
from support import shared

from workbench import upcast
from workbench.checks.compatibility import compatibility
from workbench.checks.drafting.draft import Draft
from workbench.checks.rules import keeps_values, loses_nothing_unannounced
from workbench.checks.step_check import Effort, StepCheck
from workbench.checks.structure import structure_faults
from workbench.checks.values.lineage import Lineage
from workbench.checks.values.rules import ValueRules
from workbench.config import Config
from workbench.json_values.diff import diff
from workbench.json_values.paths import ABSENT
from workbench.project import Project
from workbench.schemas.sampling.payloads import chosen_payloads, is_valid, varied_payloads
from workbench.schemas.sampling.shapes import shape_of
from workbench.schemas.sampling.strategies import random_payloads
from workbench.schemas.schema import Schema

pytestmark = pytest.mark.slow

HISTORIES = {"eiffel/schemas": (222, 198), "iglu/schemas": (215, 141), "wikimedia/jsonschema": (83, 30)}
DRAFTS = {
    "draft4": "http://json-schema.org/draft-04/schema#",
    "draft7": "http://json-schema.org/draft-07/schema#",
    "draft2019-09": "https://json-schema.org/draft/2019-09/schema",
    "draft2020-12": "https://json-schema.org/draft/2020-12/schema",
}


@cache
def history(name):
    folder = shared(f"data/schemas/{name}")
    return Project(Config(folder, schemas=str(folder)))


def second_opinion(schema, payload):
    """From the other validator, which neither the generator nor the verdicts use. It does not look at formats."""
    return jsonschema.validators.validator_for(schema.document)(schema.document).is_valid(payload)


@pytest.mark.parametrize("name", HISTORIES)
def test_a_history_loads_and_every_version_gets_inputs(name):
    project, (versions, pairs) = history(name), HISTORIES[name]
    faults = Counter(fault.code.name for fault in structure_faults(project))
    # Eiffel does have `additonalProperties` in six places.
    assert faults == {"missing-step": pairs, **({"misspelt-keyword": 6} if "eiffel" in name else {})}
    assert len(project.catalog) == versions
    assert [kind for kind, schema in project.catalog.items() if not chosen_payloads(schema)] == []
    assert all(second_opinion(schema, chosen_payloads(schema)[0]) for schema in project.catalog.values())


@pytest.mark.parametrize("name", HISTORIES)
def test_verdicts_on_consecutive_versions_hold(name):
    catalog, answers = history(name).catalog, Counter()
    for before, after in pairwise(catalog):
        if before.family != after.family:
            continue
        old, new = catalog[before], catalog[after]
        verdict = compatibility(old, new)
        answers[verdict.answer] += 1
        if verdict.answer in ("not compatible", "compatible if the name is new"):
            assert is_valid(old, verdict.proof) and not is_valid(new, verdict.proof), after
            assert second_opinion(old, verdict.proof), after
            assert "`format`" in verdict.reason or not second_opinion(new, verdict.proof), after
        elif verdict.answer == "compatible":
            assert all(is_valid(new, each) for each in varied_payloads(old) + random_payloads(old, 10, 1)), after
    print(dict(answers))
    assert answers.total() == HISTORIES[name][1]
    assert answers["undecided"] <= (11 if "iglu" in name else 0)


def test_validation_agrees_with_the_test_suite():
    total, differing = 0, Counter()
    for file in sorted(shared("data/schemas/json-schema-test-suite/tests").glob("*/*.json")):
        for group in json.loads(file.read_bytes()):
            document = group["schema"]
            try:
                schema = Schema(
                    {"$schema": DRAFTS[file.parent.name], **document} if isinstance(document, dict) else document
                )
            except ValueError:
                schema = None
            for case in group["tests"]:
                total += 1
                if schema is None or schema.is_valid(json.dumps(case["data"]).encode()) != case["valid"]:
                    differing[f"{file.parent.name}/{file.stem}"] += 1
    assert total == 4001
    # We always check `format`. The other cases need a schema or a metaschema from a server.
    assert differing == {
        "draft2019-09/vocabulary": 1,
        "draft2020-12/vocabulary": 1,
        "draft2020-12/dynamicRef": 13,
        "draft2020-12/format": 19,
    }


def pairs(name):
    catalog = history(name).catalog
    return [(old, new) for old, new in pairwise(catalog) if old.family == new.family]


def drafted_step(project, old, new):
    """Return a pair's draft, and the step that it is once each TODO is deleted."""
    draft = Draft(shape_of(project.catalog[old]), shape_of(project.catalog[new]))
    names = {}
    for name, lines in (("step", draft.lines), ("down", draft.down)):
        body = [re.sub("raise NotImplementedError.*", "pass", line) for line in [*lines, "return data"]]
        exec("\n    ".join([f"def {name}(data):", *body]), names)
    down = names["down"] if draft.reversible else None
    return draft, upcast(str(old), to=str(new), discards=draft.discards, down=down)(names["step"])


@pytest.mark.parametrize("name", HISTORIES)
def test_no_draft_loses_a_value_without_a_todo(name):
    project, answers = history(name), Counter()
    for old, new in pairs(name):
        draft, step = drafted_step(project, old, new)
        answers["asks" if draft.open else "complete"] += 1
        assert len(draft.discards) == sum("may be lost" in it for it in draft.open)
        for payload in () if draft.open or not step.down else chosen_payloads(project.catalog[old]):
            back = step.down(step(json.loads(json.dumps(payload))))
            assert not [it for it in diff(payload, back) if it.left is not ABSENT], new
    print(dict(answers))


@pytest.mark.parametrize("name", HISTORIES)
def test_correct_steps_between_public_versions_raise_no_alarm(name):
    """The steps are the drafts that ask for nothing but leave to discard, from all over each history."""
    project = history(name)
    drafts = (drafted_step(project, *pair) for pair in sorted(pairs(name), key=lambda it: zlib.crc32(str(it).encode())))
    steps = list(islice((step for draft, step in drafts if len(draft.open) == len(draft.discards)), 10))
    assert len(steps) == 10
    with project.guarded() as guard:
        for step in steps:
            rules = ValueRules(Lineage(StepCheck(project, guard, [step], Effort(5))))
            assert not [it.fault.message for it in (*loses_nothing_unannounced(rules), *keeps_values(rules))]
