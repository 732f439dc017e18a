"""`wb copy`: a store's events into a new store of the default layout, as they are, upcast or anonymized."""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from msgspec.structs import replace

from workbench.commands.accounting import LEFT_OUT, STANDARD_COUNTS, accounting, refused
from workbench.config import ACCEPTED_FILE
from workbench.erasure.anonymize import SECRET_VARIABLE, anonymize_into, compare_with_copy, make_anonymizer, read_secret
from workbench.errors import WorkbenchError, without_passwords
from workbench.findings import Findings, counted, refuse
from workbench.migration.context import context_observers
from workbench.migration.encrypt import Encrypter, commit_keys
from workbench.migration.repeats import POSITION, SEQUENCE, Repeats, left_stale
from workbench.migration.staging import StageChanges, Staging
from workbench.privacy.keys import NewKeys
from workbench.private import private_folder
from workbench.project import Project
from workbench.reader import Reader
from workbench.replay.evidence import NOTHING_CHECKED, missing_evidence
from workbench.replay.loop import Loop
from workbench.report import Report, Section, Table
from workbench.stores.destination import is_same_store, require_vacant, transfer
from workbench.stores.layout import Layout
from workbench.stores.scratch import require_disk
from workbench.stores.source import EVERYTHING, Source, StoreRef
from workbench.stores.sql import sa
from workbench.stores.sql.dialects.locations import locate
from workbench.workers.options import DEFAULT_POOL, PoolOptions
from workbench.workers.progress import progress

_WAIT_SECONDS = 5


def copy(
    project: Project,
    dest: str,
    *,
    upcast: bool = False,
    anonymize: bool = False,
    stream_ids: bool = False,
    show_values: bool = False,
    pool: PoolOptions = DEFAULT_POOL,
) -> Report:
    """Copy the events to the location `dest`. The user's code is imported only to upcast or to anonymize."""
    destination = locate(dest, Path.cwd())
    if stream_ids and not anonymize:
        raise WorkbenchError("--stream-ids goes with --anonymize. Nothing was copied.")
    if upcast or anonymize:
        project.import_guarded()
        refuse(project.faults())
    require_vacant(destination)
    if is_same_store(destination, project.config.required_store()):
        raise WorkbenchError("The destination is the store itself. Name a new one.")
    with _once_writers_have_ended(project) as (source, caveat):
        if source.layout.encrypted:
            raise WorkbenchError("This store is encrypted, and a copy in the default layout would be in the clear.")
        require_disk(source.db.size(source.layout.table) * (2 if anonymize else 1))
        if anonymize:
            report = _anonymized_copy(project, source, destination, upcast, stream_ids, pool)
            return replace(report, summary=report.summary + caveat)
        copied = _copy(project, source, destination, upcast, show_values)
    return Report.of("copy", _summary("Copied", copied, destination) + caveat, copied)


@contextmanager
def _once_writers_have_ended(project: Project) -> Iterator[tuple[Source, str]]:
    """Open the store up to a position behind which nothing will commit any more, or else say that something may."""
    with project.open_store() as first:
        first.db.release()
        end = first.extent()[1] if first.layout.position else None
        if not first.db.commits_out_of_order:
            yield first, ""
            return
        still_open = first.db.open_writers(first.layout.table, _WAIT_SECONDS)
    with project.open_store() as source:
        source.last_position = end
        caveat = (
            f" It lacks whatever {counted(still_open, 'open transaction')} may yet commit, even before its last event."
        )
        yield source, caveat if still_open else ""


def _summary(done: str, copied: Section, destination: str) -> str:
    if copied.findings:
        return refused(copied.findings, "Nothing was written.")
    events = counted(copied.counts["events_written"], "event")
    stale = ", ".join(f"{name} ({what})" for name, what in copied.details.get("stale", {}).items())
    caveat = f" These were copied as they are, and no longer fit their events: {stale}." if stale else ""
    return f"{done} {events} to {without_passwords(destination)}, and read them back.{caveat}"


def _copy(project: Project, source: Source, destination: str, upcast: bool, show_values: bool = False) -> Section:
    # Archived events travel with the column that says so.
    reader = Reader(project, source.with_layout(dataclasses.replace(source.layout, archived=None)))
    reader.source.pin()
    with private_folder() as folder, Staging(reader.source, f"{folder}/staged.db", renumber=upcast) as staging:
        with staging.db.transaction():
            section = _stage_upcast(reader, staging, show_values) if upcast else _stage_as_stored(reader, staging)
        if section.findings:
            return section
        with progress("Copying", staging.count) as advance:
            transfer(staging.db, destination, staging.types, advance)
    section.counts["events_written"] = staging.count
    if archived := source.layout.archived:
        section.notes.append(
            f'To leave archived events out of replays there, set `archived = "{archived}"` under [layout].'
        )
    return section


