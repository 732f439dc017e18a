"""Putting a stand-in in a function's place, however the function was imported, and putting it back."""

import functools
import gc
import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from importlib.machinery import ModuleSpec
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

StandIn = Callable[..., Any]  # called with the original, then with the caller's arguments
_ABSENT: Any = object()


class Diverted:
    """Replaces a callable that has no Python code to swap."""

    __slots__ = ("__wrapped__", "_stand_in")

    def __init__(self, original: Any, stand_in: StandIn) -> None:
        self.__wrapped__, self._stand_in = original, stand_in

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._stand_in(self.__wrapped__, *args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        binds = instance is not None and hasattr(type(self.__wrapped__), "__get__")
        return MethodType(self, instance) if binds else self

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)


class Patches(ExitStack):
    """Changes that are undone, last first, on `close`."""

    def set(self, owner: Any, name: str, value: Any) -> None:
        before = vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)
        if before is _ABSENT:
            self.callback(vars(owner).pop if not isinstance(owner, type) else functools.partial(delattr, owner), name)
        else:
            self.callback(setattr, owner, name, before)

    def divert(self, function: Any, stand_in: StandIn, *, search_heap: bool = False) -> None:
        """Send a function's calls to a stand-in.

        A Python function gets new code, which reaches all who hold it. Any other is replaced where it is found: in
        modules, which is enough before the user's code is imported, or with `search_heap` in all objects.
        """
        if isinstance(function, FunctionType):
            hook = functools.partial(stand_in, _copy(function))
            self._swap(function, "__code__", _code_that_calls(hook, function))
        elif search_heap:
            self._replace_in_heap(function, Diverted(function, stand_in))
        else:
            replacement = Diverted(function, stand_in)
            for module in list(sys.modules.values()):
                # Not `vars`, which would wake a lazy module.
                if issubclass(type(module), ModuleType):
                    self._replace_in(object.__getattribute__(module, "__dict__"), function, replacement)

    def divert_method(self, owner: type, name: str, stand_in: StandIn) -> None:
        self.set(owner, name, Diverted(getattr(owner, name), stand_in))

    def when_imported(self, name: str, patch: Callable[[Any], None]) -> None:
        """Patch a module now, or as soon as someone imports it: importing it ourselves would be slow."""
        if module := sys.modules.get(name):
            patch(module)
        else:
            sys.meta_path.insert(0, finder := _AfterImport(name, patch))
            self.callback(sys.meta_path.remove, finder)

    def _swap(self, owner: Any, name: str, value: Any) -> None:
        self.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    def _replace_in(self, holder: Any, old: Any, new: Any) -> None:
        for key in _keys_of(holder, old):
            holder[key] = new
            self.callback(_put_back, holder, new, old)

    def _replace_in_heap(self, old: Any, new: Any) -> None:
        holders = gc.get_referrers(old)  # no closure here may capture `old`, or its cell would be among them
        containers = [each for each in holders if type(each) in (dict, tuple)]
        for owner in gc.get_referrers(*containers):
            if issubclass(type(owner), type):  # a class caches its attributes, so its dict must not be written to
                for name in _keys_of(dict(vars(owner)), old):
                    self.set(owner, name, new)
            elif type(owner) is FunctionType and _keys_of(owner.__defaults__ or (), old):
                self._swap(owner, "__defaults__", _with(owner.__defaults__ or (), old, new))
        for holder in holders:
            if type(holder) in (dict, list):
                self._replace_in(holder, old, new)
            elif type(holder) is CellType:
                self._swap(holder, "cell_contents", new)
            elif type(holder) is functools.partial and holder.func is old:
                set_state: Any = holder.__setstate__  # type: ignore[attr-defined]
                set_state((new, holder.args, holder.keywords, vars(holder)))
                self.callback(set_state, (old, holder.args, holder.keywords, vars(holder)))
            elif type(holder).__dictoffset__ and not issubclass(type(holder), type):
                self._replace_in(vars(holder), old, new)


def _keys_of(holder: Any, value: Any) -> list[Any]:
    pairs = holder.copy().items() if isinstance(holder, dict) else enumerate(holder)
    return [key for key, item in pairs if item is value]


def _with(items: tuple[Any, ...], old: Any, new: Any) -> tuple[Any, ...]:
    return tuple(new if item is old else item for item in items)


def _put_back(holder: Any, replacement: Any, original: Any) -> None:
    for key in _keys_of(holder, replacement):
        holder[key] = original


def _copy(function: FunctionType) -> FunctionType:
    copy = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _code_that_calls(hook: Callable[..., Any], function: FunctionType) -> CodeType:
    """Code that fits a function's closure. It runs with that function's globals, so the hook is a constant."""
    code = _template(len(function.__code__.co_freevars), inspect.iscoroutinefunction(function))
    return code.replace(co_consts=tuple(hook if constant == "hook" else constant for constant in code.co_consts))


@functools.cache
def _template(cell_count: int, is_async: bool) -> CodeType:
    cells = "".join(f"cell{number}, " for number in range(cell_count))
    source = f"""
def outer({cells}):
    {"async " if is_async else ""}def diverted(*args, **kwargs):
        if False: ({cells})
        return {"await " if is_async else ""}"hook".__call__(*args, **kwargs)
    return diverted
"""
    namespace: dict[str, Any] = {}
    exec(compile(source, __file__, "exec"), namespace)
    code: CodeType = namespace["outer"](*range(cell_count)).__code__
    return code


class _AfterImport:
    """A finder that leaves the finding to the others, and patches the module once it has run."""

    def __init__(self, name: str, patch: Callable[[Any], None]) -> None:
        self.name, self.patch = name, patch

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != self.name:
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        if (spec := next(filter(None, specs), None)) and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name and self in sys.meta_path:
                    self.patch(module)

            spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec
