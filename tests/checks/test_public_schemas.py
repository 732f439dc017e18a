"""Three real schema histories, and the official test suite."""

import json
from collections import Counter
from functools import cache
from itertools import pairwise

import jsonschema
import pytest
from support import shared

from workbench.checks.compatibility import compatibility
from workbench.checks.generation.payloads import chosen_payloads, is_valid, random_payloads, varied_payloads
from workbench.checks.structure import structure_faults
from workbench.config import Config
from workbench.project import Project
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
        if verdict.answer == "not compatible":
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
    # docs/evolving.md gives the reason for each.
    assert differing == {
        "draft2019-09/vocabulary": 1,
        "draft2020-12/vocabulary": 1,
        "draft2020-12/dynamicRef": 13,
        "draft2020-12/format": 19,
    }
