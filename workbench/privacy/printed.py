"""Redacting what steps and handlers print or log."""

from functools import cached_property
from typing import TYPE_CHECKING

from workbench.guard.context import GuardContext
from workbench.project import Project
from workbench.results.shown import ShownText

if TYPE_CHECKING:
    from workbench.privacy.redaction import Redactor
    from workbench.privacy.written_words import Instruction


class PrintedLines:
    """Redacts each line by the events that the code has been given."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._latest: tuple[object, Redactor] | None = None  # with the stream or the row that it knows

    def __call__(self, line: str, instructions: list["Instruction"], context: GuardContext) -> ShownText:
        """Return what may be shown of a line that these instructions have printed."""
        redactor = self._redactor_for(context)
        redactor.show_values = context.show_values
        return redactor.printed(line, instructions, context.row)

    def _redactor_for(self, context: GuardContext) -> "Redactor":
        row = context.row
        if row is None:
            return self._redactor
        read_stream = context.read_stream if self._redactor.may_be_personal else None
        subject = (read_stream, row.stream_id) if read_stream else row
        if self._latest is None or self._latest[0] != subject:
            rows = read_stream(row.stream_id) if read_stream else [row]
            self._latest = subject, self._redactor.knowing(rows, complete=bool(read_stream))
        return self._latest[1]

    @cached_property
    def _redactor(self) -> "Redactor":
        from workbench.privacy.redaction import Redactor  # slow to import, and most code prints nothing

        return Redactor(self._project)
