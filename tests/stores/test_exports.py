"""Dumps of Kafka, CloudEvents and KurrentDB, and CSV logs, with no configuration."""

import base64
import json
import re
import shutil
import subprocess

import builder
import pytest
from support import passed, unavailable, write

from workbench import WorkbenchError

SEEN = """
    from workbench import Projection
    seen = Projection("seen", initial=list)
    seen.on("Paid")(lambda state, event: [*state, event.data])
"""
PAID = [("a", 0, {"cents": 1}), ("b", 0, {"cents": 2}), ("a", 1, {"cents": 3})]
STATES = {"a": [{"cents": 1}, {"cents": 3}], "b": [{"cents": 2}]}


def kcat(n, stream, number, data):
    payload = {"payload": json.dumps({"type": "Paid", **data})}
    return {"topic": "bank", "partition": ord(stream), "offset": number, "ts": 9 - n, "key": stream, **payload}


def cloud_event(n, stream, number, data):
    payload = {"data_base64": base64.b64encode(json.dumps(data).encode()).decode()} if n else {"data": data}
    head = {"specversion": "1.0", "id": f"e{n}", "source": "/bank", "subject": stream, "sequence": f"{n:03}"}
    return {**head, "type": "Paid", **payload}


def kurrent_feed(n, stream, number, data):
    head = {"eventId": f"e{n}", "streamId": stream, "eventNumber": number, "eventType": "Paid"}
    return {**head, "data": json.dumps(data), "metaData": ""}


def kurrent_client(n, stream, number, data):
    position = {"commit": str(95 + 3 * n), "prepare": str(95 + 3 * n)}
    return {
        "id": f"e{n}",
        "streamId": stream,
        "revision": str(number),
        "type": "Paid",
        "data": data,
        "position": position,
    }


