"""A finding's examples, split into the parts that the text and HTML formats show."""

from typing import Any, NamedTuple

from workbench.reports.values import explain_command, literal, shown, visible
from workbench.results.findings import Finding

WHERE = {"stream_id": "stream ", "key": "key ", "position": "position ", "sequence": "sequence ", "kind": ""}


class PrintedExample(NamedTuple):
    """One example of a finding. Each string in it is escaped, and on one line."""

    where: list[str]
    facts: list[tuple[str, str]]
    sides: list[str]
    differences: list[tuple[str, str, str]]  # a path, and its value on each side


def examples_of(finding: Finding) -> list[PrintedExample]:
    """Return a finding's examples, ready to show."""
    return [_split(dict(example)) for example in finding.examples if example]


def command_for(finding: Finding) -> str | None:
    """Return the command that shows a finding's first example again."""
    streams = [str(example["stream_id"]) for example in finding.examples if example.get("stream_id") not in (None, "")]
    return next(filter(None, map(explain_command, streams)), None)


def place_of(finding: Finding) -> str:
    """Return a finding's `file:line`, or an empty string."""
    if not finding.file:
        return ""
    file = visible(finding.file)
    return f"{file}:{finding.line}" if finding.line else file


def times(finding: Finding) -> str:
    """Return `(N times)` for a finding that occurred more than once, or an empty string."""
    return f"({finding.count:,} times)" if finding.count > 1 else ""


def _split(example: dict[str, Any]) -> PrintedExample:
    where = [label + shown(example.pop(key)) for key, label in WHERE.items() if key in example]
    sides = [shown(side) for side in example.pop("sides", ("left", "right"))]
    differences = [
        (shown(found["path"]) or "(whole)", literal(found["left"]), literal(found["right"]))
        for found in example.pop("differences", ())
    ]
    if differences:
        example.pop("path", None)  # it repeats the first of them
    facts = [(visible(key).replace("_", " "), shown(value) or '""') for key, value in example.items()]
    return PrintedExample(where, facts, sides, differences)
