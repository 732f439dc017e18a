"""The report that every command returns. Only `commands/` builds one, once, when its work is done."""

from typing import Any

import msgspec

from workbench.findings import Findings


class Table(msgspec.Struct, frozen=True):
    """A table of a report. One without rows is left out."""

    title: str
    columns: list[str]
    rows: list[list[Any]]


class Section(msgspec.Struct, kw_only=True):
    """What one stage of a command has to say."""

    counts: dict[str, int] = {}
    findings: Findings = msgspec.field(default_factory=Findings)
    tables: list[Table] = []
    notes: list[str] = []
    details: dict[str, Any] = {}


class Report(msgspec.Struct, frozen=True):
    """A command's result. All formats show all of it but `details`, which is for JSON and HTML."""

    command: str
    summary: str  # the verdict in a sentence, without "passed" or "failed"
    counts: dict[str, int] = {}
    findings: Findings = msgspec.field(default_factory=Findings)
    tables: list[Table] = []
    notes: list[str] = []
    details: dict[str, Any] = {}

    @classmethod
    def of(cls, command: str, summary: str, *sections: Section) -> "Report":
        """Join sections in their order. A later one's counts and details replace an earlier one's."""
        return cls(
            command,
            summary,
            {name: count for section in sections for name, count in section.counts.items()},
            Findings.join(*(section.findings for section in sections)),
            [table for section in sections for table in section.tables if table.rows],
            [note for section in sections for note in section.notes],
            {name: detail for section in sections for name, detail in section.details.items()},
        )

    @property
    def ok(self) -> bool:
        """Whether the command passed."""
        return not self.findings
