"""Turning the lines of a log file, with whatever keys they have, into lines with the default keys."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Raw

from workbench.errors import WorkbenchError, did_you_mean
from workbench.files.text_files import numbered_lines
from workbench.json_values import codec
from workbench.json_values.text_paths import members, text_at, unquoted, with_text
from workbench.settings import LayoutSettings, parse
from workbench.stores.layout_keys import filter_of, names_in
from workbench.stores.layouts.described import Description, descriptions
from workbench.stores.layouts.exports import TURN, Export, Line
from workbench.stores.logs import kcat
from workbench.stores.mapping import UnknownLayout
from workbench.stores.markers import marker_for

COLUMNS = ("position", "stream_id", "sequence", "type", "version", "data", "metadata", "recorded_at")
_KEYS = (*COLUMNS, "event_id", "archived")
ORDER = "wb_order_"  # begins the name of a column that the index has only to order events by
Key = tuple[str, ...]  # a path, from a key of the line


def json_lines(path: Path) -> Iterator[tuple[int, Line]]:
    """Yield each line's number, and its keys with their values as text."""
    for number, text in numbered_lines(path, errors="surrogateescape"):
        content = text.encode(errors="surrogateescape")
        try:
            if kcat.has_binary_values(content):
                content = kcat.as_text(content)
            text = content.decode()
        except UnicodeDecodeError:
            raise WorkbenchError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
        except ValueError as error:
            raise WorkbenchError(f"{path}:{number}: {error}.") from None
        try:
            line = members(content)
        except (ValueError, RecursionError):
            line = {}
        if not line:
            raise not_an_event(path, number, text)
        yield number, line


def not_an_event(path: Path, number: int, text: str, problem: str = "") -> WorkbenchError:
    """Return the error for a line that cannot be read."""
    if reason := codec.why_unreadable(text.encode()):
        problem += f" It {reason}."
    is_document = text.lstrip().startswith("[") or text.strip() == "{"
    fix = " For one JSON document, `jq -c '.[]'` or `jq -c '.entries[]'` writes such lines." if is_document else ""
    return WorkbenchError(f"{path}:{number}:{problem} Each line must be one whole event, as a JSON object.{fix}")


def recognize_export(first: Iterable[Line], settings: LayoutSettings) -> tuple[Description | None, LayoutSettings]:
    """Return the description that fits one of a file's first lines, and its settings under the user's."""
    lines = [line for line in first if "stream_id" not in line]
    for description in descriptions():
        if description.export and any(_has_signs(line, description) for line in lines):
            return description, _export_settings(description, lines, settings)
    return None, settings


def _has_signs(line: Line, description: Description) -> bool:
    return all(_lookup(line, _keys(sign)[-1]) for sign in description.signs)


def _export_settings(description: Description, lines: list[Line], users: LayoutSettings) -> LayoutSettings:
    layout = description.layout
    if not any("version" in line for line in lines):  # so the payload's shape tells the version
        layout = {"version": ""} | layout
    described = parse(layout, LayoutSettings, description.name).given
    if users.position:
        described["order"] = ""
    return LayoutSettings(**described | users.given)


def _keys(setting: str) -> list[Key]:
    """`a.b|c` is the first that has a value of: the key `a.b`, `b` in `a`, and `c`."""
    keys: list[Key] = []
    for name in setting.split("|"):
        keys += [(name,), tuple(name.split("."))]
    return list(dict.fromkeys(keys))


def _lookup(line: Line, key: Key) -> bytes | None:
    try:
        return text_at(bytes(line[key[0]]), key[1:]) if key[0] in line else None
    except (ValueError, RecursionError):
        return None


def _text(value: bytes | None) -> str:
    if value is None:
        return ""
    return codec.decode(value) if value.startswith(b'"') else value.decode()


def _joined(parts: Iterable[bytes | None]) -> str:
    *outer, last = map(_text, parts)
    return "".join(part.replace("%", "%25").replace("/", "%2F") + "/" for part in outer) + last


def _find(line: Line, keys: list[Key]) -> tuple[Key, bytes | None]:
    """Return the first key that has a value, with that value."""
    for key in keys:
        if text := _lookup(line, key):
            return key, text
    return keys[-1], None


class _Condition(NamedTuple):
    """One entry of `where` or `exclude`."""

    must_match: bool
    name: str
    keys: list[Key]
    pattern: re.Pattern[str]


def _conditions(setting: dict[str, Any] | str | None, must_match: bool) -> Iterator[_Condition]:
    for name, texts in filter_of(setting or {}):
        alternatives = (re.sub(r"\\\*$", ".*", re.escape(text)) for text in texts)  # a text may end in *
        yield _Condition(must_match, name, _keys(name), re.compile("|".join(alternatives), re.DOTALL))


class LineFilter:
    """Applies `where` and `exclude` to lines."""

    def __init__(self, settings: LayoutSettings) -> None:
        self._conditions = [
            *_conditions(settings.where, must_match=True),
            *_conditions(settings.exclude, must_match=False),
        ]
        self.unseen = {condition.name for condition in self._conditions}  # the names that no line has had

    def keeps(self, line: Line) -> bool:
        """Tell whether a line is an event."""
        kept = True
        for must_match, name, keys, pattern in self._conditions:
            _, text = _find(line, keys)
            if text is not None:
                self.unseen.discard(name)
            kept &= bool(pattern.fullmatch(_text(text))) == must_match
        return kept


