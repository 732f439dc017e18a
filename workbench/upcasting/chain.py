"""The graph of steps between kinds, and what can be wrong with it."""

import graphlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from workbench.errors import WorkbenchError, did_you_mean
from workbench.events import Kind, family_of
from workbench.results.findings import Code, Fault
from workbench.schemas.catalog import Catalog
from workbench.schemas.schema import Schema
from workbench.upcasting.lookups import Lookups, ProvidedRows
from workbench.upcasting.steps import Step

MISSING_STEP = Code(
    "missing-step",
    "An old version has no step that leads on from it.",
    "Add the step, or restore it if it was deleted. `wb new TYPE` drafts one.",
)
FORK = Code("fork", "Two steps leave the same kind.", "Keep one. To lead to several kinds, use `split`.")
CYCLE = Code(
    "cycle", "Steps lead back to a kind that they left.", "Make each step lead to a later version or another type."
)
MISSING_SCHEMA = Code(
    "missing-schema",
    "A step starts from or leads to a kind that has no schema file.",
    "Add the schema file, or correct the kind's name in the step.",
)
UNKNOWN_TYPE = Code(
    "unknown-type",
    "`needs`, a projection or a schema folder names a type that does not exist or is no longer current.",
    "Name the type that such events have after upcasting.",
)


class Scope(NamedTuple):
    """The part of a chain that a migration writes: these steps, on events stored under these types."""

    steps: frozenset[str]  # by name
    families: frozenset[str] | None = None  # None: all

    def covers(self, type: str) -> bool:
        """Tell whether events stored under this type are migrated."""
        return self.families is None or family_of(type) in self.families


