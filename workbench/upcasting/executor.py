"""The chain executor: rows in, rows out, and a `Fault` where it cannot go on. It does no I/O.

Each step's result is encoded and decoded again. So it is validated in the form that would be stored, and no two steps
ever share an object.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from typing import Any, NoReturn

from msgspec.structs import replace

from workbench.errors import WorkbenchError
from workbench.events import BY_SHAPE, Event, Kind, Row, Version, family_of
from workbench.json_values import codec
from workbench.json_values.codec import MAX_PAYLOAD_BYTES, round_trip
from workbench.json_values.paths import Path
from workbench.results.findings import Code, Fault, place_of
from workbench.schemas.schema import Schema
from workbench.upcasting import faults
from workbench.upcasting.chain import Chain, Scope
from workbench.upcasting.hops import Hop
from workbench.upcasting.kinds import stored_kind
from workbench.upcasting.lookups import NO_DEFAULT, GivenRows, LookedUp, Lookups, Misses, look_up, rows_by_key
from workbench.upcasting.steps import Step

Output = tuple[Row, Any]  # a row, and its decoded payload for one reader to keep
Earlier = Callable[[str], bytes | None]  # finds the payload of a type from before the first row that was pushed

_Part = tuple["Node", bytes, Any]  # a payload on its way, as text and decoded
UNDECODED: Any = object()  # in place of a decoded payload that nobody has needed yet


class Node:
    """A kind, with all that the per-event path needs looked up once."""

    def __init__(self, executor: "Executor", type: str, version: Any) -> None:
        chain = executor.chain
        scope = executor.scope
        kind = stored_kind(chain.catalog, type, version)
        step = chain.leaving.get(kind) if kind else None

        self.kind = kind
        self.type = type
        self.version = kind.version if kind else _version_without_schema(version)
        self.schema = chain.catalog[kind] if kind else Schema({})
        self.decode = executor.decode
        self.trusting = executor.trusting
        self.is_valid: Callable[[bytes], bool] = bool if self.trusting else self.schema.is_valid
        self.needed = family_of(type) in chain.needed  # as context, by some step
        self.step = step
        self.in_scope = _is_in_scope(step, scope)
        self.changes = step is not None and self.in_scope and (scope is None or scope.covers(type))  # a stored row
        self.function = _plain_function(step) if self.in_scope else None
        self.targets: list[Node] = []
        self.stored = 0  # how many stored rows had this kind

    def admit(self, row: Row, data: Any = UNDECODED) -> Any:
        """Count a stored row, check it against its own schema, and return its decoded payload."""
        self.stored += 1
        text = row.data
        if self.trusting and not self.step:
            return data
        try:
            if len(text) <= MAX_PAYLOAD_BYTES and self.is_valid(text):
                return self.decode(text) if data is UNDECODED else data
        except ValueError:
            pass
        if reason := codec.why_unreadable(text):
            raise Fault(faults.UNREADABLE_PAYLOAD, f"The payload of {row.kind} {reason}.", row=row)
        if violation := self.schema.violation(text):
            rule = 'it has no body, and the schema\'s `type` lacks "null"' if text == b"null" else violation.rule
            message = f"A stored {row.kind} breaks its schema: {rule}."
            raise Fault(faults.INVALID_EVENT, message, self.schema.place, violation.path, row)
        return self.decode(text)


def _version_without_schema(stored: Any) -> Any:
    return 1 if stored in (None, "", BY_SHAPE) else stored


def _is_in_scope(step: Step | None, scope: Scope | None) -> bool:
    return scope is None or step is None or step.name in scope.steps


def _plain_function(step: Step | None) -> Callable[..., Any] | None:
    """Return a step's function, if that is an upcast which needs nothing but the payload."""
    if step is None or step.action != "upcast" or step.takes_context or step.assume:
        return None
    return step.function


