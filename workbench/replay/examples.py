"""The examples that findings carry, with what is private hidden."""

import re
from collections.abc import Sequence
from typing import Any

from workbench.events import Row, alias_of
from workbench.findings import Fault
from workbench.json_values.diff import FieldDiff
from workbench.json_values.paths import ABSENT
from workbench.privacy.redaction import Redactor
from workbench.reader import Reader
from workbench.schemas.skeletons import is_name

FIELDS_SHOWN = 8

_ID = re.compile(r"\d{1,8}|[0-9a-f]{8}(-?[0-9a-f]{4}){4}[0-9a-f]{8}")


class ExampleBuilder:
    """Reads a stream again where that takes it, to learn which of its values are personal."""

    def __init__(self, reader: Reader, show_values: bool) -> None:
        self._reader, self.redactor = reader, Redactor(reader.project, show_values)

    def redactor_for(self, stream_id: str, complete: bool = False) -> Redactor:
        """Return a redactor that knows a stream's values. `complete` says that no other stream has had a say."""
        return self.redactor.knowing((stored.row for stored in self._reader.stream(stream_id)), complete)

    def of_fault(self, fault: Fault, row: Row, keyed: bool) -> dict[str, Any]:
        """Show where a fault was met. `keyed` says that states are made from other streams too."""
        example = {**row.where, "stream_id": row.stream_id or None, "kind": row.kind or None}
        shows_data = self.redactor.show_values and row.type
        if fault.path or fault.__cause__ or shows_data:
            redactor = self.redactor_for(row.stream_id, complete=not keyed)
            example["path"] = redactor.path(fault.path) or None
            example["error"] = fault.__cause__ and redactor.exception(fault.__cause__)
            example["data"] = redactor.payload(row) if shows_data else None
        return example

    def of_difference(
        self, key: str, keyed: bool, found: Sequence[FieldDiff], sides: Sequence[str], **where: Any
    ) -> dict[str, Any]:
        """Show the fields in which two sides differ for a stream, or with `keyed` for a projection's own key."""
        known = not keyed and next(self._reader.stream(key), None) is not None
        redactor = self.redactor_for(key, complete=True) if known else self.redactor.knowing([], complete=False)
        example = self._of_key(key, redactor) if keyed else {"stream_id": key}
        lost = [it.path[0] for it in found[:FIELDS_SHOWN] if known and it.left is ABSENT and len(it.path) == 1]
        redactor.safe_texts = redactor.safe_texts | {str(it) for it in lost if self._is_field_name(str(it), key)}
        shown = [
            {"path": redactor.path(it.path), **dict(zip(("left", "right"), redactor.pair(*it[1:]), strict=True))}
            for it in found[:FIELDS_SHOWN]
        ]
        fields = {"path": shown[0]["path"], "sides": list(sides), "differences": shown} if shown else {}
        return {**example, **where, **fields}

    def _of_key(self, key: str, redactor: Redactor) -> dict[str, Any]:
        """A row's key is shown if it is made of ids, as a stream's is. Else an alias tells it from others."""
        table, *parts = key.split("/")
        if not any(table in it.table_names for it in redactor.project.projections):
            return {"key": redactor.value(key)}
        are_ids = all(_ID.fullmatch(it) or next(self._reader.stream(it), None) for it in parts)
        return {"key": key if are_ids or redactor.show_values else f"{table}/{alias_of(key)}"}

    def _is_field_name(self, name: str, stream_id: str) -> bool:
        """A field that the code has lost stands in it no more. It is no data if the stream has no word of it."""
        words = [it.encode() for it in name.lower().split("_") if it]
        texts = (it.row.data + (it.row.metadata or b"") + stream_id.encode() for it in self._reader.stream(stream_id))
        return is_name(name) and name.isascii() and not any(word in text.lower() for text in texts for word in words)
