"""Comparing a replay's states with the oracles, less the differences that were accepted."""

from collections.abc import Iterator
from functools import partial
from typing import Literal

import msgspec

from workbench.errors import WorkbenchError
from workbench.json_values import codec
from workbench.json_values.diff import FieldDiff
from workbench.json_values.paths import ABSENT
from workbench.privacy.aliases import keyed_by_times
from workbench.project import Project
from workbench.replay import differences
from workbench.replay.comparison import Comparison, DuplicateKey, Pair, same_key
from workbench.replay.differences import Difference, mismatches, says_anything
from workbench.replay.evidence import NOTHING_CHECKED
from workbench.replay.examples import ExampleBuilder
from workbench.replay.experiment import Moment
from workbench.replay.export_slips import likely_causes
from workbench.replay.observers import Item, SetAside, SpooledStates
from workbench.replay.oracles import Oracle, OracleReader
from workbench.replay.snapshots import SnapshotCheck
from workbench.replay.tasks import MakeObserver, Result, Task
from workbench.results.findings import Fault, Findings
from workbench.results.shown import Evidence
from workbench.runtime.accepted import Accepted, AcceptedEntry
from workbench.stores.source import Selection, Source

KEYS_LISTED = 1000
_MESSAGES = {
    differences.ORACLE_MISMATCH: "A state of {} differs from production's.",
    differences.MISSING_IN_ORACLE: "Production lacks a key of {}.",
    differences.MISSING_IN_REPLAY: "The replay lacks a key that production has for {}.",
    differences.SNAPSHOT_MISMATCH: "A snapshot differs from the replayed state of {}.",
    differences.SNAPSHOT_AHEAD: "A snapshot of {} is ahead of its stream.",
}


class OracleVerdict(msgspec.Struct):
    """What the oracles say of a replay."""

    checkpoints: dict[str, int]  # by projection
    keyed_left_out: bool  # projections with keys of their own were not compared, since streams are missing
    findings: Findings = msgspec.field(default_factory=Findings)
    compared: int = 0
    different: int = 0
    streams: list[str] = []  # the first of those that differ
    accepted: set[str] = set()  # the digests of accepted differences that are still there
    stale: list[AcceptedEntry] = []  # and the entries of those that are not


