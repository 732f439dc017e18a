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
_MAX_RUNS = 5000
_MAX_DEPTH = 3  # of made-up metadata
_MAX_TIMED = 2000
_MAX_METADATA_HINTS = 20  # that are tried as names, and as values


def fitting_envelope(steps: Sequence[Step], case: Case, run: Callable[[Case], CaseOutcome], outputs: list[Any]) -> Case:
    """Look for metadata and a stream id that the steps accept. `outputs` are payloads that they might give."""
    names = list(dict.fromkeys(_texts_of_readers(steps, "metadata")))
    ids = _ids_with(_texts_of_readers(steps, "stream_id"))
    output_values = [value for path, value in walk(outputs) if len(path) > 1]
    values = distinct([*_VALUES, *output_values, *names])
    first = replace(case, metadata=dict.fromkeys(names, "1"))
    if not names and not ids:
        return first

    # One change at a time. A change that gives a new fault may have mended the old one, so it is followed up.
    rounds = [iter([first])]
    seen = set()
    for tried in islice(chain.from_iterable(rounds), _MAX_RUNS):
        faults = run(tried).faults
        if not faults:
            return tried
        sign = faults[0].message, faults[0].place, repr(faults[0].__cause__)
        if sign not in seen:
            seen.add(sign)
            rounds.append(_changed(tried, names, values, ids))
    return first


def _texts_of_readers(steps: Sequence[Step], attribute: str) -> list[str]:
    """List the texts in the code of the steps that read an attribute of `context.event`."""
    return [text for step in steps if reads(step, attribute) for text in _texts(step)]


def _ids_with(affixes: list[str]) -> list[str]:
    """Make stream ids that have each text at the start, in the middle and at the end."""
    ids = []
    for affix in affixes:
        for core in ("1", STREAM_ID):
            ids += [core, affix + core, f"a{affix}{core}", core + affix]
    return ids


def other_envelopes(step: Step, case: Case) -> Iterator[Case]:
    """Yield a case at each time, and under each id, position and value of metadata, that a step's code names."""
    others = list(_other_ids(step, case))
    times = [moment.isoformat() for moment in moments(step)] if reads(step, "recorded_at") else []
    yield from others
    # One condition may ask for both a time and an id.
    yield from islice((replace(base, recorded_at=time) for base in (case, *others) for time in times), _MAX_TIMED)


def _other_ids(step: Step, case: Case) -> Iterator[Case]:
    texts = [text for text in _texts(step) if text]
    if reads(step, "stream_id"):
        for text in texts:
            yield from (replace(case, stream_id=id) for id in (text, f"{text}1", f"1{text}"))
    if reads(step, "position") or reads(step, "sequence"):
        yield from _other_positions(step, case)
    if reads(step, "metadata"):
        yield from _other_metadata(step, case, texts[:_MAX_METADATA_HINTS])


def _other_positions(step: Step, case: Case) -> Iterator[Case]:
    for hint in hints(step):
        if type(hint) is int and hint >= 0:
            yield replace(case, position=hint)


def _other_metadata(step: Step, case: Case, names: list[str]) -> Iterator[Case]:
    for name in names:
        for value in hints(step)[:_MAX_METADATA_HINTS]:
            if value != name:
                yield replace(case, metadata={**case.metadata, name: value})


def _changed(case: Case, names: list[str], values: list[Any], ids: list[str]) -> Iterator[Case]:
    """Yield the case with another stream id, or with another value for one placeholder in its metadata."""
    yield from (replace(case, stream_id=id) for id in dict.fromkeys(ids))
    for path, old in walk(case.metadata):
        if path and old == "1":
            if len(path) < _MAX_DEPTH:
                yield replace(case, metadata=put(case.metadata, path, dict.fromkeys(names, "1")))
            for value in values[1:]:
                yield replace(case, metadata=put(case.metadata, path, value))


def _texts(step: Step) -> list[str]:
    return [hint for hint in hints(step) if isinstance(hint, str)]
