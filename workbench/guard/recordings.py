"""Reading what `workbench.record` wrote, and finding the answer that held at a given time."""

from bisect import bisect_left, bisect_right
from datetime import datetime, timedelta
from inspect import Signature
from operator import itemgetter
from pathlib import Path
from typing import Any

import msgspec

from workbench.errors import WorkbenchError, did_you_mean, reject_unknown_keys
from workbench.events import instant
from workbench.json_values import codec
from workbench.recording import FORMAT, RECEIVERS, untagged
from workbench.states import plain

Answer = tuple[datetime, Any]
_TIME = itemgetter(0)


class _Line(msgspec.Struct, forbid_unknown_fields=True):
    format: int
    function: str
    at: str
    arguments: dict[str, Any]
    result: Any
    ignored: list[str] = []


class Recording:
    """The calls of one function, which the file may know by any of `names`."""

    def __init__(self, file: Path, names: list[str], signature: Signature) -> None:
        self.ignored: set[str] = set()
        self._answers: dict[bytes, list[Answer]] = {}
        calls, functions = [], set()
        try:
            with file.open(encoding="utf-8-sig") as lines:
                for number, text in enumerate(lines, 1):
                    if text.strip():
                        line, at = _parse(text, f"{file}:{number}")
                        functions.add(line.function)
                        if line.function in names:
                            calls.append((at, line, f"{file}:{number}"))
                            self.ignored.update(line.ignored)
        except UnicodeDecodeError:
            raise WorkbenchError(f"The recording {file} is not UTF-8 text. Save it as UTF-8.") from None
        except OSError as error:
            raise WorkbenchError(f"The recording {file} cannot be read: {error.strerror}.") from None
        if not calls:
            raise WorkbenchError(f"The recording {file} has no call of {names[0]}.{did_you_mean(names[0], functions)}")
        for at, line, where in sorted(calls, key=_TIME):
            arguments = self._fitted(line.arguments, signature, where)
            self._answers.setdefault(self._key(arguments), []).append((at, line.result))

    def answers(self, arguments: dict[str, Any]) -> list[Answer]:
        """Oldest first."""
        return self._answers.get(self._key(arguments), [])

    def _fitted(self, arguments: dict[str, Any], signature: Signature, where: str) -> dict[str, Any]:
        """A line that no call can match would silently leave an older answer in force."""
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


def answer_at(answers: list[Answer], moment: datetime, lag: timedelta) -> Answer | None:
    """The first answer within `lag` after a moment, or else the last one up to it."""
    after = bisect_left(answers, moment, key=_TIME)
    if lag and after < len(answers) and answers[after][0] - moment <= lag:
        return answers[after]
    known = bisect_right(answers, moment, key=_TIME)
    return answers[known - 1] if known else None


def _parse(text: str, where: str) -> tuple[_Line, datetime]:
    try:
        fields = codec.decode(text.encode())
    except (ValueError, RecursionError):
        raise WorkbenchError(f"{where}: this line is not JSON. A recording has one call on each line.") from None
    if isinstance(fields, dict) and type(version := fields.get("format")) is int and version != FORMAT:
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
