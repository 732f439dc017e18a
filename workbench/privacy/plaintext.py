"""The personal values that a stored event holds in the clear, and putting `FORGOTTEN` in their place."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from workbench.events import Row
from workbench.json_values import codec
from workbench.json_values.codec import FORGOTTEN_JSON
from workbench.json_values.paths import put
from workbench.privacy.ciphertext import is_ciphertext
from workbench.privacy.marked_values import marked_values
from workbench.privacy.marks import Marks
from workbench.schemas.fields import Spot


class Plaintext(NamedTuple):
    """One personal value that is stored in the clear."""

    part: str  # "data" or "metadata"
    spot: Spot


class Erasure(NamedTuple):
    """Whose values are to be forgotten."""

    subjects: Collection[str]
    purpose: str | None = None  # None stands for all

    def covers(self, spot: Spot) -> bool:
        """Tell whether a personal value is certain to be one of those."""
        return spot.subject in self.subjects and self.purpose in (None, spot.purpose)


def is_plaintext(spot: Spot) -> bool:
    """Tell whether a spot is a whole personal value that is neither encrypted nor forgotten."""
    return spot.whole and spot.value not in (None, FORGOTTEN_JSON) and not is_ciphertext(spot.value)


def marked_plaintext(marks: Marks, at_rest: Row) -> Iterator[Plaintext]:
    """Yield the values that a row's own version marks, and that it holds in the clear."""
    for part, field in marks.parts(at_rest):
        if field.holds_personal:
            document = codec.decode_quickly(getattr(at_rest, part))
            for spot in filter(is_plaintext, marked_values(field, document, at_rest.stream_id)):
                yield Plaintext(part, spot)


def plaintext_marked_later(marks: Marks, at_rest: Row) -> Iterator[Plaintext]:
    """Yield the values that only a later version marks."""
    if later := marks.marked_later(at_rest):
        for own in marks.payload(at_rest).walk(codec.decode_quickly(at_rest.data)):
            if own.path in later and not (own.personal or own.cleared) and is_plaintext(later[own.path]):
                yield Plaintext("data", later[own.path])


def all_plaintext_in(marks: Marks, at_rest: Row) -> list[Plaintext]:
    """List the personal values that a row holds in the clear, by its own marks and by those of later versions."""
    return [*marked_plaintext(marks, at_rest), *plaintext_marked_later(marks, at_rest)]


def overwritten(marks: Marks, at_rest: Row, erasure: Erasure) -> Row:
    """Return a row with `FORGOTTEN` for the plaintext that an erasure covers. If it has none, that is the same row."""
    found = [plain for plain in all_plaintext_in(marks, at_rest) if erasure.covers(plain.spot)]
    if not found:
        return at_rest
    documents = {plain.part: codec.decode(getattr(at_rest, plain.part)) for plain in found}
    # Innermost first, since a path into a forgotten value leads nowhere.
    for part, spot in sorted(found, key=lambda plain: -len(plain.spot.path)):
        documents[part] = put(documents[part], spot.path, FORGOTTEN_JSON)
    return replace(at_rest, **{part: codec.encode(document) for part, document in documents.items()})
