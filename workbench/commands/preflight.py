"""What the preflight has found, as a section of a report."""

from workbench.migration.preflight.catalog import counter_of
from workbench.migration.preflight.checks import Preflight
from workbench.migration.preflight.obstacles import NeedsSql, Obstacle, lines_to_paste
from workbench.results.findings import Fault
from workbench.results.report import Section, Table, Verdict
from workbench.stores.source import Source


def preflight_section(store: Source, found: Preflight) -> Section:
    """Report the refusals with one block to paste for all, and count what moves with the events."""
    section = Section(verdict=Verdict(*found.caveats), counts=dict(found.counts))
    obstacles = list({fault.message: fault for fault in found.faults if isinstance(fault, Obstacle)}.values())
    lines = lines_to_paste(store.layout, obstacles)
    for fault in {fault.message: fault for fault in found.faults}.values():
        section.findings.add(fault.code, _with_answer(fault, obstacles, lines))

    if lines:
        section.details["paste"] = "\n".join(lines)
    if len(obstacles) > 1:
        section.warnings.append(_block("Put this under [layout], in the place of any lines with these keys:", lines))
    _add_sql(section, found.faults)
    if found.counts and not found.faults:
        moved = ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in found.counts.items())
        section.notes.append(f"Along with the events: {moved}.")
    return section


def _with_answer(fault: Fault, obstacles: list[Obstacle], lines: list[str]) -> str:
    """Return a refusal's message, with the line of [layout] that answers it, if there is one."""
    if not isinstance(fault, Obstacle):
        return fault.message
    if len(obstacles) == 1:
        return f"{fault.message} {fault.condition}, put `{lines[0]}` under [layout]."
    return f"{fault.message} {fault.condition}, keep it in `{fault.key}` below."


def _add_sql(section: Section, faults: list[Fault]) -> None:
    """Add one script for all the refusals that are answered in the database."""
    scripts = dict.fromkeys(fault.sql for fault in faults if isinstance(fault, NeedsSql))
    if not scripts:
        return
    statements = [statement for sql in scripts for statement in sql.split("//\n")]
    section.details["sql"] = statements
    script = ["DELIMITER //", *(f"{statement}//" for statement in statements), "DELIMITER ;"]
    section.warnings.append(_block("Run this as the table's owner. The trigger then fires for all but wb:", script))


def _block(heading: str, lines: list[str]) -> str:
    """A line that begins with spaces is never wrapped."""
    return "\n".join([heading, *(f"  {part}" for line in lines for part in line.splitlines())])


def listing(store: Source) -> Table:
    """List what hangs on the event table."""
    db = store.db
    layout = store.layout
    found = {
        db.relation(layout.table).kind: [layout.table],
        "positions from": list(filter(None, [counter_of(store)])),
        "further columns": store.further_columns,
        "generated columns": [name for name, column in store.columns.items() if column.generated],
        "triggers and rules": [trigger.name for trigger in db.triggers(layout.table)],
        "foreign keys to": [name for name, _ in db.references(layout.table)],
        "foreign keys from": [key.table for key in db.referrers(layout.table)],
        "publications": [publication.name for publication in db.publications(layout.table)],
    }
    for role, pointer in layout.pointers:
        found.setdefault(role, []).append(pointer.table)
    found["suspended on your word"] = list(layout.suspend)
    found["ignored on your word"] = list(layout.ignore)
    rows = [[what, ", ".join(dict.fromkeys(names))] for what, names in found.items() if names]
    return Table("Preflight", ["what", "found"], rows, is_detail=True)
