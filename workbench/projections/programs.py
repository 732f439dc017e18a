"""Steps and projections in other languages: a program that answers each line of JSON with one line of JSON."""

import os
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from msgspec import Raw
from msgspec.structs import asdict

from workbench.errors import WorkbenchError, without_passwords
from workbench.events import Event
from workbench.guard import kernel, native
from workbench.guard.bypass import bypass
from workbench.importing.definitions import caller
from workbench.json_values import codec
from workbench.json_values.codec import FORGOTTEN_JSON
from workbench.json_values.paths import walk
from workbench.json_values.text_paths import members
from workbench.projections.program_process import BATCH_EVENTS, ExchangeFailed, ProgramProcess
from workbench.projections.program_sources import ProgramSources
from workbench.projections.projection import Projection
from workbench.results.findings import Code, Fault, Place

PROGRAM_FAILED = Code(
    "program-failed",
    "An external program could not start, died, did not answer in time, or printed something that is no answer.",
    "Mend the program. It must print one line for each line that it reads, and log only to standard error.",
)
PROGRAM_ERROR = Code(
    "program-error", "An external program answered with an error.", "Make the program handle this input."
)
PROGRAM_ROUNDS = Code(
    "program-rounds",
    "A step in another language gives back a number with other digits, as JavaScript does beyond 15 of them.",
    "Have the program parse such numbers exactly, as with a library for big numbers.",
)
T = TypeVar("T")
_TO_ZEROS = bytes.maketrans(b"123456789.", b"0" * 10)
_MAX_FAILURES = 3  # a program that keeps dying is not started for every stream


class ProgramOutput(Exception):
    """Text that a program wrote. It may quote events, so reports show only the words found in `sources`."""

    def __init__(self, text: str, sources: list[str]) -> None:
        super().__init__(text)
        self.sources = sources


