import os
import subprocess
import sys

import pytest
from rich.cells import cell_len
from support import ON_WINDOWS, QUOTE, closed, needs, wb, write

from workbench.json_values.codec import exact_number
from workbench.reports import render
from workbench.reports.values import explain_command
from workbench.results.findings import Code, Findings
from workbench.results.report import Report, Table


def text_of(*tables, **example):
    findings = Findings()
    if example:
        findings.add(Code("a-code", "", "Mend it."), "It broke.", **example)
    return render(Report("replay", "Done.", findings=findings, tables=list(tables)), "text")


def widest(text):
    return max(map(cell_len, text.splitlines()))


def test_the_verdict_comes_first(passing, failing):
    assert render(passing, "text").startswith("PASSED: The routes agree.\n")
    assert render(failing, "text").startswith("FAILED: 1,500 states differ.\n")


def test_a_finding_says_what_where_and_what_next_in_80_columns(failing):
    text = render(failing, "text")
    assert "states-differ (1,500 times) upcasters/money.py:12\n" in text
    assert "- stream account 7, position 123456\n" in text
    assert 'rate   0.10000000000000000001  "0.1"\n' in text
    assert "`wb verify --sample 10`" in text
    assert f"See: wb explain {QUOTE}account 7{QUOTE}\n" in text
    assert widest(text) <= 80


def test_counts_get_separators_and_positions_do_not(passing):
    assert ["Paid.v1", "12,000", "54321"] in [line.split() for line in render(passing, "text").splitlines()]
    text = text_of(Table("", ["", ""], [["events", 12000], ["last position", 54321]]))
    assert text.split()[2:] == ["events", "12,000", "last", "position", "54321"]


def test_a_fraction_gets_separators_and_keeps_its_digits():
    assert "-3,088,284.50000000000000001" in text_of(Table("", ["sum"], [[exact_number("-3088284.50000000000000001")]]))


def test_json_without_spaces_wraps_between_its_keys():
    payload = "{" + ",".join(f'"field{it}":"a,b"' for it in range(20)) + "}"
    text = text_of(Table("", [""], [[payload]]))
    assert widest(text) <= 80
    assert "".join(text.split()[2:]) == payload


def test_a_block_in_a_note_keeps_its_lines(passing):
    assert passing.notes[0] in render(passing, "text")


def test_what_is_pasted_is_never_cut():
    id, code = "x-" * 60, f"examples=[Example({dict.fromkeys('abcdefghijkl', 'a  b')}, gives=...)]"
    text = text_of(Table("T", ["stream", "note"], [[id, "a few words"]]), stream_id=id, paste=code)
    assert text.count(id) == 3
    assert code in text


@pytest.mark.parametrize("rows", [2, 600])
def test_cells_wrap_and_keep_their_lines(rows):
    text = text_of(Table("T", ["position", "what"], [[1234, "first\n" + "漢字 " * 40 + "\nlast"]] * rows))
    assert widest(text) <= 80
    assert (text.count("漢字"), text.count("first\n"), text.count("1234")) == (40 * rows, rows, rows)


@pytest.mark.slow
def test_a_table_of_100_000_rows_is_all_there():
    text = text_of(Table("T", ["position", "kind"], [[it, "Paid.v1"] for it in range(100_000)]))
    assert text.count("Paid.v1") == 100_000


def test_the_environment_does_not_change_the_layout(failing, monkeypatch):
    plain = render(failing, "text")
    for name, value in {"COLUMNS": "20", "FORCE_COLOR": "1", "TERM": "dumb"}.items():
        monkeypatch.setenv(name, value)
    assert render(failing, "text") == plain


def test_hostile_text_holds_nothing_that_a_terminal_obeys(saying, hostile):
    text = render(saying(hostile), "text")
    assert text.replace("\n", "").isprintable()
    assert f"- stream {hostile.encode('unicode_escape').decode()}\n" in text


@pytest.mark.skipif(ON_WINDOWS, reason="Windows has other shells")
@pytest.mark.parametrize("id", ["plain", "it's $HOME `x`", "-x", "a\nb\\n'", "\x1b[0mé\u202e1"])
def test_a_shell_reads_the_explain_command_back_as_the_id(id):
    script = 'wb() { printf %s "${@: -1}"; }; ' + explain_command(id)
    assert subprocess.run(["bash", "-c", script], capture_output=True).stdout.decode() == id
    assert (" -- " in script) == id.startswith("-")


@pytest.mark.parametrize(
    ("id", "command"),
    [
        ("plain", "wb explain plain"),
        ("a b", 'wb explain "a b"'),
        ("$ce-it's", "wb explain '$ce-it''s'"),
        ("a\nb", None),
    ],
)
def test_the_explain_command_is_quoted_for_powershell_on_windows(monkeypatch, id, command):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        shown = explain_command(id)
    assert shown == command


@pytest.fixture
def project(tmp_path):
    return write(tmp_path, {"workbench.toml": "", "schemas/Paid/v1.json": closed(cents="integer")})


def on_a_terminal(folder, *arguments, **env):
    ours, theirs = needs("pty").openpty()
    env = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **env}
    subprocess.run([sys.executable, "-m", "workbench", *arguments], cwd=folder, env=env, stdout=theirs, stderr=theirs)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as screen:
        return screen.read(65536).decode()


@pytest.mark.slow
def test_colour_is_only_for_a_terminal_that_wants_it(project):
    assert "\x1b[1mPASSED" in on_a_terminal(project, "lock")
    assert "PASSED: " in on_a_terminal(project, "lock", NO_COLOR="1")
    assert wb(project, "lock", format="text").out.startswith("PASSED: ")
    on_a_terminal(project, "lock", "--output", "report.txt")
    assert (project / "report.txt").read_text().startswith("PASSED: ")


def test_importing_reports_loads_no_format():
    code = "import sys, workbench.reports; print({'rich', 'jinja2', 'xml'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
