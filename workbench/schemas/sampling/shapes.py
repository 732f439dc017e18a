"""What may stand at each place in a payload, with unions and conditions spelled out as alternatives."""

import json
import math
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import product
from typing import Any

from workbench.json_values import codec
from workbench.json_values.paths import ABSENT
from workbench.schemas.fields import ENTRY, ITEM, Field, Spot
from workbench.schemas.keywords import matches, members_of, under
from workbench.schemas.references import Subschema
from workbench.schemas.sampling.inline import REPEATED, inline
from workbench.schemas.schema import Schema

_MAX_COMBINATIONS = 64
_TYPES: dict[str, Any] = {
    "object": dict,
    "array": list,
    "string": str,
    "number": int | float,
    "integer": int | float,
    "boolean": bool,
    "null": type(None),
}
_IMPLIED_BY = {
    "object": ("properties", "required", "additionalProperties", "patternProperties", "minProperties"),
    "array": ("items", "prefixItems", "contains", "minItems", "maxItems"),
    "string": ("pattern", "format", "minLength", "maxLength"),
    "number": ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}

Conjunction = list[dict[str, Any]]  # schema objects that all hold


class Shape(Field):
    """A field in the normal form for generation. Its forms may allow too much, so ask `accepts`."""

    def __init__(self, document: Any) -> None:
        super().__init__([Subschema(document)])
        self.document = document

    @cached_property
    def _schema(self) -> Schema:
        return Schema(self.document)

    def accepts(self, value: Any) -> bool:
        """Tell whether a value is valid here."""
        return self._schema.is_valid(codec.encode(value))

    @cached_property
    def forms(self) -> list["Form"]:
        """The alternatives, with null last."""
        forms = [Form(type, parts) for parts in _alternatives(self.document) for type in _types(parts)]
        return sorted(forms, key=lambda form: form.type == "null")

    @cached_property
    def objects(self) -> list["Form"]:
        """The forms that are objects."""
        return [form for form in self.forms if form.type == "object"]

    @cached_property
    def fields(self) -> dict[str, "Shape"]:
        """The shape of each property that any form declares."""
        names = dict.fromkeys(name for form in self.objects for name in form.fields)
        return {name: any_of(form.fields[name] for form in self.objects if name in form.fields) for name in names}

    @cached_property
    def items(self) -> "Shape":
        """The shape of an array's items, at any index."""
        arrays = [form for form in self.forms if form.type == "array"]
        return any_of(item for form in arrays for item in (*form.prefix, form.items))

    @cached_property
    def entries(self) -> "Shape":
        """The shape of a map's values."""
        return any_of(shape for form in self.objects for shape in form.entries.values())

    @cached_property
    def defaults(self) -> list[Any]:
        """The valid values that `default` gives."""
        return [value for form in self.forms for value in form.all("default") if self.accepts(value)]

    @cached_property
    def is_repeated(self) -> bool:
        """Whether this is where a schema turns up again inside itself."""
        return any(form.all(REPEATED) for form in self.forms)

    def objects_like(self, value: dict[str, Any]) -> list["Form"]:
        """Return the branches of a union that an object belongs to."""
        if len(self.objects) < 2:
            return self.objects
        return [form for form in self.objects if form.shape.accepts(value)] or self.objects

    def contents(self, value: Any) -> Iterator[tuple[str | int, str, "Shape", Any]]:
        """Have `walk` visit only what is declared, with ABSENT for each declared field that is not there."""
        if isinstance(value, list) and self.items.document not in (True, False):
            yield from ((index, ITEM, self.items, item) for index, item in enumerate(value))
        elif isinstance(value, dict):
            yield from self._object_contents(value)

    def _object_contents(self, value: dict[str, Any]) -> Iterator[tuple[str, str, "Shape", Any]]:
        forms = self.objects_like(value)
        declared = dict.fromkeys(name for form in forms for name in form.fields)
        for name in declared:
            yield name, name, self.fields[name], value.get(name, ABSENT)
        if not any(form.entries for form in forms):
            return
        for name in value:
            if name not in declared and any(form.declares(name) for form in forms):
                yield name, ENTRY, self.entries, value[name]

    def undeclared(self, payload: Any) -> Iterator[tuple[Spot, str]]:
        """Yield each key of a payload that is not declared, with the object that holds it."""
        for spot in self.walk(payload):
            if isinstance(spot.value, dict) and (forms := spot.field.objects_like(spot.value)):
                yield from ((spot, name) for name in spot.value if not any(form.declares(name) for form in forms))


