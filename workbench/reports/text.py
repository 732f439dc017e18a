from workbench.findings import Report


def render(report: Report) -> str:
    lines = [f"{'PASSED' if report.ok else 'FAILED'}: {report.summary}"]
    for finding in report.findings:
        lines += [f"[{finding.code}] x{finding.count} {finding.file or ''}:{finding.line or ''} {finding.message}"]
        lines += [f"  {example}" for example in finding.examples] + [f"  Fix: {finding.fix}"]
    for table in report.tables:
        lines += [table.title, *(f"  {row}" for row in [table.columns, *table.rows])]
    return "\n".join([*lines, str(report.counts), *report.notes]) + "\n"
