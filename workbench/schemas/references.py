"""Following `$ref` by hand, for the checks that walk a schema. An application leaves that to the validator."""

from typing import TYPE_CHECKING, Any, NamedTuple

from workbench.schemas.schema import LATEST_DRAFT, Schema, draft_of

if TYPE_CHECKING:
    from referencing import Registry


class Subschema(NamedTuple):
    """A part of a schema, with what is needed to follow its references."""

    node: Any
    resolver: Any = None
    draft: str = LATEST_DRAFT

    @classmethod
    def root(cls, schema: Schema) -> "Subschema":
        """Return the whole of a schema."""
        return cls(None, _registry_of(schema).resolver(schema.uri), schema.draft).enter(schema.document)

    def enter(self, node: Any) -> "Subschema":
        """Return a node that lies inside this one. An `$id` there changes what its references are relative to."""
        resolver = self.resolver
        if isinstance(node, dict) and ("$id" in node or "id" in node):
            from referencing.jsonschema import specification_with

            resolver = resolver.in_subresource(specification_with(self.draft).create_resource(node))
        return Subschema(node, resolver, self.draft)

    def follow(self, reference: str) -> "Subschema":
        """Return the target of a reference. A metaschema, which only the validator has, allows anything."""
        from referencing.exceptions import Unresolvable

        try:
            found = self.resolver.lookup(reference)
        except Unresolvable:
            if "//json-schema.org/" in reference:
                return Subschema({})
            raise
        file = self.resolver.lookup(reference.partition("#")[0]).contents
        draft = draft_of(file) if isinstance(file, dict) and "$schema" in file else self.draft
        target = Subschema(found.contents, found.resolver, draft)
        # A file found by its path may have another address. A relative `$id` must not be applied a second time.
        has_address = isinstance(target.node, dict) and ":" in str(target.node.get("$id"))
        return target.enter(target.node) if has_address else target


def _registry_of(schema: Schema) -> "Registry[Any]":
    """Return a registry that holds a schema under its `uri`, and follows its `$ref` across files."""
    import referencing.jsonschema

    dialect = referencing.jsonschema.specification_with(schema.draft)

    def retrieve(uri: str) -> referencing.Resource[Any]:
        return referencing.Resource.from_contents(schema.retrieve(uri), default_specification=dialect)

    empty = referencing.Registry(retrieve=retrieve)  # type: ignore[call-arg]
    registry: Registry[Any] = empty.with_resource(schema.uri, dialect.create_resource(schema.document)).crawl()
    return registry
