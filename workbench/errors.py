"""Errors: `wb` could not do its job. What is wrong with a user's data or code is a finding instead."""

import re
from collections.abc import Iterable


class WorkbenchError(Exception):
    """An error for the user. Its message names the place and the fix, and holds no payload and no password."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the nearest known word, with a leading space, or an empty string."""
    import difflib

    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""


def reject_unknown_keys(keys: Iterable[str], known: Iterable[str], where: str) -> None:
    """Raise an error for the first key that is not known, and suggest a known one."""
    known = sorted(known)
    for key in keys:
        if key not in known:
            hint = did_you_mean(key, known) or f" The keys are: {', '.join(known)}."
            raise WorkbenchError(f"{where}: unknown key '{key}'.{hint}")


def without_passwords(text: str) -> str:
    """Mask passwords in URLs and connection strings, even malformed ones that no parser accepts."""
    text = re.sub(r"(://[^:/\s@\[]*):(?!\d+\b|\s)[^@\n]*@", r"\1:***@", text)  # even one with spaces
    text = re.sub(r"(://[^:/\s]*):\S*@", r"\1:***@", text)
    return re.sub(r"(?i)((?:password|passwd|pwd)\s*=\s*)('[^']*'|[^&\s]*)", r"\1***", text)
