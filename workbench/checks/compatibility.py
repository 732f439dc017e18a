"""Whether all events of one version are valid under another, with a payload as proof when they are not."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

import jsonschema_rs
from jsonschema_rs.canonical import CanonicalizationError, Containment

from workbench.checks.shrinking import shrink
from workbench.json_values import codec
from workbench.json_values.paths import ABSENT, put
from workbench.schemas.keywords import subschemas
from workbench.schemas.sampling.inline import REPEATED, inline
from workbench.schemas.sampling.payloads import chosen_payloads, is_valid, varied_payloads
from workbench.schemas.sampling.samples import samples
from workbench.schemas.sampling.shapes import shape_of
from workbench.schemas.schema import Schema, later_formats


class Compatibility(NamedTuple):
    """Whether old events are valid under a new schema, and if not, why."""

    answer: Literal["compatible", "compatible if the name is new", "not compatible", "undecided"]
    proof: Any = None  # valid under the old schema, invalid under the new
    reason: str = ""
    # True if the proof uses a field that the old schema allows but does not declare, as no real event may do.
    needs_undeclared_field: bool = False


def compatibility(old: Schema, new: Schema) -> Compatibility:
    """Decide whether every payload that is valid under `old` is valid under `new`."""
    found: list[Compatibility] = []
    for payloads in _attempts(old, new):
        if payloads is None:
            return Compatibility("compatible")
        if refutation := _refute(old, new, payloads):
            found.append(refutation)
        if found and not found[-1].needs_undeclared_field:
            return found[-1]
    return max(
        found,
        key=lambda verdict: verdict.answer == "not compatible",
        default=Compatibility("undecided", reason="no proof was found either way"),
    )


def _attempts(old: Schema, new: Schema) -> Iterator[Iterable[Any] | None]:
    """Yield payloads that may refute, the cheapest first, or None once it is proved that none can."""
    yield chosen_payloads(old)
    yield varied_payloads(old)
    if pair := _canonical_pair(old, new):
        yield None if pair[1].covers(pair[0]) is Containment.YES else _difference(*pair)
    yield _with_new_fields(old, new)
    from workbench.schemas.sampling.strategies import random_payloads

    yield random_payloads(old, 50, 0)


def _refute(old: Schema, new: Schema, payloads: Iterable[Any]) -> Compatibility | None:
    """Return the verdict with a small proof, if one of the payloads is valid only under `old`."""

    def proves(payload: Any) -> bool:
        return not is_valid(new, payload) and is_valid(old, payload)

    def has_undeclared_field(payload: Any) -> bool:
        return any(shape_of(old).undeclared(payload))

    proofs = [payload for payload in payloads if proves(payload)]
    if not proofs:
        return None

    # A proof from declared fields alone says more, so it is worth a further look.
    candidates = (*proofs, *varied_payloads(old))
    declared = (payload for payload in candidates if proves(payload) and not has_undeclared_field(payload))
    proof = shrink(next(declared, proofs[0]), proves)
    violation = new.violation(codec.encode(proof))

    needs_undeclared_field = has_undeclared_field(proof)
    # Only an old event that already used the name of a new optional field, for something else, would break.
    uses_a_new_name = needs_undeclared_field and not any(shape_of(new).undeclared(proof))
    return Compatibility(
        "compatible if the name is new" if uses_a_new_name else "not compatible",
        proof,
        violation.rule if violation else "",
        needs_undeclared_field,
    )


def _canonical_pair(old: Schema, new: Schema) -> tuple[Any, Any] | None:
    """Return both schemas in a form that can be compared, or None.

    Only schemas of one draft can be compared. Inlining gives that, but cuts recursion short.
    """
    inlined = [inline(schema, keep=(REPEATED,)) for schema in (old, new)]
    recursive = any(REPEATED in node for _, node in subschemas(inlined))
    pairs = [(old, new)]
    if not recursive:
        pairs.append((Schema(inlined[0]), Schema(inlined[1])))

    for schemas in pairs:
        try:
            before, after = map(_canonical, schemas)
            after.covers(before)
        except (CanonicalizationError, ValueError):
            continue
        return before, after
    return None


def _canonical(schema: Schema) -> Any:
    formats = later_formats(schema.draft)
    return jsonschema_rs.canonicalize(
        schema.document, formats=formats, validate_formats=True, retriever=schema.retrieve, base_uri=schema.uri
    )


def _difference(old: Any, new: Any) -> list[Any]:
    try:
        return chosen_payloads(Schema(old.subtract(new).to_json_schema()))
    except (CanonicalizationError, ValueError):
        return []


def _with_new_fields(old: Schema, new: Schema) -> Iterator[Any]:
    """Yield old payloads that use the names of new fields. An open schema lets old events hold anything there."""
    done = set()
    for payload in chosen_payloads(old):
        for spot in shape_of(new).walk(payload):
            if spot.value is ABSENT and spot.field_path not in done:
                done.add(spot.field_path)
                yield from (put(payload, spot.path, value) for value in (None, "text", 7))
            elif isinstance(spot.value, dict) and len(spot.field.objects) > 1:  # it may now fit two of a `oneOf`
                others = (other for other in samples(spot.field) if isinstance(other, dict))
                yield from (put(payload, spot.path, other | spot.value) for other in others)
