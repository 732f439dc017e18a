"""`wb copy`: a store's events into a new store of the default layout, as they are, upcast or anonymized."""

import dataclasses
from functools import partial
from pathlib import Path
from typing import NamedTuple

from workbench.commands.accounting import LEFT_OUT, STANDARD_COUNTS, refused
from workbench.commands.anonymized import stage_anonymized
from workbench.commands.gates import Asked, judge
from workbench.errors import WorkbenchError, without_passwords
from workbench.events import Row
from workbench.files.private import private_folder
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
from workbench.project import Project
from workbench.replay.evidence import NOTHING_CHECKED
from workbench.replay.reader import Reader
from workbench.results.findings import counted, refuse
from workbench.results.report import Report, Section, Verdict, joined
from workbench.stores.destination import Transfer, Types, is_same_store, require_vacant, will_sort_keys
from workbench.stores.scratch import require_disk
from workbench.stores.source import EVERYTHING, Source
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
    _require_sound_options(project, upcast, anonymize, stream_ids)
    require_vacant(destination)
    if is_same_store(destination, project.config.required_store()):
        raise WorkbenchError("The destination is the store itself. Name a new one.")

    with once_writers_have_ended(project, _WAIT_SECONDS) as (source, still_open):
        if source.layout.encrypted:
            raise WorkbenchError("This store is encrypted, and a copy in the default layout would be in the clear.")
        require_disk(source.db.size(source.layout.table) * (2 if anonymize else 1))
        order = _Order(destination, upcast, show_values and not anonymize, pool, repairs_to_hand_on(source))
        section = _anonymized_copy(project, source, order, stream_ids) if anonymize else _copy(project, source, order)
    return Report.of("copy", _verdict(section, destination, anonymize, still_open), section)


def _require_sound_options(project: Project, upcast: bool, anonymize: bool, stream_ids: bool) -> None:
    if stream_ids and not anonymize:
        raise WorkbenchError("--stream-ids needs --anonymize. Nothing was copied.")
    if upcast or anonymize:
        project.import_guarded()
        refuse(project.faults())
    if upcast and anonymize and project.chain.looked_up:
        raise WorkbenchError(
            "The steps would add real reference data to the anonymized events. Nothing was copied. "
            "Copy with --upcast first, and then name that copy as --store of `wb copy --anonymize`."
        )


def _verdict(section: Section, destination: str, anonymize: bool, still_open: int) -> Verdict:
    if "events_written" not in section.counts:
        return Verdict(refused(section.findings, "Nothing was written."), section.verdict)
    done = "Anonymized and copied" if anonymize else "Copied"
    events = counted(section.counts["events_written"], "event")
    verdict = Verdict(f"{done} {events} to {without_passwords(destination)}, and read them back.", section.verdict)
    if still_open:
        transactions = counted(still_open, "open transaction")
        verdict.add(f"It lacks whatever {transactions} may yet commit, even before its last event.")
    return verdict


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
            upcast = _upcast(project, staging.as_store(), staging.types, order)
            section = joined(section, upcast, Section(counts={"events_left_out": section.counts["events_left_out"]}))
        if section.findings:
            return section
        section.counts["events_written"] = _transfer(reader, staging, order)
    if archived := source.layout.archived:
        note = f'To leave archived events out of replays there, set `archived = "{archived}"` under [layout].'
        section.notes.append(note)
    return section


def _stage(reader: Reader, staging: Staging) -> Section:
    source = reader.source
    section = Section(findings=staging.fill(reader))
    left_out = source.count_left_out()
    section.counts = _counts(staging, left_out)
    if not staging.count:
        section.findings.add(NOTHING_CHECKED, f"There are no events in {source.shown}.")
    if left_out:
        section.notes.append(LEFT_OUT.format(left_out))
    return section


def _counts(staging: Staging, left_out: int) -> dict[str, int]:
    streams = staging.db.one(sa.select(sa.func.count(staging.table.c.stream_id.distinct())))
    return STANDARD_COUNTS | {"events_read": staging.count, "streams": streams, "events_left_out": left_out}


def _transfer(reader: Reader, staging: Staging, order: _Order) -> int:
    """Write the staged events to the destination, and return their number."""
    count = staging.db.count(staging.table)
    with progress("Copying", count) as advance:
        complete = partial(hand_on, order.repairs)
        Transfer(staging.db, staging.types, advance, partial(_decrypted, reader), complete).to(order.destination)
    return count


def _upcast(project: Project, staged: Source, types: Types, order: _Order) -> Section:
    """Migrate the staged events, as `wb migrate` would a store."""
    rewrite = Upcasting(
        streams=EVERYTHING,
        into_new_store=True,
        new_store_sorts_keys=will_sort_keys(order.destination, types),
        show_values=order.show_values,
    )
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
    reader = Reader(project, source)
    with private_folder() as folder, Staging(source, f"{folder}/staged.db", further_columns=False) as staging:
        with order.pool.local.start(project, seed=1) as workers:
            anonymized, staged = stage_anonymized(reader, staging, workers, stream_ids)
        if staged is None:
            return anonymized
        section = Section(counts=_counts(staging, left_out=0))
        if order.upcast:  # steps run after the cleaning, so none can carry a real value past it
            section = joined(section, _upcast(project, staged, staging.types, order))
        if section.findings:
            return joined(section, Section(notes=anonymized.notes))
        section.counts["events_written"] = _transfer(reader, staging, order)
    return joined(section, anonymized)