class LineMapper:
    """Applies `[layout]` to lines. A key that `[layout]` does not use stays as it is."""

    def __init__(self, path: Path, settings: LayoutSettings, export: Export) -> None:
        given = settings.given
        self._path = path
        self._export = export
        self._is_flat = given.get("data") == ""
        self._first = True

        self.marks_version = _marks_version(given)
        self.names = _names_by_role(given)
        if self.marks_version:
            self.names["version"] = ()
        for role in ("stream_id", "type"):
            if not self.names[role]:
                raise WorkbenchError(f"[layout]: `{role}` cannot be left out of a log's events.")

        self._keys = {role: list(map(_keys, names)) for role, names in self.names.items() if names}
        self.order = self._map_order(names_in(settings.order or ""))
        self.filter = LineFilter(settings)

    def _map_order(self, order: tuple[str, ...]) -> tuple[str, ...]:
        """Return the index's columns for the names in `order`. A name that has no role gets a column of its own."""
        # A position that no key gives is the line's number.
        columns = {"position": "position"} | {names[0]: role for role, names in self.names.items() if len(names) == 1}
        for name in order:
            if name not in columns:
                self._keys[ORDER + name] = [_keys(name)]
        return tuple(columns.get(name, ORDER + name) for name in order)

    def mapped(self, number: int, given: Line) -> bytes | None:
        """Return a line with the default keys, or None if it is not an event."""
        try:
            line = self._export.prepare(dict(given))
        except ValueError as error:
            raise WorkbenchError(f"{self._path}:{number}: {error}.") from None
        if line is None or not self.filter.keeps(line):
            return None

        found = {role: [_find(line, keys) for keys in parts] for role, parts in self._keys.items()}
        for role in ("stream_id", "type"):
            for _, text in found[role]:
                if text is None:
                    raise self._no_value(number, role, given)
        self._first = False

        event = _default_keys(found)
        rest = _rest(line, found)
        if self._is_flat:
            event["data"] = rest
        else:
            _add_further_keys(event, rest)
        return codec.encode(event)

    def place_of(self, line: Line) -> tuple[str, int | None]:
        """Return the stream and the sequence of a line that is left out, as far as it has them."""
        stream_id = _joined(_find(line, keys)[1] for keys in self._keys["stream_id"])
        sequence = "".join(_text(_find(line, keys)[1]) for keys in self._keys.get("sequence", ()))
        return stream_id, int(sequence) if re.fullmatch(r"[0-9]{1,18}", sequence) else None

    def _no_value(self, number: int, role: str, line: Line) -> WorkbenchError:
        """Only at the first event does a missing value mean that the layout is unknown."""
        key = " or ".join(self.names[role])
        hint = "" if key in line else did_you_mean(key, line)
        unknown = UnknownLayout(
            f"{self._path}:{number}: there is no value for `{key}`.{hint}",
            "Map other keys under [layout], or leave such lines out with `exclude`.",
        )
        return unknown if self._first else WorkbenchError(str(unknown))


def _marks_version(given: dict[str, Any]) -> bool:
    """Tell whether a marker reads the version from the indexed event, so that no key of the line gives it."""
    version = given.get("version", "")
    if not marker_for(version):
        return False
    holder = version.partition(".")[0]
    return not given.get("data", "").startswith(f"{holder}.")


def _names_by_role(given: dict[str, Any]) -> dict[str, tuple[str, ...]]:
    """A role that `[layout]` does not map has the key of its own name, unless another role has taken that key."""
    taken = {name for role in _KEYS for name in names_in(given.get(role, ""))}
    defaults = {role: role for role in COLUMNS if role not in taken}
    return {role: names_in((defaults | given).get(role, "")) for role in _KEYS}


_Found = dict[str, list[tuple[Key, bytes | None]]]  # for each role, the key and the value of each of its parts


def _default_keys(found: _Found) -> dict[str, Any]:
    """Return the values that were found, each under the name of its role."""
    event: dict[str, Any] = {}
    for role, parts in found.items():
        key, text = parts[0]
        if len(parts) > 1:
            event[role] = _joined(part for _, part in parts)
        elif not text:
            continue
        elif role in ("position", "sequence") and re.fullmatch(rb'"\d+"', text):
            event[role] = int(text[1:-1])
        elif role == "metadata" and text == b'""':
            event[role] = None
        elif role in ("data", "metadata"):
            event[role] = Raw(_without(unquoted(text), key, found))
        else:
            event[role] = Raw(text)
    return event


def _add_further_keys(event: dict[str, Any], rest: Line) -> None:
    """An unmapped key with the name of a role gets a prefix."""
    for name, value in rest.items():
        event[f"source_{name}" if name.lower() in _KEYS else name] = value


def _without(text: bytes, outer: Key, found: _Found) -> bytes:
    """As in a table, the payload and the metadata do not hold the kind, or each other."""
    for name in ("type", "version", "data", "metadata"):
        for key, _ in found.get(name, ()):
            if len(key) > len(outer) and key[: len(outer)] == outer:
                text = with_text(text, key[len(outer) :], None) or text
    return text


def _rest(line: Line, found: _Found) -> Line:
    """Return what is left of a line without the values that were found."""
    used_whole = {TURN}
    used_in_part = set()
    for role, parts in found.items():
        for key, text in parts:
            if len(key) == 1 and not role.startswith(ORDER):
                used_whole.add(key[0])
            elif len(key) > 1 and text:
                used_in_part.add(key[0])

    rest = {name: value for name, value in line.items() if name not in used_whole}
    for name in used_in_part & rest.keys():
        rest[name] = Raw(_without(unquoted(bytes(rest[name])), (name,), found))
    return rest
