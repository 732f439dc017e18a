"""The JSON report format, which report.schema.json describes."""

from msgspec.structs import asdict

from workbench.reports.values import as_json
from workbench.results.report import Report

FORMAT_VERSION = 1  # goes up when a key is removed or changes its meaning, not when one is added


def render(report: Report) -> str:
    """Render a report as one JSON document."""
    document = {
        "format_version": FORMAT_VERSION,
        "command": report.command,
        "ok": report.ok,
        "summary": report.summary,
        "counts": report.counts,
        "findings": [_without_nulls(asdict(finding)) for finding in report.findings],
        "tables": [{"title": table.title, "columns": table.columns, "rows": table.rows} for table in report.tables],
        "notes": report.notes,
        "details": report.details,
    }
    return as_json(document) + "\n"


def _without_nulls(fields: dict[str, object]) -> dict[str, object]:
    return {key: value for key, value in fields.items() if value is not None}
