"""Finding and replacing a payload's whole personal values. Encrypting and decrypting do this for every event."""

from functools import lru_cache
from typing import Any

import msgspec

from workbench.json_values import codec
from workbench.json_values.paths import Path
from workbench.schemas.fields import Field, Spot

_DEEPEST = 8  # a schema may refer to itself


class _MarkedProperty(msgspec.Struct, frozen=True):
    """A declared property that is plainly personal, or leads to such properties."""

    path: tuple[str, ...]
    field: Field
    inner: "dict[str, _MarkedProperty] | None"  # None if the property itself is personal


def marked_values(root: Field, payload: Any, stream_id: str = "") -> list[Spot]:
    """Like `root.walk` with "whole", except that unmarked objects may be left out.

    Most schemas only say `"x-personal": true` of properties of nested objects. Those values are looked up directly.
    """
    properties = _marked_properties(root)
    found: list[Spot] = []
    if properties is not None and _look_up(properties, payload, stream_id, found):
        return found
    return root.walk(payload, stream_id, "whole")


@lru_cache(maxsize=4096)
def _marked_properties(field: Field, path: tuple[str, ...] = ()) -> dict[str, _MarkedProperty] | None:
    """Return None where only a walk can tell what is personal, or whose it is."""
    if field.personal or field.marked is None or len(path) > _DEEPEST:
        return None
    properties = {}
    for name, child in field.marked.items():
        inner = None
        if not child.is_plainly_personal or child.has_inner_marks:
            inner = _marked_properties(child, (*path, name))
            if inner is None:
                return None
        properties[name] = _MarkedProperty((*path, name), child, inner)
    return properties


def _look_up(properties: dict[str, _MarkedProperty], value: Any, stream_id: str, found: list[Spot]) -> bool:
    """Add an object's personal values to `found`. Return False if anything but an object is on the way to them."""
    if type(value) is not dict:
        return False
    for name in value:
        if name not in properties:
            continue
        marked = properties[name]
        if marked.inner is None:
            found.append(Spot(marked.path, marked.path, marked.field, value[name], True, False, stream_id, True))
        elif not _look_up(marked.inner, value[name], stream_id, found):
            return False
    return True


def set_in_place(payload: Any, path: Path, value: Any) -> Any:
    """Replace what is at a path, and return the payload. With an empty path, that is the new value."""
    if not path:
        return value
    holder = payload
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = value
    return payload


def _float_as_written(text: str) -> Any:
    if "e" in text or "E" in text:  # an exponent may be out of range
        return codec.exact_number(text)
    return msgspec.Raw(text)


# Like `codec.decode`, for a payload that is only encoded again. Floats stay text, which is quicker.
decode_for_editing: codec.Decode = msgspec.json.Decoder(float_hook=_float_as_written).decode