class Program:
    """A command that is started on first use, in the folder of the file that names it, and then kept running."""

    def __init__(self, command: Sequence[str], *, timeout: float = 30) -> None:
        if isinstance(command, str) or not command:
            raise WorkbenchError('A program is a list of words, such as `Program(["node", "carts.js"])`.')
        self.command = [os.fspath(word) for word in command]
        self.timeout = timeout
        self.place = caller()
        self._folder = Path(self.place.file).absolute().parent
        self._name = " ".join(os.path.basename(word) for word in self.command[:2])
        self._process: ProgramProcess | None = None
        self._takes_batches = True  # until one has failed, and did not say for which event
        self._final_failure: tuple[str, ProgramOutput | None] | None = None  # set once it must not restart
        self._failures_left = _MAX_FAILURES
        self._requests = 0
        self._lock = threading.Lock()

    @classmethod
    def configured(cls, command: Sequence[str], timeout: float, file: Path) -> "Program":
        """Return the program that a configuration file names. Findings point at its script, if it has one."""
        program = cls(command, timeout=timeout)
        program._folder = file.parent
        program.place = Place(str(file))
        if scripts := program._named_files():
            program.place = Place(str(scripts[-1]))
            program._name = scripts[-1].name
        return program

    def function(self, name: str) -> Callable[..., Any]:
        """Return a function that calls the program's step of this name, for `upcast`, `split` or `merge`."""

        prepared: dict[bytes, bytes] = {}  # answers, by their requests' payloads

        def call(*payloads: Any) -> Any:
            answer = prepared.get(codec.encode(payloads)) if prepared else None
            if answer:
                result = codec.decode_with_forgotten(answer)["result"]
            else:
                result = self.request(name, {"step": name, "payloads": payloads}, "result", _decoded)
            self.require_undistorted(name, list(payloads), result)
            return result

        def prepare(payloads: list[Any], keep: bool = False) -> None:
            """Ask for many results at once. Whatever goes wrong is left for `call` to meet, and to report."""
            if not keep:
                prepared.clear()
            with suppress(Fault, TypeError, ValueError):
                requests = dict.fromkeys(codec.encode([payload]) for payload in payloads)
                prepared.update(self._ask_many(name, list(requests)))

        vars(call).update(prepare=prepare, program=self)
        return call

    def projection(self, name: str, *, on: Iterable[str], key: Callable[[Event], Hashable] | None = None) -> Projection:
        """Return a projection that sends events of these types to the program, in batches."""

        def fold(batch: _Batch) -> Any:
            if batch.events:
                batch.state = self.fold(name, batch.state, batch.events)
                batch.events = []
            return batch.state

        def add_event(batch: _Batch, event: Event) -> None:
            batch.events.append(as_sent(event))
            if len(batch.events) >= BATCH_EVENTS:
                fold(batch)

        vars(fold).update(program=self)
        projection = Projection(name, _Batch, key, result=fold)
        types = [on] if isinstance(on, str) else on
        projection.on(*types)(add_event)
        projection.place = caller()
        projection.places = dict.fromkeys(projection.places, projection.place)
        return projection

    def fold(self, name: str, state: Any, events: list[dict[str, Any]]) -> Any:
        """Return the state that one of the program's projections has after some more events."""
        return self.request(name, {"projection": name, "state": state, "events": events}, "state", _decoded)

    def fault(self, code: Code, problem: str) -> Fault:
        """Return a fault whose message begins with the program's name."""
        return Fault(code, f"`{self._name}` {problem}", self.place)

    def require_undistorted(self, name: str, given: Any, gave: Any) -> None:
        """Raise `Fault` if a number has come back as the nearest double, or a forgotten value as ordinary text."""
        text = codec.encode(given)
        if _has_long_number(text) and _rounds(given, gave):
            raise self.fault(PROGRAM_ROUNDS, f"rounds a number in {name}.")
        if FORGOTTEN_JSON.encode() in text and any(_is_made_of_forgotten(value) for _, value in walk(gave)):
            fix = f'Pass the text "{FORGOTTEN_JSON}" on as it is, also for whatever is made from it.'
            raise self.fault(PROGRAM_ERROR._replace(fix=fix), f"alters a forgotten value in {name}.")

    def require_running(self) -> None:
        """Raise the fault for which the program is not started again, if there is one."""
        if self._final_failure:
            self._fail(*self._final_failure)

    def request(self, name: str, request: dict[str, Any], wanted: str, read: Callable[[Raw], T]) -> T:
        """Send a request, and read the `wanted` part of its answer. Raises `Fault`, which says `name`."""
        native.require_kernel(f"runs `{self._name}`")
        with bypass(), self._lock:
            process = self._running()
            try:
                return self._exchange(process, request, wanted, read)
            except _AnsweredWithError as error:
                raise self.fault(PROGRAM_ERROR, f"answered with an error in {name}.") from self._output(str(error))
            except ExchangeFailed as failure:
                output = self._output(process.stop() + failure.printed)
                self._fail(f"{failure} in {name}.", output, permanent=failure.timed_out)

    def _ask_many(self, name: str, payloads: list[bytes]) -> dict[bytes, bytes]:
        """Send all requests before reading an answer. Returns the answers that hold a result, by their payloads."""
        found: dict[bytes, bytes] = {}
        with bypass(), self._lock:
            if not self._takes_batches or self._final_failure:
                return found
            native.require_kernel(f"runs `{self._name}`")
            process = self._running()
            ids = range(self._requests + 1, 2**62)
            self._requests += len(payloads)
            requests = [
                {"id": id, "step": name, "payloads": Raw(text)} for id, text in zip(ids, payloads, strict=False)
            ]
            process.send(b"".join(codec.encode(request) + b"\n" for request in requests))

            try:
                for id, text in zip(ids, payloads, strict=False):
                    line = process.receive(self.timeout)
                    answer = members(line)
                    if bytes(answer.get("id", b"")) != b"%d" % id:
                        raise ValueError("no answer")
                    if "result" in answer and "error" not in answer:
                        found[text] = line
            except (ExchangeFailed, ValueError, RecursionError):
                process.stop()
                self._process = None
                self._takes_batches = False
        return found

    def _running(self) -> ProgramProcess:
        if self._process and self._process.owner == os.getpid():  # the threads of its pipes do not survive a fork
            return self._process
        if not kernel.state.confined:
            return self._start()
        from workbench.guard.attempts import starting_program

        with starting_program(self.place):
            return self._start()

    def _start(self) -> ProgramProcess:
        self.require_running()
        try:
            process = ProgramProcess(self.command, self._folder)
        except OSError as error:
            self._fail(f"cannot be run: {error.strerror}.")
        try:
            self._exchange(process, {}, "id", _decoded)
        except _AnsweredWithError as error:
            process.stop()
            self._fail(f"answered its first request with an error: {without_passwords(str(error))}")
        except ExchangeFailed as failure:
            stderr = without_passwords(process.stop() + failure.printed).strip()  # it has seen no event yet
            self._fail(f"{failure} when it started." + (f" It wrote: {stderr}" if stderr else ""))
        self._process = process
        weakref.finalize(self, process.stop)
        return process

    def _fail(self, problem: str, output: ProgramOutput | None = None, permanent: bool = True) -> NoReturn:
        self._process = None
        self._failures_left -= 1
        if permanent or not self._failures_left:
            self._final_failure = problem, output
        raise self.fault(PROGRAM_FAILED, problem) from output

    def _exchange(self, process: ProgramProcess, request: dict[str, Any], wanted: str, read: Callable[[Raw], T]) -> T:
        self._requests += 1
        process.send(codec.encode({"id": self._requests, **request}) + b"\n")
        line = process.receive(self.timeout)
        with suppress(ValueError, RecursionError, KeyError):
            answer = members(line)
            if _decoded(answer["id"]) == self._requests:
                if "error" in answer:
                    raise _AnsweredWithError(_decoded(answer["error"]))
                return read(answer[wanted])
        raise ExchangeFailed("printed something that is no answer", printed=line[:300].decode(errors="replace"))

    def _output(self, text: str) -> ProgramOutput | None:
        return ProgramOutput(text.strip(), list(map(str, self.sources.files))) if text.strip() else None

    @cached_property
    def sources(self) -> ProgramSources:
        """The program's own scripts."""
        return ProgramSources(self._named_files())

    def _named_files(self) -> list[Path]:
        return [self._folder / word for word in self.command[1:] if os.path.isfile(self._folder / word)]


