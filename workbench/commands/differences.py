"""A step's input and output as a few lines, in the manner of a diff."""

from collections.abc import Sequence
from typing import Any

import msgspec

from workbench.json_values import codec
from workbench.json_values.diff import diff
from workbench.json_values.paths import ABSENT, show_path
from workbench.upcasting.steps import Step

Part = tuple[str, Any]  # a kind and a payload


def before_and_after(before: Sequence[Part], after: Sequence[Part], step: Step) -> list[str]:
    """Show what goes and what comes. Where one event stays one, what is the same in both is left out."""
    if step.renumbers:
        lines = [f"- {kind} {as_json(payload)}" for kind, payload in before]
        return lines + ([f"+ {kind} {as_json(payload)}" for kind, payload in after] or ["+ no event"])
    found = list(diff(before[0][1], after[0][1]))
    gone = [f"- {_named(path)}{as_json(old)}" for path, old, _ in found if old is not ABSENT]
    come = [f"+ {_named(path)}{as_json(new)}" for path, _, new in found if new is not ABSENT]
    return gone + come or [f"  unchanged: {as_json(before[0][1])}"]


def _named(path: Sequence[str | int]) -> str:
    return f"{show_path(path)}: " if path else ""


def as_json(value: Any) -> str:
    """Write a value as JSON on one line."""
    return msgspec.json.format(codec.encode(value), indent=0).decode()
