"""Taking events back to an older version by their steps' `down`, for a release that cannot read the newer one."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from workbench.errors import WorkbenchError, did_you_mean
from workbench.events import Event, Kind, Row
from workbench.json_values import codec
from workbench.json_values.diff import FieldDiff, diff
from workbench.results.findings import Code, Fault, place_of
from workbench.upcasting.chain import Chain
from workbench.upcasting.executor import Executor, Stream
from workbench.upcasting.kinds import stored_kind
from workbench.upcasting.not_yet_written import NOT_YET_WRITTEN, Promise
from workbench.upcasting.runtime import Lookup, encode_event, look_up
from workbench.upcasting.steps import Step

CANNOT_GO_DOWN = Code(
    "cannot-go-down",
    "An event cannot be written in an older version: a `down` fails on it, or that version would lose a part of it.",
    "Mend the `down`. If the old version has no place for the value, repair the event first, or do not go back.",
)


class Downcaster:
    """Takes each event of a later version back to one of the named kinds."""

    def __init__(self, chain: Chain, to: Iterable[str]) -> None:
        """Raises an error unless each step after those kinds is a rename, or an upcast with a `down`."""
        self._catalog = chain.catalog
        self.steps: dict[Kind, Step] = {}  # by the kind that each leads to
        names = [to] if isinstance(to, str) else to
        for name in names:
            kind = Kind.parse(name)
            if kind not in chain.catalog:
                raise WorkbenchError(f"{name} has no schema.{did_you_mean(name, map(str, chain.catalog))}")
            for step in chain.steps_from(kind):
                _require_way_down(step, name)
                if self.steps.setdefault(step.targets[0], step) is not step:
                    raise WorkbenchError(f"{step.targets[0]} could go down in two ways. Name only one of the kinds.")

    def down(self, row: Row, stream: Stream) -> Row:
        """Return a row in its older version, or itself. Raises `Fault` unless upcasting that gives the same event."""
        old = row
        last_step = None
        kind = stored_kind(self._catalog, row.type, row.version)
        while step := kind and self.steps.get(kind):
            kind = next(known for known in self._catalog.versions(step.sources[0].type) if known == step.sources[0])
            text = _undone(step, old.data, row, stream.executor)
            if violation := self._catalog[kind].violation(text):
                message = f"A {row.kind} would be an invalid {kind}: {violation.rule}."
                raise Fault(CANNOT_GO_DOWN, message, step.place, violation.path, row)
            old = replace(old, type=kind.type, version=kind.version, data=text)
            last_step = step
        if last_step:
            for path, _, _ in diff(_as_read(row, stream), _as_read(old, stream), _same_value):
                message = f"{old.kind} cannot hold all of a {row.kind}."
                raise Fault(CANNOT_GO_DOWN, message, last_step.place, path[2:], row)
        return old


def _require_way_down(step: Step, goal: str) -> None:
    if step.renumbers:
        raise WorkbenchError(f"{step.place}: events cannot go down to {goal} through the {step.action} {step.name}.")
    if step.action == "upcast" and not step.down:
        raise WorkbenchError(f"{step.place}: {step.name} has no `down`, so events cannot go down to {goal}.")


def _undone(step: Step, payload: bytes, row: Row, executor: Executor) -> bytes:
    if not step.down:
        return payload
    try:
        older = executor.chain.as_json(step.down(executor.decode(payload)))
        return codec.round_trip(older, executor.decode)[0]
    except Exception as error:
        message = f"The `down` of {step.name} raised {type(error).__name__}, or gave no JSON."
        raise Fault(CANNOT_GO_DOWN, message, place_of(error, step.place), row=row) from error


def _as_read(row: Row, stream: Stream) -> list[Any]:
    return [[data, codec.decode(new.metadata or b"null")] for new, data in stream.fork().push(row)]


def _same_value(pair: FieldDiff) -> bool:
    left, right = (codec.canonical(codec.encode(value)).removesuffix(b".0") for value in pair[1:])
    return left == right


def downcast_events(
    executor: Executor, events: Iterable[Event], to: Iterable[str], promise: Promise, earlier: Lookup | None
) -> Iterator[Event]:
    """Yield events, which must have their versions, in the kinds that `to` names. Other events stay as they are."""
    downcaster = Downcaster(executor.chain, to)
    streams: dict[str, Stream] = {}

    def downcast(event: Event) -> Event:
        stream = streams.get(event.stream_id)
        if not stream:
            stream = Stream(executor, partial(look_up, executor, event, earlier))
        row, _ = encode_event(executor, event)
        old = downcaster.down(row, stream)
        for entry in promise.broken_by(old):
            raise Fault(NOT_YET_WRITTEN, f"This release has promised not to write {entry} yet.", row=row)
        if executor.chain.needed:
            streams[event.stream_id] = stream
            stream.push(row)
        if old is row:
            return event
        return replace(event, type=old.type, version=old.version, data=executor.decode(old.data), model=None)

    return map(downcast, events)
