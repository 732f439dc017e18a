"""Whether a repair carries personal data from one event into an unmarked field of another.

A twin of one event cannot show that, since the repair remembers the real value. So the whole repair is run again on
twins, in a new process, and what the two runs put into unmarked fields is compared.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from workbench.events import Row
from workbench.json_values import codec
from workbench.migration.repair.unreadable import readable_rest
from workbench.privacy.leaks import new_values
from workbench.privacy.marks import Marks
from workbench.results.shown import Where


class NewInEvent(NamedTuple):
    """What a repair has put into the unmarked fields of one stored event."""

    where: Where
    digests: dict[str, bytes]  # by the field's name


NewValues = dict[str, NewInEvent]  # by the row's key


def digests_of_new_values(marks: Marks, given: list[Row], results: list[list[Row]]) -> dict[str, bytes]:
    """Return a digest for each unmarked field that gets new values. `results` has the rows for each given row."""
    texts = defaultdict(list)
    for old, rows in zip(given, results, strict=True):
        for row in rows:
            if row != old:
                for name, text in new_values(marks, readable_rest(old), row):
                    texts[name].append(text)
    return {name: hashlib.sha256(codec.encode(values)).digest()[:8] for name, values in texts.items()}


def carried_fields(real: NewValues, twins: NewValues) -> Iterator[tuple[str, Where]]:
    """Yield each field that gets another value in the twin.

    A repair may pick its events by a personal value. Then the twin merely stays as it was.
    """
    for key, (where, digests) in real.items():
        theirs = twins[key].digests if key in twins else {}
        for name, digest in digests.items():
            if theirs.get(name, digest) != digest:
                yield name, where
