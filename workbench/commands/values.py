"""The parts of a report that say what the rules on values found."""

from workbench.checks.judgement import Judgement
from workbench.json_values import codec
from workbench.results.findings import Findings, counted
from workbench.results.report import Section, Table


def _rows_that_differ(step: str, counts: dict[str, dict[str, int]]) -> list[list[object]]:
    """List the fields with more or fewer values out than in. Only the first row names the step."""
    rows: list[list[object]] = []
    for field, count in counts.items():
        if count["in"] != count["out"]:
            rows.append(["" if rows else step, field, count["in"], count["out"]])
    return rows


def values_section(judgement: Judgement, witnesses: dict[str, list[str]]) -> Section:
    """Say what the rules found in stored events, and how many values went into each step and came out."""
    fields: dict[str, dict[str, dict[str, int]]] = {name: {} for name in {**witnesses, **judgement.events}}
    for (step, field, side), count in judgement.values.items():
        fields[step].setdefault(field, {"in": 0, "out": 0})[side] = count
    rows = [row for step, counts in fields.items() for row in _rows_that_differ(step, counts)]
    tables = [
        Table(
            "Witnesses",
            ["step", "its values were judged by"],
            [[name, ", ".join(judges) or "none"] for name, judges in witnesses.items()],
            is_detail=True,
        ),
        Table(
            "Changed values, where in and out differ",
            ["step", "field", "in", "out"],
            rows,
            is_detail=True,
        ),
    ]
    details = [
        {"step": step, "events": judgement.events[step], "fields": counts}
        | ({"witnesses": witnesses[step]} if witnesses else {})
        for step, counts in fields.items()
    ]
    return Section(findings=judgement.findings, tables=tables, details={"values": details})


def doubts(reported: Findings) -> Section:
    """Report the findings that do not fail as notes, each with what proves it."""
    section = Section()
    if reported:
        count = counted(len(reported), "finding")
        section.verdict.add(f"The notes have {count} that only generated inputs show, in released steps.")
    for finding in reported:
        example = finding.examples[0] if finding.examples else {}
        proof = codec.encode({"input": example.get("input")}).decode()
        section.warnings.append(f"{finding.code} {finding.file}:{finding.line}: {finding.message} See {proof}.")
    return section