def _stage_upcast(reader: Reader, staging: Staging, show_values: bool) -> Section:
    project, source, new_keys = reader.project, reader.source, NewKeys()
    loop = Loop(reader, source.partition(EVERYTHING, log_order=True, extra=staging.extra), show_values=show_values)
    encrypter = Encrypter(loop, new_keys) if project.config.keys else None
    further = {name: staging.extra.index(name) for name in source.further_columns if name in staging.extra}
    repeats, context = Repeats(loop, further, False), [make(loop) for make in context_observers(project, source)]
    with progress("Reading", source.count()) as advance:
        stats = loop.run(*context, repeats, StageChanges(staging, encrypter, advance))
    staging.flush()
    section = accounting(project, source, EVERYTHING, stats)
    if stale := left_stale(source, repeats.result(), (SEQUENCE, POSITION) if staging.renumbered else ()):
        section.details["stale"] = stale
    section.findings = Findings.join(stats.findings, missing_evidence(project, source, EVERYTHING, stats))
    if encrypter and not section.findings:
        commit_keys(project, new_keys, encrypter.keyring.new_subjects)
    return section


def _stage_as_stored(reader: Reader, staging: Staging) -> Section:
    source = reader.source
    with progress("Reading", source.count()) as advance:
        for raw in source.rows(source.partition(EVERYTHING, log_order=True, extra=staging.extra)):
            staging.add(raw, [reader.unpack(raw)])
            advance(1)
    staging.flush()
    streams = staging.db.one(sa.select(sa.func.count(staging.table.c.stream_id.distinct())))
    section = Section(counts=STANDARD_COUNTS | {"events_read": staging.count, "streams": streams})
    if not staging.count:
        section.findings.add(NOTHING_CHECKED, f"There are no events in {source.shown}.")
    if left_out := source.count_left_out():
        section.counts["events_left_out"] = left_out
        section.notes.append(LEFT_OUT.format(left_out))
    return section


def _anonymized_copy(
    project: Project, source: Source, destination: str, upcast: bool, stream_ids: bool, pool: PoolOptions
) -> Report:
    """Clean the events into a private file, copy that, and replay both stores."""
    secret, reader, original = read_secret(), Reader(project, source), source.pin()
    with private_folder() as folder, closing(make_anonymizer(reader, secret, stream_ids)) as anonymizer:
        cleaned = StoreRef(f"{folder}/cleaned.db", Layout())
        with Staging(source, cleaned.location, renumber=False, further_columns=False) as staging:
            findings, unreadable = anonymize_into(staging, reader, anonymizer)
        if findings:
            return Report("copy", refused(findings, "Nothing was written."), findings=findings)
        left = {
            "Unreadable payloads, written as {{}}: {:,}.": unreadable,
            LEFT_OUT: source.count_left_out(),
            f"Events left out as known to be bad, by {ACCEPTED_FILE}: {{:,}}.": source.count() - staging.count,
        }
        notes = [note.format(count) for note, count in left.items() if count]
        without = f", without the columns {', '.join(staging.left_out)}" if staging.left_out else ""
        notes.append(f"Only the event table was copied{without}.")
        if not secret:
            notes.append(
                f"The secret was random, and is gone. For the same pseudonyms next time, set {SECRET_VARIABLE}."
            )
        if anonymizer.replaces_stream_ids and not stream_ids:
            notes.append("Stream ids were replaced too, since some of them hold personal data.")
        with cleaned.open() as clean:  # steps run after the cleaning, so none can carry a real value past it
            copied = _copy(project, clean, destination, upcast)
        summary = _summary("Anonymized and copied", copied, destination)
        if copied.findings:
            return Report.of("copy", summary, copied, Section(notes=notes))
        compared = _compared(*compare_with_copy(project, pool, original, cleaned, anonymizer))
    if states := compared.counts.get("states_compared"):
        summary += f" {compared.counts['states_different']:,} of {counted(states, 'state')} differ."
    kept = [list(it) for it in anonymizer.kept()]
    table = Table("Fields that were kept", ["kind", "field", "reason", "values"], kept)
    return Report.of("copy", summary, copied, Section(tables=[table]), compared, Section(notes=notes))


def _compared(counts: Counter[str], fields: Counter[tuple[str, str]], ours: Findings, copys: Findings) -> Section:
    known, rows = {finding.code for finding in ours}, [[*where, count] for where, count in sorted(fields.items())]
    section = Section(counts=dict(counts), findings=Findings.join(it for it in copys if it.code not in known))
    section.tables.append(Table("State fields that differ in the copy", ["projection", "field", "states"], rows))
    section.details["fields_different"] = [dict(zip(("projection", "path", "states"), it, strict=True)) for it in rows]
    if section.findings:
        section.notes.append("Only the copy has these findings. Mark `false` what the code needs and is not personal.")
    if ours:
        section.notes.append(f"The original has {counted(len(ours), 'finding')} of its own: see `wb replay`.")
    return section
