"""Where a computed value comes from: whether a personal value has had a say in it."""

from collections.abc import Container

import msgspec

from workbench.json_values.codec import FORGOTTEN_JSON
from workbench.json_values.paths import Path
from workbench.schemas.fields import ENTRY, ITEM, FieldPath

KEY = "(key)"  # stands for a state's own key, among the keys inside the state


class Origin(msgspec.Struct, kw_only=True):
    """What is known of the fields of some states, or of other values that code has computed."""

    all_ordinary: bool = False  # no personal value of these events went in
    tested: set[FieldPath] = set()  # the fields that an experiment has watched
    filled: set[FieldPath] = (
        set()
    )  # those that the experiment saw with a value that is neither blank nor a word of the code
    personal: set[FieldPath] = set()  # those that changed with the personal values, for these events or for others
    personal_keys: set[FieldPath] = set()  # the keys that were gone for other personal values
    # Those that code may have chosen by a test of a personal value. No twin can try all that such a test accepts.
    chosen: set[FieldPath] = set()
    names: frozenset[str] = frozenset()  # the keys that stand for themselves in a field's path

    def __or__(self, other: "Origin") -> "Origin":
        """Join the origins of two sides. A field that is personal on either is hidden on both."""
        both_tested = all(side.tested or side.all_ordinary for side in (self, other))
        return Origin(
            all_ordinary=self.all_ordinary and other.all_ordinary,
            tested=self.tested | other.tested if both_tested else set(),
            filled=self.filled | other.filled,
            personal=self.personal | other.personal,
            personal_keys=self.personal_keys | other.personal_keys,
            chosen=self.chosen | other.chosen,
            names=self.names | other.names,
        )

    def may_be_chosen(self, path: Path) -> bool:
        """Tell whether a flag or a category at a path may follow from a personal value."""
        return field_at(path, self.names) in self.chosen

    def is_personal(self, path: Path) -> bool:
        """Tell whether the value at a path was made from a personal one."""
        return field_at(path, self.names) in self.personal

    def has_personal_key(self, path: Path) -> bool:
        """Tell whether the last key of a path was made from a personal value."""
        return field_at(path, self.names) in self.personal_keys

    def is_filled(self, path: Path) -> bool:
        """Tell whether the code was seen to put data at a path. If not, nothing tells what belongs there."""
        return field_at(path, self.names) in self.filled

    def is_tested(self, path: Path) -> bool:
        """Tell whether anything is known of the value at a path."""
        return self.all_ordinary or field_at(path, self.names) in self.tested


ORDINARY = Origin(all_ordinary=True)
UNKNOWN = Origin()


def is_data(value: object, names: Container[str]) -> bool:
    """Tell whether a value is more than what code puts into a field that it has nothing for."""
    if isinstance(value, str):
        return value.strip("0.") != "" and value != FORGOTTEN_JSON and value not in names
    return isinstance(value, int | float) and not isinstance(value, bool) and value != 0


def field_at(path: Path, names: Container[str]) -> FieldPath:
    """Return a path without its indexes, and without the keys that are data."""
    return tuple(_field_name(key, names) for key in path)


def _field_name(key: str | int, names: Container[str]) -> str:
    if isinstance(key, int):
        return ITEM
    return key if key in names or key == KEY else ENTRY
