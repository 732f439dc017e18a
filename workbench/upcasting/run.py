"""Running rows through the chain. Pure: rows in, rows out, and a `Fault` where it cannot go on.

Payloads pass from hop to hop as JSON text. So each hop is validated in the form that would be stored, and no two
steps ever share an object.
"""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from time import perf_counter
from typing import Any, NoReturn

from msgspec.structs import replace

from workbench.errors import WorkbenchError
from workbench.events import BY_SHAPE, Event, Kind, Row, family_of
from workbench.findings import Code, Fault, place_of
from workbench.json_values import codec
from workbench.json_values.codec import MAX_PAYLOAD_BYTES, encode
from workbench.schemas.schema import Schema
from workbench.upcasting import faults
from workbench.upcasting.chain import Chain, Scope
from workbench.upcasting.steps import Step

Watch = Callable[[Step, list[Row], float], None]  # after each hop: its step, its output and its seconds
Earlier = Callable[[str], bytes | None]
_NO_DEFAULT: Any = object()
_UNDECODED: Any = object()
_UNSTORABLE = (TypeError, ValueError, RecursionError, OverflowError)


class Node:
    """A kind, with all that the per-event path needs looked up once."""

    def __init__(self, run: "Run", type: str, version: Any, kind: Kind | None) -> None:
        self.type, self.version, self.kind = type, version, kind
        self.schema = run.chain.catalog[kind] if kind else Schema({})
        self.is_valid = self.schema.is_valid
        self.needed = family_of(type) in run.chain.needed
        self.step = run.chain.leaving.get(kind) if kind else None
        self.written = self.step is None or run.scope is None or self.step.name in run.scope.steps
        self.targets: list[Node] = []
        self.line: list[tuple[Step, Any, Node]] | None = None
        self.stored = 0  # how many stored rows had this kind


class Run:
    """One use of a chain, with its own counts.

    With a `scope`, rows come out as a partial migration stores them; the rest of the chain still runs, for
    context. With `migrated`, no step runs and an old version is a fault.
    """

    def __init__(
        self,
        chain: Chain,
        decode: codec.Decode = codec.decode,
        *,
        scope: Scope | None = None,
        migrated: bool = False,
        watch: Watch | None = None,
    ) -> None:
        self.chain, self.decode, self.scope, self.migrated, self.watch = chain, decode, scope, migrated, watch
        self.nodes: dict[tuple[str, Any], Node] = {}  # by type and version as stored

    def node(self, type: str, version: Any) -> Node:
        if known := self.nodes.get((type, version)):
            return known
        versions, kind = self.chain.catalog.versions(type), None
        if versions:
            try:
                kind = versions[0] if version in (None, "") else versions[versions.index(Kind(type, version))]
            except ValueError:
                known_versions = ", ".join(f"v{each.version}" for each in versions)
                message = f"{type} is stored at version {version}, but has schemas only for {known_versions}."
                raise Fault(faults.UNKNOWN_VERSION, message) from None
        shown = kind.version if kind else 1 if version in (None, "", BY_SHAPE) else version
        return self.nodes.setdefault((type, version), Node(self, type, shown, kind))

    def line(self, node: Node) -> list[tuple[Step, Any, Node]]:
        """Each hop to the current version, if all are upcasts that need nothing but the payload."""
        steps = self.chain.steps_from(node.kind) if node.kind and not self.scope else []
        plain = all(step.action == "upcast" and not step.takes_context and not step.assume for step in steps)
        hops = [(it, it.function, self.node(it.targets[0].type, it.targets[0].version)) for it in steps if plain]
        node.line = hops
        return hops

    def targets(self, node: Node, step: Step) -> list[Node]:
        node.targets = [self.node(kind.type, kind.version) for kind in step.targets]
        return node.targets


class Context:
    """What a step may know besides its payload."""

    def __init__(self, stream: "Stream", step: Step) -> None:
        self._stream, self._step = stream, step

    @property
    def event(self) -> Event:
        """The stored event."""
        return self._stream.stored.event(self._stream.run.decode)

    def earlier(self, type: str, default: Any = _NO_DEFAULT) -> Any:
        """The payload, at its current version, of the stream's latest earlier event of this type."""
        stream, step = self._stream, self._step
        if type not in step.needs:
            raise Fault(faults.MISSING_CONTEXT, f"{step.name} asks for {type}, which is not in its `needs`.")
        text = stream.context.get(family_of(type)) or (stream.earlier and stream.earlier(type))
        if text:
            return stream.run.decode(text)
        if default is _NO_DEFAULT:
            raise Fault(faults.MISSING_CONTEXT, f"{step.name} needs an earlier {type}, and the stream has none.")
        return default


