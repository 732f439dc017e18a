"""The rules that any of a project's schemas puts on a single value, and which of them a text obeys."""

import re
from collections.abc import Callable
from datetime import datetime
from typing import Any

from workbench.json_values import codec
from workbench.privacy.detect import name_looks_personal
from workbench.privacy.marks import Marks
from workbench.schemas.fields import Field
from workbench.schemas.schema import Schema

is_number = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?").fullmatch
# Code parses these whether or not a schema declares them.
_FORMATS = ("date", "date-time", "time", "duration", "email", "ipv4", "ipv6", "uuid")
_may_have_a_format = re.compile(r"[:@]|^[0-9P]|^[0-9a-fA-F]{8}-").search
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
# Libraries that validate addresses refuse these.
_has_reserved_domain = re.compile(r"@.*\.(test|arpa|local|onion|invalid)$", re.IGNORECASE).search

Validator = Callable[[bytes], bool]


class ValueConstraints:
    """Patterns and formats, and the bounds and enums of fields that may be personal."""

    def __init__(self, marks: Marks) -> None:
        self._enums: set[frozenset[str]] = set()
        for_text: list[dict[str, Any]] = []
        for_numbers: list[dict[str, Any]] = [{"type": "integer"}]
        for kind in marks.catalog:
            draft = {"$schema": marks.catalog[kind].draft}
            for name, field, inside in marks.of(kind).declared():
                if field.personal or inside or name_looks_personal(name):
                    self._add_enum(field)
                    for_numbers += [draft | _only(schema, _BOUNDS) for schema in field.schemas]
                if not field.cleared:
                    for_text += [draft | rule for rule in _rules_for_text(field)]
        self._formats = _validators([{"format": name} for name in _FORMATS])
        self._for_text = _validators(for_text)
        self._for_numbers = _validators(for_numbers)
        self._members = frozenset[str]().union(*self._enums)

    def _add_enum(self, field: Field) -> None:
        members = frozenset(text_of(member) for member in field.members if type(member) in (str, int, float))
        if len(members) > 1:  # a constant is kept where a schema demands that constant
            self._enums.add(members)

    def fellow_members(self, text: str) -> frozenset[str]:
        """Return the members of an enum that lists a text, or none."""
        return min((enum for enum in self._enums if text in enum), key=sorted, default=frozenset())

    def declared_alike(self, text: str, other: str) -> bool:
        """Tell whether no pattern, enum or unusual format tells two texts apart."""
        if text in self._members or other in self._members or ("@" in other and _has_reserved_domain(other)):
            return False
        if not self._for_text:
            return True
        encoded = codec.encode(text)
        other_encoded = codec.encode(other)
        for is_valid in self._for_text:  # noqa: SIM110, since a generator takes as long as the validators
            if is_valid(encoded) != is_valid(other_encoded):
                return False
        return True

    def obeyed_by(self, text: str) -> list[object]:
        """List the rules that a text obeys."""
        encoded = codec.encode(text)
        found: list[object] = [is_valid for is_valid in self._for_text if is_valid(encoded)]
        if is_number(text):
            found += self._number_rules(text, encoded)
        elif _may_have_a_format(text):
            found += self._format_rules(text, encoded)
        if text in self._members:
            found += [enum for enum in self._enums if text in enum]
        return found

    def _number_rules(self, text: str, encoded: bytes) -> list[object]:
        if len(text) >= 100 or "e" in text.lower():
            return ["number"]
        unquoted = encoded[1:-1]
        return ["number", *[is_valid for is_valid in self._for_numbers if is_valid(unquoted)]]

    def _format_rules(self, text: str, encoded: bytes) -> list[object]:
        found: list[object] = [is_valid for is_valid in self._formats if is_valid(encoded)]
        if text[4:5] == "-" and _is_moment(text):
            found.append("moment")
        if _has_reserved_domain(text):
            found.append("reserved")
        return found


def text_of(value: Any) -> str:
    """Return a scalar as text, with one spelling for each number."""
    if isinstance(value, str):
        return value
    text = codec.encode(value).decode()
    return codec.number_by_value(text) if isinstance(value, float) else text


def _only(schema: dict[str, Any], keywords: tuple[str, ...]) -> dict[str, Any]:
    return {keyword: schema[keyword] for keyword in keywords if keyword in schema}


def _rules_for_text(field: Field) -> list[dict[str, Any]]:
    rules = []
    for schema in (*field.schemas, *field.keys.schemas):
        rules += [{"pattern": pattern} for pattern in schema.get("patternProperties", ())]
        if "pattern" in schema or schema.get("format") not in _FORMATS:
            rules.append(_only(schema, ("pattern", "format")))
    return rules


def _validators(rules: list[dict[str, Any]]) -> list[Validator]:
    distinct = {repr(rule): rule for rule in rules if rule.keys() != {"$schema"}}
    return [Schema(rule).is_valid for rule in distinct.values()]


def _is_moment(text: str) -> bool:
    """Also without an offset, which `date-time` requires."""
    try:
        return bool(datetime.fromisoformat(text))
    except ValueError:
        return False
