"""Learning where each output field comes from, by changing one input value at a time."""

import re
import string
from collections import Counter
from collections.abc import Iterator
from copy import copy
from itertools import chain, cycle, islice
from typing import Any, NamedTuple, TypeVar

import msgspec

from workbench.checks.hints import constants
from workbench.checks.runner import ENVELOPE, Case, CaseOutcome, Slot
from workbench.checks.step_check import Results, StepCheck
from workbench.checks.values.alternatives import alternatives, members
from workbench.checks.values.leaves import ANYTHING, Leaf, PayloadField, by_field, is_empty, leaves
from workbench.checks.values.names import is_stamp, names_a_version
from workbench.checks.values.relations import COPY, Members, Pairs, Relation, fit, literal
from workbench.events import Kind
from workbench.json_values import codec
from workbench.json_values.paths import ABSENT, Path
from workbench.schemas.sampling.shapes import Shape, all_of, shape_of

MAX_SWEEPS = 8  # for each field
MAX_FIELDS = 2000  # that generated inputs are swept for
_LONGEST_LIST = 500
_CLASSES = str.maketrans(dict.fromkeys(string.digits, "9") | dict.fromkeys(string.ascii_letters, "a"))
_RUNS = re.compile(r"(.)\1+")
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
    """One way in which an input field reaches an output field."""

    target: PayloadField
    relation: Relation
    pairs: Pairs  # that it was fitted to
    partial: bool = False  # some values gave no output
    labels: frozenset[str] = frozenset()  # the constants beside it in its item, as `home` in {"type": "home"}


class InputField(msgspec.Struct):
    """What is known of an input field."""

    links: list[Flow] = []
    finite: bool = False
    sweeps: int = 0
    varies: bool = False  # whether any other value could be tried
    used: bool = False  # whether one of them changed the output
    collapsed: list[list[Any]] = []  # groups of members that gave one output
    kinds: list[tuple[Any, frozenset[Kind]]] = []  # for a split: the kinds that each member led to
    forms: set[str] = set()  # of the values from which it was swept

    @property
    def is_carried(self) -> bool:
        """Whether a link says what becomes of any value, and not just of a few that the step's code names."""
        return any(self.finite or not isinstance(link.relation, Members) for link in self.links)


class OutputField(msgspec.Struct):
    """What is known of an output field."""

    shape: Shape
    sources: dict[PayloadField, None] = {}  # those that change its value
    values: dict[str, Any] = {}  # the first two different ones that were seen
    fills: dict[PayloadField, Any] = {}  # its value when a source is absent
    from_defaults: dict[PayloadField, Any] = {}  # its value when a source has its schema's default
    conditional: bool = False  # for half of some field's values or more, it does not have its usual value


Known = TypeVar("Known", InputField, OutputField)


class HopValues(NamedTuple):
    """A case and its outcome, with their leaves by field."""

    case: Case
    outcome: CaseOutcome
    inputs: dict[PayloadField, list[Leaf]]
    outputs: dict[PayloadField, list[Leaf]]


