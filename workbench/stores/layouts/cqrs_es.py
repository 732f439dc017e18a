"""cqrs-es. Serde wraps a payload in the name of its variant, and writes a variant without fields as that name alone."""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec import Raw
from msgspec.structs import replace

from workbench.events import Row
from workbench.json_values import codec
from workbench.json_values.text_paths import members
from workbench.stores.layouts.described import Described


@dataclass(frozen=True)
class CqrsEs(Described):
    """Schemas, steps and handlers see a payload without its wrapper, where that is named as the type."""

    def decoder(self) -> Callable[[Row], Row]:
        return lambda raw: _unwrapped(self._read(raw))

    def encode(self, new: Row, stored: Row) -> Row:
        old = self._read(stored)
        if _unwrapped(old) is not old:
            is_bare = new.data == b"{}" and old.data.startswith(b'"')
            new = replace(new, data=codec.encode(new.type if is_bare else {new.type: Raw(new.data)}))
        return super().encode(new, stored)


def _unwrapped(row: Row) -> Row:
    if row.data == codec.encode(row.type):
        return replace(row, data=b"{}")
    found = members(row.data)
    return replace(row, data=bytes(found[row.type])) if list(found) == [row.type] else row