class Executor:
    """One use of a chain, with its own counts. Give each stream a `Stream` of it.

    With a `scope`, rows come out as a partial migration stores them. The rest of the chain still runs, for context.
    A `trusting` one validates nothing, and may yield UNDECODED. It is for output that is held against a checked run's.
    """

    def __init__(
        self, chain: Chain, decode: codec.Decode = codec.decode, scope: Scope | None = None, trusting: bool = False
    ) -> None:
        self.chain = chain
        self.decode = decode
        self.scope = scope
        self.trusting = trusting
        self.nodes: dict[tuple[str, Any], Node] = {}
        self.on_hop: list[Callable[[Step, Hop], None]] = []
        self.empty_splits = 0
        self.misses = Misses()

    def node(self, type: str, version: Any) -> Node:
        """Return the node for a type and a version as they are stored. Raises `Fault` for an unknown version."""
        if (type, version) not in self.nodes:
            self.nodes[type, version] = Node(self, type, version)
        return self.nodes[type, version]

    def targets(self, node: Node, step: Step) -> list[Node]:
        """Look up, and remember, the nodes that a node's step leads to."""
        node.targets = [self.node(kind.type, kind.version) for kind in step.targets]
        return node.targets

    def arguments(self, step: Step, hop: Hop) -> list[Any]:
        """Return what to call a step's function with, to have it make a hop again."""
        arguments = list(map(self.decode, hop.given))
        if step.takes_context:
            stream = Stream(self)
            stream.stored = hop.row
            stream.context = {family_of(type): text for type, text in hop.earlier.items()}
            arguments.append(Context(stream, step, GivenRows(rows_by_key(hop.looked_up))))
        return arguments


class Context:
    """What a step may know besides its payload."""

    def __init__(self, stream: "Stream", step: Step, lookups: Lookups | None = None) -> None:
        self._stream = stream
        self._step = step
        self._lookups = lookups or stream.executor.chain.lookups
        stream.looked_up = ()
        self._event: Event | None = None
        self._metadata: dict[str, Any] | None = None

    @property
    def stored_row(self) -> Row:
        """The stored event as text, for a step that only hands it on."""
        return self._stream.stored

    @property
    def event(self) -> Event:
        """The stored event."""
        self._event = self._event or self._stored_event()
        return self._event

    @property
    def metadata(self) -> dict[str, Any]:
        """The event's metadata. Changes to it are kept."""
        if self._metadata is None:
            self._metadata = self._stored_metadata()
        return self._metadata

    @metadata.setter
    def metadata(self, value: dict[str, Any]) -> None:
        self._metadata = value

    def _stored_event(self) -> Event:
        stored = self._stream.stored
        decode = self._stream.executor.decode
        return stored.as_event(decode(stored.data), decode)

    def _stored_metadata(self) -> dict[str, Any]:
        found = self._stream.executor.decode(self._stream.stored.metadata or b"null")
        if not isinstance(found, dict | None):
            message = f"The stored metadata is not a JSON object, so {self._step.name} cannot use `context.metadata`."
            raise Fault(faults.UNREADABLE_PAYLOAD, message)
        return found or {}

    def _keep_changes(self) -> None:
        step = self._step
        stream = self._stream
        if self._event and codec.encode(self._event) != codec.encode(self._stored_event()):
            raise Fault(faults.WROTE_TO_EVENT, f"{step.name} changes `context.event`.")
        if self._metadata is not None:
            if found := codec.first_non_json(self._metadata):
                message = f"{step.name} put {found[1]} in the metadata, which cannot be stored as it is."
                raise Fault(faults.NOT_JSON, message)
            if (text := codec.encode(self._metadata)) != codec.encode(self._stored_metadata()):
                stream.stored = replace(stream.stored, metadata=text)

    def earlier(self, type: str, default: Any = NO_DEFAULT) -> Any:
        """Return the payload, at its current version, of the stream's latest earlier event of this type."""
        stream = self._stream
        step = self._step
        if type not in step.needs:
            raise Fault(faults.MISSING_CONTEXT, f"{step.name} asks for {type}, which is not in its `needs`.")
        text = stream.context.get(family_of(type)) or (stream.earlier and stream.earlier(type))
        if text:
            return stream.executor.decode(text)
        if default is NO_DEFAULT:
            raise Fault(faults.MISSING_CONTEXT, f"{step.name} needs an earlier {type}, and the stream has none.")
        stream.defaulted = step
        return default

    def lookup(self, name: str, key: Any, default: Any = NO_DEFAULT) -> Any:
        """Return the row that the reference data has for a key, as a dictionary of its columns."""
        stream = self._stream
        found = look_up(self._lookups, self._step, name, key, default)
        stream.looked_up += (found,)
        if found.row is None:
            stream.executor.misses.add(found, stream.stored)
            return default
        return stream.executor.decode(found.row)


