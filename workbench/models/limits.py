"""The limits of a class that JSON Schema has no keyword for, such as a Decimal's digits.

A schema only records them, so that a change shows. The class itself judges each event when it is loaded.
"""

from collections.abc import Mapping
from datetime import timedelta
from decimal import Decimal, InvalidOperation
from typing import Any

from workbench.schemas.keywords import FORMATS, subschemas

LIMITS = "x-limits"
_UPPER = ("lt", "le", "max_digits", "decimal_places", "whole_digits", "max_length")
_LOWER = ("gt", "ge", "min_length")
_OTHERS = ("multiple_of", "allowed_schemes", "host_required", "version", "now_op", "tz_constraint", "ascii_only")
_NAMES = (*_UPPER, *_LOWER, *_OTHERS)
_ANY_TEXT = ("path", "password", "binary")  # formats under which all text loads


def record_limits(node: dict[str, Any], constraints: Mapping[str, Any]) -> None:
    """Record those of a library's constraints that are limits."""
    limits = {name: _as_json(constraints[name]) for name in _NAMES if _is_set(constraints.get(name))}
    if "max_digits" in limits and "decimal_places" in limits:
        limits["whole_digits"] = limits["max_digits"] - limits["decimal_places"]
    add_limits(node, limits)


def add_limits(node: dict[str, Any], limits: dict[str, Any]) -> None:
    """Add to the limits that a node has."""
    if limits:
        node[LIMITS] = node.get(LIMITS, {}) | limits


def record_unchecked_keywords(document: dict[str, Any]) -> None:
    """Record the keywords and formats that a library has made up, and that no validator checks."""
    for _, node in list(subschemas(document)):
        record_limits(node, {name: node.pop(name) for name in (*_UPPER, *_LOWER, "multiple_of") if name in node})
        format = node.get("format") or node.get("contentEncoding")
        if format and format not in FORMATS and format not in _ANY_TEXT:
            add_limits(node, {"format": format})


def _is_set(value: Any) -> bool:
    return value is not None and value is not False


def _as_json(value: Any) -> Any:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, int | float | str | list):
        return value
    return str(value)


def tightened(old: list[dict[str, Any]], new: list[dict[str, Any]]) -> str | None:
    """Name a limit of a field that refuses a value which its old limits allowed."""
    for limits in new:
        for name, value in limits.items():
            if not any(name in before and _allows_as_much(name, before[name], value) for before in old):
                return name
    return None


def _allows_as_much(name: str, old: Any, new: Any) -> bool:
    if name == "allowed_schemes":
        return set(old) <= set(new)
    if name in _UPPER:
        return _is_ordered(old, new)
    if name in _LOWER:
        return _is_ordered(new, old)
    return bool(old == new)


def _is_ordered(low: Any, high: Any) -> bool:
    try:
        return Decimal(str(low)) <= Decimal(str(high))
    except InvalidOperation:  # dates and times
        return str(low) <= str(high)