class OracleCheck:
    """Reads the oracles when it is made. `add` the result of each task, then ask for the `verdict`."""

    def __init__(
        self,
        project: Project,
        source: Source,
        selection: Selection,
        oracles: list[Oracle],
        comparison: Comparison,
        spool_folder: str | None,
    ) -> None:
        self.project = project
        self.selection = selection
        self._chosen = set(map(same_key, selection.streams))
        self.comparison = comparison
        self._spool_folder = spool_folder
        self.keyed = {projection.name for projection in project.projections if projection.key}
        self._places = {projection.name: projection.place for projection in project.projections}
        self.oracles: dict[str, Oracle] = {}  # by projection, if it gave any answer
        self.checkpoints: dict[str, int] = {}
        self.snapshots = tuple(str(oracle.projection) for oracle in oracles if oracle.snapshots)
        if self.keyed.intersection(self.snapshots):
            raise WorkbenchError("[oracles]: snapshots are of streams, so they cannot judge a projection with a `key`.")
        self._empty: list[str] = []
        for oracle in oracles:
            if oracle.query or oracle.file or oracle.tables:
                self._read(OracleReader(project, source, oracle))
        self._against = next((oracle.name for oracle in oracles if oracle.projection is None), None)
        self._compared = 0
        self._informative: dict[str, bool] = {}  # by projection: whether a row had anything to compare
        self._set_aside: set[str] = set()
        self._is_past = source.at_checkpoint
        self._incomplete = selection.partial  # of keyed projections, which need every stream
        self._from_snapshots: list[Difference] = []
        self._without_snapshot = set(self.snapshots)
        self.before_snapshots: set[str] = set()  # the steps that snapshots have judged

    def _read(self, reader: OracleReader) -> None:
        oracle = reader.oracle
        names = set()

        def answers() -> Iterator[Item]:
            for name, key, state in reader.answers():
                names.add(name)
                yield Item(name, key, codec.encode(state))

        try:
            self.comparison.add("right", answers())
        except DuplicateKey:
            raise WorkbenchError(f"{oracle.name} has two rows for one key. It needs one state per key.") from None
        self.oracles |= dict.fromkeys(sorted(names), oracle)
        if reader.checkpoint is not None:
            self.checkpoints |= dict.fromkeys(names, reader.checkpoint)
        if not names:
            self._empty.append(oracle.name)

    @property
    def at_the_end(self) -> list[str]:
        """The projections whose oracles have no checkpoint, and so judge the final states."""
        return [name for name in self.oracles if name not in self.checkpoints]

    def observers(self, names: list[str]) -> tuple[MakeObserver, ...]:
        """Return the observers whose results `add` needs, for a replay that is judged for these projections."""
        observers: list[MakeObserver] = [SetAside]
        if names:
            observers.append(partial(SpooledStates, names=names, folder=self._spool_folder))
        if self.snapshots:
            observers.append(partial(SnapshotCheck, names=self.snapshots))
        return tuple(observers)

    def add(self, task: Task, result: Result, names: list[str]) -> None:
        """Take a task's states of the named projections, and what it found in snapshots."""
        if names:
            self.comparison.add("left", result.of(SpooledStates))
        self._set_aside.update(map(same_key, result.of(SetAside)))
        self._incomplete |= task.partition.log_order and bool(result.of(SetAside))
        if SnapshotCheck in result.observed:
            self._from_snapshots += result.of(SnapshotCheck).differences
            self._without_snapshot -= result.of(SnapshotCheck).compared
            self.before_snapshots |= result.of(SnapshotCheck).steps

    def differences(self) -> Iterator[Difference]:
        """Yield every difference, accepted or not."""
        yield from self._from_snapshots
        self._compared = 0
        for name, oracle in self.oracles.items():
            if name in self.keyed and self._incomplete:
                continue
            for pair in self.comparison.pairs(name):
                if pair.left is None and name not in self.keyed and not self._was_replayed(pair.key):
                    continue
                self._compared += 1
                if difference := self._difference(name, pair, oracle.columns):
                    yield difference

    def _was_replayed(self, stream_id: str) -> bool:
        """Tell whether a stream was chosen, and was not set aside."""
        if same_key(stream_id) in self._set_aside:
            return False
        return same_key(stream_id) in self._chosen if self._chosen else self.selection.samples(stream_id)

    def _difference(self, name: str, pair: Pair, has_columns: bool) -> Difference | None:
        key, ours, theirs = pair
        state = ABSENT if ours is None else codec.decode(ours)
        expected = ABSENT if theirs is None else codec.decode(theirs)
        if ours is None or theirs is None:
            self._informative[name] = True
            code = differences.MISSING_IN_REPLAY if ours is None else differences.MISSING_IN_ORACLE
            return Difference(code, name, key, [FieldDiff((), state, expected)])

        if not self._informative.get(name):
            self._informative[name] = says_anything(state, expected, has_columns)
        if ours != theirs and (found := mismatches(state, expected, has_columns)):
            return Difference(differences.ORACLE_MISMATCH, name, key, found)
        return None

    def verdict(self, examples: ExampleBuilder, replay_failed: bool) -> OracleVerdict:
        """Turn the differences that are not accepted into findings."""
        accepted = Accepted.read(self.project.config.root).differences
        known = {entry.digest for entry in accepted}
        keyed_by = {entry.keyed_by for entry in accepted} - {0}
        still_there: set[str] = set()
        verdict = OracleVerdict(self.checkpoints, self._incomplete and not self.keyed.isdisjoint(self.oracles))
        for difference in self.differences():
            if known and (digests := known.intersection(_digests(difference, examples, keyed_by))):
                still_there |= digests
                verdict.accepted.add(difference.digest)
            else:
                self._report(verdict, difference, examples)
        verdict.compared = self._compared

        is_complete = not (self.selection.partial or self._is_past or replay_failed)
        for problem in self._nothing_checked(is_complete, replay_failed or bool(verdict.findings)):
            verdict.findings.add(NOTHING_CHECKED, problem)
        if is_complete:
            verdict.stale = self._stale(accepted, still_there)
        return verdict

    def _report(self, verdict: OracleVerdict, difference: Difference, examples: ExampleBuilder) -> None:
        fault = Fault(difference.code, self._message(difference), self._places[difference.projection])
        verdict.findings.add_fault(fault, partial(self._example, examples, difference))
        verdict.different += 1
        if difference.projection not in self.keyed and len(verdict.streams) < KEYS_LISTED:
            verdict.streams.append(difference.key)

    def _stale(self, accepted: list[AcceptedEntry], still_there: set[str]) -> list[AcceptedEntry]:
        """List the accepted differences that are gone."""
        judged = {*self.oracles, *self.snapshots}
        if self._against:  # which has replaced the configured oracle only for this run
            judged.difference_update(self.project.config.oracles)
        return [entry for entry in accepted if entry.digest not in still_there and entry.about in judged]

    def _message(self, difference: Difference) -> str:
        oracle = self.oracles.get(difference.projection)
        causes = likely_causes(difference, oracle.columns) if oracle else []
        return " ".join([_MESSAGES[difference.code].format(difference.projection), *causes])

    def _example(self, examples: ExampleBuilder, difference: Difference) -> Evidence:
        name = difference.projection
        keyed = name in self.keyed
        until = Moment(difference.sequence, self.checkpoints.get(name))
        origins = examples.origin_of(name, difference.key, keyed, until), None
        example = examples.of_difference(difference.key, keyed, difference.fields, ("replay", "production"), origins)
        example["sequence"] = difference.sequence
        return example

    def _nothing_checked(self, complete: bool, failed: bool) -> Iterator[str]:
        yield from (f"There are no rows in {name}." for name in self._empty)
        for name, is_informative in self._informative.items():
            if not is_informative:
                yield f"Each column of {self.oracles[name].name} is empty, and is no field of {name}."
        if self._against and not (self._compared or failed or self._empty):
            yield f"No row of {self._against} can be judged by the chosen streams."
        if complete:
            for name in self._without_snapshot:
                yield f"No snapshot in the store has the shape of a state of {name}."


def _digests(difference: Difference, examples: ExampleBuilder, keyed_by: set[int | Literal["time"]]) -> list[str]:
    """List the digests under which a difference may have been accepted."""
    plain = difference.digest
    digests = [plain]
    for key in keyed_by:
        if key == "time":
            digests += keyed_by_times(examples.rows_of(difference.key), plain)
        else:
            digests.append(examples.store_key.digest(plain, key))
    return digests
