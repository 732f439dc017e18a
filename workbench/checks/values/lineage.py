"""Learning where each field of a step's output comes from, by changing one input value at a time.

The step's code is not analysed. It is run, and these words describe what is learnt:

- A *hop* is one input with the output that the step made of it. A *leaf* is a single value in either.
- A *source* is an input field, and a *target* is an output field.
- A *sweep* runs a hop again and again with other values in one leaf. Each target that changes depends on that source.
- A *link* (`Flow`) leads from a source to a target, by a relation that fits the sweep: `cents` is `price` times 100.
  A source has several links if it reaches several targets, or if the step has branches.
- A source is *finite* if all of its values can be listed, as for an enum or a boolean. These are its *members*.
- The step's *constants* are the texts and numbers that are written in its code.

A lineage is first learnt from generated inputs. A copy of it then goes on to learn from stored events.
"""

import re
import string
from collections import Counter
from collections.abc import Iterable, Iterator
from copy import copy
from itertools import chain, cycle, islice
from typing import Any, NamedTuple, TypeVar

import msgspec

from workbench.checks.hints import constants
from workbench.checks.runner import ENVELOPE, Case, CaseOutcome, Slot
from workbench.checks.step_check import Results, StepCheck
from workbench.checks.values.alternatives import alternatives, members
from workbench.checks.values.leaves import ANYTHING, Leaf, PayloadField, by_field, filled, is_empty, leaves
from workbench.checks.values.names import is_stamp, names_a_version
from workbench.checks.values.relations import COPY, Linear, Members, Pairs, Relation, fit, literal
from workbench.events import Kind
from workbench.json_values import codec
from workbench.json_values.paths import ABSENT, Path
from workbench.schemas.sampling.shapes import Shape, all_of, shape_of

MAX_SWEEPS = 8  # for each field
MAX_FIELDS = 2000  # that generated inputs are swept for
_USUAL_SWEEPS = 2  # for a field in which no link is found
_LIST_LIMITS = range(12, 501)  # constants of this size may be limits on a list's length
_CHARACTER_CLASSES = str.maketrans(dict.fromkeys(string.digits, "9") | dict.fromkeys(string.ascii_letters, "a"))
_REPEATED_CHARACTER = re.compile(r"(.)\1+")
_ENVELOPE = all_of(
    [
        {
            "properties": {
                "recorded_at": {"type": "string", "format": "date-time"},
                "stream_id": {"type": "string"},
                "metadata": {},
            }
        }
    ]
)


class Flow(NamedTuple):
    """A link: one way in which an input field reaches an output field."""

    target: PayloadField
    relation: Relation
    pairs: Pairs  # that the relation was fitted to
    partial: bool = False  # some values gave no output
    labels: frozenset[str] = frozenset()  # the constants beside the output, as `home` in {"type": "home"}

    @property
    def keeps_values(self) -> bool:
        """Whether each value arrives whole: as it is, or only scaled."""
        return self.relation == COPY or isinstance(self.relation, Linear)


class InputField(msgspec.Struct):
    """What is known of a source."""

    links: list[Flow] = []
    finite: bool = False
    sweeps: int = 0
    varies: bool = False  # whether any other value could be tried
    used: bool = False  # whether another value has changed the output
    collapsed: list[list[Any]] = []  # groups of members that gave one output
    kinds: list[tuple[Any, frozenset[Kind]]] = []  # for a split: the kinds that each member led to
    forms: set[str] = set()  # the `form_of` each stored value from which a sweep began

    @property
    def is_carried(self) -> bool:
        """Whether a link says what becomes of any value, and not just of a few that the step's code names."""
        return any(self.finite or not isinstance(link.relation, Members) for link in self.links)

    def links_to(self, target: PayloadField) -> list[Flow]:
        """Return the links that lead to one target."""
        return [link for link in self.links if link.target == target]


class OutputField(msgspec.Struct):
    """What is known of a target."""

    shape: Shape
    sources: dict[PayloadField, None] = {}  # the input fields that change its value, as an ordered set
    values: dict[str, Any] = {}  # the first two different values that were seen, by their `repr`
    fills: dict[PayloadField, Any] = {}  # its value when a source is absent
    from_defaults: dict[PayloadField, Any] = {}  # its value when a source has its schema's default
    conditional: bool = False  # whether it lacks its usual value for at least half of some source's values


