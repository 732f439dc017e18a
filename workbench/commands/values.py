"""The parts of a report that say what the rules on values found."""

from workbench.checks.judgement import Judgement
from workbench.findings import Findings, counted
from workbench.json_values import codec
from workbench.report import Section, Table


def values_section(judgement: Judgement, witnesses: dict[str, list[str]]) -> Section:
    """Say what the rules found in stored events, and how many values went into each step and came out."""
    fields: dict[str, dict[str, dict[str, int]]] = {name: {} for name in {**witnesses, **judgement.events}}
    for (step, field, side), count in judgement.values.items():
        fields[step].setdefault(field, {"in": 0, "out": 0})[side] = count
    rows = [
        [step if not index else "", field, count["in"], count["out"]]
        for step, counts in fields.items()
        for index, (field, count) in enumerate(it for it in counts.items() if it[1]["in"] != it[1]["out"])
    ]
    tables = [
        Table(
            "Witnesses",
            ["step", "its values were judged by"],
            [[name, ", ".join(it) or "none"] for name, it in witnesses.items()],
        ),
        Table(
            "Values in and out, where they differ",
            ["step", "field", "in", "out"],
            rows,
        ),
    ]
    details = [
        {"step": step, "events": judgement.events[step], "fields": counts}
        | ({"witnesses": witnesses[step]} if witnesses else {})
        for step, counts in fields.items()
    ]
    return Section(findings=judgement.findings, tables=tables, details={"values": details})


def doubts(reported: Findings) -> str:
    """Return the sentence for findings that do not fail, or nothing."""
    return (
        f"The notes have {counted(len(reported), 'finding')} that only generated inputs show, in released steps."
        if reported
        else ""
    )


def as_notes(reported: Findings) -> list[str]:
    """Write findings that do not fail as notes, each with what proves it."""
    notes = []
    for each in reported:
        example = each.examples[0] if each.examples else {}
        proof = {key: example[key] for key in ("input", "position", "sequence") if key in example}
        notes.append(f"{each.code} {each.file}:{each.line}: {each.message} See {codec.encode(proof).decode()}.")
    return notes
