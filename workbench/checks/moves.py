"""Which fields of one schema seem to have become which of the next."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from workbench.checks.generation.samples import extremes, samples
from workbench.checks.shapes import Shape
from workbench.checks.values.names import stem, unit_words, words
from workbench.schemas.fields import FieldPath

_SIMILAR = 0.6


class Spot(NamedTuple):
    """A field that is reached through objects alone."""

    path: FieldPath
    shape: Shape
    always: bool  # whether every payload has it


class Move(NamedTuple):
    """A field that is gone, and the new one that it seems to be."""

    old: Spot
    new: Spot
    sure: bool

    def inside(self, field: FieldPath) -> "Move":
        """Return the same move, with paths that start at the payload."""
        old, new = (it._replace(path=(*field, *it.path)) for it in (self.old, self.new))
        return Move(old, new, self.sure)


def likely_moves(old: Shape, new: Shape) -> list[Move]:
    """Pair fields with similar names, best first; then those that only each other's values fit."""
    gone, added = list(_only_in(old, new)), list(_only_in(new, old))
    pairs = [(before, after) for before in gone for after in added if _types(before.shape) & _types(after.shape)]
    pairs.sort(key=lambda it: (-_similarity(*it), not fits(it[0].shape, it[1].shape), len(it[0].path)))
    moves: list[Move] = []
    while pairs:
        before, after = pairs[0]
        rivals = [it for it in pairs[1:] if it[0] == before or it[1] == after]
        score, fitting = _similarity(before, after), fits(before.shape, after.shape)
        alone = before.path[:-1] == after.path[:-1] and fitting and not any(fits(a.shape, b.shape) for a, b in rivals)
        # Objects that differ are followed field by field.
        if (score >= _SIMILAR and (fitting or not before.shape.fields or score == 1)) or alone:
            tied = any(_similarity(*it) == score for it in rivals)
            moves.append(Move(before, after, _is_respelled(before, after) and not tied))
            pairs = [(a, b) for a, b in pairs if not overlap(a.path, before.path) and not overlap(b.path, after.path)]
        else:
            pairs.pop(0)
    return sorted(moves, key=lambda it: gone.index(it.old))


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


def _only_in(shape: Shape, other: Shape | None, path: FieldPath = (), always: bool = True) -> Iterator[Spot]:
    if not is_record(shape) or (other and not is_record(other)):
        return
    for name, inner in shape.fields.items():
        spot = Spot((*path, name), inner, always and name in shape.objects[0].required and not shape.accepts(None))
        if not other or name not in other.fields:
            yield spot
        yield from _only_in(inner, other and other.fields.get(name), spot.path, spot.always)


def _is_respelled(before: Spot, after: Spot) -> bool:
    """Names that are merely alike may be opposites, as `enabled` and `disabled` are."""
    ours, theirs = before.path[-1], after.path[-1]
    same = "".join(words(ours)) == "".join(words(theirs))
    same |= bool(stem(ours)) and (stem(ours), unit_words(ours)) == (stem(theirs), unit_words(theirs))
    return _similarity(before, after) == 1 or (same and overlap(before.path[:-1], after.path[:-1]))


def _similarity(before: Spot, after: Spot) -> float:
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
