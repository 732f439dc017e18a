"""Anonymizing rows for a copy of the store."""

from collections import defaultdict
from collections.abc import Container
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from msgspec.structs import replace

from workbench.events import Row
from workbench.findings import Code, Fault
from workbench.json_values import codec
from workbench.json_values.paths import Path
from workbench.privacy.marks import Marks
from workbench.privacy.pseudonyms import Pseudonyms, is_replaceable, like, text_of
from workbench.schemas.fields import Field, FieldPath, Spot, show_field
from workbench.stores.sql import sa
from workbench.stores.sql.dialects.registry import private_database
from workbench.stores.sql.expressions import column, parameter

NO_PSEUDONYM = Code(
    "no-stand-in",
    "No other value was found that is valid in a field and not yet taken.",
    'Write a fixed set of values as `enum`, loosen the field\'s rules, or keep it with `"x-personal": false`.',
)
_TRIES, _TRIES_TO_DIFFER = 100_000, 30


FieldOf = tuple[str, str]  # a row's kind, or "metadata", and a field's name


class Survey(NamedTuple):
    """What only a look at the whole store can tell."""

    streams: set[str]  # its ids
    personal: set[FieldOf]  # unmarked fields that count as marked
    references: set[FieldOf]  # fields that hold the ids of streams
    ids_are_personal: bool


