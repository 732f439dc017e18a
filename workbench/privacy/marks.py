"""What a schema says of each place in a payload: whether it is declared, personal, or one of a fixed set."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from workbench.codec import Path
from workbench.schemas.schema import Schema

MARK = "x-personal"


class Field:
    """One place in a payload, with every subschema that may apply there, through unions and `$ref`."""

    def __init__(self, schemas: list[tuple[Any, Any]]) -> None:
        self._schemas: list[tuple[dict[str, Any], Any]] = []  # each with the resolver for its `$ref`
        self._children: dict[str | int | None, Field] = {}
        for schema, resolver in schemas:
            self._gather(schema, resolver)

    @classmethod
    def root(cls, schema: Schema) -> "Field":
        found = schema.registry().resolver().lookup(schema.uri)
        return cls([(found.contents, found.resolver)])

    def _gather(self, schema: Any, resolver: Any) -> None:
        if not isinstance(schema, dict) or any(schema is known for known, _ in self._schemas):
            return
        if isinstance(schema.get("$id"), str):
            from referencing.jsonschema import DRAFT202012

            resolver = resolver.in_subresource(DRAFT202012.create_resource(schema))
        self._schemas.append((schema, resolver))
        for keyword in ("$ref", "$dynamicRef", "$recursiveRef"):
            if isinstance(schema.get(keyword), str):
                target = resolver.lookup(schema[keyword])
                self._gather(target.contents, target.resolver)
        conditional = [*schema.get("dependentSchemas", {}).values(), *schema.get("dependencies", {}).values()]
        branches = [branch for keyword in ("allOf", "anyOf", "oneOf") for branch in schema.get(keyword, ())]
        for branch in (*branches, schema.get("then"), schema.get("else"), *conditional):
            self._gather(branch, resolver)

    @property
    def schemas(self) -> list[dict[str, Any]]:
        return [schema for schema, _ in self._schemas]

    @cached_property
    def mark(self) -> Any:
        """None if unmarked. If any branch of a union says that it is personal, it is."""
        marks = [schema[MARK] for schema in self.schemas if MARK in schema]
        return next((mark for mark in marks if mark is not False), False if marks else None)

    @property
    def personal(self) -> bool:
        return self.mark not in (None, False)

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


def _under(schema: dict[str, Any], key: str | int) -> list[Any]:
    if isinstance(key, int):
        fixed = schema.get("prefixItems", schema.get("items"))
        if isinstance(fixed, list) and key < len(fixed):
            return [fixed[key]]
        return [schema.get(keyword) for keyword in ("items", "additionalItems", "unevaluatedItems", "contains")]
    found = [it for pattern, it in schema.get("patternProperties", {}).items() if _may_match(pattern, key)]
    found += [schema["properties"][key]] if key in schema.get("properties", ()) else []
    return found or [schema.get("additionalProperties"), schema.get("unevaluatedProperties")]


def _may_match(pattern: str, key: str) -> bool:
    try:
        return bool(re.search(pattern, key))
    except re.error:  # a pattern that Python cannot read: a mark under it counts
        return True
