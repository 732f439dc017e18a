"""Chosen values for a shape. Chance would reach a rare enum member or a bound only now and then; these always do."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from workbench.json_values import codec
from workbench.schemas.sampling.numbers import chosen_numbers, largest_numbers
from workbench.schemas.sampling.shapes import Form, Shape, all_of
from workbench.schemas.sampling.text import chosen_text, longest_text

UNDECLARED = "undeclared_field"  # the key that tries an open object
_ANYTHING: list[Any] = ["text", 7, None, True, 2.5, "", {"key": "text"}, [1, "text"]]


@lru_cache(maxsize=16384)
def samples(shape: Shape) -> list[Any]:
    """A few valid values that together show every sample of every field. The first is typical and has all fields.

    They share their parts, so they must be copied before they are changed.
    """
    if shape.document is True:
        return _ANYTHING
    found = [value for form in shape.forms for value in _candidates(shape, form)]
    for form in shape.forms:
        found += form.all("default")
        found += [example for listed in form.all("examples") if type(listed) is list for example in listed]
    return [value for value in distinct(found) if shape.accepts(value)]


@lru_cache(maxsize=16384)
def extremes(shape: Shape) -> list[Any]:
    """Return valid values that are too large to put into many payloads."""
    found: list[Any] = []
    for form in shape.forms:
        if form.type == "string":
            found += [longest_text(form, text) for text in samples(shape) if isinstance(text, str)][:1]
        elif form.type in ("integer", "number"):
            found += largest_numbers(form)
        elif form.type == "array":
            longest = form.most("maxItems", 12)
            if longest <= 1000:
                found.append(_array(form, longest, 0))
    return [value for value in found if shape.accepts(value)]


def distinct(values: Iterable[Any]) -> list[Any]:
    """Keep one value for each different JSON text."""
    return list({codec.encode(value): value for value in values}.values())


def _candidates(shape: Shape, form: Form) -> Iterable[Any]:
    if form.members is not None:
        return form.members
    match form.type:
        case "object":
            return _objects(shape, form)
        case "array":
            return _arrays(form)
        case "string":
            return chosen_text(form)
        case "integer" | "number":
            return chosen_numbers(form)
    return [True, False] if form.type == "boolean" else [None]


def _objects(shape: Shape, form: Form) -> Iterator[dict[str, Any]]:
    columns = {name: samples(field) for name, field in form.fields.items() if samples(field)}
    if not columns.keys() >= set(form.required):
        return
    columns |= {key: samples(form.field(key)) for key in map_keys(form) if samples(form.field(key))}

    def row(turn: int, stagger: int) -> dict[str, Any]:
        return {
            name: values[(turn + stagger * index) % len(values)] for index, (name, values) in enumerate(columns.items())
        }

    full = row(0, 0)
    yield _fitted(shape, form, full, 0)
    # Staggered, so that fields of one shape differ and a step that swaps them shows.
    for turn in range(max(map(len, columns.values()), default=0)):
        yield _fitted(shape, form, row(turn, 1), turn + 1)
    yield {name: full[name] for name in form.required}
    if not form.entries:
        yield {**_fitted(shape, form, full, 0), UNDECLARED: "text"}


def map_keys(form: Form) -> list[str]:
    """Return keys for an object that is a map, or that needs more keys than it declares."""
    lacking = form.least("minProperties") - len(form.fields)
    wanted = max(lacking, 2)
    patterns = list(form.entries)
    if not patterns and (lacking > 0 or not form.fields):
        patterns = [""]

    keys: list[Any] = []
    for pattern in patterns:
        names = all_of([{"type": "string"}, {"pattern": pattern} if pattern else True, *form.all("propertyNames")])
        plain = [f"key{number}" for number in range(wanted)]
        fitting = [key for key in plain + samples(names) if names.accepts(key) and key not in form.fields]
        keys += fitting[:wanted]
    return keys


def _fitted(shape: Shape, form: Form, row: dict[str, Any], turn: int) -> dict[str, Any]:
    """Keep as many fields as may be there together. Each turn prefers another."""
    if shape.accepts(row):
        return row
    kept = {name: row[name] for name in form.required}
    optional = [name for name in row if name not in kept]
    for index in range(len(optional)):
        name = optional[(turn + index) % len(optional)]
        if len(kept) < form.least("minProperties") or shape.accepts({**kept, name: row[name]}):
            kept[name] = row[name]
    return kept


def _arrays(form: Form) -> Iterator[list[Any]]:
    shortest = form.least("minItems")
    usual = min(max(shortest, len(form.prefix) or 2), form.most("maxItems", shortest + len(form.prefix) + 2))
    turns = max(len(samples(item)) for item in (*form.prefix, form.items))
    # An array without a prefix shows as many samples at once as it has items.
    stride = 1 if form.prefix else usual or turns + 1
    for turn in range(0, turns, stride):
        yield _array(form, usual, turn)
    yield _array(form, shortest, 0)
    yield _array(form, shortest + 1, 0)
    yield _array(form, usual + 1, 1)
    yield _array(form, 1, 0) * 2


def _array(form: Form, length: int, turn: int) -> list[Any]:
    shapes = list(form.prefix[:length])
    for wanted in form.all("contains"):
        shapes += [all_of([form.items.document, wanted])] * max(form.least("minContains"), 1)
    shapes += [form.items] * (length - len(shapes))

    items = []
    for index, shape in enumerate(shapes):
        if values := samples(shape):
            items.append(values[(turn + index) % len(values)])
    return items