class Stream:
    """One stream on its way through the chain. `push` each stored row in order, then `finish`."""

    __slots__ = ("context", "earlier", "held", "run", "stored")
    stored: Row

    def __init__(self, run: Run, earlier: Earlier | None = None) -> None:
        self.run, self.earlier = run, earlier
        self.context: dict[str, bytes] = {}
        # Merges that wait for parts, innermost last, each with its parts and the stored row of the first.
        self.held: tuple[tuple[Step, tuple[Row, ...], Row], ...] = ()

    def fork(self) -> "Stream":
        """A copy to try a row on."""
        other = copy(self)
        other.context = dict(self.context)
        return other

    def push(self, row: Row) -> list[Row]:
        """What a stored row becomes. An unchanged row comes back itself; a merge comes with its last part."""
        node = self.admit(row)
        self.stored = row
        if node.step is None and not self.held and not node.needed:
            return [row]
        run = self.run
        if node.step and run.migrated:
            raise Fault(faults.NOT_MIGRATED, f"{node.kind} is still stored after the migration.", row=row)
        if (line := run.line(node) if node.line is None else node.line) and not self.held and not run.watch:
            return [self._straight(line, row)]
        out: list[Row] = []
        if run.scope is None or run.scope.covers(row.type):
            self._advance(node, row, _UNDECODED, out)
            return out
        self._advance(node, row, _UNDECODED, None)
        return [row]

    def finish(self) -> None:
        if self.held:
            raise self._unpaired()

    def admit(self, row: Row) -> Node:
        """Count a stored row, check it against its own schema, and spell its version as the schema does."""
        try:
            node = self.run.nodes[row.type, row.version]
        except KeyError:
            node = self._find_node(row)
        node.stored += 1
        row.version = node.version
        try:
            # The validator would take a byte order mark, which nothing else does.
            if 0 < len(text := row.data) <= MAX_PAYLOAD_BYTES and text[0] != 0xEF and node.is_valid(text):
                return node
        except ValueError:
            pass
        if reason := codec.why_unreadable(row.data):
            raise Fault(faults.UNREADABLE_PAYLOAD, f"The payload of {row.kind} {reason}.", row=row)
        if violation := node.schema.violation(row.data):
            message = f"A stored {row.kind} breaks its schema: {violation.rule}."
            raise Fault(faults.INVALID_EVENT, message, node.schema.place, violation.path, row)
        return node

    def _find_node(self, row: Row) -> Node:
        versions = self.run.chain.catalog.versions(row.type)
        if row.version != BY_SHAPE or not versions:
            try:
                return self.run.node(row.type, row.version)
            except Fault as fault:
                fault.row = row
                raise
        nodes = [self.run.node(row.type, kind.version) for kind in versions]
        if codec.why_unreadable(row.data):
            return nodes[-1]
        fitting = [node for node in nodes if not node.schema.violation(row.data)]
        if len(fitting) > 1 and len({self._result_as(node, row) for node in fitting}) > 1:
            kinds = " and ".join(str(node.kind) for node in fitting)
            raise Fault(faults.AMBIGUOUS_VERSION, f"A payload fits {kinds}, with different results.", row=row)
        return (fitting or nodes)[-1]

    def _result_as(self, node: Node, row: Row) -> object:
        trial = self.fork()
        trial.run = Run(self.run.chain, self.run.decode)
        try:
            out = trial.push(replace(row, version=node.version))
        except Fault as fault:
            return fault.message
        return len(trial.held), *((each.kind, codec.canonical(each.data)) for each in out)

    def _straight(self, line: list[tuple[Step, Any, Node]], row: Row) -> Row:
        """`_advance` for the commonest case, at half the cost. At any doubt about an output, `_output` decides."""
        decode = self.run.decode
        data = decode(row.data)
        for step, function, node in line:
            try:
                result = function(data)
            except (Exception, SystemExit) as error:
                self._crashed(step, error)
            try:
                data = decode(text := encode(result))
                if data == result and data is not None and len(text) <= MAX_PAYLOAD_BYTES and node.is_valid(text):
                    continue
            except _UNSTORABLE:
                pass
            checked, data = self._output(step, node, row, result)
            text = checked.data
        if node.needed:
            self.context[family_of(node.type)] = text
        return Row(
            row.stream_id,
            node.type,
            text,
            node.version,
            row.sequence,
            row.position,
            row.metadata,
            row.recorded_at,
            row.id,
        )

    def _advance(self, node: Node, row: Row, data: Any, out: list[Row] | None) -> None:
        """Take a row to the end of the chain. `out` is None once what follows is only needed for context."""
        run = self.run
        while step := node.step:
            if not node.written and out is not None:
                out.append(row)
                out = None
            started = perf_counter() if run.watch else 0.0
            targets = node.targets or run.targets(node, step)
            action = step.action
            if action == "upcast":
                node = targets[0]
                row, data = self._output(step, node, row, self._call(step, (row,), data))
            elif action == "rename":
                node = targets[0]
                row = replace(row, type=node.type, version=node.version)
                if not node.is_valid(row.data):
                    self._reject_invalid(step, node, row.data)
            elif action == "merge":
                if not (parts := self._hold(step, node, row)):
                    return
                node = targets[0]
                row, data = self._output(step, node, row, self._call(step, parts, _UNDECODED))
            else:
                pieces = self._pieces(step, targets, row, data) if action == "split" else []
                if run.watch:
                    run.watch(step, [piece for _, piece, _ in pieces], perf_counter() - started)
                for piece in pieces:
                    self._advance(*piece, out)
                return
            if run.watch:
                run.watch(step, [row], perf_counter() - started)
        if self.held:
            raise self._unpaired()
        if node.needed:
            self.context[family_of(node.type)] = row.data
        if out is not None:
            out.append(row)

    def _call(self, step: Step, rows: Sequence[Row], data: Any) -> Any:
        decode = self.run.decode
        try:
            if step.assume and not step.assume(*[decode(row.data) for row in rows]):
                raise Fault(faults.BROKEN_ASSUMPTION, f"An event breaks the `assume` of {step.name}.")
            function: Any = step.function
            if len(rows) == 1 and not step.takes_context:
                return function(decode(rows[0].data) if data is _UNDECODED else data)
            payloads = [decode(row.data) for row in rows]
            return function(*payloads, Context(self, step)) if step.takes_context else function(*payloads)
        except (Exception, SystemExit) as error:
            self._crashed(step, error)

    def _crashed(self, step: Step, error: BaseException) -> NoReturn:
        if isinstance(error, Fault):
            error.place, error.row = error.place or place_of(error, step.place), self.stored
            raise error
        message = f"{step.name} raised {type(error).__name__}."
        raise Fault(faults.STEP_CRASHED, message, place_of(error, step.place), row=self.stored) from error

    def _output(self, step: Step, target: Node, row: Row, result: Any) -> tuple[Row, Any]:
        """A step's result as a row and as the next step's input, if it is valid and survives being stored."""
        try:
            text = encode(result)
            stored = self.run.decode(text)
            survives = result is not None and stored == result and len(text) <= MAX_PAYLOAD_BYTES
            valid = survives and target.is_valid(text)
        except _UNSTORABLE:
            survives = False
        if not survives:
            nothing = "None" if result is None else "a payload past the limits"
            path, what = codec.first_non_json(result) or ((), nothing)
            raise self._fault(faults.NOT_JSON, step, f"returned {what}, which cannot be stored as it is", path)
        if not valid:
            self._reject_invalid(step, target, text)
        return replace(row, type=target.type, version=target.version, data=text), stored

    def _reject_invalid(self, step: Step, target: Node, text: bytes) -> None:
        if violation := target.schema.violation(text):
            problem = f"gave an invalid {target.kind}: {violation.rule}"
            raise self._fault(faults.INVALID_OUTPUT, step, problem, violation.path)

    def _pieces(self, step: Step, targets: list[Node], row: Row, data: Any) -> list[tuple[Node, Row, Any]]:
        result = self._call(step, (row,), data)
        try:
            parts = [(targets[step.targets.index(Kind.parse(name))], payload) for name, payload in result]
        except (TypeError, ValueError, WorkbenchError):
            parts = []
        if not parts:
            raise self._fault(faults.BAD_SPLIT, step, "did not return `(kind, payload)` parts of its own kinds")
        return [(node, *self._output(step, node, row, payload)) for node, payload in parts]

    def _hold(self, step: Step, node: Node, row: Row) -> tuple[Row, ...] | None:
        """Keep a part of a merge. Returns all parts once the last has come."""
        held, first = self.held, self.stored
        parts: tuple[Row, ...] = ()
        if held and held[-1][0] is step:
            held, (_, parts, first) = held[:-1], held[-1]
        if step.sources[len(parts)] != node.kind or any(waiting is step for waiting, _, _ in held):
            raise self._unpaired() if self.held else self._fault(faults.UNPAIRED_PART, step, "lacks a part")
        complete = len(parts) + 1 == len(step.sources)
        self.held = held if complete else (*held, (step, (*parts, row), first))
        return (*parts, row) if complete else None

    def _unpaired(self) -> Fault:
        step, _, first = self.held[-1]
        return Fault(faults.UNPAIRED_PART, f"{step.name} lacks a part.", step.place, row=first)

    def _fault(self, code: Code, step: Step, problem: str, path: Iterable[str | int] = ()) -> Fault:
        return Fault(code, f"{step.name} {problem}.", step.place, tuple(path), self.stored)