KnownField = TypeVar("KnownField", InputField, OutputField)


class HopValues(NamedTuple):
    """A case and its outcome, with their leaves by field."""

    case: Case
    outcome: CaseOutcome
    inputs: dict[PayloadField, list[Leaf]]
    outputs: dict[PayloadField, list[Leaf]]

    def output_leaves(self) -> Iterator[Leaf]:
        """Yield the leaves of all output fields."""
        return chain.from_iterable(self.outputs.values())

    def output_values(self, field: PayloadField) -> list[Any]:
        """Return the values of one output field."""
        return [leaf.value for leaf in self.outputs.get(field, ())]


_SweepResults = list[tuple[Any, CaseOutcome]]  # each value that a leaf was given, with its outcome


class _SweptLeaf(NamedTuple):
    """The input side of one sweep."""

    hop: HopValues
    leaf: Leaf
    finite: bool  # whether the values were all the members of the field, or all constants of the step
    values_tried: int  # without the empty ones


class _OutputPlace(NamedTuple):
    """Where a single output value lies. A field in a list has one place for each item."""

    field: PayloadField
    slot: Any
    path: Path


class Lineage:
    """What is known of one step. It starts from the chosen inputs, and learns more from any input that surprises it."""

    def __init__(self, check: StepCheck) -> None:
        self.check = check
        self.step = check.step
        self.stored = False  # whether it has gone on to learn from stored events
        self.sources: dict[PayloadField, InputField] = {}
        self.targets: dict[PayloadField, OutputField] = {}
        self.tried: Results = []  # the inputs that were made up while learning, for the rules to judge too
        self.shapes: dict[Slot, Shape] = {slot: shape_of(schema) for slot, schema in check.schemas.items()}
        self.shapes[ENVELOPE] = _ENVELOPE
        self.hops = [self.hop(case, outcome) for case, outcome in check.typical if not outcome.faults]

        field_names = _field_names(self.hops)
        self._constants_and_names = constants(self.step)
        self.constants = [constant for constant in self._constants_and_names if constant not in field_names]

        self._learn_from_generated_hops()
        self._try_long_lists()

    def _learn_from_generated_hops(self) -> None:
        # Lists of one item come first: however a step sorts or filters them, it is clear which value went where.
        for case, outcome in self._first_hop_with_lists_of(1):
            self.learn(self.hop(case, outcome))
        for hop in self.hops:
            self.learn(hop)

    def _try_long_lists(self) -> None:
        """Try lists that are one item longer than a limit in the code, as in `tags[:100]`."""
        limits = [constant for constant in self.constants if type(constant) is int and constant in _LIST_LIMITS]
        for limit in limits[:3]:
            self.tried += self._first_hop_with_lists_of(limit + 1)

    def _first_hop_with_lists_of(self, length: int) -> Results:
        """Run the first hop with lists of another length. Return nothing unless that is a new input that succeeds."""
        if not self.hops:
            return []
        case = self.hops[0].case
        resized = msgspec.structs.replace(case, given=[_resized(payload, length) for payload in case.given])
        if resized == case or not self.check.is_valid(resized):
            return []
        outcome = self.check.run(resized)
        return [] if outcome.faults else [(resized, outcome)]

    def for_stored_events(self, check: StepCheck) -> "Lineage":
        """Return a copy that goes on to learn from stored events."""
        other = copy(self)
        other.check = check
        other.stored = True
        other.tried = []
        other.sources = {field: _copied(source) for field, source in self.sources.items()}
        other.targets = {field: _copied(target) for field, target in self.targets.items()}
        return other

    # What is known

    def is_open(self, field: PayloadField) -> bool:
        """Tell whether a stored value of a new form may yet show where a field goes."""
        source = self.sources[field]
        return self.stored and not source.is_carried and len(source.forms) < MAX_SWEEPS

    def count_links(self) -> int:
        """Count the links of all sources."""
        return sum(len(source.links) for source in self.sources.values())

    def dependants(self, field: PayloadField) -> list[PayloadField]:
        """List the output fields whose values an input field changes."""
        return [name for name, target in self.targets.items() if field in target.sources]

    def is_constant(self, field: PayloadField) -> bool:
        """Tell whether an output field always had the same value."""
        return len(self.targets[field].values) == 1

    @property
    def stamped(self) -> bool:
        """Whether the step writes the event's new version into the payload."""
        return any(names_a_version(field) and self.is_stamp(field) for field in self.targets)

    def is_stamp(self, field: PayloadField) -> bool:
        """Tell whether an output field always holds the event's own version."""
        value = next(iter(self.targets[field].values.values()))
        return self.is_constant(field) and any(is_stamp(field, value, kind) for kind in self.step.targets)

    # Taking hops apart

    def hop(self, case: Case, outcome: CaseOutcome) -> HopValues:
        """Take a case and its outcome apart."""
        inputs = by_field(self._input_leaves(case, range(len(case.given))))
        outputs = by_field(self._recorded_outputs(outcome))
        return HopValues(case, outcome, inputs, outputs)

    def label_of(self, slot: Slot) -> str:
        """Return the name that an input's fields begin with. It is empty for a step's only payload."""
        if isinstance(slot, str):
            return slot
        return str(self.step.sources[slot]) if self.step.action == "merge" else ""

    def _input_leaves(self, case: Case, slots: Iterable[Slot]) -> Iterator[Leaf]:
        for slot in slots:
            yield from leaves(slot, self.label_of(slot), self.shapes[slot], case.payload(slot))

    def _recorded_outputs(self, outcome: CaseOutcome) -> Iterator[Leaf]:
        """Yield an outcome's leaves, and record each field and its value in `targets`."""
        for leaf in self._output_leaves(outcome):
            target = self.targets.get(leaf.field)
            if target is None:
                target = self.targets[leaf.field] = OutputField(leaf.shape)
            if len(target.values) < 2:
                target.values[repr(leaf.value)] = leaf.value
            yield leaf

    def _output_leaves(self, outcome: CaseOutcome) -> Iterator[Leaf]:
        """Yield the leaves of each output event: those of its payload, then those of the metadata that is new."""
        catalog = self.check.project.catalog
        events_of_kind = Counter[Kind]()
        for index, (kind, payload) in enumerate(outcome.parts):
            events_of_kind[kind] += 1
            label = str(kind) if self.step.action == "split" else ""
            yield from leaves(events_of_kind[kind], label, shape_of(catalog[kind]), payload)

            metadata = outcome.metadata[index] if index < len(outcome.metadata) else None
            if metadata:
                yield from leaves(index, "metadata", ANYTHING, new_in(metadata, outcome.given_metadata))

    # Learning

    def learn(self, hop: HopValues, context: bool = True) -> None:
        """Sweep each field of a hop of which too little is known. With `context`, also those of the step's context."""
        inputs = hop.inputs
        if context and self.step.takes_context:
            inputs = inputs | by_field(self._input_leaves(hop.case, [*hop.case.earlier, ENVELOPE]))

        for field, field_leaves in inputs.items():
            values = filled(field_leaves)
            if values and self._needs_sweep(values[-1], in_payload=field in hop.inputs):
                self.sweep(hop, values[-1])

    def _needs_sweep(self, leaf: Leaf, in_payload: bool) -> bool:
        source = self.sources.get(leaf.field)
        if not source:
            return True
        if in_payload and self.is_open(leaf.field) and form_of(leaf.value) not in source.forms:
            return True
        if source.links:
            return False
        seems_unused = in_payload and source.varies and not source.used
        return source.sweeps < (MAX_SWEEPS if seems_unused else _USUAL_SWEEPS)

    def run(self, case: Case, leaf: Leaf, value: Any) -> tuple[Case, CaseOutcome] | None:
        """Run a case with another value in one leaf. Return None if no such event could be stored."""
        if leaf.is_key and type(value) not in (str, int, float):  # a number becomes a text, but null is no key
            return None
        changed = case.having(leaf.slot, leaf.replaced(case.payload(leaf.slot), value))
        if not self.check.is_valid(changed):
            return None
        outcome = self.check.attempt(changed)
        return None if outcome.is_impossible else (changed, outcome)

    def sweep(self, hop: HopValues, leaf: Leaf) -> None:
        """Give one leaf many other values, and note how each output value follows."""
        if leaf.field not in self.sources and len(self.sources) >= MAX_FIELDS and not self.stored:
            return
        source = self.sources.setdefault(leaf.field, InputField(finite=members(leaf) is not None))
        source.sweeps += 1
        if self.stored:
            source.forms.add(form_of(leaf.value))

        results = self._try_alternatives(hop, leaf, is_first_sweep=source.sweeps == 1)
        source.varies |= len(results) > 1
        if len({outcome.fingerprint for _, outcome in results}) == 1:
            return
        source.used = True

        not_dropped = [(value, outcome) for value, outcome in results if outcome.rows]
        self._note_results(hop, leaf, not_dropped)

    def _try_alternatives(self, hop: HopValues, leaf: Leaf, is_first_sweep: bool) -> _SweepResults:
        """Return the outcomes for a leaf's own value and for others. A crash keeps no value, so it is left out."""
        results = [(leaf.value, hop.outcome)]
        for value in alternatives(leaf, self.constants):
            result = self.run(hop.case, leaf, value)
            if not result:
                continue
            _, outcome = result
            results.append((value, outcome))
            if is_first_sweep and leaf.slot != ENVELOPE:
                self.tried.append(result)
        return [(value, outcome) for value, outcome in results if not outcome.faults]

    def _note_results(self, hop: HopValues, leaf: Leaf, results: _SweepResults) -> None:
        source = self.sources[leaf.field]
        of_filled_values = [(value, outcome) for value, outcome in results if not is_empty(value)]
        finite = source.finite or all(value in self.constants for value, _ in of_filled_values)
        swept = _SweptLeaf(hop, leaf, finite, len(of_filled_values))

        for place, pairs in self._pairs_by_place(results).items():
            self._note_output(swept, place, pairs)
        if source.finite:
            self._note_members(source, of_filled_values)

    def _pairs_by_place(self, results: _SweepResults) -> dict[_OutputPlace, Pairs]:
        """For each place in the output, pair the swept values with what stood there."""
        pairs: dict[_OutputPlace, Pairs] = {}
        for value, outcome in results:
            for output in self._recorded_outputs(outcome):
                place = _OutputPlace(output.field, output.slot, output.path)
                pairs.setdefault(place, []).append((value, output.value))
        return pairs

    def _note_output(self, swept: _SweptLeaf, place: _OutputPlace, all_pairs: Pairs) -> None:
        """Note whether one place in the output depends on the swept leaf, and how."""
        target = self.targets[place.field]
        pairs = [(value, output) for value, output in all_pairs if not is_empty(value)]
        is_partial_copy = _is_partial_copy(swept, pairs)
        relation = None

        if is_partial_copy or _outputs_differ(pairs):
            target.sources[swept.leaf.field] = None
            if not swept.finite:
                pairs = _with_output(pairs)
            if is_partial_copy or len(pairs) > 1:
                relation = fit(pairs, swept.finite)
            if relation:
                self._add_link(swept, place, relation, pairs)
            _note_fills(target, swept.leaf, all_pairs)

        if (swept.finite or not relation) and _often_lacks_usual_output(pairs, swept.values_tried):
            target.conditional = True

    def _add_link(self, swept: _SweptLeaf, place: _OutputPlace, relation: Relation, pairs: Pairs) -> None:
        """Add a link, unless a known link to the same target covers it."""
        source = self.sources[swept.leaf.field]
        for known in source.links_to(place.field):
            # If a known relation still holds for several values, the others are exceptions to it, and no new branch.
            if swept.finite or _holds_for_several(known.relation, pairs):
                return

        if swept.leaf.field.repeats:
            source.links.append(Flow(place.field, relation, pairs))
        else:
            partial = len(pairs) < swept.values_tried
            source.links.append(Flow(place.field, relation, pairs, partial, self._labels_beside(swept.hop, place)))

    def _labels_beside(self, hop: HopValues, place: _OutputPlace) -> frozenset[str]:
        """Return the texts of the step's code that stand in the same object as an output."""
        parent = (place.field.payload, place.slot, place.path[:-1])
        siblings = [
            leaf.value for leaf in hop.output_leaves() if (leaf.field.payload, leaf.slot, leaf.path[:-1]) == parent
        ]
        return frozenset(value for value in siblings if isinstance(value, str) and value in self._constants_and_names)

    def _note_members(self, source: InputField, results: _SweepResults) -> None:
        """Note which kinds each member of a finite source leads to, and which members give the same output."""
        if self.step.action == "split" and not source.kinds:
            source.kinds = [(member, kinds_of(outcome)) for member, outcome in results]
        if not source.collapsed:
            source.collapsed = _members_with_one_output(results)


