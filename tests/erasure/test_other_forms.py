"""A personal value in another form than it is marked in."""

import builder
import pytest
from support import closed, codes, event, passed

MARK = {"x-personal": True}


@pytest.mark.parametrize(
    ("note", "is_theirs"),
    [("Ingrid Halvorsens Konto", True), ("Ingrid M. Halvorsen called", True), ("Ingrid Halvorsenberg", False)],
)
def test_forget_finds_a_name_with_an_initial_or_in_the_genitive(tmp_path, note, is_theirs):
    files = {"schemas/Joined/v1.json": closed(name={"type": "string"} | MARK, note="string")}
    builder.make(tmp_path, files, [event("c-1", "Joined.v1", {"name": "Ingrid Halvorsen", "note": note})])
    report = builder.forget(tmp_path, "c-1", overwrite=True, dry_run=True)
    assert codes(report) == (["plaintext-in-events"] if is_theirs else [])


def test_an_anonymized_copy_replaces_a_zero_and_a_date_that_is_repeated_as_a_number(tmp_path):
    marked = {"born": {"type": "string"} | MARK, "phone": {"type": "string"} | MARK, "debt": {"type": "number"} | MARK}
    data = '{"born": "1980-03-14", "phone": "030 555120", "debt": 0.0, "y": 19800314, "t": 30555120}'
    files = {"schemas/Joined/v1.json": closed(**marked, y="integer", t="integer")}
    builder.make(tmp_path, files, [event("c-1", "Joined.v1", data)])
    passed(builder.anonymized_copy(tmp_path, tmp_path / "safe.jsonl"))
    copy = (tmp_path / "safe.jsonl").read_text()
    assert [value for value in ("19800314", "30555120", '"debt":0.0') if value in copy] == []
