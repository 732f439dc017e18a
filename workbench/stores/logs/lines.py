"""Turning the lines of a log file, with whatever keys they have, into lines with the default keys."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from msgspec import Raw

from workbench.errors import WorkbenchError, did_you_mean
from workbench.files.text_files import numbered_lines
from workbench.json_values import codec
from workbench.json_values.text_paths import members, text_at, unquoted, with_text
from workbench.settings import LayoutSettings, parse
from workbench.stores.layouts.described import Description, descriptions
from workbench.stores.layouts.exports import TURN, Export, Line
from workbench.stores.logs import kcat
from workbench.stores.mapping import UnknownLayout, filter_of, names_in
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
    problem += f" It {reason}." if (reason := codec.why_unreadable(text.encode())) else ""
    is_document = text.lstrip().startswith("[") or text.strip() == "{"
    fix = " For one JSON document, `jq -c '.[]'` or `jq -c '.entries[]'` writes such lines." if is_document else ""
    return WorkbenchError(f"{path}:{number}:{problem} Each line must be one whole event, as a JSON object.{fix}")


def recognize_export(first: Iterable[Line], settings: LayoutSettings) -> tuple[Description | None, LayoutSettings]:
    """Return the description that fits one of a file's first lines, and its settings under the user's."""
    lines = [line for line in first if "stream_id" not in line]
    for description in (it for it in descriptions() if it.export):
        if any(all(_lookup(line, _keys(it)[-1]) for it in description.signs) for line in lines):
            given: dict[str, Any] = {"order": ""} if settings.position else {}
            by_shape = {} if any("version" in line for line in lines) else {"version": ""}
            own = parse(by_shape | description.layout, LayoutSettings, description.name).given
            return description, LayoutSettings(**own | given | settings.given)
    return None, settings


def _keys(setting: str) -> list[Key]:
    """`a.b|c` is the first that has a value of: the key `a.b`, `b` in `a`, and `c`."""
    return list(dict.fromkeys(key for it in setting.split("|") for key in ((it,), (*it.split("."),))))


def _lookup(line: Line, key: Key) -> bytes | None:
    try:
        return text_at(bytes(line[key[0]]), key[1:]) if key[0] in line else None
    except (ValueError, RecursionError):
        return None


def _text(value: bytes | None) -> str:
    return "" if value is None else codec.decode(value) if value.startswith(b'"') else value.decode()


def _joined(parts: Iterable[bytes | None]) -> str:
    *outer, last = map(_text, parts)
    return "".join(part.replace("%", "%25").replace("/", "%2F") + "/" for part in outer) + last


def _find(line: Line, keys: list[Key]) -> tuple[Key, bytes | None]:
    return next(((key, text) for key in keys if (text := _lookup(line, key))), (keys[-1], None))


class LineFilter:
    """Applies `where` and `exclude` to lines."""

    def __init__(self, settings: LayoutSettings) -> None:
        self._tests = [
            (
                wanted,
                name,
                _keys(name),
                re.compile("|".join(re.sub(r"\\\*$", ".*", re.escape(it)) for it in texts), re.DOTALL),
            )
            for wanted, it in ((True, settings.where), (False, settings.exclude))
            for name, texts in filter_of(it or {})
        ]
        self.unseen = {name for _, name, _, _ in self._tests}  # that no line has had

    def keeps(self, line: Line) -> bool:
        """Tell whether a line is an event."""
        kept = True
        for wanted, name, keys, texts in self._tests:
            if (text := _find(line, keys)[1]) is not None:
                self.unseen.discard(name)
            kept &= bool(texts.fullmatch(_text(text))) == wanted
        return kept


class LineMapper:
    """Applies `[layout]` to lines. What it does not use stays, under its own key."""

    def __init__(self, path: Path, settings: LayoutSettings, export: Export) -> None:
        self._path, given = path, settings.given
        self._export = export
        marker = marker_for(version := given.get("version", ""))
        self.marks_version = bool(marker) and not given.get("data", "").startswith(f"{version.partition('.')[0]}.")
        taken = {it for name in _KEYS for it in names_in(given.get(name, ""))}
        names = {
            name: names_in(given.get(name, name if name in COLUMNS and name not in taken else "")) for name in _KEYS
        }
        names |= {"version": ()} if self.marks_version else {}
        for name in (it for it in ("stream_id", "type") if not names[it]):
            raise WorkbenchError(f"[layout]: `{name}` cannot be left out of a log's events.")
        self.names, self._is_flat = names, given.get("data") == ""
        self._keys = {name: list(map(_keys, its)) for name, its in names.items() if its}
        # A position that no key gives is the line's number.
        columns = {"position": "position"} | {its[0]: name for name, its in names.items() if len(its) == 1}
        self.order = tuple(columns.get(it, ORDER + it) for it in names_in(settings.order or ""))
        self._keys |= {ORDER + it: [_keys(it)] for it in names_in(settings.order or "") if it not in columns}
        self.filter = LineFilter(settings)
        self._first = True

    def mapped(self, number: int, given: Line) -> bytes | None:
        """Return a line with the default keys, or None if it is not an event."""
        try:
            line = self._export.prepare(dict(given))
        except ValueError as error:
            raise WorkbenchError(f"{self._path}:{number}: {error}.") from None
        if line is None or not self.filter.keeps(line):
            return None
        found = {name: [_find(line, keys) for keys in parts] for name, parts in self._keys.items()}
        for name in (it for it in ("stream_id", "type") if any(text is None for _, text in found[it])):
            self._missing(number, name, given)
        self._first = False
        event: dict[str, Any] = {}
        for name, ((key, text), *more) in found.items():
            if more:
                event[name] = _joined(part for _, part in found[name])
            elif text and name in ("position", "sequence") and re.fullmatch(rb'"\d+"', text):
                event[name] = int(text[1:-1])
            elif text and name in ("data", "metadata"):
                event[name] = Raw(_without(unquoted(text), key, found)) if text != b'""' or name == "data" else None
            elif text:
                event[name] = Raw(text)
        rest = _rest(line, found)
        if self._is_flat:
            return codec.encode(event | {"data": rest})
        return codec.encode(event | {f"source_{it}" if it.lower() in _KEYS else it: rest[it] for it in rest})

    def place_of(self, line: Line) -> tuple[str, int | None]:
        """Return the stream and the sequence of a line that is left out, as far as it has them."""
        stream_id = _joined(_find(line, keys)[1] for keys in self._keys["stream_id"])
        sequence = "".join(_text(_find(line, keys)[1]) for keys in self._keys.get("sequence", ()))
        return stream_id, int(sequence) if re.fullmatch(r"[0-9]{1,18}", sequence) else None

    def _missing(self, number: int, name: str, line: Line) -> None:
        key = " or ".join(self.names[name])
        problem = (
            f"{self._path}:{number}: there is no value for `{key}`.{'' if key in line else did_you_mean(key, line)}"
        )
        unknown = UnknownLayout(problem, "Map other keys under [layout], or leave such lines out with `exclude`.")
        raise unknown if self._first else WorkbenchError(str(unknown))


_Found = dict[str, list[tuple[Key, bytes | None]]]


def _without(text: bytes, outer: Key, found: _Found) -> bytes:
    """As in a table, the payload and the metadata do not hold the kind, or each other."""
    for name in ("type", "version", "data", "metadata"):
        for key, _ in found.get(name, ()):
            if len(key) > len(outer) and key[: len(outer)] == outer:
                text = with_text(text, key[len(outer) :], None) or text
    return text


def _rest(line: Line, found: _Found) -> Line:
    used = (key for name, parts in found.items() if not name.startswith(ORDER) for key, _ in parts)
    whole = {TURN, *(key[0] for key in used if len(key) == 1)}
    rest = {name: it for name, it in line.items() if name not in whole}
    for name in {key[0] for parts in found.values() for key, text in parts if text and key[1:]} & rest.keys():
        rest[name] = Raw(_without(unquoted(bytes(rest[name])), (name,), found))
    return rest