class Chain:
    """The schemas, and the step that leaves each kind."""

    def __init__(
        self,
        catalog: Catalog,
        steps: Iterable[Step],
        serialized: Callable[[Any], Any] | None = None,
        lookups: Lookups | None = None,
    ) -> None:
        """`serialized` turns what else a step may return into JSON values."""
        self.catalog = catalog
        self.serialized = serialized
        self.lookups = lookups or ProvidedRows({})
        self.steps = sorted(steps, key=lambda step: (step.sources, step.place))
        self.leaving = {source: step for step in reversed(self.steps) for source in step.sources}
        self.needed = frozenset(family_of(type) for step in self.steps for type in step.needs)
        self.looked_up = sorted({name for step in self.steps for name in step.lookups})

    def as_json(self, result: Any) -> Any:
        """Return what a `down` has given as the models would serialize it, if there are any."""
        return self.serialized(result) if self.serialized else result

    def unchecked(self) -> "Chain":
        """Return the same steps, with schemas that accept anything."""
        return Chain(Catalog(dict.fromkeys(self.catalog, Schema({}))), self.steps, self.serialized, self.lookups)

    def with_lookups(self, lookups: Lookups) -> "Chain":
        """Return the same steps, with other reference data."""
        return Chain(self.catalog, self.steps, self.serialized, lookups)

    def current(self, type: str) -> Kind | None:
        """Return the kind that events of this type end up as, or None if it has no schema or is left by a step."""
        versions = self.catalog.versions(type)
        return versions[-1] if versions and versions[-1] not in self.leaving else None

    def steps_from(self, kind: Kind, scope: Scope | None = None) -> list[Step]:
        """List every step that an event of this kind can pass, nearest first."""
        found: dict[Step, None] = {}
        kinds = [kind]
        for reached in kinds:
            step = self.leaving.get(reached)
            if step and step not in found and (scope is None or step.name in scope.steps):
                found[step] = None
                kinds += step.targets
        return list(found)

    def outcome(self, kind: Kind, scope: Scope | None = None) -> str:
        """Say what becomes of a stored event: unchanged, upcast, split, merged or dropped."""
        steps = self.steps_from(kind, scope) if scope is None or scope.covers(kind.type) else []
        action = next((step.action for step in steps if step.renumbers), "upcast" if steps else "unchanged")
        return {"merge": "merged", "drop": "dropped"}.get(action, action)

    def scope(self, only: Iterable[str]) -> Scope:
        """Return the scope of `--only`, which names types, or kinds to stop at."""
        families = set()
        stops = []
        for name in only:
            if self.catalog.versions(name):
                families.add(family_of(name))
            else:
                stop = self._kind_named(name)
                families.add(stop.family)
                stops.append(stop)

        allowed = Scope(frozenset(step.name for step in self.steps if not _goes_past(step, stops)))
        chosen = [kind for kind in self.catalog if kind.family in families]
        steps = {step for kind in chosen for step in self.steps_from(kind, allowed)}
        scope = Scope(frozenset(step.name for step in steps), frozenset(families))
        self._require_whole_merges(steps, scope)
        return scope

    def _kind_named(self, name: str) -> Kind:
        """Find the kind that `--only` names. A type may be written with slashes for its dots."""
        known = {str(kind): kind for kind in self.catalog}
        known |= {f"{kind.type.replace('.', '/')}.v{kind.version}": kind for kind in self.catalog}
        if name not in known:
            hint = did_you_mean(name, [*known, *(kind.type for kind in self.catalog)])
            raise WorkbenchError(f"--only {name}: no schema has this type or kind.{hint}")
        return known[name]

    def _require_whole_merges(self, steps: set[Step], scope: Scope) -> None:
        """A merge must be written with all of its parts, or not at all."""
        for kind in self.catalog:
            written = self.steps_from(kind, scope) if scope.covers(kind.type) else []
            for step in self.steps_from(kind):
                if step.action == "merge" and step in steps and step not in written:
                    raise WorkbenchError(
                        f"--only would run the merge {step.name} without {kind}. Add `--only {kind.type}`."
                    )

    def faults(self) -> Iterator[Fault]:
        """Yield what keeps the chain from running. No event is read while there is any."""
        yield from self.catalog.faults
        for step in self.steps:
            yield from self._faults_of(step)
        yield from self._missing_steps()
        yield from self._cycles()

    def _faults_of(self, step: Step) -> Iterator[Fault]:
        for kind in dict.fromkeys(step.sources):
            first = self.leaving[kind]
            if first is not step:
                yield Fault(FORK, f"Two steps leave {kind}: this one and the one at {first.place}.", step.place)
        for kind in step.sources + step.targets:
            if kind not in self.catalog:
                hint = did_you_mean(str(kind), map(str, self.catalog))
                yield Fault(MISSING_SCHEMA, f"{kind} has no schema.{hint}", step.place)
        for type in step.needs:
            if problem := self.why_not_current(type):
                yield Fault(UNKNOWN_TYPE, f"{step.name} needs {type}, {problem}", step.place)

    def _missing_steps(self) -> Iterator[Fault]:
        for kind, schema in self.catalog.items():
            later = [other for other in self.catalog.versions(kind.type) if kind < other]
            if later and kind not in self.leaving:
                yield Fault(MISSING_STEP, f"No step leads from {kind} to {later[0]}.", schema.place)

    def _cycles(self) -> Iterator[Fault]:
        try:
            graphlib.TopologicalSorter({kind: step.targets for kind, step in self.leaving.items()}).prepare()
        except graphlib.CycleError as error:
            kinds = error.args[1][::-1]
            message = f"These steps form a cycle: {' -> '.join(map(str, kinds))}."
            yield Fault(CYCLE, message, min(self.leaving[kind].place for kind in kinds))

    def why_not_current(self, type: str) -> str | None:
        """Say why no event has this type after upcasting, as the end of a sentence, or return None."""
        versions = self.catalog.versions(type)
        if not versions:
            return f"which has no schema.{did_you_mean(type, {kind.type for kind in self.catalog})}"
        if versions[-1] in self.leaving:
            return f"which is no longer current ({self.leaving[versions[-1]].name})."
        return None


def _goes_past(step: Step, stops: list[Kind]) -> bool:
    """Tell whether a step leaves one of these kinds, or a later version of one."""
    return any(kind.family == stop.family and not kind < stop for kind in step.sources for stop in stops)
