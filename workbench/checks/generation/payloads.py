"""The payloads of one schema. Each is checked by the schema's own validator before anyone sees it."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from hypothesis import strategies as st

from workbench.checks.generation.drawing import draw
from workbench.checks.generation.numbers import random_numbers
from workbench.checks.generation.samples import distinct, extremes, map_keys, samples
from workbench.checks.generation.text import random_text
from workbench.checks.shapes import Form, Shape, shape_of
from workbench.json_values import codec
from workbench.json_values.paths import ABSENT, put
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


@lru_cache(maxsize=64)
def random_payloads(schema: Schema, count: int, seed: int) -> list[Any]:
    """Draw up to `count` different valid payloads."""
    return distinct(draw(payload_strategy(schema), count, seed))


def payload_strategy(schema: Schema) -> st.SearchStrategy[Any]:
    """Return a Hypothesis strategy for valid payloads."""
    return _strategy(shape_of(schema)).filter(lambda payload: is_valid(schema, payload))


@lru_cache(maxsize=16384)
def _strategy(shape: Shape) -> st.SearchStrategy[Any]:
    chosen = samples(shape)
    if not chosen:
        # Nothing chosen fits, so chance is all there is.
        return st.one_of([_random(form) for form in shape.forms]).filter(shape.accepts)
    random = st.one_of([_random(form) for form in shape.forms if shape.document is not True])
    if random.is_empty:
        return st.sampled_from(chosen)
    if not isinstance(chosen[0], dict | list):
        random |= st.sampled_from(chosen)
    # A filter at each level of a deep schema would throw away nearly everything.
    return random.map(lambda value: value if shape.accepts(value) else chosen[len(repr(value)) % len(chosen)])


def _random(form: Form) -> st.SearchStrategy[Any]:
    if form.members is not None:
        return st.sampled_from(form.members) if form.members else st.nothing()
    match form.type:
        case "object":
            fields = {name: _strategy(form.field(name)) for name in (*form.fields, *map_keys(form))}
            required = {name: fields.pop(name) for name in form.required}
            optional = {name: it for name, it in fields.items() if not it.is_empty}
            return st.fixed_dictionaries(required, optional=optional)
        case "array":
            shortest = max(form.least("minItems") - len(form.prefix), 0)
            items = _strategy(form.items)
            if shortest > 50 or (shortest and items.is_empty):
                return st.nothing()
            rest = st.just([]) if items.is_empty else st.lists(items, min_size=shortest, max_size=shortest + 3)
            return st.builds(lambda first, rest: [*first, *rest], st.tuples(*map(_strategy, form.prefix)), rest)
        case "string":
            return random_text(form)
        case "integer" | "number":
            return random_numbers(form)
    return st.booleans() if form.type == "boolean" else st.none()
