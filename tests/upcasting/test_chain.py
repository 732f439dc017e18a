"""The chain as an application uses it, and the faults that teams meet in chains."""

import itertools

import builder
import pytest
from samples import ONE_TO_ONE, RENUMBERING
from support import codes, event, only_finding, passed, write
from upcasting.helpers import project_with, stream

import workbench
from workbench import Event, Fault
from workbench.results.findings import Refusal


def kinds_and_data(events):
    return [(f"{each.type}.v{each.version}", each.data) for each in events]


@pytest.fixture
def chain(tmp_path):
    return workbench.load(write(tmp_path, {**RENUMBERING, "workbench.toml": ""}))


def test_every_part_of_a_split_goes_through_the_rest_of_the_chain(chain):
    out = list(chain.upcast(stream(("Started.v1", {"currency": "CHF", "euros": 2}))))
    assert kinds_and_data(out) == [("Opened.v1", {"currency": "CHF"}), ("Paid.v3", {"cents": 200, "currency": "CHF"})]
    assert [(each.sequence, each.position) for each in out] == [(1, 10), (1, 10)]


def test_a_merge_looks_past_drops_and_other_streams_and_takes_its_last_envelope(chain):
    ours = stream(("Street.v1", {"street": "s"}), ("Ping.v1", {}), ("City.v1", {"city": "c"}))
    out = list(chain.upcast([ours[0], *stream(("Took.v1", {"cents": 1}), id="b"), *ours[1:]]))
    assert kinds_and_data(out) == [("Refunded.v1", {"cents": 1}), ("Moved.v1", {"street": "s", "city": "c"})]
    assert out[1].sequence == 3


@pytest.mark.parametrize("kinds", ["Street", "City", "City Street", "Street Street City", "Street Opened City"])
def test_an_unpaired_part_is_never_lost_in_silence(chain, kinds):
    payloads = {"Street": {"street": "s"}, "City": {"city": "c"}, "Opened": {"currency": "EUR"}}
    with pytest.raises(Fault, match="unpaired-part"):
        list(chain.upcast(stream(*((f"{kind}.v1", payloads[kind]) for kind in kinds.split()))))


def test_it_is_lazy_and_leaves_the_callers_events_alone(chain):
    (stored,) = stream(("Paid.v1", {"euros": 1}))
    assert len(list(itertools.islice(chain.upcast(itertools.repeat(stored)), 3))) == 3
    assert (stored.version, stored.data) == (1, {"euros": 1})


def test_the_tail_of_a_stream_takes_context_from_the_caller_and_never_from_the_default(chain):
    tail = stream(("Paid.v2", {"cents": 1}), first=5)
    with pytest.raises(Fault, match="earlier="):
        list(chain.upcast(tail))
    for answer in ({"currency": "CHF"}, *stream(("Started.v1", {"currency": "CHF", "euros": 0}))):
        (out,) = chain.upcast(tail, earlier=lambda stream_id, type, answer=answer: answer)
        assert out.data["currency"] == "CHF"


def test_parts_of_a_split_share_nothing(tmp_path):
    steps = """
@split("A.v1", into=["B.v1", "C.v1"])
def both(data):
    yield "B.v1", data
    yield "C.v1", data

@upcast("B.v1", to="B.v2")
def change(data):
    data["nested"]["x"] = 2
    return data
"""
    chain = workbench.load(project_with(tmp_path, steps, "A.v1", "B.v1", "B.v2", "C.v1"))
    assert [each.data["nested"]["x"] for each in chain.upcast(stream(("A.v1", {"nested": {"x": 1}})))] == [2, 1]


