"""What `wb forget` says: its question, its refusal and its receipt."""

import shlex
from collections.abc import Iterator
from typing import Any

import msgspec

from workbench.commands.hidden_ids import safe_to_show
from workbench.commands.rebuild_advice import due_after_forgetting
from workbench.erasure.other_tables import Elsewhere
from workbench.erasure.residual_data import ResidualData
from workbench.erasure.subject_values import SubjectValues
from workbench.migration.history import Author, Record
from workbench.privacy.ciphertext import Key
from workbench.privacy.keys import KeyStore
from workbench.results.findings import Findings, counted
from workbench.results.report import Report, Section, Table, Verdict

_MOST_EXCUSES_SHOWN = 20
_MOST_SUBJECTS_NAMED = 5


class Leftovers(msgspec.Struct):
    """What holds their values all the same, or may."""

    tables: list[str] = []
    unreadable_tables: list[str] = []
    whole_fields: list[str] = []  # that are excused
    excused: list[str] = []
    needless_excuses: list[str] = []
    by_chance: list[str] = []
    linked_subjects: list[str] = []  # other subjects, who may be the same person

    @classmethod
    def of(cls, search: ResidualData, elsewhere: Elsewhere) -> "Leftovers":
        """Sum up a search."""
        found = sorted(elsewhere.rows.items())
        return cls(
            tables=[f"{table}.{column} ({counted(rows, 'row')})" for (table, column), rows in found],
            unreadable_tables=elsewhere.unreadable,
            whole_fields=sorted(search.excuses.whole_fields),
            excused=sorted(search.excuses.used),
            needless_excuses=search.excuses.unused,
            by_chance=sorted(search.by_chance),
            linked_subjects=safe_to_show(search.subject.project, sorted(search.linked_subjects)),
        )

    def add_from(self, record: Record) -> None:
        """Add what an overwrite had found. After an interruption, no search can find that again."""
        self.tables = list(dict.fromkeys(self.tables + record.details["not_erased"]))
        self.unreadable_tables = list(dict.fromkeys(self.unreadable_tables + record.details["not_searched"]))

    @property
    def details(self) -> dict[str, list[str]]:
        """The same, by the keys of the JSON report."""
        return {
            "not_erased": self.tables + self.whole_fields,
            "not_searched": self.unreadable_tables,
            "excused": self.excused,
            "taken_for_chance": self.by_chance,
            "linked_subjects": self.linked_subjects,
        }

    def sentences(self) -> Iterator[str]:
        """Yield a verdict's sentence for each sort of leftover."""
        places = [excuse for excuse in self.excused if excuse not in self.whole_fields]
        for label, names in (
            ("Not erased, and still holding their values", self.tables + self.whole_fields),
            ("Could not be searched", self.unreadable_tables),
            ("Excused", places),
            ("Taken for chance", self.by_chance),
        ):
            if names:
                yield f"{label}: {', '.join(names)}."
        if self.linked_subjects:
            yield (
                f"Linked to this person, but not forgotten: {_named(self.linked_subjects, 'other subject')}. "
                "Forget any that are the person's own, such as an order or a second account."
            )


class Finished(msgspec.Struct):
    """What a run has finished."""

    destroyed_at: str | None = None
    overwrites: list[Record] = []  # its own, and any that was interrupted


