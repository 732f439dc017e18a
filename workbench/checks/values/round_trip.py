"""The round trip: a step's `down` must give back every field of its input."""

from collections.abc import Iterator
from typing import Any

from workbench.checks.values.carrying import Carrying, Problem
from workbench.checks.values.leaves import Leaf
from workbench.checks.values.lineage import HopValues
from workbench.checks.values.quantities import nearly_equal, quantity
from workbench.checks.values.relations import Linear
from workbench.findings import Code
from workbench.json_values.codec import FORGOTTEN_JSON
from workbench.json_values.paths import ABSENT, get

NOT_REVERSIBLE = Code(
    "not-reversible",
    "A step's `down` fails on the step's output, or does not give back its input.",
    "Mend the step, or `down`. If a field cannot come back, name it in `discards` or `narrows`.",
)


def not_given_back(carrying: Carrying, hop: HopValues, back: list[Any]) -> Iterator[Problem]:
    """Yield a problem for each value of a hop's input that is not in `back`, the payloads that `down` gave."""
    for field, found in hop.inputs.items():
        for leaf in found:
            # A field that the schema does not declare is not the step's to know of, until an event has it.
            if (leaf.declared or carrying.stored) and not _came_back(carrying, hop, leaf, back[leaf.slot]):
                text = f"does not get '{field}' back from its `down`"
                yield Problem(NOT_REVERSIBLE, text, leaf, None, get(back[leaf.slot], leaf.path))
    for slot, payload in enumerate(hop.case.given):
        for leaf in (it for found in hop.inputs.values() for it in found[-1:] if it.slot == slot):
            for end, key in enumerate(leaf.path):
                ours, theirs = (
                    (get(it, leaf.path[:end]) for it in (payload, back[slot])) if isinstance(key, int) else (0, 0)
                )
                if isinstance(ours, list) and isinstance(theirs, list) and len(theirs) > len(ours):
                    yield Problem(NOT_REVERSIBLE, f"gets further items in '{leaf.field}' from its `down`", leaf)


def _came_back(carrying: Carrying, hop: HopValues, leaf: Leaf, payload: Any) -> bool:
    value, back = leaf.value, get(payload, leaf.path)
    if leaf.is_key:
        return get(payload, (*leaf.path[:-1], value)) is not ABSENT
    if value == {}:
        return isinstance(back, dict)
    if value == FORGOTTEN_JSON or (value == back and isinstance(value, bool) == isinstance(back, bool)):
        return True
    ours, theirs = quantity(value), quantity(back)
    source = carrying.lineage.sources.get(leaf.field)
    links = [link for link in (source.links if source else ()) if isinstance(link.relation, Linear)]
    if not (ours and theirs) or isinstance(value, str) != isinstance(back, str):
        return False
    if ours.reading == "number" and isinstance(value, str) and not links:
        return False  # text that only looks like a number
    if nearly_equal(ours.amount, theirs.amount):
        return True
    # Generated numbers have digits that no real one may have, such as a fraction of a cent.
    rounded = any(
        carrying.holds(leaf, link, it.value, nearest=True) for link in links for it in hop.outputs.get(link.target, ())
    )
    again = rounded and not carrying.stored and carrying.lineage.run(hop.case, leaf, back)
    return bool(again and again[1].fingerprint == hop.outcome.fingerprint)