class Lineage:
    """What is known of one step. It starts from the chosen inputs, and learns more from any input that surprises it."""

    def __init__(self, check: StepCheck) -> None:
        self.check = check
        self.step = check.step
        self.stored = False  # whether it has gone on to learn from real events
        self.sources: dict[PayloadField, InputField] = {}
        self.targets: dict[PayloadField, OutputField] = {}
        self.tried: Results = []
        self.shapes: dict[Slot, Shape] = {slot: shape_of(schema) for slot, schema in check.schemas.items()}
        self.shapes |= {ENVELOPE: _ENVELOPE}
        self.hops = [self.hop(case, outcome) for case, outcome in check.typical if not outcome.faults]
        names = {name for hop in self.hops for field in (*hop.inputs, *hop.outputs) for name in field.path}
        self._named = constants(self.step)
        self.constants = [constant for constant in self._named if constant not in names]
        # Lists of one item come first: however a step sorts or filters them, it is clear which value went where.
        single = [it for hop in self.hops[:1] for it in self._with_lists_of(1, hop.case)]
        for hop in [*(self.hop(*it) for it in single), *self.hops]:
            self.learn(hop)
        for length in [it + 1 for it in self.constants if type(it) is int and 12 <= it <= _LONGEST_LIST][:3]:
            self.tried += [it for hop in self.hops[:1] for it in self._with_lists_of(length, hop.case)]

    def hop(self, case: Case, outcome: CaseOutcome) -> HopValues:
        """Take a case and its outcome apart."""
        inputs = (leaf for slot in range(len(case.given)) for leaf in self._inputs(case, slot))
        return HopValues(case, outcome, by_field(inputs), by_field(self._outputs(outcome)))

    def for_stored_events(self, check: StepCheck) -> "Lineage":
        """Return a copy that goes on to learn from real events."""
        other = copy(self)
        other.check = check
        other.stored = True
        other.tried = []
        other.sources = {field: _copied(source) for field, source in self.sources.items()}
        other.targets = {field: _copied(target) for field, target in self.targets.items()}
        return other

    def learn(self, hop: HopValues, context: bool = True) -> None:
        """Sweep each field of a hop of which too little is known."""
        slots = [*hop.case.earlier, ENVELOPE] if context and self.step.takes_context else []
        groups = hop.inputs | by_field(leaf for slot in slots for leaf in self._inputs(hop.case, slot))
        for field, found in groups.items():
            leaf = next((leaf for leaf in reversed(found) if not is_empty(leaf.value)), None)
            if leaf and self._needs_sweep(leaf, in_payload=field in hop.inputs):
                self.sweep(hop, leaf)

    def _needs_sweep(self, leaf: Leaf, in_payload: bool) -> bool:
        known = self.sources.get(leaf.field)
        if not known:
            return True
        if in_payload and self.is_open(leaf.field) and form_of(leaf.value) not in known.forms:
            return True
        seems_unused = in_payload and known.varies and not known.used
        return not known.links and known.sweeps < (MAX_SWEEPS if seems_unused else 2)

    def is_open(self, field: PayloadField) -> bool:
        """Tell whether a stored value of a new form may yet show where a field goes."""
        known = self.sources[field]
        return self.stored and not known.is_carried and len(known.forms) < MAX_SWEEPS

    def count_links(self) -> int:
        """Count the ways that are known."""
        return sum(len(source.links) for source in self.sources.values())

    def dependants(self, field: PayloadField) -> list[PayloadField]:
        """List the output fields whose values an input field changes."""
        return [name for name, target in self.targets.items() if field in target.sources]

    def run(self, case: Case, leaf: Leaf, value: Any) -> tuple[Case, CaseOutcome] | None:
        """Run a case with another value in one leaf. Return None if no such event could be stored."""
        other = case.having(leaf.slot, leaf.replaced(case.payload(leaf.slot), value))
        if not self.check.is_valid(other) or (outcome := self.check.attempt(other)).excluded:
            return None
        return other, outcome

    def sweep(self, hop: HopValues, leaf: Leaf) -> None:
        """Give one leaf many other values, and note how each output value follows it."""
        if leaf.field not in self.sources and len(self.sources) >= MAX_FIELDS and not self.stored:
            return
        source = self.sources.setdefault(leaf.field, InputField(finite=members(leaf) is not None))
        source.sweeps += 1
        if self.stored:
            source.forms.add(form_of(leaf.value))
        results = [(leaf.value, hop.outcome)]
        for value in alternatives(leaf, self.constants):
            if found := self.run(hop.case, leaf, value):
                results.append((value, found[1]))
                self.tried += [found] if source.sweeps == 1 and leaf.slot != ENVELOPE else []
        results = [(value, outcome) for value, outcome in results if not outcome.faults]  # a crash keeps no value
        source.varies |= len(results) > 1
        if len({outcome.fingerprint for _, outcome in results}) == 1:
            return
        source.used = True
        results = [(value, outcome) for value, outcome in results if outcome.rows]
        filled = [(value, outcome) for value, outcome in results if not is_empty(value)]
        finite = source.finite or all(value in self.constants for value, _ in filled)
        columns: dict[tuple[PayloadField, Any, Path], Pairs] = {}
        for value, outcome in results:
            for output in self._outputs(outcome):
                columns.setdefault((output.field, output.slot, output.path), []).append((value, output.value))
        for (field, slot, path), pairs in columns.items():
            known = len(source.links)
            self._note(leaf, source, field, pairs, finite, len(filled))
            if len(source.links) > known and not leaf.field.repeats:
                source.links[-1] = source.links[-1]._replace(labels=self._labels(hop, field, slot, path))
        if source.finite and self.step.action == "split" and not source.kinds:
            source.kinds = [(value, frozenset(kind for kind, _ in outcome.parts)) for value, outcome in filled]
        if source.finite and not source.collapsed:
            groups: dict[bytes, list[Any]] = {}
            for value, outcome in filled:
                groups.setdefault(outcome.fingerprint, []).append(value)
            source.collapsed = [group for group in groups.values() if 1 < len(group) < len(filled)]

    def _labels(self, hop: HopValues, field: PayloadField, slot: Any, path: Path) -> frozenset[str]:
        outputs = (leaf for found in hop.outputs.values() for leaf in found)
        beside = [
            leaf
            for leaf in outputs
            if (leaf.field.payload, leaf.slot, leaf.path[:-1]) == (field.payload, slot, path[:-1])
        ]
        return frozenset(leaf.value for leaf in beside if isinstance(leaf.value, str) and leaf.value in self._named)

    def _note(
        self, leaf: Leaf, source: InputField, field: PayloadField, column: Pairs, finite: bool, tried: int
    ) -> None:
        target, defaults = self.targets[field], leaf.shape.defaults
        pairs = [(value, output) for value, output in column if not is_empty(value)]
        seen = Counter(repr(output) for _, output in pairs)
        relation = None
        copied = finite and 0 < len(pairs) < tried and all(COPY.holds(*pair) for pair in pairs)
        if len(seen) > 1 or copied:
            target.sources[leaf.field] = None
            pairs = pairs if finite else [pair for pair in pairs if not is_empty(pair[1])]
            relation = fit(pairs, finite) if len(pairs) > 1 or copied else None
            # Where a known relation still holds for other values, this is no other branch, but an exception to it.
            known = [it.relation for it in source.links if it.target == field]
            if relation and not any(finite or sum(it.holds(*pair) for pair in pairs if pair[0]) > 1 for it in known):
                source.links.append(Flow(field, relation, pairs, len(pairs) < tried and not leaf.field.repeats))
            for value, output in column:
                if value is ABSENT and leaf.slot != ENVELOPE:
                    target.fills.setdefault(leaf.field, output)
                elif defaults and value is not ABSENT and literal(value) == literal(defaults[0]):
                    target.from_defaults.setdefault(leaf.field, output)
        usual = max(Counter(repr(output) for _, output in pairs if output).values(), default=0)
        if (finite or not relation) and 0 < 2 * usual <= tried:
            target.conditional = True

    def is_constant(self, field: PayloadField) -> bool:
        """Tell whether an output field always had the same value."""
        return len(self.targets[field].values) == 1

    @property
    def stamped(self) -> bool:
        """Whether the step writes its target's version into the payload."""
        return any(names_a_version(field) and self.is_stamp(field) for field in self.targets)

    def is_stamp(self, field: PayloadField) -> bool:
        """Tell whether an output field always holds the event's own version."""
        value = next(iter(self.targets[field].values.values()))
        return self.is_constant(field) and any(is_stamp(field, value, kind) for kind in self.step.targets)

    def label_of(self, slot: Slot) -> str:
        """Return what the fields of an input are called after."""
        if isinstance(slot, str):
            return slot
        return str(self.step.sources[slot]) if self.step.action == "merge" else ""

    def _inputs(self, case: Case, slot: Slot) -> Iterator[Leaf]:
        return leaves(slot, self.label_of(slot), self.shapes[slot], case.payload(slot))

    def _outputs(self, outcome: CaseOutcome) -> Iterator[Leaf]:
        counts, catalog = Counter[object](), self.check.project.catalog
        for at, (kind, payload) in enumerate(outcome.parts):
            counts[kind] += 1
            label = str(kind) if self.step.action == "split" else ""
            found = leaves(counts[kind], label, shape_of(catalog[kind]), payload)
            metadata = [new_in(it, outcome.given_metadata) for it in outcome.metadata[at : at + 1] if it]
            for leaf in chain(found, *(leaves(at, "metadata", ANYTHING, it) for it in metadata)):
                target = self.targets.get(leaf.field) or self.targets.setdefault(leaf.field, OutputField(leaf.shape))
                if len(target.values) < 2:
                    target.values[repr(leaf.value)] = leaf.value
                yield leaf

    def _with_lists_of(self, length: int, case: Case) -> Results:
        other = msgspec.structs.replace(case, given=[_resized(it, length) for it in case.given])
        if other == case or not self.check.is_valid(other) or (outcome := self.check.run(other)).faults:
            return []
        return [(other, outcome)]


def form_of(value: Any) -> str:
    """Return what is left of a value when its letters and digits do not count, such as `9-9-9a9:9`."""
    if not isinstance(value, str):
        return type(value).__name__
    return _RUNS.sub(r"\1", value[:40].translate(_CLASSES))


def _copied(known: Known) -> Known:
    """Copy what is known of a field, so that learning more leaves the original as it is."""
    parts = msgspec.structs.asdict(known).items()
    growing: dict[str, Any] = {name: copy(part) for name, part in parts if isinstance(part, list | dict | set)}
    return msgspec.structs.replace(known, **growing)


def _resized(value: Any, length: int) -> Any:
    """Give the outermost lists this many items, and those within them one."""
    if isinstance(value, dict):
        return {key: _resized(item, length) for key, item in value.items()}
    return [_resized(it, 1) for it in islice(cycle(value), length)] if isinstance(value, list) else value


def new_in(metadata: bytes, given: bytes | None) -> dict[str, Any]:
    """Return what a step has written to the metadata. The rest is none of its doing."""
    old = codec.decode(given or b"null") or {}
    return {key: it for key, it in codec.decode(metadata).items() if key not in old or old[key] != it}
