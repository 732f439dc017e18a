from workbench import codec
from workbench.findings import Report


def render(report: Report) -> str:
    document = {
        "command": report.command,
        "ok": report.ok,
        "summary": report.summary,
        "counts": report.counts,
        "findings": list(report.findings),
        "tables": report.tables,
        "notes": report.notes,
        "details": report.details,
    }
    return codec.encode(document).decode() + "\n"
