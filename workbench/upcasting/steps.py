"""The five kinds of step. Each decorator returns a value; the loader collects those it finds."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any, Literal

import msgspec

from workbench.errors import WorkbenchError
from workbench.events import Kind
from workbench.importing.definitions import caller, note_definition
from workbench.results.findings import Place, is_users_file

Function = Callable[..., Any]


class Example(msgspec.Struct):
    """An input and what a step must make of it.

    A merge is given a list of payloads; a split gives a list of `(kind, payload)`.
    `earlier` maps each type in `needs` to its payload, and `lookups` each lookup to its rows by key.
    The others are those of `context.event`.
    """

    given: Any
    gives: Any
    earlier: Mapping[str, Any] = {}
    recorded_at: datetime | str | None = None
    stream_id: str | None = None
    metadata: dict[str, Any] | None = None
    lookups: Mapping[str, Mapping[Any, Any]] = {}


class Step(msgspec.Struct, frozen=True, eq=False, kw_only=True):
    """One way from some kinds to others."""

    action: Literal["upcast", "rename", "split", "merge", "drop"]
    sources: tuple[Kind, ...]
    targets: tuple[Kind, ...]
    place: Place
    function: Function | None = None
    takes_context: bool = False
    needs: tuple[str, ...] = ()
    lookups: tuple[str, ...] = ()
    discards: tuple[str, ...] = ()
    narrows: tuple[str, ...] = ()
    down: Function | None = None  # takes what `function` gives, and gives what it takes
    from_app: bool = False  # made from the application's own upcaster, for which `[steps]` declares what is meant
    leads_to_current: bool = False  # it skips the versions between, so its targets move on with each new one
    assume: Callable[..., object] | None = None  # called with the step's payloads
    examples: tuple[Example, ...] = ()
    reason: str = ""

    def __post_init__(self) -> None:
        note_definition(self)

    @property
    def name(self) -> str:
        """The step's kinds, which stay the same when the code is moved or renamed."""
        targets = " + ".join(map(str, self.targets)) or "dropped"
        return f"{' + '.join(map(str, self.sources))} -> {targets}"

    @property
    def renumbers(self) -> bool:
        """Whether migrating it changes the number of events."""
        return self.action in ("split", "merge", "drop")

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """A decorated function can still be called, as in a unit test."""
        if self.function is None:
            raise TypeError(f"a {self.action} has no function to call")
        return self.function(*arguments, **keywords)

    def __repr__(self) -> str:
        return f"<{self.action} {self.name}>"


def upcast(
    source: str,
    *,
    to: str,
    needs: Iterable[str] = (),
    lookups: Iterable[str] = (),
    discards: Iterable[str] = (),
    narrows: Iterable[str] = (),
    down: Function | None = None,
    assume: Callable[..., object] | None = None,
    examples: Iterable[Example] = (),
) -> Callable[[Function], Step]:
    """Make a step of a function that takes one payload and returns one."""
    if len(_names(to)) > 1:
        raise WorkbenchError(f"An upcast leads to one kind. For several, write `{_split_line(source, to)}`.")
    return _decorator("upcast", source, to, needs, lookups, discards, narrows, down, assume, examples)


def split(
    source: str,
    *,
    into: Iterable[str] = (),
    needs: Iterable[str] = (),
    lookups: Iterable[str] = (),
    discards: Iterable[str] = (),
    narrows: Iterable[str] = (),
    down: Function | None = None,
    assume: Callable[..., object] | None = None,
    examples: Iterable[Example] = (),
    to: None = None,  # only to explain the mistake
) -> Callable[[Function], Step]:
    """Make a step of a function that takes one payload and returns a list of `(kind, payload)`."""
    if to is not None:
        raise WorkbenchError(f"A split names its kinds with `into`. Write `{_split_line(source, to)}`.")
    return _decorator("split", source, into, needs, lookups, discards, narrows, down, assume, examples)


