"""What `wb copy --anonymize` stages, and what its report says of that."""

import secrets
from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import NamedTuple

from msgspec.structs import replace

from workbench.commands.accounting import LEFT_OUT
from workbench.config import ACCEPTED_FILE
from workbench.erasure.anonymizing import passes
from workbench.erasure.anonymizing.advice import NEEDS_REAL_VALUE, Adviser
from workbench.erasure.anonymizing.anonymizer import Anonymizer
from workbench.erasure.anonymizing.register import Register
from workbench.migration.staging import Staging
from workbench.privacy.marks import marks_of
from workbench.privacy.pseudonyms import Pseudonyms
from workbench.privacy.redaction import Redactor
from workbench.replay.comparison import Comparison
from workbench.replay.reader import Reader
from workbench.results.findings import Finding, Findings, counted
from workbench.results.report import Section, Table, Verdict, joined
from workbench.stores.source import Source
from workbench.workers.pool import Workers

_RANDOM_SECRET = f"The secret was random, and is gone. For the same pseudonyms next time, set {passes.SECRET_VARIABLE}."


class Anonymized(NamedTuple):
    """The outcome of staging a store anonymized."""

    section: Section
    staged: Source | None  # None if the copy is not to be written


def stage_anonymized(reader: Reader, staging: Staging, workers: Workers, stream_ids: bool) -> Anonymized:
    """Stage a store's events anonymized, and replay them with the project."""
    marks = marks_of(reader.project)
    secret = passes.read_secret()
    pseudonyms = Pseudonyms(marks, secret or secrets.token_bytes(32))
    with ExitStack() as stack:
        comparison = stack.enter_context(Comparison(reader.project))
        survey, original = passes.survey_original(reader, workers, comparison)
        register = stack.enter_context(closing(Register(pseudonyms, survey.codes)))
        anonymizer = Anonymizer(marks, survey, register, replaces_ids=stream_ids or survey.ids_are_personal)
        if findings := passes.stage_anonymized(reader, anonymizer, staging, original.events):
            return Anonymized(Section(findings=findings), None)

        staged = staging.as_store()
        copy = passes.replay_copy(staged, workers, comparison, anonymizer.original_ids())
        harmed = {id: cause for id, cause in copy.failed_streams.items() if id not in original.failed_streams}
        if harmed or (copy.findings and not original.findings):
            advice = Adviser(reader, survey, anonymizer).findings(harmed)
            verdict = Verdict("The project cannot replay the anonymized events.")
            findings = Findings.join(advice, map(_as_a_symptom, copy.findings))
            return Anonymized(Section(verdict=verdict, findings=findings), None)
        compared = _compared(passes.state_differences(comparison, Redactor(reader.project)))

    notes = list(_what_was_left_out(reader.source, staging, anonymizer.unreadable))
    if not secret:
        notes.append(_RANDOM_SECRET)
    if not anonymizer.replaces_ids:
        notes.append("Stream ids were kept. To replace them, pass --stream-ids.")
    elif not stream_ids:
        notes.append("Stream ids were replaced too, since some of them hold personal data.")
    replayed = _replayed(copy.findings, original.findings)
    return Anonymized(joined(_kept(anonymizer), replayed, compared, Section(notes=notes)), staged)


def _as_a_symptom(finding: Finding) -> Finding:
    """The code is not at fault, and the streams that the examples name were never written."""
    examples = [{key: example[key] for key in example if key != "stream_id"} for example in finding.examples[:1]]
    return replace(finding, examples=examples, fix=f"Only the copy has this fault. See `{NEEDS_REAL_VALUE.name}`.")


def _kept(anonymizer: Anonymizer) -> Section:
    rows = [[*field, reason, count] for (field, reason), count in sorted(anonymizer.kept.items())]
    return Section(tables=[Table("Fields that were kept", ["kind", "field", "reason", "values"], rows)])


def _replayed(of_copy: Findings, of_original: Findings) -> Section:
    """A copy of a broken store is written all the same, since a developer needs that copy to mend the fault."""
    if of_copy:
        verdict = Verdict("The project cannot replay the copy, and fails on the same streams in the original.")
        return Section(verdict=verdict, findings=of_copy)
    section = Section(verdict=Verdict("The project replays the copy."))
    if of_original:
        section.notes.append(f"The original has {counted(len(of_original), 'finding')} of its own: see `wb replay`.")
    return section


def _compared(differences: passes.StateDifferences) -> Section:
    rows = [[*where, count] for where, count in sorted(differences.fields.items())]
    section = Section(counts={"states_compared": differences.compared, "states_different": differences.different})
    section.tables.append(Table("State fields that differ in the copy", ["projection", "field", "states"], rows))
    keys = ("projection", "path", "states")
    section.details["fields_different"] = [dict(zip(keys, row, strict=True)) for row in rows]
    if differences.compared:
        section.verdict.add(f"{differences.different:,} of {counted(differences.compared, 'state')} differ.")
    return section


def _what_was_left_out(source: Source, staging: Staging, unreadable: int) -> Iterator[str]:
    if unreadable:
        yield f"Unreadable payloads, written as {{}}: {unreadable:,}."
    if left_out := source.count_left_out():
        yield LEFT_OUT.format(left_out)
    if accepted := source.count() - staging.count:
        yield f"Events left out as known to be bad, by {ACCEPTED_FILE}: {accepted:,}."
    without = f", without the columns {', '.join(staging.left_out)}" if staging.left_out else ""
    yield f"Only the event table was copied{without}."
