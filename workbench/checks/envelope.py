"""Metadata and a stream id for a step that reads them.

No schema describes either, so a step that fails on a made-up one may well be right. We look for one that it accepts.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from msgspec.structs import replace

from workbench.checks.hints import hints, moments, reads
from workbench.checks.runner import STREAM_ID, TIMES, Case, CaseOutcome
from workbench.json_values.paths import put, walk
from workbench.schemas.sampling.samples import distinct
from workbench.upcasting.steps import Step

_VALUES = ["1", 1, STREAM_ID, TIMES[0], "a@example.com", True, ["1"]]
_MAX_RUNS, _MAX_DEPTH, _MAX_TIMED = 5000, 3, 2000


def fitting_envelope(steps: Sequence[Step], case: Case, run: Callable[[Case], CaseOutcome], outputs: list[Any]) -> Case:
    """Look for metadata and a stream id that the steps accept. `outputs` are payloads that they might give."""
    names = list(dict.fromkeys(it for step in steps if reads(step, "metadata") for it in _texts(step)))
    affixes = [it for step in steps if reads(step, "stream_id") for it in _texts(step)]
    ids = [id for it in affixes for core in ("1", STREAM_ID) for id in (core, it + core, f"a{it}{core}", core + it)]
    values = distinct([*_VALUES, *(it for path, it in walk(outputs) if len(path) > 1), *names])
    first = replace(case, metadata=dict.fromkeys(names, "1"))
    # One change at a time. A change that gives a new fault may have mended the old one, so it is followed up.
    rounds, seen = [iter([first])], set()
    for tried in islice(chain.from_iterable(rounds), _MAX_RUNS if names or ids else 0):
        if not (faults := run(tried).faults):
            return tried
        if (sign := (faults[0].message, faults[0].place, repr(faults[0].__cause__))) not in seen:
            seen.add(sign)
            rounds.append(_changed(tried, names, values, ids))
    return first


def other_envelopes(step: Step, case: Case) -> Iterator[Case]:
    """Yield a case at each time, and under each id, position and value of metadata, that a step's code names."""
    others = list(_other_ids(step, case))
    times = [moment.isoformat() for moment in moments(step)] if reads(step, "recorded_at") else []
    yield from others
    # One condition may ask for both a time and an id.
    yield from islice((replace(it, recorded_at=time) for it in (case, *others) for time in times), _MAX_TIMED)


def _other_ids(step: Step, case: Case) -> Iterator[Case]:
    texts = [it for it in _texts(step) if it]
    if reads(step, "stream_id"):
        yield from (replace(case, stream_id=id) for it in texts for id in (it, f"{it}1", f"1{it}"))
    if reads(step, "position") or reads(step, "sequence"):
        yield from (replace(case, position=it) for it in hints(step) if type(it) is int and it >= 0)
    for name in texts[:20] if reads(step, "metadata") else ():
        yield from (replace(case, metadata={**case.metadata, name: it}) for it in hints(step)[:20] if it != name)


def _changed(case: Case, names: list[str], values: list[Any], ids: list[str]) -> Iterator[Case]:
    yield from (replace(case, stream_id=id) for id in dict.fromkeys(ids))
    for path, old in walk(case.metadata):
        if path and old == "1":
            for value in [dict.fromkeys(names, "1")] * (len(path) < _MAX_DEPTH) + values[1:]:
                yield replace(case, metadata=put(case.metadata, path, value))


def _texts(step: Step) -> list[str]:
    return [hint for hint in hints(step) if isinstance(hint, str)]
