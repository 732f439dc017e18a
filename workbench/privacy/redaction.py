"""What a report may show of stored events.

Text is shown when it is known not to come from them: it stands in a schema or in the project's code. With
`--show-values` the rest is shown too, unless it is personal.
"""

import ast
import linecache
import re
import sys
import traceback
from collections.abc import Iterable, Iterator
from copy import copy
from functools import cached_property
from typing import Any

from workbench.errors import without_passwords
from workbench.events import Row
from workbench.findings import is_users_file
from workbench.json_values import codec
from workbench.json_values.codec import FORGOTTEN, FORGOTTEN_JSON
from workbench.json_values.paths import ABSENT, Path, show_path
from workbench.privacy.marks import MARK, Field
from workbench.privacy.walk import UNDECLARED, marks_of
from workbench.project import Project
from workbench.projections.programs import ProgramOutput

HIDDEN, PERSONAL = "(hidden)", "(personal)"
_WORD = re.compile(r"[^\W_]+")
# Python raises these from C, so they stand in no source file of a traceback.
_ERROR_WORDS = """a an and are argument arguments assignment attribute base be between bool by bytes bytearray call
    callable can cannot class compare concatenate conversionsyntax convert could data date datetime day decimal depth
    dict division does empty enough exceeded expected float for format found from got has in index indices instances
    int integer integers invalid invalidoperation is isoformat item iterable keyword len like list literal many match
    maximum missing modulo month multiply must naive no non none nonetype not number object of offset aware only
    operand or out positional range real recursion required s sequence set slices str string subscriptable support
    supported takes time to too tuple type unexpected unhashable unpack unsupported value values with year zero 10"""


