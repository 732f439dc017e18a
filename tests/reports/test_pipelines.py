"""The formats that programs read."""

import json
from importlib.resources import files
from xml.etree import ElementTree

import jsonschema
import pytest
import yaml
from support import QUOTE, REPO, closed, event, make_store, wb, write

from workbench.reports import render
from workbench.results.findings import Code, Place

SCHEMA = json.loads((files("workbench.reports") / "report.schema.json").read_text())


def annotations(text):
    """The lines that GitHub's runner would obey."""
    return [line for line in text.splitlines() if line.lstrip().startswith("::") or "##[" in line]


def test_json_follows_the_published_schema(passing, failing):
    for report in passing, failing:
        document = json.loads(render(report, "json"))
        jsonschema.validate(document, SCHEMA)
        assert (document["ok"], set(document)) == (report.ok, set(SCHEMA["properties"]))
    del document["findings"][0]["code"]
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(document, SCHEMA)


def test_json_keeps_every_digit(failing):
    assert '"left":0.10000000000000000001' in render(failing, "json")


def test_json_keeps_hostile_text_as_it_is(saying, hostile):
    text = render(saying(hostile), "json")
    assert text.rstrip("\n").isprintable()
    assert json.loads(text)["findings"][0]["examples"][0]["stream_id"] == hostile.replace("\ud800", "\\ud800")


def test_junit_has_a_passing_case_when_all_is_well(passing):
    suite = ElementTree.fromstring(render(passing, "junit")).find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("1", "0")
    assert [list(case) for case in suite.iter("testcase")] == [[]]
    assert "12,000" in suite.findtext("system-out")


def test_junit_has_a_failing_case_for_each_finding(failing):
    suite = ElementTree.fromstring(render(failing, "junit")).find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "2")
    cases = {case.find("failure").get("type"): case for case in suite.iter("testcase")}
    assert set(cases) == {"nothing-checked", "states-differ"}
    assert (cases["states-differ"].get("file"), cases["states-differ"].get("line")) == ("upcasters/money.py", "12")
    assert f"wb explain {QUOTE}account 7{QUOTE}" in cases["states-differ"].findtext("failure")


def test_hostile_text_stays_text_in_junit(saying, hostile):
    root, harmless = (ElementTree.fromstring(render(saying(it), "junit")) for it in (hostile, "a"))
    assert [it.tag for it in root.iter()] == [it.tag for it in harmless.iter()]
    assert f"stream {hostile.encode('unicode_escape').decode()}\n" in root.findtext(".//failure")


def test_a_pass_has_no_annotations(passing):
    assert render(passing, "github") == render(passing, "text")


@pytest.mark.parametrize("root_from", ["GITHUB_WORKSPACE", ".git"])
def test_annotations_name_files_from_the_repository_root(failing, tmp_path, monkeypatch, root_from):
    write(tmp_path, {"services/a,b/workbench.toml": ""})
    monkeypatch.chdir(tmp_path / "services/a,b")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path) if root_from == "GITHUB_WORKSPACE" else "")
    if root_from == ".git":
        (tmp_path / ".git").mkdir()
    failing.findings.add(Code("outside", "", ""), "Elsewhere.", Place(str(tmp_path.parent / "library.py")))
    assert [line.split("::")[1] for line in annotations(render(failing, "github"))] == [
        "error title=nothing-checked",
        "error title=outside",
        "error file=services/a%2Cb/upcasters/money.py,line=12,title=states-differ (1%2C500 times)",
    ]


def test_hostile_text_is_never_a_workflow_command(saying, hostile):
    [line] = annotations(render(saying(hostile), "github"))
    assert line.startswith("::error ")
    message = line.split("::", 2)[2].replace("%0A", "\n").replace("%25", "%")
    assert annotations(message) == []
    assert message.replace("\n", "").isprintable()


@pytest.mark.slow
def test_hostile_stream_ids_stay_text_from_the_store_to_the_output(tmp_path):
    ids = ["<script>alert(1)</script>", "=1+1\n::error::forged", "\x1b[2Jgone"]
    escaped = [id.encode("unicode_escape").decode() for id in ids]
    make_store(tmp_path / "events.db", [event(id, "Paid.v1", {"cents": "many"}) for id in ids])
    write(tmp_path, {"workbench.toml": 'store = "events.db"', "schemas/Paid/v1.json": closed(cents="integer")})
    out = {it: wb(tmp_path, "replay", format=it).out for it in ("text", "json", "junit", "github")}

    jsonschema.validate(document := json.loads(out["json"]), SCHEMA)
    assert {it["stream_id"] for it in document["findings"][0]["examples"]} == set(ids)
    [annotation] = annotations(out["github"])
    for text in out["text"], annotation, ElementTree.fromstring(out["junit"]).findtext(".//failure"):
        assert [id for id in escaped if id not in text] == []


@pytest.mark.parametrize(
    "hook", yaml.safe_load((REPO / ".pre-commit-hooks.yaml").read_text()), ids=lambda hook: hook["id"]
)
def test_each_pre_commit_hook_runs_a_command_that_exists(tmp_path, hook):
    program, command = hook["entry"].split()
    assert (program, hook["pass_filenames"]) == ("wb", False)
    assert f"Usage: wb {hook['id']} " in wb(tmp_path, command, "--help", format=None).out