def project(root, name, text, config=""):
    (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return write(root, {"workbench.toml": f"store = '{name}'\n{config}", "projections/seen.py": SEEN})


def dump(root, lines):
    return project(root, "dump.json", "".join(json.dumps(it) + "\n" for it in lines))


@pytest.mark.parametrize("line", [kcat, cloud_event, kurrent_feed, kurrent_client])
@pytest.mark.parametrize("backwards", [False, True])
def test_an_export_is_read_in_its_own_order(tmp_path, line, backwards):
    lines = [line(n, *it) for n, it in enumerate(PAID)]
    dump(tmp_path, [lines[0], lines[2], lines[1]] if line is kcat else lines[:: -1 if backwards else 1])
    assert builder.states_by_key(tmp_path) == STATES
    passed(builder.init(tmp_path))
    assert json.loads((tmp_path / "schemas/Paid/v1.json").read_text())["required"] == ["cents"]
    passed(builder.verify(tmp_path))


@pytest.mark.parametrize("line", [kcat, cloud_event, kurrent_feed, kurrent_client])
def test_an_event_that_was_dumped_twice_is_not_counted_twice(tmp_path, line):
    with pytest.raises(WorkbenchError, match=r"more than once|offset"):
        builder.replay(dump(tmp_path, [line(0, *PAID[0])] * 2))


def test_what_is_no_event_is_left_out_and_counted(tmp_path):
    link = kurrent_feed(5, "$ce-bank", 0, "") | {"eventType": "$>", "data": "0@a"}
    report = passed(builder.inspect(dump(tmp_path, [link, kurrent_feed(0, *PAID[0])])))
    assert (report.details["layout"], report.counts["events_read"], report.counts["events_left_out"]) == (
        "KurrentDB",
        1,
        1,
    )


def test_each_kafka_message_is_an_envelope_or_not(tmp_path):
    payloads = [{"data": {"cents": 1}, "id": 1}, {"data": {"x": 1}, "cents": 2}]
    lines = [kcat(n, "a", n, it) | {"headers": ["trace", "A", "trace", "B"]} for n, it in enumerate(payloads)]
    assert builder.states_by_key(dump(tmp_path, lines)) == {"a": [{"cents": 1}, payloads[1]]}
    passed(builder.copy(tmp_path, tmp_path / "new.jsonl"))
    assert ('"trace":["A","B"]' in (text := (tmp_path / "new.jsonl").read_text()), "wb_" in text) == (True, False)


def test_each_source_of_cloud_events_has_its_own_ids_and_sequence(tmp_path):
    other = cloud_event(0, *PAID[1]) | {"source": "/shop"}
    del other["sequence"]
    assert builder.states_by_key(dump(tmp_path, [cloud_event(2, *PAID[2]), other, cloud_event(0, *PAID[0])])) == STATES


def test_a_row_that_is_left_out_has_no_say_in_a_columns_type(tmp_path):
    text = "stream_id,type,n\na,Paid,1\nTotal,,1 EUR\n"
    project(tmp_path, "log.csv", text, "[layout]\nexclude = { stream_id = 'Total' }")
    assert builder.states_by_key(tmp_path) == {"a": [{"n": 1}]}
    with pytest.raises(WorkbenchError, match="has `m`"):
        builder.replay(project(tmp_path, "log.csv", "stream_id,type,n\na,Paid,1\n", "[layout]\nexclude = { m = 1 }"))


@pytest.mark.slow
def test_a_dump_of_the_real_kcat(tmp_path):
    if not shutil.which("kcat"):
        unavailable("needs kcat: `apt-get install kcat`")
    mock = ["kcat", "-C", "-b", "127.0.0.1:1", "-t", "idle", "-X", "test.mock.num.brokers=1", "-d", "mock"]
    with subprocess.Popen(mock, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as holder:
        try:
            broker = next(it[1] for line in holder.stderr if (it := re.search(r"replaced with (127[\d.:]+)", line)))
            client = ["kcat", "-b", broker, "-t", "bank"]
            messages = "".join(f"k{n % 7}|{json.dumps({'cents': n})}\n" for n in range(100))
            for options, text in ((["-H", "type=Paid"], messages), (["-Z"], "k0|\n")):
                subprocess.run([*client, "-P", "-K|", *options], input=text, text=True, check=True, timeout=60)
            dumped = subprocess.run([*client, "-C", "-e", "-J"], capture_output=True, check=True, timeout=60).stdout
        finally:
            holder.kill()
    counts = passed(builder.inspect(project(tmp_path, "dump.jsonl", dumped))).counts
    assert (counts["events_read"], counts["streams"], counts["events_left_out"]) == (100, 7, 1)
    assert builder.states_by_key(tmp_path)["k3"] == [{"cents": n} for n in range(3, 100, 7)]


CLEAN = """stream_id,type,recorded_at,euros,zip,city,paid
a,Paid,2024-01-31T10:00:00,1234.5,01067,Köln,true
a,Paid,2024-02-01T10:00:00,2,80331,,false
"""
SEMICOLONS = CLEAN.replace(",", ";")
ROWS = {
    "a": [{"euros": 1234.5, "zip": "01067", "city": "Köln", "paid": True}, {"euros": 2, "zip": "80331", "paid": False}]
}


@pytest.mark.parametrize(
    ("text", "setting"),
    [
        (CLEAN, ""),
        (SEMICOLONS.replace("\n", "\r\n").replace("true", "TRUE").encode("utf-8-sig"), ""),
        (f"Payments, January\n\n{CLEAN.replace('stream_id', 'Stream_ID ')},,,,,,\n", ""),
        (SEMICOLONS.replace("1234.5", "1.234,5"), ""),
        (SEMICOLONS.replace("1234.5", "1234,5"), ""),
        (CLEAN.replace("1234.5", '"1,234.5"'), "decimal = '.'"),
        (CLEAN.encode("cp1252"), "encoding = 'cp1252'"),
        (CLEAN.replace(",", "\t").encode("utf-16"), "encoding = 'utf-16'"),
        (CLEAN.replace(",", "~"), "separator = '~'"),
        (re.sub(r"2024-(..)-(..)T", r"\2.\1.2024 ", CLEAN), "time_format = '%d.%m.%Y %H:%M:%S'"),
    ],
    ids=range(10),
)
def test_a_spreadsheets_csv_reads_as_a_clean_one_or_names_its_setting(tmp_path, text, setting):
    if setting:
        with pytest.raises(WorkbenchError, match=rf"`{setting.split()[0]}\b"):
            builder.replay(project(tmp_path, "log.csv", text))
    assert builder.states_by_key(project(tmp_path, "log.csv", text, f"[csv]\n{setting}")) == ROWS


def test_the_columns_of_a_csv_log_are_guessed(tmp_path):
    project(tmp_path, "log.csv", "Case ID;Activity;Timestamp;id\n7;Paid;2024-01-01;3\n")
    (tmp_path / "workbench.toml").unlink()
    passed(builder.init(builder.load(tmp_path, tmp_path / "log.csv")))
    assert builder.states_by_key(tmp_path) == {"7": [{"id": 3}]}


def test_an_oracle_takes_the_same_settings(tmp_path):
    total = SEEN.replace("list", "int").replace("[*state, event.data]", "state + event.data['euros']")
    project(tmp_path, "log.csv", SEMICOLONS.replace("1234.5", "1234,5"), "[csv]\ndecimal = ','")
    write(tmp_path, {"projections/seen.py": total, "oracle.csv": "key;state\na;1.236,50\n"})
    assert passed(builder.replay(tmp_path, against=tmp_path / "oracle.csv")).counts["states_compared"] == 1
    write(project(tmp_path, "log.csv", CLEAN), {"oracle.csv": "key;state\na;2.000\n"})
    with pytest.raises(WorkbenchError, match="several ways"):
        builder.replay(tmp_path, against=tmp_path / "oracle.csv")


def test_a_csv_column_without_a_name_is_kept(tmp_path):
    (tmp_path / "log.csv").write_text("stream_id,type,,amount,\na,Paid,EUR,1,\n")
    passed(builder.copy(builder.load(tmp_path, tmp_path / "log.csv"), tmp_path / "copy.jsonl"))
    assert json.loads((tmp_path / "copy.jsonl").read_text())["data"] == {"column 3": "EUR", "amount": 1}


def kcat_line(offset, key, value):
    """As kcat writes bytes: it escapes control bytes, quotes and backslashes, and copies all others."""

    def quoted(content):
        return json.dumps(content.decode("latin-1"), ensure_ascii=False).encode("latin-1")

    head = json.dumps({"topic": "Paid", "partition": 0, "offset": offset, "ts": offset})[:-1].encode()
    return b'%s, "key": %s, "payload": %s}\n' % (head, quoted(key), quoted(value))


def connect(text):
    return json.dumps({"schema": {"type": "string", "optional": True}, "payload": text}).encode()


@pytest.mark.parametrize(
    ("key", "stream", "wrap"),
    [
        ((200).to_bytes(8), "00000000000000c8", str.encode),
        ((100).to_bytes(8), "0000000000000064", lambda text: b"\0\0\0\0\x0c" + text.encode()),
        ("Köln".encode(), "Köln", lambda text: b"\0\0\0\x01\xc8" + text.encode()),
        (connect("a"), "a", connect),
        (b'"a"', "a", lambda text: json.dumps(text).encode()),
    ],
)
def test_a_kafka_dump_is_read_as_it_comes(tmp_path, key, stream, wrap):
    lines = b"".join(kcat_line(offset, key, wrap('{"city": "Zürich"}')) for offset in range(2))
    assert builder.states_by_key(project(tmp_path, "dump.jsonl", lines)) == {stream: [{"city": "Zürich"}] * 2}


@pytest.mark.parametrize("value", [b"\0\0\0\0\x07\x02\x08Ada", b"\x08\x96\x01"])
def test_binary_values_get_the_name_of_their_format(tmp_path, value):
    with pytest.raises(WorkbenchError, match="Avro and Protobuf"):
        builder.replay(project(tmp_path, "dump.jsonl", kcat_line(0, b"a", value)))


def test_a_missing_value_does_not_retype_its_column(tmp_path):
    log = "stream_id,type,euros,country\na,Paid,2.5,NA\na,Paid,{},DE\n"
    expected = {"a": [{"euros": 2.5, "country": "NA"}, {"country": "DE"}]}
    assert builder.states_by_key(project(tmp_path, "log.csv", log.format("NA"))) == expected
    with pytest.raises(WorkbenchError, match="`missing`"):
        builder.replay(project(tmp_path, "log.csv", log.format("k.A.")))
    assert (
        builder.states_by_key(project(tmp_path, "log.csv", log.format("k.A."), "[csv]\nmissing = ['k.A.']")) == expected
    )


def test_a_column_of_times_is_asked_about(tmp_path):
    log = "stream_id,type,day\na,Paid,2024-01-31\n"
    with pytest.raises(WorkbenchError, match='recorded_at = "day"'):
        builder.replay(project(tmp_path, "log.csv", log))
    assert builder.inspect(tmp_path).details["proposed_layout"] == {"recorded_at": "day"}
    for setting, payload in (("day", {}), ("", {"day": "2024-01-31"})):
        root = project(tmp_path, "log.csv", log, f"[layout]\nrecorded_at = '{setting}'")
        assert builder.states_by_key(root) == {"a": [payload]}


def test_an_oracle_with_a_spreadsheets_dates_names_its_setting(tmp_path):
    log = '{"stream_id": "a", "type": "Paid", "data": {"on": "2024-02-13"}}\n'
    last_day = SEEN.replace("[*state, event.data]", "event.data")
    files = {"projections/seen.py": last_day, "oracle.csv": "key,on\na,13.02.2024\n"}
    with pytest.raises(WorkbenchError, match="`time_format`"):
        builder.replay(write(project(tmp_path, "log.jsonl", log), files), against=tmp_path / "oracle.csv")
    root = write(project(tmp_path, "log.jsonl", log, "[csv]\ntime_format = '%d.%m.%Y'"), files)
    assert passed(builder.replay(root, against=tmp_path / "oracle.csv")).counts["states_compared"] == 1


@pytest.mark.parametrize("odd", ["#DIV/0!", "about 12", "12 EUR"])
def test_one_odd_cell_does_not_turn_a_column_of_numbers_into_text(tmp_path, odd):
    write(tmp_path, {"log.csv": f"stream_id,type,amount\na,Paid,1\na,Paid,{odd}\na,Paid,3"})
    with pytest.raises(WorkbenchError, match=r"log\.csv:3: the column 'amount' holds a word among numbers"):
        builder.inspect(builder.load(tmp_path, tmp_path / "log.csv"))


@pytest.mark.parametrize("nothing", ["", "NA"])
def test_a_column_of_times_is_asked_about_though_its_first_cell_is_empty(tmp_path, nothing):
    log = f"stream_id,type,day\na,Paid,{nothing}\nb,Paid,2024-01-31\n"
    with pytest.raises(WorkbenchError, match='recorded_at = "day"'):
        builder.replay(project(tmp_path, "log.csv", log))


def test_a_time_of_day_is_not_dated_1900(tmp_path):
    root = project(tmp_path, "log.csv", "stream_id,type,recorded_at\na,Paid,10:30\n", "[csv]\ntime_format = '%H:%M'")
    with pytest.raises(WorkbenchError, match="a time without its date"):
        builder.replay(root)


def test_a_struct_key_is_the_same_with_and_without_connects_wrapper(tmp_path):
    wrapped = b'{"schema":{"type":"struct"},"payload":{"id":7}}'
    lines = kcat_line(0, wrapped, b'{"type":"Paid","n":1}') + kcat_line(1, b'{"id":7}', b'{"type":"Paid","n":2}')
    assert builder.states_by_key(project(tmp_path, "dump.jsonl", lines)) == {'{"id":7}': [{"n": 1}, {"n": 2}]}


def test_a_binary_key_that_holds_text_is_anonymized(tmp_path):
    key = b"\0\0\0\0\x01\x22zoe.q@example.org"
    root = project(tmp_path, "dump.jsonl", kcat_line(0, key, b'{"type":"Paid","n":1}'))
    passed(builder.anonymized_copy(root, root / "copy.jsonl"))
    assert b"zoe.q".hex() not in (root / "copy.jsonl").read_text()
