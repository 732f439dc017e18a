"""Narrowing an inferred schema to those rules of a later model that every stored event meets.

Inference knows only types. So a step that keeps a value would be tried on values that no event has ever held.
"""

import copy
from collections.abc import Iterator
from typing import Any

from workbench.checks.drafting.moves import fits
from workbench.json_values import codec
from workbench.schemas.keywords import MARK, members_of
from workbench.schemas.sampling.shapes import all_of
from workbench.schemas.schema import Schema

Node = dict[str, Any]
Route = tuple[str | None, ...]  # the names of fields. None stands for each item of a list, or each entry of a map

_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_RULES = {
    "string": ("pattern", "format", "minLength", "maxLength"),
    "integer": _BOUNDS,
    "number": _BOUNDS,
    "array": ("minItems", "maxItems", "uniqueItems"),
}
_PYTHON_TYPES: dict[str, Any] = {"string": str, "integer": int, "number": int | float, "array": list}


class _Rule:
    """One rule of a model, which holds until a stored value breaks it."""

    def __init__(self, keywords: Node) -> None:
        self.keywords = keywords
        self.holds = True
        self._schema = Schema(keywords)

    def meet(self, text: bytes) -> None:
        self.holds = self.holds and self._schema.violation(text) is None


class _Offer:
    """The rules that one field of a model has for the values of one type in an old field."""

    def __init__(self, route: Route, node: Node, type: str, branches: list[Node]) -> None:
        self.route = route
        self.node = node
        self.type = type
        self.was_met = False
        self.single = [_Rule({keyword: value}) for keyword, value in _rules_in(branches[0], type).items()]
        self.whole = _Rule({"anyOf": [{"type": type, **_rules_in(branch, type)} for branch in branches]})

    def meet(self, value: Any) -> None:
        if isinstance(value, _PYTHON_TYPES[self.type]) and not isinstance(value, bool):
            self.was_met = True
            text = codec.encode(value)
            for rule in (*self.single, self.whole):
                rule.meet(text)

    def rules_met(self) -> Node:
        if self.whole.holds and not all(rule.holds for rule in self.single):
            return self.whole.keywords
        return {keyword: value for rule in self.single if rule.holds for keyword, value in rule.keywords.items()}


class Takeover:
    """An inferred schema, and the rules of later models that its events have met so far."""

    def __init__(self, inferred: Node, models: list[Any]) -> None:
        self._document = copy.deepcopy(inferred)
        self._by_name: list[_Offer] = []
        self._if_renamed: list[_Offer] = []
        self._pair((), self._document, [branch for model in models for branch in _branches(model)], self._by_name)

    @property
    def is_open(self) -> bool:
        """Whether there is any rule to take over."""
        return bool(self._by_name or self._if_renamed)

    def meet(self, payload: Any) -> None:
        """Drop the rules that a stored payload breaks."""
        for offer in (*self._by_name, *self._if_renamed):
            for value in _values_at(payload, offer.route):
                offer.meet(value)

    def document(self) -> Node:
        """Return the schema with the rules that every event has met. Call it once, after the last event."""
        fitting = [offer for offer in self._if_renamed if offer.whole.holds]
        # A field that may have been renamed follows a new field only if no other fits as well.
        renamed = [offer for offer in fitting if sum(other.node is offer.node for other in fitting) == 1]
        for offer in (*self._by_name, *renamed):
            if offer.was_met:
                _narrow(offer.node, offer.type, offer.rules_met())
        return self._document

    def _pair(self, route: Route, old: Node, new: list[Node], offers: list[_Offer]) -> None:
        """Offer each old field the rules of the new branches that stand at the same place."""
        for node in old.get("anyOf", [old]):
            offers += _offers_for(route, node, new)
            if "properties" in node:
                self._pair_fields(route, node["properties"], new, offers)
                continue
            for keyword in ("items", "additionalProperties"):
                if isinstance(node.get(keyword), dict):
                    inner = [branch for outer in new for branch in _branches(outer.get(keyword))]
                    self._pair((*route, None), node[keyword], inner, offers)

    def _pair_fields(self, route: Route, old: Node, new: list[Node], offers: list[_Offer]) -> None:
        fields: Node = {}
        for branch in new:
            for name, field in branch.get("properties", {}).items():
                if isinstance(field, dict):
                    fields.setdefault(name, []).append(field)
        added = [name for name in fields if name not in old]
        for name, node in old.items():
            if name in fields:
                node |= _mark_of(fields[name])
                self._pair((*route, name), node, _branches({"anyOf": fields[name]}), offers)
                continue
            for other in added:
                self._pair((*route, name), node, _branches({"anyOf": fields[other]}), self._if_renamed)


def _offers_for(route: Route, node: Node, new: list[Node]) -> Iterator[_Offer]:
    for type in _types(node):
        alike = [branch for branch in new if _may_hold(branch, type)]
        if alike and _has_rules_to_give(node, type, alike):
            yield _Offer(route, node, type, alike)


def _branches(node: Any) -> list[Node]:
    if not isinstance(node, dict):
        return []
    alternatives = node.get("anyOf") or node.get("oneOf")
    if not alternatives:
        return [node]
    return [branch for alternative in alternatives for branch in _branches(alternative)]


def _mark_of(fields: list[Node]) -> Node:
    marked = [node for field in fields for node in (field, *_branches(field)) if MARK in node]
    return {MARK: marked[0][MARK]} if marked else {}


def _types(node: Node) -> list[str]:
    types = node.get("type", [])
    return [types] if isinstance(types, str) else list(types)


def _may_hold(branch: Node, type: str) -> bool:
    if type not in _RULES:
        return False
    members = members_of(branch)
    if members is not None:
        return any(isinstance(member, _PYTHON_TYPES[type]) for member in members)
    return type in _types(branch) or (type == "integer" and "number" in _types(branch))


def _has_rules_to_give(node: Node, type: str, branches: list[Node]) -> bool:
    """Text of an inferred form, such as a decimal, may be narrower than the model's already."""
    if not _rules_in(branches[0], type):
        return False
    return type != "string" or not fits(all_of([{**node, "type": type}]), all_of([{"anyOf": branches}]))


def _rules_in(branch: Node, type: str) -> Node:
    rules = {keyword: branch[keyword] for keyword in _RULES[type] if keyword in branch}
    members = members_of(branch)
    if members is not None:
        rules["enum"] = [member for member in members if isinstance(member, _PYTHON_TYPES[type])]
    return rules


def _narrow(node: Node, type: str, rules: Node) -> None:
    if not rules.keys().isdisjoint(("pattern", "format", "enum", "anyOf")):  # in place of the form that was guessed
        node.pop("pattern", None)
        node.pop("format", None)
    others = [name for name in _types(node) if name != type]
    if not others or rules.keys().isdisjoint(("enum", "anyOf")):
        node |= rules
        return
    # Unlike the other keywords, these two also judge values of other types.
    alternatives = node.get("anyOf") or [{"type": name} for name in _types(node)]
    kept = [branch for branch in alternatives if branch.get("type") != type]
    node["anyOf"] = [{"type": type, **rules}, *kept]


def _values_at(value: Any, route: Route) -> Iterator[Any]:
    if not route:
        yield value
        return
    if route[0] is not None:
        inner = [value[route[0]]] if isinstance(value, dict) and route[0] in value else []
    elif isinstance(value, dict):
        inner = list(value.values())
    else:
        inner = value if isinstance(value, list) else []
    for item in inner:
        yield from _values_at(item, route[1:])
