"""Reference data, as a step or a repair sees it: rows by their keys."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple, Protocol

import msgspec

from workbench.events import Row, instant
from workbench.json_values import codec
from workbench.json_values.states import plain, plain_key
from workbench.results.findings import EXAMPLES_KEPT, Code, Fault

MISSING_ROW = Code(
    "missing-row",
    "A step or a repair looked up a key that the reference data does not have.",
    "Add the row, or pass `default=` to `context.lookup`.",
)
UNKNOWN_LOOKUP = Code(
    "unknown-lookup",
    "A step or a repair uses reference data that it does not list in `lookups`, or that nothing provides.",
    "List the name in `lookups=[...]`, and say under `[lookups.NAME]` where the rows come from.",
)
ANY_KEY = "*"  # among given rows: the row for every other key
NO_DEFAULT: Any = object()
RowsByKey = Mapping[str, Mapping[str, Any]]  # by lookup, and then by key
Provider = Mapping[Any, Any] | Callable[[Any], Any]

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d")
_SHORTEST_TIME = len("2024-01-31T12:00")
encode_row = msgspec.json.Encoder(enc_hook=plain, decimal_format="number").encode


class Lookups(Protocol):
    """Where rows come from."""

    def find(self, name: str, key: Any) -> bytes | None:
        """Return a key's row as a JSON object, or None if there is none."""


class Asker(Protocol):
    """A step or a repair."""

    @property
    def name(self) -> str:
        """What messages call it."""

    @property
    def lookups(self) -> tuple[str, ...]:
        """The lookups that it has declared."""


class LookedUp(NamedTuple):
    """What one call has found."""

    name: str
    key: Any
    row: bytes | None


class MissingRow(Fault):
    """The key travels apart from the message, since it is a stored value."""

    key: Any = None


class Misses(msgspec.Struct):
    """The events that found no row and took a default, by lookup."""

    counts: Counter[str] = msgspec.field(default_factory=Counter)
    first: dict[str, list[tuple[Row, Any]]] = {}  # a few of the events, each with its key
    latest: dict[str, tuple[Any, ...]] = {}

    def add(self, call: LookedUp, row: Row) -> None:
        """Count an event, once however many keys it lacks."""
        event = row.stream_id, row.position, row.sequence
        if self.latest.get(call.name) == event:
            return
        self.latest[call.name] = event
        self.counts[call.name] += 1
        if self.counts[call.name] <= EXAMPLES_KEPT:
            self.first.setdefault(call.name, []).append((row, call.key))


def key_text(key: Any) -> str:
    """Spell a key alike whether it comes from a payload, a column or a CSV file."""
    if type(key) is str:
        return _in_one_spelling(key) if len(key) >= _SHORTEST_TIME else key.rstrip(" ")
    if isinstance(key, list | tuple):
        return "/".join(map(key_text, key))
    if isinstance(key, float | Decimal) and math.isfinite(key):
        return codec.number_by_value(str(key)).removesuffix(".0")
    return key_text(plain_key(key))


def _in_one_spelling(text: str) -> str:
    """A column may pad a text, and write a UUID or a time in its own way."""
    if _UUID.fullmatch(text):
        return text.lower()
    if _TIME.match(text):
        with suppress(ValueError):
            return str(instant(text))
    return text.rstrip(" ")


def look_up(lookups: Lookups, asker: Asker, name: str, key: Any, default: Any) -> LookedUp:
    """Find a key's row. Raises `Fault` if there is none, and no default either."""
    if name not in asker.lookups:
        raise Fault(UNKNOWN_LOOKUP, f"{asker.name} asks for '{name}', which is not in its `lookups`.")
    has_key = key is not None and key is not codec.FORGOTTEN
    row = lookups.find(name, key) if has_key else None
    if row is None and default is NO_DEFAULT:
        missing = MissingRow(MISSING_ROW, f"{asker.name} finds no row in {name}.")
        missing.key = key
        raise missing
    return LookedUp(name, key, row)


def rows_by_key(calls: Iterable[LookedUp]) -> dict[str, dict[str, Any]]:
    """Return the rows that some calls have found, as `Example` takes them."""
    found: dict[str, dict[str, Any]] = {}
    for name, key, row in calls:
        rows = found.setdefault(name, {})
        if row is not None:
            rows[key_text(key)] = codec.decode(row)
    return found


class GivenRows:
    """The rows of an example, or of a check that makes them up."""

    def __init__(self, rows: RowsByKey) -> None:
        self.rows = rows

    def find(self, name: str, key: Any) -> bytes | None:
        """Return a key's row, or else the row for any key."""
        rows = self.rows.get(name, {})
        row = rows.get(key_text(key), rows.get(ANY_KEY))
        return None if row is None else codec.encode(row)


class ProvidedRows:
    """An application's own mappings and functions."""

    def __init__(self, providers: Mapping[str, Provider]) -> None:
        self._providers = providers
        self._keys: dict[str, tuple[int, dict[str, Any]]] = {}  # each mapping's size, and its keys by their text

    def find(self, name: str, key: Any) -> bytes | None:
        """Ask the application. The step gets the row as JSON would give it, just as it does under `wb`."""
        if name not in self._providers:
            raise Fault(UNKNOWN_LOOKUP, f"`workbench.load` was not given the lookup '{name}'.")
        provider = self._providers[name]
        try:
            row = provider(key) if callable(provider) else provider[self._own_key(name, provider, key)]
        except KeyError:
            return None
        if row is None:
            return None
        text = encode_row(row)
        if not text.startswith(b"{"):
            raise Fault(UNKNOWN_LOOKUP, f"The lookup '{name}' must give a row as a mapping from columns to values.")
        return text

    def _own_key(self, name: str, rows: Mapping[Any, Any], key: Any) -> Any:
        """Keys match as text, or the application would take a default where a migration finds a row."""
        with suppress(TypeError):  # a list cannot be hashed
            if key in rows:
                return key
        if name not in self._keys or self._keys[name][0] != len(rows):
            self._keys[name] = len(rows), {key_text(own): own for own in rows}
        return self._keys[name][1].get(key_text(key), key_text(key))
