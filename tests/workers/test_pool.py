"""Worker processes on this machine."""

import json

import builder
import pytest
from samples import FLAGS, ONE_TO_ONE
from support import closed, event, only_finding

from workbench import WorkbenchError
from workbench.stores import source as reading
from workbench.workers.pool import Workers

pytestmark = pytest.mark.slow


def test_findings_and_states_are_the_same_for_any_number_of_workers(tmp_path, monkeypatch, database):
    monkeypatch.setattr(reading, "PARTITION_ROWS", 20)
    keyed = """
        from workbench import Projection
        p = Projection("p", list, key=lambda event: 1)
        p.on("Paid")(lambda state, event: [*state, event.position])
    """
    events = [event(f"s{n % 40:02}", "Paid.v1", {"euros": "bad" if n % 50 == 7 else n}) for n in range(200)]
    builder.make(
        tmp_path, {**ONE_TO_ONE, "schemas/Paid/v1.json": closed(euros={}), "projections/p.py": keyed}, events, database
    )
    outcomes = []
    for workers in (0, 1, 3):
        report = builder.replay(tmp_path, workers=workers, states=tmp_path / "states.jsonl")
        outcomes.append((list(report.findings), report.counts, report.notes, (tmp_path / "states.jsonl").read_text()))
    assert outcomes[0] == outcomes[1] == outcomes[2]
    assert (report.counts["streams_set_aside"], report.counts["keyed_incomplete"]) == (4, 1)
    positions = json.loads(outcomes[0][3].splitlines()[-1])["state"]
    assert positions == sorted(positions)


@pytest.mark.parametrize("command", [builder.replay, builder.verify])
def test_a_worker_that_dies_is_reported_with_its_streams(tmp_path, monkeypatch, command):
    monkeypatch.setattr(reading, "PARTITION_ROWS", 2)
    crash = "__import__('faulthandler')._sigsegv() if data['n'] == 4 else None; return {"
    step = FLAGS["upcasters/set.py"].replace("return {", crash)
    builder.make(tmp_path, {**FLAGS, "upcasters/set.py": step}, [event(f"s{n}", "Set.v1", {"n": n}) for n in range(8)])
    report = command(tmp_path, workers=2)
    finding = only_finding(report)
    assert (finding.code, "SIGSEGV" in finding.message) == ("worker-died", True)
    assert "s4" in finding.examples[0]["streams"]
    assert report.counts["events_read"] == 8 - len(finding.examples[0]["streams"])


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("raise OSError(28, 'No space left on device')", "No space left"),
        ("raise BrokenPipeError(32, 'Broken pipe')", "Broken pipe"),
        ("db = private_database(); db.run('PRAGMA max_page_count = 1'); db.run('CREATE TABLE t (a)')", "TMPDIR"),
    ],
)
def test_a_disk_error_in_a_worker_is_an_error(tmp_path, statement, message):
    builder.make(tmp_path)
    code = f"from workbench.stores.sql.dialects.registry import private_database; {statement}"
    with Workers(builder.load(tmp_path), 1) as workers, pytest.raises(WorkbenchError, match=message):
        workers.submit(execute, code).result()


def test_a_worker_stubs_a_c_function_that_was_imported_by_name(tmp_path):
    files = {"upcasters/waiting.py": "from time import sleep"}
    builder.make(tmp_path, ONE_TO_ONE | files, config='[stubs]\n"time:sleep" = "mute"')
    code = "with project.guarded(): assert type(__import__('upcasters.waiting').waiting.sleep) is not type(len)"
    with Workers(builder.load(tmp_path), 1) as workers:
        workers.submit(execute, code).result()


def execute(project, code):
    exec(code, {"project": project})
