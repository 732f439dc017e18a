"""The text report format, in 80 columns. A word too long for that overflows, so it can still be pasted."""

import io
import re
from collections.abc import Iterable, Iterator
from itertools import groupby, zip_longest

import click
import rich.table
from msgspec.structs import replace
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from workbench.reports.examples import PrintedExample, command_for, examples_of, place_of, times
from workbench.reports.values import cells, numeric_columns, visible, visible_lines
from workbench.results.findings import Finding
from workbench.results.report import Report, Table

WIDTH = 80
INDENT = GAP = "  "
ROWS_IN_A_GRID = 500  # rich takes about a millisecond for each
PROSE = ("error", "reason", "why", "hint")  # other facts of an example may be pasted, so they stay on one line
_WORD = re.compile(r" *(?:`[^`]{1,60}`|\": |\S)+")  # a `command` stays in one piece, and a JSON key with its value
_BEFORE_JSON_KEY = re.compile(r'(?<=,)(?="\w+":)')


def render(report: Report, colour: bool = False) -> str:
    """Render a report for a terminal: the verdict, then findings, notes and tables."""
    verdict = "PASSED" if report.ok else "FAILED"
    head = "\n".join(_wrap(visible(report.summary), f"{verdict}: ", " " * 8))
    blocks = [
        head.replace(verdict, click.style(verdict, fg="green" if report.ok else "red", bold=True), 1),
        *("\n".join(_finding(finding)) for finding in _with_each_fix_once(report.findings)),
        "\n".join(line for note in report.notes for line in _note(note)),
        *("\n".join(_table(table)) for table in report.tables),
    ]
    text = "\n\n".join(filter(None, blocks)) + "\n"
    return text if colour else click.unstyle(text)


def describe(finding: Finding) -> str:
    """Render a finding without its heading, for the formats that have headings of their own."""
    return click.unstyle("\n".join([visible(finding.message), *_details(finding)]))


def describe_table(table: Table) -> str:
    """Render one table, to ask a question about it."""
    return "\n".join(_table(table))


def _with_each_fix_once(findings: Iterable[Finding]) -> Iterator[Finding]:
    """Of several findings in a row that have the same fix, only the last says it."""
    for _, alike in groupby(findings, key=lambda finding: (finding.code, finding.fix)):
        *earlier, last = alike
        yield from (replace(finding, fix="") for finding in earlier)
        yield last


def _finding(finding: Finding) -> Iterator[str]:
    code = visible(finding.code)
    head = "\n".join(_fill([f" {part}" for part in (code, times(finding), place_of(finding)) if part], "", INDENT))
    yield head.replace(code, click.style(code, fg="red", bold=True), 1)
    yield from _wrap(visible(finding.message), INDENT, INDENT)
    yield from _details(finding)


def _details(finding: Finding) -> Iterator[str]:
    for example in examples_of(finding):
        yield from _example(example)
    if finding.fix:
        yield from _wrap(visible(finding.fix), f"{INDENT}Fix: ", INDENT + " " * 5)
    if command := command_for(finding):
        yield f"{INDENT}See: {click.style(command, fg='cyan')}"


def _example(example: PrintedExample) -> Iterator[str]:
    margin = INDENT * 2
    lines = _fill([f" {part}," for part in example.where], margin, margin)
    if lines:
        lines[-1] = lines[-1].removesuffix(",")
    for name, value in example.facts:
        label = f"{margin}{name}: "
        if name in PROSE or value.startswith(("{", "[")):
            lines += _wrap(value, label, margin + INDENT)
        else:
            lines.append(label + value)
    if example.differences:
        lines += _grid(["field", *example.sides], [list(difference) for difference in example.differences], [], margin)

    for index, line in enumerate(lines):
        yield line if index else f"{INDENT}- {line.removeprefix(margin)}"


