import sys
from uuid import UUID

import pytest

from workbench import WorkbenchError

SERVICES = """
import functools
real = []

def send(to, subject="Hello"):
    real.append(to)

async def post(to):
    real.append(to)

def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)
    return wrapper

@logged
def decorated(to):
    real.append(to)

@logged
async def decorated_post(to):
    real.append(to)

@functools.lru_cache
def cached(to):
    real.append(to)

class Mailer:
    def send(self, to):
        real.append(to)
    @staticmethod
    def static(to):
        real.append(to)
    @classmethod
    def of_class(cls, to):
        real.append(to)
    async def post(self, to):
        real.append(to)
    def __call__(self, to):
        real.append(to)

class Bulk(Mailer):
    pass

mailer = Mailer()

def lines():
    yield
"""


@pytest.mark.parametrize(
    ("name", "bound"),
    [
        ("send", "services.send"),
        ("send", "functools.partial(services.send, subject='Hi')"),
        ("decorated", "services.decorated"),
        ("cached", "services.cached"),
        ("Mailer.send", "services.Bulk().send"),
        ("Bulk.send", "services.Bulk().send"),
        ("mailer.send", "services.mailer.send"),
        ("mailer", "services.mailer"),
        ("Mailer.static", "services.Mailer.static"),
        ("Mailer.of_class", "services.Bulk.of_class"),
        ("post", "services.post"),
        ("decorated_post", "services.decorated_post"),
        ("Mailer.post", "services.mailer.post"),
    ],
)
def test_a_muted_call_is_counted_and_does_nothing(load, run_handler, name, bound):
    call = "asyncio.run(act('ann'))" if "post" in name else "act('ann')"
    app = f"import asyncio, functools, services\nact = {bound}\ndef run(event):\n    return {call}"
    outcome = run_handler(load(app, f'"services:{name}" = "mute"', services=SERVICES), {}, {})
    assert (outcome.results, outcome.faults, outcome.calls) == ([None, None], [], {f"services:{name}": 2})
    assert outcome.log[0][1]["to"] == "ann"
    assert sys.modules["services"].real == []
    sys.modules["app"].run(None)
    assert sys.modules["services"].real == ["ann"]


@pytest.mark.parametrize("name", ["Bulk.send", "mailer.send"])
def test_a_stub_leaves_other_receivers_alone(load, run_handler, name):
    app = "import services\ndef run(event):\n    services.Mailer().send('ann')"
    assert run_handler(load(app, f'"services:{name}" = "mute"', services=SERVICES)).calls == {}
    assert sys.modules["services"].real == ["ann"]


def test_a_c_function_is_muted_wherever_it_is_held(load, run_handler, tmp_path):
    app = """
        import functools, os
        from os import mkdir as imported
        class Holder:
            of_class = os.mkdir
            def __init__(self):
                self.of_instance = os.mkdir
        def closure(make):
            return lambda path: make(path)
        holder, table, listed = Holder(), {"make": os.mkdir}, [os.mkdir]
        closed, partial = closure(os.mkdir), functools.partial(os.mkdir, mode=0o700)
        def run(event, default=os.mkdir, *, keyword=os.mkdir):
            return [
                make("new") for make in
                (os.mkdir, imported, holder.of_class, holder.of_instance, table["make"], listed[0], closed, partial,
                 default, keyword)
            ]
    """
    project = load(app, '"os:mkdir" = "mute"')
    outcome = run_handler(project)
    assert (outcome.faults, outcome.calls) == ([], {"os:mkdir": 10})
    assert not (tmp_path / "new").exists()
    with project.guarded():
        (tmp_path / "ours").mkdir()
    assert (tmp_path / "ours").is_dir()
    module = sys.modules["app"]
    assert module.imported is module.Holder.of_class is module.partial.func is module.run.__defaults__[0]
    assert type(module.imported) is type(len)


def test_a_muted_call_with_wrong_arguments_still_fails(load, run_handler):
    project = load(
        "import services\ndef run(event):\n    services.send()", '"services:send" = "mute"', services=SERVICES
    )
    with pytest.raises(TypeError, match="'to'"):
        run_handler(project)


def test_each_project_keeps_its_own_stubs(load, run_handler):
    app = "import services\ndef run(event):\n    services.send('ann')"
    muted, plain = load(app, '"services:send" = "mute"', services=SERVICES), load(app, services=SERVICES)
    assert [run_handler(project).calls.total() for project in (muted, plain, muted)] == [1, 0, 1]
    with muted.guarded():
        assert run_handler(muted).calls.total() == 1


IDS = [UUID(int=1), UUID(int=2)]
TWO_IDS = "from uuid import uuid4\ndef run(event):\n    return [uuid4(), uuid4()]"
FROM_EVENT = '"uuid:uuid4" = { from_event = "metadata.ids" }'


def test_from_event_hands_back_each_events_ids_in_order(load, run_handler):
    outcome = run_handler(load(TWO_IDS, FROM_EVENT), {"metadata": {"ids": IDS}}, {"metadata": {"ids": IDS[::-1]}})
    assert (outcome.results, outcome.faults) == ([IDS, IDS[::-1]], [])


@pytest.mark.parametrize("metadata", [None, {}, {"ids": IDS[0]}, {"ids": ["secret", "secret"]}])
def test_an_id_that_the_event_lacks_is_a_fault(load, run_handler, metadata):
    outcome = run_handler(load(TWO_IDS, FROM_EVENT), {"metadata": metadata})
    assert (outcome.codes, outcome.lines, outcome.raised) == (["not-recorded"], [3], outcome.faults)
    assert "secret" not in outcome.faults[0].message


def test_from_event_is_no_help_to_a_step(load, run_handler):
    assert run_handler(load(TWO_IDS, FROM_EVENT), {"metadata": {"ids": IDS}}, as_step=True).codes == ["chance-in-step"]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ('"services:sned" = "mute"', "Did you mean 'send'"),
        ('"servises:send" = "mute"', "Did you mean 'services'"),
        ('"json.decodr:x" = "mute"', "Did you mean 'json.decoder'"),
        ('"services.send" = "mute"', "Did you mean 'services:send'"),
        ('services.send = "mute"', "in quotes"),
        ('"services:send" = "muted"', "Did you mean 'mute'"),
        ('"services:send" = true', "no kind of stub"),
        ('"services:send" = { recordng = "x" }', "Did you mean 'recording'"),
        ('"services:send" = { recording = 1 }', "`recording` must be text"),
        ('"services:send" = { recording = "x", from_event = "data.x" }', "no kind of stub"),
        ('"services:send" = { recording = "x", lag = "5s" }', "number of seconds"),
        ('"services:send" = { from_event = "ids" }', "path into data or metadata"),
        ('"services:Mailer" = "mute"', "not a function"),
        ('"services:real" = "mute"', "not a function"),
        ('"services:lines" = "mute"', "generator"),
        ('"datetime:datetime.now" = "mute"', "written in C"),
        ('"sqlite3:Connection.execute" = "mute"', "written in C"),
    ],
)
def test_a_bad_entry_is_an_error_with_the_fix(load, entry, message):
    with pytest.raises(WorkbenchError, match=message):
        load("", entry, services=SERVICES)
