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
        old = self.old._replace(path=(*field, *self.old.path))
        new = self.new._replace(path=(*field, *self.new.path))
        return FieldMove(old, new, self.reading)


class _Pair(NamedTuple):
    """A field that is gone, and a new field that it may have become."""

    old: NestedField
    new: NestedField

    @property
    def similarity(self) -> float:
        return _similarity(self.old, self.new)

    @property
    def values_fit(self) -> bool:
        return fits(self.old.shape, self.new.shape)

    def overlaps(self, other: "_Pair") -> bool:
        return overlap(self.old.path, other.old.path) or overlap(self.new.path, other.new.path)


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
    pairs = [_Pair(old, new) for old in gone for new in added if _types(old.shape) & _types(new.shape)]
    pairs.sort(key=lambda pair: (-pair.similarity, not pair.values_fit, len(pair.old.path)))

    moves: list[FieldMove] = []
    while pairs:
        best = pairs.pop(0)
        rivals = [pair for pair in pairs if pair.old == best.old or pair.new == best.new]
        if _is_only_fit(best, rivals) or _has_similar_names(best):
            moves.append(_as_move(best, rivals))
            pairs = [pair for pair in pairs if not pair.overlaps(best)]
    return moves


def _is_only_fit(pair: _Pair, rivals: list[_Pair]) -> bool:
    """Tell whether two fields are in one object, and the values fit in this pairing alone."""
    are_siblings = pair.old.path[:-1] == pair.new.path[:-1]
    return are_siblings and pair.values_fit and not any(rival.values_fit for rival in rivals)


def _has_similar_names(pair: _Pair) -> bool:
    """Objects that differ are followed field by field, so similar names are not enough for those."""
    similarity = pair.similarity
    return similarity >= _SIMILAR and (pair.values_fit or not pair.old.shape.fields or similarity == 1)


def _as_move(pair: _Pair, rivals: list[_Pair]) -> FieldMove:
    similarity = pair.similarity
    is_tied = any(rival.similarity == similarity for rival in rivals)
    is_certain = _is_respelled(pair.old, pair.new) and not is_tied
    return FieldMove(pair.old, pair.new, "respelled" if is_certain else "likely")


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
    if not all(_value_fits(value, old, new) for value in (*samples(old), *extremes(old))):
        return False
    if not all(fits(shape, new.fields[name]) for name, shape in old.fields.items() if name in new.fields):
        return False
    return isinstance(old.items.document, bool) or fits(old.items, new.items)


def _value_fits(value: object, old: Shape, new: Shape) -> bool:
    return new.accepts(value) and _undeclared_paths(new, value) <= _undeclared_paths(old, value)


def _undeclared_paths(shape: Shape, value: object) -> set[object]:
    return {(*spot.path, name) for spot, name in shape.undeclared(value)}


def _types(shape: Shape) -> set[str]:
    """Return which of "object", "array" and "scalar" a shape's values can be."""
    return {type if type in ("object", "array") else "scalar" for type in json_types(shape)}


def _only_in(shape: Shape, other: Shape | None, path: FieldPath = (), always: bool = True) -> Iterator[NestedField]:
    """Yield the fields, at any depth, that `shape` declares and `other` does not."""
    if not is_record(shape) or (other and not is_record(other)):
        return
    for name, inner in shape.fields.items():
        is_always_there = always and name in shape.objects[0].required and not shape.accepts(None)
        spot = NestedField((*path, name), inner, is_always_there)
        if not other or name not in other.fields:
            yield spot
        yield from _only_in(inner, other and other.fields.get(name), spot.path, spot.always)


def _is_respelled(before: NestedField, after: NestedField) -> bool:
    """Names that are merely alike may be opposites, as `enabled` and `disabled` are."""
    old_name = before.path[-1]
    new_name = after.path[-1]
    same = "".join(words(old_name)) == "".join(words(new_name))
    same |= _have_same_stem(old_name, new_name) and unit_words(old_name) == unit_words(new_name)
    return _similarity(before, after) == 1 or (same and overlap(before.path[:-1], after.path[:-1]))


def _similarity(before: NestedField, after: NestedField) -> float:
    """`address.city` is as much like `city` as like `addressCity`. Other names must be in one object to count."""
    old_words = [words(name) for name in before.path]
    new_words = [words(name) for name in after.path]
    if "".join(map("".join, old_words)) == "".join(map("".join, new_words)):
        return 1

    old_name = "".join(old_words[-1])
    new_name = "".join(new_words[-1])
    if old_name == new_name:
        return 0.9 + 0.09 * SequenceMatcher(None, str(old_words), str(new_words)).ratio()
    if before.path[:-1] != after.path[:-1]:
        return 0

    ratio = SequenceMatcher(None, old_name, new_name).ratio()
    one_contains_other = min(len(old_name), len(new_name)) > 2 and (old_name in new_name or new_name in old_name)
    if one_contains_other or _have_same_stem(before.path[-1], after.path[-1]):
        ratio = max(ratio, _SIMILAR)
    return min(ratio, 0.89)


def _have_same_stem(old_name: str, new_name: str) -> bool:
    return bool(stem(old_name)) and stem(old_name) == stem(new_name)
