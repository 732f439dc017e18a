"""The JUnit XML report format, for the test page of a CI system."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from workbench.reports import text
from workbench.reports.examples import place_of, times
from workbench.reports.values import visible
from workbench.results.findings import Finding
from workbench.results.report import Report


def render(report: Report) -> str:
    """Render a failing test case for each finding, or one passing case if there is none."""
    name = f"wb {report.command}"
    group = f"wb.{report.command}"
    totals = {"tests": str(len(report.findings) or 1), "failures": str(len(report.findings)), "errors": "0"}
    root = Element("testsuites", totals, name=name)
    suite = SubElement(root, "testsuite", totals, name=name)
    properties = SubElement(suite, "properties")
    for key, count in report.counts.items():
        SubElement(properties, "property", name=visible(key), value=str(count))

    if report.ok:
        SubElement(suite, "testcase", classname=group, name=report.command)
    for finding in report.findings:
        _add_failure(suite, group, finding)
    SubElement(suite, "system-out").text = text.render(report)

    indent(root)
    # In ASCII, with references for the rest, the document is right whatever encoding standard output has.
    document: bytes = tostring(root, encoding="us-ascii")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{document.decode()}\n'


def _add_failure(suite: Element, group: str, finding: Finding) -> None:
    code = visible(finding.code)
    message = visible(finding.message)
    place = place_of(finding)
    # CI systems merge cases of the same name, so the name holds all that tells two causes apart.
    case = SubElement(suite, "testcase", classname=group, name=f"{code}: {message} {place}".strip())
    if finding.file:
        case.attrib |= {"file": visible(finding.file), "line": str(finding.line or 1)}
    failure = SubElement(case, "failure", type=code, message=message)
    failure.text = " ".join(filter(None, (code, times(finding), place))) + "\n" + text.describe(finding)
