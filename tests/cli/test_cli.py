"""What a user sees when something is wrong, and the habits of a command line."""

import os
import socket
import subprocess
import sys

import builder
import pytest
from click.testing import CliRunner
from samples import ONE_TO_ONE
from support import event, link, needs, needs_installation, wb, write

from workbench import cli
from workbench.config import find_config

WB = [sys.executable, "-m", "workbench"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"workbench.toml": ""}, ["No store is named", "--store"]),
        ({"workbench.toml": "store = 'typo.db'"}, ["typo.db", "Check --store"]),
        ({"workbench.toml": "store = 'typo.jsonl'"}, ["typo.jsonl", "Check its name"]),
        ({"workbench.toml": "store = 'a.db'", "a.db": ""}, ["a.db", "No event table", "[layout]"]),
        ({"workbench.toml": "store = 'a.db'", "a.db": "not a database, just text"}, ["a.db", "Name a SQLite file"]),
        ({"workbench.toml": "store = 'a.jsonl'", "a.jsonl": ""}, ["no events in", "a.jsonl", "nothing-checked"]),
        (
            {"workbench.toml": "store = 'a.jsonl'", "a.jsonl": '{"stream_id": "a", "typ'},
            ["a.jsonl:1", "one whole event"],
        ),
        ({"workbench.toml": "store = 'oracle://u:hunter2@localhost/x'"}, ["oracle:// is not supported"]),
        ({"workbench.toml": "stor = 'events.db'"}, ["workbench.toml", "Did you mean 'store'"]),
        ({"workbench.toml": "store = events.db"}, ["workbench.toml", "line 1"]),
        ({"workbench.toml": "store = 'events.db'\nupcasters = 'typo'"}, ["neither a folder nor a module"]),
        ({"workbench.toml": "store = 'events.db'\n[layout]\ndata = 'dta'"}, ["no column 'dta'", "Did you mean 'data'"]),
        ({"schemas/Paid/v1.json": '{\n"type": }'}, ["schemas/Paid/v1.json:2", "Mend the file"]),
        ({"schemas/Paid/v1.json": '{\n"type": "objet"}'}, ["schemas/Paid/v1.json:2", "invalid-schema"]),
        ({"upcasters/more.py": "x = 1\ndef broken(:"}, ["upcasters/more.py:2", "SyntaxError"]),
        ({"upcasters/more.py": "import workbench\nworkbench.drop('Paid', reason='')"}, ["more.py:2", "'Paid.v2'"]),
    ],
)
def test_one_clear_message(tmp_path, files, expected):
    builder.make(tmp_path)
    outcome = wb(write(tmp_path, files), "verify", format="text")
    assert outcome.status in (1, 2)
    assert all(part in " ".join(outcome.text.split()) for part in expected), outcome
    assert ("hunter2" in outcome.text, (tmp_path / "typo.db").exists()) == (False, False)


@pytest.mark.parametrize(
    "url", ["postgres://u:hunter2@{}/x", "postgresql://u@{}/x?password=hunter2", "postgresql://u:hunter2@hunter2@{}/x"]
)
def test_an_unreachable_server_shows_no_password(tmp_path, url):
    with socket.socket() as unused:  # ours, and not listening
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        outcome = wb(write(tmp_path, ONE_TO_ONE), "replay", "--store", url.format(address))
    assert (outcome.status, address in outcome.err, "hunter2" in outcome.text) == (2, True, False), outcome


def test_options_win_over_variables_which_win_over_the_file(tmp_path, monkeypatch):
    write(
        tmp_path, {"pyproject.toml": "\ufeff[tool.workbench]\nstore = 'sqlite:///file.db'", "deep/pyproject.toml": ""}
    )
    monkeypatch.chdir(tmp_path / "deep")
    assert find_config().store == str(tmp_path / "file.db")
    monkeypatch.setenv("WB_STORE", "variable.db")
    assert find_config().store == str(tmp_path / "deep/variable.db")
    assert find_config(store="option.db").store == str(tmp_path / "deep/option.db")


