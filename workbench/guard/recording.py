"""Recording a function's answers in production, for a `recording` stub to give back in a replay."""

import functools
import math
import os
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, time
from decimal import Decimal
from inspect import Signature, iscoroutinefunction, signature
from typing import Any, TypeVar, cast
from uuid import UUID

from workbench.errors import WorkbenchError, did_you_mean
from workbench.files.modes import open_privately
from workbench.json_values import codec
from workbench.json_values.states import plain

F = TypeVar("F", bound=Callable[..., Any])
FORMAT = 1
RECEIVERS = ("self", "cls")  # never recorded

# Results that JSON lacks are written as {"$decimal": "1.10"}, so that they come back as the same type.
_TAGS: dict[type, tuple[str, Callable[[Any], Any], Callable[[Any], Any]]] = {
    Decimal: ("$decimal", str, lambda text: Decimal(str(text))),
    float: ("$float", str, float),  # NaN and infinity
    UUID: ("$uuid", str, UUID),
    datetime: ("$datetime", datetime.isoformat, datetime.fromisoformat),
    date: ("$date", date.isoformat, date.fromisoformat),
    time: ("$time", time.isoformat, time.fromisoformat),
    bytes: ("$bytes", bytes.hex, bytes.fromhex),
    tuple: ("$tuple", list, tuple),
    set: ("$set", list, set),
    dict: ("$dict", lambda value: [list(pair) for pair in value.items()], dict),
}
_READERS = {tag: read for tag, _, read in _TAGS.values()}


def record(file: str | os.PathLike[str], *, ignore: Iterable[str] = ()) -> Callable[[F], F]:
    """Append each call of a function or coroutine, with its time and result, to a JSON Lines file.

    `ignore` names parameters that do not decide the answer, such as a session or a key. They are never written.
    A call that cannot be recorded is logged, and returns as usual.
    """
    if not isinstance(file, str | os.PathLike):
        raise WorkbenchError('`record` takes a file, as in `@record("recordings/rates.jsonl")`.')
    path = os.path.abspath(file)
    ignored = [ignore] if isinstance(ignore, str) else sorted(ignore)

    def decorate(function: F) -> F:
        name = f"{function.__module__}:{function.__qualname__}"
        parameters = signature(function)
        for parameter in ignored:
            if parameter not in parameters.parameters:
                raise WorkbenchError(
                    f"{name} has no parameter '{parameter}'.{did_you_mean(parameter, parameters.parameters)}"
                )

        def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[Any], Any]:
            """Copy the arguments before the call can change them. Returns a function that records the result."""
            line: dict[str, Any] = {"format": FORMAT, "function": name, "at": datetime.now(UTC).isoformat()}
            try:
                line["arguments"] = plain(named_arguments(parameters, args, kwargs, ignored))
            except Exception as error:
                _warn(name, error)
                return lambda result: result
            return functools.partial(_append, path, line | {"ignored": ignored} if ignored else line)

        def recorded(*args: Any, **kwargs: Any) -> Any:
            finish = begin(args, kwargs)
            return finish(function(*args, **kwargs))

        async def recorded_coroutine(*args: Any, **kwargs: Any) -> Any:
            finish = begin(args, kwargs)
            return finish(await function(*args, **kwargs))

        return cast(F, functools.wraps(function)(recorded_coroutine if iscoroutinefunction(function) else recorded))

    return decorate


def named_arguments(
    signature: Signature, args: tuple[Any, ...], kwargs: dict[str, Any], ignored: Iterable[str] = ()
) -> dict[str, Any]:
    """Return a call's arguments by name, defaults included, so that it matches however it was written."""
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    left_out = {*RECEIVERS, *ignored}
    return {name: value for name, value in bound.arguments.items() if name not in left_out}


def _append(path: str, line: dict[str, Any], result: Any) -> Any:
    try:
        text = codec.encode(line | {"result": _tagged(result)}) + b"\n"
        os.makedirs(os.path.dirname(path), exist_ok=True)
        # One unbuffered append per line, so that threads and processes can share the file.
        with open(path, "ab", buffering=0, opener=open_privately) as file:
            file.write(text)
    except Exception as error:
        _warn(line["function"], error)
    return result


def _warn(name: str, error: Exception) -> None:
    import logging

    logging.getLogger("workbench").warning("A call of %s was not recorded: %s", name, error)


def _tagged(value: Any) -> Any:
    kind = type(value)
    if value is None or kind in (str, int, bool):
        return value
    if isinstance(value, float):
        kind = float
        value = float(value)
        if math.isfinite(value):
            return value
    if kind is list:
        return [_tagged(item) for item in value]
    if kind is dict and all(type(key) is str and key not in _READERS for key in value):
        return {key: _tagged(item) for key, item in value.items()}
    if kind not in _TAGS:
        raise TypeError(f"its result holds a {kind.__name__}. Record a function that returns plain data.")
    tag, write, _ = _TAGS[kind]
    return {tag: _tagged(write(value))}


def untagged(value: Any) -> Any:
    """Rebuild a recorded result with its original types, as new objects each time."""
    if isinstance(value, list):
        return [untagged(item) for item in value]
    if not isinstance(value, dict):
        return float(value) if isinstance(value, float) else value
    if len(value) == 1 and (tag := next(iter(value))) in _READERS:
        return _READERS[tag](untagged(value[tag]))
    return {key: untagged(item) for key, item in value.items()}
