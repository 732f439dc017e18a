"""A lineage as a line of text for each output field, for a person to review.

A field is described in one of three ways:

- as a constant: `"EUR"`
- by a formula, if one source carries its value: `price x 100, rounded, or 0 if absent`
- by its sources and an example: `from first, last, as in "Ada", "King" -> "King, Ada"`
"""

from fractions import Fraction
from typing import Any

from workbench.checks.values.leaves import PayloadField, is_empty
from workbench.checks.values.lineage import Flow, HopValues, Lineage
from workbench.checks.values.quantities import quantity
from workbench.checks.values.relations import COPY, PART, Linear, Members, Pairs, Text, literal
from workbench.schemas.sampling.samples import UNDECLARED

_MEMBERS_SHOWN = 20
_MOST_SOURCES_IN_EXAMPLE = 3
_INPUTS_SEARCHED = 300  # for an example, beyond the chosen inputs
_LETTER_CASES = {"lower": str.lower, "upper": str.upper, "title": str.title}

_LinksBySource = dict[PayloadField, list[Flow]]


def origins(lineage: Lineage) -> dict[str, str]:
    """Say where each output field comes from."""
    fields = [field for field in lineage.targets if UNDECLARED not in field.path]
    # A null or an empty list is a leaf too, but where other events have fields inside it, those are described instead.
    parents = {PayloadField(field.payload, field.path[:end]) for field in fields for end in range(len(field.path))}
    return {str(field): _origin(lineage, field) for field in fields if field not in parents}


def _origin(lineage: Lineage, field: PayloadField) -> str:
    target = lineage.targets[field]
    if lineage.is_constant(field):
        return literal(*target.values.values())

    links = {source: lineage.sources[source].links_to(field) for source in target.sources}
    carriers = _carriers(links)
    if len(carriers) == 1 and all(link.relation != PART for link in links[carriers[0]]):
        return _by_formula(lineage, field, carriers[0], links[carriers[0]])
    return _by_example(lineage, field)


def _carriers(links: _LinksBySource) -> list[PayloadField]:
    """Return the sources whose values reach a field. Beside other sources, an enum only chooses a branch."""
    if len(links) == 1:
        return [source for source in links if links[source]]
    return [source for source in links if any(not isinstance(link.relation, Members) for link in links[source])]


def _by_formula(lineage: Lineage, field: PayloadField, source: PayloadField, links: list[Flow]) -> str:
    """Describe a field that has the value of one source, and say when it has not."""
    target = lineage.targets[field]
    formulas = dict.fromkeys(_formula(source, link) for link in links)
    other_sources = [str(other) for other in target.sources if other != source]

    clauses = [" or ".join(formulas)]
    if not other_sources and not all(map(_always_holds, links)):
        clauses.append("for some values")
    if source in target.fills:
        fill = target.fills[source]
        is_constant = not fill or fill in (*lineage.constants, *target.shape.defaults, True)
        clauses.append(f"or {literal(fill) if is_constant else 'another value'} if absent")
    if other_sources:
        clauses.append(f"depending on {', '.join(other_sources)}")
    return ", ".join(clauses)


def _always_holds(link: Flow) -> bool:
    """Tell whether a link explains every value that was tried. The formula names a change of letter case."""
    if link.partial:
        return False
    pairs = link.pairs
    if isinstance(link.relation, Text):
        pairs = [(_casefolded(value), _casefolded(output)) for value, output in pairs]
    return all(link.relation.holds(value, output) for value, output in pairs)


def _casefolded(value: Any) -> Any:
    return value.casefold() if isinstance(value, str) else value


def _formula(source: PayloadField, link: Flow) -> str:
    relation = link.relation
    if isinstance(relation, Members):
        return _members_formula(source, relation)
    if isinstance(relation, Linear):
        return _linear_formula(source, relation, link.pairs)
    if relation == COPY:
        return _copy_formula(source, link.pairs)
    return _embedding_formula(source, link.pairs)


def _members_formula(source: PayloadField, relation: Members) -> str:
    """Return a text such as `status: S -> paid, P -> open`."""
    entries = [f"{_member(value)} -> {_member(output)}" for value, output in relation.pairs]
    if len(entries) > _MEMBERS_SHOWN:
        entries = [*entries[:_MEMBERS_SHOWN], "..."]
    return f"{source}: {', '.join(entries)}"


