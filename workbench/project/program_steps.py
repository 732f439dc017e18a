"""Steps for a program's upcaster. Generated events tell where it leads each kind, and stored ones are held to that."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from workbench.events import Kind, Row
from workbench.json_values import codec
from workbench.project.program_upcaster import CHANGES_CURRENT_EVENT, ProgramUpcaster, UpcastEvent
from workbench.results.findings import Code, Fault
from workbench.schemas.catalog import Catalog
from workbench.schemas.sampling.payloads import chosen_payloads, varied_payloads
from workbench.schemas.schema import Schema
from workbench.settings import StepSettings
from workbench.upcasting.executor import Context
from workbench.upcasting.faults import BAD_SPLIT
from workbench.upcasting.steps import Step

UNDECLARED_ROUTE = Code(
    "undeclared-route",
    "For a stored event, the program's upcaster returns no event, or types that it did not return for generated ones.",
    'Mend the upcaster. If it is meant, declare `into` or `dropped` under `[steps."KIND"]`.',
)
_ALL_THE_WAY = "Have the upcaster take each event all the way to its current type and version, in one call."
_TIME = "2024-01-01T12:00:00+00:00"
_UNDECLARED = StepSettings()


@lru_cache(maxsize=4096)
def generated_rows(kind: Kind, schema: Schema) -> list[Row]:
    """Return valid events of a kind, among which each field has each of its chosen values."""
    payloads = [*chosen_payloads(schema), *varied_payloads(schema)]
    return [Row("generated", kind.type, codec.encode(data), kind.version, 1, 1, b"{}", _TIME) for data in payloads]


class ProgramSteps:
    """The step that leaves each old kind. It leads straight to current versions, as the program does."""

    def __init__(self, upcaster: ProgramUpcaster, catalog: Catalog, declared: dict[str, StepSettings]) -> None:
        self.upcaster = upcaster
        self._catalog = catalog
        self._declared = declared
        self._program = upcaster.program
        self.steps = [step for kind in catalog if (step := self._step_from(kind))]
        upcaster.prepare([])
        self._require_one_pass()

    def _step_from(self, kind: Kind) -> Step | None:
        declared = self._declared.get(str(kind), _UNDECLARED)
        outcomes = list(self._outcomes(kind))
        reached = [target for outcome in outcomes for target in outcome]
        targets = tuple(sorted({*reached, *map(self._declared_target, declared.into)}))
        if declared.dropped and not targets:
            return Step(action="drop", sources=(kind,), targets=(), place=self._program.place, reason=declared.dropped)

        newest = self._catalog.versions(kind.type)[-1]
        targets = targets or (newest,)
        if kind in targets:
            return None
        is_one_to_one = len(targets) == 1 and all(len(outcome) <= 1 for outcome in outcomes)
        is_upcast = is_one_to_one and not (declared.into or declared.dropped)
        return Step(
            action="upcast" if is_upcast else "split",
            sources=(kind,),
            targets=targets,
            place=self._program.place,
            function=_Call(self, kind, targets, is_upcast, may_drop=bool(declared.dropped)),
            takes_context=True,
            from_app=True,
            leads_to_current=True,
        )

    def _outcomes(self, kind: Kind) -> Iterator[list[Kind]]:
        """Yield the kinds that each generated event becomes. The checks report an event that fails."""
        rows = generated_rows(kind, self._catalog[kind])
        self.upcaster.prepare(rows)
        for row in rows:
            with suppress(Fault):
                kinds = [self.kind_of(result) for result in self.upcaster.results(row)]
                yield [kind for kind in kinds if kind]
        self._program.require_running()

    def _declared_target(self, type: str) -> Kind:
        versions = self._catalog.versions(type)
        return versions[-1] if versions else Kind(type, 1)  # which the chain reports as a missing schema

    def _require_one_pass(self) -> None:
        left = {step.sources[0] for step in self.steps}
        for step in self.steps:
            for target in left.intersection(step.targets):
                problem = f"turns {step.sources[0]} into {target}, which it would change again."
                raise self._program.fault(CHANGES_CURRENT_EVENT._replace(fix=_ALL_THE_WAY), problem)

    def kind_of(self, result: UpcastEvent) -> Kind | None:
        """Return the current version of a result's type, if that has a schema."""
        versions = self._catalog.versions(result.type)
        return versions[-1] if versions else None

    def confirm(self, row: Row, step: Step | None) -> None:
        """Raise `Fault` unless the program agrees on a row that no function is called for: one that stays, or goes."""
        if step is None and self.upcaster.leaves_alone(row):
            return
        results = self.upcaster.results(row)
        if step and not results:
            return
        if step or not results or all(result.type != row.type for result in results):
            raise self.undeclared(row.kind, results)
        raise self._program.fault(CHANGES_CURRENT_EVENT, f"changes a {row.kind}, which is current.")

    def _shown_type(self, type: str) -> str:
        """A type that no schema and no script names may have been made from a stored value."""
        return type if self._catalog.versions(type) or type in self._program.sources.literals else "TYPE"

    def undeclared(self, kind: str, results: list[UpcastEvent]) -> Fault:
        """Return the fault for results that a kind was not known to have, with the line that declares them."""
        types = list(dict.fromkeys(self._shown_type(result.type) for result in results))
        problem = f"turns a {kind} into {' + '.join(types) or 'no event'}"
        if len(results) > len(types):
            problem += ", more than once"
        fix = self._fix_for_undeclared(kind, types)
        return self._program.fault(UNDECLARED_ROUTE._replace(fix=fix), f"{problem}.")

    def _fix_for_undeclared(self, kind: str, types: list[str]) -> str:
        if lacking := [type for type in types if not self._catalog.versions(type)]:
            return f"Mend the upcaster, or write the schema of {lacking[0]}: `wb new {lacking[0]}` starts it."
        if Kind.parse(kind) not in self._catalog:
            return f"Write the schema of {kind}: `wb init` infers it."
        into = json.dumps(sorted({*self._declared.get(kind, _UNDECLARED).into, *types}), ensure_ascii=False)
        line = f"into = {into}" if types else 'dropped = "REASON"'
        return f"Mend the upcaster. If it is meant, put `{line}` under `[steps.{json.dumps(kind)}]`."


