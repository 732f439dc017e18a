"""A personal value in another form than it is marked in."""

import base64
import hashlib

import builder
import pytest
from support import closed, codes, event, passed

from workbench import reports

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


def forget_beside(root, value, note, stream="c-1"):
    files = {"schemas/Joined/v1.json": closed(v={"type": "string"} | MARK), "schemas/Noted/v1.json": closed(t="string")}
    builder.make(root, files, [event("c-1", "Joined.v1", {"v": value}), event(stream, "Noted.v1", {"t": note})])
    return builder.forget(root, "c-1", overwrite=True, dry_run=True)


@pytest.mark.parametrize(
    ("value", "note"),
    [
        # What looks like an escape may be none.
        (r"CORP\nwhitlock", r"CORP\nwhitlock"),
        ("Miriam &amp; Tobias Feldmann", "for Miriam &amp; Tobias Feldmann"),
        ("Miriam &amp; Tobias Feldmann", "for Miriam & Tobias Feldmann"),
        ("https://example.org/in/jos%C3%A9-penalosa", "https://example.org/in/jos%C3%A9-penalosa"),
        ("dagny@example.org", "LIKE '%dagny@example.org%'"),
        ("07700900123", "LIKE '%07700900123%'"),
        ("tbrönnerman", r"CORP\tbrönnerman"),
        ("Regina Falangee", "Tom&regina falangee"),
        # Layers and sorts of escapes.
        ("dagny@example.org", "to=dagny%2540example.org"),
        ("Siobhan O'Connell", "Siobhan O&amp;#39;Connell"),
        ("Björn Lindqvist", r"b'Bj\xc3\xb6rn Lindqvist'"),
        ("Björn Lindqvist", "Bj%F6rn+Lindqvist"),
        # Punctuation, case and accents.
        ("DE89370400440532013000", "refund to DE89 3704 0044 0532 0130 00"),
        ("Siobhan OConnell", "Siobhan O'Connell"),
        ("Işık Yıldırım", "IŞIK YILDIRIM"),  # noqa: RUF001
        ("Οδυσσέας Παππάς", "ΟΔΥΣΣΕΑΣ ΠΑΠΠΑΣ"),
        ("Łukasz Wałęsa", "Lukasz Walesa"),
        ("Günther Müller", "Guenther Mueller"),
        ("Guenther Mueller", "Günther Müller"),
        ("020 7946 0958", "+44 20 7946 0958"),
        ("202-555-0143", "+12025550143"),
    ],
)
def test_forget_finds_a_copy_in_another_stream_however_it_is_written(tmp_path, value, note):
    assert codes(forget_beside(tmp_path, value, note, "c-2")) == ["plaintext-in-events"]


@pytest.mark.parametrize("note", ["born November 7, 1968", "7th of Nov. 1968", "07-NOV-1968"])
def test_forget_finds_a_date_with_the_name_of_its_month(tmp_path, note):
    assert codes(forget_beside(tmp_path, "1968-11-07", note)) == ["plaintext-in-events"]


@pytest.mark.parametrize(
    ("value", "note"),
    [
        ("1968-11-07", "7 March 1968, or 17 November 1968"),
        ("ab@example.org", "a.b@example.org"),
        ("020 7946 0958", "order 9912079460958"),
        ("DE89370400440532013000", "DE89 3704 0044 0532 0130 01"),
    ],
)
def test_forget_passes_over_another_value(tmp_path, value, note):
    passed(forget_beside(tmp_path, value, note))


def test_an_unknown_subject_is_not_offered_as_a_stream_to_explain(tmp_path):
    forget_beside(tmp_path, "Ingrid Halvorsen", "")
    text = reports.render(builder.forget(tmp_path, "ingrid@example.org", overwrite=True, dry_run=True), "text")
    assert "unknown-subject" in text
    assert "wb explain" not in text


ADDRESS = "dagny@example.org"


@pytest.mark.parametrize(
    ("value", "id"),
    [
        ("Łukasz Wałęsa", "user-lukasz-walesa"),
        (ADDRESS, f"u-{hashlib.sha256(ADDRESS.encode()).hexdigest()[:12]}"),
        (ADDRESS, f"u-{ADDRESS.encode().hex()}"),
        (ADDRESS, f"u-{base64.urlsafe_b64encode(ADDRESS.encode()).decode().rstrip('=')}"),
    ],
)
def test_an_anonymized_copy_replaces_an_id_that_is_made_from_a_marked_value(tmp_path, value, id):
    files = {"schemas/Joined/v1.json": closed(v={"type": "string"} | MARK)}
    builder.make(tmp_path, files, [event(id, "Joined.v1", {"v": value})])
    passed(builder.anonymized_copy(tmp_path, tmp_path / "safe.jsonl"))
    assert id not in (tmp_path / "safe.jsonl").read_text()


def test_a_field_marked_false_does_not_carry_a_rare_marked_value_into_an_anonymized_copy(tmp_path):
    marked = {"type": "string"} | MARK
    cleared = {"type": "string", "x-personal": False}
    files = {"schemas/Joined/v1.json": closed(name=marked, city=marked, note=cleared, branch=cleared)}
    names = ["Harriet Vane", "Peter Wimsey", "Mervyn Bunter", "Charles Parker", "Katharine Climpson"]
    notes = ["ask HARRIET VANE", *["by post"] * 4]
    payloads = [
        {"name": name, "city": "Cambridge", "note": note, "branch": "Cambridge"}
        for name, note in zip(names, notes, strict=True)
    ]
    builder.make(tmp_path, files, [event(f"c-{at}", "Joined.v1", data) for at, data in enumerate(payloads)])
    passed(builder.anonymized_copy(tmp_path, tmp_path / "safe.jsonl"))
    copy = (tmp_path / "safe.jsonl").read_text()
    assert "HARRIET" not in copy
    assert copy.count('"note":"by post"') == 4
    assert copy.count('"branch":"Cambridge"') == 5