def kinds_of(outcome: CaseOutcome) -> frozenset[Kind]:
    """Return the kinds of the events that a step gave."""
    return frozenset(kind for kind, _ in outcome.parts)


def form_of(value: Any) -> str:
    """Return what is left of a value when its letters and digits do not count, such as `9-9-9a9:9` for a time."""
    if not isinstance(value, str):
        return type(value).__name__
    return _REPEATED_CHARACTER.sub(r"\1", value[:40].translate(_CHARACTER_CLASSES))


def new_in(metadata: bytes, given: bytes | None) -> dict[str, Any]:
    """Return the entries that a step has added to the metadata, or changed."""
    old = codec.decode(given or b"null") or {}
    return {key: value for key, value in codec.decode(metadata).items() if key not in old or old[key] != value}


def _field_names(hops: list[HopValues]) -> set[str]:
    return {name for hop in hops for field in (*hop.inputs, *hop.outputs) for name in field.path}


def _is_partial_copy(swept: _SweptLeaf, pairs: Pairs) -> bool:
    """Tell whether some members are copied and the others left out, as when only `true` is kept."""
    return swept.finite and 0 < len(pairs) < swept.values_tried and all(COPY.holds(*pair) for pair in pairs)


def _with_output(pairs: Pairs) -> Pairs:
    return [(value, output) for value, output in pairs if not is_empty(output)]


