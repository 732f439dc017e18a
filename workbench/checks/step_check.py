"""Checking one step: its inputs, its outcomes, and a small example for each way in which it fails."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

from msgspec.structs import replace

from workbench.checks.envelope import fitting_envelope, other_envelopes
from workbench.checks.hints import hints
from workbench.checks.loaded_values import LoadedValues
from workbench.checks.made_up_rows import MadeUpRows
from workbench.checks.runner import POSITION, STREAM_ID, TIMES, Case, CaseOutcome, Runner, Slot, showable
from workbench.checks.shrinking import shrink
from workbench.checks.sizes import Sizes
from workbench.guard.context import GuardContext
from workbench.json_values import codec
from workbench.json_values.paths import show_path
from workbench.project import Project
from workbench.results.findings import Fault, Findings
from workbench.schemas.sampling.payloads import chosen_payloads, is_valid, variants
from workbench.schemas.schema import Schema
from workbench.upcasting.chain import Chain
from workbench.upcasting.lookups import ANY_KEY, GivenRows, RowsByKey, key_text, rows_by_key
from workbench.upcasting.steps import Example, Step


class Effort(NamedTuple):
    """How many random inputs to try, and their seed. The chosen inputs are always tried."""

    examples: int = 25
    seed: int = 0


USUAL_EFFORT = Effort()


class Failure(NamedTuple):
    """A fault, with an example that shows it."""

    fault: Fault
    example: dict[str, Any]


Results = list[tuple[Case, CaseOutcome]]
FindFaults = Callable[[Case, CaseOutcome], Iterable[Fault]]


class StepCheck(Runner):
    """The inputs and outcomes of the first of `steps`. Any others take its output towards the current version."""

    def __init__(
        self, project: Project, guard: GuardContext, steps: Sequence[Step], effort: Effort = USUAL_EFFORT
    ) -> None:
        super().__init__(project, guard, steps)
        self.project = project
        self.steps = steps
        self.effort = effort
        self.hints = hints(self.step)
        self._sizes = Sizes(self.run)
        self.made_up_rows = MadeUpRows(project.catalog, steps)
        self.schemas: dict[Slot, Schema] = dict(enumerate(project.catalog[kind] for kind in self.step.sources))
        for type in dict.fromkeys(type for step in steps for type in step.needs):
            self.schemas[type] = project.catalog[project.catalog.versions(type)[-1]]

    def run(self, case: Case) -> CaseOutcome:
        """Put a case through the steps. One without rows of its own gets made-up ones that the steps accept."""
        if case.lookups is not None or not self.made_up_rows.usual:
            return super().run(case)

        def with_rows(rows: RowsByKey) -> CaseOutcome:
            return Runner.run(self, replace(case, lookups=rows))

        outcome = with_rows(self.made_up_rows.usual)
        if outcome.looked_up and not outcome.is_impossible and self.made_up_rows.fit(with_rows, outcome):
            return with_rows(self.made_up_rows.usual)
        return outcome

    @cached_property
    def with_other_rows(self) -> Results:
        """The results of an input that finds no row, or another row: one for each output."""
        cases = [case for case, outcome in self.typical + self.random if outcome.looked_up][:1]
        found = self._admitted(replace(case, lookups=rows) for case in cases for rows in self.made_up_rows.variations())
        # No schema says that such a row can be there, so only the lack of a row must not crash.
        fair = [(case, outcome) for case, outcome in found if not outcome.faults or not case.lookups]
        return list({outcome.fingerprint: (case, outcome) for case, outcome in reversed(fair)}.values())[::-1]

    @cached_property
    def _envelope(self) -> Case:
        """The case whose metadata and stream id every input gets."""
        if not any(step.takes_context for step in self.steps):
            return Case([])
        cases = chain(self._from_examples(), self._zipped(chosen_payloads))
        typical = next((case for case in cases if not self.attempt(case).is_impossible), None)
        targets = [kind for step in self.steps for kind in step.targets]
        outputs = [payload for kind in targets for payload in chosen_payloads(self.project.catalog[kind])[:1]]
        return fitting_envelope(self.steps, typical, self.run, outputs) if typical else Case([])

    def _enveloped(self, case: Case) -> Case:
        """Give a case the usual metadata and stream id, unless it has its own."""
        stream_id = self._envelope.stream_id if case.stream_id == STREAM_ID else case.stream_id
        return replace(case, metadata=case.metadata or self._envelope.metadata, stream_id=stream_id)

    def attempt(self, case: Case) -> CaseOutcome:
        """Run a made-up case, unless one of its numbers would have the step take much memory."""
        return self.run(case) if self._sizes.are_small(case) else CaseOutcome([], [], True, None)

    def is_usual(self, case: Case) -> bool:
        """Tell whether a case has the time, ids and metadata that most have."""
        usual = self._envelope
        same = (case.stream_id, case.position, case.metadata) == (usual.stream_id, usual.position, usual.metadata)
        return same and case.recorded_at in TIMES

    @cached_property
    def chosen(self) -> Results:
        """The results of the examples, and of a few inputs that show every sample of every field."""
        return self._admitted([*self._from_examples(), *self._zipped(chosen_payloads)])

    @cached_property
    def results(self) -> Results:
        """The results of every input that the step's `assume` lets in, the chosen ones first."""
        random = self.random if self.chosen else self.typical
        bases = [case for case, _ in self.typical]
        without_context = self._admitted(replace(case, earlier={}) for case in bases if case.earlier)
        varied = self._admitted(self._varied(bases))
        return self.chosen + without_context + random + varied + self.elsewhere + self.with_other_rows

    @cached_property
    def random(self) -> Results:
        """The results of the random inputs."""
        return self._admitted(self._random(self.effort.examples))

    @cached_property
    def typical(self) -> Results:
        """The chosen results, or others if the step's `assume` lets none of those in."""
        if found := self.chosen or self.random:
            return found
        return self._admitted([*self._varied(list(self._zipped(chosen_payloads))), *self._random(300)])[:40]

    @cached_property
    def elsewhere(self) -> Results:
        """The results of a few inputs at the times, and under the ids and metadata, that the step's code names."""
        if not self.step.takes_context:
            return []
        typical = [case for case, _ in self.typical]
        # A changed calculation shows best on the input with the most digits.
        by_digits = sorted(typical, key=_count_digits, reverse=True)
        cases = typical[:1] + by_digits[:1]
        found = self._admitted(other for case in cases for other in other_envelopes(self.step, case))
        # No schema says that such an id or such metadata can be stored, so only a time must not crash.
        return [
            (case, outcome)
            for case, outcome in found
            if not outcome.faults or self.is_usual(replace(case, recorded_at=TIMES[0]))
        ]

    def spread(self, count: int) -> Results:
        """Return the chosen results, and about `count` from all over the others."""
        others = self.results[len(self.chosen) :]
        return self.chosen + others[:: len(others) // count + 1]

    def results_for(self, cases: Iterable[Case]) -> Results:
        """Run another check's inputs, with the context that later steps need."""
        return self._admitted(self.with_context(case, turn) for turn, case in enumerate(cases))

    def is_valid(self, case: Case) -> bool:
        """Tell whether each payload of a case is valid under its schema."""
        slots: list[Slot] = [*range(len(case.given)), *case.earlier]
        return all(slot in self.schemas and is_valid(self.schemas[slot], case.payload(slot)) for slot in slots)

    def case_of(self, example: Example) -> Case | None:
        """Turn an example into a case. Return None if it is not JSON, or not one payload for each source."""
        case = self._bare_case(example)
        return self._enveloped(case) if case else None

    def _given_by(self, example: Example) -> list[Any] | None:
        """Return an example's payloads, or None unless it has one for each source."""
        given = example.given if self.step.action == "merge" else [example.given]
        if isinstance(given, tuple):
            given = list(given)
        return given if isinstance(given, list) and len(given) == len(self.step.sources) else None

    def _bare_case(self, example: Example) -> Case | None:
        given = self._given_by(example)
        if given is None:
            return None
        earlier = dict(example.earlier)
        lookups = {name: {key_text(key): row for key, row in rows.items()} for name, rows in example.lookups.items()}
        if codec.first_non_json([given, earlier, example.metadata, lookups]):
            return None
        time = str(example.recorded_at or TIMES[0])
        stream_id = example.stream_id or STREAM_ID
        return Case(given, earlier, time, example.metadata or {}, stream_id, lookups=lookups or None)

    def with_context(self, case: Case, turn: int = 0) -> Case:
        """Return a case with an earlier event for each needed type that it lacks."""
        needed = {slot: chosen_payloads(schema) for slot, schema in self.schemas.items() if isinstance(slot, str)}
        typical = {type: found[turn % len(found)] for type, found in needed.items() if found}
        return replace(case, earlier=typical | case.earlier)

    def failures(self, find_faults: FindFaults, results: Results | None = None) -> Iterator[Failure]:
        """Yield each distinct fault that `find_faults` gives, with the smallest input that still has it."""
        first: dict[object, tuple[Fault, Case, CaseOutcome]] = {}
        for case, outcome in self.results if results is None else results:
            for fault in find_faults(case, outcome):
                first.setdefault(cause_of(fault), (fault, case, outcome))
        for fault, case, outcome in first.values():
            yield self._shrunk(find_faults, fault, case, outcome)

    @cached_property
    def loaded(self) -> LoadedValues:
        """What the step has read from a file, and no report or committed file may hold."""
        return LoadedValues(self.project, self.step)

    def without_loaded_values(self, results: Results) -> Results:
        """Leave out the cases that hold such a value."""
        return [(case, outcome) for case, outcome in results if not self.loaded.lie_in(case, outcome)]

    def failure(self, fault: Fault, case: Case, outcome: CaseOutcome, **more: Any) -> Failure:
        """Give a fault the example of a case and its outcome."""
        if self.loaded.lie_in(case, outcome):
            return Failure(fault, {"input": "(hidden, since it meets a value that the step has read from a file)"})
        if outcome.looked_up and outcome.faults and case.lookups is None:
            fix = "If the made-up row is the cause, give the step an example with `lookups={NAME: {KEY: ROW}}`."
            fault.code = fault.code._replace(fix=f"{fault.code.fix.removesuffix(f' {fix}')} {fix}")

        example = self._example(fault, case, outcome) | more
        if len(self.steps) > 1:
            example = {"stored_as": " + ".join(map(str, self.step.sources)), **example}
        elif self.step.function and "expected" not in more:
            example["paste"] = self._to_paste(case, example)
        return Failure(fault, example)

    def _example(self, fault: Fault, case: Case, outcome: CaseOutcome) -> dict[str, Any]:
        """Describe a case and its outcome. What is empty or as usual is None."""
        error = fault.__cause__
        return {
            "input": self.input(case),
            "earlier": showable(case.earlier) or None,
            "lookups": showable(rows_by_key(outcome.looked_up)) or None,
            "recorded_at": case.recorded_at if case.recorded_at != TIMES[0] and self.step.takes_context else None,
            "metadata": showable(case.metadata) or None,
            "in_stream": case.stream_id if case.stream_id != STREAM_ID else None,
            "at_position": case.position if case.position != POSITION else None,
            "output": self.output(outcome),
            "path": show_path(fault.path) or None,
            "error": f"{type(error).__name__}: {error}" if error else None,
        }

    def _to_paste(self, case: Case, example: dict[str, Any]) -> str:
        """Write a case as the `examples=` argument of its step."""
        arguments = [repr(self.input(case)), "gives=..."]
        if case.earlier:
            arguments.append(f"earlier={showable(case.earlier)!r}")
        if example["recorded_at"]:
            arguments.append(f"recorded_at={case.recorded_at!r}")
        if example["lookups"]:
            arguments.append(f"lookups={example['lookups']!r}")
        return f"examples=[Example({', '.join(arguments)})]"

    def _shrunk(self, find_faults: FindFaults, fault: Fault, case: Case, outcome: CaseOutcome) -> Failure:
        """Return a fault's failure, with the smallest input that still has the fault."""
        smallest = fault, case, outcome

        def still_fails(payloads: list[Any]) -> bool:
            nonlocal smallest
            smaller = _with_payloads(case, payloads)
            if smaller is None or not self.is_valid(smaller):
                return False
            result = self.run(smaller)
            if result.is_impossible:
                return False
            same = _same_fault(fault, find_faults(smaller, result))
            if same is None:
                return False
            smallest = same, smaller, result
            return True

        usual_time = replace(case, recorded_at=TIMES[0])
        if _same_fault(fault, find_faults(usual_time, self.run(usual_time))) is not None:
            case = usual_time
            smallest = fault, case, self.run(case)
        shrink([case.given, case.earlier], still_fails)
        return self.failure(*smallest)

    def _admitted(self, cases: Iterable[Case]) -> Results:
        different = {codec.encode(case): case for case in map(self._enveloped, cases)}.values()
        results = ((case, self.attempt(case)) for case in different)
        return [(case, outcome) for case, outcome in results if not outcome.is_impossible]

    def _from_examples(self) -> Iterator[Case]:
        for example in self.step.examples:
            case = self._bare_case(example) if isinstance(example, Example) else None
            if case and self.is_valid(case):
                yield self.with_context(case)

    def _zipped(self, payloads_of: Callable[[Schema], list[Any]]) -> Iterator[Case]:
        # A schema with no file says nothing, so payloads made from it would be nothing like the real ones.
        columns = {slot: payloads_of(schema) if schema.place else [] for slot, schema in self.schemas.items()}
        if not all(columns.values()):
            return
        for turn in range(max(map(len, columns.values()))):
            case = Case([None] * len(self.step.sources), {}, TIMES[turn % len(TIMES)])
            for index, (slot, payloads) in enumerate(columns.items()):
                case = case.having(slot, payloads[(turn + (index if turn else 0)) % len(payloads)])
            yield case

    def _random(self, count: int) -> Iterator[Case]:
        from workbench.schemas.sampling.strategies import random_payloads

        return self._zipped(lambda schema: random_payloads(schema, count, self.effort.seed))

    def _varied(self, cases: list[Case]) -> Iterator[Case]:
        for slot, schema in self.schemas.items():
            holding = [case for case in cases if isinstance(slot, int) or slot in case.earlier]
            for index, payload in variants(schema, [case.payload(slot) for case in holding], self.hints):
                yield holding[index].having(slot, payload)


def _count_digits(case: Case) -> int:
    return sum(map(str.isdigit, repr(case.given)))


def _with_payloads(case: Case, payloads: list[Any]) -> Case | None:
    """Put a shrunk `[given, earlier]` into a case. Return None if shrinking has removed a whole payload."""
    if len(payloads) != 2:
        return None
    given, earlier = payloads
    if len(given) != len(case.given) or earlier.keys() != case.earlier.keys():
        return None
    return replace(case, given=given, earlier=earlier)


def _same_fault(fault: Fault, others: Iterable[Fault]) -> Fault | None:
    return next((other for other in others if cause_of(other) == cause_of(fault)), None)


def cause_of(fault: Fault) -> object:
    """Return what two occurrences of the same fault have in common."""
    return fault.code.name, fault.message, fault.place


def chain_with_made_up_rows(project: Project, guard: GuardContext) -> Chain:
    """Return the project's chain for made-up events, which would find no row in the real reference data."""
    rows: dict[str, dict[str, Any]] = {}
    for step in project.chain.steps:
        if step.lookups:
            check = StepCheck(project, guard, [step])
            _ = check.results  # the rows gain their columns as the step runs
            for name, by_key in check.made_up_rows.usual.items():
                rows[name] = rows.get(name, {}) | by_key[ANY_KEY]
    return project.chain.with_lookups(GivenRows({name: {ANY_KEY: row} for name, row in rows.items()}))


def findings_of(failures: Iterable[Failure]) -> Findings:
    """Group failures into findings."""
    findings = Findings()
    for fault, example in failures:
        findings.add_made_up(fault, example)
    return findings
