"""The report that every command returns. Only `commands/` builds one, once, when its work is done."""

from typing import Any

import msgspec

from workbench.results.findings import Findings


class Table(msgspec.Struct, frozen=True):
    """A table of a report. One without rows is left out."""

    title: str
    columns: list[str]
    rows: list[list[Any]]
    is_detail: bool = False  # then a terminal shows it only with --verbose


class Verdict:
    """What a command has found and what it has checked, in whole sentences."""

    def __init__(self, *parts: "str | Verdict") -> None:
        self.sentences: list[str] = []
        self.add(*parts)

    def add(self, *parts: "str | Verdict") -> None:
        """Add sentences, or those of another verdict. An empty text says nothing."""
        for part in parts:
            if isinstance(part, Verdict):
                self.sentences += part.sentences
            elif part:
                self.sentences.append(part)

    def __str__(self) -> str:
        return " ".join(self.sentences)


class Section(msgspec.Struct, kw_only=True):
    """What one stage of a command has to say."""

    verdict: Verdict = msgspec.field(default_factory=Verdict)
    counts: dict[str, int] = {}
    findings: Findings = msgspec.field(default_factory=Findings)
    tables: list[Table] = []
    warnings: list[str] = []  # notes that the user must not miss. They come first
    notes: list[str] = []
    details: dict[str, Any] = {}


def joined(*sections: Section) -> Section:
    """Make one section of several. A later one's counts and details replace an earlier one's."""
    whole = Section()
    for section in sections:
        whole.verdict.add(section.verdict)
        whole.counts |= section.counts
        whole.findings.extend(section.findings)
        whole.tables += [table for table in section.tables if table.rows]
        whole.warnings += section.warnings
        whole.notes += section.notes
        whole.details |= section.details
    return whole


class Report(msgspec.Struct, frozen=True):
    """A command's result. Only JSON and HTML show its `details`."""

    command: str
    summary: str  # the verdict in a sentence, without "passed" or "failed"
    counts: dict[str, int] = {}
    findings: Findings = msgspec.field(default_factory=Findings)
    tables: list[Table] = []
    notes: list[str] = []
    details: dict[str, Any] = {}

    @classmethod
    def of(cls, command: str, summary: str | Verdict, *sections: Section) -> "Report":
        """Join sections in their order."""
        whole = joined(*sections)
        notes = list(dict.fromkeys(whole.warnings + whole.notes))
        return cls(command, str(summary), whole.counts, whole.findings, whole.tables, notes, whole.details)

    def in_short(self) -> "Report":
        """Return the report without the tables that are details."""
        return msgspec.structs.replace(self, tables=[table for table in self.tables if not table.is_detail])

    @property
    def ok(self) -> bool:
        """Whether the command passed."""
        return not self.findings