class Stream:
    """One stream on its way through the chain. `push` each stored row in order, then `finish`."""

    __slots__ = ("context", "defaulted", "earlier", "executor", "held", "looked_up", "stored")
    stored: Row
    looked_up: tuple[LookedUp, ...]  # by the latest step that was given a context

    def __init__(self, executor: Executor, earlier: Earlier | None = None) -> None:
        self.executor = executor
        self.earlier = earlier
        self.context: dict[str, bytes] = {}  # the latest payload of each type that a step needs
        self.defaulted: Step | None = None  # the latest step that took its `default=` for context
        # Merges that wait for parts, innermost last, each with its parts' payloads and the stored row of the first.
        self.held: tuple[tuple[Step, tuple[bytes, ...], Row], ...] = ()

    def fork(self) -> "Stream":
        """Return a copy to try a row on, which changes neither this stream nor the executor's counts."""
        other = copy(self)
        other.executor = Executor(self.executor.chain, self.executor.decode)
        other.context = dict(self.context)
        return other

    def why_not(self, row: Row) -> Code | None:
        """Try a row on a fork, and return why it cannot go through the chain now."""
        trial = self.fork()
        try:
            trial.push(row)
        except Fault as fault:
            return fault.code
        return faults.UNPAIRED_PART if len(trial.held) > len(self.held) else None

    def push(self, row: Row, data: Any = UNDECODED) -> list[Output]:
        """Return what a stored row becomes. A merge comes with its last part. `data` saves decoding the payload."""
        executor = self.executor
        try:
            node = executor.nodes[row.type, row.version]
        except KeyError:
            node = executor.node(row.type, row.version)
        data = node.admit(row, data)
        self.stored = row
        if node.step is None and not node.needed and not self.held:
            return [(row, data)]
        if not node.changes:
            self._advance(node, row.data, data, None)
            return [(row, node.decode(row.data) if node.step else data)]
        out: list[Output] = []
        self._advance(node, row.data, data, out)
        return out

    def finish(self) -> None:
        """Raise `Fault` if a merge is still waiting for a part."""
        if self.held:
            raise self._unpaired()

    def require_unambiguous(self, row: Row, versions: Sequence[Version]) -> None:
        """Raise `Fault` unless a payload leads to the same result under each of the versions that it fits."""
        if len({self._result_as(replace(row, version=version)) for version in versions}) > 1:
            kinds = " and ".join(f"{row.type}.v{version}" for version in versions)
            raise Fault(faults.AMBIGUOUS_VERSION, f"A payload fits {kinds}, with different results.")

    def _result_as(self, row: Row) -> object:
        trial = self.fork()
        try:
            out = trial.push(row)
        except Fault as fault:
            return fault.message
        return len(trial.held), *((each.kind, codec.canonical(each.data), each.metadata) for each, _ in out)

    def _advance(self, node: Node, text: bytes, data: Any, out: list[Output] | None) -> None:
        """Take a payload to the end of the chain. `out` is None once what follows is only needed for context."""
        on_hop = self.executor.on_hop
        while step := node.step:
            if not node.function:
                self._advance_by_any_step(step, node, text, data, out)
                return
            # A plain upcast is the usual case, and is worth these lines without further calls.
            try:
                result = node.function(data)
            except (Exception, SystemExit) as error:
                self._crashed(step, error)
            node = (node.targets or self.executor.targets(node, step))[0]
            given = text
            text, data = self._checked(step, node, result)
            if on_hop:
                hop = Hop(self.stored, (given,), ((node.kind or step.targets[0], text),), self.stored.metadata)
                for listener in on_hop:
                    listener(step, hop)

        if self.held:
            raise self._unpaired()
        if node.needed:
            self.context[family_of(node.type)] = text
        if out is not None:
            out.append((self._row(node, text), data))

    def _advance_by_any_step(self, step: Step, node: Node, text: bytes, data: Any, out: list[Output] | None) -> None:
        if not node.in_scope and out is not None:  # a partial migration stores the payload as it is now
            out.append((self._row(node, text), node.decode(text)))
            out = None
        texts = self._hold(step, node, text) if step.action == "merge" else (text,)
        if not texts:
            return

        before = self.stored
        parts = self._apply(step, node, texts, data)
        if self.executor.on_hop:
            hop = self._hop(step, before, texts, parts)
            for listener in self.executor.on_hop:
                listener(step, hop)
        stored = self.stored
        for part in parts:
            self.stored = stored  # each part has metadata of its own
            self._advance(*part, out)

    def _hop(self, step: Step, row: Row, given: Sequence[bytes], parts: list[_Part]) -> Hop:
        made: list[Any] = [(node.kind, text) for node, text, _ in parts]
        earlier = {type: self.context[family_of(type)] for type in step.needs if family_of(type) in self.context}
        looked_up = self.looked_up if step.lookups else ()
        return Hop(row, given, made, self.stored.metadata, earlier, looked_up)

    def _row(self, node: Node, text: bytes) -> Row:
        old = self.stored
        return Row(
            old.stream_id, node.type, text, node.version, old.sequence, old.position, old.metadata, old.recorded_at
        )

    def _apply(self, step: Step, node: Node, texts: Sequence[bytes], data: Any) -> list[_Part]:
        """Run any kind of step. `data` is the last of its payloads, decoded."""
        targets = node.targets or self.executor.targets(node, step)
        if step.action == "drop":
            return []
        if step.action == "rename":
            if not targets[0].is_valid(texts[0]):
                self._require_valid(step, targets[0], texts[0])
            return [(targets[0], texts[0], data)]
        result = self._call(step, texts, [*map(node.decode, texts[:-1]), data])
        if step.action == "split":
            parts = self._split(step, targets, result)
            self.executor.empty_splits += not parts
            return parts
        return [(targets[0], *self._checked(step, targets[0], result))]

    def _call(self, step: Step, texts: Sequence[bytes], payloads: list[Any]) -> Any:
        try:
            if step.assume and not step.assume(*map(self.executor.decode, texts)):
                raise Fault(faults.BROKEN_ASSUMPTION, f"An event breaks the `assume` of {step.name}.")
            if not step.takes_context:
                return step(*payloads)
            result = step(*payloads, context := Context(self, step))
            context._keep_changes()
            return result
        except (Exception, SystemExit) as error:
            self._crashed(step, error)

    def _crashed(self, step: Step, error: BaseException) -> NoReturn:
        if isinstance(error, Fault):
            error.place = error.place or place_of(error, step.place)
            error.row = self.stored
            raise error
        message = f"{step.name} raised {type(error).__name__}."
        raise Fault(faults.STEP_CRASHED, message, place_of(error, step.place), row=self.stored) from error

    def _checked(self, step: Step, target: Node, result: Any, again: bool = False) -> tuple[bytes, Any]:
        """Check that a step's result survives being stored, and is valid."""
        try:
            if target.trusting and not target.step and not self.executor.chain.serialized:
                return codec.encode_or_raise(result), UNDECODED
            text, data = checked = round_trip(result, target.decode)
            if data is None:
                raise ValueError("nothing was returned")
            if not target.is_valid(text):
                self._require_valid(step, target, text)
        except ValueError:
            if (serialized := self.executor.chain.serialized) and not again:
                with suppress(TypeError, ValueError, RecursionError):
                    return self._checked(step, target, serialized(result), again=True)
            path, what = codec.first_non_json(result) or ((), "None" if result is None else "a payload past the limits")
            raise self._fault(
                faults.NOT_JSON, step, f"returned {what}, which cannot be stored as it is", path
            ) from None
        return checked

    def _require_valid(self, step: Step, target: Node, text: bytes) -> None:
        if violation := target.schema.violation(text):  # which, unlike `is_valid`, lets FORGOTTEN pass
            problem = f"gave an invalid {target.kind}: {violation.rule}"
            raise self._fault(faults.INVALID_OUTPUT, step, problem, violation.path)

    def _split(self, step: Step, targets: list[Node], result: Any) -> list[_Part]:
        try:
            parts = [(targets[step.targets.index(Kind.parse(name))], payload) for name, payload in result]
        except (TypeError, ValueError, WorkbenchError):
            parts = []
        if not parts and result != []:
            raise self._fault(faults.BAD_SPLIT, step, "did not return `(kind, payload)` parts of its own kinds")
        return [(target, *self._checked(step, target, payload)) for target, payload in parts]

    def _hold(self, step: Step, node: Node, text: bytes) -> tuple[bytes, ...] | None:
        """Keep a part of a merge. Returns all parts once the last has come."""
        outer = self.held
        parts: tuple[bytes, ...] = ()
        first = self.stored
        if outer and outer[-1][0] is step:
            _, parts, first = outer[-1]
            outer = outer[:-1]
        is_next_part = step.sources[len(parts)] == node.kind
        if not is_next_part or any(waiting is step for waiting, _, _ in outer):
            raise self._unpaired() if self.held else self._fault(faults.UNPAIRED_PART, step, "lacks a part")

        parts = (*parts, text)
        if len(parts) == len(step.sources):
            self.held = outer
            return parts
        self.held = (*outer, (step, parts, first))
        return None

    def _unpaired(self) -> Fault:
        step, _, first = self.held[-1]
        return Fault(faults.UNPAIRED_PART, f"{step.name} lacks a part.", step.place, row=first)

    def _fault(self, code: Code, step: Step, problem: str, path: Path = ()) -> Fault:
        return Fault(code, f"{step.name} {problem}.", step.place, path, self.stored)
