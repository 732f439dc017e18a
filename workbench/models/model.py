"""One event class: its schema, and how it loads a payload."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import msgspec

from workbench.errors import WorkbenchError
from workbench.json_values import codec
from workbench.json_values.codec import FORGOTTEN
from workbench.results.findings import Code, Place, place_of_code

MODEL_REJECTS = Code(
    "model-rejects",
    "The application's own class cannot load an event at its current version.",
    "Mend the step that made it, or the validator. Let a personal field take `workbench.Forgotten` too.",
)


def is_model(value: Any) -> bool:
    """Tell whether a value is a class that can be an event's model."""
    return isinstance(value, type) and (
        _is_pydantic(value) or issubclass(value, msgspec.Struct) or dataclasses.is_dataclass(value)
    )


def _is_pydantic(cls: type) -> bool:
    return hasattr(cls, "__pydantic_validator__")


class Model:
    """An event class. It is `versioned` if it, or its name in a mapping, says which version it is."""

    def __init__(self, cls: type, versioned: bool, key: Any = None) -> None:
        self.cls = cls
        self.versioned = versioned
        self.key = key  # in the mapping that `models` names

    @property
    def place(self) -> Place:
        """Where the class is defined."""
        return place_of_code(self.cls)

    @cached_property
    def load(self) -> Callable[[bytes], Any]:
        """Makes an instance from JSON text, with the class's own validators."""
        if not _is_pydantic(self.cls):
            with self._explained():
                return msgspec.json.Decoder(self.cls).decode
        from pydantic import TypeAdapter

        return TypeAdapter(self.cls).validate_json

    @cached_property
    def schema(self) -> dict[str, Any]:
        """The JSON Schema of what the class writes and loads."""
        with self._explained():
            if _is_pydantic(self.cls):
                from workbench.models.from_pydantic import pydantic_schema

                return pydantic_schema(self.cls)
            from workbench.models.from_msgspec import msgspec_schema

            return msgspec_schema(self.cls)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (TypeError, NameError, RuntimeError) as error:
            problem = str(error).partition("\n")[0]
            if "$wb:forgotten" in problem:
                problem = "only pydantic can tell `Forgotten` from other text. Make that field a `str`."
            raise WorkbenchError(f"{self.place}: {self.cls.__name__} cannot be a model: {problem}") from None


def serialized(value: Any) -> Any:
    """Turn what a model would serialize, such as a Decimal, a time or a model, into JSON values."""
    if isinstance(value, dict):
        return {key if isinstance(key, str) else str(serialized(key)): serialized(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(serialized, value))
    if value is FORGOTTEN or isinstance(value, float):  # which keeps its stored digits
        return value
    if type(value).__module__.startswith("pydantic") or _is_pydantic(type(value)):
        from pydantic import TypeAdapter

        return TypeAdapter(type(value)).dump_python(value, mode="json", by_alias=True)
    try:
        plain = msgspec.to_builtins(value, order="deterministic")
    except TypeError:  # it may hold FORGOTTEN, or a number with its stored digits
        return codec.decode_with_forgotten(codec.encode(value))
    return serialized(plain) if isinstance(plain, dict | list | tuple) else plain