@pytest.mark.slow
def test_the_demo_overwrites_nothing(tmp_path):
    outcome = wb(write(tmp_path, {"wb-demo/workbench.toml": "mine"}), "demo")
    assert (outcome.status, [it.read_text() for it in (tmp_path / "wb-demo").iterdir()]) == (2, ["mine"])


@pytest.mark.slow
def test_a_check_leaves_nothing_in_the_project(tmp_path):
    before = sorted(write(root := tmp_path / "project", ONE_TO_ONE).rglob("*"))
    assert wb(root, "check-upcasters", env={"XDG_CACHE_HOME": str(tmp_path / "cache")}).status == 0
    assert sorted(root.rglob("*")) == before


def test_the_version(tmp_path):
    needs_installation()
    assert "version 0." in wb(tmp_path, "--version", format=None).out


def test_a_windows_path_in_double_quotes_gets_advice(tmp_path):
    write(tmp_path, {"workbench.toml": r'store = "C:\Users\ann\events.db"'})
    assert "in single quotes" in wb(tmp_path, "inspect").err


def test_a_stream_id_is_not_taken_for_a_pattern_or_a_variable(tmp_path):
    streams = ["*.db", "%PATH%"]
    builder.make(tmp_path, events=[event(stream, "Paid.v1", {"euros": 1}) for stream in streams])
    for stream in streams:
        assert f"Stream {stream}." in wb(tmp_path, "explain", stream).report["summary"]


def test_help_and_completion(tmp_path):
    assert "Rewrite:\n  migrate" in wb(tmp_path, "--help", format=None).out
    completing = {"_WB_COMPLETE": "bash_complete", "COMP_WORDS": "wb ver", "COMP_CWORD": "1"}
    assert "verify" in wb(tmp_path, format=None, env=completing).out


@pytest.mark.slow
def test_a_closed_pipe_is_quiet(tmp_path):
    builder.make(tmp_path)
    with subprocess.Popen([*WB, "replay"], cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.slow
def test_progress_shows_only_on_a_terminal(tmp_path):
    builder.make(tmp_path)
    assert wb(tmp_path, "replay").err == ""
    ours, theirs = needs("pty").openpty()
    subprocess.run(
        [*WB, "replay"],
        cwd=tmp_path,
        stdout=subprocess.DEVNULL,
        stderr=theirs,
        env={**os.environ, "TERM": "xterm"},
        check=True,
    )
    assert b"Replaying" in os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize(
    "arguments",
    [
        "replay --states events.db",
        "replay --output link",
        "replay --states o.csv",
        "replay --against mine.csv --output mine.csv",
        "compare --base . --changes events.db",
        "inspect --output workbench.toml",
    ],
)
def test_no_output_overwrites_what_is_read(tmp_path, monkeypatch, arguments):
    files = {**ONE_TO_ONE, "o.csv": "key,cents\na,1", "mine.csv": "key,cents\na,1"}
    store = builder.make(tmp_path, files, config="[oracles.total]\nfile = 'o.csv'")
    if "link" in arguments:
        link(tmp_path / "link", store)
    before = {file: file.read_bytes() for file in tmp_path.iterdir() if file.is_file()}
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(cli.wb, arguments.split())
    assert (result.exit_code, "would overwrite" in result.output) == (2, True)
    assert {file: file.read_bytes() for file in before} == before


@pytest.mark.slow
def test_a_report_is_printed_in_any_locale(tmp_path):
    builder.make(tmp_path)
    outcome = wb(
        tmp_path, "replay", "--stream", "a", "--stream", "漢", format="text", env={"PYTHONIOENCODING": "cp1252"}
    )
    assert (outcome.status, "\\u6f22" in outcome.out) == (1, True)


def test_states_are_written_through_a_link(tmp_path):
    builder.make(tmp_path)
    link(tmp_path / "states.jsonl", tmp_path / "elsewhere")  # as /dev/stdout is one
    assert builder.states(tmp_path) == (tmp_path / "elsewhere").read_text()
