"""Many stored hops of one step, with the values of each field side by side."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

from workbench.checks.runner import Case, CaseOutcome
from workbench.checks.values.leaves import ANYTHING, PayloadField, Site, is_empty
from workbench.checks.values.lineage import HopValues, Lineage, new_in
from workbench.json_values import codec
from workbench.json_values.codec import FORGOTTEN_JSON
from workbench.json_values.columns import ValueColumn
from workbench.schemas.fields import ENTRY
from workbench.schemas.sampling.shapes import shape_of
from workbench.upcasting.hops import Hop

_SCALARS = {str, int, float, bool, codec.Number}


class FieldValues:
    """All that stands in one field, be it a list, an object or ABSENT. The owners are the numbers of the hops."""

    def __init__(self, site: Site, column: ValueColumn) -> None:
        self.site = site
        self.column = column
        self.types = set(map(type, column.values))

    def equals(self, other: "FieldValues | None") -> bool:
        """Tell whether each hop has the same values in another field."""
        return other is self or (other is not None and self.types == other.types and self.column == other.column)

    def of_type(self, wanted: type) -> ValueColumn:
        """Return the values of one type."""
        if self.types == {wanted}:
            return self.column
        return self.column.where(type(value) is wanted for value in self.column.values)

    @property
    def count(self) -> int:
        """The number of scalars, without null."""
        if self.types <= _SCALARS:
            return len(self.column.values)
        return sum(type(value) in _SCALARS for value in self.column.values) if self.types & _SCALARS else 0

    @cached_property
    def filled(self) -> ValueColumn:
        """The values that say something."""
        values = self.column.values
        if self.types.isdisjoint(_SCALARS):
            return ValueColumn([], [])
        if self.types <= _SCALARS - {str}:
            return self.column
        if self.types == {str} and all(map(str.strip, values)) and FORGOTTEN_JSON not in values:
            return self.column
        return self.column.where(not is_empty(value) for value in values)


Fields = dict[PayloadField, FieldValues]


class Payloads(NamedTuple):
    """The decoded inputs and outputs of some hops. A float may be rounded."""

    given: list[list[Any]]  # for each source of the step
    made: list[Any]
    text_given: bytes  # all of `given`, to be searched
    left_out: frozenset[str] = frozenset()  # top-level fields that the step only passes on

    @classmethod
    def of(cls, hops: Sequence[Hop], previous: "Batch | None" = None) -> "Payloads":
        """Decode whole payloads. Reuse the outputs of `previous`, where they are exactly the inputs of these hops."""
        texts_by_source = [list(texts) for texts in zip(*(hop.given for hop in hops), strict=True)]
        if previous and not previous.payloads.left_out and texts_by_source == [_texts_made(previous.hops)]:
            given = [previous.payloads.made]
        else:
            given = [codec.decode_all_quickly(texts) for texts in texts_by_source]
        made = codec.decode_all_quickly(_texts_made(hops))
        return cls(given, made, b"".join(chain.from_iterable(texts_by_source)))


def _texts_made(hops: Sequence[Hop]) -> list[bytes]:
    return [text for hop in hops for _, text in hop.parts]


class Batch:
    """Some hops of a step."""

    def __init__(self, lineage: Lineage, hops: Sequence[Hop], payloads: Payloads | None = None) -> None:
        self.lineage = lineage
        self.hops = hops
        self.owners = list(range(len(hops)))
        self.payloads = payloads or Payloads.of(hops)
        self._changed: dict[str, set[int]] = {}
        self.inputs: Fields = {}
        for slot, given in enumerate(self.payloads.given):
            site = Site((), lineage.shapes[slot])
            self.inputs.update(_fields(lineage.label_of(slot), site, ValueColumn(given, self.owners), {}))
        self.outputs: Fields = dict(chain(self._in_payloads(), self._in_metadata()))

    def whole_inputs(self) -> list[list[Any]]:
        """Return the payloads of each source, with any fields that were left out."""
        if self.payloads.left_out:
            return [codec.decode_all_quickly([hop.given[0] for hop in self.hops])]
        return self.payloads.given

    def hop(self, owner: int) -> HopValues:
        """Take one hop apart, for the rules."""
        stored = self.hops[owner]
        return self.lineage.hop(Case.of(stored), CaseOutcome.of(stored))

    def filled_outputs(self, field: PayloadField) -> ValueColumn:
        """Return the values of an output field that say something."""
        return self.outputs[field].filled if field in self.outputs else ValueColumn([], [])

    def count_changed(self, field: PayloadField, found: FieldValues) -> int:
        """Count a field's scalars, but not in the hops where an upcast passes the top-level field around it on."""
        count = found.count
        is_named = field.path and field.path[0] in self.lineage.shapes[0].fields
        if not (count and is_named and self.lineage.step.action == "upcast") or field.payload:
            return count
        changed = self._changed_owners(field.path[0])
        if len(changed) == len(self.hops):
            return count
        return FieldValues(found.site, found.column.where(owner in changed for owner in found.column.owners)).count

    def _changed_owners(self, name: str) -> set[int]:
        """Return the hops in which a top-level field does not come out as it went in."""
        if name not in self._changed:
            field = PayloadField("", (name,))
            given = _by_owner(self.inputs.get(field))
            made = _by_owner(self.outputs.get(field))
            self._changed[name] = {owner for owner in self.owners if given.get(owner) != made.get(owner)}
        return self._changed[name]

    def _in_payloads(self) -> Iterator[tuple[PayloadField, FieldValues]]:
        step = self.lineage.step
        sites = {kind: Site((), shape_of(self.lineage.check.project.catalog[kind])) for kind in step.targets}
        if step.action != "split":
            yield from _fields("", sites[step.targets[0]], ValueColumn(self.payloads.made, self.owners), self.inputs)
            return
        owners = [owner for owner, hop in enumerate(self.hops) for _ in hop.parts]
        kinds = [kind for hop in self.hops for kind, _ in hop.parts]
        for kind, parts in ValueColumn(self.payloads.made, owners).grouped(kinds).items():
            yield from _fields(str(kind), sites[kind], parts, {})

    def _in_metadata(self) -> Iterator[tuple[PayloadField, FieldValues]]:
        if not self.lineage.step.takes_context:
            return
        owners = [owner for owner, hop in enumerate(self.hops) if hop.metadata != hop.row.metadata]
        written = [new_in(self.hops[owner].metadata or b"{}", self.hops[owner].row.metadata) for owner in owners]
        yield from _fields("metadata", Site((), ANYTHING), ValueColumn(written, owners), {})


