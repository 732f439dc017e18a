"""`wb copy`: a store's events into a new store of the default layout, as they are, upcast or anonymized."""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from workbench.commands.accounting import LEFT_OUT, STANDARD_COUNTS, refused
from workbench.commands.gates import Asked, judge
from workbench.config import ACCEPTED_FILE
from workbench.erasure.anonymize import SECRET_VARIABLE, anonymize_into, compare_with_copy, make_anonymizer, read_secret
from workbench.errors import WorkbenchError, without_passwords
from workbench.events import Row
from workbench.findings import Findings, counted, refuse
from workbench.migration.applying import ReadBackDiffers, apply_and_read_back
from workbench.migration.arrivals import once_writers_have_ended
from workbench.migration.history import Record
from workbench.migration.on_copy import strategy_on_copy
from workbench.migration.preflight.checks import perhaps_stale, stale_places
from workbench.migration.rehearsal import rehearse
from workbench.migration.repair.once import hand_on, repairs_to_hand_on
from workbench.migration.staging import Staging
from workbench.migration.upcasting import Upcasting
from workbench.privacy.ciphertext import may_hold_ciphertext
from workbench.private import private_folder
from workbench.project import Project
from workbench.reader import Reader
from workbench.replay.evidence import NOTHING_CHECKED
from workbench.report import Report, Section, Table, Verdict, joined
from workbench.stores.destination import Transfer, is_same_store, require_vacant
from workbench.stores.layout import Layout
from workbench.stores.scratch import require_disk
from workbench.stores.source import EVERYTHING, Source, StoreRef
from workbench.stores.sql import sa
from workbench.stores.sql.dialects.locations import locate
from workbench.workers.options import DEFAULT_POOL, PoolOptions
from workbench.workers.progress import progress

_WAIT_SECONDS = 5
_RANDOM_SECRET = f"The secret was random, and is gone. For the same pseudonyms next time, set {SECRET_VARIABLE}."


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

    with once_writers_have_ended(project, _WAIT_SECONDS) as (source, still_open):
        if source.layout.encrypted:
            raise WorkbenchError("This store is encrypted, and a copy in the default layout would be in the clear.")
        require_disk(source.db.size(source.layout.table) * (2 if anonymize else 1))
        order = _Order(destination, upcast, show_values and not anonymize, pool, repairs_to_hand_on(source))
        section = _anonymized_copy(project, source, order, stream_ids) if anonymize else _copy(project, source, order)

    if "events_written" not in section.counts:
        return Report.of("copy", refused(section.findings, "Nothing was written."), section)
    done = "Anonymized and copied" if anonymize else "Copied"
    events = counted(section.counts["events_written"], "event")
    verdict = Verdict(f"{done} {events} to {without_passwords(destination)}, and read them back.", section.verdict)
    if still_open:
        transactions = counted(still_open, "open transaction")
        verdict.add(f"It lacks whatever {transactions} may yet commit, even before its last event.")
    return Report.of("copy", verdict, section)


class _Order(NamedTuple):
    """What to make of the events that have been read."""

    destination: str
    upcast: bool
    show_values: bool
    pool: PoolOptions
    repairs: list[Record]  # that have run on the store


def _copy(project: Project, source: Source, order: _Order) -> Section:
    # Archived events travel with the column that says so.
    reader = Reader(project, source.with_layout(dataclasses.replace(source.layout, archived=None)))
    with private_folder() as folder, Staging(reader.source, f"{folder}/staged.db") as staging:
        section = _stage(reader, staging)
        if order.upcast and not section.findings:
            upcast = _upcast(project, staging, order)
            section = joined(section, upcast, Section(counts={"events_left_out": section.counts["events_left_out"]}))
        if section.findings:
            return section
        count = staging.db.count(staging.table)
        with progress("Copying", count) as advance:
            complete = partial(hand_on, order.repairs)
            Transfer(staging.db, staging.types, advance, partial(_decrypted, reader), complete).to(order.destination)
    section.counts["events_written"] = count
    if archived := source.layout.archived:
        note = f'To leave archived events out of replays there, set `archived = "{archived}"` under [layout].'
        section.notes.append(note)
    return section


def _stage(reader: Reader, staging: Staging) -> Section:
    source = reader.source
    section = Section(findings=staging.fill(reader))
    streams = staging.db.one(sa.select(sa.func.count(staging.table.c.stream_id.distinct())))
    left_out = source.count_left_out()
    section.counts = STANDARD_COUNTS | {"events_read": staging.count, "streams": streams, "events_left_out": left_out}
    if not staging.count:
        section.findings.add(NOTHING_CHECKED, f"There are no events in {source.shown}.")
    if left_out:
        section.notes.append(LEFT_OUT.format(left_out))
    return section


