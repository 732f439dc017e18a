"""Drafting a split, where the fields that a model has lost are those of new models."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from workbench.checks.drafting.code import DraftedStep, StepCode, identifier
from workbench.checks.drafting.draft import Draft, indented, literal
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
    parts = (_as_part(kind, shape_of(catalog[kind]), before, lost) for kind in candidates)
    return [part for part in parts if part]


def _as_part(kind: Kind, shape: Shape, old: Shape, lost: list[str]) -> SplitPart | None:
    """Return a kind as a part, if it has lost fields, and no more fields that the old shape lacks."""
    own = fields_without_tags(shape)
    moved = [name for name in own if name in lost]
    copied = [name for name in own if name in old.fields and name not in lost]
    unknown = [name for name in own if name not in old.fields]
    if is_record(shape) and moved and len(moved) >= len(unknown):
        return SplitPart(kind, moved, copied)
    return None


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
    writers = [_PartWriter(before, shape_of(catalog[part.kind]), part) for part in parts]

    decided = [f"{_quoted(part.moved)} went to {part.kind}, which was taken for a split." for part in parts]
    questions: list[str] = []
    discards: list[str] = []
    drafts = [rest, *(writer.draft for writer in writers)]
    for draft in drafts:
        decided += draft.decided
        questions += draft.open
        discards += draft.discards

    targets = [new, *(part.kind for part in parts)]
    body = _split_body(new, rest, writers, moved)
    down = _split_down(new, rest, writers) if all(draft.reversible for draft in drafts) else None
    return DraftedStep(StepCode("split", old, targets, body, down, tuple(discards)), decided, questions)


def _split_body(new: Kind, rest: Draft, writers: list["_PartWriter"], moved: list[str]) -> list[str]:
    """Make the parts, and then turn what is left into the next version."""
    lines = [f"parts = [({literal(str(new))}, data)]"]
    for writer in writers:
        lines += writer.up()
    lines += [f"data.pop({literal(name)}, None)" for name in moved]
    return [*lines, *rest.lines, "return parts"]


def _split_down(new: Kind, rest: Draft, writers: list["_PartWriter"]) -> list[str]:
    lines = ["payloads = dict(parts)", f"data = payloads[{literal(str(new))}]", *rest.down]
    for writer in writers:
        lines += writer.down()
    return [*lines, "return data"]


class _PartWriter:
    """The statements that make one part, and those that put its fields back."""

    def __init__(self, old: Shape, shape: Shape, part: SplitPart) -> None:
        self._part = part
        self._variable = identifier(part.kind)
        self._kind = literal(str(part.kind))
        self._nullable = [name for name in part.moved if old.fields[name].accepts(None)]
        self._is_optional = _is_optional(part, old, shape)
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
        return [f"if {condition}:", *indented(lines)]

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
        return [*nulls, f"if {self._kind} in payloads:", *indented(lines)]


def _is_optional(part: SplitPart, old: Shape, shape: Shape) -> bool:
    """Tell whether an old event that says nothing in the moved fields must give no such part."""
    needed = [name for name in part.moved if name in shape.objects[0].required]
    needs_a_value = any(not shape.fields[name].accepts(None) for name in needed)
    return needs_a_value and all(_may_say_nothing(old, name) for name in part.moved)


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


def _listed(names: list[str]) -> str:
    return f"[{', '.join(map(literal, names))}]"


def _quoted(names: list[str]) -> str:
    return ", ".join(f"'{name}'" for name in names)
