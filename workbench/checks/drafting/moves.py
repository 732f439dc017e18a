"""Which fields of one schema seem to have become which of the next."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Literal, NamedTuple

from workbench.checks.values.names import stem, unit_words, words
from workbench.schemas.fields import FieldPath
from workbench.schemas.sampling.samples import extremes, samples
from workbench.schemas.sampling.shapes import Shape

_SIMILAR = 0.6
_OPPOSITES = [{"enabled", "disabled"}, {"min", "max"}, {"start", "end"}, {"net", "gross"}, {"visible", "hidden"}]
_NEGATIONS = ("not", "no", "non", "un", "in", "dis")


class NestedField(NamedTuple):
    """A field that is reached through objects alone."""

    path: FieldPath
    shape: Shape
    always: bool  # whether every payload has it


class FieldMove(NamedTuple):
    """A field that is gone, and the new one that it seems to be."""

    old: NestedField
    new: NestedField
    # "respelled" leaves no doubt. "renamed" is the only reading, and "likely" needs the user's word.
    reading: Literal["respelled", "renamed", "likely", "other unit"]

    def inside(self, field: FieldPath) -> "FieldMove":
        """Return the same move, with paths that start at the payload."""
        old, new = (it._replace(path=(*field, *it.path)) for it in (self.old, self.new))
        return FieldMove(old, new, self.reading)


def likely_moves(old: Shape, new: Shape) -> list[FieldMove]:
    """Pair fields with similar names, best first; then those that only each other's values fit."""
    gone = list(_only_in(old, new))
    added = list(_only_in(new, old))
    moves = _pairs_by_likeness(gone, added)
    gone_otherwise = [spot for spot in gone if not any(overlap(spot.path, move.old.path) for move in moves)]
    added_otherwise = [spot for spot in added if not any(overlap(spot.path, move.new.path) for move in moves)]
    moves += _pairs_by_unit(gone_otherwise, added_otherwise)
    moves = [_reconsidered(move, gone, added) for move in moves]
    return sorted(moves, key=lambda move: gone.index(move.old))


def _pairs_by_likeness(gone: list[NestedField], added: list[NestedField]) -> list[FieldMove]:
    pairs = [(before, after) for before in gone for after in added if _types(before.shape) & _types(after.shape)]
    pairs.sort(key=lambda it: (-_similarity(*it), not fits(it[0].shape, it[1].shape), len(it[0].path)))
    moves: list[FieldMove] = []
    while pairs:
        before, after = pairs[0]
        rivals = [it for it in pairs[1:] if it[0] == before or it[1] == after]
        score, fitting = _similarity(before, after), fits(before.shape, after.shape)
        alone = before.path[:-1] == after.path[:-1] and fitting and not any(fits(a.shape, b.shape) for a, b in rivals)
        # Objects that differ are followed field by field.
        if (score >= _SIMILAR and (fitting or not before.shape.fields or score == 1)) or alone:
            tied = any(_similarity(*it) == score for it in rivals)
            moves.append(
                FieldMove(before, after, "respelled" if _is_respelled(before, after) and not tied else "likely")
            )
            pairs = [(a, b) for a, b in pairs if not overlap(a.path, before.path) and not overlap(b.path, after.path)]
        else:
            pairs.pop(0)
    return moves


def _pairs_by_unit(gone: list[NestedField], added: list[NestedField]) -> list[FieldMove]:
    """`euros` and `cents` have neither a word nor a type in common."""
    before = [spot for spot in gone if unit_words(spot.path[-1])]
    after = [spot for spot in added if unit_words(spot.path[-1])]
    if len(before) == len(after) == 1 and before[0].path[:-1] == after[0].path[:-1]:
        return [FieldMove(before[0], after[0], "other unit")]
    return []