def _member(value: Any) -> str:
    return value if isinstance(value, str) and value.isidentifier() else literal(value)


def _linear_formula(source: PayloadField, relation: Linear, pairs: Pairs) -> str:
    """Return a text such as `price x 100, as text, rounded`."""
    from_time, to_time = relation.times
    is_time_to_number = from_time and not to_time

    text = str(source)
    if is_time_to_number or (from_time and relation.factor != 1):
        text += " in seconds"
    text += _factor(relation.factor) + _offset(relation.offset, in_seconds=to_time)

    value, output = pairs[0]
    if _type_name(value) != _type_name(output) and not is_time_to_number:
        text += f", as {_type_name(output)}"
    if relation.exact and any(_is_rounded(relation, *pair) for pair in pairs):
        text += ", rounded"
    return text


def _factor(factor: Fraction) -> str:
    if factor == 1:
        return ""
    if abs(factor.numerator) == 1 and factor.denominator > 1:
        return f" / {_number(1 / factor)}"
    return f" x {_number(factor)}"


def _offset(offset: Fraction, in_seconds: bool) -> str:
    if not offset:
        return ""
    sign = "+" if offset > 0 else "-"
    unit = " s" if in_seconds else ""
    return f" {sign} {_number(abs(offset))}{unit}"


def _number(number: Fraction) -> str:
    return str(number) if number.denominator == 1 else f"{float(number):.9g}"


def _type_name(value: Any) -> str:
    read = quantity(value)
    if read and read.reading != "number":
        return f"a {read.reading}"
    return "text" if isinstance(value, str) else "a number"


def _is_rounded(relation: Linear, value: Any, output: Any) -> bool:
    measured = relation.error(value, output)
    if measured is None:
        return False
    _, error = measured
    return 0 < error < 1


def _copy_formula(source: PayloadField, pairs: Pairs) -> str:
    """Return a text such as `name`, or `name in lower case`."""
    texts = [(value, output) for value, output in pairs if isinstance(value, str) and isinstance(output, str)]
    changed = [(value, output) for value, output in texts if value != output]
    if all(COPY.holds(*pair) for pair in changed):
        return str(source)

    for name, convert in _LETTER_CASES.items():
        if all(COPY.holds(convert(value), output) for value, output in changed):
            return f"{source} in {name} case"
    return str(source)


def _embedding_formula(source: PayloadField, pairs: Pairs) -> str:
    """Return a text such as `"user-" + id`."""
    value, output = pairs[0]
    prefix, found, suffix = str(output).partition(str(value))
    if not found:
        return f"text with {source}"

    text = str(source)
    if prefix:
        text = f"{literal(prefix)} + {text}"
    if suffix:
        text = f"{text} + {literal(suffix)}"
    return text


def _by_example(lineage: Lineage, field: PayloadField) -> str:
    """Describe a field that no formula explains: name its sources, and show one example."""
    sources = list(lineage.targets[field].sources)
    if not sources:
        return "from no single value"
    text = f"from {', '.join(map(str, sources))}"
    if len(sources) > _MOST_SOURCES_IN_EXAMPLE:
        return text

    for hop in _example_hops(lineage):
        values = [leaf.value for source in sources for leaf in hop.inputs.get(source, ())]
        outputs = hop.output_values(field)
        if len(values) >= len(sources) and _is_clear_example(values, outputs):
            return f"{text}, as in {_listed(values)} -> {_listed(outputs)}"
    return text


def _example_hops(lineage: Lineage) -> list[HopValues]:
    tried = lineage.tried[:_INPUTS_SEARCHED]
    return lineage.hops + [lineage.hop(case, outcome) for case, outcome in tried if not outcome.faults]


def _is_clear_example(values: list[Any], outputs: list[Any]) -> bool:
    """Tell whether the values and the first output are all different, and none is empty."""
    if not outputs or is_empty(outputs[0]) or not all(values):
        return False
    return len({*map(literal, values), literal(outputs[0])}) > len(values)


def _listed(values: list[Any]) -> str:
    return ", ".join(map(literal, values))
