"""Differences for a report, in which the items of arrays are lined up."""

from collections.abc import Iterator
from typing import Any

from workbench.json_values.codec import canonical, decode, encode
from workbench.json_values.diff import FieldDiff, diff
from workbench.json_values.paths import ABSENT


def explain_diff(left: Any, right: Any) -> Iterator[FieldDiff]:
    """Like `diff`, but DeepDiff lines up arrays of different lengths, to name the items that came and went."""
    for pair in diff(left, right):
        if not (isinstance(pair.left, list) and isinstance(pair.right, list)):
            yield pair
            continue
        from deepdiff import DeepDiff

        texts = [[canonical(encode(item)).decode() for item in side] for side in pair[1:]]
        for levels in DeepDiff(texts[0], texts[1], view="tree").values():
            for level in levels:
                old, new = (decode(item.encode()) if isinstance(item, str) else ABSENT for item in (level.t1, level.t2))
                yield FieldDiff((*pair.path, *level.path(output_format="list")), old, new)
