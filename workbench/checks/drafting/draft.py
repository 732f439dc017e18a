"""The code of a step, drafted from the difference between two schemas.

Names and values come from the user's files, so they only ever enter the code through `literal`.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from workbench.checks.drafting.moves import FieldMove, NestedField, fits, is_record, json_types, likely_moves, overlap
from workbench.schemas.fields import ITEM, FieldPath, show_field
from workbench.schemas.sampling.samples import samples
from workbench.schemas.sampling.shapes import Shape


def literal(value: Any) -> str:
    """Write a JSON value as Python, on one line."""
    text = repr(value)
    return f'"{text[1:-1]}"' if isinstance(value, str) and text[0] == "'" and '"' not in value else text


def not_implemented(question: str) -> str:
    """Return a statement that fails until the user has answered a question."""
    return f"raise NotImplementedError({literal('TODO: ' + question)})"


class DraftedLines(NamedTuple):
    """Statements of a step, and those of its `down` that undo them."""

    up: list[str]
    down: list[str]

    def under(self, up: str | None, down: str | None) -> "DraftedLines":
        """Put each side's statements in a block that starts with this line, if there is one."""
        return DraftedLines(_block(up, self.up), _block(down, self.down))

    def both_under(self, head: str) -> "DraftedLines":
        """Put the statements of both sides in blocks that start with the same line."""
        return self.under(head, head)


def indented(lines: list[str]) -> list[str]:
    """Indent Python statements by one level."""
    return [f"    {line}" for line in lines]


def _block(head: str | None, lines: list[str]) -> list[str]:
    if head and lines:
        return [head, *indented(lines)]
    return lines


def _joined(edits: Iterable[DraftedLines]) -> DraftedLines:
    """Join edits into one. The `down` undoes the last edit first."""
    edits = list(edits)
    up = [line for edit in edits for line in edit.up]
    down = [line for edit in reversed(edits) for line in edit.down]
    return DraftedLines(up, down)