class _Call:
    """The function of one step."""

    def __init__(
        self, steps: ProgramSteps, source: Kind, targets: tuple[Kind, ...], is_upcast: bool, may_drop: bool
    ) -> None:
        self.program = steps.upcaster.program
        self._steps = steps
        self._source = source
        self._targets = targets
        self._is_upcast = is_upcast
        self._may_drop = may_drop

    def __call__(self, data: Any, context: Context) -> Any:
        results = self._steps.upcaster.results(context.stored_row)
        kinds = [self._steps.kind_of(result) for result in results]
        if not self._are_expected(kinds):
            raise self._steps.undeclared(str(self._source), results)
        for result, kind in zip(results, kinds, strict=True):
            if kind and result.version not in (None, str(kind.version)):
                code = CHANGES_CURRENT_EVENT._replace(fix=_ALL_THE_WAY)
                raise self.program.fault(code, f"turns a {self._source} into another version than {kind}.")

        payloads = [result.data for result in results]
        self.program.require_undistorted(f"the step from {self._source}", data, payloads)
        self._keep_metadata(results, context)
        return payloads[0] if self._is_upcast else list(zip(map(str, kinds), payloads, strict=True))

    def _are_expected(self, kinds: list[Kind | None]) -> bool:
        if not kinds:
            return self._may_drop
        return all(kind in self._targets for kind in kinds) and (len(kinds) == 1 or not self._is_upcast)

    def _keep_metadata(self, results: list[UpcastEvent], context: Context) -> None:
        changed = [result.metadata for result in results if result.metadata is not None]
        if not changed:
            return
        if changed != [changed[0]] * len(results):
            code = BAD_SPLIT._replace(fix="Give all parts the same metadata.")
            raise self.program.fault(code, f"gives each part of a {self._source} other metadata.")
        context.metadata = changed[0]
