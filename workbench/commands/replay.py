"""`wb replay`: replay the log, and compare the states with production's."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from workbench.commands.accounting import (
    accounting,
    extent,
    findings_in,
    partly,
    read_models_in_part,
    snapshots_left_out,
    without_schema,
)
from workbench.config import ACCEPTED_FILE
from workbench.files.modes import open_privately
from workbench.json_values import codec
from workbench.project import Project
from workbench.replay.observers import States
from workbench.replay.oracle_check import KEYS_LISTED
from workbench.replay.oracles import not_asked
from workbench.replay.replay import Replayed, replayed
from workbench.replay.tasks import Replay, Result
from workbench.replay.until import Until, parse_until, up_to
from workbench.results.findings import counted
from workbench.results.report import Report, Section, Verdict
from workbench.stores.source import EVERYTHING, Selection
from workbench.workers.options import DEFAULT_POOL, PoolOptions


def replay(
    project: Project,
    selection: Selection = EVERYTHING,
    *,
    pool: PoolOptions = DEFAULT_POOL,
    states: Path | None = None,
    against: Path | None = None,
    show_values: bool = False,
    until: str | None = None,
) -> Report:
    """Replay the chosen streams, and write their final states to `states`."""
    how = Replay(observers=(States,) if states else (), show_values=show_values)
    moment = parse_until(until)
    with (
        _states_writer(states) as write,
        replayed(project, selection, pool, how, against, write, until=moment) as done,
    ):
        verdict = Verdict(replay_summary(done), in_the_past(project, moment, against))
        verdict.add(without_schema(project, done.stats), snapshots_left_out(done.stats))
        if done.repeated < done.stats.counts["events_read"] and not done.findings:
            repeated = counted(done.repeated, "event")
            verdict.add(f"Only {repeated} ran again under another hash seed; `wb verify` runs all.")
        verdict.add(partly(selection), read_models_in_part(project, selection, done.stats))
        return Report.of("replay", verdict, *replay_sections(project, selection, done))


def in_the_past(project: Project, until: Until | None, against: Path | None) -> Verdict:
    """Say where a replay has ended, if that was before the end of the log."""
    verdict = Verdict(up_to(until))
    if until is not None and project.config.oracles and not against:
        verdict.add("Production was not asked, since it knows only the present.")
    return verdict


def replay_summary(done: Replayed) -> str:
    """Return the verdict on a replay."""
    oracles = done.oracles
    compared = oracles.compared + done.stats.counts["states_compared"]
    if oracles.different:
        return f"Production differs in {oracles.different:,} of {counted(compared, 'state')}."
    if done.findings:
        return findings_in(done.findings, done.stats)
    accepted = f", apart from {counted(len(oracles.accepted), 'accepted difference')}" if oracles.accepted else ""
    agrees = f" Production agrees on {counted(compared, 'state')}{accepted}." if compared else ""
    return str(Verdict(f"Replayed {extent(done.stats)}.{agrees}", not_asked(done.absent_oracles)))


def replay_sections(project: Project, selection: Selection, done: Replayed) -> tuple[Section, Section]:
    """Return the accounting of a replay, and what its oracles said."""
    read = accounting(project, done.source, selection, done.stats)
    oracles = done.oracles
    said = Section(findings=done.findings, details={"streams_different": oracles.streams})
    said.counts["states_compared"] = oracles.compared + done.stats.counts["states_compared"]
    said.counts["states_different"] = oracles.different
    if oracles.keyed_left_out:
        said.notes.append("Projections with keys of their own were not compared: that takes every stream.")
    said.notes += [
        f"{name} was compared at its checkpoint, position {at:,}." for name, at in oracles.checkpoints.items()
    ]
    if oracles.accepted:
        said.counts["differences_accepted"] = len(oracles.accepted)
        said.notes.append(f"{ACCEPTED_FILE} accepts {counted(len(oracles.accepted), 'difference')}.")
    if stale := oracles.stale:
        said.counts["accepted_stale"] = read.counts.get("accepted_stale", 0) + len(stale)
        said.details["stale"] = [entry.stream_id or entry.digest for entry in stale[:KEYS_LISTED]]
        said.notes.append(
            f"{ACCEPTED_FILE} lists {counted(len(stale), 'stale difference')}. `wb accept` removes those."
        )
    return read, said


@contextmanager
def _states_writer(path: Path | None) -> Iterator[Callable[[Result], object]]:
    """A file gets its name only when it is whole. What is not a plain file, such as /dev/stdout, must stay."""
    if path is None:
        yield lambda result: None
        return
    in_place = path.is_symlink() or (path.exists() and not path.is_file())
    draft = path if in_place else path.with_name(f"{path.name}.partial")
    try:
        with open(draft, "wb", opener=open_privately) as file:
            yield lambda result: file.writelines(
                codec.encode({"projection": name, "key": key, "state": msgspec.Raw(state)}) + b"\n"
                for name, key, state in result.of(States)
            )
        if not in_place:
            draft.replace(path)
    finally:
        if not in_place:
            draft.unlink(missing_ok=True)
