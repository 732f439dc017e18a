"""What a store's marked fields hold of some subjects, and whether forgetting them would take all of that away."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from workbench.erasure.afterwards import ReaderAfterwards, at_rest_of
from workbench.erasure.combinations import pairs_among
from workbench.erasure.holders import MANY, FieldOfType, Holders, sample_events
from workbench.erasure.sweep import events_of, mentioning, sweep
from workbench.erasure.text_search import TextSearch, is_contact, is_distinctive, is_telling, words_of
from workbench.erasure.upcast_values import UpcastValue, upcast_values
from workbench.events import Row
from workbench.json_values import codec
from workbench.json_values.codec import FORGOTTEN_JSON
from workbench.migration.undo import saved_originals, saved_outputs
from workbench.privacy.keyring import Keyring
from workbench.privacy.keys import NewKeys
from workbench.privacy.marks import marks_of
from workbench.privacy.own_texts import own_texts
from workbench.privacy.plaintext import Erasure, marked_plaintext, plaintext_marked_later
from workbench.privacy.pseudonyms import is_replaceable, text_of
from workbench.privacy.redaction import field_name
from workbench.project import Project
from workbench.replay.reader import Reader, StoredEvent
from workbench.results.findings import Code, Fault, Findings
from workbench.results.shown import ShownText
from workbench.schemas.fields import Spot
from workbench.stores.source import Source
from workbench.workers.options import PoolOptions

PLAINTEXT_IN_EVENTS = Code(
    "plaintext-in-events",
    "Events hold a subject's personal data where it would stay readable: unencrypted, unmarked or under another key.",
    "Mark the field with its subject. Then run `wb migrate --encrypt` and `wb prune`, or pass `--overwrite`. Restore, "
    "repair or delete archived and unreadable rows. If a value is there by chance, or must stay, use `--except`.",
)
PLAINTEXT_IN_ORIGINALS = Code(
    "plaintext-in-originals",
    "The rows that a migration or a rebuild saved for `wb rollback` hold a subject's personal data unencrypted.",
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
_FIXES_WITHOUT_KEYS = {
    PLAINTEXT_IN_EVENTS: "Mark the field with its subject, in the version that is stored. If steps move the value "
    "into a marked field, `wb migrate` and `wb prune` do as well. Repair or delete unreadable rows. If a value is "
    "there by chance, or must stay, use `--except`.",
    EVENT_WITHOUT_SCHEMA: "Write a schema for this type and version, and mark its personal fields with `x-personal`.",
    OTHER_PURPOSE: "Run `wb migrate`, then `wb prune`.",
}
UNREADABLE = (Fault, ValueError, RecursionError)


class SubjectValues:
    """Learns the subjects' values from the marked fields. With a purpose, only those of that purpose count."""

    def __init__(self, project: Project, store: Source, erasure: Erasure, overwrite: bool, keys: NewKeys) -> None:
        """`keys` says which keys will be destroyed."""
        self.project = project
        self.erasure = erasure
        self.marks = marks_of(project)
        self.store = store.with_layout(store.layout.with_hidden_events())
        self.reader = Reader(project, self.store)
        overwriting = erasure if overwrite else None
        self.overwritten = ReaderAfterwards(project, self.store, overwriting)  # still with all keys
        self._afterwards = ReaderAfterwards(project, self.store, overwriting, keys)
        self._keyring = Keyring.of(project) if project.config.keys else None
        self.mentions = mentioning(erasure.subjects)

        self.findings = Findings()
        self.counts = Counter[str]()
        self.streams = set(erasure.subjects)  # that hold anything of theirs
        self.naming: set[str] = set()  # streams with an event that names them
        self.flagged: set[str] = set()  # streams that name them or hold a value of theirs
        self.with_marks: set[str | None] = set()  # the subjects who have a marked field, even a null or forgotten one
        self.has_forgotten_values = False
        self.needs_overwriting = False
        self.values: dict[str, set[FieldOfType]] = {}  # the marked fields that hold each value
        self.pairs: dict[str, tuple[str, str]] = {}  # the texts that two values make, each with its parts
        self.holders = Holders()
        self._objects: dict[str | None, set[tuple[str, ...]]] = {}  # by subject: values that stand in one object
        self._marked_alone: set[str] = set()  # the values that have a mark of their own

    def learn(self, pool: PoolOptions) -> "SubjectValues":
        """Read the whole store, and the rows that migrations have saved."""
        self.store.pin()
        self.counts["events_read"] = self.store.count()
        for stored in self.originals():
            self._read(stored, is_saved_original=True)
        # Their own streams first, so that one pass is enough unless other streams have more values of theirs.
        self._learn_from(set(self.erasure.subjects))
        # Count who else holds each value, so that a common value is not taken for theirs.
        for stored in sample_events(self.reader, self.counts["events_read"]):
            self.note_holders(stored.row)

        self._sweep_until_nothing_is_new(pool)
        if self.needs_overwriting:
            self._check_saved_outputs()
        if not self.findings:
            self._check_what_steps_give()
        return self

    def _sweep_until_nothing_is_new(self, pool: PoolOptions) -> None:
        """Search the store for the rare values. The streams that are found may hold more values to search for."""
        read = set(self.erasure.subjects)
        searched: set[str] = set()
        wanted = self.rare
        while True:
            self.flagged |= sweep(self.reader, pool, self.erasure.subjects, TextSearch(wanted))
            searched |= wanted
            self._learn_from(self.flagged - read)
            read |= self.flagged
            wanted = self.rare - searched
            if not wanted:
                return

    @property
    def related(self) -> set[str]:
        """The streams that hold anything of theirs, or name them."""
        return self.streams | self.naming

    @property
    def telling(self) -> set[str]:
        """The values, alone and in pairs, that are searched for in the subjects' own streams."""
        return set(filter(is_telling, self.values)) | self.pairs.keys()

    @property
    def rare(self) -> set[str]:
        """The values that point at the subjects outside their own streams too, as a large city does not."""
        distinctive = {value for value in self.values if is_telling(value) and is_distinctive(value)}
        related = self.related
        return {value for value in distinctive | self.pairs.keys() if not self._is_common(value, related)}

    def _is_common(self, value: str, related: set[str]) -> bool:
        """A pair is common if many hold both its parts. An address or a number that reaches a person never is."""
        parts = self.pairs.get(value, (value,))
        holders = set.intersection(*(self.holders.of(part, self.values[part], related) for part in parts))
        return len(holders) >= MANY and not is_contact(value)

    def fields_of(self, value: str) -> set[FieldOfType]:
        """Return the marked fields that hold a value, or the parts of a pair."""
        parts = self.pairs.get(value, (value,))
        return {field for part in parts for field in self.values[part]}

    def is_incidental(self, value: str) -> bool:
        """Tell whether a value is personal only by a marked object that also holds longer values."""
        if value in self._marked_alone:
            return False
        objects = [texts for objects in self._objects.values() for texts in objects if value in texts]
        return bool(objects) and all(any(len(words_of(text)) > 1 for text in texts) for texts in objects)

    def note_holders(self, row: Row) -> None:
        """Note the personal values that a row has of other subjects."""
        if self.mentions(row.data):
            return
        with suppress(*UNREADABLE):
            for spot in self.marks.personal(row):
                if spot.subject not in self.erasure.subjects:
                    self.holders.note(row, spot)

    def originals(self) -> Iterator[StoredEvent]:
        """Yield the rows that migrations have saved for a rollback."""
        return map(self.reader.stored_event, saved_originals(self.store))

    def report(self, code: Code, message: str, row: Row, path: ShownText | None = None) -> None:
        """Note a reason to refuse."""
        if self._keyring is None:
            code = code._replace(fix=_FIXES_WITHOUT_KEYS.get(code, code.fix))
        self.findings.add(code, message, path=path, **row.where)

    def is_theirs(self, spot: Spot, row: Row) -> bool:
        """Tell whether a personal value is to be forgotten."""
        if spot.subject is not None:
            return self.erasure.covers(spot)
        # Without a subject, the value may be anyone's whom the event names.
        return self.is_about_them(row) and self.erasure.purpose in (None, spot.purpose)

    def is_about_them(self, row: Row) -> bool:
        """Tell whether a row lies in a subject's stream, or names one in its payload."""
        return row.stream_id in self.erasure.subjects or bool(self.mentions(row.data))

    def _learn_from(self, streams: set[str]) -> None:
        if not streams:
            return
        for stored in events_of(self.reader, streams, self.flagged):
            self._read(stored, is_saved_original=False)
        if self.project.chain.steps:  # what a step moves into a marked field is theirs too
            self._learn_from_steps()
        self._pair_values()

    def _learn_from_steps(self) -> None:
        own: dict[Row, list[Spot]] = {}
        for row, spot, is_from_steps in upcast_values(self.reader, self.related).values.values():
            if is_from_steps and self.is_theirs(spot, row) and spot.value not in (None, FORGOTTEN_JSON):
                own.setdefault(row, []).append(spot)
        for row, spots in own.items():
            self._note(row, spots)

    def _pair_values(self) -> None:
        """Pair each subject's values, and then all together, since the subjects may be one person."""
        everyones = set().union(*self._objects.values())
        for objects in (*self._objects.values(), everyones):
            self.pairs |= pairs_among({text for texts in objects for text in texts}, objects)
        self.pairs = {text: parts for text, parts in self.pairs.items() if text not in self.values}

    def _read(self, stored: StoredEvent, is_saved_original: bool) -> None:
        """Learn from one event or saved original, and report what of its marked fields would stay readable."""
        row = stored.row
        raw = stored.raw
        if self._names_them(stored):
            self.naming.add(raw.stream_id)
        elif raw.stream_id not in self.erasure.subjects and b"\\" not in row.data:  # an escape may hide their id
            return

        code = PLAINTEXT_IN_ORIGINALS if is_saved_original else PLAINTEXT_IN_EVENTS
        is_about_them = self.is_about_them(row) or self.is_about_them(raw)
        try:
            their_spots = self._own_spots(stored)
            after_overwrite = stored if is_saved_original else self.overwritten.as_overwritten(stored)
            self._check_plaintext(after_overwrite, code)
            self._check_purposes(stored, code)
        except UNREADABLE:
            if is_about_them:
                self.report(code, f"A {raw.kind} cannot be read, and may hold their data.", raw)
            return

        if is_about_them and not self.marks.kinds(row):
            # A saved original needs no schema: `wb prune` removes the row.
            reason = code if is_saved_original else EVENT_WITHOUT_SCHEMA
            self.report(reason, f"{row.kind} has no schema, and may hold their data.", raw)
        self._note(raw, their_spots)
        self.needs_overwriting |= after_overwrite is not stored
        if not is_saved_original:
            self._count(their_spots)

    def _names_them(self, stored: StoredEvent) -> bool:
        row = stored.row
        return bool(self.mentions(row.data or stored.raw.data) or (row.metadata and self.mentions(row.metadata)))

    def _own_spots(self, stored: StoredEvent) -> list[Spot]:
        if stored.fault:
            raise stored.fault
        row = stored.row
        spots = list(self.marks.personal(row))
        for later in plaintext_marked_later(self.marks, at_rest_of(stored)):
            inside = self.marks.marked_later(row).items()
            spots += [spot for path, spot in inside if path[: len(later.spot.path)] == later.spot.path]
        return [spot for spot in spots if self.is_theirs(spot, row)]

    def _check_plaintext(self, stored: StoredEvent, code: Code) -> None:
        row = stored.row
        plain = (spot for _, spot in marked_plaintext(self.marks, at_rest_of(stored)))
        if spot := next((spot for spot in plain if self.is_theirs(spot, row)), None):
            self.report(code, _on_plaintext(spot, row, code), stored.raw, field_name(spot))
        if spot := next((spot for spot in self._marked_only_later(row) if self.is_theirs(spot, row)), None):
            self.report(code, f"'{spot.name}' of {row.kind} is not marked, as it is in a later version.", stored.raw)

    def _marked_only_later(self, row: Row) -> Iterator[Spot]:
        if later := self.marks.marked_later(row):
            for spot in self.marks.payload(row).walk(codec.decode(row.data)):
                if spot.path in later and not (spot.personal or spot.cleared) and is_replaceable(spot):
                    yield later[spot.path]

    def _check_purposes(self, stored: StoredEvent, code: Code) -> None:
        purpose = self.erasure.purpose
        if purpose is None or self._keyring is None:
            return
        for spot, key in self._keyring.misfiled(stored.at_rest):
            if key.subject in self.erasure.subjects and purpose in (key.purpose, spot.purpose):
                message = f"'{spot.name}' of {stored.row.kind} is encrypted for another purpose than its mark names."
                self.report(OTHER_PURPOSE if code is PLAINTEXT_IN_EVENTS else code, message, stored.raw)

    def _check_saved_outputs(self) -> None:
        """The undo tables also repeat what a migration wrote, such as a name that a step took from its context."""
        for stored in map(self.reader.stored_event, saved_outputs(self.store)):
            if self.overwritten.as_overwritten(stored) is not stored:
                message = "A migration has written their personal values, and keeps a copy of that for rollback."
                self.report(PLAINTEXT_IN_ORIGINALS, message, stored.raw)

    def _check_what_steps_give(self) -> None:
        """Each of their values that a replay has now must be gone afterwards, and no value of another purpose."""
        now = upcast_values(self.reader, self.related)
        later = upcast_values(self._afterwards, self.related).values
        for row in filter(self.is_about_them, now.unknown):
            message = f"The steps cannot run on a {row.kind}, and may move one of its values into a marked field."
            self.report(PLAINTEXT_IN_EVENTS._replace(fix="Mend what `wb replay` reports for the stream."), message, row)
        for position, value in now.values.items():
            if position in later and is_replaceable(value.spot):
                self._compare(value, later[position].spot)

    def _compare(self, value: UpcastValue, afterwards: Spot) -> None:
        row, spot, is_from_steps = value
        where = f"'{spot.name}' of {row.kind}"
        if not self.is_theirs(spot, row):
            if is_from_steps and self.erasure.purpose and afterwards.value == FORGOTTEN_JSON:
                self.report(OTHER_PURPOSE, f"Steps fill {where} from a field of this purpose.", row)
        elif afterwards.value == spot.value:
            self._report_still_readable(value, where)

    def _report_still_readable(self, value: UpcastValue, where: str) -> None:
        row, spot, is_from_steps = value
        if not is_from_steps:
            self.report(PLAINTEXT_IN_EVENTS, f"{where} would stay readable inside another subject's value.", row)
            return
        if self._is_constant(spot):
            return

        if self._is_looked_up(row):
            fix = "If it comes from a lookup, delete their row there. Or run `wb migrate` and `wb prune` first."
            message = f"Steps fill {where} from reference data or a field that would stay readable."
            self.report(PLAINTEXT_IN_EVENTS._replace(fix=fix), message, row)
        else:
            code = OTHER_PURPOSE if self.erasure.purpose else PLAINTEXT_IN_EVENTS
            self.report(code, f"Steps fill {where} from a field that would stay readable.", row)

    def _is_looked_up(self, upcast: Row) -> bool:
        chain = self.project.chain
        later = (step for first in chain.steps if first.lookups for step in chain.steps_from(first.sources[0]))
        return any(target.type == upcast.type for step in later for target in step.targets)

    def _is_constant(self, spot: Spot) -> bool:
        return not spot.value or spot.value in spot.field.members or spot.value in own_texts(self.project)

    def _count(self, own: list[Spot]) -> None:
        self.has_forgotten_values |= any(spot.value == FORGOTTEN_JSON for spot in own)
        if values := sum(spot.whole and spot.value not in (None, FORGOTTEN_JSON) for spot in own):
            self.counts.update(events=1, values=values)

    def _note(self, row: Row, own: list[Spot]) -> None:
        objects: dict[tuple[str | None, object], list[str]] = {}
        for spot in own:
            self.streams.add(row.stream_id)
            self.with_marks.add(spot.subject)
            texts = _texts_of(spot)
            for text in texts:
                self.values.setdefault(text, set()).add(FieldOfType.of(row, spot))
            if spot.field.personal:
                self._marked_alone.update(texts)
            objects.setdefault((spot.subject, spot.path[:-1]), []).extend(texts)
        for (subject, _), texts in objects.items():
            self._objects.setdefault(subject, set()).add(tuple(texts))


def _texts_of(spot: Spot) -> list[str]:
    """List what a personal spot says: an object's undeclared keys, or a value that the schema does not list."""
    if isinstance(spot.value, dict):
        return list(spot.field.undeclared_keys(spot.value))
    if is_replaceable(spot) and not spot.field.members and not isinstance(spot.value, bool):
        return [text_of(spot.value)]
    return []


def _on_plaintext(spot: Spot, row: Row, code: Code) -> str:
    if code is PLAINTEXT_IN_ORIGINALS:
        return "A row saved for rollback holds this subject's personal values unencrypted."
    if spot.subject is None:
        return f"A {row.kind} does not say whose '{spot.name}' it holds, and it may be theirs."
    return "An event holds this subject's personal values unencrypted."
