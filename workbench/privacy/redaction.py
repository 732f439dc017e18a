"""The one gate for all that is shown. Only this module makes a `Shown` or a `ShownText` of the user's data.

A value comes from an event, whose schema says if it is personal; or from code, with an `Origin` that an experiment
has found; or in a message, of which only known words are left. Free text is hidden unless `show_values` is set.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property, partial
from operator import itemgetter
from types import TracebackType
from typing import Any

from workbench.errors import without_passwords
from workbench.events import Row, instant
from workbench.json_values import codec
from workbench.json_values.codec import FORGOTTEN, FORGOTTEN_JSON
from workbench.json_values.diff import FieldDiff
from workbench.json_values.paths import ABSENT, Path, get, show_path, walk
from workbench.json_values.states import as_json
from workbench.privacy.aliases import StoreKey
from workbench.privacy.detect import content_of, name_looks_personal
from workbench.privacy.known_values import WORD, KnownValues
from workbench.privacy.marks import marks_of
from workbench.privacy.naming import personal_names, personal_texts
from workbench.privacy.origins import KEY, ORDINARY, UNKNOWN, Origin, is_data
from workbench.privacy.own_texts import declared_names, own_texts
from workbench.privacy.suspects import Suspects
from workbench.privacy.written_words import PYTHONS_WORDS, Instruction, words_in_files, words_near
from workbench.project import Project
from workbench.projections.programs import ProgramOutput
from workbench.results.findings import is_users_file
from workbench.results.shown import Shown, ShownDifference, ShownText
from workbench.schemas.fields import UNDECLARED, Spot

HIDDEN = "(hidden)"
PERSONAL = "(personal)"
UNREADABLE = "(unreadable)"  # never shown, since no mark can say what in it is personal
_CHANGED = {HIDDEN: "(hidden, changed)", PERSONAL: "(personal, changed)"}
_LONGEST_MESSAGE = 2000
_LONG_NUMBER = 7  # characters. A shorter unmarked number equals a personal one by chance

_AMOUNT = re.compile(r"[-+]?[$€£]?[-+]?\d[\d,]*(\.\d+)?( ?([A-Z]{3}|[$€£%]))?")
_MOMENT = re.compile(r"(\d{4}-\d\d(-\d\d)?|\d\d?[./]\d\d?[./]\d{4})?([T ]?\d\d:\d\d[\d:.]*(Z| ?UTC|[-+][\d:]+)?)?")
_ID = re.compile(
    r"""([a-z]+[-_:/\#]){0,2}
        ([a-z]{0,4}\d+([-/]\d+)* | [0-9a-f]{8}(-?[0-9a-f]{4}){4}[0-9a-f]{8} | [0-9a-f]{24} | [0-7][0-9a-z]{25})""",
    re.VERBOSE | re.IGNORECASE,
)
_REPEATED_CHARACTER = re.compile(r"([^\s\d])\1{3,}")
_LETTERS_BESIDE_GAP = re.compile(r"(?<=…)( \w\b)+|\b(\w )+(?=…)")
_RUN_OF_GAPS = re.compile(r"…(?:[^\w'\"…]{0,2}_?…)+")

ReadStream = Callable[[str], Iterable[Row]]


class Redactor:
    """Hides what may not be shown of values, paths and messages."""

    def __init__(self, project: Project, show_values: bool = False, read_stream: ReadStream | None = None) -> None:
        """`read_stream` tells whether an id names a stream after a personal value."""
        self.project = project
        self.show_values = show_values
        self._marks = marks_of(project)
        self._suspects = Suspects(project)
        self._read_stream = read_stream
        self._personal_ids: dict[str, bool] = {}
        self._rows: Iterable[Row] = ()
        self._is_complete = False

    @cached_property
    def own_texts(self) -> frozenset[str]:
        """The texts that are known not to come from events."""
        return own_texts(self.project)

    def knowing(self, rows: Iterable[Row], complete: bool = True) -> "Redactor":
        """Return a redactor for what was made from these events; `complete` if it was made from no others."""
        _ = self.own_texts, self._own_words, self._schema_words  # so that all copies share them
        redactor = copy(self)
        redactor._rows = rows
        redactor._is_complete = complete
        vars(redactor).pop("_known", None)
        return redactor

    @cached_property
    def _known(self) -> KnownValues:
        """The events are read only if a value needs them, and most numbers do not."""
        known = KnownValues()
        for row in self._rows:
            try:
                self._learn(known, row)
            except (ValueError, RecursionError):
                known.has_unreadable = True
        return known

    @property
    def _knows_all(self) -> bool:
        return self._is_complete and not self._known.has_unreadable

    def _learn(self, known: KnownValues, row: Row) -> None:
        known.has_personal |= self._suspects.may_gain_some(row)
        for spot in self._suspects.spots(row):
            if spot.personal:
                known.add_personal(spot, self.own_texts)
            elif isinstance(spot.value, str | int | float) and not isinstance(spot.value, bool):
                is_plain = not isinstance(spot.value, str) or _is_figure(spot.value, spot.path)
                is_visible = (is_plain or spot.value in spot.field.members) and self._is_declared(spot)
                known.add_ordinary(spot.value, is_visible)

    @property
    def may_be_personal(self) -> bool:
        """Whether a personal value may have gone into what is shown."""
        if not self._marks.any_personal:
            return False
        return self._known.has_personal or not self._knows_all

    # Values of events

    def payload(self, row: Row, before: Sequence[Row] = (), origin: Origin = ORDINARY) -> Shown:
        """Return a row's payload. A hidden value says if it differs from the rows `before`."""
        if codec.why_unreadable(row.data):
            return Shown(UNREADABLE)
        earlier = _decode_readable(old.data for old in before)
        show = _telling_changes(partial(self._stored, origin), codec.decode(row.data), earlier)
        return Shown(self._suspects.rewritten_payload(row, show))

    def metadata(self, row: Row, before: Sequence[Row] = ()) -> Shown:
        """Like `payload`, for the metadata."""
        if codec.why_unreadable(row.metadata or b"null"):
            return Shown(UNREADABLE)
        earlier = _decode_readable(old.metadata or b"null" for old in before)
        show = _telling_changes(partial(self._stored, ORDINARY), codec.decode(row.metadata or b"null"), earlier)
        return Shown(self._suspects.rewritten_metadata(row, show))

    def time(self, row: Row) -> Shown:
        """Return a row's time in UTC. A repair may have taken it from a personal value."""
        try:
            moment = instant(row.recorded_at)
        except ValueError:
            return Shown(UNREADABLE)
        if moment is None:
            return Shown(None)
        return Shown(PERSONAL if self._known.has_personal_time(moment) else moment.isoformat())

    def value_of(self, row: Row, value: Any) -> Shown:
        """Return a value that code has taken from a row, as it would be shown there."""
        with suppress(ValueError, RecursionError):
            if spots := [spot for spot in self._suspects.spots(row) if spot.value == value]:
                is_personal = any(spot.personal for spot in spots)
                return Shown(PERSONAL if is_personal else self._stored(ORDINARY, spots[0]))
        return self.computed(as_json(value), UNKNOWN if self._known.has_personal else ORDINARY)

    def _stored(self, origin: Origin, spot: Spot) -> Any:
        if spot.personal:
            return PERSONAL
        if isinstance(spot.value, dict | list) or spot.value is None:
            return self._container(spot, (), origin)
        if not origin.is_tested(spot.path):
            return HIDDEN
        if origin.is_personal(spot.path):
            return PERSONAL
        if not (self._is_declared(spot) or self.show_values or spot.value in self.own_texts):
            return HIDDEN
        return self._scalar(spot.value, spot.path, is_cleared=spot.cleared)

    def _is_declared(self, spot: Spot) -> bool:
        """Where marks are in use, a field that no schema knows has had no chance to get one."""
        return bool(spot.field.schemas) or spot.cleared or not self._marks.any_personal

    # Values that code has computed

    def computed(self, value: Any, origin: Origin, at: Path = ()) -> Shown:
        """Return a state, or the part of one that lies `at` a path."""
        return Shown(UNDECLARED.rewrite(value, partial(self._computed, origin, at)))

    def difference(self, found: FieldDiff, left: Origin, right: Origin | None = None) -> ShownDifference:
        """Return two values of one field. Without an origin of its own, the right one is production's."""
        origin = left | right if right else left
        show_left = partial(self._computed, origin, found.path)
        show_right = show_left if right else partial(self._foreign, origin, found)
        earlier = [] if found.left is ABSENT else [found.left]
        old = UNDECLARED.rewrite(found.left, show_left)
        new = UNDECLARED.rewrite(found.right, _telling_changes(show_right, found.right, earlier))

        # If one is personal, the other is too, though no known event holds it.
        if old == PERSONAL and found.right is not ABSENT:
            new = _CHANGED[PERSONAL]
        elif new == _CHANGED[PERSONAL] and found.left is not None:
            old = PERSONAL
        return {"path": self.path(found.path, origin), "left": Shown(old), "right": Shown(new)}

    def _computed(self, origin: Origin, at: Path, spot: Spot) -> Any:
        path = (*at, *spot.path)
        value = spot.value
        if value is ABSENT or value is FORGOTTEN or value == FORGOTTEN_JSON:
            return self._scalar(value, path)
        if value and isinstance(value, dict | list):
            container = self._container(spot, at, origin)
            return PERSONAL if _tells_only_its_size(container) else container
        if origin.is_personal(path) or (origin.may_be_chosen(path) and self._is_category(value)):
            return PERSONAL
        if not origin.is_tested(path):
            return HIDDEN
        return value if isinstance(value, dict | list) else self._scalar(value, path)

    def _is_category(self, value: Any) -> bool:
        """Tell whether a value is a flag, or a word of the code that no unmarked field has given."""
        if isinstance(value, str):
            return value in self.own_texts and value.casefold() not in self._known.ordinary
        return isinstance(value, bool)

    def _foreign(self, origin: Origin, found: FieldDiff, spot: Spot) -> Any:
        """Production may have made a field from a personal value where the replay did not."""
        is_figure = isinstance(spot.value, str | int | float) and _AMOUNT.fullmatch(str(spot.value))
        if is_figure and self._known.has_personal_digits(str(spot.value)):
            return PERSONAL
        shown = self._computed(origin, found.path, spot)
        if shown != spot.value or not is_data(spot.value, self.own_texts):
            return shown
        is_like_ours = is_data(get(found.left, spot.path), self.own_texts) or origin.is_filled(found.path + spot.path)
        return shown if is_like_ours or not self.may_be_personal else HIDDEN

    def key(self, key: str, origin: Origin, may_be_free_text: bool = False) -> ShownText | None:
        """Return a projection's own key, or None if it may not be shown."""
        parts = key.split("/")
        if origin.has_personal_key((KEY, parts[0])) or not origin.is_tested((KEY, parts[0])):
            return None
        is_safe = all(self._scalar(part, (), is_cleared=may_be_free_text) == part for part in parts)
        return ShownText(key) if is_safe else None

    def stream_ids(self, key: str) -> ShownText:
        """Return a key that is made of streams' ids. `commands/hidden_ids.py` replaces those that are personal."""
        return ShownText(key)

    def alias(self, key: str, store_key: StoreKey, table: str) -> ShownText:
        """Return what stands for a key that may not be shown. A row's key keeps the name of its table."""
        return ShownText(f"{table}/{store_key.alias(key)}".removeprefix("/"))

    def path(self, path: Path, origin: Origin = ORDINARY) -> ShownText:
        """Write a path, with `*` for each key that may not be shown."""
        return ShownText(show_path(self._inner_key(path[: end + 1], origin) for end in range(len(path))))

    def _container(self, spot: Spot, at: Path, origin: Origin) -> Any:
        if not isinstance(spot.value, dict):
            return spot.value
        entries = list(spot.value.items())
        if not origin.all_ordinary and self.own_texts.isdisjoint(spot.value):  # it may be sorted by a personal value
            entries.sort(key=itemgetter(0))
        keys = [self._inner_key((*at, *spot.path, key), origin) for key, _ in entries]
        numbered = [f"*{number}" if key == "*" else key for number, key in enumerate(keys, 1)]
        return dict(zip(numbered, (value for _, value in entries), strict=True))

    def _inner_key(self, path: Path, origin: Origin) -> str | int:
        """Keys can be data too, as in a map by e-mail address."""
        key = path[-1]
        if isinstance(key, int):
            return key
        if origin.has_personal_key(path):
            return "*"
        if key in self.own_texts:
            return key
        return key if origin.is_tested(path) and self._scalar(key, path[:-1]) == key else "*"

    # Any value that is not personal by its origin

    def _scalar(self, value: Any, path: Path, is_cleared: bool = False) -> Any:
        if value is FORGOTTEN or value == FORGOTTEN_JSON:
            return "(forgotten)"
        if value is ABSENT:
            return ABSENT.value
        if _identifies_nobody(value):
            return value
        if self._known.holds_personal(str(value)):
            return PERSONAL
        if not isinstance(value, str) or value in self.own_texts:
            return value
        if self._names_a_person(value):
            return PERSONAL
        if is_cleared or _is_figure(value, path):
            return value
        return self._free_text(value)

    def _free_text(self, text: str) -> str:
        if not self.show_values:
            return HIDDEN
        if self._known.shares_a_word(text):
            return PERSONAL
        is_traced = self._known.ordinary_words.issuperset(WORD.findall(text.casefold()))
        return text if is_traced or self._knows_all or not self._marks.any_personal else HIDDEN

    def _names_a_person(self, text: str) -> bool:
        """Tell whether a text is the id of a stream that is named after one of its personal values."""
        if not (self._read_stream and self._marks.any_personal and _ID.fullmatch(text)):
            return False
        if text not in self._personal_ids:
            values = ((text, value) for row in self._read_stream(text) for value in personal_texts(self._marks, row))
            self._personal_ids[text] = any(personal_names([text], values, hashed=True))
        return self._personal_ids[text]

    # Messages

    def exception(self, error: BaseException) -> ShownText:
        """Write an exception's type and what may be shown of its message."""
        try:
            message = without_passwords(str(error))
        except Exception:
            message = ""
        instructions = list(_instructions_of(error.__traceback__))
        written = self._words_written_by(instructions)
        # A library's message stands in the file that raised it, and a program's in the program's own files.
        libraries = [code.co_filename for code, _ in instructions[-1:] if not is_users_file(code.co_filename)]
        written += words_in_files(error.sources if isinstance(error, ProgramOutput) else libraries)
        return ShownText(f"{type(error).__name__}: {self._text(message, written)}".removesuffix(": "))

    def printed(self, line: str, instructions: Sequence[Instruction], row: Row | None = None) -> ShownText:
        """Return what may be shown of a line that these instructions have printed, while they had a row."""
        if row and not _is_readable(row):
            return ShownText(UNREADABLE)
        return ShownText(self._text(line, self._words_written_by(instructions)))

    def _words_written_by(self, instructions: Sequence[Instruction]) -> list[frozenset[str]]:
        if self.may_be_personal:
            return [self._schema_words, *words_near(instructions)]
        return [self._own_words, *words_in_files({code.co_filename for code, _ in instructions})]

    def _text(self, message: str, written: list[frozenset[str]]) -> str:
        """Leave only the safe words of a message."""
        message = message[:_LONGEST_MESSAGE]
        if self.show_values and not self._marks.any_personal:
            return message
        shown = WORD.sub(lambda word: word[0] if self._is_safe_word(word[0].casefold(), written) else "…", message)
        if self.may_be_personal:  # a value may be spelt out, or drawn as a row of stars
            shown = _REPEATED_CHARACTER.sub("…", shown)
            shown = _LETTERS_BESIDE_GAP.sub("", shown)
        return _RUN_OF_GAPS.sub("…", shown)

    def _is_safe_word(self, word: str, written: list[frozenset[str]]) -> bool:
        known = self._known
        if word in known.personal:
            return False
        if word in PYTHONS_WORDS:
            return True
        if word in known.personal_words:
            return False
        if word in ("true", "false"):  # nothing tells one boolean from another
            return not self.may_be_personal
        if self._may_be_phone_number(word):
            return False
        if word in known.visible_words or word in self._schema_words:
            return True
        if word in known.ordinary_words and (self.show_values or word not in self._own_words):
            return self.show_values
        return self._is_from_code(word, written)

    def _may_be_phone_number(self, word: str) -> bool:
        """Another stream may mark a long number that these events do not hold."""
        return word.isdigit() and len(word) >= 9 and self._marks.any_personal

    def _is_from_code(self, word: str, written: list[frozenset[str]]) -> bool:
        """Tell whether code has written a word, or has computed a number without any personal value."""
        return (word.isdigit() and not self.may_be_personal) or any(word in words for words in written)

    @cached_property
    def _own_words(self) -> frozenset[str]:
        return frozenset(WORD.findall(" ".join(self.own_texts).casefold()))

    @cached_property
    def _schema_words(self) -> frozenset[str]:
        return frozenset(WORD.findall(" ".join(declared_names(self.project)).casefold()))


def field_name(spot: Spot) -> ShownText:
    """Name a spot's field as its schema does. That holds nothing stored."""
    return ShownText(spot.name)


def _identifies_nobody(value: Any) -> bool:
    """Tell whether a scalar is null, empty, a flag or a short number."""
    if isinstance(value, str):
        return value == ""
    return value is None or isinstance(value, bool) or len(str(value)) < _LONG_NUMBER


def _tells_only_its_size(container: dict[str, Any] | list[Any]) -> bool:
    items = container.values() if isinstance(container, dict) else container
    has_names = isinstance(container, dict) and not all(key.startswith("*") for key in container)
    return not has_names and all(item in (PERSONAL, _CHANGED[PERSONAL]) for item in items)


def right_then_left(difference: ShownDifference) -> tuple[Shown, Shown]:
    """Return a difference's values in reverse. It is still the second that says whether a hidden value changed."""
    left = difference["left"]
    right = difference["right"]
    if _CHANGED.get(str(left)) == str(right):
        return left, right
    return right, left


def _decode_readable(texts: Iterable[bytes]) -> list[Any]:
    return [codec.decode(text) for text in texts if not codec.why_unreadable(text)]


def _is_readable(row: Row) -> bool:
    try:
        row.as_event(codec.decode(row.data))
    except (ValueError, RecursionError):
        return False
    return True


def _is_figure(text: str, path: Path) -> bool:
    """Tell whether a text is an amount, a time or an id. A name may accuse it, as `birthday` does."""
    if len(text) > 80 or not any(form.fullmatch(text) for form in (_AMOUNT, _MOMENT, _ID)):
        return False
    return not any(content_of(text)) and not name_looks_personal(show_path(key for key in path if type(key) is str))


def _telling_changes(show: Callable[[Spot], Any], value: Any, earlier: list[Any]) -> Callable[[Spot], Any]:
    """Have `show` say of each value that it hides whether the earlier values had something else."""

    def told(spot: Spot) -> Any:
        shown = show(spot)
        if earlier and isinstance(shown, str) and shown in _CHANGED and _is_new(get(value, spot.path), spot, earlier):
            return _CHANGED[shown]
        return shown

    return told


def _is_new(value: Any, spot: Spot, earlier: list[Any]) -> bool:
    """Compare a value with the earlier values at its path. If there are none, it may have moved from any path."""
    at_same_path = [get(document, spot.path) for document in earlier]
    if present := [old for old in at_same_path if old is not ABSENT]:
        return value not in present
    return value not in (old for document in earlier for _, old in walk(document))


def _instructions_of(traceback: TracebackType | None) -> Iterator[Instruction]:
    while traceback:
        yield traceback.tb_frame.f_code, traceback.tb_lasti
        traceback = traceback.tb_next