def _note(note: str) -> Iterator[str]:
    hanging = "" if "\n" in note else INDENT
    for line in visible_lines(note).split("\n"):
        if line.startswith(" "):
            yield line
        else:
            yield from _wrap(line, "", hanging)


def _table(table: Table) -> Iterator[str]:
    if table.title:
        yield from (click.style(line, bold=True) for line in _wrap(visible(table.title), "", ""))
    yield from _grid([visible(heading) for heading in table.columns], cells(table), numeric_columns(table), INDENT)


def _grid(headings: list[str], rows: list[list[str]], numeric: list[bool], margin: str) -> list[str]:
    widths = _widths([headings, *rows], WIDTH - len(margin)) if 0 < len(rows) <= ROWS_IN_A_GRID else None
    if not widths:
        return [line for row in rows for line in _record(headings, row, margin)]

    grid = rich.table.Table.grid(padding=(0, len(GAP), 0, 0))
    for _, right in zip_longest(widths, numeric):
        grid.add_column(justify="right" if right else "left", no_wrap=True)
    if any(headings):
        rows = [headings, ["-" * width for width in widths], *rows]
    for row in rows:
        grid.add_row(*map(_cell, row, widths))
    return _lines_of(grid, margin)


def _lines_of(grid: rich.table.Table, margin: str) -> list[str]:
    # No terminal, and room to spare: the environment must not change the layout.
    page = io.StringIO()
    Console(file=page, width=2 * WIDTH, height=1, color_system=None, legacy_windows=False).print(grid)
    return [(margin + line).rstrip() for line in page.getvalue().splitlines()]


def _widths(rows: list[list[str]], room: int) -> list[int] | None:
    """Return column widths that fit without cutting a word, or None."""
    columns = ["\n".join(column) for column in zip_longest(*rows, fillvalue="")]
    widths = [max(1, *map(cell_len, column.split("\n"))) for column in columns]
    least = [max(1, *map(cell_len, _cell(column, 1).plain.split("\n"))) for column in columns]
    while sum(widths) + len(GAP) * (len(widths) - 1) > room:
        loose = [index for index, width in enumerate(widths) if width > least[index]]
        if not loose:
            return None
        widest = max(loose, key=widths.__getitem__)
        widths[widest] = max(least[widest], min(widths[widest] - 1, room))
    return widths


def _cell(text: str, width: int) -> Text:
    return Text("\n".join(part for line in text.split("\n") for part in _wrap(line, "", INDENT, width)))


def _record(headings: list[str], row: list[str], margin: str) -> Iterator[str]:
    """Render one row of a table that is too long or too wide for a grid, as `name: value` pairs."""
    named = [f"{name}: {cell}" if name else cell for name, cell in zip_longest(headings, row) if cell]
    lines = [line for cell in named for line in cell.replace("\n", "\n" + INDENT).split("\n")]
    if len(lines) == len(named):
        lines = _fill([GAP + cell for cell in named], "", "", WIDTH - len(margin + INDENT))
    for index, line in enumerate(lines):
        yield from _wrap(line, margin + (INDENT if index else ""), margin + INDENT * 2)


def _wrap(text: str, first: str, later: str, width: int = WIDTH) -> list[str]:
    """Wrap text like `textwrap`, but count wide characters double."""
    if cell_len(first + text) <= width:
        return [(first + text).rstrip()]
    indent = text[: len(text) - len(text.lstrip(" "))]
    words = [part for word in _WORD.findall(text) for part in _BEFORE_JSON_KEY.split(word)]
    return _fill(words, first + indent, later + indent, width)


def _fill(words: Iterable[str], first: str, later: str, width: int = WIDTH) -> list[str]:
    """Join words into lines. Each word includes the spaces before it."""
    lines: list[str] = []
    for word in words:
        if lines and cell_len(lines[-1] + word) <= width:
            lines[-1] += word
        else:
            lines.append((later if lines else first) + word.lstrip(" "))
    return lines
