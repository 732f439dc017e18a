import asyncio
import json
import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pytest
import time_machine

from workbench import WorkbenchError, record

SERVICES = """
from workbench import record
answer = None

@record("calls/rates.jsonl", ignore=["api_key"])
def fetch(currency, base="EUR", api_key=None):
    return answer

class Client:
    @record("calls/rates.jsonl")
    async def fetch(self, currency):
        return answer
"""
APP = "from services import fetch\ndef run(event):\n    return fetch(base='EUR', currency=event.data.get('in', 'USD'))"
STUB = '"services:fetch" = { recording = "calls/rates.jsonl" }'
LINE = {
    "format": 1,
    "function": "services:fetch",
    "at": "2020-01-01T00:00:00Z",
    "arguments": {"currency": "USD", "base": "EUR"},
    "result": "é",
}


def in_production(day, answer, call=lambda services: services.fetch("USD", api_key="secret")):
    services = sys.modules["services"]
    services.answer = answer
    with time_machine.travel(datetime(2020, 1, day, tzinfo=UTC), tick=False):
        assert call(services) is answer
    services.answer = "live"


def on(day, time="00:00:00"):
    return {"recorded_at": f"2020-01-{day:02}T{time}Z"}


def test_a_replay_gets_the_answer_that_held_at_the_events_time(load, run_handler, tmp_path):
    project = load(APP, STUB, services=SERVICES)
    in_production(20, "late")
    in_production(10, "early")
    recorded = (tmp_path / "calls/rates.jsonl").read_text()
    outcome = run_handler(project, on(10), on(19), on(20), on(25))
    assert (outcome.results, outcome.faults, outcome.calls) == (["early", "early", "late", "late"], [], {})
    assert run_handler(project, on(19), as_step=True).results == ["early"]
    assert (tmp_path / "calls/rates.jsonl").read_text() == recorded
    assert "secret" not in recorded


@pytest.mark.parametrize(
    ("event", "code"),
    [
        (on(9), "not-recorded"),
        (on(11) | {"data": {"in": "CHF"}}, "not-recorded"),
        ({"recorded_at": None}, "no-event-time"),
    ],
)
def test_a_call_without_an_answer_is_a_fault_and_never_live(load, run_handler, event, code):
    project = load(APP, STUB, services=SERVICES)
    in_production(10, "early")
    in_production(20, "late")
    outcome = run_handler(project, event)
    assert (outcome.results, outcome.codes, outcome.lines, outcome.raised) == ([], [code], [3], outcome.faults)
    assert "CHF" not in outcome.faults[0].message


def test_an_answer_that_never_changed_needs_no_time(load, run_handler):
    project = load(APP, STUB, services=SERVICES)
    in_production(10, "same")
    in_production(20, "same")
    assert run_handler(project, {"recorded_at": None}).results == ["same"]


def test_lag_finds_the_call_that_a_reactor_made_just_after_the_event(load, run_handler):
    project = load(APP, STUB.replace(" }", ", lag = 5 }"), services=SERVICES)
    in_production(10, "early")
    in_production(20, "late")
    outcome = run_handler(project, on(9, "23:59:58"), on(19, "23:59:54"), on(19, "23:59:55"))
    assert outcome.results == ["early", "early", "late"]


def test_a_result_comes_back_with_its_types_and_unshared(load, run_handler):
    answer = {
        "values": [Decimal("1.10"), 0.1, 1e22, float("inf"), 10**25, True, None, UUID(int=1), b"\xff", (1, (2,)), {3}],
        "times": [date(2020, 1, 1), datetime(2020, 1, 1, tzinfo=UTC)],
        "keys": [{1: "a", (2, 3): "b"}, {"$decimal": "text"}],
    }
    project = load(APP, STUB, services=SERVICES)
    in_production(1, answer)
    first, second = run_handler(project, on(2), on(2)).results
    assert repr(first) == repr(answer)
    assert first["values"] is not second["values"]


def test_arguments_match_by_value_to_the_last_digit(load, run_handler):
    app = "import decimal, services\ndef run(event):\n    return services.fetch(decimal.Decimal(event.data['amount']))"
    project = load(app, STUB, services=SERVICES)
    amounts = ["1.5", "0.10000000000000000000000001", "0.10000000000000000000000002"]
    for amount in amounts:
        in_production(1, amount, lambda services, amount=amount: services.fetch(Decimal(amount)))
    assert run_handler(project, *({"data": {"amount": f"{amount}0"}} for amount in amounts)).results == amounts


def test_a_coroutine_method_is_recorded_and_answered(load, run_handler):
    app = "import asyncio, services\ndef run(event):\n    return asyncio.run(services.Client().fetch('USD'))"
    project = load(app, STUB.replace(":fetch", ":Client.fetch"), services=SERVICES)
    in_production(1, "of the method", lambda services: asyncio.run(services.Client().fetch("USD")))
    in_production(2, "of the function")
    assert run_handler(project, on(3)).results == ["of the method"]


def test_a_call_that_cannot_be_recorded_still_returns(tmp_path, caplog):
    assert record(tmp_path)(lambda: 1)() == 1
    assert record(tmp_path / "calls.jsonl")(lambda: range(2))() == range(2)
    assert [" was not recorded" in message for message in caplog.messages] == [True, True]


def test_ignoring_a_misspelt_parameter_is_an_error(tmp_path):
    with pytest.raises(WorkbenchError, match="Did you mean 'api_key'"):
        record(tmp_path / "calls.jsonl", ignore=["apikey"])(lambda api_key: None)


def write_recording(folder, content):
    (folder / "calls").mkdir()
    (folder / "calls/rates.jsonl").write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())


def test_a_recording_saved_on_windows_before_a_parameter_was_added_is_read(load, run_handler, tmp_path):
    line = json.dumps(LINE, ensure_ascii=False)
    write_recording(tmp_path, f"{line}\r\n\r\n".encode("utf-8-sig"))
    assert run_handler(load(APP, STUB, services=SERVICES)).results == ["é"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "There is no file"),
        (b"", "has no call of services:fetch"),
        (b'\n{"format": 1, "fun', "rates.jsonl:2: this line is not JSON"),
        (json.dumps(LINE).encode("utf-16"), "not UTF-8"),
        (LINE | {"format": 2}, "Upgrade wb"),
        (LINE | {"function": "services:fetch_"}, "Did you mean 'services:fetch_'"),
        (LINE | {"at": "01/02/2020"}, "`at` is not a time"),
        (LINE | {"arguments": []}, "not a recorded call"),
        (LINE | {"arguments": {"curency": "USD"}}, "rates.jsonl:1: .* Did you mean 'currency'"),
        (LINE | {"arguments": {"base": "EUR"}}, "lacks 'currency'"),
        (LINE | {"result": {"$decimal": "1,5"}}, "does not fit its tag"),
    ],
)
def test_a_bad_recording_is_an_error_before_any_event(load, run_handler, tmp_path, content, message):
    if content is not None:
        write_recording(tmp_path, content)
    with pytest.raises(WorkbenchError, match=message):
        run_handler(load(APP, STUB, services=SERVICES))
