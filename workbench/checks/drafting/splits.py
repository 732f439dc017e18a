"""Drafting a split, where the fields that a model has lost are those of new models."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from workbench.checks.drafting.code import DraftedStep, StepCode, identifier
from workbench.checks.drafting.draft import Draft, literal
from workbench.checks.drafting.moves import is_record
from workbench.checks.drafting.upcasts import ask_about_limits, ask_about_order
from workbench.events import Kind
from workbench.schemas.catalog import Catalog
from workbench.schemas.sampling.samples import samples
from workbench.schemas.sampling.shapes import Shape, all_of, shape_of


class SplitPart(NamedTuple):
    """A new event that takes over some fields of an old one."""

    kind: Kind
    moved: list[str]
    copied: list[str]  # such as an id, which the old event keeps too


def parts_split_off(catalog: Catalog, old: Kind, new: Kind, candidates: Iterable[Kind]) -> list[SplitPart]:
    """Return the candidates that have fields which the next version has lost, and need little else."""
    before = shape_of(catalog[old])
    after = shape_of(catalog[new])
    if not is_record(before) or "properties" not in before.document:
        return []
    lost = [name for name in before.fields if name not in after.fields]
    parts = []
    for kind in candidates:
        shape = shape_of(catalog[kind])
        own = fields_without_tags(shape)
        moved = [name for name in own if name in lost]
        copied = [name for name in own if name in before.fields and name not in lost]
        unknown = [name for name in own if name not in before.fields]
        if is_record(shape) and moved and len(moved) >= len(unknown):
            parts.append(SplitPart(kind, moved, copied))
    return parts


def fields_without_tags(shape: Shape) -> list[str]:
    """List the fields that can have more than one value."""
    return [name for name, field in shape.fields.items() if len(samples(field)) > 1]


def draft_split(catalog: Catalog, old: Kind, new: Kind, parts: list[SplitPart]) -> DraftedStep:
    """Draft the step that turns an old event into its next version and the parts."""
    before = shape_of(catalog[old])
    moved = list(dict.fromkeys(name for part in parts for name in part.moved))
    rest = Draft(_only(before, [name for name in before.fields if name not in moved]), shape_of(catalog[new]))
    ask_about_limits(rest, catalog[old], catalog[new])
    ask_about_order(rest, catalog[old], catalog[new])
    body = [f"parts = [({literal(str(new))}, data)]"]
    down = ["payloads = dict(parts)", f"data = payloads[{literal(str(new))}]", *rest.down]
    drafts = [rest]
    for part in parts:
        writer = _PartWriter(before, shape_of(catalog[part.kind]), part)
        body += writer.up()
        down += writer.down()
        drafts.append(writer.draft)
    body += [f"data.pop({literal(name)}, None)" for name in moved]
    code = StepCode(
        "split",
        old,
        [new, *(part.kind for part in parts)],
        [*body, *rest.lines, "return parts"],
        [*down, "return data"] if all(draft.reversible for draft in drafts) else None,
        tuple(name for draft in drafts for name in draft.discards),
    )
    decided = [f"{_quoted(part.moved)} went to {part.kind}, which was taken for a split." for part in parts]
    decided += [sentence for draft in drafts for sentence in draft.decided]
    return DraftedStep(code, decided, [question for draft in drafts for question in draft.open])


class _PartWriter:
    """The statements that make one part, and those that put its fields back."""

    def __init__(self, old: Shape, shape: Shape, part: SplitPart) -> None:
        self._part = part
        self._variable = identifier(part.kind)
        self._kind = literal(str(part.kind))
        # An old event that says nothing in the moved fields stands for no such event.
        needed = [name for name in part.moved if name in shape.objects[0].required]
        self._nullable = [name for name in part.moved if old.fields[name].accepts(None)]
        self._is_optional = any(not shape.fields[name].accepts(None) for name in needed) and all(
            _may_say_nothing(old, name) for name in part.moved
        )
        self._may_lack_a_field = not {*part.copied, *part.moved}.issubset(old.objects[0].required)
        source = _only(old, [*part.copied, *part.moved])
        if self._is_optional and len(part.moved) == 1:
            source = _with_value(source, part.moved[0])
        self.draft = Draft(source, shape, self._variable)

    def up(self) -> list[str]:
        names = _listed([*self._part.copied, *self._part.moved])
        if_there = " if name in data" if self._may_lack_a_field else ""
        lines = [
            f"{self._variable} = {{name: data[name] for name in {names}{if_there}}}",
            *self.draft.lines,
            f"parts.append(({self._kind}, {self._variable}))",
        ]
        if not self._is_optional:
            return lines
        condition = " or ".join(f"data.get({literal(name)}) is not None" for name in self._part.moved)
        return [f"if {condition}:", *_indented(lines)]

    def down(self) -> list[str]:
        variable = self._variable
        lines = [
            f"{variable} = payloads[{self._kind}]",
            *self.draft.down,
            f"data |= {{name: {variable}[name] for name in {_listed(self._part.moved)} if name in {variable}}}",
        ]
        if not self._is_optional:
            return lines
        nulls = [f"data[{literal(name)}] = None" for name in self._nullable]
        return [*nulls, f"if {self._kind} in payloads:", *_indented(lines)]


def _may_say_nothing(shape: Shape, name: str) -> bool:
    field = shape.fields[name]
    if any(default is not None for default in field.defaults):
        return False
    return field.accepts(None) or name not in shape.objects[0].required


def _only(shape: Shape, names: Collection[str]) -> Shape:
    document: dict[str, Any] = dict(shape.document)
    document["properties"] = {name: field for name, field in document["properties"].items() if name in names}
    document["required"] = [name for name in document.get("required", ()) if name in names]
    return all_of([document])


def _with_value(shape: Shape, name: str) -> Shape:
    """The shape of those payloads that have a value other than null in a field."""
    document: dict[str, Any] = dict(shape.document)
    types = sorted({form.type for form in shape.fields[name].forms} - {"null"})
    field = {"allOf": [document["properties"][name], {"type": types}]}
    document["properties"] = document["properties"] | {name: field}
    document["required"] = list(dict.fromkeys([*document["required"], name]))
    return all_of([document])


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _listed(names: list[str]) -> str:
    return f"[{', '.join(map(literal, names))}]"


def _quoted(names: list[str]) -> str:
    return ", ".join(f"'{name}'" for name in names)