class Draft:
    """The lines of a step that turns payloads of one shape into another, and of its `down`."""

    def __init__(self, old: Shape, new: Shape, variable: str = "data") -> None:
        self.discards: list[str] = []
        self.decided: list[str] = []  # what was drafted, for the user to look over
        self.open: list[str] = []  # what only the user can know
        self.reversible = True
        self.lines, self.down = self._value(old, new, variable, ())

    def ask(self, question: str) -> str:
        """Note a question for the user, and return the statement that stands for it."""
        self.open.append(question)
        return not_implemented(question)

    def ask_both_ways(self, question: str, going_back: str) -> DraftedLines:
        """Note a conversion that the user must write in the step and in its `down`."""
        self.open.append(f"{question}, and undo that in the step's `down`")
        return DraftedLines([not_implemented(question)], [not_implemented(going_back)])

    def _value(
        self, old: Shape, new: Shape, code: str, field: FieldPath, moves: list[FieldMove] | None = None
    ) -> DraftedLines:
        """Turn the value of the expression `code` from one shape into the other. `moves` were made around it."""
        edit = self._contents(old, new, code, field, moves)
        if edit.up:
            return edit.both_under(f"if {code} is not None:") if "null" in _types_with_null(old) else edit
        if fits(old, new) or _is_part_of_a_move(field, moves or []):
            return edit
        return self._converted(old, new, code, field)

    def _contents(
        self, old: Shape, new: Shape, code: str, field: FieldPath, moves: list[FieldMove] | None
    ) -> DraftedLines:
        """Edit the fields of an object, or of the objects in a list. Any other value gets no statement."""
        if not _types_with_null(old) <= _types_with_null(new):
            return DraftedLines([], [])
        if is_record(old) and len(new.objects) == 1 and (new.fields or not fits(old, new)):
            return _joined(self._record(old, new, code, field, moves))
        if json_types(old) == {"array"} and old.items.objects:
            item = "item" + "_" * field.count(ITEM)
            edit = self._value(old.items, new.items, item, (*field, ITEM))
            return edit.both_under(f"for {item} in {code}:")
        return DraftedLines([], [])

    def _converted(self, old: Shape, new: Shape, code: str, field: FieldPath) -> DraftedLines:
        """Replace a value that does not fit its new shape. Only a constant can be drafted without the user."""
        if field and field[-1] != ITEM and len(samples(old)) == len(samples(new)) == 1:  # such as a version number
            old_constant = literal(samples(old)[0])
            new_constant = literal(samples(new)[0])
            self.decided.append(f"'{show_field(field)}' is now always {new_constant}.")
            return DraftedLines([f"{code} = {new_constant}"], [f"{code} = {old_constant}"])

        subject = _subject(field)
        if field and json_types(old) != json_types(new):
            return self.ask_both_ways(f"convert {subject} to its new type", f"convert {subject} back to its old type")
        self.reversible = False  # values that the new schema has no room for cannot come back
        return DraftedLines([self.ask(f"convert {subject}: not every old value fits the new schema")], [])

    def _record(
        self, old: Shape, new: Shape, code: str, field: FieldPath, moves: list[FieldMove] | None
    ) -> Iterator[DraftedLines]:
        """Yield the edits of an object: the moves, then its kept, added and removed fields."""
        if moves is None:  # the payload, or an item: fields move within those
            found = likely_moves(old, new)
            yield from self._all_moves(found, old, code, field)
            moves = [move.inside(field) for move in found]

        required = new.objects[0].required
        for name in old.fields:
            if name in new.fields:
                yield from self._kept(old, new, code, (*field, name), moves)
        for name, shape in new.fields.items():
            if name not in old.fields:
                yield self._added(shape, code, (*field, name), name in required, moves)
        for name, shape in old.fields.items():
            if name not in new.fields:
                yield self._removed(shape, code, (*field, name), moves)

        if _allows_fewer_undeclared_fields(old, new):
            question = self.ask(f"{_subject(field)} no longer allows undeclared fields: remove them")
            yield DraftedLines([question], []).under(f"if {code}.keys() - {list(new.fields)!r}:", None)

    def _all_moves(self, moves: list[FieldMove], old: Shape, code: str, field: FieldPath) -> Iterator[DraftedLines]:
        # Going back, an object that was made for moved fields goes once they have left it.
        for path in _objects_made_for(moves, old):
            removal = f"{_at(code, path[:-1])}.pop({literal(path[-1])})"
            yield DraftedLines([], [removal]).under(None, f"if {_has(code, path)}:")
        for move in moves:
            yield self._move(move, code, field)

    def _kept(
        self, old: Shape, new: Shape, code: str, field: FieldPath, moves: list[FieldMove]
    ) -> Iterator[DraftedLines]:
        """Yield the edits of a field that the objects `old` and `new` both declare."""
        name = field[-1]
        key = literal(name)
        edit = self._value(old.fields[name], new.fields[name], f"{code}[{key}]", field, moves)
        if name in old.objects[0].required:
            yield edit
            return

        yield edit.both_under(f"if {key} in {code}:")
        fill = self._where_absent(old.fields[name], new.fields[name], code, field, name in new.objects[0].required)
        yield DraftedLines(fill, []).under(f"if {key} not in {code}:", None)

    def _move(self, move: FieldMove, code: str, field: FieldPath) -> DraftedLines:
        before = show_field((*field, *move.old.path))
        after = show_field((*field, *move.new.path))
        self.decided.append(_description(move, before, after))
        edits = [DraftedLines([_moved(code, move.old, move.new)], [_moved(code, move.new, move.old)])]
        if move.reading == "other unit":
            question = f"convert '{after}' from the unit of '{before}'"
            edits.append(self.ask_both_ways(question, f"convert '{after}' back to the unit of '{before}'"))
        else:
            if move.reading == "likely":
                question = f"delete this line if '{before}' did become '{after}', with the same values"
                edits.append(DraftedLines([self.ask(question)], []))
            target = _at(code, move.new.path)
            edits.append(self._value(move.old.shape, move.new.shape, target, (*field, *move.new.path)))
        if move.old.always:
            return _joined(edits)
        return _joined(edits).under(f"if {_has(code, move.old.path)}:", f"if {_has(code, move.new.path)}:")

    def _where_absent(self, old: Shape, new: Shape, code: str, field: FieldPath, required: bool) -> list[str]:
        """An old event that lacks a field was read with the old default, and must go on meaning that."""
        defaults = [value for value in old.defaults[:1] if new.accepts(value)]
        if defaults and (required or defaults != new.defaults[:1]):
            self.decided.append(f"'{show_field(field)}' is {literal(defaults[0])} for old events that lack it.")
            return [f"{code}[{literal(field[-1])}] = {literal(defaults[0])}"]
        if required:
            return self._fill(new, code, field)
        return []

    def _added(self, shape: Shape, code: str, field: FieldPath, required: bool, moves: list[FieldMove]) -> DraftedLines:
        """Edit a field that only the new shape declares."""
        key = literal(field[-1])
        arriving = [move for move in moves if move.new.path[: len(field)] == field]
        if not arriving:
            if not required:
                return DraftedLines([], [])
            return DraftedLines(self._fill(shape, code, field), [f"{code}.pop({key}, None)"])
        if arriving[0].new.path == field:
            return self._arrived(arriving[0], code, field, required)

        # The field is a new object, and old fields move into it.
        needed = shape.objects[0].required
        inner = _joined(
            self._added(inner_shape, f"{code}[{key}]", (*field, name), name in needed, moves)
            for name, inner_shape in shape.fields.items()
        )
        if any(move.old.always for move in arriving):
            return DraftedLines(inner.up, [])
        if required:
            return DraftedLines([f"{code}.setdefault({key}, {{}})", *inner.up], [])
        return DraftedLines(inner.up, []).under(f"if {key} in {code}:", None)

    def _arrived(self, move: FieldMove, code: str, field: FieldPath, required: bool) -> DraftedLines:
        """Fill the target of a move in those events that lack its source."""
        if move.old.always:
            return DraftedLines([], [])
        fill = []
        if move.reading != "other unit":
            fill = self._where_absent(move.old.shape, move.new.shape, code, field, required)
        elif required:
            fill = self._fill(move.new.shape, code, field)
        return DraftedLines(fill, []).under(f"if {literal(field[-1])} not in {code}:", None)

    def _removed(self, shape: Shape, code: str, field: FieldPath, moves: list[FieldMove]) -> DraftedLines:
        """Edit a field that only the old shape declares."""
        leaving = [move.old.path for move in moves if move.old.path[: len(field)] == field]
        if field in leaving:
            return DraftedLines([], [])
        # Going back, an object is made only for a field that moves into it.
        self.reversible &= any(move.old.always for move in moves if move.old.path in leaving)
        questions = []
        if leaving and not _is_closed(shape):
            question = self.ask(f"'{show_field(field)}' has undeclared fields: keep them, or name them in `discards`")
            questions += [
                f"if ({code}.get({literal(field[-1])}) or {{}}).keys() - {list(shape.fields)!r}:",
                f"    {question}",
            ]
        for lost in map(show_field, _left_behind(shape, field, leaving)):
            self.discards.append(lost)
            self.reversible = False
            questions.append(self.ask(f"delete this line if the values of '{lost}' may be lost for good"))
        return DraftedLines([*questions, f"{code}.pop({literal(field[-1])}, None)"], [])

    def _fill(self, shape: Shape, code: str, field: FieldPath) -> list[str]:
        """Give a new field its default or its only possible value, or else ask the user for a value."""
        known = shape.defaults[:1]
        if not known and all(form.members is not None for form in shape.forms):
            known = samples(shape)
        if len(known) != 1:
            return [self.ask(f"give '{show_field(field)}' a value for old events")]
        self.decided.append(f"'{show_field(field)}' is {literal(known[0])} for old events.")
        return [f"{code}[{literal(field[-1])}] = {literal(known[0])}"]


