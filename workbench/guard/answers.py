"""Where a stub gets its results: from a recording, or from the event."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from copy import deepcopy
from datetime import datetime, timedelta
from inspect import Signature
from operator import itemgetter
from pathlib import Path
from typing import Any
from uuid import UUID

import msgspec

from workbench.errors import WorkbenchError, did_you_mean, reject_unknown_keys
from workbench.events import Event, instant
from workbench.files.text_files import numbered_lines
from workbench.guard.clock import NO_EVENT_TIME
from workbench.guard.context import GuardContext
from workbench.guard.recording import FORMAT, RECEIVERS, untagged
from workbench.guard.user_code import add_fault
from workbench.json_values import codec, paths
from workbench.json_values.states import plain
from workbench.results.findings import Code

NOT_RECORDED = Code(
    "not-recorded",
    "Replayed code made a call for which neither the recording nor the event holds an answer. No live call was made.",
    "Add the answer to the recording, check the stub's `lag` or `from_event`, or avoid the call for such events.",
)
Answer = tuple[datetime, Any]
_TIME = itemgetter(0)


class _Line(msgspec.Struct, forbid_unknown_fields=True):
    format: int
    function: str
    at: str
    arguments: dict[str, Any]
    result: Any
    ignored: list[str] = []


class RecordedAnswers:
    """Answers calls from the recording of one function, which the file may know by any of `names`."""

    def __init__(self, file: Path, names: list[str], signature: Signature, lag: timedelta) -> None:
        self.name = names[0]
        self.lag = lag
        self.ignored: set[str] = set()
        self._answers: dict[bytes, list[Answer]] = {}  # by arguments, oldest first
        calls = []
        functions = set()
        for number, text in numbered_lines(file):
            line, at = _parse(text, f"{file}:{number}")
            functions.add(line.function)
            if line.function in names:
                calls.append((at, line, f"{file}:{number}"))
                self.ignored.update(line.ignored)
        if not calls:
            raise WorkbenchError(f"The recording {file} has no call of {names[0]}.{did_you_mean(names[0], functions)}")
        for at, line, where in sorted(calls, key=_TIME):
            arguments = self._with_defaults(line.arguments, signature, where)
            self._answers.setdefault(self._key(arguments), []).append((at, line.result))

    def answer(self, context: GuardContext, arguments: dict[str, Any]) -> Any:
        """Return the first result recorded within `lag` after the event, or else the last one up to the event."""
        answers = self._answers.get(self._key(arguments))
        if not answers:
            raise add_fault(context, NOT_RECORDED, f"{self.name} was never recorded with these arguments.")
        moment = context.event.recorded_at if context.event else instant(context.row and context.row.recorded_at)
        if moment is None:
            if any(result != answers[0][1] for _, result in answers):
                raise add_fault(context, NO_EVENT_TIME, f"The answer of {self.name} varies, and the event has no time.")
            return untagged(answers[0][1])

        after = bisect_left(answers, moment, key=_TIME)
        if self.lag and after < len(answers) and answers[after][0] - moment <= self.lag:
            return untagged(answers[after][1])
        if known := bisect_right(answers, moment, key=_TIME):
            return untagged(answers[known - 1][1])
        raise add_fault(context, NOT_RECORDED, f"{self.name} was recorded with these arguments only after the event.")

    def _with_defaults(self, arguments: dict[str, Any], signature: Signature, where: str) -> dict[str, Any]:
        """Complete a line's arguments. A line that no call can match is an error, or an older answer would apply."""
        reject_unknown_keys(arguments.keys() - self.ignored, signature.parameters, f"{where}: `arguments`")
        defaults = signature.bind_partial()  # for parameters that were added since
        defaults.apply_defaults()
        arguments = defaults.arguments | arguments
        if missing := signature.parameters.keys() - {*arguments, *self.ignored, *RECEIVERS}:
            raise WorkbenchError(f"{where}: `arguments` lacks '{min(missing)}'. Add it, or list it under `ignored`.")
        return arguments

    def _key(self, arguments: dict[str, Any]) -> bytes:
        deciding = {name: value for name, value in arguments.items() if name not in self.ignored}
        return codec.canonical(codec.encode(plain(deciding)))


class EventAnswers:
    """Answers calls with the values at a path of the event, one value for each call."""

    def __init__(self, name: str, path: str, gives_uuid: bool) -> None:
        self.name = name
        self.path = path
        self.gives_uuid = gives_uuid
        self._event: Event | None = None
        self._remaining: Iterator[Any] = iter(())

    def answer(self, context: GuardContext, arguments: dict[str, Any]) -> Any:
        """Return the event's next value, or raise a fault if none is left."""
        if context.event is not self._event:
            column, *keys = self.path.split(".")
            found = deepcopy(paths.get(getattr(context.event, column), keys, None))
            if found is None:
                found = []
            self._event = context.event
            self._remaining = iter(found if isinstance(found, list) else [found])
        for value in self._remaining:
            try:
                return UUID(str(value)) if self.gives_uuid else value
            except ValueError:
                raise add_fault(context, NOT_RECORDED, f"{self.path} holds a value that is not a UUID.") from None
        raise add_fault(context, NOT_RECORDED, f"{self.name} was called more often than {self.path} has values.")


def _parse(text: str, where: str) -> tuple[_Line, datetime]:
    try:
        fields = codec.decode(text.encode())
    except (ValueError, RecursionError):
        raise WorkbenchError(f"{where}: this line is not JSON. A recording has one call on each line.") from None
    version = fields.get("format") if isinstance(fields, dict) else None
    if type(version) is int and version != FORMAT:
        raise WorkbenchError(f"{where}: this line has format {version}, and this wb reads format {FORMAT}. Upgrade wb.")
    try:
        line = msgspec.convert(fields, _Line)
    except msgspec.ValidationError as error:
        raise WorkbenchError(f"{where}: this is not a recorded call: {error}.") from None
    try:
        untagged(line.result)
    except (ValueError, TypeError, ArithmeticError, AttributeError, RecursionError):
        raise WorkbenchError(f"{where}: a value in `result` does not fit its tag, such as $decimal.") from None
    try:
        at = instant(line.at)
    except (ValueError, OverflowError):
        at = None
    if at is None:
        raise WorkbenchError(f"{where}: `at` is not a time such as 2024-01-31T12:00:00Z.")
    return line, at
