"""What a report may show of stored events.

Text is shown when it is known not to come from them: it stands in a schema or in the project's code. With
`--show-values` the rest is shown too, unless it is personal.
"""

import ast
import linecache
import re
import sys
import traceback
from collections.abc import Iterable
from copy import copy
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from workbench.errors import without_passwords
from workbench.events import Row
from workbench.findings import is_users_file
from workbench.json_values import codec
from workbench.json_values.codec import FORGOTTEN, FORGOTTEN_JSON
from workbench.json_values.paths import ABSENT, Path, show_path, walk
from workbench.privacy.marks import marks_of
from workbench.project import Project
from workbench.projections.programs import ProgramOutput
from workbench.schemas.fields import UNDECLARED, Field, Spot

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
    """Hides what a report may not show of values, paths and messages."""

    def __init__(self, project: Project, show_values: bool = False) -> None:
        self.project, self.show_values = project, show_values
        self._marks = marks_of(project)
        self._personal: set[str] = set()  # the known events' personal values, and their words
        self._other: set[str] = set()  # likewise their free text
        self._numbers: set[str] = set()
        self._complete = False
        self._hidden_types: set[type] = set()  # of which the known events have personal values

    def knowing(self, rows: Iterable[Row], complete: bool = True) -> "Redactor":
        """Return a redactor for what was made from these events; `complete` if it was made from no others."""
        _ = self.safe_texts, self._personal_types  # so that all copies share them
        known = copy(self)
        known._personal, known._other, known._numbers, known._complete = set(), set(), set(), complete
        known._hidden_types = set() if complete else set(self._personal_types)
        for row in rows:
            try:
                known._learn(row)
            except (ValueError, RecursionError):
                known._complete = False
        return known

    def _learn(self, row: Row) -> None:
        metadata = codec.decode(row.metadata) if row.metadata else None
        for spot in (*self._spots(row), *self._marks.metadata.walk(metadata)):
            if spot.personal and isinstance(spot.value, int | float):
                self._hidden_types.add(bool if isinstance(spot.value, bool) else float)
            if isinstance(spot.value, dict):
                scalars = [key for key in spot.value if spot.personal and key not in self.safe_texts]
            else:
                scalars = [] if isinstance(spot.value, list | bool | None) else [spot.value]
            for scalar in scalars:
                text = str(scalar).casefold()
                known = self._personal if spot.personal else self._other if isinstance(scalar, str) else self._numbers
                known.update([text, *(words := _WORD.findall(text)), "".join(words) or text])

    def _spots(self, row: Row) -> Iterable[Spot]:
        """In a payload that breaks its schema, a personal value may lie where no mark reaches it."""
        field, catalog = self._field(row), self.project.catalog
        spots = (self._with_later_marks(row, it) for it in field.walk(codec.decode(row.data)))
        if not field.holds_personal or any(catalog[it].is_valid(row.data) for it in self._marks.kinds(row)):
            return spots
        return [replace(it, personal=True) if it.field.holds_personal or not it.field.schemas else it for it in spots]

    def _with_later_marks(self, row: Row, spot: Spot) -> Spot:
        """A value that a later version marks, at this path or at another, is personal already."""
        if spot.personal or spot.cleared or not self._marks.any_personal or isinstance(spot.value, dict | list):
            return spot
        later = any(self._marks.may_become_personal(kind, spot.field_path) for kind in self._marks.kinds(row))
        field = self._marks.of(*self.project.catalog.versions(row.type))
        later = later or field.personal or any((field := field.child(key)).personal for key in spot.path)
        return replace(spot, personal=later)

    def _field(self, row: Row) -> Field:
        """Return the row's own schema, or all of its type's where that cannot be told."""
        return self._marks.of(*(self._marks.kinds(row) or self.project.catalog.versions(row.type)))

    def payload(self, row: Row) -> Any:
        """Return a row's payload, with each marked field hidden whatever it holds."""
        if codec.why_unreadable(row.data):
            return HIDDEN
        return self._field(row).rewrite(
            codec.decode(row.data), lambda it: self._stored(self._with_later_marks(row, it))
        )

    def _stored(self, spot: Spot) -> Any:
        is_declared_flag = isinstance(spot.value, bool) and spot.field.schemas and not spot.personal
        return spot.value if is_declared_flag else self._shown(spot)

    def _shown(self, spot: Spot) -> Any:
        if spot.personal:
            return PERSONAL
        if isinstance(spot.value, dict):
            return dict(zip(self._keys(spot.value), spot.value.values(), strict=True))
        return spot.value if isinstance(spot.value, list) else self._scalar(spot.value)

    def value(self, value: Any) -> Any:
        """Return what may be shown of a JSON value that was made from the known events, such as a state."""
        return UNDECLARED.rewrite(value, self._shown)

    def _scalar(self, value: Any) -> Any:
        if value is FORGOTTEN or value == FORGOTTEN_JSON:
            return "(forgotten)"
        if value is ABSENT:
            return ABSENT.value
        if value is None or value == "":
            return value
        if isinstance(value, bool):  # nothing tells one boolean from another
            return PERSONAL if bool in self._hidden_types else value
        text = str(value).casefold()
        if text in self._personal or (len(text) > 4 and "".join(_WORD.findall(text)) in self._personal):
            return PERSONAL
        if not isinstance(value, str):  # it may be made from a personal number
            return HIDDEN if float in self._hidden_types and text not in self._numbers else value
        if value in self.safe_texts:
            return value
        if not self.show_values:
            return HIDDEN
        words = _WORD.findall(text)
        overlaps = (text in it or (len(it) > 3 and it in text) for it in self._personal)
        if text not in self._other and (self._personal.intersection(words) or any(overlaps)):
            return PERSONAL
        traced = self._complete or not self._marks.any_personal or self._other.union(self._numbers).issuperset(words)
        return value if traced else HIDDEN

    def pair(self, left: Any, right: Any) -> tuple[Any, Any]:
        """Redact two values of one field. If one is personal, the other is too, though no known event holds it."""
        shown = self.value(left), self.value(right)
        if PERSONAL.encode() in codec.encode(shown):
            return shown[0] if left is ABSENT else PERSONAL, shown[1] if right is ABSENT else PERSONAL
        return shown

    def _keys(self, mapping: dict[str, Any]) -> list[str]:
        shown = [self._key(key) for key in mapping]
        return [f"*{index}" if key == "*" else key for index, key in enumerate(shown, 1)]

    def _key(self, key: str) -> str:
        """Keys can be data too, as in a map by e-mail address."""
        return key if key in self.safe_texts or self._scalar(key) == key else "*"

    def path(self, path: Path) -> str:
        """Write a path, with `*` for each key that may not be shown."""
        return show_path(part if isinstance(part, int) else self._key(part) for part in path)

    def exception(self, error: BaseException) -> str:
        """Write an exception's type and what may be shown of its message."""
        try:
            message = without_passwords(str(error))
        except Exception:
            message = ""
        files = {frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)}
        files.update(error.sources if isinstance(error, ProgramOutput) else ())
        return f"{type(error).__name__}: {self.text(message, files)}".removesuffix(": ")

    def text(self, message: str, files: Iterable[str] = ()) -> str:
        """Leave only the safe words of a message, such as those of the files that it was raised in."""
        if self.show_values and not self._marks.any_personal:
            return message[:2000]
        in_code = set(_WORD.findall(" ".join("".join(linecache.getlines(file)) for file in files).casefold()))
        declared = set(_WORD.findall(" ".join([_ERROR_WORDS, *self.safe_texts]).casefold()))
        # A long number may be a phone number that another stream has marked.
        numbers = {it for it in self._numbers if len(it) < 9 or not self._marks.any_personal}
        safe = declared | numbers | (in_code | self._other if self.show_values else in_code - self._other)
        safe -= self._personal - set(_ERROR_WORDS.split())
        shown = _WORD.sub(lambda word: word[0] if word[0].casefold() in safe else "…", message[:2000])
        return re.sub(r"…(?:[^\w'\"…]{0,2}_?…)+", "…", shown)

    @cached_property
    def _declared(self) -> list[tuple[Field, bool]]:
        """Every field of every schema, and whether it is personal."""
        fields = [it for kind in self.project.catalog for it in self._marks.of(kind).declared()]
        return [(field, field.personal or inside) for _, field, inside in fields]

    @cached_property
    def _personal_types(self) -> set[type]:
        """`bool` and `float`, if some personal field may hold a boolean or a number."""
        found = set[type]()
        for field in (field for field, personal in self._declared if personal and not field.names):
            types = str([it.get("type", "") for it in field.schemas] + [type(it).__name__ for it in field.members])
            untyped = not re.search(r"\w", types)
            found |= {bool} if untyped or "bool" in types else set()
            found |= {float} if untyped or re.search("int|number|float", types) else set()
        return found

    @cached_property
    def safe_texts(self) -> set[str]:
        """The texts in the schemas and in the project's own modules, without the members of personal fields."""
        texts, personal_members = {kind.type for kind in self.project.catalog}, set[str]()
        for field, personal in self._declared:
            texts.update(field.names, *(it.get("required", ()) for it in field.schemas))
            members = [it for _, it in walk([field.members, field.keys.members]) if isinstance(it, str)]
            (personal_members if personal else texts).update(members)
        texts.update(self.project.app.own_texts if self.project.app else ())
        root = str(self.project.config.root)
        places = [it.place.file for it in self.project.chain.steps] + [it.place.file for it in self.project.projections]
        loaded = [str(getattr(module, "__dict__", {}).get("__file__")) for module in list(sys.modules.values())]
        for file in {*places, *(file for file in loaded if file.startswith(root) and is_users_file(file))}:
            for node in ast.walk(ast.parse("".join(linecache.getlines(file)) if file.endswith(".py") else "")):
                names = [getattr(node, name, None) for name in ("value", "attr", "arg", "id")]
                texts.update(name for name in names if isinstance(name, str))
        return texts - personal_members