class Anonymizer:
    """Replaces each value of a row with a pseudonym, unless there is a reason to keep it."""

    def __init__(self, marks: Marks, secret: bytes, known_keys: Container[str], survey: Survey) -> None:
        """`known_keys` stand in the schemas or the code."""
        self.marks, self._pseudonyms = marks, Pseudonyms(marks, secret)
        self._known_keys, self._survey = known_keys, survey
        self.replaces_stream_ids = survey.ids_are_personal
        self._kept: defaultdict[tuple[str, FieldPath, str], int] = defaultdict(int)
        self._counted = {kind: {name for of, name in survey.personal if of == kind} for kind, _ in survey.personal}
        self._short_text = lru_cache(2**17)(self._text)
        # A nameless file, so that memory does not grow. It holds no original, only keyed digests.
        self._db = private_database()
        columns = column("digest", primary_key=True), column("pseudonym", unique=True), column("fixed")
        taken = self._db.create("taken", *columns)
        self._db.run("BEGIN")  # never committed, so that the file is written only when memory is full
        find = sa.select(taken.c.pseudonym, taken.c.fixed).where(taken.c.digest == parameter("of"))
        self._find = self._db.prepared(find)
        self._take = self._db.prepared(taken.insert().prefix_with("OR IGNORE"))

    def close(self) -> None:
        """Delete the record of which pseudonyms are taken."""
        self._db.close()

    def kept(self) -> list[tuple[str, str, str, int]]:
        """List how many values were kept, by kind, field and reason."""
        return sorted((kind, show_field(path), reason, count) for (kind, path, reason), count in self._kept.items())

    def stream_id(self, id: str) -> str:
        """Return the id that a stream has in the copy."""
        return self.text(id)[0] if self.replaces_stream_ids else id

    def text(self, text: str) -> tuple[str, bool]:
        """Return a text's pseudonym, and whether the rules allow no other than the text itself."""
        return self._short_text(text) if len(text) < 200 else self._text(text)

    def _text(self, text: str) -> tuple[str, bool]:
        digest, fixed = self._pseudonyms.digest(text), True
        if found := self._find(digest).fetchone():
            return found  # type: ignore[no-any-return]
        for attempt, (candidate, is_unique) in enumerate(islice(self._pseudonyms.candidates(text, digest), _TRIES)):
            fixed &= candidate == text
            if candidate == text and attempt < _TRIES_TO_DIFFER:  # the last of a small set may be left with itself
                continue
            if (is_unique and not attempt) or self._take(digest, candidate, fixed).rowcount:
                return candidate, fixed
        raise Fault(NO_PSEUDONYM, "There are more different values of one form than there are pseudonyms.")

    def row(self, row: Row, kind: str) -> Row:
        """Anonymize a decrypted row of a kind. An unreadable payload becomes `{}`, and unreadable metadata none."""
        kinds = self.marks.kinds(row)
        readable = not codec.why_unreadable(row.data)
        fitting = [it for it in kinds if readable and not self.marks.catalog[it].violation(row.data)]
        # The marks of a schema that the payload breaks cannot vouch for it.
        field = self.marks.of(*fitting)
        data = self._cleaned(row, kind, row.data, field, self.marks.marked_later(row)) if readable else b"{}"
        if fitting and (violation := self.marks.catalog[fitting[-1]].violation(data)):
            message = f"An anonymized {fitting[-1]} would be invalid: {violation.rule}."
            raise Fault(NO_PSEUDONYM, message, self.marks.catalog[fitting[-1]].place)
        metadata = None
        if row.metadata and not codec.why_unreadable(row.metadata):
            metadata = self._cleaned(row, "metadata", row.metadata, self.marks.metadata)
        return replace(row, stream_id=self.stream_id(row.stream_id), data=data, metadata=metadata)

    def _cleaned(self, row: Row, kind: str, text: bytes, field: Field, marked_later: Container[Path] = ()) -> bytes:
        def clean(spot: Spot) -> Any:
            value = spot.value
            if (marked_later or counted) and not spot.cleared and (spot.path in marked_later or spot.name in counted):
                spot = replace(spot, personal=True)
            if type(value) is dict:
                is_declared = not spot.field.undeclared_keys(value)
                return value if is_declared else {self._key(kind, spot, key): it for key, it in value.items()}
            if type(value) is list:
                return self._items(row, spot)
            if value is None or value == codec.FORGOTTEN_JSON:
                return value
            if reason := self._reason_to_keep(kind, spot):
                self._kept[kind, spot.field_path, reason] += 1
                return value
            return self._value(row, spot)

        counted = self._counted.get(kind, ())
        return codec.encode(field.rewrite(codec.decode(text), clean))

    def _key(self, kind: str, holder: Spot, key: str) -> str:
        if key in holder.field.names or (key in self._known_keys and not holder.personal):
            return key
        if key in self._survey.streams and not holder.personal and (kind, holder.name) in self._survey.references:
            return self.stream_id(key)
        is_required = any(key in it.get("required", ()) for it in holder.field.schemas)
        is_id = self.replaces_stream_ids and key in self._survey.streams
        return key if (holder.cleared and not is_id) or is_required else self.text(key)[0]

    def _reason_to_keep(self, kind: str, spot: Spot) -> str | None:
        value = spot.value
        if value in spot.field.members and not (spot.personal and is_replaceable(spot)):
            return "listed in the schema"
        if isinstance(value, str) and value in self._survey.streams:  # references must still lead to their stream
            if self.replaces_stream_ids:
                return None
            if not spot.personal and (kind, spot.name) in self._survey.references:
                return "the id of a stream"
        if spot.cleared:
            return "marked `false`"
        if not spot.personal and isinstance(value, bool):
            return "an unmarked boolean"
        is_plain = not spot.personal and not isinstance(value, str) and spot.field.schemas
        return "a harmless-looking number" if is_plain else None

    def _value(self, row: Row, spot: Spot) -> Any:
        value = spot.value
        # A pseudonym would show which of a few values it stands for, so these are drawn without a look at the value.
        if value in spot.field.members:
            members = [it for it in spot.field.members if it is not None]
            return members[int.from_bytes(self._seed(row, spot)) % len(members)]
        if isinstance(value, bool):
            return False
        if len(text := text_of(value)) == 1 and spot.personal and text.isascii() and text.isalnum():
            return like(value, next(islice(self._pseudonyms.candidates(text, self._seed(row, spot)), 1, None))[0])
        pseudonym, fixed = self.text(text)
        if fixed and spot.personal and any(map(str.isalnum, text)):
            raise Fault(
                NO_PSEUDONYM,
                f"No other value obeys the same rules of all schemas as one in '{spot.name}' of {row.kind}.",
            )
        return like(value, pseudonym)

    def _items(self, row: Row, spot: Spot) -> list[Any]:
        """How many members of an enum a personal list has would tell too much."""
        item, items = spot.field.child(0), spot.value
        if (
            not (item.members and (spot.personal or item.personal))
            or spot.cleared
            or any(isinstance(it, dict | list) for it in items)
        ):
            return list(items)
        length = max(1, *(it.get("minItems", 0) for it in spot.field.schemas))
        start = int.from_bytes(self._seed(row, spot))
        return [item.members[(start + at) % len(item.members)] for at in range(length)]

    def _seed(self, row: Row, spot: Spot) -> bytes:
        return self._pseudonyms.digest(f"{row.stream_id} {spot.path}")