def _by_owner(found: FieldValues | None) -> dict[int, Any]:
    """Return the value of each hop in a field that lies in no list."""
    return dict(zip(found.column.owners, found.column.values, strict=True)) if found else {}


def _fields(label: str, site: Site, column: ValueColumn, known: Fields) -> Iterator[tuple[PayloadField, FieldValues]]:
    """Yield a field, and every field inside it. Most of an output is as in the input, whose fields are `known`."""
    if not column.values:
        return
    field = PayloadField(label, site.path)
    found = FieldValues(site, column)
    if found.equals(known.get(field)) and known[field].site.shape.document == site.shape.document:
        yield from ((inner, values) for inner, values in known.items() if inner.lies_in(field))
        return
    yield field, found
    if list in found.types:
        yield from _fields(label, site.inside(0), found.of_type(list).items(), known)
    if dict in found.types:
        for inner_site, inner in _in_objects(site, found.of_type(dict)):
            yield from _fields(label, inner_site, inner, known)


def _in_objects(site: Site, objects: ValueColumn) -> Iterator[tuple[Site, ValueColumn]]:
    # The objects' own strings come first, since a dict finds those without comparing their letters.
    names = set[str]().union(*objects.values, site.shape.fields)
    sites = {key: site.inside(key) for key in sorted(names)}
    entries = {key: inner for key, inner in sites.items() if inner.path[-1] == ENTRY}
    for key in sites:
        if key not in entries:
            yield sites[key], objects.at(key)
    if entries:
        inner = next(iter(entries.values()))
        keys = objects.items()
        values = ValueColumn(list(chain.from_iterable(map(dict.values, objects.values))), keys.owners)
        is_entry = [key in entries for key in keys.values]
        yield inner.of_keys, keys.where(is_entry)
        yield inner, values.where(is_entry)
