"""Fields and enum members that a step sends to the wrong partner, as far as their names tell.

Two fields are *crossed* if each goes where the other's name belongs: `from_id` to `target`, and `to_id` to `source`.
Two members are crossed likewise: "IN" to "out", and "OUT" to "in". A *namesake* is the partner that is named alike.
"""

from collections.abc import Iterator
from typing import Any

from workbench.checks.values import names
from workbench.checks.values.leaves import PayloadField
from workbench.checks.values.lineage import Flow, Lineage


def swaps_labels(lineage: Lineage, field: PayloadField, link: Flow) -> bool:
    """Tell whether two fields each go to the item whose label names the other, as `home_phone` to {"type": "work"}."""
    return any(
        _is_mislabelled(field, link, rival_link) and _is_mislabelled(rival, rival_link, link)
        for rival, rival_link in _links_into(lineage, link.target)
        if rival != field
    )


def _is_mislabelled(field: PayloadField, own: Flow, other: Flow) -> bool:
    named_by_other = names.is_named_by(field, other.labels - own.labels)
    return named_by_other and not names.is_named_by(field, own.labels - other.labels)


def _links_into(lineage: Lineage, target: PayloadField) -> Iterator[tuple[PayloadField, Flow]]:
    """Yield each link to a target, with its source."""
    for field, source in lineage.sources.items():
        for link in source.links:
            if link.target == target:
                yield field, link


def crosses_fields(lineage: Lineage, source: PayloadField, target: PayloadField) -> bool:
    """Tell whether both ends of a link have a partner that is named more like them, and that is not taken."""
    likeness = names.likeness(source, target)
    is_in_payload = source.payload in ("", *map(str, lineage.step.sources))
    if likeness == 1 or not is_in_payload:
        return False
    if len(lineage.targets[target].sources) > 1 and not _collects(lineage, target):
        return False

    if not _likeness_to_own_targets(lineage, source) and _namesake_gets_a_constant(lineage, source, likeness):
        return True
    has_better_source = _has_better_source(lineage, target, source.payload, likeness)
    return has_better_source and _has_better_target(lineage, source, likeness)


def _has_better_source(lineage: Lineage, target: PayloadField, payload: str, likeness: float) -> bool:
    """Tell whether some input field is named more like a target than like the targets that it goes to."""
    return any(
        names.likeness(field, target) > max(likeness, _likeness_to_own_targets(lineage, field))
        for field in lineage.sources
        if field.payload == payload
    )


def _has_better_target(lineage: Lineage, source: PayloadField, likeness: float) -> bool:
    """Tell whether some output field is named more like a source than like the sources that it comes from."""
    return any(
        names.likeness(source, field) > max(likeness, _likeness_to_own_sources(lineage, field))
        for field, target in lineage.targets.items()
        if source not in target.sources
    )


def _likeness_to_own_targets(lineage: Lineage, source: PayloadField) -> float:
    return max((names.likeness(source, link.target) for link in lineage.sources[source].links), default=0)


def _likeness_to_own_sources(lineage: Lineage, target: PayloadField) -> float:
    if _collects(lineage, target):  # it has room for one more
        return 0
    return max((names.likeness(source, target) for source, _ in _links_into(lineage, target)), default=0)


def _collects(lineage: Lineage, target: PayloadField) -> bool:
    """Tell whether several input fields each go to an item of their own of one list, or to a part of a split."""
    sources = lineage.targets[target].sources
    are_linked = all(lineage.sources[source].links_to(target) for source in sources)
    return len(sources) > 1 and are_linked and (target.repeats or lineage.step.action == "split")


def _namesake_gets_a_constant(lineage: Lineage, source: PayloadField, likeness: float) -> bool:
    namesakes = [field for field in lineage.targets if names.own_name(field) == names.own_name(source)]
    return any(names.likeness(source, field) > likeness and lineage.is_constant(field) for field in namesakes)


class MemberMapping:
    """What one link makes of the members of an enum or a boolean."""

    def __init__(self, source: PayloadField, link: Flow, target_members: list[Any]) -> None:
        self._source = source
        self._target = link.target
        self._pairs = link.pairs
        self._target_members = target_members

    def crossed(self) -> list[Any]:
        """Return the members that miss their namesake, unless they only make room for another member."""
        return [member for member, output in self._pairs if self._is_crossed(member, output)]

    def _is_crossed(self, member: Any, output: Any) -> bool:
        if self._are_alike(member, output):
            return False
        return (
            self._has_unused_namesake(member)
            or self._trades_places(member, output)
            or self._trades_abbreviations(member, output)
        )

    def _are_alike(self, member: Any, output: Any) -> bool:
        return names.means_the_same(self._source, member, self._target, output)

    def _has_unused_namesake(self, member: Any) -> bool:
        """Tell whether the target allows a value that is named like a member, and that nothing becomes."""
        outputs = [output for _, output in self._pairs]
        return any(self._are_alike(member, allowed) and allowed not in outputs for allowed in self._target_members)

    def _trades_places(self, member: Any, output: Any) -> bool:
        """Tell whether another member gets this one's namesake, while this one gets the namesake of another."""
        namesakes = [gave for _, gave in self._pairs if self._are_alike(member, gave)]
        if not namesakes:
            return False
        # False has no name of its own, so for a boolean the first half is proof enough.
        if any(isinstance(value, bool) for value in (member, *namesakes)):
            return True
        return any(self._are_alike(given, output) for given, _ in self._pairs)

    def _trades_abbreviations(self, member: Any, output: Any) -> bool:
        """Tell whether two members such as `P` and `S` would each fit the other's output, and not their own."""
        fits = names.abbreviates
        if fits(member, output):
            return False
        return any(fits(member, gave) and fits(given, output) and not fits(given, gave) for given, gave in self._pairs)
