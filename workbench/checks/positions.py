"""The names of fields that are stored by position, as those of a NamedTuple or an `array_like` struct are.

Two such fields of one type can change places while the schema accepts the same. So a schema records the names.
"""

from typing import NamedTuple

from workbench.models.schemas import POSITIONS
from workbench.schemas.fields import Field
from workbench.schemas.references import Subschema
from workbench.schemas.schema import Schema


class Reordering(NamedTuple):
    """An array whose stored values would be read into other fields, or into none."""

    field: str  # empty for the payload itself
    before: list[str]
    after: list[str]

    @property
    def subject(self) -> str:
        """The array, as a message names it."""
        return f"'{self.field}'" if self.field else "the payload"

    @property
    def change(self) -> str:
        """Both orders, as a message names them."""
        return f"from ({', '.join(self.before)}) to ({', '.join(self.after)})"


def positions_in(schema: Schema) -> dict[str, list[list[str]]]:
    """Return the recorded names by field. A union, or a tuple of such arrays, has several lists."""
    found: dict[str, list[list[str]]] = {}
    for name, field, _ in Field([Subschema.root(schema)]).declared():
        for node in field.schemas:
            if POSITIONS in node:
                found.setdefault(name, []).append(node[POSITIONS])
    return found


def reorderings(old: Schema, new: Schema) -> list[Reordering]:
    """List the arrays in which a field has moved or gone. Another name in the same place harms no stored event."""
    now = positions_in(new)
    found = []
    for field, orders in positions_in(old).items():
        for before, after in _paired(orders, now.get(field, [])):
            has_moved = any(name in after and after.index(name) != place for place, name in enumerate(before))
            if has_moved or len(after) < len(before):
                found.append(Reordering(field, before, after))
    return found


def _paired(old: list[list[str]], new: list[list[str]]) -> list[tuple[list[str], list[str]]]:
    """Pair each old order with the unpaired new order that has most of its names."""
    unpaired = list(new)
    pairs = []
    for before in old:
        if not unpaired:
            break
        shared = [len(set(before) & set(after)) for after in unpaired]
        pairs.append((before, unpaired.pop(shared.index(max(shared)))))
    return pairs
