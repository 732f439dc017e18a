"""Finding what in a row repeats its type, version, numbers, field names or payload, and would be left wrong.

A sample of each kind's rows is held against each way of repeating. One row that does not fit refutes a guess.
"""

import base64
import hashlib
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from workbench.events import Row
from workbench.findings import Code, Fault
from workbench.json_values import codec
from workbench.json_values.paths import walk
from workbench.migration.preflight import filled_by_triggers, how_to_ignore
from workbench.replay.loop import Loop
from workbench.replay.observer import Change, Observer, StreamState
from workbench.stores.table import EventTable

STALE_VALUE = Code(
    "stale-value",
    "A column, or a key of the payload or the metadata, repeats something that the migration changes, and would not.",
    "Have a step update or remove it, make it a generated column, or go on upcasting on the fly.",
)
TYPE, VERSION, SEQUENCE, POSITION = "the event's type", "its version", "its sequence", "its position"
NUMBER, FIELDS, DIGEST, SIZE, VALUE = "another event's number", "field names", "a digest", "its size", "a payload value"
_NUMBER_NAME = "seq|position|playhead"
_NAMES = {  # of the places where each is usually kept
    TYPE: r"(type|class|kind|topic|schema|event|_t)(_?(name|ur[il]))?$",
    VERSION: r"version|revision|schema|^_*(v|ver|rev)$",
    SEQUENCE: rf"{_NUMBER_NAME}|version|revision|index|event_?n|^_*(v|ver|rev)$",
    POSITION: rf"{_NUMBER_NAME}|offset|index|event_?(n|id)|notification",
    NUMBER: rf"{_NUMBER_NAME}|(caus|parent_?event|prev).*id$",
    FIELDS: r"field|keys|attr|path|column|propert|pii|personal|encrypt|types",
    DIGEST: r"^(?!.*(ip_|mail|user|password|commit|git|build|token))"
    r".*(hash|digest|checksum|sha\d|md5|crc|signature|hmac)",
    SIZE: r"size|length|bytes",
}
_FIRST_ROWS, _ONE_IN, _PLACES = 20, 1000, 500


class Evidence(msgspec.Struct):
    """How well one place fits one way of repeating."""

    needs: int  # how many different values must fit, before that is more than chance
    values: set[str] = set()  # digests of the first few
    refuted: bool = False
    stale: bool = False  # it does not fit after a step, or would not if its row were renumbered

    def add(self, other: "Evidence") -> None:
        """Add what other rows have shown."""
        self.values |= other.values if len(self.values) < self.needs else set()
        self.refuted, self.stale = self.refuted or other.refuted, self.stale or other.stale


Found = dict[tuple[str, str, str], Evidence]  # by place, by what it repeats, and by type or "" for all


class _Place(NamedTuple):
    part: str  # "column", "metadata" or "data"
    name: str  # as `ignore` spells it
    key: str  # its last key, in lower case
    value: Any


