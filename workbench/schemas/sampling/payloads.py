"""The payloads of one schema. Each is checked by the schema's own validator before anyone sees it."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from workbench.json_values import codec
from workbench.json_values.paths import ABSENT, put
from workbench.schemas.fields import FieldPath, Spot
from workbench.schemas.sampling.samples import extremes, samples
from workbench.schemas.sampling.shapes import Shape, shape_of
from workbench.schemas.schema import Schema


def is_valid(schema: Schema, payload: Any) -> bool:
    """Tell whether a decoded payload is valid under a schema."""
    return schema.is_valid(codec.encode(payload))


@lru_cache(maxsize=256)
def chosen_payloads(schema: Schema) -> list[Any]:
    """Return a few payloads that together show every sample of every field. The first is typical."""
    return [payload for payload in samples(shape_of(schema)) if is_valid(schema, payload)]


@lru_cache(maxsize=64)
def varied_payloads(schema: Schema) -> list[Any]:
    """Return the chosen payloads with one field changed in each."""
    return [payload for _, payload in variants(schema, chosen_payloads(schema), at_least=0)]


def variants(
    schema: Schema, payloads: Sequence[Any], hints: Sequence[Any] = (), at_least: int = 600
) -> Iterator[tuple[int, Any]]:
    """Yield payloads with one field changed, so that no value hides behind another, each with its original's index.

    Every field first takes all its values once. Then, up to `at_least` variants, it takes them in further payloads.
    """
    shape = shape_of(schema)
    varied: set[FieldPath] = set()
    tried = 0
    for index, spot in _inner_spots(shape, payloads):
        if spot.field_path in varied:
            continue
        varied.add(spot.field_path)
        values = _accepted(spot, [*_replacements(spot), *hints, *extremes(spot.field)])
        tried += len(values)
        for changed in _valid_changes(schema, payloads[index], spot, values):
            yield index, changed

    for index, spot in _inner_spots(shape, payloads):
        if tried >= at_least:
            return
        values = _accepted(spot, _replacements(spot))
        tried += len(values)
        for changed in _valid_changes(schema, payloads[index], spot, values):
            yield index, changed


def _inner_spots(shape: Shape, payloads: Sequence[Any]) -> Iterator[tuple[int, Spot]]:
    """Yield each place inside the payloads, with its payload's index."""
    for index, payload in enumerate(payloads):
        for spot in shape.walk(payload):
            if spot.path:
                yield index, spot


def _replacements(spot: Spot) -> list[Any]:
    """List a field's scalar and empty samples. Then the field is left out, or is added if it was absent."""
    values = [sample for sample in samples(spot.field) if not sample or not isinstance(sample, dict | list)]
    if spot.value is ABSENT:
        return values + samples(spot.field)[:1]
    return [*values, ABSENT]


def _accepted(spot: Spot, values: list[Any]) -> list[Any]:
    return [value for value in values if value is ABSENT or spot.field.accepts(value)]


def _valid_changes(schema: Schema, payload: Any, spot: Spot, values: list[Any]) -> Iterator[Any]:
    for value in values:
        changed = put(payload, spot.path, value)
        if is_valid(schema, changed):
            yield changed