class Redactor:
    def __init__(self, project: Project, show_values: bool = False) -> None:
        self.project, self.show_values = project, show_values
        self._marks = marks_of(project)
        self._personal: set[str] = set()  # the known events' personal values, and their words
        self._other: set[str] = set()  # likewise their free text
        self._numbers: set[str] = set()
        self._complete = False

    def knowing(self, rows: Iterable[Row], complete: bool = True) -> "Redactor":
        """A redactor for what was made from these events; `complete` if it was made from no others."""
        _ = self.safe_texts, self._any_personal, self._any_personal_number  # so that all copies share them
        known = copy(self)
        known._personal, known._other, known._numbers, known._complete = set(), set(), set(), complete
        for row in rows:
            try:
                known._learn(row)
            except (ValueError, RecursionError):
                known._complete = False
        return known

    def _learn(self, row: Row) -> None:
        places = [
            (field.personal, value)
            for root in self._fields(row)
            for _, field, value in root.places(codec.decode(row.data))
        ]
        metadata = codec.decode(row.metadata) if row.metadata else None
        places += [
            (False, metadata),
            *((True, _at(metadata, path)) for path in self._marks.settings.metadata),
        ]
        for personal, value in places:
            keys = [key for key in _keys_in(value) if key not in self.safe_texts] if personal else []
            for scalar in [*_scalars(value), *keys]:
                text = str(scalar).casefold()
                known = self._personal if personal else self._other if isinstance(scalar, str) else self._numbers
                known.update([text, *_WORD.findall(text)])

    def _fields(self, row: Row) -> list[Field]:
        """The row's own schema, or all of its type's where that cannot be told."""
        kinds = self._marks.kinds(row) or self.project.catalog.versions(row.type)
        return [self._marks.of(kind) for kind in kinds] or [UNDECLARED]

    def payload(self, row: Row) -> Any:
        """A payload, with each marked field hidden whatever it holds."""
        try:
            return self._marked(codec.decode(row.data), self._fields(row))
        except (ValueError, RecursionError):
            return HIDDEN

    def _marked(self, value: Any, fields: list[Field]) -> Any:
        if any(field.personal for field in fields):
            return PERSONAL
        if isinstance(value, list):
            return [self._marked(item, [it.child(index) for it in fields]) for index, item in enumerate(value)]
        if isinstance(value, dict):
            items = [self._marked(item, [it.child(key) for it in fields]) for key, item in value.items()]
            return dict(zip(self._keys(value), items, strict=True))
        return self.value(value)

    def value(self, value: Any) -> Any:
        """Any JSON value that was made from the known events, such as a state."""
        if value is FORGOTTEN or value == FORGOTTEN_JSON:
            return "(forgotten)"
        if isinstance(value, dict):
            return dict(zip(self._keys(value), map(self.value, value.values()), strict=True))
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if value is ABSENT:
            return ABSENT.value
        if value is None or isinstance(value, bool) or value == "":
            return value
        text = str(value).casefold()
        if text in self._personal:
            return PERSONAL
        if not isinstance(value, str):  # it may come from a marked field of an event that is not known here
            return value if self._complete or text in self._numbers or not self._any_personal_number else HIDDEN
        if value in self.safe_texts:
            return value
        if not self.show_values:
            return HIDDEN
        words = _WORD.findall(text)
        if text not in self._other and (self._personal.intersection(words) or any(text in it for it in self._personal)):
            return PERSONAL
        traced = self._complete or not self._any_personal or self._other.union(self._numbers).issuperset(words)
        return value if traced else HIDDEN

    def pair(self, left: Any, right: Any) -> tuple[Any, Any]:
        """Two values of one field. If one is personal, the other is too, though no known event holds it."""
        shown = self.value(left), self.value(right)
        if PERSONAL.encode() in codec.encode(shown):
            return shown[0] if left is ABSENT else PERSONAL, shown[1] if right is ABSENT else PERSONAL
        return shown

    def _keys(self, mapping: dict[str, Any]) -> list[str]:
        shown = [self._key(key) for key in mapping]
        return [f"*{index}" if key == "*" else key for index, key in enumerate(shown, 1)]

    def _key(self, key: str) -> str:
        """Keys can be data too, as in a map by e-mail address."""
        return key if key in self.safe_texts or self.value(key) == key else "*"

    def path(self, path: Path) -> str:
        return show_path(part if isinstance(part, int) else self._key(part) for part in path)

    def exception(self, error: BaseException) -> str:
        try:
            message = without_passwords(str(error))
        except Exception:
            message = ""
        files = {frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)}
        files.update(error.sources if isinstance(error, ProgramOutput) else ())
        return f"{type(error).__name__}: {self.text(message, files)}".removesuffix(": ")

    def text(self, message: str, files: Iterable[str] = ()) -> str:
        """A message in which only words are left that are safe, such as those of the files it was raised in."""
        if self.show_values and not self._any_personal:
            return message[:2000]
        in_code = set(_WORD.findall(" ".join("".join(linecache.getlines(file)) for file in files).casefold()))
        declared = set(_WORD.findall(" ".join([_ERROR_WORDS, *self.safe_texts]).casefold()))
        safe = declared | self._numbers | (in_code | self._other if self.show_values else in_code - self._other)
        safe -= self._personal - set(_ERROR_WORDS.split())
        shown = _WORD.sub(lambda word: word[0] if word[0].casefold() in safe else "…", message[:2000])
        return re.sub(r"…(?:[^\w'\"…]{0,2}_?…)+", "…", shown)

    @cached_property
    def _any_personal(self) -> bool:
        return self._marks.any_personal

    @cached_property
    def _any_personal_number(self) -> bool:
        fields = [it for kind in self.project.catalog for it in self._marks.of(kind).declared()]
        types = [it.get("type") for _, field, inside in fields if field.personal or inside for it in field.schemas]
        return any(name in str(types) for name in ("integer", "number"))

    def _documents(self) -> list[Any]:
        """Each schema, and each file that they refer to."""
        import jsonschema_rs

        return [
            jsonschema_rs.bundle(it.document, retriever=it.retrieve, base_uri=it.uri)
            for it in self.project.catalog.values()
            if isinstance(it.document, dict)
        ]

    @cached_property
    def safe_texts(self) -> set[str]:
        """Declared names, enum members, and the names and literals of the project's own modules."""
        texts = {kind.type for kind in self.project.catalog}
        texts.update(text for document in self._documents() for text in _declared(document))
        root = str(self.project.config.root)
        places = [it.place.file for it in self.project.chain.steps] + [it.place.file for it in self.project.projections]
        loaded = [str(getattr(module, "__dict__", {}).get("__file__")) for module in list(sys.modules.values())]
        for file in {*places, *(file for file in loaded if file.startswith(root) and is_users_file(file))}:
            for node in ast.walk(ast.parse("".join(linecache.getlines(file)) if file.endswith(".py") else "")):
                names = [getattr(node, name, None) for name in ("value", "attr", "arg", "id")]
                texts.update(name for name in names if isinstance(name, str))
        return texts


def _declared(node: Any) -> Iterator[str]:
    if isinstance(node, dict):
        for keyword, value in node.items():
            if keyword in ("enum", "const", "required") and node.get(MARK, False) is False:
                yield from (text for text in _scalars(value) if isinstance(text, str))
            if keyword == "properties" and isinstance(value, dict):
                yield from value
            yield from _declared(value)
    elif isinstance(node, list):
        for item in node:
            yield from _declared(item)


def _scalars(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _scalars(item)
    elif value is not None and not isinstance(value, bool):
        yield value


def _keys_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _keys_in(item)


def _at(value: Any, path: str) -> Any:
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value
