"""Replaying a store once, and judging the result: by the oracles, and by a second run under another hash seed."""

from collections.abc import Callable, Container, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from workbench.project import Project
from workbench.replay.comparison import Comparison
from workbench.replay.divergence import Divergence
from workbench.replay.evidence import missing_evidence
from workbench.replay.examples import ExampleBuilder
from workbench.replay.loop import ReplayStats
from workbench.replay.observers import Digest
from workbench.replay.oracle_check import OracleCheck, OracleVerdict
from workbench.replay.oracles import Oracle, configured_oracles, oracles_lacking_in
from workbench.replay.reader import Reader
from workbench.replay.route import Route
from workbench.replay.spool import spool_folder
from workbench.replay.tasks import Replay, Result, Task, run_task
from workbench.replay.until import Until, go_back
from workbench.results.findings import Findings, refuse
from workbench.stores.source import Selection, Source
from workbench.workers.options import PoolOptions
from workbench.workers.pool import Workers


class Replayed(msgspec.Struct):
    """A finished replay. Its store is still open."""

    source: Source
    stats: ReplayStats
    findings: Findings  # all of them
    oracles: OracleVerdict
    check: OracleCheck
    examples: ExampleBuilder
    repeated: int  # how many events were replayed a second time
    absent_oracles: list[str] = []  # those that a copy lacks


@contextmanager
def replayed(
    project: Project,
    selection: Selection,
    pool: PoolOptions,
    replay: Replay,
    against: Path | None = None,
    on_result: Callable[[Result], object] = lambda result: None,
    without: Container[str] = (),
    until: Until | None = None,
) -> Iterator[Replayed]:
    """Replay the project's store. `on_result` gets each task's result, for the observers that `replay` brings."""
    refuse(project.faults())
    pool.require_server(project.config.store, "the store")
    oracles = [oracle for oracle in _oracles_for(project, replay, against, until) if oracle.projection not in without]
    with ExitStack() as stack:
        first_pool = stack.enter_context(pool.start(project, seed=1))
        second_pool = stack.enter_context(pool.start(project, seed=2, count=1))
        source = stack.enter_context(project.open_store())
        comparison = stack.enter_context(Comparison(project))
        folder = stack.enter_context(spool_folder(project, is_local=not pool.scheduler))

        absent = oracles_lacking_in(project, source) if source.is_copy and oracles and not against else []
        oracles = [oracle for oracle in oracles if oracle.projection not in absent]
        with source.db.snapshot():
            source.pin()
            project.read_lookups(source)
            go_back(source, until)
            check = OracleCheck(project, source, selection, oracles, comparison, folder)

        examples = ExampleBuilder(Reader(project, source), replay.show_values)
        divergence = Divergence((first_pool, second_pool), ("first run", "second run"), examples)
        route = _route(first_pool, source, replay, check)
        repeated = _run(route, second_pool, check, divergence, on_result)
        for name, position in check.checkpoints.items():
            _replay_to_checkpoint(first_pool, source, check, name, position)

        evidence = missing_evidence(project, source, selection, route.stats)
        findings = Findings.join(route.stats.findings, evidence, divergence.findings)
        verdict = check.verdict(examples, replay_failed=bool(findings))
        findings.extend(verdict.findings)
        yield Replayed(source, route.stats, findings, verdict, check, examples, repeated, absent)


def _oracles_for(project: Project, replay: Replay, against: Path | None, until: Until | None) -> list[Oracle]:
    if replay.projections == ():
        return []
    oracles = configured_oracles(project, against)
    is_past = until is not None
    return [] if is_past and not against else oracles  # production knows only the present


def _route(workers: Workers, source: Source, replay: Replay, check: OracleCheck) -> Route:
    """Return the tasks of a replay, with the observers that the oracles need."""
    observed = replace(replay, observers=(*check.observers(check.at_the_end), *replay.observers))
    keyed = check.keyed if replay.projections is None else check.keyed.intersection(replay.projections)
    return Route(workers, source, check.selection, observed, keyed=bool(keyed))


def _run(
    route: Route, second: Workers, check: OracleCheck, divergence: Divergence, on_result: Callable[[Result], object]
) -> int:
    """Run a route, and its first partition a second time. Return how many events ran twice."""
    repeats = _repeat_first_partition(route, second)
    repeated = 0
    for task, result in route.results("Replaying"):
        check.add(task, result, check.at_the_end)
        on_result(result)
        if Digest in result.observed and not result.stats.findings:
            repeat, future = repeats[task.partition.log_order]
            repeated = result.stats.counts["events_read"]
            divergence.compare([(repeat, result)], [(repeat, future.result())])
    return repeated


def _repeat_first_partition(route: Route, second: Workers) -> "dict[bool, tuple[Task, Future[Result]]]":
    """Run it under another hash seed too, to find results that vary. `verify` does so for the whole log."""
    digest = partial(Digest, exact=True)
    first = route.tasks[0]
    # What equals the first run's events is as valid as those.
    unchecked = replace(first.replay, observers=(digest,), trusting=True)
    repeats = [replace(first, replay=unchecked)]
    route.tasks[0] = first.observed_by(*first.replay.observers, digest)
    if route.keyed_task and len(route.tasks) == 1:
        repeats.append(replace(route.keyed_task, replay=unchecked))
        route.keyed_task = route.keyed_task.observed_by(*first.replay.observers, digest)
    return {task.partition.log_order: (task, second.submit(run_task, task)) for task in repeats}


def _replay_to_checkpoint(workers: Workers, source: Source, check: OracleCheck, name: str, position: int) -> None:
    past = source.with_layout(source.layout)
    past.last_position = min(position, source.last_position or position)
    past.at_checkpoint = True
    replay = Replay(projections=(name,), observers=check.observers([name])[:2])
    route = Route(workers, past, check.selection, replay, keyed=name in check.keyed)
    for task, result in route.results(f"Replaying {name} to its checkpoint"):
        check.add(task, result, [name])
