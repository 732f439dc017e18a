"""Stand-ins for stored events: inputs that take the same branches, and may be committed."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from workbench.checks.covering import Candidate
from workbench.checks.made_up import made_up_like
from workbench.checks.runner import ENVELOPE, Case, Slot
from workbench.checks.values.alternatives import members
from workbench.checks.values.choosing import Chooser
from workbench.checks.values.leaves import Leaf, leaves
from workbench.checks.values.lineage import Lineage
from workbench.checks.values.quantities import quantity
from workbench.json_values.codec import FORGOTTEN_JSON
from workbench.json_values.paths import Path, get, put, walk
from workbench.privacy.marks import marks_of
from workbench.schemas.sampling.samples import samples

_ITEMS_KEPT = 3
_MOST_TRIES = 200  # to shorten one list


class NoStandIn(Exception):
    """Only the stored value itself takes the same branches."""


class StandIns:
    """Replaces a stored input's values one after the other, each by the first made-up one that changes nothing."""

    def __init__(self, lineage: Lineage, chooser: Chooser, safe_texts: frozenset[str]) -> None:
        """`safe_texts` stand in the schemas or in the code."""
        self._lineage = lineage
        self._check = lineage.check
        self._chooser = chooser
        self._safe_texts = safe_texts
        loaded = self._check.loaded
        self._hints = [hint for hint in self._check.hints if hint not in loaded]
        named = " ".join(text for text in lineage.constants if isinstance(text, str) and text not in loaded)
        self._known_words = set(re.findall(r"[^\W\d_]+", named))
        self._turn = 0

    def for_(self, stored: Candidate) -> Case:
        """Return a stand-in for a stored hop. Raises `NoStandIn` if there is none."""
        case = Case.of(stored.hop)
        case = replace(case, metadata=case.metadata or {}, sequence=None)
        if not self._check.step.takes_context:
            case = Case(case.given)
        case = self._with_made_up_rows(case, stored)
        case = self._with_short_lists(case, stored)
        wanted = self._shown_by(case) or stored
        if wanted.branches != stored.branches:
            raise NoStandIn

        for same in self._numbers_and_members(case):
            case = self._replaced(case, same, wanted, partial(_with_leaves, case, same))
        for text, same in self._texts(case).items():
            case = self._replaced(case, same, wanted, partial(self._with_text, case, text), text)
        if not self._shown_by(case):
            raise NoStandIn
        return case

    def _with_made_up_rows(self, case: Case, stored: Candidate) -> Case:
        """Replace the looked-up rows by made-up ones, since no row of the reference data may be committed."""
        if not case.lookups:
            return case
        for rows in (None, *self._check.made_up_rows.variations()):
            shown = self._shown_by(replace(case, lookups=rows))
            if shown and shown.branches == stored.branches:
                return replace(case, lookups=rows)
        raise NoStandIn

    def _shown_by(self, case: Case) -> Candidate | None:
        check = self._check
        if not check.is_valid(case):
            return None
        outcome = check.attempt(case)
        if outcome.faults or outcome.is_impossible:
            return None
        return self._chooser.candidate(check.as_stored(case, outcome))

    def _slots(self, case: Case) -> list[Slot]:
        slots: list[Slot] = [*range(len(case.given)), *case.earlier]
        if self._check.step.takes_context:
            slots.append(ENVELOPE)
        return slots

    def _leaves(self, case: Case) -> Iterator[Leaf]:
        for slot in self._slots(case):
            yield from leaves(slot, "", self._lineage.shapes[slot], case.payload(slot))

    def _with_short_lists(self, case: Case, stored: Candidate) -> Case:
        for slot in self._slots(case):
            lists = [path for path, value in walk(case.payload(slot)) if isinstance(value, list)]
            for path in lists:
                case = self._with_short_list(case, slot, path, stored)
        return case

    def _with_short_list(self, case: Case, slot: Slot, path: Path, stored: Candidate) -> Case:
        """Leave out ever smaller pieces, for as long as the same branches and sorts are shown."""
        items = get(case.payload(slot), path)
        size = len(items) - _ITEMS_KEPT if isinstance(items, list) else 0
        end = None
        for _ in range(_MOST_TRIES):
            if size < 1 or len(items) <= _ITEMS_KEPT:
                break
            if end is None:
                end = len(items)
            fewer = items[: end - size] + items[end:]
            shorter = case.having(slot, put(case.payload(slot), path, fewer))
            shown = self._shown_by(shorter)
            if shown and shown.branches == stored.branches and shown.sorts >= stored.sorts:
                case = shorter
                items = fewer
            end -= size
            if end < size:
                size //= 2
                end = None
        return case

    def _numbers_and_members(self, case: Case) -> Iterable[list[Leaf]]:
        """Group the numbers by value, since a branch may depend on two being equal. An ordinary member stays."""
        groups: dict[object, list[Leaf]] = {}
        for leaf in self._leaves(case):
            if members(leaf) is not None:
                if self._is_personal(leaf) and leaf.value is not None:
                    groups[leaf.slot, leaf.path] = [leaf]
            elif isinstance(leaf.value, int | float) and leaf.value:
                groups.setdefault(leaf.value, []).append(leaf)
        return groups.values()

    def _texts(self, case: Case) -> dict[str, list[Leaf]]:
        """Return each text and each key that must go, with the leaves that hold it."""
        found: dict[str, list[Leaf]] = {}
        for leaf in self._leaves(case):
            if self._is_text_to_replace(leaf):
                found.setdefault(leaf.value, []).append(leaf)

        documents = [*case.given, *case.earlier.values(), case.metadata]
        for key in (path[-1] for path, _ in walk(documents) if path):
            if isinstance(key, str) and key not in self._safe_texts:
                found.setdefault(key, [])
        return found

    def _is_text_to_replace(self, leaf: Leaf) -> bool:
        if not isinstance(leaf.value, str) or not leaf.value.strip() or leaf.value == FORGOTTEN_JSON:
            return False
        is_safe = leaf.value in self._safe_texts and not self._is_personal(leaf)
        return members(leaf) is None and not is_safe

    def _with_text(self, case: Case, old: str, new: Any) -> Case:
        def changed(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(changed, value))
            if isinstance(value, dict):
                keys = [key if key in self._safe_texts else str(changed(key)) for key in value]
                return dict(zip(keys, map(changed, value.values()), strict=True))
            return new if value == old else value

        earlier = {type: changed(payload) for type, payload in case.earlier.items()}
        envelope = {name: changed(value) for name, value in case.payload(ENVELOPE).items()}
        return replace(case, given=changed(case.given), earlier=earlier, **envelope)

    def _replaced(
        self, case: Case, same: list[Leaf], wanted: Candidate, having: Callable[[Any], Case], text: str | None = None
    ) -> Case:
        """Return the case with a made-up value for the leaves `same`, or for a key `text`. `having` puts it in."""
        is_personal = any(map(self._is_personal, same))
        is_member = bool(same) and members(same[0]) is not None
        old = same[0].value if same else text
        options = map(having, self._options(old, same, is_personal))
        if best := self._best_of(options, wanted, is_member):
            return best
        if same and not is_personal and _is_amount_or_time(old):  # as where a total must be the sum of its lines
            return case
        raise NoStandIn

    def _best_of(self, options: Iterable[Case], wanted: Candidate, is_member: bool) -> Case | None:
        """Return a case that takes the wanted branches.

        Prefer a case that also shows the same sorts, unless that would pick the stored member of an enum.
        """
        taking_the_branches = None
        for option in options:
            shown = self._shown_by(option)
            if shown and shown.branches == wanted.branches:
                if is_member or shown.sorts >= wanted.sorts:
                    return option
                taking_the_branches = taking_the_branches or option
        return taking_the_branches

    def _options(self, old: Any, same: list[Leaf], is_personal: bool) -> Iterator[Any]:
        if same and (known := members(same[0])) is not None:
            yield from known
            return
        self._turn += 1
        if is_personal:
            yield from made_up_like(old, self._turn, ())
        yield from made_up_like(old, self._turn, self._known_words)

        others = list(self._hints)
        if same:
            others += samples(same[0].shape)
        types = (type(old), int) if isinstance(old, float) else (type(old),)
        yield from (other for other in others if type(other) in types)

    def _is_personal(self, leaf: Leaf) -> bool:
        project = self._check.project
        if leaf.slot == ENVELOPE:
            return leaf.path != ("recorded_at",)
        is_earlier = isinstance(leaf.slot, str)
        kinds = project.catalog.versions(leaf.slot) if is_earlier else self._check.step.sources
        return marks_of(project).may_be_personal(kinds, leaf.field.path, leaf.path)


def _with_leaves(case: Case, same: list[Leaf], value: Any) -> Case:
    for leaf in same:
        case = case.having(leaf.slot, leaf.replaced(case.payload(leaf.slot), value))
    return case


def _is_amount_or_time(value: Any) -> bool:
    """Digits alone do not count as an amount, since they may be a phone's or an account's number."""
    return bool(quantity(value)) and not (isinstance(value, str) and value.lstrip("+").isdecimal())
