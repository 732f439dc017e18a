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
    for table in report.tables:
        if table.title:
            blocks.append(f"### {_code(visible(table.title))}")
        blocks.append(_table(table))
    if report.notes:
        blocks.append(_fenced("\n".join(map(visible_lines, report.notes))))
    return "\n\n".join(blocks) + "\n"


def _table(table: Table) -> str:
    headings, *rows = [list(map(_cell, row)) for row in [table.columns, *cells(table)]]
    rule = ["---"] * len(headings)
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, rule, *rows])


def _cell(content: str) -> str:
    return _code(content.replace("\n", " ")).replace("|", "\\|")


def _ticks(content: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", content))])


def _code(content: str) -> str:
    ticks = _ticks(content, 1)
    gap = " " if "`" in content else ""
    return f"{ticks}{gap}{content}{gap}{ticks}" if content else ""


def _fenced(content: str) -> str:
    return f"{_ticks(content, 3)}text\n{content}\n{_ticks(content, 3)}"
