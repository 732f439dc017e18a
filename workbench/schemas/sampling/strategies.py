"""Random values for a shape. Only this module, `drawing` and `regex_text` need Hypothesis, which is slow to import."""

import base64
import math
import string
from datetime import UTC, datetime, timedelta, timezone
from fractions import Fraction
from functools import lru_cache
from typing import Any

from hypothesis import strategies as st

from workbench.schemas.sampling.drawing import draw
from workbench.schemas.sampling.numbers import as_json_number, range_of
from workbench.schemas.sampling.payloads import is_valid
from workbench.schemas.sampling.regex_text import ALPHABET, from_pattern
from workbench.schemas.sampling.samples import distinct, map_keys, samples
from workbench.schemas.sampling.shapes import Form, Shape, shape_of
from workbench.schemas.sampling.text import format_of
from workbench.schemas.schema import Schema

_WORDS = st.text(string.ascii_lowercase + string.digits, min_size=1, max_size=8)
_ZONES = st.sampled_from([UTC, *(timezone(timedelta(hours=hours)) for hours in (1, -8, 5.75))])
_INSTANTS = st.builds(datetime.fromtimestamp, st.integers(86_400, 4_000_000_000), _ZONES)
_RANDOM: dict[str, st.SearchStrategy[str]] = {
    "date-time": _INSTANTS.map(datetime.isoformat),
    "date": _INSTANTS.map(lambda instant: instant.date().isoformat()),
    "time": _INSTANTS.map(lambda instant: instant.timetz().isoformat()),
    "email": st.builds("{}@{}.example".format, _WORDS, _WORDS),
    "hostname": _WORDS.map("{}.example".format),
    "ipv4": st.ip_addresses(v=4).map(str),
    "ipv6": st.ip_addresses(v=6).map(str),
    "uri": st.builds("https://{}.example/{}".format, _WORDS, _WORDS),
    "uuid": st.uuids(version=4).map(str),
    "base64": st.binary(max_size=12).map(lambda raw: base64.b64encode(raw).decode()),
}
_SPREAD = 10**9  # of random numbers: beyond it, correct code fails for reasons that no real event gives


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
            return _objects(form)
        case "array":
            return _arrays(form)
        case "string":
            return _texts(form)
        case "integer" | "number":
            return _numbers(form)
    return st.booleans() if form.type == "boolean" else st.none()


def _objects(form: Form) -> st.SearchStrategy[dict[str, Any]]:
    fields = {name: _strategy(form.field(name)) for name in (*form.fields, *map_keys(form))}
    required = {name: fields.pop(name) for name in form.required}
    optional = {name: strategy for name, strategy in fields.items() if not strategy.is_empty}
    return st.fixed_dictionaries(required, optional=optional)


def _arrays(form: Form) -> st.SearchStrategy[list[Any]]:
    shortest = max(form.least("minItems") - len(form.prefix), 0)
    items = _strategy(form.items)
    if shortest > 50 or (shortest and items.is_empty):
        return st.nothing()
    rest = st.just([]) if items.is_empty else st.lists(items, min_size=shortest, max_size=shortest + 3)
    return st.builds(lambda first, rest: [*first, *rest], st.tuples(*map(_strategy, form.prefix)), rest)


def _numbers(form: Form) -> st.SearchStrategy[int | float]:
    """Return a strategy for numbers within a form's bounds."""
    low, high, unit = range_of(form)
    low = min(high or Fraction(), Fraction()) - _SPREAD if low is None else low
    high = max(low, Fraction()) + _SPREAD if high is None else high

    def multiples(step: Fraction) -> st.SearchStrategy[int | float]:
        first = math.ceil(low / step)
        last = math.floor(high / step)
        if first > last:
            return st.nothing()
        return st.integers(first, last).map(lambda count: as_json_number(count * step))

    return multiples(unit) if unit else multiples(Fraction(1, 100)) | multiples(Fraction(1, 10**6))


def _texts(form: Form) -> st.SearchStrategy[str]:
    """Return a strategy for texts of a form's format, pattern or length."""
    if name := format_of(form):
        return _RANDOM.get(name, st.nothing())
    if patterns := form.all("pattern"):
        return from_pattern(patterns[0])
    shortest = form.least("minLength")
    longest = form.most("maxLength", shortest + 20)
    if shortest > min(longest, 200):
        return st.nothing()
    return st.text(ALPHABET, min_size=shortest, max_size=min(longest, shortest + 20))
