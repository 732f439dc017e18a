"""A finding's examples, taken apart the same way for every format that people read."""

from typing import Any, NamedTuple

from workbench.findings import Finding
from workbench.reports.values import explain_command, literal, shown, visible

WHERE = {"stream_id": "stream ", "key": "key ", "position": "position ", "sequence": "sequence ", "kind": ""}


class Example(NamedTuple):
    """All of it is safe to show, and on one line."""

    where: list[str]
    facts: list[tuple[str, str]]
    sides: list[str]
    differences: list[tuple[str, str, str]]  # a path, and its value on each side


def examples_of(finding: Finding) -> list[Example]:
    return [_take_apart(dict(example)) for example in finding.examples if example]


def command_for(finding: Finding) -> str | None:
    """The command that shows the first example again."""
    streams = [str(it["stream_id"]) for it in finding.examples if it.get("stream_id") not in (None, "")]
    return next(filter(None, map(explain_command, streams)), None)


def place_of(finding: Finding) -> str:
    return visible(finding.file) + (f":{finding.line}" if finding.line else "") if finding.file else ""


def times(finding: Finding) -> str:
    return f"({finding.count:,} times)" if finding.count > 1 else ""


def _take_apart(example: dict[str, Any]) -> Example:
    where = [label + shown(example.pop(key)) for key, label in WHERE.items() if key in example]
    sides = [shown(side) for side in example.pop("sides", ("left", "right"))]
    differences = [
        (shown(it["path"]) or "(whole)", literal(it["left"]), literal(it["right"]))
        for it in example.pop("differences", ())
    ]
    if differences:
        example.pop("path", None)  # it repeats the first of them
    facts = [(visible(key).replace("_", " "), shown(value)) for key, value in example.items()]
    return Example(where, facts, sides, differences)