class Repeats(Observer[Found]):
    """Samples rows. `columns` gives the index of each further column in a row's `extra`."""

    def __init__(self, loop: Loop | None, columns: dict[str, int], rewrites_all: bool) -> None:
        self._columns, self._rewrites_all = columns, rewrites_all
        self._seen, self._found = Counter[object](), Found()
        self._payloads: dict[tuple[str, Any], bytes] = {}  # by a place that may hold a digest, and its value

    def on_change(self, change: Change, stream: StreamState | None = None) -> None:
        row, extra = change.stored.row, change.stored.raw.extra
        # A column or a key may be filled only since some day, so rows that differ in that are sampled apart.
        shape = row.type, row.version, change.outcome, extra.count(None), row.metadata and row.metadata.count(b'":')
        self._seen[shape] = count = self._seen[shape] + 1
        if (count <= _FIRST_ROWS or not count % _ONE_IN) and change.outcome != "skipped":
            self._sample(change)

    def result(self) -> Found:
        return self._found

    def _sample(self, change: Change) -> None:
        old, raw = change.stored.row, change.stored.raw
        columns = [_Place("column", name, name.lower(), raw.extra[at]) for name, at in self._columns.items()]
        content, rewritten = _Content(old), self._rewrites_all or change.outcome in ("changed", "edited")
        # By place, afterwards: what it does not repeat, and its values that name no field.
        unfitting, no_fields = defaultdict[str, set[str]](set), defaultdict[str, list[Any]](list)
        for new, its in ((it, _Content(it)) for it in change.rows):
            for place in (*columns, *_places(new)):
                unfitting[place.name].update(what for what, _, fits in _guesses(place, new, its) if not fits)
                no_fields[place.name] += (
                    [] if isinstance(place.value, str) and place.value in its.keys else [place.value]
                )
        for place in (it for it in (*columns, *_places(old)) if it.value not in (None, "")):
            for what, needs, fits in (*_guesses(place, old, content), *self._guess_digest(place, raw, old)):
                stale = place.name in unfitting and (rewritten or what in (SEQUENCE, POSITION, NUMBER))
                if stale and what == FIELDS:
                    stale = place.value in no_fields[place.name]
                elif stale and what in (TYPE, VERSION, VALUE):
                    stale = what in unfitting[place.name]
                evidence = Evidence(needs, {_digest(place.value)}, not fits, fits and stale)
                for type in _scopes(what, place, old):
                    self._found.setdefault((place.name, what, type), Evidence(needs)).add(evidence)

    def _guess_digest(self, place: _Place, raw: Row, row: Row) -> Iterator[tuple[str, int, bool]]:
        value = place.value.hex() if isinstance(place.value, bytes) else place.value
        if place.part == "data" or isinstance(value, bool):
            return
        looks_so = place.part == "column" and re.fullmatch(r"(\w+[:=-])?([0-9a-fA-F]{40,128}|[\w+/-]{43}=)", str(value))
        if _named(DIGEST, place) or looks_so or any(str(value).lower() in _digests(it) for it in {raw.data, row.data}):
            # The same value beside another payload is a digest of something else, such as the code.
            first = self._payloads.setdefault((place.name, value), row.data)
            yield DIGEST, 1, first == row.data


class _Content:
    """A payload's field names, and its values as text."""

    def __init__(self, row: Row) -> None:
        document = codec.decode(row.data)
        found = list(islice(walk(document), _PLACES))
        self.keys = {path[-1] for path, _ in found if path and isinstance(path[-1], str)}
        self.values = {_text(value) for path, value in found if not path or not isinstance(value, dict | list)}


def _text(value: Any) -> bytes:
    """Spell a value alike, be it JSON or a column's text."""
    text = value if isinstance(value, bytes) else value.encode() if isinstance(value, str) else codec.encode(value)
    return codec.canonical(text).removesuffix(b".0")


def _places(row: Row) -> Iterator[_Place]:
    for part, text in (("data", row.data), ("metadata", row.metadata)):
        for path, value in islice(walk(codec.decode(text)), _PLACES) if text and not codec.why_unreadable(text) else ():
            # A key that is not a plain word may be data, which no message may show.
            keys = [it if re.fullmatch(r"[$@]?[A-Za-z_-]+\d{0,3}", it) else "*" for it in path if isinstance(it, str)]
            name = ".".join([part, *keys])
            if isinstance(value, dict) and part == "metadata" and re.search(_NAMES[FIELDS], name.lower()):
                yield from (_Place(part, name, "keys", key) for key in value)
            elif keys and not isinstance(value, dict | list):
                yield _Place(part, name, keys[-1].lower(), value)


def _named(what: str, place: _Place) -> bool:
    return _is_name_of(what, place.key)


@lru_cache(maxsize=4096)
def _is_name_of(what: str, key: str) -> bool:
    return bool(re.search(_NAMES[what], key))


