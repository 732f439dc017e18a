"""What a store's marked fields hold of one subject, and whether their keys would take all of that with them."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace as replace_fields
from itertools import groupby
from operator import attrgetter

from workbench.erasure.combinations import pairs_among
from workbench.erasure.needles import Needles, is_distinctive, is_telling
from workbench.erasure.sweep import events_of, mentioning, sweep
from workbench.events import Row, family_of
from workbench.findings import Code, Fault, Findings
from workbench.json_values import codec
from workbench.json_values.codec import FORGOTTEN_JSON
from workbench.migration.undo import saved_originals
from workbench.privacy.keyring import Keyring, plaintext_in
from workbench.privacy.keys import NewKeys
from workbench.privacy.marks import marks_of
from workbench.privacy.pseudonyms import is_replaceable, text_of
from workbench.privacy.redaction import field_name
from workbench.project import Project
from workbench.reader import Reader, StoredEvent
from workbench.schemas.fields import Spot
from workbench.shown import ShownText
from workbench.stores.source import Selection, Source
from workbench.upcasting.executor import Executor, Stream
from workbench.workers.options import PoolOptions

PLAINTEXT_IN_EVENTS = Code(
    "plaintext-in-events",
    "Events hold a subject's personal data unencrypted or under another key, so destroying theirs would not remove it.",
    "Mark the field with its subject, run `wb migrate --encrypt`, then `wb prune`. Restore, repair or delete archived "
    "and unreadable rows. If the value is there by chance, or must stay, name the field with `--except`.",
)
PLAINTEXT_IN_ORIGINALS = Code(
    "plaintext-in-originals",
    "The rows that a migration saved for `wb rollback` hold a subject's personal data unencrypted.",
    "Run `wb prune`.",
)
EVENT_WITHOUT_SCHEMA = Code(
    "event-without-schema",
    "An event of the subject's has no schema, so nothing says which of its values are personal.",
    "Write a schema for this type and version, and mark its personal fields with `x-personal`. If it has any, run "
    "`wb migrate --encrypt`, then `wb prune`.",
)
OTHER_PURPOSE = Code(
    "other-purpose",
    "A value lies under the key of another purpose than its mark names, so too much or too little would be forgotten.",
    "Run `wb migrate --encrypt`, then `wb prune`.",
)
_SHARED_BY_MANY = re.compile(
    r"(city|town|country|state|region|zip|code|language|locale|gender|(first|given)_?name)$", re.I
)
_HOLDERS = {PLAINTEXT_IN_EVENTS: "An event holds", PLAINTEXT_IN_ORIGINALS: "A row saved for rollback holds"}


class SubjectValues:
    """Learns a subject's values from the marked fields. With a `purpose`, only those of that purpose count."""

    def __init__(self, project: Project, store: Source, subject: str, purpose: str | None, afterwards: NewKeys) -> None:
        self.project, self.subject, self.purpose, self.marks = project, subject, purpose, marks_of(project)
        self.store = store.with_layout(replace_fields(store.layout, archived=None))
        self.reader, self._afterwards = Reader(project, self.store), afterwards
        self.findings, self.counts = Findings(), Counter[str]()
        self.streams = {subject}  # that hold anything of theirs
        self.naming: set[str] = set()  # streams with an event that names them
        self.values: dict[str, set[tuple[str, str]]] = {}  # each with the types and fields that hold it
        self.pairs: dict[str, tuple[str, str]] = {}  # the texts that two values make, each with its parts
        self._objects: set[tuple[str, ...]] = set()  # values that stand together in one object
        self.mentions = mentioning(subject)
        self.flagged: set[str] = set()  # streams that name them or hold a value of theirs
        self._keyring = Keyring.of(project)

    def learn(self, pool: PoolOptions) -> "SubjectValues":
        """Read the whole store, and the originals that migrations have saved."""
        self.store.pin()
        self.counts["events_read"] = self.store.count()
        for stored in self.originals():
            self._marked_fields(stored, PLAINTEXT_IN_ORIGINALS)
        # Their own stream first, so that one pass is enough unless other streams have more values of theirs.
        self._learn_from({self.subject})
        read, searched = {self.subject}, None
        while searched is None or self.rare - searched:
            self.flagged |= sweep(self.reader, pool, self.subject, Needles(self.rare - (searched or set())))
            searched = self.rare | (searched or set())
            self._learn_from(self.flagged - read)
            read |= self.flagged
        self._marked_by_steps(judge=True)
        return self

    @property
    def telling(self) -> set[str]:
        """The values, alone and in pairs, that are searched for in the subject's own streams."""
        return set(filter(is_telling, self.values)) | self.pairs.keys()

    def fields_of(self, value: str) -> set[tuple[str, str]]:
        """Return the types and marked fields that hold a value, or the parts of a pair."""
        parts = self.pairs.get(value, (value,))
        return {field for part in parts for field in self.values[part]}

    @property
    def rare(self) -> set[str]:
        """The values that say something about the subject outside their own streams too, as a city does not."""
        distinctive = {value for value in self.values if is_telling(value) and is_distinctive(value)}
        return {value for value in distinctive | self.pairs.keys() if not self._is_shared_by_many(value)}

    def _is_shared_by_many(self, value: str) -> bool:
        """A pair is too, if both its parts are, such as a postcode and its city."""
        return all(_SHARED_BY_MANY.search(name) for _, name in self.fields_of(value))

    def _learn_from(self, streams: set[str]) -> None:
        for stored in events_of(self.reader, streams, self.flagged):
            self._marked_fields(stored, PLAINTEXT_IN_EVENTS)
        if streams:
            self._marked_by_steps(judge=False)
            self.pairs = pairs_among(self.values, self._objects)

    def originals(self) -> Iterator[StoredEvent]:
        """Yield the rows that migrations have saved for a rollback."""
        return map(self.reader.stored_event, saved_originals(self.store))

    def report(self, code: Code, message: str, row: Row, path: ShownText | None = None) -> None:
        """Note a reason to refuse."""
        self.findings.add(code, message, path=path, **row.where)

    def is_theirs(self, spot: Spot, row: Row) -> bool:
        """Tell whether a personal value is to be forgotten."""
        # Without a subject it may be anyone's whom the event names.
        named = (
            spot.subject == self.subject
            if spot.subject is not None
            else row.stream_id == self.subject or self.mentions(row.data)
        )
        return bool(named) and self.purpose in (None, spot.purpose)

    def _marked_fields(self, stored: StoredEvent, code: Code) -> None:
        marks, row, raw = self.marks, stored.row, stored.raw
        if self.mentions(row.data or raw.data) or (row.metadata and self.mentions(row.metadata)):
            self.naming.add(raw.stream_id)
        elif raw.stream_id != self.subject and b"\\" not in row.data:
            return
        try:
            if stored.fault:
                raise stored.fault
            own = [spot for spot in marks.personal(row) if self.is_theirs(spot, row)]
            plain = [spot for spot in plaintext_in(marks, stored.at_rest, row) if self.is_theirs(spot, row)]
            if later := marks.marked_later(row):
                bare = [it for it in marks.payload(row).walk(codec.decode(row.data)) if not it.personal]
                unmarked = [later[it.path] for it in bare if it.path in later and not it.cleared and is_replaceable(it)]
                if spot := next((it for it in unmarked if self.is_theirs(it, row)), None):
                    self.report(code, f"'{spot.name}' of {row.kind} is not marked, as it is in a later version.", raw)
            for spot, key in self._keyring.misfiled(stored.at_rest) if self.purpose else ():
                if key.subject == self.subject and self.purpose in (key.purpose, spot.purpose):
                    message = f"'{spot.name}' of {row.kind} is encrypted for another purpose than its mark names."
                    self.report(OTHER_PURPOSE if code is PLAINTEXT_IN_EVENTS else code, message, raw)
            is_readable = True
        except (Fault, ValueError, RecursionError):
            own = []
            plain = []
            is_readable = False
        if raw.stream_id == self.subject or self.mentions(row.data) or self.mentions(raw.data):
            if not is_readable:
                self.report(code, f"A {raw.kind} cannot be read, and may hold their data.", raw)
            elif not marks.kinds(row):
                # A saved original needs no schema: `wb prune` removes it.
                reason = EVENT_WITHOUT_SCHEMA if code is PLAINTEXT_IN_EVENTS else code
                self.report(reason, f"{row.kind} has no schema, and may hold their data.", raw)
        if plain:
            self.report(
                code, f"{_HOLDERS[code]} this subject's personal values unencrypted.", raw, field_name(plain[0])
            )
        self._note(raw, own)
        if own and code is PLAINTEXT_IN_EVENTS:
            self.counts.update(events=1, values=sum(spot.whole and spot.value is not None for spot in own))

    def _marked_by_steps(self, judge: bool) -> None:
        """What a step moves into a marked field is theirs too, and must be gone from there afterwards."""
        now = self._upcast(self.reader) if self.project.chain.steps else {}
        later = self._upcast(Reader(self.project, self.store, self._afterwards)) if judge and now else {}
        for where, (row, spot) in now.items():
            if (theirs := self.is_theirs(spot, row)) and spot.value not in (None, FORGOTTEN_JSON):
                self._note(row, [spot])
            if self.findings or not is_replaceable(spot) or where not in later:
                continue
            if theirs and later[where][1].value == spot.value and not self._is_constant(spot):
                code = OTHER_PURPOSE if self.purpose else PLAINTEXT_IN_EVENTS
                self.report(code, f"Steps fill '{spot.name}' of {row.kind} from a field that would stay readable.", row)
            elif self.purpose and not theirs and later[where][1].value == FORGOTTEN_JSON:
                self.report(OTHER_PURPOSE, f"Steps fill '{spot.name}' of {row.kind} from a field of this purpose.", row)

    def _is_constant(self, spot: Spot) -> bool:
        from workbench.privacy.redaction import Redactor

        return not spot.value or spot.value in spot.field.members or spot.value in Redactor(self.project).own_texts

    def _upcast(self, reader: Reader) -> dict[object, tuple[Row, Spot]]:
        """Return the personal values of their streams' upcast events, by where they stand."""
        executor, found = Executor(self.project.chain, self.project.decode), dict[object, tuple[Row, Spot]]()
        events = (it for selection in Selection.batches(self.streams | self.naming) for it in reader.events(selection))
        with self.project.guarded() as guard:
            for _, group in groupby(events, attrgetter("row.stream_id")):
                stream = Stream(executor)
                for number, stored in enumerate(group):
                    with suppress(Fault, ValueError, RecursionError):
                        rows = [
                            row for row, _ in guard.call(stored.row, stream.push, stored.row) if row is not stored.row
                        ]
                        spots = ((part, row, it) for part, row in enumerate(rows) for it in self.marks.personal(row))
                        found |= {(row.stream_id, number, part, it.path): (row, it) for part, row, it in spots}
        return found

    def _note(self, row: Row, own: list[Spot]) -> None:
        if own:
            self.streams.add(row.stream_id)
        objects: dict[object, list[str]] = {}
        for spot in own:
            texts = spot.field.undeclared_keys(spot.value) if isinstance(spot.value, dict) else []
            if is_replaceable(spot) and not spot.field.members and not isinstance(spot.value, bool):
                texts.append(text_of(spot.value))
            for text in texts:
                self.values.setdefault(text, set()).add((family_of(row.type), spot.name))
            objects.setdefault(spot.path[:-1], []).extend(texts)
        self._objects.update(map(tuple, objects.values()))
