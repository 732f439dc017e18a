"""Finding and reading schema files."""

import builder
import pytest
from support import closed, event, only_finding, write
from upcasting.helpers import OPEN, project_with

import workbench
from workbench.results.findings import Refusal


def test_formats_are_checked_in_every_draft(tmp_path):
    schema = {"$schema": "http://json-schema.org/draft-04/schema#", **closed(id={"format": "uuid"})}
    builder.make(tmp_path, {"schemas/A/v1.json": schema}, [event("a", "A.v1", {"id": "x"})])
    assert only_finding(builder.replay(tmp_path)).examples[0]["path"] == "id"


@pytest.mark.parametrize(
    "name", ["A/v2 copy.json", "A/B.v2.json", "A.v2.json", "A/v2.json.txt", "A/v2.jsonc", "v2.json"]
)
def test_a_misnamed_schema_file_is_not_ignored(tmp_path, name):
    project_with(write(tmp_path, {f"schemas/{name}": OPEN}), "", "A.v1")
    with pytest.raises(Refusal, match=r"TYPE/v2\.json"):
        workbench.load(tmp_path)


def test_other_files_may_lie_among_the_schemas(tmp_path):
    others = {"schemas/A/v1 copy.json": OPEN, "schemas/A/v1.json~": "", "schemas/money.v2.json": OPEN}
    workbench.load(write(project_with(tmp_path, ""), {**others, "schemas/A/V1.JSON": {"$ref": "../money.v2.json"}}))


def test_yaml_schemas_have_jsons_numbers(tmp_path):
    text = "{enum: [12:30, 010, 1_000, 1e3, -2.5, 0x10, NO, 2024-01-01, true, null, =]}"
    (schema,) = workbench.load(write(project_with(tmp_path, ""), {"schemas/A/v1.yaml": text})).catalog.values()
    assert schema.document["enum"] == ["12:30", 10, "1_000", 1000, -2.5, 16, "NO", "2024-01-01", True, None, "="]


@pytest.mark.parametrize("name", ["v1.json", "v1.yaml"])
def test_a_keyword_twice_in_a_schema_is_not_dropped(tmp_path, name):
    write(project_with(tmp_path, ""), {f"schemas/A/{name}": '{"required": ["a"], "required": ["b"]}'})
    with pytest.raises(Refusal, match="'required' is there twice"):
        workbench.load(tmp_path)