def as_sent(event: Event) -> dict[str, Any]:
    """Return an event as a program gets it."""
    return {name: value for name, value in asdict(event).items() if name != "model"}


def program_of(function: object) -> Program | None:
    """Return the program that a step's or a projection's function only asks, if any."""
    program = getattr(function, "program", None)
    return program if isinstance(program, Program) else None


def _decoded(text: Raw) -> Any:
    return codec.decode_with_forgotten(bytes(text))


def _is_made_of_forgotten(value: Any) -> bool:
    return isinstance(value, str) and value != FORGOTTEN_JSON and FORGOTTEN_JSON[1:] in value.casefold()


def _has_long_number(text: bytes) -> bool:
    return b"0" * 16 in text.translate(_TO_ZEROS)


def _rounds(given: Any, gave: Any) -> bool:
    """Tell whether a number has come back only as the nearest double."""
    old = _numbers_in(given)
    new = _numbers_in(gave)
    return not set(map(float, old - new)).isdisjoint(map(float, new - old))


def _numbers_in(payload: Any) -> set[Decimal]:
    """Return the numbers in a payload, with all the digits that they are written with."""
    return {
        Decimal(codec.encode(value).decode())
        for _, value in walk(payload)
        if isinstance(value, int | float) and not isinstance(value, bool)
    }


@dataclass
class _Batch:
    state: Any = None
    events: list[dict[str, Any]] = field(default_factory=list)


class _AnsweredWithError(Exception):
    pass
