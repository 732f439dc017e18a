"""What a schema says of each place in a payload: whether it is declared, personal, or one of a fixed set."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from workbench.json_values.paths import Path
from workbench.schemas.schema import Schema

MARK = "x-personal"
_ITEMS = ("items", "additionalItems", "unevaluatedItems", "contains")
_ENTRIES = ("additionalProperties", "unevaluatedProperties")


class Field:
    """One place in a payload, with every subschema that may apply there, through unions and `$ref`.

    It is `personal` if any branch of a union says so, and `cleared` only if every branch says `false`.
    """

    def __init__(self, schemas: list[tuple[Any, Any]]) -> None:
        self._schemas: list[tuple[dict[str, Any], Any]] = []  # each with the resolver for its `$ref`
        self._children: dict[str | int | None, Field] = {}
        self._clears: dict[int, bool] = {}
        clears = [self._gather(schema, resolver) for schema, resolver in schemas if isinstance(schema, dict)]
        self.schemas = [schema for schema, _ in self._schemas]
        self.marks = [schema[MARK] for schema in self.schemas if schema.get(MARK, False) is not False]
        if keys := [(it["propertyNames"], resolver) for it, resolver in self._schemas if "propertyNames" in it]:
            self.marks += Field(keys).marks  # a key cannot be hidden without its object
        self.personal = bool(self.marks)
        self.cleared = bool(clears) and all(clears) and not self.personal

    @classmethod
    def root(cls, *schemas: Schema) -> "Field":
        found = [schema.registry().resolver().lookup(schema.uri) for schema in schemas]
        return cls([(each.contents, each.resolver) for each in found])

    def _gather(self, schema: Any, resolver: Any) -> bool:
        """Returns whether all that the schema allows is marked `false`."""
        if not isinstance(schema, dict) or id(schema) in self._clears:
            return self._clears.get(id(schema), False)
        self._clears[id(schema)] = False
        if isinstance(schema.get("$id"), str):
            from referencing.jsonschema import DRAFT202012

            resolver = resolver.in_subresource(DRAFT202012.create_resource(schema))
        self._schemas.append((schema, resolver))
        clears = [schema.get(MARK) is False]
        for keyword in ("$ref", "$dynamicRef", "$recursiveRef"):
            if isinstance(schema.get(keyword), str):
                target = resolver.lookup(schema[keyword])
                clears.append(self._gather(target.contents, target.resolver))
        clears += [self._gather(branch, resolver) for branch in schema.get("allOf", ())]
        for keyword in ("anyOf", "oneOf"):
            branches = [self._gather(it, resolver) for it in schema.get(keyword, ()) if it != {"type": "null"}]
            clears.append(bool(branches) and all(branches))
        conditional = [*schema.get("dependentSchemas", {}).values(), *schema.get("dependencies", {}).values()]
        for branch in (schema.get("then"), schema.get("else"), *conditional):
            self._gather(branch, resolver)
        self._clears[id(schema)] = any(clears)
        return any(clears)

    @cached_property
    def members(self) -> list[Any]:
        """Of `enum` and `const`."""
        return [
            it for each in self.schemas for it in (*each.get("enum", ()), *([each["const"]] if "const" in each else ()))
        ]

    @cached_property
    def names(self) -> list[str]:
        """The declared properties."""
        return list(dict.fromkeys(name for schema in self.schemas for name in schema.get("properties", ())))

    def child(self, key: str | int) -> "Field":
        if isinstance(key, int):
            tuples = [it.get("prefixItems", it.get("items")) for it in self.schemas]
            key = min(key, max([len(it) for it in tuples if isinstance(it, list)], default=0))
        elif key not in self.names:  # not remembered: there is no end to undeclared keys
            return Field([(it, resolver) for schema, resolver in self._schemas for it in _under(schema, key)])
        if key not in self._children:
            found = [(it, resolver) for schema, resolver in self._schemas for it in _under(schema, key)]
            self._children[key] = Field(found)
        return self._children[key]

    def places(self, value: Any, path: Path = ()) -> Iterator[tuple[Path, "Field", Any]]:
        """Each scalar of a payload with its field; a personal object or array comes whole."""
        if self.personal or not isinstance(value, dict | list):
            yield path, self, value
            return
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from self.child(key).places(item, (*path, key))

    def declared(self) -> Iterator[tuple[str, "Field", bool]]:
        """Every field that the schema has, named like `contacts[].fax`, and whether it lies in a personal one."""
        found, seen = [("", self, False)], set()
        for name, field, inside in found:
            yield name.removeprefix("."), field, inside
            if (identity := (inside, *field._clears)) not in seen:  # schemas may refer to themselves
                seen.add(identity)
                found += [(name + step, it, inside or field.personal) for step, it in field._inner() if it.schemas]

    def _inner(self) -> Iterator[tuple[str, "Field"]]:
        yield from ((f".{name}", self.child(name)) for name in self.names)
        for schema, resolver in self._schemas:
            fixed = schema.get("prefixItems", schema.get("items"))
            items = [*(fixed if isinstance(fixed, list) else ()), *map(schema.get, _ITEMS)]
            entries = [*schema.get("patternProperties", {}).values(), *map(schema.get, _ENTRIES)]
            yield from (("[]", Field([(it, resolver)])) for it in items)
            yield from ((".*", Field([(it, resolver)])) for it in entries)

    @cached_property
    def holds_personal(self) -> bool:
        return any(field.personal for _, field, _ in self.declared())


def _under(schema: dict[str, Any], key: str | int) -> list[Any]:
    if isinstance(key, int):
        fixed = schema.get("prefixItems", schema.get("items"))
        if isinstance(fixed, list) and key < len(fixed):
            return [fixed[key]]
        return [schema.get(keyword) for keyword in _ITEMS]
    found = [it for pattern, it in schema.get("patternProperties", {}).items() if _may_match(pattern, key)]
    found += [schema["properties"][key]] if key in schema.get("properties", ()) else []
    return found or [schema.get(keyword) for keyword in _ENTRIES]


def _may_match(pattern: str, key: str) -> bool:
    try:
        return bool(re.search(pattern, key))
    except re.error:  # a pattern that Python cannot read: a mark under it counts
        return True
