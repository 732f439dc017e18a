"""The kinds of stub: what each gives back instead of calling the real function."""

from collections.abc import Iterator
from copy import deepcopy
from datetime import timedelta
from functools import cached_property
from inspect import Signature
from pathlib import Path
from typing import Any
from uuid import UUID

from workbench.events import Event, instant
from workbench.findings import Code
from workbench.guard import watch
from workbench.guard.clock import NO_EVENT_TIME
from workbench.guard.context import GuardContext
from workbench.guard.recordings import Recording, answer_at
from workbench.recording import untagged

NOT_RECORDED = Code(
    "not-recorded",
    "Replayed code made a call for which neither the recording nor the event holds an answer. No live call was made.",
    "Add the answer to the recording, check the stub's `lag` or `from_event`, or avoid the call for such events.",
)


class Recorded:
    def __init__(self, names: list[str], signature: Signature, file: Path, lag: timedelta) -> None:
        self.names, self.signature, self.file, self.lag = names, signature, file, lag

    @cached_property
    def recording(self) -> Recording:
        return Recording(self.file, self.names, self.signature)

    def answer(self, scene: GuardContext, arguments: dict[str, Any]) -> Any:
        name, answers = self.names[0], self.recording.answers(arguments)
        if not answers:
            raise watch.report(scene, NOT_RECORDED, f"{name} was never recorded with these arguments.")
        moment = scene.event.recorded_at if scene.event else instant(scene.row and scene.row.recorded_at)
        if moment is None:
            if any(result != answers[0][1] for _, result in answers):
                raise watch.report(scene, NO_EVENT_TIME, f"The answer of {name} varies, and the event has no time.")
            return untagged(answers[0][1])
        if answer := answer_at(answers, moment, self.lag):
            return untagged(answer[1])
        raise watch.report(scene, NOT_RECORDED, f"{name} was recorded with these arguments only after the event.")


class FromEvent:
    """Hands out the values at a path of the event, one for each call."""

    def __init__(self, name: str, path: str, gives_uuid: bool) -> None:
        self.name, self.path, self.gives_uuid = name, path, gives_uuid
        self._event: Event | None = None
        self._left: Iterator[Any] = iter(())

    def answer(self, scene: GuardContext, arguments: dict[str, Any]) -> Any:
        if scene.event is not self._event:
            self._event, self._left = scene.event, iter(self._values(scene.event))
        for value in self._left:
            try:
                return UUID(str(value)) if self.gives_uuid else value
            except ValueError:
                raise watch.report(scene, NOT_RECORDED, f"{self.path} holds a value that is not a UUID.") from None
        raise watch.report(scene, NOT_RECORDED, f"{self.name} was called more often than {self.path} has values.")

    def _values(self, event: Event | None) -> list[Any]:
        column, *keys = self.path.split(".")
        value = getattr(event, column)
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return [] if value is None else deepcopy(value if isinstance(value, list) else [value])
