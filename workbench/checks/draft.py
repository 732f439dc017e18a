"""The code of a step, drafted from the difference between two schemas.

Names and values come from the user's files, so they only ever enter the code through `literal`.
"""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any

from workbench.checks.generation.samples import extremes, samples
from workbench.checks.shapes import Shape
from workbench.schemas.fields import ITEM, FieldPath, show_field

_SIMILAR = 0.6


def literal(value: Any) -> str:
    """Write a JSON value as Python, on one line."""
    text = repr(value)
    return f'"{text[1:-1]}"' if isinstance(value, str) and text[0] == "'" and '"' not in value else text


def not_implemented(question: str) -> str:
    """Return a statement that fails until the user has answered a question."""
    return f"raise NotImplementedError({literal('TODO: ' + question)})"


class Draft:
    """The lines of a step that turns payloads of one shape into another."""

    def __init__(self, old: Shape, new: Shape) -> None:
        self.discards: list[str] = []
        self.decided: list[str] = []  # what was drafted, for the user to look over
        self.open: list[str] = []  # what only the user can know
        self.lines = list(self._value(old, new, "data", ()))

    def ask(self, question: str) -> str:
        """Note a question for the user, and return the statement that stands for it."""
        self.open.append(question)
        return not_implemented(question)

    def _value(self, old: Shape, new: Shape, code: str, field: FieldPath) -> Iterator[str]:
        """Statements that turn the value of the expression `code` from one shape into the other."""
        if _fits(old, new):
            return
        types = [{form.type for form in shape.forms} for shape in (old, new)]
        lines: list[str] = []
        if types[0] <= types[1] and types[0] - {"null"} == {"object"} and len(old.objects) == len(new.objects) == 1:
            lines = list(self._object(old, new, code, field))
        elif types[0] <= types[1] and types[0] - {"null"} == {"array"} and old.items.objects:
            item = "item" + "_" * field.count(ITEM)
            if body := list(self._value(old.items, new.items, item, (*field, ITEM))):
                lines = [f"for {item} in {code}:", *_indented(body)]
        if lines:
            yield from _only_if(f"{code} is not None", lines) if "null" in types[0] else lines
        elif field and field[-1] != ITEM and len(samples(old)) == len(samples(new)) == 1:  # such as a version number
            self.decided.append(f"'{show_field(field)}' is now always {literal(samples(new)[0])}.")
            yield f"{code} = {literal(samples(new)[0])}"
        else:
            subject = f"'{show_field(field)}'" if field else "the payload"
            yield self.ask(f"convert {subject}: not every old value fits the new schema")

    def _object(self, old: Shape, new: Shape, code: str, field: FieldPath) -> Iterator[str]:
        was_required, is_required = old.objects[0].required, new.objects[0].required
        removed = [name for name in old.fields if name not in new.fields]
        added = [name for name in new.fields if name not in old.fields]
        renamed = _likely_renames(old, new, removed, added)
        for name, shape in old.fields.items():
            key, shown = literal(name), show_field((*field, name))
            if name in removed and name not in renamed:
                continue
            now = renamed.get(name, name)
            lines = []
            if now != name:
                self.decided.append(f"'{shown}' is renamed to '{now}'.")
                lines.append(f"{code}[{literal(now)}] = {code}.pop({key})")
                if _similarity(name, now) < _SIMILAR:
                    lines.append(self.ask(f"delete this line if '{shown}' did become '{now}'"))
            lines += self._value(shape, new.fields[now], f"{code}[{literal(now)}]", (*field, name))
            yield from lines if name in was_required else _only_if(f"{key} in {code}", lines)
            if now in is_required and name not in was_required:
                yield from _only_if(f"{literal(now)} not in {code}", [self._fill(new.fields[now], code, (*field, now))])
        asked = len(self.open)
        for name in added:
            if name in is_required and name not in renamed.values():
                yield self._fill(new.fields[name], code, (*field, name))
        for name in (name for name in removed if name not in renamed):
            # The answer to a TODO above may be made from it. Left undeclared, its loss is then the check's to find.
            self.discards += [show_field((*field, name))] if len(self.open) == asked else []
            self.decided.append(f"'{show_field((*field, name))}' is removed.")
            yield f"{code}.pop({literal(name)}, None)"
        # An open object may hold anything, and a closed one nothing but its fields.
        if _is_closed(new) and not _is_closed(old):
            subject = f"'{show_field(field)}'" if field else "the payload"
            question = self.ask(f"{subject} no longer allows undeclared fields: remove them")
            yield from _only_if(f"{code}.keys() - {list(new.fields)!r}", [question])

    def _fill(self, shape: Shape, code: str, field: FieldPath) -> str:
        defaults = [value for form in shape.forms for value in form.all("default") if shape.accepts(value)]
        known = defaults[:1] or (samples(shape) if all(form.members is not None for form in shape.forms) else [])
        if len(known) != 1:
            return self.ask(f"give '{show_field(field)}' a value for old events")
        self.decided.append(f"'{show_field(field)}' is {literal(known[0])} for old events.")
        return f"{code}[{literal(field[-1])}] = {literal(known[0])}"


def _fits(old: Shape, new: Shape) -> bool:
    """Whether old values can stay as they are: valid, and with no field that has lost its declaration."""
    if old is new:
        return True
    return (
        all(
            new.accepts(value) and _strays(new, value) <= _strays(old, value)
            for value in (*samples(old), *extremes(old))
        )
        and all(_fits(shape, new.fields[name]) for name, shape in old.fields.items() if name in new.fields)
        and (isinstance(old.items.document, bool) or _fits(old.items, new.items))
    )


def _is_closed(shape: Shape) -> bool:
    return False in shape.objects[0].all("additionalProperties") + shape.objects[0].all("unevaluatedProperties")


def _strays(shape: Shape, value: Any) -> set[Any]:
    return {(*spot.path, name) for spot, name in shape.undeclared(value)}


def _likely_renames(old: Shape, new: Shape, removed: list[str], added: list[str]) -> dict[str, str]:
    """Pairs with similar names, best first; then those that only each other's values fit."""
    fitting = [(before, after) for before in removed for after in added if _fits(old.fields[before], new.fields[after])]
    renamed: dict[str, str] = {}
    for before, after in sorted(fitting, key=lambda pair: -_similarity(*pair)):
        free = [pair for pair in fitting if pair[0] not in renamed and pair[1] not in renamed.values()]
        rivals = [pair for pair in free if pair[0] == before or pair[1] == after]
        if (before, after) in free and (_similarity(before, after) >= _SIMILAR or len(rivals) == 1):
            renamed[before] = after
    return renamed


def _similarity(before: str, after: str) -> float:
    first, second = (re.sub(r"[\W_]", "", name).lower() for name in (before, after))
    contained = min(len(first), len(second)) > 2 and (first in second or second in first)
    return max(SequenceMatcher(None, first, second).ratio(), _SIMILAR * contained)


def _only_if(condition: str, lines: list[str]) -> list[str]:
    return [f"if {condition}:", *_indented(lines)] if lines else []


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]
