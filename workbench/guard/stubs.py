"""Reading `[stubs]`, and putting each stub in the place of the function that it names."""

import importlib
import inspect
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from pkgutil import iter_modules
from types import MethodDescriptorType
from typing import Any
from uuid import UUID

from workbench.config import Config
from workbench.errors import WorkbenchError, did_you_mean
from workbench.guard import watch
from workbench.guard.answers import FromEvent, Recorded
from workbench.guard.context import GuardContext
from workbench.guard.patching import Patches
from workbench.modules import importing
from workbench.recording import named_arguments
from workbench.settings import StubSettings

_ANY_ARGUMENTS = inspect.signature(lambda *args, **kwargs: None)


def read_stubs(config: Config) -> list["Stub"]:
    return [Stub(name, setting, config.root) for name, setting in config.stubs.items()]


class Stub:
    def __init__(self, name: str, setting: StubSettings | str, root: Path) -> None:
        self.name = name
        self._owner, self._attribute = self._find(root)
        function = self._function()
        self._is_async = inspect.iscoroutinefunction(inspect.unwrap(function, stop=inspect.iscoroutinefunction))
        self._signature = _ANY_ARGUMENTS
        with suppress(TypeError, ValueError):  # many C functions have none
            self._signature = inspect.signature(function)
        self._source = None if isinstance(setting, str) else self._read_source(setting, root)

    def install(self, patches: Patches, scene: GuardContext) -> None:
        if isinstance(self._source, Recorded):
            _ = self._source.recording  # a bad file is our error, not the crash of whichever handler asks first
        is_meant = self._receiver_test()

        def stand_in(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            if not (self._applies(scene) and is_meant(args)):
                return original(*args, **kwargs)
            answer = self._answer(scene, args, kwargs)
            return _ready(answer) if self._is_async else answer

        patches.divert(self._function(), stand_in, search_heap=True)

    def _applies(self, scene: GuardContext) -> bool:
        if isinstance(self._source, FromEvent):  # like the clock and chance, it is no help to steps
            return scene.event is not None and watch.asking_scene() is scene
        hold = watch.held()
        return hold is not None and hold.scene is scene

    def _answer(self, scene: GuardContext, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # Binding also fails a call that the real function would not accept.
        arguments = named_arguments(self._signature, args, kwargs)
        if scene.log is not None:
            scene.log.append((self.name, arguments))
        if self._source:
            return self._source.answer(scene, arguments)
        scene.calls[self.name] += 1
        return None

    def _function(self) -> Any:
        found = getattr(self._owner, self._attribute)
        return found.__func__ if inspect.ismethod(found) else found

    def _receiver_test(self) -> Callable[[tuple[Any, ...]], bool]:
        """A method is shared with base classes and other instances, which the stub does not name."""
        owner, found = self._owner, getattr(self._owner, self._attribute)
        if inspect.ismethod(found):
            bound = found.__self__
            if isinstance(bound, type):
                return lambda args: isinstance(args[0], type) and issubclass(args[0], bound)
            return lambda args: bool(args) and args[0] is bound
        if isinstance(owner, type) and inspect.isfunction(inspect.getattr_static(owner, self._attribute, None)):
            return lambda args: self._attribute in vars(owner) or (bool(args) and isinstance(args[0], owner))
        return lambda args: True

    def _find(self, root: Path) -> tuple[Any, str]:
        module, _, path = self.name.partition(":")
        owner = found = self._import(module, root)
        for attribute in path.split("."):
            owner = found
            try:
                found = getattr(owner, attribute)
            except AttributeError:
                raise self._error(f"there is no '{attribute}'.{did_you_mean(attribute, dir(owner))}") from None
        if isinstance(found, type) or not callable(found):
            raise self._error("this is not a function. Name a function, or a method as module:Class.method.")
        if inspect.isgeneratorfunction(found) or inspect.isasyncgenfunction(found):
            raise self._error("a generator cannot be stubbed. Name a function that it calls, or its caller.")
        if isinstance(found, MethodDescriptorType) or _is_made_anew(owner, attribute):
            raise self._error("a method written in C, or made on demand, cannot be stubbed. Name its caller.")
        return owner, attribute

    def _import(self, module: str, root: Path) -> Any:
        with importing(root):
            try:
                return importlib.import_module(module)
            except ModuleNotFoundError as error:
                if not f"{module}.".startswith(f"{error.name}."):
                    raise
                missing = str(error.name)
        parent = missing.rpartition(".")[0]
        folders = getattr(importlib.import_module(parent), "__path__", []) if parent else None
        known = [each.name for each in iter_modules(folders, f"{parent}." if parent else "")]
        known += [folder.name for folder in root.iterdir() if folder.is_dir() and not parent]
        raise self._error(f"there is no module '{missing}'.{did_you_mean(missing, known)}")

    def _read_source(self, setting: StubSettings, root: Path) -> Recorded | FromEvent:
        function = self._function()
        module = getattr(function, "__module__", None)
        if setting.from_event:
            gives_uuid = module == "uuid" or self._signature.return_annotation in (UUID, "UUID", "uuid.UUID")
            return FromEvent(self.name, setting.from_event, gives_uuid)
        names = [self.name, f"{module}:{getattr(function, '__qualname__', '')}"]
        return Recorded(names, self._signature, root / str(setting.recording), timedelta(seconds=setting.lag))

    def _error(self, problem: str) -> WorkbenchError:
        return WorkbenchError(f'[stubs] "{self.name}": {problem}')


def _is_made_anew(owner: Any, attribute: str) -> bool:
    """Then replacing it would change nothing."""
    found = getattr(owner, attribute)
    return not inspect.ismethod(found) and found is not getattr(owner, attribute)


async def _ready(answer: Any) -> Any:
    return answer
