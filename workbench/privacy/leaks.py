"""Whether a step lets personal values out of the marked fields.

The step is run again with other personal values. What then changes in its output was made from them, however it was
cut, joined or encoded.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from workbench.events import Row
from workbench.json_values import codec
from workbench.json_values.codec import FORGOTTEN_JSON
from workbench.json_values.paths import Path
from workbench.privacy.marked_values import decode_for_editing, marked_values, set_in_place
from workbench.privacy.marks import Marks, marks_of
from workbench.privacy.own_texts import own_texts
from workbench.privacy.pseudonyms import Pseudonyms, is_replaceable, text_of
from workbench.project import Project
from workbench.results.findings import Code
from workbench.schemas.fields import Field, Spot

PERSONAL_DATA_UNMARKED = Code(
    "personal-data-unmarked",
    "A step puts a personal value, or something made from one, where it is not marked personal.",
    'Mark the field `"x-personal": true`. For something derived that identifies nobody, mark it `false`.',
)
Payload = tuple[Field, bytes]  # JSON text, with its root field
_TELLING_LENGTH = 4  # a shorter value is found inside another by chance
_TELLING_DIGITS = 5  # of a number, without the zeros at its ends


class OtherValues:
    """Gives payloads other personal values."""

    def __init__(self, project: Project, change: Callable[[Spot], Any] | None = None) -> None:
        """`change` gives each other value. By default that is a pseudonym."""
        self._change = change or self.other
        self._pseudonyms = Pseudonyms(marks_of(project), b"")
        self._other: Callable[[Field, bytes], bytes] = lru_cache(256)(self._other_text)
        self._own_texts = own_texts(project)

    def put_in(self, field: Field, text: bytes) -> bytes:
        """Return a payload with other personal values, or the text itself if it holds none."""
        if not field.holds_personal:
            return text
        document = decode_for_editing(text)
        outer: Path | None = None  # of the last value that was replaced, with all that is inside
        changed = False
        for spot in marked_values(field, document):
            if spot.personal and (outer is None or spot.path[: len(outer)] != outer):
                outer = spot.path
                own = codec.encode(spot.value)
                other = self._other(spot.field, own)
                document = set_in_place(document, spot.path, msgspec.Raw(other))
                changed |= other != own
        return codec.encode(document) if changed else text

    def _other_text(self, field: Field, text: bytes) -> bytes:
        return codec.encode(field.rewrite(codec.decode(text), self._change))

    def other(self, spot: Spot) -> Any:
        """Return another value of the same form, or an object with other keys."""
        if isinstance(spot.value, dict):
            for key in spot.field.undeclared_keys(spot.value):
                # Where no schema makes the object a map, a key that the code names is a field.
                if spot.field.child(key).schemas or key not in self._own_texts:
                    spot.value[self._pseudonyms.other(key)] = spot.value.pop(key)
        return self._pseudonyms.other(spot.value) if is_replaceable(spot) else spot.value


class Leak(NamedTuple):
    """An unmarked value that was made from a personal one."""

    row: Row
    part: str  # "data" or "metadata"
    spot: Spot


def leaks(
    marks: Marks, given: list[Payload], out: list[Row], other: list[Row] | None, any_copy: bool = False
) -> Iterator[Leak]:
    """Yield unmarked values that differ between `out` and `other`, the output for other values (None if it failed).

    A field marked `false` may differ, but must hold no copy of a value that identifies, or with `any_copy` of any.
    """
    for index, row in enumerate(out):
        twin_row = other[index] if other and index < len(other) else None
        for part, root in marks.parts(row):
            text = getattr(row, part)
            twin = getattr(twin_row, part, None)
            if twin == text or (twin and _differ_only_where_marked(root, text, twin)):
                continue
            for spot in _leaks_in(root, text, twin, given, other is not None, any_copy):
                yield Leak(row, part, spot)
            if twin and twin_row and twin_row.type == row.type:
                yield from (Leak(row, part, spot) for spot in _only_in_twin(root, text, twin))


def telling_kinds(marks: Marks, out: list[Row], other: list[Row]) -> list[str]:
    """Name the kinds that a step gives for some personal values and not for others, unless they are marked `false`."""
    kinds = [{row.kind for row in rows if not marks.payload(row).cleared} for rows in (out, other)]
    return sorted(kinds[0] ^ kinds[1])


def derived_fields(marks: Marks, hops: Iterable[tuple[list[Payload], list[Row]]]) -> set[str]:
    """Name the fields marked `false` that do not hold a copy of the same personal field in all hops."""
    sources: dict[str, set[str]] = {}
    for given, out in hops:
        personal = [spot for spot in _walked(given) if spot.personal and is_replaceable(spot)]
        for spot in (spot for row in out for spot in _spots(marks, row)):
            if spot.cleared and is_replaceable(spot):
                text = text_of(spot.value).casefold()
                copied = {source.name for source in personal if text_of(source.value).casefold() in text}
                sources[spot.name] = sources.get(spot.name, copied) & copied
    return {name for name, copied in sources.items() if not copied}


def _differ_only_where_marked(root: Field, text: bytes, twin: bytes) -> bool:
    """Take a quick look. `_leaks_in` is slower, and allows more."""
    ours = codec.decode_quickly(text)
    theirs = codec.decode_quickly(twin)
    for spot in marked_values(root, ours):
        if spot.whole and spot.path:
            _blank(ours, spot.path)
            _blank(theirs, spot.path)
    return codec.encode(ours) == codec.encode(theirs)


def _blank(document: Any, path: Path) -> None:
    """Put null in the place of the value at a path, if there is such a value."""
    try:
        value = document
        for key in path:
            holder = value
            value = holder[key]
        holder[key] = None
    except (LookupError, TypeError):
        pass


def _leaks_in(
    root: Field, text: bytes, twin: bytes | None, given: list[Payload], has_twin: bool, any_copy: bool
) -> Iterator[Spot]:
    theirs = _values_by_path(root, twin)
    known = _walked(given)
    personal = _personal_texts(known if any_copy else list(filter(_may_identify, known))) - {""}
    ordinary = _ordinary_texts(known) | _ordinary_keys(known)

    for spot in _unmarked(root.walk(codec.decode(text))):
        for changed in _changed(spot, theirs):
            if not has_twin and (changed in ordinary or spot.value in spot.field.members):
                continue
            if not spot.cleared or changed in personal or _holds_any(changed, personal):
                yield spot


def _only_in_twin(root: Field, text: bytes, twin: bytes) -> Iterator[Spot]:
    """That a value is missing or null tells as much as the value would."""
    ours = _values_by_path(root, text)
    for spot in _unmarked(root.walk(codec.decode(twin))):
        if is_replaceable(spot) and not spot.cleared and ours.get(spot.path) is None:
            yield spot


def _may_identify(spot: Spot) -> bool:
    """What is derived from a short value often equals it by chance, as the decade of 1990 does."""
    if isinstance(spot.value, str):
        return len(spot.value) >= _TELLING_LENGTH
    if isinstance(spot.value, bool) or not isinstance(spot.value, int | float):
        return False
    digits = re.sub(r"\D", "", text_of(spot.value)).strip("0")
    return len(digits) >= _TELLING_DIGITS


def _values_by_path(root: Field, text: bytes | None) -> dict[Path, Any]:
    return {spot.path: spot.value for spot in root.walk(codec.decode(text))} if text else {}


def _walked(payloads: list[Payload]) -> list[Spot]:
    return [spot for field, text in payloads for spot in field.walk(codec.decode(text))]


def new_values(marks: Marks, old: Row, row: Row) -> Iterator[tuple[str, str]]:
    """Yield the name and the text of each unmarked value or key of a row that the old row lacks in that place."""
    for part, root in marks.parts(row):
        before = getattr(old, part) if row.type == old.type else None
        theirs = _values_by_path(root, before)
        for spot in _unmarked(root.walk(codec.decode(getattr(row, part)))):
            if not spot.cleared:
                yield from ((spot.name or part, text) for text in _changed(spot, theirs))


def copied_out(
    marks: Marks, given: list[Row], out: list[Row], marked_in: Iterable[Row] = ()
) -> Iterator[tuple[Row, Spot]]:
    """Yield unmarked values that newly hold a personal value of `given`, or one of its words.

    This is for code that cannot be run a second time. The personal values of `marked_in` count too.
    """
    known = [spot for row in given for spot in _spots(marks, row)]
    known += [spot for row in marked_in for spot in _spots(marks, row) if spot.personal]
    personal = {text for text in _personal_texts(known) if len(text) >= _TELLING_LENGTH}
    if not personal:
        return

    ordinary = _ordinary_texts(known)
    personal_words = _words(personal) - _words(ordinary)
    for row in out:
        for spot in _unmarked(_spots(marks, row)):
            if _is_copy(spot, personal, personal_words, ordinary):
                yield row, spot


def _is_copy(spot: Spot, personal: set[str], personal_words: set[str], ordinary: set[str]) -> bool:
    new = [text for text in _changed(spot, {}) if text not in ordinary]
    if any(_holds_any(text, personal) for text in new):
        return True
    may_be_derived = spot.cleared or spot.value in spot.field.members
    return not may_be_derived and bool(personal_words & _words(new))


def _holds_any(text: str, values: set[str]) -> bool:
    return any(len(value) >= _TELLING_LENGTH and value in text for value in values)


def _spots(marks: Marks, row: Row) -> list[Spot]:
    return [spot for part, root in marks.parts(row) for spot in root.walk(codec.decode(getattr(row, part)))]


def _unmarked(spots: list[Spot]) -> Iterator[Spot]:
    return (spot for spot in spots if not spot.personal)


def _personal_texts(spots: list[Spot]) -> set[str]:
    return set(_texts(spot for spot in spots if spot.personal and is_replaceable(spot)))


def _ordinary_texts(spots: list[Spot]) -> set[str]:
    return set(_texts(_unmarked(spots)))


def _ordinary_keys(spots: list[Spot]) -> set[str]:
    return {str(spot.path[-1]).casefold() for spot in _unmarked(spots) if spot.path}


def _words(texts: Iterable[str]) -> set[str]:
    return {word for text in texts for word in re.findall(r"[^\W_]{4,}", text)}


def _changed(spot: Spot, theirs: dict[Path, Any]) -> Iterator[str]:
    """Yield a spot's value, or its undeclared keys, unless the other output has the same."""
    if isinstance(spot.value, dict):
        keys = (key for key in spot.field.undeclared_keys(spot.value) if (*spot.path, key) not in theirs)
        yield from (key.casefold() for key in keys)
    elif spot.value not in (None, FORGOTTEN_JSON) and spot.value != theirs.get(spot.path):
        yield from _texts([spot])


def _texts(found: Iterable[Spot]) -> Iterator[str]:
    return (text_of(spot.value).casefold() for spot in found if not isinstance(spot.value, dict | list))