def merge(
    sources: Iterable[str],
    *,
    into: str,
    needs: Iterable[str] = (),
    lookups: Iterable[str] = (),
    discards: Iterable[str] = (),
    narrows: Iterable[str] = (),
    down: Function | None = None,
    assume: Callable[..., object] | None = None,
    examples: Iterable[Example] = (),
) -> Callable[[Function], Step]:
    """Make a step of a function that takes the payloads of directly consecutive events, and returns one."""
    return _decorator("merge", sources, into, needs, lookups, discards, narrows, down, assume, examples)


def rename(source: str, *, to: str) -> Step:
    """Make a step that keeps the payload, under another type or version."""
    return Step(action="rename", sources=_kinds(source), targets=_kinds(to), place=caller())


def drop(source: str, *, reason: str) -> Step:
    """Make a step that removes events which nothing needs any more."""
    return Step(action="drop", sources=_kinds(source), targets=(), place=caller(), reason=reason)


def _split_line(source: str, targets: str | Iterable[str]) -> str:
    listed = ", ".join(f'"{name}"' for name in _names(targets))
    return f'@split("{source}", into=[{listed}])'


def _decorator(
    action: Literal["upcast", "split", "merge"],
    sources: str | Iterable[str],
    targets: str | Iterable[str],
    needs: Iterable[str],
    lookups: Iterable[str],
    discards: Iterable[str],
    narrows: Iterable[str],
    down: Function | None,
    assume: Callable[..., object] | None,
    examples: Iterable[Example],
) -> Callable[[Function], Step]:
    place = caller(3)
    inputs = _kinds(sources)
    outputs = tuple(dict.fromkeys(_kinds(targets)))
    if (len(inputs) > 1) != (action == "merge") or not inputs:
        raise WorkbenchError("A merge takes a list of two or more kinds; every other step takes one kind.")
    if not outputs or (len(outputs) > 1 and action != "split"):
        raise WorkbenchError("A split leads `into` one or more kinds; an upcast or a merge to exactly one.")
    if down is not None and not callable(down):
        raise WorkbenchError("`down` takes a function that turns the step's output back into its input.")

    def decorate(function: Function) -> Step:
        from inspect import isgeneratorfunction

        if lookups and not _takes_context(function, len(inputs)):
            raise WorkbenchError("A step with `lookups` takes `context` too, and calls `context.lookup(NAME, KEY)`.")
        # A split that yields its parts must run, and fail, inside the call.
        lazy = action == "split" and isgeneratorfunction(function)
        return Step(
            action=action,
            sources=inputs,
            targets=outputs,
            place=_place_of(function, place),
            function=(lambda *arguments: list(function(*arguments))) if lazy else function,
            takes_context=_takes_context(function, len(inputs)),
            needs=_names(needs),
            lookups=_names(lookups),
            discards=_names(discards),
            narrows=_names(narrows),
            down=down,
            assume=assume,
            examples=tuple(examples),
        )

    return decorate


def _place_of(function: Function, declared: Place) -> Place:
    """A function that the team had already is named in one file, and written in another."""
    from inspect import unwrap

    code = getattr(unwrap(getattr(function, "func", function)), "__code__", None)
    if code and code.co_filename != declared.file and is_users_file(code.co_filename):
        return Place(code.co_filename, code.co_firstlineno)
    return declared


def _takes_context(function: Function, payloads: int) -> bool:
    from inspect import Parameter, signature

    try:
        after_payloads = list(signature(function).parameters.values())[payloads:]
    except ValueError:  # a built-in, such as `dict`
        return False
    if not after_payloads:
        return False
    parameter = after_payloads[0]
    is_positional = parameter.kind in (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
    return is_positional and (parameter.default is Parameter.empty or parameter.name == "context")


def _names(names: str | Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _kinds(names: str | Iterable[str]) -> tuple[Kind, ...]:
    return tuple(map(Kind.parse, _names(names)))
