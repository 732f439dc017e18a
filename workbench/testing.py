"""For your own test suite: Hypothesis strategies for events, and the rules of `wb check-upcasters` as an assertion."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from os import PathLike
from pathlib import Path
from typing import Any

from workbench.libraries import needing_full_install

with needing_full_install("`workbench.testing`"):
    from hypothesis import assume
    from hypothesis import strategies as st

    from workbench.checks.check import check_steps, check_structure, describe, runnable_steps
    from workbench.checks.lock.file import read_lock
    from workbench.checks.step_check import USUAL_EFFORT, Effort, Failure, chain_with_made_up_rows
    from workbench.config import find_config
    from workbench.errors import WorkbenchError, did_you_mean
    from workbench.events import Event, Kind, Row, family_of
    from workbench.guard.entry import call_confined
    from workbench.json_values import codec
    from workbench.project import Project, load_guarded
    from workbench.results.findings import Fault
    from workbench.runtime.loading import load
    from workbench.runtime.project import RuntimeProject
    from workbench.schemas.sampling.payloads import chosen_payloads
    from workbench.schemas.sampling.strategies import payload_strategy
    from workbench.upcasting import faults
    from workbench.upcasting.chain import MISSING_STEP, Chain
    from workbench.upcasting.executor import Executor, Stream
    from workbench.upcasting.steps import Step

__all__ = ["assert_sound", "payloads", "streams"]

Where = RuntimeProject | str | PathLike[str]
_START = datetime(2024, 1, 1, 12, tzinfo=UTC)
_NEVER_STORED = (faults.BROKEN_ASSUMPTION, faults.MISSING_CONTEXT, faults.UNPAIRED_PART)


def payloads(kind: str, project: Where = ".") -> st.SearchStrategy[Any]:
    """Return a strategy for valid payloads of a kind, such as `"Paid.v1"`. Each is yours to change."""
    catalog = _project(project).catalog
    if Kind.parse(kind) not in catalog:
        raise WorkbenchError(f"{kind} has no schema.{did_you_mean(kind, map(str, catalog))}")
    schema = catalog[Kind.parse(kind)]
    chosen = st.sampled_from(chosen_payloads(schema)) if chosen_payloads(schema) else st.nothing()
    return (payload_strategy(schema) | chosen).map(lambda payload: json.loads(codec.encode(payload)))


def streams(
    project: Where = ".", *, types: Sequence[str] | None = None, max_size: int = 10
) -> st.SearchStrategy[list[Event]]:
    """Streams of stored events in mixed versions, with up to `max_size` picks from `types`, or from all.

    A stream could have been stored: what a step `needs` comes before it, the parts of a merge come together, and
    every `assume` holds.
    """
    loaded = _project(project)
    chain = _chain_for_made_up_events(loaded)
    kinds = _kinds_of(chain, types)
    by_kind = {kind: payloads(str(kind), loaded) for kind in chain.catalog}

    @st.composite
    def stream(draw: st.DrawFn) -> list[Event]:
        builder = _StreamBuilder(chain, by_kind, draw)
        for kind in draw(st.lists(st.sampled_from(kinds), min_size=1, max_size=max_size)):
            builder.append(kind, frozenset([kind]))
        assume(builder.events)
        return builder.events

    return stream()


def _chain_for_made_up_events(project: RuntimeProject) -> Chain:
    if not project.chain.looked_up:
        return project.chain
    checked = load_guarded(project.config)
    with checked.guarded() as guard:
        return chain_with_made_up_rows(checked, guard)


def _kinds_of(chain: Chain, types: Sequence[str] | None) -> list[Kind]:
    """List every version of these types, or of all types."""
    if types is None:
        return list(chain.catalog)
    for type in types:
        if not chain.catalog.versions(type):
            raise WorkbenchError(f"{type} has no schema.{did_you_mean(type, {kind.type for kind in chain.catalog})}")
    return [kind for type in types for kind in chain.catalog.versions(type)]


class _StreamBuilder:
    """Draws the events of one stream, and keeps those that a store could hold."""

    def __init__(self, chain: Chain, payloads: dict[Kind, st.SearchStrategy[Any]], draw: st.DrawFn) -> None:
        self._chain = chain
        self._payloads = payloads
        self._draw = draw
        self._stream_id = str(draw(st.uuids(version=4)))
        self._upcasting = Stream(Executor(chain))
        self.events: list[Event] = []

    def append(self, kind: Kind, waiting: frozenset[Kind]) -> None:
        """Add an event with its merge partners, after what their steps need. `waiting` ends a cycle of needs."""
        together = _with_merge_partners(self._chain, kind)
        self._append_needed(together, waiting)

        new = [self._event(part, position) for position, part in enumerate(together, start=len(self.events) + 1)]
        if after := _after(self._upcasting, new):
            self._upcasting = after
            self.events.extend(new)

    def _append_needed(self, kinds: list[Kind], waiting: frozenset[Kind]) -> None:
        needed = [type for kind in kinds for step in self._chain.steps_from(kind) for type in step.needs]
        for type in needed:
            options = [kind for kind in self._chain.catalog.versions(type) if kind not in waiting]
            if options and family_of(type) not in self._upcasting.context:
                earlier = self._draw(st.sampled_from(options))
                self.append(earlier, waiting | {earlier})

    def _event(self, kind: Kind, position: int) -> Event:
        time = _START + timedelta(hours=position)
        payload = self._draw(self._payloads[kind])
        return Event(self._stream_id, kind.type, payload, kind.version, position, position, {}, time)


def assert_sound(
    *steps: Step, project: Where = ".", examples: int = USUAL_EFFORT.examples, seed: int = USUAL_EFFORT.seed
) -> None:
    """Run the rules of `wb check-upcasters` on some steps, or with none given, on the whole project."""
    __tracebackhide__ = True
    if failures := call_confined(lambda: describe(_failures(steps, project, Effort(examples, seed)))):
        raise AssertionError(failures)


def _failures(steps: Sequence[Step], project: Where, effort: Effort) -> list[Failure]:
    loaded = _for_checks(project)
    lock = read_lock(loaded.config.root)
    if not all(isinstance(step, Step) for step in steps):
        raise WorkbenchError("`assert_sound` takes steps. Name a project as `project=`.")
    if steps:
        others = [step for step in loaded.chain.steps if not any(step.sources == given.sources for given in steps)]
        broken = Chain(loaded.catalog, [*others, *steps]).faults()
        failures = [Failure(fault, {}) for fault in broken if fault.code is not MISSING_STEP]
        chosen = [] if failures else list(steps)
    else:
        failures = check_structure(loaded, lock)
        chosen = runnable_steps(loaded)
    return failures + check_steps(loaded, chosen, effort, lock).all_failures


def _project(where: Where) -> RuntimeProject:
    if isinstance(where, RuntimeProject):
        return where
    return load(where)


def _for_checks(where: Where) -> Project:
    if isinstance(where, Project):
        return where
    if isinstance(where, RuntimeProject):
        return load_guarded(where.config)
    return load_guarded(find_config(Path(where)))


def _with_merge_partners(chain: Chain, kind: Kind) -> list[Kind]:
    merge = next((step for step in chain.steps_from(kind) if step.action == "merge"), None)
    if merge is None:
        return [kind]
    reached = [kind, *(target for step in chain.steps_from(kind) for target in step.targets)]
    own = next(index for index, source in enumerate(merge.sources) if source in reached)
    return [*merge.sources[:own], kind, *merge.sources[own + 1 :]]


def _after(upcasting: Stream, events: list[Event]) -> Stream | None:
    """Return the stream after these events, or None if no store would hold them. A step's own fault is ignored."""
    upcasting = upcasting.fork()
    try:
        for event in events:
            upcasting.push(Row.of(event))
        upcasting.finish()
    except Fault as fault:
        upcasting.held = ()
        return None if fault.code in _NEVER_STORED else upcasting
    return upcasting