def _guesses(place: _Place, row: Row, content: _Content) -> Iterator[tuple[str, int, bool]]:
    """Yield each thing that a place could repeat, how many values must show it, and whether this value fits."""
    text, in_payload = str(place.value), place.part == "data"
    number = int(text) if re.fullmatch(r"-?[0-9]{1,20}", text) else None
    names_type = isinstance(place.value, str) and _names_type(text, row.type, place)
    yield TYPE, 1, names_type
    digits = re.findall(r"\d+(?:[.-]\d+)*", text.replace(row.type, ""))
    if names_type or _named(VERSION, place):
        alone = names_type or re.fullmatch(r"[vV]?[\d.-]+", text)
        of_software = re.search(r"(^|_)(api|app|application|client|sdk|service|protocol|build|os|lib)_?ver", place.key)
        yield (
            VERSION,
            2 if of_software else 1,
            bool(alone) and any(_parts(it) == _parts(str(row.version)) for it in digits),
        )
    in_id = row.stream_id in text and re.fullmatch(rf".*{re.escape(row.stream_id)}\D{{1,3}}([0-9]{{1,20}})", text)
    for what, own in ((SEQUENCE, row.sequence), (POSITION, row.position)):
        if own is not None and (named := _named(what, place) or bool(in_id)):
            found = int(in_id[1]) if in_id else number
            yield what, 2, found is not None and abs(found - own) <= 1  # the owner may count from 0
        elif own is not None and not in_payload and not named:
            yield what, 3, number == own
    if _named(FIELDS, place) and text in content.keys:
        yield FIELDS, 1, True
    if not in_payload and _named(NUMBER, place):
        yield NUMBER, 1, number is not None
    if not in_payload:
        yield SIZE, 1 if _named(SIZE, place) else 3, number in (len(row.data), len(row.data.decode()))
    if place.part == "column":
        same_name = any(place.key.endswith(key.lower()) for key in content.keys)
        yield VALUE, 1 if same_name else 3, _text(place.value) in content.values


def _parts(version: str) -> str:
    return re.sub(r"([.-]0+)+$", "", version).replace("-", ".")


def _names_type(text: str, type: str, place: _Place) -> bool:
    """Tell whether a text is a type's name in some spelling, or that of the class or module which it lies in."""
    *outer, last = re.split(r"[.:/\\+]+", type)
    words = [re.sub(r"[_-]", "", it).lower() for it in re.split(r"[^\w-]+", text)]
    has_name = any(re.fullmatch(rf"{re.escape(re.sub('[ _-]', '', last).lower())}(event)?(v\d+)?", it) for it in words)
    qualified = bool(re.search(r"\w[.:/\\+]+\w", text)) and " " not in text.partition(",")[0]
    if has_name and (qualified or _named(TYPE, place) or (place.part != "data" and text == last)):
        return True
    return (bool(outer) and qualified and _named(TYPE, place) and type.startswith(text)) or (text == type != last)


def _scopes(what: str, place: _Place, row: Row) -> tuple[str, ...]:
    """Say which rows may refute a guess: those of its own type, or all."""
    if what in (SEQUENCE, POSITION) and place.part == "data":
        return "", row.type
    return (row.type,) if what in (TYPE, VALUE) or place.part == "data" else ("",)


def _digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()


@lru_cache(maxsize=2)
def _digests(data: bytes) -> set[str]:
    texts = data, codec.canonical(data)
    found = [
        hashlib.new(name, it, usedforsecurity=False) for name in ("md5", "sha1", "sha256", "sha512") for it in texts
    ]
    spelt = {text for it in found for text in (it.hexdigest(), base64.b64encode(it.digest()).decode().lower())}
    return spelt | {text for it in map(zlib.crc32, texts) for text in (str(it), f"{it:08x}")}


def left_stale(store: EventTable, found: Found, moving: Container[str]) -> dict[str, str]:
    """Return each place that would be left wrong, and what it holds. `moving` has the numbers that change."""
    any_moves = SEQUENCE in moving or POSITION in moving
    stale = {name: f"what {trigger} computes" for name, trigger in filled_by_triggers(store).items()}
    for (name, what, _), evidence in found.items():
        changes = what in moving if what in (SEQUENCE, POSITION) else any_moves if what == NUMBER else True
        if changes and evidence.stale and not evidence.refuted and len(evidence.values) >= evidence.needs:
            stale.setdefault(name, what)
    return {name: what for name, what in stale.items() if not store.layout.passes_over(name)}


def stale_values(store: EventTable, found: Found, moving: Container[str]) -> Iterator[Fault]:
    """Refuse for each place that would be left wrong."""
    for name, what in left_stale(store, found, moving).items():
        subject = f"The column {name}" if name in store.columns else f"`{name}`"
        yield Fault(
            STALE_VALUE,
            f"{subject} seems to hold {what}, and the migration would leave it wrong. "
            f"If nothing relies on that, {how_to_ignore(store.layout, name)}",
        )