@pytest.mark.parametrize(
    ("steps", "code", "line"),
    [
        ('a = rename("A.v1", to="A.v2")\nb = drop("A.v1", reason="")', "fork", 3),
        ('a = rename("A.v1", to="A.v1")', "cycle", 2),
        ('a = rename("A.v1", to="A.v2")\nb = rename("A.v2", to="A.v1")', "cycle", 2),
        ('a = rename("A.v1", to="A.v7")', "missing-schema", 2),
        ('@upcast("A.v1", to="A.v2", needs=["B"])\ndef a(data, context): ...', "unknown-type", 2),
    ],
)
def test_a_broken_chain_is_refused_before_any_event_is_read(tmp_path, steps, code, line):
    project_with(tmp_path, steps, "A.v1", "A.v2")  # and there is no store to read
    finding = only_finding(builder.replay(tmp_path))
    assert (finding.code, finding.file, finding.line) == (code, str(tmp_path / "upcasters/steps.py"), line)
    with pytest.raises(Refusal, match=code):
        workbench.load(tmp_path)


def test_a_deleted_step_is_named(tmp_path):
    project_with(tmp_path, 'a = rename("A.v2", to="A.v3")', "A.v1", "A.v2", "A.v3")
    assert only_finding(builder.verify(tmp_path)).message == "No step leads from A.v1 to A.v2."


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("return []", "invalid-output"),
        ("raise SystemExit", "step-crashed"),
        ("return context.earlier('A')", "missing-context"),
    ],
)
def test_a_step_that_gives_no_valid_payload_is_a_fault(tmp_path, body, code):
    steps = f'@upcast("A.v1", to="A.v2")\ndef step(data, context):\n    {body}'
    with pytest.raises(Fault) as raised:
        list(workbench.load(project_with(tmp_path, steps, "A.v1", "A.v2")).upcast(stream(("A.v1", {}))))
    assert (raised.value.code.name, raised.value.path) == (code, ())


@pytest.mark.parametrize("result", ["None", "[('C.v1', {})]", "[{}]", "{'B.v1': {}}"])
def test_a_split_must_give_parts_of_its_own_kinds(tmp_path, result):
    steps = f'@split("A.v1", into=["B.v1"])\ndef step(data):\n    return {result}'
    with pytest.raises(Fault, match="bad-split"):
        list(workbench.load(project_with(tmp_path, steps, "A.v1", "B.v1", "C.v1")).upcast(stream(("A.v1", {}))))


def test_a_stored_event_that_breaks_an_assumption_is_a_fault(tmp_path):
    steps = '@upcast("A.v1", to="A.v2", assume=lambda data: data["x"] > 0)\ndef step(data):\n    return data'
    chain = workbench.load(project_with(tmp_path, steps, "A.v1", "A.v2"))
    assert len(list(chain.upcast(stream(("A.v1", {"x": 1}))))) == 1
    with pytest.raises(Fault, match="broken-assumption"):
        list(chain.upcast(stream(("A.v1", {"x": 0}))))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["events.db", "events.jsonl"])
def test_a_missing_version_is_the_first_and_is_counted(tmp_path, name):
    events = [event("a", "Paid", {"euros": 1}), event("a", "Paid", {"euros": 2}, version="")]
    builder.make(tmp_path, events=events, store=tmp_path / name)
    counts = passed(builder.verify(tmp_path)).counts
    assert (counts["events_without_version"], counts["events_upcast"]) == (2, 2)


def test_a_version_newer_than_the_schemas_is_a_finding(tmp_path):
    builder.make(tmp_path, events=[event("a", "Paid.v4", {"cents": 1, "currency": "EUR"}, position=7)])
    finding = only_finding(builder.replay(tmp_path))
    assert (finding.code, finding.examples[0]["position"], finding.examples[0]["kind"]) == (
        "unknown-version",
        7,
        "Paid.v4",
    )


def test_a_projection_gets_renamed_events_under_the_new_name_only(tmp_path):
    builder.make(tmp_path, events=[event("a", "Took.v1", {"cents": 3})])
    assert '"cents":-3' in builder.states(tmp_path)
    write(tmp_path, {"projections/total.py": ONE_TO_ONE["projections/total.py"].replace('"Refunded"', '"Took"')})
    assert codes(builder.replay(tmp_path)) == ["unknown-type"]


def test_an_applications_metadata_need_not_be_json(chain):
    metadata = {"span": object()}
    (out,) = chain.upcast([Event("a", "Paid", {"euros": 1}, metadata=metadata)])
    assert out.metadata is metadata