def _description(move: FieldMove, before: str, after: str) -> str:
    if move.reading == "renamed":
        return f"'{before}' went and '{after}' came, which was taken for a rename. If it is none, edit the step."
    if move.old.path[:-1] == move.new.path[:-1]:
        return f"'{before}' is renamed to '{after}'."
    return f"'{before}' is moved to '{after}'."


def _declares(shape: Shape, path: FieldPath) -> bool:
    return not path or (path[0] in shape.fields and _declares(shape.fields[path[0]], path[1:]))


def _types_with_null(shape: Shape) -> set[str]:
    return {form.type for form in shape.forms}


def _is_part_of_a_move(field: FieldPath, moves: list[FieldMove]) -> bool:
    return any(overlap(field, move.old.path) or overlap(field, move.new.path) for move in moves)


def _objects_made_for(moves: list[FieldMove], old: Shape) -> list[FieldPath]:
    """List the outermost new objects that fields move into."""
    targets = [move.new.path for move in moves]
    made = dict.fromkeys(_outermost_undeclared(old, target) for target in targets)
    return [path for path in made if path not in targets]


def _outermost_undeclared(shape: Shape, path: FieldPath) -> FieldPath:
    prefixes = (path[:end] for end in range(1, len(path) + 1))
    return next(prefix for prefix in prefixes if not _declares(shape, prefix))


def _allows_fewer_undeclared_fields(old: Shape, new: Shape) -> bool:
    """An open object may hold anything, and a closed one nothing but its fields."""
    if not _is_closed(new):
        return False
    return not _is_closed(old) or bool(old.objects[0].entries.keys() - new.objects[0].entries.keys())


def _left_behind(shape: Shape, field: FieldPath, leaving: list[FieldPath]) -> Iterator[FieldPath]:
    """Yield the parts of a removed field that no move takes elsewhere."""
    if not any(overlap(field, path) for path in leaving):
        yield field
    elif field not in leaving:
        for name, inner in shape.fields.items():
            yield from _left_behind(inner, (*field, name), leaving)


def _moved(code: str, source: NestedField, target: NestedField) -> str:
    holder = code + "".join(f".setdefault({literal(name)}, {{}})" for name in target.path[:-1])
    return f"{holder}[{literal(target.path[-1])}] = {_at(code, source.path[:-1])}.pop({literal(source.path[-1])})"


def _at(code: str, path: FieldPath) -> str:
    return code + "".join(f"[{literal(name)}]" for name in path)


def _has(code: str, path: FieldPath) -> str:
    for name in path[:-1]:
        code = f"({code}.get({literal(name)}) or {{}})"
    return f"{literal(path[-1])} in {code}"


def _subject(field: FieldPath) -> str:
    return f"'{show_field(field)}'" if field else "the payload"


def _is_closed(shape: Shape) -> bool:
    return False in shape.objects[0].all("additionalProperties") + shape.objects[0].all("unevaluatedProperties")
