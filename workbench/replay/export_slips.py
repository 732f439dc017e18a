"""Differences from an oracle that its export may have caused. They still count, and their finding names the cause."""

import unicodedata

from workbench.json_values.diff import FieldDiff
from workbench.json_values.paths import ABSENT, show_path
from workbench.replay.differences import MISSING_IN_REPLAY, ORACLE_MISMATCH, Difference


def likely_causes(difference: Difference, has_columns: bool) -> list[str]:
    """Return a sentence for each cause, if together they explain the whole difference."""
    if difference.code == MISSING_IN_REPLAY:
        return _causes_in_key(difference.key)
    if difference.code != ORACLE_MISMATCH:
        return []
    causes = [_cause_in_field(field, has_columns) for field in difference.fields]
    return sorted(set(causes)) if all(causes) else []


def _causes_in_key(key: str) -> list[str]:
    if key != key.strip():
        return ["Production's key has spaces around it."]
    if key != _composed(key):
        return ["Production's key has accents as separate characters (NFD). Save the oracle as NFC."]
    return []


def _cause_in_field(field: FieldDiff, has_columns: bool) -> str:
    path, ours, theirs = field
    if has_columns and ours is ABSENT and len(path) == 1:
        return f"The oracle has a column '{show_path(path)}' that the state lacks. Rename it, or leave it out."
    if has_columns and not path and isinstance(theirs, dict):
        return "The state is one value, so the oracle needs one column beside `key`."
    if not (isinstance(ours, str) and isinstance(theirs, str)):
        return ""
    if ours.strip() == theirs.strip():
        return "Texts differ only in the spaces around them."
    if _composed(ours).strip() == _composed(theirs).strip():
        return "Texts differ only in how their accents are encoded (NFC or NFD)."
    return ""


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)
