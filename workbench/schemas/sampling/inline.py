"""A schema of any draft as one document in the words of 2020-12, with no `$ref` left in it."""

from contextlib import suppress
from typing import Any

from workbench.schemas.keywords import HOLDS_SCHEMAS, HOLDS_SCHEMAS_BY_NAME, REFERENCES, constraints
from workbench.schemas.references import Subschema
from workbench.schemas.schema import Schema

RECURSION_DEPTH = 2  # how often a schema may turn up again inside itself
REPEATED = "x-repeated"  # marks where it does
_MAX_NODES = 5000


class _TooLarge(Exception):
    pass


def inline(schema: Schema, keep: tuple[str, ...] = ()) -> Any:
    """Inline a schema, with only what decides validity and the annotations in `keep`. Recursion ends in `false`."""
    root = Subschema.root(schema)
    # Many definitions that all refer to each other have too many routes to write out: follow shorter ones.
    for max_references in (32, 8, 6, 4, 3, 2):
        with suppress(_TooLarge):
            return _Inliner(keep, max_references, _MAX_NODES).schema(root, (root.node,))
    return _Inliner(keep, 1, float("inf")).schema(root, (root.node,))


class _Inliner:
    def __init__(self, keep: tuple[str, ...], max_references: int, nodes_left: float) -> None:
        self.keep = keep
        self.max_references = max_references
        self.nodes_left = nodes_left

    def schema(self, subschema: Subschema, inside: tuple[Any, ...]) -> Any:
        """Inline a subschema. `inside` holds the root and the target of each reference that led here."""
        node = subschema.node
        if isinstance(node, list):
            return [self.schema(subschema.enter(item), inside) for item in node]
        if not isinstance(node, dict):
            return node
        if len(inside) > 1:  # only what a reference brings in can grow without bounds
            self.nodes_left -= 1
        if self.nodes_left < 0:
            raise _TooLarge

        known = constraints(subschema.draft)
        targets = [self.target(subschema.follow(node[key]), inside) for key in REFERENCES if key in node.keys() & known]
        if targets and "draft-0" in subschema.draft:  # before 2019, whatever stands beside a `$ref` is ignored
            known = frozenset()
        return self._joined(self._own_keywords(subschema, known, inside), targets)

    def _own_keywords(self, subschema: Subschema, known: frozenset[str], inside: tuple[Any, ...]) -> dict[str, Any]:
        """Inline all of a node but its references."""
        own: dict[str, Any] = {}
        for keyword, value in subschema.node.items():
            if keyword in self.keep:
                own[keyword] = value
            elif keyword not in known or keyword in REFERENCES:
                continue
            elif keyword in HOLDS_SCHEMAS:
                own[keyword] = self.schema(subschema.enter(value), inside)
            elif keyword in HOLDS_SCHEMAS_BY_NAME:
                own[keyword] = {name: self.schema(subschema.enter(item), inside) for name, item in value.items()}
            else:
                own[keyword] = value
        _modernize(own)
        return own

    def _joined(self, own: dict[str, Any], targets: list[Any]) -> Any:
        """Return one schema for a node's own keywords and the targets of its references."""
        if len(targets) == 1 and own.keys() <= set(self.keep):
            return {**targets[0], **own} if isinstance(targets[0], dict) else targets[0]
        return {**own, "allOf": [*own.get("allOf", ()), *targets]} if targets else own

    def target(self, found: Subschema, inside: tuple[Any, ...]) -> Any:
        """Inline the target of a reference, or return False where the route to it is too long."""
        inside = (*inside, found.node)
        route = [id(node) for node in inside]
        if len(route) - len(set(route)) > RECURSION_DEPTH or len(route) - 1 > self.max_references:
            return False
        target = self.schema(found, inside)
        repeated = route[-1] in route[:-1] and REPEATED in self.keep
        return {**target, REPEATED: True} if repeated and isinstance(target, dict) else target


def _modernize(node: dict[str, Any]) -> None:
    """Replace the keywords of earlier drafts by those of 2020-12."""
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
    further_items = node.pop("additionalItems", None)
    if isinstance(node.get("items"), list):
        node["prefixItems"] = node.pop("items")
        if further_items is not None:
            node["items"] = further_items
    for name, dependency in node.pop("dependencies", {}).items():
        keyword = "dependentRequired" if isinstance(dependency, list) else "dependentSchemas"
        node.setdefault(keyword, {})[name] = dependency