class Form:
    """One alternative of a shape, of one JSON type."""

    def __init__(self, type: str, parts: Conjunction) -> None:
        self.type = type
        self.parts = parts

    def all(self, keyword: str) -> list[Any]:
        """Return every value that the parts give for a keyword."""
        return [part[keyword] for part in self.parts if keyword in part]

    def least(self, keyword: str) -> int:
        """Return the strictest lower limit that a keyword such as `minItems` sets."""
        return int(max(self.all(keyword), default=0))

    def most(self, keyword: str, default: int) -> int:
        """Return the strictest upper limit that a keyword such as `maxItems` sets."""
        return int(min(self.all(keyword), default=default))

    @cached_property
    def shape(self) -> Shape:
        """This form alone, as a shape."""
        # The `unevaluated` keywords look at the keywords beside them, which are now in other parts.
        parts = [
            {key: value for key, value in part.items() if not key.startswith("unevaluated")} for part in self.parts
        ]
        return all_of([*parts, {"type": self.type}])

    @cached_property
    def members(self) -> list[Any] | None:
        """The allowed values, if `enum` or `const` lists them."""
        lists = [[value] for value in self.all("const")] + self.all("enum")
        return [value for value in lists[0] if self.shape.accepts(value)] if lists else None

    @cached_property
    def required(self) -> list[str]:
        """The names of the required properties."""
        return list(dict.fromkeys(name for names in self.all("required") for name in names))

    @cached_property
    def fields(self) -> dict[str, Shape]:
        """The shape of each property that is declared or required."""
        names = [name for properties in self.all("properties") for name in properties] + self.required
        names += [name for needs in self.all("dependentRequired") for key in needs for name in (key, *needs[key])]
        return {name: self.field(name) for name in dict.fromkeys(names)}

    def field(self, key: str | int) -> Shape:
        """Return the shape of the value under any key or index."""
        return all_of(subschema for part in self.parts for subschema in under(part, key))

    @cached_property
    def entries(self) -> dict[str, Shape]:
        """The shapes of a map's values, by the pattern of their keys."""
        found = {pattern: entry for patterns in self.all("patternProperties") for pattern, entry in patterns.items()}
        others = self.all("additionalProperties") or self.all("unevaluatedProperties")
        if typed := [other for other in others if other and other is not True]:
            found[""] = {"allOf": typed}
        return {pattern: all_of([document]) for pattern, document in found.items()}

    def declares(self, name: str) -> bool:
        """Tell whether a key belongs here. Any key does in an object that names no fields."""
        free_form = not any(self.all("properties")) and not self.entries
        return free_form or name in self.fields or any(matches(pattern, name) for pattern in self.entries)

    @cached_property
    def prefix(self) -> list[Shape]:
        """The shapes of an array's first items."""
        length = max(map(len, self.all("prefixItems")), default=0)
        return [self.field(index) for index in range(length)]

    @cached_property
    def items(self) -> Shape:
        """The shape of an array's further items."""
        return all_of(self.all("items") or self.all("unevaluatedItems"))


@lru_cache(maxsize=1024)
def shape_of(schema: Schema) -> Shape:
    """Return the shape of a schema's payloads."""
    document = inline(schema, keep=("examples", "default", "contentEncoding", REPEATED))
    # A payload of which nothing is said is still an object.
    shape = all_of([document])
    untyped = shape.objects and not any(form.all("type") or form.members for form in shape.forms)
    return all_of([document, {"type": "object"}]) if untyped else shape


def all_of(documents: Iterable[Any]) -> Shape:
    """Return the shape of what all of these inlined schemas accept."""
    return _combined("allOf", [document for document in documents if document is not True and document != {}], True)


def any_of(shapes: Iterable[Shape]) -> Shape:
    """Return the shape of what any of these shapes accepts."""
    return _combined("anyOf", [shape.document for shape in dict.fromkeys(shapes) if shape.document is not False], False)


def _combined(keyword: str, documents: list[Any], empty: bool) -> Shape:
    if not documents:
        return _shared(json.dumps(empty))
    if len(documents) == 1:
        return _shared(json.dumps(documents[0]))
    return _shared(json.dumps({keyword: documents}))


@lru_cache(maxsize=16384)
def _shared(text: str) -> Shape:
    """Cache shapes by their text: versions of a type are mostly alike, so they can share the work."""
    return Shape(json.loads(text))


def _alternatives(document: Any) -> list[Conjunction]:
    if isinstance(document, bool):
        return [[]] if document else []
    choices = [[[document]], *map(_alternatives, document.get("allOf", ()))]
    for keyword in ("anyOf", "oneOf"):
        if keyword in document:
            choices.append([parts for branch in document[keyword] for parts in _alternatives(branch)])
    if "if" in document:
        met = {"allOf": [document["if"], document.get("then", True)]}
        choices.append(_alternatives(document.get("else", True)) + _alternatives(met))
    for name, dependent in document.get("dependentSchemas", {}).items():
        choices.append([[], *_alternatives({"allOf": [{"required": [name]}, dependent]})])
    return [[part for parts in chosen for part in parts] for chosen in _combinations(choices)]


def _combinations(choices: list[list[Conjunction]]) -> Iterator[Iterable[Conjunction]]:
    """Yield all combinations of the options, or where there are too many, each option at least once."""
    if math.prod(map(len, choices)) <= _MAX_COMBINATIONS:
        yield from product(*choices)
        return
    first = [options[0] for options in choices]
    yield first
    for index, options in enumerate(choices):
        for option in options[1:]:
            yield [*first[:index], option, *first[index + 1 :]]


def _types(parts: Conjunction) -> list[str]:
    """List the JSON types that all parts allow. "number" includes "integer"."""
    types = _likely_types(parts)
    for part in parts:
        types = _types_allowed_by(part, types)
    return [type for type in types if type != "integer" or "number" not in types]


def _likely_types(parts: Conjunction) -> list[str]:
    """Who writes `properties` without `type` means an object, though a number would be valid too."""
    keywords = {keyword for part in parts for keyword in part}
    if keywords & {"type", "enum", "const"}:
        return list(_TYPES)
    implied = [type for type, signs in _IMPLIED_BY.items() if keywords.intersection(signs)]
    return implied or list(_TYPES)


def _types_allowed_by(part: dict[str, Any], types: list[str]) -> list[str]:
    if "type" in part:
        named = [part["type"]] if isinstance(part["type"], str) else part["type"]
        types = [type for type in types if type in named or (type == "integer" and "number" in named)]
    members = members_of(part)
    if members is not None:
        types = [type for type in types if any(isinstance(member, _TYPES[type]) for member in members)]
    return types
