"""Which stream ids and keys are, or are made from, personal values."""

import hashlib
import re
import unicodedata
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from workbench.events import Row
from workbench.privacy.detect import content_of
from workbench.privacy.marks import Marks
from workbench.privacy.pseudonyms import is_replaceable, text_of

_HASH = re.compile(r"[0-9a-f]{16}")
_NAMESPACES = (uuid.NAMESPACE_DNS, uuid.NAMESPACE_URL, uuid.NAMESPACE_OID)
_SPELLED_OUT = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa"})


def slug_words(text: str) -> list[str]:
    """Split a text into words as a slug has them: in lower case, and without accents."""
    plain = "".join(
        it for it in unicodedata.normalize("NFKD", text.replace("%40", "@")) if not unicodedata.combining(it)
    )
    return re.findall(r"[^\W\d_]+|\d+", plain.casefold())


def personal_texts(marks: Marks, row: Row) -> Iterator[str]:
    """Yield a row's personal values and keys as text, also those that only a later version marks."""
    with suppress(ValueError, RecursionError):
        for spot in (*marks.personal(row), *marks.marked_later(row).values()):
            if isinstance(spot.value, dict):
                yield from (key for key in spot.value if key not in spot.field.names)
            elif is_replaceable(spot) and not isinstance(spot.value, bool):
                yield text_of(spot.value)


def personal_names(names: Collection[str], values: Iterable[tuple[str, str]], hashed: bool = False) -> Iterator[str]:
    """Yield the names that hold one of the personal values, each of which comes with its stream's id.

    With `hashed`, a name that holds a value's hash counts too.
    """
    yield from (name for name in names if "e-mail address" in content_of(name))
    by_part: dict[str, list[str]] = {}
    for name in names:
        words = slug_words(name)[:12]
        for part in {"".join(words[start:end]) for end in range(len(words) + 1) for start in range(end)}:
            if _is_telling(part):
                by_part.setdefault(part, []).append(name)
    whole = {"".join(slug_words(name)) for name in names}
    for stream_id, value in values:
        words = slug_words(value)
        # A key may be a part of a value, such as a last name or a month of birth.
        runs = whole.intersection(
            "".join(words[start:end]) for end in range(len(words[:6]) + 1) for start in range(end)
        )
        yield from (it for run in runs for it in by_part.get(run, ()) if "".join(slug_words(it)) == run)
        forms = {"".join(it) for it in (words, words[::-1], slug_words(value.casefold().translate(_SPELLED_OUT)))}
        forms.add("".join(slug_words(value.partition("@")[0])))
        # An age of 42 and a stream named 42 meet by chance.
        yield from (
            [value] if value in names and (not value.isdigit() or _is_telling(value) or value == stream_id) else ()
        )
        yield from (
            name for form in forms for name in by_part.get(form, ()) if len(by_part[form]) <= 20 or name == stream_id
        )
        if stream_id in names:
            own = "".join(slug_words(stream_id))
            telling = [word for word in (*forms, *words[:6]) if _is_telling(word) and len(by_part.get(word, ())) <= 20]
            if any(word in own for word in telling) or (
                hashed and _HASH.search(own) and any(it in own for it in _hashes(value))
            ):
                yield stream_id


def _is_telling(part: str) -> bool:
    return len(part) >= (5 if part.isdigit() else 4 if part.isascii() else 2)


def _hashes(value: str) -> Iterator[str]:
    for text in {value, value.strip().lower()}:
        yield from (hashlib.new(name, text.encode()).hexdigest()[:16] for name in ("md5", "sha1", "sha256"))
        yield from (make(space, text).hex for make in (uuid.uuid3, uuid.uuid5) for space in _NAMESPACES)
