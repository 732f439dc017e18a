"""The report format for GitHub Actions."""

import os
import re
from pathlib import Path

from workbench.reports import text
from workbench.reports.examples import times
from workbench.reports.values import visible
from workbench.results.findings import Finding
from workbench.results.report import Report

# The runner obeys "::" at the start of a line, after any white space, and the older "##[" anywhere in one.
_COMMAND = re.compile(r"^[^\S\n]*:(?=:)|#(?=#\[)", re.MULTILINE)
_IN_MESSAGE = str.maketrans({"%": "%25", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def render(report: Report) -> str:
    """Render the text report for the log, then an annotation for each finding."""
    return _escape_commands(text.render(report)) + "".join(_annotation(finding) for finding in report.findings)


def _annotation(finding: Finding) -> str:
    properties = {"title": f"{finding.code} {times(finding)}".strip()}
    if finding.file and (file := _in_repository(finding.file)):
        properties = {"file": file, "line": str(finding.line or 1), **properties}
    listed = ",".join(f"{name}={visible(value).translate(_IN_PROPERTY)}" for name, value in properties.items())
    return f"::error {listed}::{_escape_commands(text.describe(finding)).translate(_IN_MESSAGE)}\n"


def _escape_commands(lines: str) -> str:
    return _COMMAND.sub(lambda match: f"{match[0][:-1]}\\x{ord(match[0][-1]):02x}", lines)


def _in_repository(file: str) -> str | None:
    """Return a file's path from the repository's root, where GitHub looks, or None for a file outside it."""
    here = Path.cwd()
    checkout = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)
    root = Path(os.environ.get("GITHUB_WORKSPACE") or checkout).resolve()
    path = Path(file).resolve()
    return path.relative_to(root).as_posix() if path.is_relative_to(root) else None
