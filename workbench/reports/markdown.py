"""The Markdown report format, for a pull request. What comes from a project or its events stands in code spans."""

import re

from workbench.reports import text
from workbench.reports.examples import place_of, times
from workbench.reports.values import cells, visible, visible_lines
from workbench.results.report import Report, Table


def render(report: Report) -> str:
    """Render a report as GitHub's Markdown."""
    blocks = [f"## {'PASSED' if report.ok else 'FAILED'}: `wb {report.command}`", _fenced(visible(report.summary))]
    for finding in report.findings:
        heading = " ".join(filter(None, [finding.code, times(finding), _code(place_of(finding))]))
        blocks += [f"### {heading}", _fenced(text.describe(finding))]
    blocks += [block for table in report.tables for block in _table(table)]
    blocks += [_fenced("\n".join(map(visible_lines, report.notes)))] if report.notes else []
    return "\n\n".join(blocks) + "\n"


def _table(table: Table) -> list[str]:
    rows = [
        [_code(cell.replace("\n", " ")).replace("|", "\\|") for cell in row] for row in [table.columns, *cells(table)]
    ]
    lines = [f"| {' | '.join(row)} |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]]]
    return [*([f"### {_code(visible(table.title))}"] if table.title else []), "\n".join(lines)]


def _ticks(content: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", content))])


def _code(content: str) -> str:
    ticks, gap = _ticks(content, 1), " " * ("`" in content)
    return f"{ticks}{gap}{content}{gap}{ticks}" if content else ""


def _fenced(content: str) -> str:
    return f"{_ticks(content, 3)}text\n{content}\n{_ticks(content, 3)}"
