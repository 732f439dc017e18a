"""Holding a replay's states against the oracles, less the differences that were accepted."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack

from workbench.errors import WorkbenchError
from workbench.findings import counted
from workbench.json_values import codec
from workbench.json_values.diff import FieldDiff
from workbench.json_values.paths import ABSENT
from workbench.project import Project
from workbench.replay import verdicts
from workbench.replay.accepted import FILE, Accepted, Entry
from workbench.replay.jobs import Result
from workbench.replay.oracles import Oracle, Reading
from workbench.replay.showing import NOTHING_CHECKED, ExampleBuilder
from workbench.replay.spool import Spool
from workbench.replay.verdicts import Difference, mismatches, same_key, says_anything
from workbench.report import Report
from workbench.stores.store import Selection, Store

KEYS_LISTED = 1000
_MESSAGES = {
    verdicts.ORACLE_MISMATCH: "A state of {} differs from production's.",
    verdicts.MISSING_IN_ORACLE: "Production lacks a key of {}.",
    verdicts.MISSING_IN_REPLAY: "The replay lacks a key that production has for {}.",
    verdicts.SNAPSHOT_MISMATCH: "A snapshot differs from the replayed state of {}.",
    verdicts.SNAPSHOT_AHEAD: "A snapshot of {} is ahead of its stream.",
}


class Judge:
    """Reads the oracles when it is made. Give it each result with `hear`, then ask for `differences`."""

    def __init__(
        self, project: Project, store: Store, selection: Selection, oracles: list[Oracle], stack: ExitStack
    ) -> None:
        self.project, self.selection = project, selection
        self.keyed = {projection.name for projection in project.projections if projection.key}
        self.spool = stack.enter_context(Spool(project))
        self.oracles: dict[str, Oracle] = {}  # by projection, if it gave any answer
        self.checkpoints: dict[str, int] = {}
        self.silent: list[str] = []
        self.snapshots = tuple(str(oracle.projection) for oracle in oracles if oracle.snapshots)
        if self.keyed.intersection(self.snapshots):
            raise WorkbenchError("[oracles]: snapshots are of streams, so they cannot judge a projection with a `key`.")
        for oracle in oracles:
            if oracle.query or oracle.file:
                self._read(Reading(project, store, oracle))
        self.compared = 0
        self._asked_for = next((oracle.name for oracle in oracles if oracle.projection is None), None)  # --against
        self._judged: dict[str, bool] = {}  # by projection: whether a row had anything to compare
        self._aside: set[str] = set()
        self._incomplete = selection.partial  # of keyed projections, which need every stream
        self._from_snapshots: list[Difference] = []
        self._without_snapshot = set(self.snapshots)

    def _read(self, reading: Reading) -> None:
        oracle, names = reading.oracle, set()

        def answers() -> Iterator[tuple[str, str, bytes]]:
            for name, key, state in reading.answers():
                names.add(name)
                yield name, key, codec.encode(state)

        try:
            self.spool.add("theirs", answers())
        except sqlite3.IntegrityError:
            raise WorkbenchError(f"{oracle.name} has two rows for one key. It needs one state per key.") from None
        self.oracles |= dict.fromkeys(sorted(names), oracle)
        self.checkpoints |= dict.fromkeys(names, reading.checkpoint) if reading.checkpoint is not None else {}
        self.silent += [] if names else [oracle.name]

    def hear(self, result: Result, names: list[str], keyed: bool) -> None:
        try:
            self.spool.add("ours", (state for state in result.states if state[0] in names))
        except sqlite3.IntegrityError:
            raise WorkbenchError("A projection has two keys that are spelled alike, such as 1 and '1'.") from None
        self._aside.update(map(same_key, result.aside))
        self._incomplete |= keyed and bool(result.aside)
        self._from_snapshots += result.differences
        self._without_snapshot -= result.met_snapshots

    def differences(self) -> Iterator[Difference]:
        yield from self._from_snapshots
        chosen = set(map(same_key, self.selection.streams))
        for name, oracle in self.oracles.items():
            if name in self.keyed and self._incomplete:
                continue
            for key, ours, theirs in self.spool.pairs(name):
                unread = same_key(key) not in chosen if chosen else not self.selection.has(key)
                if ours is None and name not in self.keyed and (unread or same_key(key) in self._aside):
                    continue
                self.compared += 1
                state, expected = (ABSENT if it is None else codec.decode(it) for it in (ours, theirs))
                if not self._judged.get(name):
                    self._judged[name] = (
                        ours is None or theirs is None or says_anything(state, expected, oracle.columns)
                    )
                if ours is None or theirs is None:
                    code = verdicts.MISSING_IN_REPLAY if ours is None else verdicts.MISSING_IN_ORACLE
                    yield Difference(code, name, key, [FieldDiff((), state, expected)])
                elif ours != theirs and (found := mismatches(state, expected, oracle.columns)):
                    yield Difference(verdicts.ORACLE_MISMATCH, name, key, found)

    def add_verdict(
        self, report: Report, shower: ExampleBuilder, unaccepted: list[tuple[Entry, Difference]] | None = None
    ) -> set[tuple[str, str]]:
        """Returns the identities of the accepted differences that are not known to be stale."""
        accepted = Accepted.read(self.project.config.root).differences
        known, met, listed = {entry.digest for entry in accepted}, set(), list[str]()
        places = {projection.name: projection.place for projection in self.project.projections}
        counts, complete = report.counts, not self.selection.partial and not report.findings
        for each in self.differences():
            if known and each.digest in known:
                met.add(each.digest)
                continue
            counts["states_different"] += 1
            keyed, message = each.projection in self.keyed, _MESSAGES[each.code].format(each.projection)
            example = {}
            if report.findings.wants_example(each.code, message, places[each.projection]):
                example = shower.example(each.key, keyed, each.fields, ("replay", "production"), sequence=each.sequence)
            report.findings.add(each.code, message, places[each.projection], **example)
            listed += [each.key] if not keyed and len(listed) < KEYS_LISTED else []
            if unaccepted is not None:
                fields = tuple(filter(None, (shower.redactor.path(it.path) for it in each.fields)))
                entry = Entry(each.code.name, each.digest, each.projection, None if keyed else each.key, fields)
                unaccepted.append((entry, each))
        counts["states_compared"] += self.compared
        report.details["streams_different"] = listed
        for name in self.silent:
            report.findings.add(NOTHING_CHECKED, f"There are no rows in {name}.")
        for name in (name for name, judged in self._judged.items() if not judged):
            message = f"Each column of {self.oracles[name].name} is empty, and is no field of {name}."
            report.findings.add(NOTHING_CHECKED, message)
        if self._asked_for and not self.compared and report.ok:
            report.findings.add(NOTHING_CHECKED, f"No row of {self._asked_for} can be judged by the chosen streams.")
        for name in self._without_snapshot if complete else ():
            report.findings.add(NOTHING_CHECKED, f"No snapshot in the store has the shape of a state of {name}.")
        if self._incomplete and self.keyed.intersection(self.oracles):
            report.notes.append("Projections with keys of their own were not judged: that takes every stream.")
        report.notes += [
            f"{name} was compared at its checkpoint, position {at:,}." for name, at in self.checkpoints.items()
        ]
        if met:
            counts["differences_accepted"] = len(met)
            report.notes.append(f"{FILE} accepts {counted(len(met), 'difference')}.")
        # An entry may be about the configured oracle, which `--against` has only set aside.
        judged = {*self.oracles, *self.snapshots}.difference(self.project.config.oracles if self._asked_for else ())
        stale = [it for it in accepted if complete and it.digest not in met and it.about in judged]
        if stale:
            counts["accepted_stale"] = counts.get("accepted_stale", 0) + len(stale)
            report.details["stale"] = [it.stream_id or it.digest for it in stale[:KEYS_LISTED]]
            report.notes.append(f"{FILE} lists {counted(len(stale), 'stale difference')}. `wb accept` removes those.")
        return {it.identity for it in accepted} - {it.identity for it in stale}
