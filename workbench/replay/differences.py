"""Comparing a state with production's answer for it."""

import re
from collections.abc import Iterator
from decimal import Decimal
from functools import partial
from typing import Any

import msgspec

from workbench.errors import WorkbenchError
from workbench.events import instant
from workbench.files.csv_files import looks_like_a_time
from workbench.json_values import codec
from workbench.json_values.codec import FORGOTTEN_JSON
from workbench.json_values.diff import FieldDiff, diff
from workbench.json_values.paths import ABSENT, Path, show_path
from workbench.replay.comparison import same_key
from workbench.results.findings import Code
from workbench.runtime.accepted import digest_of

ORACLE_MISMATCH = Code(
    "oracle-mismatch",
    "A replayed state differs from production's.",
    "See `wb explain STREAM`. If production was wrong, record that with `wb accept --reason TEXT`.",
)
MISSING_IN_ORACLE = Code(
    "missing-in-oracle",
    "The replay has a state for a key that production does not know.",
    "If the read model lags, name its `checkpoint`. If it is wrong, record that with `wb accept --reason TEXT`.",
)
MISSING_IN_REPLAY = Code(
    "missing-in-replay",
    "Production has a key for which the replay has no state.",
    "Check that the projection handles that stream's events, and that keys are spelled alike.",
)
SNAPSHOT_MISMATCH = Code(
    "snapshot-mismatch",
    "A snapshot differs from the state that the events before it lead to.",
    "See `wb explain STREAM`. If the snapshot is wrong, delete it, or record that with `wb accept --reason TEXT`.",
)
SNAPSHOT_AHEAD = Code(
    "snapshot-ahead",
    "A snapshot was taken at a sequence that its stream does not have.",
    "Events may have been lost. If not, delete the snapshot.",
)
ORACLE_CODES = {
    code.name for code in (ORACLE_MISMATCH, MISSING_IN_ORACLE, MISSING_IN_REPLAY, SNAPSHOT_MISMATCH, SNAPSHOT_AHEAD)
}
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,4})?", re.ASCII)
_FORMATTED_NUMBER = re.compile(r"[^\w]{0,3}\d[\d.,'\u2019\s]*[^\w]{0,3}")
_LINE_BREAK = re.compile(r"\r\n?|\n")
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_TRUTH = {"true": True, "t": True, "1": True, "yes": True, "false": False, "f": False, "0": False, "no": False}


class Difference(msgspec.Struct):
    """How a replayed state differs from production's."""

    code: Code
    projection: str
    key: str
    fields: list[FieldDiff] = []  # the replay on the left
    sequence: int | None = None  # of a snapshot

    @property
    def digest(self) -> str:
        """What binds an accepted entry to exactly this difference."""
        fields = sorted([show_path(path), _spelled(ours), _spelled(theirs)] for path, ours, theirs in self.fields)
        return digest_of(self.code.name, self.projection, same_key(self.key), fields)


def _spelled(value: Any) -> str:
    """Spell a value alike, whether it came from SQL or from CSV."""
    number = _as_number(value)
    if number is None:
        return codec.canonical(codec.encode(value)).decode()
    return codec.number_by_value(str(number)).removesuffix(".0")


def mismatches(state: Any, expected: Any, columns: bool = False) -> list[FieldDiff]:
    """Compare the fields that `expected` has. With `columns` it is a row of SQL or CSV, which has fewer types."""
    if columns and _holds_whole_state(expected, state):
        (value,) = expected.values()
        if isinstance(state, dict):
            return mismatches(state, _parsed(value))
        return list(_compare(state, value, (), columns=True))
    if not (isinstance(state, dict) and isinstance(expected, dict) and expected):
        return list(_compare(state, expected, (), columns))

    found: list[FieldDiff] = []
    for path, ours, theirs in _fields(state, expected, columns):
        found += _compare(ours, theirs, path, columns)
    return found


def _holds_whole_state(row: dict[str, Any], state: Any) -> bool:
    """Tell whether a row's only column is the state, and not one of its fields."""
    if len(row) != 1:
        return False
    return not isinstance(state, dict) or ("state" in row and "state" not in state)


def says_anything(state: Any, expected: Any, columns: bool) -> bool:
    """Tell whether an oracle's row could disagree with a state of this shape at all."""
    return not (columns and isinstance(state, dict)) or any(_fields(state, expected, columns))