def _outputs_differ(pairs: Pairs) -> bool:
    return len({repr(output) for _, output in pairs}) > 1


def _holds_for_several(relation: Relation, pairs: Pairs) -> bool:
    """Tell whether a relation explains two pairs or more. Zero does not count, since it fits any factor."""
    return sum(relation.holds(value, output) for value, output in pairs if value) > 1


def _often_lacks_usual_output(pairs: Pairs, values_tried: int) -> bool:
    """Tell whether the commonest output, apart from zero and the like, came for at most half of the values."""
    counts = Counter(repr(output) for _, output in pairs if output)
    return 0 < 2 * max(counts.values(), default=0) <= values_tried


def _note_fills(target: OutputField, leaf: Leaf, pairs: Pairs) -> None:
    """Note what a target holds when the swept leaf is absent, and when the leaf has its schema's default."""
    defaults = leaf.shape.defaults
    for value, output in pairs:
        if value is ABSENT:
            if leaf.slot != ENVELOPE:
                target.fills.setdefault(leaf.field, output)
        elif defaults and literal(value) == literal(defaults[0]):
            target.from_defaults.setdefault(leaf.field, output)


def _members_with_one_output(results: _SweepResults) -> list[list[Any]]:
    """Group the members that gave the same output. If all did, the field is unused, which is another finding."""
    groups: dict[bytes, list[Any]] = {}
    for member, outcome in results:
        groups.setdefault(outcome.fingerprint, []).append(member)
    return [group for group in groups.values() if 1 < len(group) < len(results)]


def _copied(known: KnownField) -> KnownField:
    """Copy what is known of a field, so that learning more leaves the original as it is."""
    attributes = msgspec.structs.asdict(known).items()
    growing: dict[str, Any] = {name: copy(part) for name, part in attributes if isinstance(part, list | dict | set)}
    return msgspec.structs.replace(known, **growing)


def _resized(value: Any, length: int) -> Any:
    """Give the outermost lists this many items, and the lists within them one."""
    if isinstance(value, dict):
        return {key: _resized(item, length) for key, item in value.items()}
    if isinstance(value, list):
        return [_resized(item, 1) for item in islice(cycle(value), length)]
    return value
