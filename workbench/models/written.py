"""What a class writes beyond what its library declares, such as `PT12.5S`, which is no `duration` in JSON Schema.

Each such form is a branch of its own with a mark. So a schema still shows what was declared, even beside a branch that
allows anything.
"""

import copy
import enum
from typing import Any

from workbench.models.patterns import beyond_ascii
from workbench.schemas.keywords import ANNOTATIONS, subschemas

WRITTEN = "x-written"  # marks a branch, or a computed field
_PENDING = "x-also"  # holds the branches until the document is complete
_SECONDS = r"[0-9]{1,5}(\.[0-9]{1,6})?S"
_CLOCK = f"T([0-9]{{1,2}}H([0-9]{{1,2}}M)?({_SECONDS})?|[0-9]{{1,2}}M({_SECONDS})?|{_SECONDS})"
_DAYS = "([0-9]{1,7}Y([0-9]{1,3}D)?|[0-9]{1,9}D)"
_URL = r"^[a-z][a-z0-9+.-]*:[ -~]*$"
_BY_FORMAT: dict[str, dict[str, Any]] = {
    "duration": {"pattern": f"^-?P({_DAYS}({_CLOCK})?|{_CLOCK})$"},
    "uri": {"pattern": _URL},
    "email": {"format": "idn-email"},
    "regex": {},
}


def also_writes(node: dict[str, Any], form: dict[str, Any]) -> None:
    """Note another form that is written where a node applies."""
    forms = node.setdefault(_PENDING, [])
    if form not in forms:
        forms.append(form)


def combined_flags(flags: type[enum.Flag]) -> dict[str, Any]:
    """Return the form of any members of a flag together."""
    everything = 0
    for member in flags.__members__.values():
        everything |= member.value
    return {"type": "integer", "minimum": 0, "maximum": everything}


def add_written_forms(document: dict[str, Any]) -> None:
    """Add a branch for each form that was noted, and for those that follow from a format, a pattern or a key."""
    for _, node in list(subschemas(document)):
        _note_text_forms(node)
        _note_keys(node, document.get("$defs", {}))
    for _, node in list(subschemas(document)):
        _branch_out(node)


def _note_text_forms(node: dict[str, Any]) -> None:
    lengths: dict[str, Any] = {keyword: node[keyword] for keyword in ("minLength", "maxLength") if keyword in node}
    if node.get("format") in _BY_FORMAT:
        also_writes(node, {"type": "string", **lengths, **_BY_FORMAT[node["format"]]})
    if "pattern" in node and beyond_ascii(node["pattern"]) != node["pattern"]:
        also_writes(node, {"type": "string", **lengths, "pattern": beyond_ascii(node["pattern"])})


def _note_keys(node: dict[str, Any], definitions: dict[str, Any]) -> None:
    """A key is always written as text, even if it is a member of an enum of numbers."""
    names = node.get("propertyNames")
    if not isinstance(names, dict):
        return
    target = definitions.get(names.get("$ref", "").rpartition("/")[2], names)
    members = target.get("enum", [])
    if members and all(type(member) is int for member in members):
        also_writes(names, {"type": "string", "pattern": "^-?[0-9]+$"})
    elif not all(isinstance(member, str) for member in members) or _may_be_no_text(names):
        also_writes(names, {"type": "string"})


def _may_be_no_text(node: dict[str, Any]) -> bool:
    return any(form.get("type") != "string" for form in node.get(_PENDING, ()))


def _branch_out(node: dict[str, Any]) -> None:
    forms = node.pop(_PENDING, None)
    if not forms:
        return
    for _, inner in list(subschemas(forms)):
        if inner.get("format") in _BY_FORMAT:
            _note_text_forms(inner)
        _branch_out(inner)
    declared = {keyword: node.pop(keyword) for keyword in list(node) if not _is_annotation(keyword)}
    node["anyOf"] = [declared, *({**form, WRITTEN: True} for form in forms)]


def _is_annotation(keyword: str) -> bool:
    return keyword in ANNOTATIONS - {"contentEncoding"} or keyword.startswith("x-")


def as_declared(document: Any) -> Any:
    """Return a copy of a schema without the forms that are only written."""
    document = copy.deepcopy(document)
    for _, node in reversed(list(subschemas(document))):
        if "properties" in node:
            node["properties"] = {name: field for name, field in node["properties"].items() if not _is_marked(field)}
        if any(map(_is_marked, node.get("anyOf", ()))):
            branches = [branch for branch in node.pop("anyOf") if not _is_marked(branch)]
            node |= branches[0] if len(branches) == 1 else {"anyOf": branches}
    return document


def _is_marked(node: Any) -> bool:
    return isinstance(node, dict) and WRITTEN in node