def _fields(state: dict[str, Any], expected: dict[str, Any], columns: bool) -> Iterator[FieldDiff]:
    """Each of the oracle's fields beside ours. A table has an empty cell where a state has no such field."""
    for name, theirs in expected.items():
        path, ours = _column(state, name) if columns and name not in state else ((name,), state.get(name, ABSENT))
        if ours is not ABSENT or not columns or theirs not in (None, ""):
            yield FieldDiff(path, ours, theirs)


def _column(state: Any, name: str) -> tuple[Path, Any]:
    """`owner.name` reaches into an object. Case does not count, since SQL changes it."""
    path = []
    for part in name.split("."):
        fields = state if isinstance(state, dict) else {}
        alike = [key for key in fields if key.casefold() == part.casefold()]
        path.append(alike[0] if len(alike) == 1 else part)
        state = fields.get(path[-1], ABSENT)
    return tuple(path), state


def _compare(ours: Any, theirs: Any, path: Path, columns: bool) -> Iterator[FieldDiff]:
    if isinstance(ours, dict | list) and columns:
        theirs = _parsed(theirs)
        columns = False
    for pair in diff(ours, theirs, partial(_same, columns=columns), path):
        number = _as_number(pair.right) if isinstance(pair.right, str) and not isinstance(pair.left, str) else None
        yield pair if number is None else pair._replace(right=codec.decode(format(number, "f").encode()))


def _same(pair: FieldDiff, columns: bool) -> bool:
    path, ours, theirs = pair
    if ours == FORGOTTEN_JSON:  # there is nothing left to compare
        return True
    if ours is None:
        return theirs is None or (columns and theirs == "")
    if isinstance(ours, bool):
        return ours is (_TRUTH.get(str(theirs).strip().lower()) if columns else theirs)
    if isinstance(ours, str) and isinstance(theirs, str):
        return _same_text(path, ours, theirs, columns)
    return _same_number(path, ours, theirs)


def _same_text(path: Path, ours: str, theirs: str, columns: bool) -> bool:
    """Raises an error for a date in a form that cannot be compared."""
    if same_key(ours) == same_key(theirs) or _same_instant(ours, theirs):
        return True
    if not columns:
        return False
    if _LINE_BREAK.split(ours) == _LINE_BREAK.split(theirs):  # saving a file may change those inside cells too
        return True
    if _ISO_DAY.match(ours) and looks_like_a_time(theirs) and not _ISO_DAY.match(theirs):
        raise WorkbenchError(
            f"The oracle writes a date under '{show_path(path)}' in another form than ISO 8601. "
            'Export it like 2024-01-31, or set `time_format` under [csv], as to ["%d.%m.%Y", "%d.%m.%Y %H:%M"].'
        )
    return False


def _same_number(path: Path, ours: Any, theirs: Any) -> bool:
    """Raises an error for a number that can be read in several ways."""
    our_number = _as_number(ours)
    their_number = _as_number(theirs)
    if our_number is not None and their_number is not None:
        return our_number == their_number or _float_error(our_number, their_number)
    is_text_for_number = isinstance(ours, int | float) and isinstance(theirs, str) and their_number is None
    if is_text_for_number and _FORMATTED_NUMBER.fullmatch(theirs):
        raise WorkbenchError(
            f"The oracle writes a number under '{show_path(path)}' with separators or a unit, which can be "
            "read in several ways. Export plain numbers, such as 1234.50, or set `decimal` under [csv]."
        )
    return False


def _float_error(ours: Decimal, theirs: Decimal) -> bool:
    """Tell whether two sums differ only as floats do that were added up in another order, or not as floats."""
    if not (_has_float_noise(ours) or _has_float_noise(theirs)):
        return False
    gap = abs(ours - theirs)
    return gap < Decimal("0.001") and gap <= max(abs(ours) / 10**13, Decimal("1e-9"))


def _has_float_noise(number: Decimal) -> bool:
    """Tell whether a number is like 0.30000000000000004."""
    return 12 <= len(number.normalize().as_tuple().digits) <= 17 and number != number.to_integral()


def _as_number(value: Any) -> Decimal | None:
    text = "" if isinstance(value, bool | dict | list) else str(value).strip().replace("\u2212", "-")
    return Decimal(text) if _NUMBER.fullmatch(text) else None


def _same_instant(ours: str, theirs: str) -> bool:
    try:
        return bool(_ISO_DAY.match(ours) and _ISO_DAY.match(theirs)) and instant(ours) == instant(theirs)
    except ValueError:
        return False


def _parsed(value: Any) -> Any:
    """A column may hold an object or an array as JSON text."""
    try:
        return codec.decode(value.encode()) if isinstance(value, str) else value
    except ValueError:
        return value