def _reconsidered(move: FieldMove, gone: list[NestedField], added: list[NestedField]) -> FieldMove:
    """Spare the user a question that has only one answer, unless the names speak against it."""
    if move.reading != "likely":
        return move
    before = move.old.path[-1]
    after = move.new.path[-1]
    if unit_words(before) != unit_words(after):
        return move._replace(reading="other unit")
    is_only_one = _is_only(move.old, gone) and _is_only(move.new, added)
    if is_only_one and json_types(move.old.shape) == json_types(move.new.shape) and not _are_opposites(before, after):
        return move._replace(reading="renamed")
    return move


def _is_only(spot: NestedField, spots: list[NestedField]) -> bool:
    return all(overlap(spot.path, other.path) for other in spots)


def _are_opposites(before: str, after: str) -> bool:
    changed = set(words(before)) ^ set(words(after))
    if changed & {"not", "no", "non"} or any(pair <= changed for pair in _OPPOSITES):
        return True
    return any(negation + word in changed for word in changed for negation in _NEGATIONS)


def json_types(shape: Shape) -> set[str]:
    """Return the JSON types of a shape's values, apart from null."""
    return {form.type for form in shape.forms} - {"null"}


def overlap(left: FieldPath, right: FieldPath) -> bool:
    """Tell whether one field is the other, or lies in it."""
    return left[: len(right)] == right[: len(left)]


def is_record(shape: Shape) -> bool:
    """Tell whether a shape is one object, or null."""
    return len(shape.objects) == 1 and _types(shape) == {"object"}


def fits(old: Shape, new: Shape) -> bool:
    """Tell whether old values can stay as they are: valid, and with no field that has lost its declaration."""
    if old is new:
        return True
    return (
        all(new.accepts(it) and _strays(new, it) <= _strays(old, it) for it in (*samples(old), *extremes(old)))
        and all(fits(shape, new.fields[name]) for name, shape in old.fields.items() if name in new.fields)
        and (isinstance(old.items.document, bool) or fits(old.items, new.items))
    )


def _strays(shape: Shape, value: object) -> set[object]:
    return {(*spot.path, name) for spot, name in shape.undeclared(value)}


def _types(shape: Shape) -> set[str]:
    return {"scalar" if it.type not in ("object", "array") else it.type for it in shape.forms if it.type != "null"}


def _only_in(shape: Shape, other: Shape | None, path: FieldPath = (), always: bool = True) -> Iterator[NestedField]:
    if not is_record(shape) or (other and not is_record(other)):
        return
    for name, inner in shape.fields.items():
        spot = NestedField(
            (*path, name), inner, always and name in shape.objects[0].required and not shape.accepts(None)
        )
        if not other or name not in other.fields:
            yield spot
        yield from _only_in(inner, other and other.fields.get(name), spot.path, spot.always)


def _is_respelled(before: NestedField, after: NestedField) -> bool:
    """Names that are merely alike may be opposites, as `enabled` and `disabled` are."""
    ours, theirs = before.path[-1], after.path[-1]
    same = "".join(words(ours)) == "".join(words(theirs))
    same |= bool(stem(ours)) and (stem(ours), unit_words(ours)) == (stem(theirs), unit_words(theirs))
    return _similarity(before, after) == 1 or (same and overlap(before.path[:-1], after.path[:-1]))


def _similarity(before: NestedField, after: NestedField) -> float:
    """`address.city` is as much like `city` as like `addressCity`. Other names must be in one object to count."""
    ours, theirs = ([words(name) for name in it.path] for it in (before, after))
    first, second = "".join(ours[-1]), "".join(theirs[-1])
    if "".join(map("".join, ours)) == "".join(map("".join, theirs)):
        return 1
    if first == second:
        return 0.9 + 0.09 * SequenceMatcher(None, str(ours), str(theirs)).ratio()
    if before.path[:-1] != after.path[:-1]:
        return 0
    contained = min(len(first), len(second)) > 2 and (first in second or second in first)
    alike = contained or (bool(stem(before.path[-1])) and stem(before.path[-1]) == stem(after.path[-1]))
    return min(max(SequenceMatcher(None, first, second).ratio(), _SIMILAR * alike), 0.89)