def _upcast(project: Project, staging: Staging, order: _Order) -> Section:
    """Migrate the staged events, as `wb migrate` would a store."""
    staged = staging.as_store()
    rewrite = Upcasting(streams=EVERYTHING, into_new_store=True, show_values=order.show_values)
    with rehearse(project, staged.as_of_now(), rewrite, order.pool.local) as rehearsal:
        section = judge(rehearsal, Asked())
        if section.findings or not rehearsal.plan.rows:
            return section
        stale = stale_places(rehearsal)
        try:
            apply_and_read_back(strategy_on_copy(staged, rehearsal.plan.renumbers), rehearsal, {"steps": []})
        except ReadBackDiffers as error:
            section.findings = error.args[0]

    # The original is still there, so nothing that relies on these is harmed.
    if named := ", ".join(f"{name} ({what})" for name, what in stale.surely.items()):
        section.details["stale"] = stale.surely
        section.verdict.add(f"These were copied as they are, and no longer fit their events: {named}.")
    section.verdict.add(perhaps_stale(stale))
    return section


def _decrypted(reader: Reader, row: Row) -> Row:
    is_encrypted = may_hold_ciphertext(row.data) or may_hold_ciphertext(row.metadata)
    return reader.decrypt(row) if reader.project.config.keys and is_encrypted else row


def _anonymized_copy(project: Project, source: Source, order: _Order, stream_ids: bool) -> Section:
    """Clean the events into a private file, copy that, and replay both stores."""
    secret = read_secret()
    reader = Reader(project, source)
    with ExitStack() as stack:
        cleaned = StoreRef(f"{stack.enter_context(private_folder())}/cleaned.db", Layout())
        with source.db.snapshot(), Staging(source, cleaned.location, further_columns=False) as staging:
            original = source.pin()
            anonymizer = stack.enter_context(closing(make_anonymizer(reader, secret, stream_ids)))
            findings, unreadable = anonymize_into(staging, reader, anonymizer)
        if findings:
            return Section(findings=findings)

        notes = list(_what_was_left_out(source, staging, unreadable))
        if not secret:
            notes.append(_RANDOM_SECRET)
        if anonymizer.replaces_stream_ids and not stream_ids:
            notes.append("Stream ids were replaced too, since some of them hold personal data.")
        with cleaned.open() as clean:  # steps run after the cleaning, so none can carry a real value past it
            copied = _copy(project, clean, order)
        if copied.findings:
            return joined(copied, Section(notes=notes))
        compared = _compared(*compare_with_copy(project, order.pool, original, cleaned, anonymizer))

    kept = Table("Fields that were kept", ["kind", "field", "reason", "values"], list(map(list, anonymizer.kept())))
    return joined(copied, Section(tables=[kept]), compared, Section(notes=notes))


def _what_was_left_out(source: Source, staging: Staging, unreadable: int) -> Iterator[str]:
    if unreadable:
        yield f"Unreadable payloads, written as {{}}: {unreadable:,}."
    if left_out := source.count_left_out():
        yield LEFT_OUT.format(left_out)
    if accepted := source.count() - staging.count:
        yield f"Events left out as known to be bad, by {ACCEPTED_FILE}: {accepted:,}."
    without = f", without the columns {', '.join(staging.left_out)}" if staging.left_out else ""
    yield f"Only the event table was copied{without}."


def _compared(counts: Counter[str], fields: Counter[tuple[str, str]], ours: Findings, copys: Findings) -> Section:
    known, rows = {finding.code for finding in ours}, [[*where, count] for where, count in sorted(fields.items())]
    section = Section(counts=dict(counts), findings=Findings.join(it for it in copys if it.code not in known))
    section.tables.append(Table("State fields that differ in the copy", ["projection", "field", "states"], rows))
    section.details["fields_different"] = [dict(zip(("projection", "path", "states"), it, strict=True)) for it in rows]
    if states := counts["states_compared"]:
        section.verdict.add(f"{counts['states_different']:,} of {counted(states, 'state')} differ.")
    if section.findings:
        section.notes.append("Only the copy has these findings. Mark `false` what the code needs and is not personal.")
    if ours:
        section.notes.append(f"The original has {counted(len(ours), 'finding')} of its own: see `wb replay`.")
    return section
