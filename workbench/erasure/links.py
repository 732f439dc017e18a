"""Finding the other subjects who may be the person to forget, such as their order or their second account."""

from contextlib import suppress

from workbench.erasure.subject_values import UNREADABLE, SubjectValues
from workbench.erasure.sweep import mentioning
from workbench.events import Row
from workbench.json_values import codec


class Links:
    """Collects them by stream, since an order may name its customer in one event, and the address in another."""

    def __init__(self, person: SubjectValues) -> None:
        self.with_same_contact: set[str] = set()  # subjects who have the person's e-mail address or number
        self._person = person
        self._mentions = {subject: mentioning([subject]) for subject in person.erasure.subjects}
        self._first_types: dict[str, str] = {}  # by stream
        self._references: set[tuple[str, str]] = set()  # a stream, and an id of the person's that the stream holds
        self._with_own_values: set[str] = set()  # streams that are the subject of a readable marked value

    @property
    def subjects(self) -> set[str]:
        """The subjects that have been found."""
        referring = {stream for stream, subject in self._references if not self._are_peers(stream, subject)}
        return self.with_same_contact | (referring & self._with_own_values)

    def look_at(self, row: Row) -> None:
        """Take in the next event of a stream."""
        self._first_types.setdefault(row.stream_id, row.type)
        if row.stream_id in self._person.erasure.subjects:
            return
        for subject, mentions in self._mentions.items():
            if mentions(row.data) or mentions(row.metadata or b""):
                self._references.add((row.stream_id, subject))
        if row.stream_id not in self._with_own_values and self._has_own_value(row):
            self._with_own_values.add(row.stream_id)

    def _are_peers(self, stream: str, subject: str) -> bool:
        """Streams that begin alike are of one sort. A customer who pays the person is still somebody else."""
        return self._first_types[stream] == self._first_types.get(subject)

    def _has_own_value(self, row: Row) -> bool:
        with suppress(*UNREADABLE):  # the search reports what cannot be read
            own = [spot.value for spot in self._person.marks.personal(row) if spot.subject == row.stream_id]
            return any(value not in (None, codec.FORGOTTEN_JSON) for value in own)
        return False
