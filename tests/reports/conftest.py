import pytest

from workbench.json_values.codec import exact_number
from workbench.results.findings import Code, Findings, Place
from workbench.results.report import Report, Table

HOSTILE = {
    "script": "<script>alert(1)</script>",
    "formula": "=1+1",
    "line break": "a\n::error::forged\r\n##[error]forged",
    "escape sequence": "\x1b[31mred\x1b]0;title\x07\x9b2J",
    "markup": "[bold]a[/nothing] :smile: {{ 7 * 7 }}",
    "workflow command": "::error::forged%0A::warning::forged",
    "not XML": "a\x00\x0b\ufffe]]>&\"'",
    "half a pair": "a\ud800b",
    "reordering": "a\u202eb\u2028c\x85d",
}


@pytest.fixture(params=HOSTILE.values(), ids=list(HOSTILE))
def hostile(request):
    return request.param


@pytest.fixture
def saying():
    """Makes a report with the given text wherever a user's text can be."""

    def report(text):
        findings, kind = Findings(), f"{text}.v1"
        differences = [{"path": text, "left": text, "right": {text: [text]}}]
        example = {"stream_id": text, "error": text, text: text, "sides": [text, text], "differences": differences}
        findings.add(Code("a-code", "", text), text, Place("a.py", 3), **example)
        transitions = [{"from": text, "to": text, "count": 1}]
        details = {
            "chain": {
                "kinds": [{"kind": kind, "stored": 1, "current": False}],
                "steps": [{"action": "drop", "sources": [kind], "targets": []}],
            },
            "timeline": [{"month": "2024-01", "kind": kind, "count": 1}],
            "changes": [{"projection": text, "path": text, "changed": 1, "transitions": transitions, "numbers": None}],
        }
        return Report("verify", text, {"streams": 1}, findings, [Table(text, [text], [[text]])], [text], details)

    return report


@pytest.fixture
def passing():
    """A report with everything that the page draws."""
    kinds = {"Paid.v1": 12000, "Paid.v2": 0, "Paid.v10": 800, "Pinged.v1": 40, "Opened.v1": 7, "Opened.v2": 90}
    steps = [
        ("upcast", ["Paid.v1"], ["Paid.v2"]),
        ("upcast", ["Paid.v2"], ["Paid.v10"]),
        ("split", ["Opened.v1"], ["Opened.v2", "Paid.v10"]),
        ("drop", ["Pinged.v1"], []),
    ]
    details = {
        "chain": {
            "kinds": [
                {"kind": it, "stored": count, "current": it in ("Paid.v10", "Opened.v2")} for it, count in kinds.items()
            ],
            "steps": [dict(zip(("action", "sources", "targets"), step, strict=True)) for step in steps],
        },
        "timeline": [
            {"month": "2024-03", "kind": "Paid.v10", "count": 800},
            {"month": "2023-11", "kind": "Paid.v2", "count": 5000},
            {"month": "2023-12", "kind": "Paid.v2", "count": 7000},
        ],
        "speed": {
            "engine": "SQLite",
            "routes": [
                {"name": "on the fly", "seconds": [2.0, 2.1, 2.4], "events_per_second": 6160.5},
                {"name": "migrated", "seconds": [1.0, 1.1, 1.2], "events_per_second": 11760},
            ],
            "migration_seconds": 3.5,
            "pays_off_after": 4,
            "within_noise": False,
        },
        "changes": [
            {
                "projection": "loans",
                "path": "decision",
                "changed": 30,
                "transitions": [{"from": "granted", "to": "refused", "count": 21}],
                "numbers": None,
            },
            {
                "projection": "balance",
                "path": "cents",
                "changed": 2,
                "transitions": [],
                "numbers": {"sum_before": 1234567, "sum_after": 1234000, "min": -500, "median": -283.5, "max": -67},
            },
        ],
    }
    table = Table("Stored events", ["kind", "events", "last position"], [["Paid.v1", 12000, 54321]])
    notes = ["Add this to workbench.toml:\n  [layout]\n  table = 'log'"]
    return Report("verify", "The routes agree.", {"events_read": 12937}, Findings(), [table], notes, details)


@pytest.fixture
def failing(passing):
    findings = Findings()
    findings.add(
        Code("states-differ", "", "Mend the step, " * 8 + "then run `wb verify --sample 10`."),
        "A state of balance differs between the routes. " * 3,
        Place("upcasters/money.py", 12),
        count=1500,
        stream_id="account 7",
        position=123456,
        sides=["on the fly", "migrated"],
        differences=[{"path": "rate", "left": exact_number("0.10000000000000000001"), "right": "0.1"}],
    )
    findings.add(Code("nothing-checked", "", "Look again."), "There are no rows.")
    return Report("verify", "1,500 states differ.", passing.counts, findings, passing.tables, [], passing.details)
