"""Anonymizing rows for a copy of the store."""

from collections.abc import Container
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any

from msgspec.structs import replace

from workbench.events import Row
from workbench.findings import Code, Fault
from workbench.json_values import codec
from workbench.json_values.paths import Path
from workbench.privacy.marks import Marks
from workbench.privacy.pseudonyms import Pseudonyms, is_replaceable, like, text_of
from workbench.schemas.fields import Field, Spot
from workbench.stores.sql import sa
from workbench.stores.sql.database import Rejected
from workbench.stores.sql.dialects.registry import private_database
from workbench.stores.sql.expressions import column, parameter

NO_PSEUDONYM = Code(
    "no-stand-in",
    "No other value was found that is valid in a field and not yet taken.",
    'Write a fixed set of values as `enum`, loosen the field\'s rules, or keep it with `"x-personal": false`.',
)
_TRIES, _TRIES_TO_DIFFER = 100_000, 30


class Anonymizer:
    """Replaces each value of a row with a pseudonym, unless it is declared harmless."""

    def __init__(self, marks: Marks, secret: bytes, known_keys: Container[str], streams: Container[str]) -> None:
        """`known_keys` stand in the schemas or the code. `streams` are the store's ids."""
        self.marks, self._pseudonyms = marks, Pseudonyms(marks, secret)
        self._known_keys, self._streams = known_keys, streams
        self.replaces_stream_ids = False
        self.text = lru_cache(10_000)(self._text)
        # A nameless file, so that memory does not grow. It holds no original, only keyed digests.
        self._db = private_database()
        columns = column("digest", primary_key=True), column("pseudonym", unique=True), column("fixed")
        taken = self._db.create("taken", *columns)
        self._find = self._db.compile(
            sa.select(taken.c.pseudonym, taken.c.fixed).where(taken.c.digest == parameter("of"))
        )

    def close(self) -> None:
        """Delete the record of which pseudonyms are taken."""
        self._db.close()

    def stream_id(self, id: str) -> str:
        """Return the id that a stream has in the copy."""
        return self.text(id)[0] if self.replaces_stream_ids else id

    def _text(self, text: str) -> tuple[str, bool]:
        """Return a text's pseudonym, and whether the rules allow no other than the text itself."""
        digest, fixed = self._pseudonyms.digest(text), True
        if found := self._db.all(self._find, of=digest):
            return found[0]
        for attempt, candidate in enumerate(islice(self._pseudonyms.candidates(text), _TRIES)):
            fixed &= candidate == text
            if candidate == text and attempt < _TRIES_TO_DIFFER:  # the last of a small set may be left with itself
                continue
            with suppress(Rejected):  # it is another text's
                self._db.load("taken", ("digest", "pseudonym", "fixed"), [(digest, candidate, fixed)])
                return candidate, fixed
        raise Fault(NO_PSEUDONYM, "There are more different values of one form than there are pseudonyms.")

    def row(self, row: Row) -> Row:
        """Anonymize a decrypted row. An unreadable payload becomes `{}`, and unreadable metadata none."""
        kinds = self.marks.kinds(row)
        readable = not codec.why_unreadable(row.data)
        fitting = [kind for kind in kinds if readable and not self.marks.catalog[kind].violation(row.data)]
        # The marks of a schema that the payload breaks cannot vouch for it.
        field = self.marks.of(*fitting)
        data = self._cleaned(row, row.data, field, self.marks.marked_later(row)) if readable else b"{}"
        if fitting and (violation := self.marks.catalog[fitting[-1]].violation(data)):
            message = f"An anonymized {fitting[-1]} would be invalid: {violation.rule}."
            raise Fault(NO_PSEUDONYM, message, self.marks.catalog[fitting[-1]].place)
        metadata = None
        if row.metadata and not codec.why_unreadable(row.metadata):
            metadata = self._cleaned(row, row.metadata, self.marks.metadata)
        return replace(row, stream_id=self.stream_id(row.stream_id), data=data, metadata=metadata)

    def _cleaned(self, row: Row, text: bytes, field: Field, marked_later: Container[Path] = ()) -> bytes:
        def clean(spot: Spot) -> Any:
            if spot.path in marked_later and not spot.cleared:
                spot = spot._replace(personal=True)
            if isinstance(spot.value, dict):
                return {self._key(spot, key): it for key, it in spot.value.items()}
            return self._value(row, spot) if is_replaceable(spot) else spot.value

        return codec.encode(field.rewrite(codec.decode(text), clean))

    def _key(self, holder: Spot, key: str) -> str:
        if key in holder.field.names or (key in self._known_keys and not holder.personal):
            return key
        if key in self._streams:
            return self.stream_id(key)
        is_required = any(key in it.get("required", ()) for it in holder.field.schemas)
        return key if holder.cleared or is_required else self.text(key)[0]

    def _value(self, row: Row, spot: Spot) -> Any:
        value, field = spot.value, spot.field
        if not spot.personal and value in field.members:
            return value
        if isinstance(value, bool):  # two values cannot hide behind each other
            return value if spot.cleared or not spot.personal or field.members == [True] else False
        if isinstance(value, str) and value in self._streams:  # so that references still lead to their stream
            return self.stream_id(value)
        if spot.cleared or (not spot.personal and not isinstance(value, str) and field.schemas):
            return value
        pseudonym, fixed = self.text(text := text_of(value))
        if fixed and spot.personal and value in field.members:
            # The only member that one version added has none to trade places with, so it hides behind the first.
            first = next(it for it in field.members if type(it) is type(value))
            pseudonym = self.text(text_of(first))[0]
        elif fixed and spot.personal and any(map(str.isalnum, text)):
            raise Fault(NO_PSEUDONYM, f"The schemas allow no other value in '{spot.name}' of {row.kind}.")
        return like(value, pseudonym)
