"""Which stream ids and keys are, or are made from, personal values."""

import base64
import hashlib
import re
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import accumulate

from workbench.events import Row
from workbench.privacy.detect import content_of
from workbench.privacy.marks import Marks
from workbench.privacy.pseudonyms import is_replaceable, text_of
from workbench.privacy.spellings import spelt_out, without_accents
from workbench.schemas.fields import Spot

_WORD = re.compile(r"[^\W\d_]+|\d+")
_HASH = re.compile(r"[0-9a-f]{16}")
_SHORT_HASH = re.compile(r"[0-9a-f]{8,}")
_NAMESPACES = (uuid.NAMESPACE_DNS, uuid.NAMESPACE_URL, uuid.NAMESPACE_OID)
_MOST_HOLDERS = 20  # a word that more names hold is common, and identifies nobody


def slug_words(text: str) -> list[str]:
    """Split a text into words as a slug has them: in lower case, and without accents."""
    return _WORD.findall(without_accents(text.replace("%40", "@")).casefold())


def personal_texts(marks: Marks, row: Row) -> Iterator[str]:
    """Yield a row's personal values and keys as text, also those that only a later version marks."""
    with suppress(ValueError, RecursionError):
        yield from texts_of((*marks.personal(row), *marks.marked_later(row).values()))


def texts_of(spots: Iterable[Spot]) -> Iterator[str]:
    """Yield values and undeclared keys as text."""
    for spot in spots:
        if type(spot.value) is dict:
            yield from spot.field.undeclared_keys(spot.value)
        elif is_replaceable(spot) and type(spot.value) is not bool:
            yield text_of(spot.value)


def personal_names(names: Collection[str], values: Iterable[tuple[str, str]], hashed: bool = False) -> Iterator[str]:
    """Yield the names that hold one of the personal values, each of which comes with its stream's id.

    With `hashed`, a name that holds a value's hash or its encoded bytes counts too.
    """
    yield from (name for name in names if "e-mail address" in content_of(name))
    index = Names(names)
    for stream_id, value in values:
        yield from index.holding(value, stream_id, hashed)


class Names:
    """Ids and keys, indexed by their words."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = names
        self._whole = {"".join(slug_words(name)) for name in names}
        self._by_part: dict[str, set[str]] = {}
        for name in names:
            for part in filter(_is_telling, _runs(slug_words(name)[:12])):
                self._by_part.setdefault(part, set()).add(name)

    def holding(self, value: str, stream_id: str, hashed: bool = False) -> Iterator[str]:
        """Yield the names that hold a personal value of a stream."""
        words = slug_words(value)
        forms = _forms(value, words)
        yield from self._parts_of(words)
        # An age of 42 and a stream named 42 meet by chance.
        if value in self._names and (not value.isdigit() or _is_telling(value) or value == stream_id):
            yield value
        for names in filter(None, map(self._by_part.get, forms)):
            if len(names) <= _MOST_HOLDERS:
                yield from names
            elif stream_id in names:
                yield stream_id
        if stream_id in self._names:
            own = "".join(slug_words(stream_id))
            is_encoded = hashed and (_holds_hash(stream_id, own, value) or _holds_bytes(stream_id, value))
            if is_encoded or self._holds_rare_part(own, (*forms, *words[:6])):
                yield stream_id

    def _parts_of(self, words: list[str]) -> Iterator[str]:
        """Yield the names that are a part of a value, such as a last name or a month of birth."""
        for run in self._whole & _runs(words[:6]):
            for name in self._by_part.get(run, ()):
                if "".join(slug_words(name)) == run:
                    yield name

    def _holds_rare_part(self, slug: str, parts: Iterable[str]) -> bool:
        telling = (part for part in parts if part in slug and _is_telling(part))
        return any(len(self._by_part.get(part, ())) <= _MOST_HOLDERS for part in telling)


def _forms(value: str, words: list[str]) -> set[str]:
    """Return the ways in which a slug may spell a whole value."""
    forms = {"".join(words), "".join(words[::-1])}
    if not value.isascii():
        forms.add("".join(slug_words(spelt_out(value))))
    if "@" in value:
        forms.add("".join(slug_words(value.partition("@")[0])))
    return forms


def _holds_hash(id: str, slug: str, value: str) -> bool:
    """A hash may be grouped, as in a UUID, or cut short."""
    starts = tuple(run[:16] for run in _SHORT_HASH.findall(id.lower()))
    if not starts and not _HASH.search(slug):
        return False
    return any(digest in slug or digest.startswith(starts) for digest in _hashes(value))


def _holds_bytes(id: str, value: str) -> bool:
    """Tell whether an id holds a value in hexadecimal or in base64."""
    if not _is_telling(value) or len(id) <= len(value):
        return False
    raw = value.encode(errors="replace")
    in_base64 = (base64.b64encode(raw), base64.urlsafe_b64encode(raw))
    return raw.hex() in id.lower() or any(text.decode().rstrip("=") in id for text in in_base64)


def _runs(words: list[str]) -> set[str]:
    return {run for start in range(len(words)) for run in accumulate(words[start:])}


def _is_telling(part: str) -> bool:
    """Tell whether a part is too long to be in a name by chance."""
    if part.isdigit():
        return len(part) >= 5
    return len(part) >= (4 if part.isascii() else 2)


def _hashes(value: str) -> Iterator[str]:
    for text in {value, value.strip().lower()}:
        yield from (hashlib.new(name, text.encode()).hexdigest()[:16] for name in ("md5", "sha1", "sha256"))
        yield from (make(space, text).hex for make in (uuid.uuid3, uuid.uuid5) for space in _NAMESPACES)
