"""Intercepting a function's calls, however the function was imported, and undoing that."""

import functools
import gc
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

Interceptor = Callable[..., Any]  # called with the original, then with the caller's arguments


class Intercepted:
    """A wrapper that sends calls to an interceptor, for a callable that has no Python code to replace."""

    __slots__ = ("__wrapped__", "_interceptor")

    def __init__(self, original: Any, interceptor: Interceptor) -> None:
        self.__wrapped__ = original
        self._interceptor = interceptor

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._interceptor(self.__wrapped__, *args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        binds = instance is not None and hasattr(type(self.__wrapped__), "__get__")
        return MethodType(self, instance) if binds else self

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)


_Replacements = dict[int, tuple[Any, Any]]  # by a function's id: the function, and what takes its place


class Patches(ExitStack):
    """A set of patches that `close` undoes in reverse order."""

    _waiting: _Replacements | None = None

    def set(self, owner: Any, name: str, value: Any) -> None:
        """Set an attribute until the patches are undone."""
        if name in vars(owner):
            self.callback(setattr, owner, name, vars(owner)[name])
        else:
            self.callback(delattr, owner, name)
        setattr(owner, name, value)

    def intercept(self, function: Any, interceptor: Interceptor, *, search_heap: bool = False) -> None:
        """Send a function's calls to an interceptor.

        A Python function gets new code, so every reference to it is covered. Any other is replaced where it is found:
        in modules, which is enough before the user's code is imported, or with `search_heap` in all objects.
        """
        if isinstance(function, FunctionType):
            original = FunctionType(function.__code__, function.__globals__, None, None, function.__closure__)
            original.__defaults__ = function.__defaults__
            original.__kwdefaults__ = function.__kwdefaults__
            hook = functools.partial(interceptor, original)
            self._swap(function, "__code__", _code_that_calls(hook, function))
        elif search_heap:
            self._replace_in_heap(function, Intercepted(function, interceptor))
        else:
            with self.in_one_pass() as waiting:
                _, inner = waiting.get(id(function), (function, function))
                waiting[id(function)] = function, Intercepted(inner, interceptor)

    @contextmanager
    def in_one_pass(self) -> Iterator[_Replacements]:
        """Search the modules once, when the block ends, for all the functions that it intercepts."""
        if self._waiting is not None:
            yield self._waiting
            return
        waiting: _Replacements = {}
        self._waiting = waiting
        try:
            yield waiting
        finally:
            self._waiting = None
        for module in list(sys.modules.values()):
            if issubclass(type(module), ModuleType):
                namespace = object.__getattribute__(module, "__dict__")  # `vars` would load a lazy module
                for found in waiting.keys() & map(id, list(namespace.values())):
                    self._replace_in(namespace, *waiting[found])

    def intercept_methods(self, owner: type, interceptor: Interceptor, *names: str) -> None:
        """Send the calls of a class's methods to an interceptor."""
        for name in names:
            self.set(owner, name, Intercepted(getattr(owner, name), interceptor))

    def when_imported(self, name: str, patch: Callable[[Any], None]) -> None:
        """Patch a module now if it is imported, or else once it is. Importing it here would be slow."""
        if module := sys.modules.get(name):
            patch(module)
        else:
            finder = _AfterImport(name, patch)
            sys.meta_path.insert(0, finder)
            self.callback(sys.meta_path.remove, finder)

    def _swap(self, owner: Any, name: str, value: Any) -> None:
        self.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    def _replace_in(self, referrer: Any, old: Any, new: Any) -> None:
        for key in _keys_of(referrer, old):
            referrer[key] = new
            self.callback(_restore, referrer, new, old)

    def _replace_in_heap(self, old: Any, new: Any) -> None:
        gc.unfreeze()  # `get_referrers` does not see frozen objects, and a worker freezes the project's
        referrers = gc.get_referrers(old)  # no closure here may capture `old`, or its cell would be among them
        containers = [referrer for referrer in referrers if type(referrer) in (dict, tuple)]
        for owner in gc.get_referrers(*containers):
            self._replace_in_owner(owner, old, new)
        for referrer in referrers:
            self._replace_in_referrer(referrer, old, new)

    def _replace_in_owner(self, owner: Any, old: Any, new: Any) -> None:
        """Replace a function among a class's attributes, or among another function's defaults."""
        if issubclass(type(owner), type):  # a class caches its attributes, so its dict must not be written to
            for name in _keys_of(dict(vars(owner)), old):
                self.set(owner, name, new)
        elif type(owner) is FunctionType:
            defaults = owner.__defaults__ or ()
            if _keys_of(defaults, old):
                self._swap(owner, "__defaults__", _replaced(defaults, old, new))

    def _replace_in_referrer(self, referrer: Any, old: Any, new: Any) -> None:
        """Replace a function in an object that refers to it directly."""
        if type(referrer) in (dict, list):
            self._replace_in(referrer, old, new)
        elif type(referrer) is CellType:
            self._swap(referrer, "cell_contents", new)
        elif type(referrer) is functools.partial and referrer.func is old:
            set_state: Any = referrer.__setstate__  # type: ignore[attr-defined]
            set_state((new, referrer.args, referrer.keywords, vars(referrer)))
            self.callback(set_state, (old, referrer.args, referrer.keywords, vars(referrer)))
        elif type(referrer).__dictoffset__ and not issubclass(type(referrer), type):
            self._replace_in(vars(referrer), old, new)


def _keys_of(referrer: Any, value: Any) -> list[Any]:
    pairs = referrer.copy().items() if isinstance(referrer, dict) else enumerate(referrer)
    return [key for key, item in pairs if item is value]


def _replaced(items: tuple[Any, ...], old: Any, new: Any) -> tuple[Any, ...]:
    return tuple(new if item is old else item for item in items)


def _restore(referrer: Any, replacement: Any, original: Any) -> None:
    for key in _keys_of(referrer, replacement):
        referrer[key] = original


def _code_that_calls(hook: Callable[..., Any], function: FunctionType) -> CodeType:
    """Compile code that calls `hook` and fits a function's closure. The hook is a constant, as globals differ."""
    code = _template(len(function.__code__.co_freevars), inspect.iscoroutinefunction(function))
    return code.replace(co_consts=tuple(hook if constant == "hook" else constant for constant in code.co_consts))


@functools.cache
def _template(cell_count: int, is_async: bool) -> CodeType:
    cells = "".join(f"cell{number}, " for number in range(cell_count))
    source = f"""
def outer({cells}):
    {"async " if is_async else ""}def intercepted(*args, **kwargs):
        if False: ({cells})
        return {"await " if is_async else ""}"hook".__call__(*args, **kwargs)
    return intercepted
"""
    namespace: dict[str, Any] = {}
    exec(compile(source, __file__, "exec"), namespace)
    code: CodeType = namespace["outer"](*range(cell_count)).__code__
    return code


class _AfterImport:
    """An import hook that patches one module after it has been executed."""

    def __init__(self, name: str, patch: Callable[[Any], None]) -> None:
        self.name = name
        self.patch = patch

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != self.name:
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name and self in sys.meta_path:
                    self.patch(module)

            spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec
