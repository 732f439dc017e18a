"""Where two routes whose digests differ part, and why."""

import bisect
from typing import Any

import msgspec
from msgspec.structs import replace

from workbench.events import Row
from workbench.findings import Code, Findings, Place
from workbench.json_values import codec
from workbench.json_values.diff import explain_diff
from workbench.json_values.paths import ABSENT
from workbench.project import Project
from workbench.replay.jobs import EVENTS, NUMBERS, Digests, Job, loop_for, work
from workbench.replay.loop import Track
from workbench.replay.showing import ExampleBuilder
from workbench.states import as_json, fingerprint, plain, plain_key
from workbench.stores.store import Selection
from workbench.workers.pool import Workers

EVENTS_DIFFER = Code(
    "events-differ",
    "A stream's events in the migrated copy are not those that upcasting on the fly gives.",
    "Do not migrate. Look for a step that keeps state between calls, or a column that changes what it is given.",
)
DEPENDS_ON_NUMBERING = Code(
    "depends-on-numbering",
    "A state is made from `position` or `sequence`, which splits, merges and drops change when they are migrated.",
    "Keep those numbers out of the state, or go on upcasting on the fly.",
)
UNREPEATABLE = Code(
    "unrepeatable",
    "The same events gave different results in two runs.",
    "Sort what comes out of a set, avoid `hash()` and `id()`, and keep no state outside the projection's.",
)


class Glimpse(msgspec.Struct):
    """One route after a number of events: the last of them, and one state."""

    count: int = 0
    digest: object = None
    row: Row | None = None
    state: Any = ABSENT


def glimpse(project: Project, task: tuple[Job, str, str, int | None]) -> Glimpse:
    """Of a stream's events, or of a projection's state for a key, after `until` events or at the end."""
    job, what, key, until = task
    seen = Glimpse()
    with job.view.open() as store:
        loop = loop_for(project, store, replace(job, only=(what,)))
        digests = Digests(loop, replace(job, digests="each"))

        def on_event(row: Row, track: Track) -> None:
            seen.count += 1
            if until is None or seen.count > until:
                return
            digests.event(row, track)
            seen.row, seen.digest = row, digests.so_far() if what == EVENTS else None
            if seen.count == until:
                for projection, states in loop.states.items():
                    for state in [loop.result(projection, it) for each, it in states.items() if plain_key(each) == key]:
                        seen.digest, seen.state = fingerprint(state), as_json(state)

        loop.on_event = on_event
        loop.play(job.selection if job.keyed else Selection(streams=(key,)), log_order=job.keyed)
    if until is not None and seen.count < until:
        seen.row = None
    return seen


class Parting:
    """Explains, part by part, why `left` on one pool and `right` on another, with another hash seed, differ."""

    def __init__(self, pools: tuple[Workers, Workers], sides: tuple[str, str], shower: ExampleBuilder) -> None:
        self.pools, self.sides, self.shower = pools, sides, shower
        self.findings = Findings()
        self.states_different = self.streams_different = 0

    def explain(self, left: Job, right: Job) -> None:
        left, right = (replace(job, digests="each", states=(), snapshots=()) for job in (left, right))
        first, second = self.pools
        self.shower.redactor.safe_texts.update(
            ("kind", "data", "metadata", "recorded_at"), map(str, first.project.catalog)
        )
        futures = [first.submit(work, left), second.submit(work, right), second.submit(work, left)]
        ours, theirs, again = (future.result().digests for future in futures)
        differing = [key for key in {**ours, **theirs} if key[0] != NUMBERS and ours.get(key) != theirs.get(key)]
        if not differing:
            self.findings.add(UNREPEATABLE, "Two runs differed, and did not when they were repeated.")
        for what, key in differing:
            self.streams_different += what == EVENTS
            self.states_different += what != EVENTS
            events_differ = (
                self.streams_different if left.keyed else ours.get((EVENTS, key)) != theirs.get((EVENTS, key))
            )
            renumbered = left.keyed or ours.get((NUMBERS, key)) != theirs.get((NUMBERS, key))
            if what != EVENTS and events_differ:
                continue  # the events are the cause
            subject = "The events of a stream differ" if what == EVENTS else f"A state of {what} differs"
            other = right
            if ours.get((what, key)) != again.get((what, key)) or (what != EVENTS and not renumbered):
                code, message, other = UNREPEATABLE, f"{subject} between two runs of the same code.", left
            elif what == EVENTS:
                code, message = EVENTS_DIFFER, f"{subject} between the routes."
            else:
                code, message = DEPENDS_ON_NUMBERING, f"{subject} between the routes, because of position or sequence."
            place = self._place(what)
            wanted = self.findings.wants_example(code, message, place)
            self.findings.add(code, message, place, **(self._example(left, other, what, key) if wanted else {}))

    def _place(self, what: str) -> Place | None:
        return next((each.place for each in self.pools[0].project.projections if each.name == what), None)

    def _example(self, left: Job, right: Job, what: str, key: str) -> dict[str, Any]:
        def look(until: int | None) -> list[Glimpse]:
            futures = [
                pool.submit(glimpse, (job, what, key, until))
                for pool, job in zip(self.pools, (left, right), strict=True)
            ]
            return [future.result() for future in futures]

        length = max(each.count for each in look(None))
        # A pass over the whole log is too dear to repeat for each halving.
        steps = range(1, 1 if left.keyed else length)
        until = (
            length
            if left.keyed
            else 1 + bisect.bisect_left(steps, True, key=lambda n: len({it.digest for it in look(n)}) > 1)
        )
        ours, theirs = look(until)
        if what == EVENTS:
            found = list(explain_diff(*(_content(each.row) for each in (ours, theirs))))
            found = [it._replace(path=it.path[1:]) if it.path[:1] == ("data",) and it.path[1:] else it for it in found]
        else:
            found = list(explain_diff(ours.state, theirs.state))
        row = None if left.keyed else ours.row or theirs.row
        where = {"position": row.position, "sequence": row.sequence, "kind": row.kind} if row else {}
        sides = self.sides if right is not left else ("first run", "second run")
        return self.shower.example(key, left.keyed, found, sides, **where)


def _content(row: Row | None) -> Any:
    if row is None:
        return ABSENT
    data, metadata = (
        None if codec.why_unreadable(it or b"") else codec.decode(it or b"") for it in (row.data, row.metadata)
    )
    return {"kind": row.kind, "data": data, "metadata": metadata, "recorded_at": plain(row.recorded_at)}