class Account:
    """What is to be forgotten. The stages fill in `left`, `rows` and `caveats`."""

    def __init__(self, values: SubjectValues, keys: list[Key], key_store: KeyStore | None) -> None:
        self._values = values
        self._subjects = list(values.erasure.subjects)
        self._purpose = values.erasure.purpose
        self._keys = keys
        self._live_keys = [key for key in keys if key.secret]
        self._key_store = key_store
        self.left = Leftovers()
        self.rows = 0  # that are overwritten
        self.caveats = Verdict()  # of the rehearsal and the preflight

    def question(self) -> str:
        """Return what the user must agree to."""
        question = f"{self._work('overwrite', 'destroy')} for good, leaving {self._extent} unreadable?"
        return str(Verdict(self._limits(), _as_sentence(question)))

    def for_the_record(self) -> dict[str, Any]:
        """Return the details for `wb history`. They name no subject, since an id may be personal."""
        extent = f"{self._extent} of {counted(len(self._subjects), 'subject')}"
        return {
            "verdict": f"Forgot {extent}. No originals were saved.",
            "counts": {},
            "purpose": self._purpose,
            "not_erased": self.left.tables,
            "not_searched": self.left.unreadable_tables,
        }

    def refusal(self, to_excuse: dict[str, str], found: Section) -> Report:
        """Return the report for findings that have kept anything from being changed."""
        verb = "is" if len(self._subjects) == 1 else "are"
        summary = f"Refused: {self._whose} {verb} not forgotten. Nothing was changed."
        return Report.of("forget", summary, found, self._section(), _how_to_excuse(to_excuse))

    def stopped(self, findings: Findings) -> Report:
        """Return the report for findings that came after the overwrite."""
        summary = f"Stopped: {self._whose} cannot count as forgotten. What was overwritten stays so."
        section = Section(findings=findings, counts={"events_changed": self.rows})
        return Report.of("forget", Verdict(summary, *self.left.sentences()), self._section(), section)

    def dry_run(self, preflight: Section) -> Report:
        """Return the report of a dry run that has passed."""
        headline = f"Would {self._work('overwrite', 'destroy')}, leaving {self._extent} unreadable."
        if not (self.rows or self._live_keys):
            headline = self._nothing_left
        verdict = Verdict(headline, self._limits())
        section = Section(details=self.left.details)
        if len(self.left.linked_subjects) > _MOST_SUBJECTS_NAMED:  # the verdict only counts them
            section.tables.append(Table("Linked subjects", ["subject"], [[id] for id in self.left.linked_subjects]))
        return Report.of("forget", verdict, preflight, self._section(), section)

    def receipt(self, outcome: Finished, reason: str, is_file: bool) -> Report:
        """Return the report of a run that has passed."""
        for record in outcome.overwrites:
            self.left.add_from(record)
        if self.rows or self._live_keys:
            headline = f"{self._work('overwrote', 'destroyed')}: {self._extent} can no longer be read."
            verdict = Verdict(_as_sentence(headline), self._limits())
        else:
            finished = "Finished an overwrite that was interrupted." if outcome.overwrites else ""
            verdict = Verdict(finished, self._nothing_left, *self.left.sentences())

        receipt = self._receipt(outcome, reason)
        rows = [[name.replace("_", " "), _as_text(fact)] for name, fact in receipt.items()]
        section = Section(
            counts={"events_changed": self.rows, "keys_destroyed": len(self._live_keys)},
            tables=[Table("Receipt", ["", ""], rows)],
            notes=[self._out_of_reach(is_file)],
            details={"receipt": receipt},
        )
        return Report.of("forget", verdict, self._section(), section, due_after_forgetting(self._values.project))

    def _receipt(self, outcome: Finished, reason: str) -> dict[str, Any]:
        last = outcome.overwrites[-1] if outcome.overwrites else None
        whose = {"subject": self._subjects[0]} if len(self._subjects) == 1 else {"subjects": self._subjects}
        facts = {
            **whose,
            "purpose": self._purpose,
            "reason": reason,
            "keys": [key.id for key in self._live_keys or self._keys],
            "destroyed_at": outcome.destroyed_at,
            "overwritten_at": last and last.finished_at,
            "change": last and last.number,
            "operator": Author.here(self._values.project.config.root, "").operator,
            "key_store": self._key_store.shown if self._key_store and self._keys else None,
            "store": self._values.store.shown,
            **self.left.details,
        }
        return {name: fact for name, fact in facts.items() if fact}

    def _section(self) -> Section:
        ids = {"stream_id": self._subjects[0]} if len(self._subjects) == 1 else {"streams": self._subjects}
        section = Section(counts={"events_changed": 0, **self._values.counts}, details=ids)
        if needless := len(self.left.needless_excuses):
            section.notes.append(f"Nothing matched {needless:,} of the places that --except names.")
        return section

    @property
    def _whose(self) -> str:
        names = _named(self._subjects, "subject")
        return f"{names} for {self._purpose}" if self._purpose else names

    @property
    def _extent(self) -> str:
        counts = self._values.counts
        return f"{counted(counts['values'], 'value')} in {counted(counts['events'], 'event')}"

    @property
    def _nothing_left(self) -> str:
        return (
            f"No key or marked value of {self._whose} is left. "
            "Their values are no longer known, so nothing was searched for them."
        )

    def _work(self, overwrite: str, destroy: str) -> str:
        """Say what is done, with these forms of the two verbs."""
        parts = []
        if self.rows:
            parts.append(f"{overwrite} {counted(self.rows, 'row')}")
        if self._live_keys:
            parts.append(f"{destroy} {counted(len(self._live_keys), 'key')}")
        return f"{' and '.join(parts)} of {self._whose}"

    def _limits(self) -> Verdict:
        limits = Verdict(*self.left.sentences(), self.caveats)
        if self._values.has_forgotten_values or len(self._live_keys) < len(self._keys):
            limits.add("Values that were forgotten earlier were not searched for. See that receipt for them.")
        return limits

    def _out_of_reach(self, is_file: bool) -> str:
        places = ["the subject's id", "other databases", "copies", "backups"]
        if not is_file or (self._key_store and not self._key_store.file):
            places.append("a server's write-ahead log, replicas and rows not yet vacuumed")
        return f"Not searched or erased: {', '.join(places)}."


def _how_to_excuse(to_excuse: dict[str, str]) -> Section:
    """`to_excuse` has each place with its stream."""
    if not to_excuse:
        return Section()
    places = list(to_excuse)[:_MOST_EXCUSES_SHOWN]
    options = " ".join(f"--except {shlex.quote(place)}" for place in places)
    # A line that begins with spaces is never wrapped.
    notes = [f"Look at each match. For those that are chance, or must stay, add:\n  {options}"]
    if more := len(to_excuse) - len(places):
        notes.append(f"There are {more:,} more. Without its `@` and the rest, a place covers the field in all events.")
    streams = sorted({to_excuse[place] for place in places})  # so that a personal id gets its alias
    return Section(notes=notes, details={"except": places, "matches": {"streams": streams}})


def _named(subjects: list[str], noun: str) -> str:
    """Name a few subjects, or count many."""
    if len(subjects) > _MOST_SUBJECTS_NAMED:
        return counted(len(subjects), noun)
    return ", ".join(subjects)


def _as_sentence(text: str) -> str:
    return text[0].upper() + text[1:]


def _as_text(fact: object) -> str:
    return "\n".join(fact) if isinstance(fact, list) else str(fact)
