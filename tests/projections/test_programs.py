"""Steps and projections that are other programs."""

import sys

import builder
import pytest
from support import closed, event, make_store, write

PROGRAM = """
import json, sys, time
{start}
for line in sys.stdin:
    request = json.loads(line)
    answer = {{"id": request["id"]}}
    if "step" in request:
        answer["result"] = {{"cents": request["payloads"][0]["euros"] * 100}}
    if "projection" in request:
        {fold}
        answer["state"] = [*(request["state"] or []), sum(it["data"]["cents"] for it in request["events"])]
    print(json.dumps(answer), flush=True)
"""


def set_up(folder, events, start="", fold="pass", command=(sys.executable, "program.py"), timeout=30):
    code = f"""
        from workbench import Program, upcast
        program = Program({list(command)!r}, timeout={timeout})
        in_cents = upcast("Paid.v1", to="Paid.v2")(program.function("in_cents"))
        sums = program.projection("sums", on=["Paid"])
    """
    config = 'store = "events.db"\nupcasters = "both.py"\nprojections = "both.py"'
    schemas = {"schemas/Paid/v1.json": closed(euros="integer"), "schemas/Paid/v2.json": {}}
    write(
        folder,
        {"workbench.toml": config, "both.py": code, "program.py": PROGRAM.format(start=start, fold=fold), **schemas},
    )
    make_store(folder / "events.db", events)


@pytest.mark.parametrize(("euros", "found"), [(2**53, []), (2**53 + 1, ["program-rounds"])])
def test_a_step_that_rounds_a_stored_number_is_a_finding(tmp_path, euros, found):
    set_up(tmp_path, [event("a", "Paid.v1", {"euros": euros})])
    builder.ProjectFolder(tmp_path).edit(
        "program.py", 'request["payloads"][0]["euros"] * 100', 'float(request["payloads"][0]["euros"])'
    )
    assert [it.code for it in builder.replay(tmp_path).findings] == found


def test_events_travel_in_batches(tmp_path):
    set_up(tmp_path, [*[event("a", "Paid.v2", {"cents": 1})] * 1100, event("b", "Paid.v1", {"euros": 2})])
    assert builder.states_by_key(tmp_path) == {"a": [500, 500, 100], "b": [200]}


@pytest.mark.parametrize(
    ("fold", "code", "says", "shown"),
    [
        ("sys.exit('out of coffee ' + line)", "program-failed", "ended with status 1", "out of coffee"),
        ("print('debugging', line, flush=True)", "program-failed", "no answer", "debugging"),
        ("print('{}', flush=True)", "program-failed", "no answer", "{}"),
        ("print('stuck', file=sys.stderr); time.sleep(600)", "program-failed", "within 3 seconds", "stuck"),
        ("answer['error'] = 'no such thing ' + line", "program-error", "with an error", "no such thing"),
    ],
)
def test_a_failure_is_a_finding_without_stored_text(tmp_path, fold, code, says, shown):
    events = [event(stream, "Paid.v2", {"cents": 1, "note": "canary"}) for stream in "abcdef"]
    set_up(tmp_path, [*events[:1] * 500, *events], fold=fold, timeout=3 if "sleep" in fold else 30)
    findings = list(builder.replay(tmp_path).findings)
    assert {finding.code for finding in findings} == {code}
    assert sum(finding.count for finding in findings) == 6
    (first,) = [finding for finding in findings if says in finding.message]
    assert shown in first.examples[0]["error"]
    assert "canary" not in repr(findings)


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"start": "import missing_module"}, "No module named 'missing_module'"),
        ({"command": ["./no-such-program"]}, "cannot be run"),
    ],
)
def test_a_program_that_cannot_start_says_why(tmp_path, options, says):
    set_up(tmp_path, [event("a", "Paid.v1", {"euros": 1})], **options)
    (finding,) = builder.replay(tmp_path).findings
    assert (finding.code, says in finding.message) == ("program-failed", True)


def test_a_steps_requests_are_sent_before_its_answers_are_read(tmp_path):
    set_up(tmp_path, [event(f"s{n}", "Paid.v1", {"euros": n}) for n in range(3)], timeout=5)
    hold_back = """
    held.append(answer)
    if "step" not in request or len(held) == 3:
        print("\\n".join(map(json.dumps, held)), flush=True)
        held = []
"""
    folder = builder.ProjectFolder(tmp_path).edit("program.py", "for line in", "held = []\nfor line in")
    folder.edit("program.py", "\n    print(json.dumps(answer), flush=True)\n", hold_back)
    assert builder.states_by_key(tmp_path) == {"s0": [0], "s1": [100], "s2": [200]}


@pytest.mark.parametrize(("how", "code"), [("sys.exit(1)", "program-failed"), ("answer['error'] = 1", "program-error")])
def test_a_failure_in_a_batch_of_steps_is_blamed_on_its_event(tmp_path, how, code):
    set_up(tmp_path, [event(f"s{n}", "Paid.v1", {"euros": n}) for n in range(5)])
    failing = f'    if request.get("payloads") == [{{"euros": 3}}]:\n        {how}\n    if "step" in'
    builder.ProjectFolder(tmp_path).edit("program.py", '    if "step" in', failing)
    (finding,) = builder.replay(tmp_path).findings
    assert (finding.code, finding.count, finding.examples[0]["stream_id"]) == (code, 1, "s3")
