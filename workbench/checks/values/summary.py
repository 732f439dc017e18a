"""A lineage as a line of text for each output field, such as `cents = price x 100`."""

from fractions import Fraction
from typing import Any

from workbench.checks.values.leaves import PayloadField, is_empty
from workbench.checks.values.lineage import Flow, Lineage
from workbench.checks.values.quantities import quantity
from workbench.checks.values.relations import COPY, Linear, Members, Text, literal
from workbench.schemas.sampling.samples import UNDECLARED

_MEMBERS_SHOWN = 20


def origins(lineage: Lineage) -> dict[str, str]:
    """Say where each output field comes from."""
    fields = [field for field in lineage.targets if UNDECLARED not in field.path]
    # A null, or an empty list, may stand where other events have fields.
    holders = {PayloadField(field.payload, field.path[:end]) for field in fields for end in range(len(field.path))}
    return {str(field): _origin(lineage, field) for field in fields if field not in holders}


def _origin(lineage: Lineage, field: PayloadField) -> str:
    target = lineage.targets[field]
    if lineage.is_constant(field):
        return literal(*target.values.values())
    links = {it: [link for link in lineage.sources[it].links if link.target == field] for it in target.sources}
    carriers = [it for it in links if any(not isinstance(link.relation, Members) for link in links[it])]
    carriers = carriers or [it for it in links if links[it] and len(links) == 1]
    if len(carriers) != 1 or any(
        isinstance(link.relation, Text) and link.relation.how == "part" for link in links[carriers[0]]
    ):
        return _computed(lineage, field)
    (source,) = carriers
    text = " or ".join(dict.fromkeys(_formula(source, link) for link in links[source]))
    others = [str(it) for it in links if it != source]
    if not others and not all(map(_always_holds, links[source])):
        text += ", for some values"
    if source in target.fills:
        fill = target.fills[source]
        is_constant = not fill or fill in (*lineage.constants, *target.shape.defaults, True)
        text += f", or {literal(fill) if is_constant else 'another value'} if absent"
    return f"{text}, depending on {', '.join(others)}" if others else text


def _always_holds(link: Flow) -> bool:
    pairs = [tuple(it.casefold() if isinstance(it, str) else it for it in pair) for pair in link.pairs]
    return not link.partial and all(
        link.relation.holds(*it) for it in (pairs if isinstance(link.relation, Text) else link.pairs)
    )


def _formula(source: PayloadField, link: Flow) -> str:
    relation, (value, output) = link.relation, link.pairs[0]
    if isinstance(relation, Members):
        pairs = [f"{_bare(given)} -> {_bare(gave)}" for given, gave in relation.pairs]
        return f"{source}: {', '.join(pairs[:_MEMBERS_SHOWN])}{', ...' * (len(pairs) > _MEMBERS_SHOWN)}"
    if isinstance(relation, Linear):
        text = (
            f"{source} in seconds"
            if relation.times[0] and (relation.factor != 1 or not relation.times[1])
            else str(source)
        )
        text += _factor(relation.factor)
        text += (
            f" {'+' if relation.offset > 0 else '-'} {_number(abs(relation.offset))}{' s' * relation.times[1]}"
            if relation.offset
            else ""
        )
        rounded = any((found := relation.error(*pair)) and 0 < found[1] < 1 for pair in link.pairs)
        forms = ["text" if isinstance(it, str) else "a number" for it in (value, output)]
        forms = [
            f"a {read.reading}" if (read := quantity(it)) and read.reading != "number" else form
            for it, form in zip((value, output), forms, strict=True)
        ]
        text += f", as {forms[1]}" if forms[0] != forms[1] and relation.times != (True, False) else ""
        return text + ", rounded" * (rounded and relation.exact)
    texts = [
        (given, gave)
        for given, gave in link.pairs
        if isinstance(given, str) and isinstance(gave, str) and given != gave
    ]
    if relation == COPY:
        cases = (("lower", str.lower), ("upper", str.upper), ("title", str.title))
        case = next((name for name, change in cases if texts and all(COPY.holds(change(a), b) for a, b in texts)), None)
        return f"{source} in {case} case" if case and any(not COPY.holds(*it) for it in texts) else str(source)
    before, within, after = str(output).partition(str(value))
    parts = [before and literal(before), str(source), after and literal(after)]
    return " + ".join(filter(None, parts)) if within else f"text with {source}"


def _computed(lineage: Lineage, field: PayloadField) -> str:
    """Name the sources, with an example in which each has a value of its own."""
    sources = list(lineage.targets[field].sources)
    text = f"from {', '.join(map(str, sources)) or 'no single value'}"
    hops = (
        [*lineage.hops, *(lineage.hop(*it) for it in lineage.tried[:300] if not it[1].faults)]
        if 0 < len(sources) < 4
        else []
    )
    examples = [
        (given, [it.value for it in hop.outputs.get(field, ())])
        for hop in hops
        if (given := [it.value for source in sources for it in hop.inputs.get(source, ())])
        and len(given) >= len(sources)
    ]
    telling = [
        (given, gave)
        for given, gave in examples
        if gave and len({*map(literal, given), literal(gave[0])}) > len(given) and all(given) and not is_empty(gave[0])
    ]
    for given, gave in telling[:1]:
        text += f", as in {', '.join(map(literal, given))} -> {', '.join(map(literal, gave))}"
    return text


def _factor(factor: Fraction) -> str:
    if factor == 1:
        return ""
    return f" / {_number(1 / factor)}" if abs(factor.numerator) == 1 < factor.denominator else f" x {_number(factor)}"


def _number(number: Fraction) -> str:
    return str(number) if number.denominator == 1 else f"{float(number):.9g}"


def _bare(value: Any) -> str:
    return value if isinstance(value, str) and value.isidentifier() else literal(value)
