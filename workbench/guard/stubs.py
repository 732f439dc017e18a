"""Stubs: replacing the functions that `[stubs]` names."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from types import MethodDescriptorType
from typing import Any
from uuid import UUID

from workbench.config import Config
from workbench.errors import WorkbenchError
from workbench.guard.answers import EventAnswers, RecordedAnswers
from workbench.guard.context import GuardContext
from workbench.guard.patching import Patches
from workbench.guard.recording import named_arguments
from workbench.guard.user_code import current_scope, pinning_context
from workbench.importing.modules import find_attribute
from workbench.settings import StubSettings

_ANY_ARGUMENTS = inspect.signature(lambda *args, **kwargs: None)


def read_stubs(config: Config) -> list["Stub"]:
    """Return a stub for each entry of `[stubs]`, importing the module that it names."""
    return [Stub(name, setting, config.root) for name, setting in config.stubs.items()]


class Stub:
    """A replacement for one function, which mutes it or answers from a recording or from the event."""

    def __init__(self, name: str, setting: StubSettings | str, root: Path) -> None:
        self.name = name
        self._setting = setting
        self._root = root
        self._owner, self._attribute = _find_function(name, root)
        function = self._function()
        self._is_async = inspect.iscoroutinefunction(inspect.unwrap(function, stop=inspect.iscoroutinefunction))
        self._signature = _ANY_ARGUMENTS
        with suppress(TypeError, ValueError):  # many C functions have none
            self._signature = inspect.signature(function)

    def install(self, patches: Patches, context: GuardContext) -> None:
        """Intercept the calls that user code makes to the function while it runs under this context."""
        _ = self._answers  # read now, so that a bad recording is an error and not a crash of the first handler
        matches_receiver = self._receiver_test()

        def interceptor(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            if not (self._applies(context) and matches_receiver(args)):
                return original(*args, **kwargs)
            # Binding also fails a call that the real function would not accept.
            arguments = named_arguments(self._signature, args, kwargs)
            for listener in context.on_call:
                listener(self.name, arguments)
            answer = self._answers.answer(context, arguments) if self._answers else None
            if not self._answers:
                context.calls[self.name] += 1
            return _as_coroutine(answer) if self._is_async else answer

        patches.intercept(self._function(), interceptor, search_heap=True)

    def _applies(self, context: GuardContext) -> bool:
        if isinstance(self._answers, EventAnswers):  # only for handlers, like the pinned clock
            return context.event is not None and pinning_context() is context
        scope = current_scope()
        return scope is not None and scope.context is context

    def _function(self) -> Any:
        found = getattr(self._owner, self._attribute)
        return found.__func__ if inspect.ismethod(found) else found

    def _receiver_test(self) -> Callable[[tuple[Any, ...]], bool]:
        """Return a test of a call's `self` or `cls`, since other classes and instances may share the method."""
        owner = self._owner
        found = getattr(self._owner, self._attribute)
        if inspect.ismethod(found):
            bound = found.__self__
            if isinstance(bound, type):
                return lambda args: isinstance(args[0], type) and issubclass(args[0], bound)
            return lambda args: bool(args) and args[0] is bound
        if isinstance(owner, type) and inspect.isfunction(inspect.getattr_static(owner, self._attribute, None)):
            return lambda args: self._attribute in vars(owner) or (bool(args) and isinstance(args[0], owner))
        return lambda args: True

    @cached_property
    def _answers(self) -> RecordedAnswers | EventAnswers | None:
        setting = self._setting
        if isinstance(setting, str):
            return None
        module = getattr(self._function(), "__module__", None)
        if setting.from_event:
            gives_uuid = module == "uuid" or self._signature.return_annotation in (UUID, "UUID", "uuid.UUID")
            return EventAnswers(self.name, setting.from_event, gives_uuid)
        names = [self.name, f"{module}:{getattr(self._function(), '__qualname__', '')}"]
        file = self._root / str(setting.recording)
        return RecordedAnswers(file, names, self._signature, timedelta(seconds=setting.lag))


def _find_function(name: str, root: Path) -> tuple[Any, str]:
    where = f'[stubs] "{name}"'
    owner, attribute = find_attribute(name, root, where)
    found = getattr(owner, attribute)
    if isinstance(found, type) or not callable(found):
        raise WorkbenchError(f"{where}: this is not a function. Name a function, or a method as module:Class.method.")
    if inspect.isgeneratorfunction(found) or inspect.isasyncgenfunction(found):
        raise WorkbenchError(f"{where}: a generator cannot be stubbed. Name a function that it calls, or its caller.")
    is_new_each_time = not inspect.ismethod(found) and found is not getattr(owner, attribute)
    if isinstance(found, MethodDescriptorType) or is_new_each_time:
        raise WorkbenchError(f"{where}: a method written in C, or made on demand, cannot be stubbed. Name its caller.")
    return owner, attribute


async def _as_coroutine(answer: Any) -> Any:
    return answer
