import os
import random
import time
import uuid
from datetime import UTC, datetime

import pytest

from workbench.events import Row

MOMENT = datetime(2020, 2, 3, 4, 5, 6, 789012, UTC)
IMPORTS = """
import datetime, os, random, secrets, time, uuid
from os import urandom
from random import choice, gauss, getrandbits, random as imported_random
from time import time as imported_time
generator = random.Random()
system = random.SystemRandom()
def run(event):
    return """
CLOCKS = {
    "datetime.datetime.now(datetime.UTC)": MOMENT,
    "datetime.date.today()": MOMENT.astimezone().date(),
    "time.time_ns()": 1580702706789012000,
    "imported_time()": pytest.approx(MOMENT.timestamp(), abs=1e-6),
    "time.gmtime().tm_year": 2020,
}
DRAWS = [
    "random.random()",
    "imported_random()",
    "getrandbits(64)",
    "choice(range(10**12))",
    "gauss(0, 1)",
    "random.Random().random()",
    "generator.randrange(10**12)",
    "generator.gauss(0, 1)",
    "system.random()",
    "uuid.uuid4()",
    "secrets.token_hex()",
    "secrets.randbelow(10**12)",
    "os.urandom(8)",
    "urandom(8)",
]


@pytest.mark.parametrize("reading", CLOCKS)
def test_a_handler_reads_the_events_time(load, run_handler, reading):
    outcome = run_handler(load(IMPORTS + reading))
    assert (outcome.results, outcome.faults) == ([CLOCKS[reading]], [])


def test_reading_the_clock_for_an_event_without_a_time_is_a_fault(load, run_handler):
    outcome = run_handler(load(IMPORTS + "time.time()"), {"recorded_at": None})
    assert (outcome.codes, outcome.lines) == (["no-event-time"], [8])


@pytest.mark.parametrize("draw", DRAWS)
def test_draws_follow_from_stream_and_index_in_handlers_and_are_faults_in_steps(load, run_handler, draw):
    project = load(IMPORTS + draw)
    first = run_handler(project, {}, {}, {})
    other = run_handler(load(IMPORTS + draw), {"stream_id": "b"}, {})
    assert len({*first.results, other.results[0]}) == 4
    assert other.results[1] == first.results[1]
    assert first.faults == []

    in_step = run_handler(project, {}, {}, as_step=True)
    assert (in_step.codes, in_step.lines) == (["chance-in-step"], [8])
    assert in_step.results[0] not in (in_step.results[1], first.results[0])


def test_a_step_gets_the_real_time_and_a_fault(load, run_handler):
    before = time.time()
    outcome = run_handler(load(IMPORTS + "time.time()"), as_step=True)
    assert outcome.results[0] >= before
    assert (outcome.codes, outcome.lines) == (["clock-in-step"], [8])


@pytest.mark.parametrize("as_step", [False, True])
@pytest.mark.parametrize("draw", ["random.Random(1).random()", "random.seed(1) or random.random()"])
def test_an_explicit_seed_is_respected(load, run_handler, draw, as_step):
    outcome = run_handler(load(IMPORTS + draw), as_step=as_step)
    assert (outcome.results, outcome.faults) == ([random.Random(1).random()], [])


@pytest.mark.filterwarnings("ignore:old")
@pytest.mark.parametrize("as_step", [False, True])
def test_logging_warnings_imports_and_event_loops_raise_no_alarm(load, run_handler, as_step):
    app = """
        import asyncio, logging, warnings
        def run(event):
            logging.getLogger("app").error("seen")
            warnings.warn("old")
            import services
            return asyncio.run(asyncio.sleep(0.001, services.STARTED > 1.7e9))
    """
    project = load(app, services="import time, uuid\nSTARTED, ID = time.time(), uuid.uuid4()")
    outcome = run_handler(project, {"recorded_at": None}, as_step=as_step)
    assert (outcome.results, outcome.faults) == ([True], [])


def test_between_rows_time_and_chance_are_real(load):
    before = time.time()
    with load(IMPORTS + "1").guarded() as guard:
        guard.event = Row("a", "Happened", b"{}", recorded_at=MOMENT).as_event({})
        assert time.time() >= before
        assert uuid.uuid4() != uuid.uuid4()
    assert guard.faults == []


def test_everything_is_put_back(load, run_handler):
    def snapshot():
        return os.urandom, random.random, open, random.Random.seed.__code__, set(vars(random.seed.__self__))

    before, state = snapshot(), random.getstate()
    run_handler(load(IMPORTS + "random.seed(1), random.random()"))
    assert (snapshot(), random.getstate()) == (before, state)
