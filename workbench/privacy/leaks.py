"""Whether a step lets personal values out of the marked fields.

The step is run again with other personal values. What then changes in its output was made from them, however it was
cut, joined or encoded.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any

import msgspec

from workbench.events import Row
from workbench.json_values import codec
from workbench.json_values.codec import FORGOTTEN_JSON
from workbench.json_values.paths import ABSENT, Path, get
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
_Payload = tuple[Field, bytes]


class OtherValues:
    """Gives payloads other personal values."""

    def __init__(self, project: Project, change: Callable[[Spot], Any] | None = None) -> None:
        """`change` gives each other value. By default that is a pseudonym."""
        self._change = change or self.other
        self._pseudonyms = Pseudonyms(marks_of(project), b"")
        self._other = lru_cache(256)(self._other_text)
        self._own_texts = own_texts(project)

    def put_in(self, field: Field, text: bytes) -> bytes:
        """Return a payload with other personal values, or the text itself if it holds none."""
        if not field.holds_personal:
            return text
        holder, outer, changed = [codec.decode(text)], None, False
        for spot in field.walk(holder[0], only="whole"):
            if spot.personal and (outer is None or spot.path[: len(outer)] != outer):
                outer, (*above, key) = spot.path, (0, *spot.path)
                other = self._other(spot.field, own := codec.encode(spot.value))
                get(holder, tuple(above))[key], changed = msgspec.Raw(other), changed or other != own
        return codec.encode(holder[0]) if changed else text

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


def leaks(marks: Marks, given: list[_Payload], out: list[Row], other: list[Row] | None) -> Iterator[tuple[Row, Spot]]:
    """Yield unmarked values that differ between `out` and `other`, the output for other values (None if it failed)."""
    for index, row in enumerate(out):
        for part, root in marks.parts(row):
            text, twin = getattr(row, part), getattr(other[index], part) if other and index < len(other) else None
            if twin != text and not (twin and _differ_only_where_marked(root, text, twin)):
                yield from ((row, it) for it in _leaks_in(root, text, twin, given, other is not None))


def _differ_only_where_marked(root: Field, text: bytes, twin: bytes) -> bool:
    """Take a quick look. `_leaks_in` is slower, and allows more."""
    ours, theirs = codec.decode_quickly(text), codec.decode_quickly(twin)
    for spot in root.walk(ours, only="whole"):
        holders = [get(it, spot.path[:-1]) for it in (ours, theirs)] if spot.whole and spot.path else []
        for holder in (it for it in holders if get(it, spot.path[-1:]) is not ABSENT):
            holder[spot.path[-1]] = None
    return codec.encode(ours) == codec.encode(theirs)


def _leaks_in(root: Field, text: bytes, twin: bytes | None, given: list[_Payload], has_twin: bool) -> Iterator[Spot]:
    theirs = {it.path: it.value for it in root.walk(codec.decode(twin))} if twin else {}
    known = [spot for field, payload in given for spot in field.walk(codec.decode(payload))]
    personal = set(_texts(spot for spot in known if spot.personal and is_replaceable(spot))) - {""}
    ordinary = set(_texts(spot for spot in known if not spot.personal))
    ordinary |= {str(spot.path[-1]).casefold() for spot in known if spot.path and not spot.personal}
    for spot in root.walk(codec.decode(text)):
        for changed in () if spot.personal else _changed(spot, theirs):
            if not has_twin and (changed in ordinary or spot.value in spot.field.members):
                continue
            if not spot.cleared or any(it == changed or (len(it) > 3 and it in changed) for it in personal):
                yield spot


def copied_out(
    marks: Marks, given: list[Row], out: list[Row], marked_in: Iterable[Row] = ()
) -> Iterator[tuple[Row, Spot]]:
    """Yield unmarked values that newly hold a personal one of `given`, or a word of one.

    This is for code that cannot be run a second time. The personal values of `marked_in` count too.
    """
    known = [spot for row in given for spot in _spots(marks, row)]
    known += [spot for row in marked_in for spot in _spots(marks, row) if spot.personal]
    personal = {text for text in _texts(filter(_is_personal_value, known)) if len(text) > 3}
    if not personal:
        return
    ordinary = set(_texts(spot for spot in known if not spot.personal))
    personal_words = _words(personal) - _words(ordinary)
    for row in out:
        for spot in _spots(marks, row):
            new = [] if spot.personal else [text for text in _changed(spot, {}) if text not in ordinary]
            holds_a_value = any(value in text for text in new for value in personal)
            may_be_derived = spot.cleared or spot.value in spot.field.members
            if holds_a_value or (not may_be_derived and personal_words & _words(new)):
                yield row, spot


def _spots(marks: Marks, row: Row) -> list[Spot]:
    return [spot for part, root in marks.parts(row) for spot in root.walk(codec.decode(getattr(row, part)))]


def _is_personal_value(spot: Spot) -> bool:
    return spot.personal and is_replaceable(spot)


def _words(texts: Iterable[str]) -> set[str]:
    return {word for text in texts for word in re.findall(r"[^\W_]{4,}", text)}


def _changed(spot: Spot, theirs: dict[Path, Any]) -> Iterator[str]:
    """Its value, or its undeclared keys, unless the other output has the same."""
    if isinstance(spot.value, dict):
        keys = (key for key in spot.field.undeclared_keys(spot.value) if (*spot.path, key) not in theirs)
        yield from (key.casefold() for key in keys)
    elif spot.value not in (None, FORGOTTEN_JSON) and spot.value != theirs.get(spot.path):
        yield from _texts([spot])


def _texts(found: Iterable[Spot]) -> Iterator[str]:
    return (text_of(spot.value).casefold() for spot in found if not isinstance(spot.value, dict | list))
