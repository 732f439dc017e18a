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
    chain = loaded.chain
    if chain.looked_up:
        checked = load_guarded(loaded.config)
        with checked.guarded() as guard:
            chain = chain_with_made_up_rows(checked, guard)
    for type in types or ():
        if not chain.catalog.versions(type):
            raise WorkbenchError(f"{type} has no schema.{did_you_mean(type, {kind.type for kind in chain.catalog})}")
    kinds = list(chain.catalog) if types is None else [kind for type in types for kind in chain.catalog.versions(type)]
    by_kind = {kind: payloads(str(kind), loaded) for kind in chain.catalog}

    @st.composite
    def stream(draw: st.DrawFn) -> list[Event]:
        stream_id, events, upcasting = str(draw(st.uuids(version=4))), list[Event](), Stream(Executor(chain))

        def append(kind: Kind, waiting: frozenset[Kind]) -> None:
            nonlocal upcasting
            together = _with_merge_partners(chain, kind)
            for type in [type for each in together for step in chain.steps_from(each) for type in step.needs]:
                options = [each for each in chain.catalog.versions(type) if each not in waiting]
                if options and family_of(type) not in upcasting.context:
                    append(earlier := draw(st.sampled_from(options)), waiting | {earlier})
            new = []
            for at, each in enumerate(together, start=len(events) + 1):
                time = _START + timedelta(hours=at)
                new.append(Event(stream_id, each.type, draw(by_kind[each]), each.version, at, at, {}, time))
            if after := _after(upcasting, new):
                upcasting = after
                events.extend(new)

        for kind in draw(st.lists(st.sampled_from(kinds), min_size=1, max_size=max_size)):
            append(kind, frozenset([kind]))
        assume(events)
        return events

    return stream()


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
        others = [step for step in loaded.chain.steps if not any(step.sources == each.sources for each in steps)]
        broken = Chain(loaded.catalog, [*others, *steps]).faults()
        failures = [Failure(fault, {}) for fault in broken if fault.code is not MISSING_STEP]
        chosen = [] if failures else list(steps)
    else:
        failures, chosen = check_structure(loaded, lock), runnable_steps(loaded)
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
