"""The payloads of one schema. Each is checked by the schema's own validator before anyone sees it."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from workbench.json_values import codec
from workbench.json_values.paths import ABSENT, put
from workbench.schemas.sampling.samples import extremes, samples
from workbench.schemas.sampling.shapes import shape_of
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
    """Payloads with one field changed, so that no value hides behind another, each with its original's index.

    Every field takes all its values once. Then, up to `at_least` variants, it takes them in further company.
    """
    shape, done, count = shape_of(schema), set(), 0
    for again in (False, True):
        for index, payload in enumerate(payloads):
            for spot in shape.walk(payload):
                if again and count >= at_least:
                    return
                if not spot.path or (spot.field_path in done and not again):
                    continue
                done.add(spot.field_path)
                values = [each for each in samples(spot.field) if not each or not isinstance(each, dict | list)]
                values += samples(spot.field)[:1] if spot.value is ABSENT else [ABSENT]
                for value in values if again else (*values, *hints, *extremes(spot.field)):
                    if value is ABSENT or spot.field.accepts(value):
                        count += 1
                        if is_valid(schema, changed := put(payload, spot.path, value)):
                            yield index, changed
