"""What the preflight has found, as a section of a report."""

from workbench.migration.preflight.catalog import counter_of
from workbench.migration.preflight.checks import Preflight
from workbench.migration.preflight.obstacles import NeedsSql, Obstacle, lines_to_paste
from workbench.results.report import Section, Table, Verdict
from workbench.stores.source import Source


def preflight_section(store: Source, found: Preflight) -> Section:
    """Report the refusals with one block to paste for all, and count what moves with the events."""
    section = Section(verdict=Verdict(*found.caveats), counts=dict(found.counts))
    obstacles = list({fault.message: fault for fault in found.faults if isinstance(fault, Obstacle)}.values())
    lines = lines_to_paste(store.layout, obstacles)
    statements = list(dict.fromkeys(fault.sql for fault in found.faults if isinstance(fault, NeedsSql)))

    for fault in {fault.message: fault for fault in found.faults}.values():
        message = fault.message
        if isinstance(fault, Obstacle) and len(obstacles) == 1:
            message += f" {fault.condition}, put `{lines[0]}` under [layout]."
        elif isinstance(fault, Obstacle):
            message += f" {fault.condition}, keep it in `{fault.key}` below."
        section.findings.add(fault.code, message)

    if lines:
        section.details["paste"] = "\n".join(lines)
    if len(obstacles) > 1:
        section.warnings.append(_block("Put this under [layout], in the place of any lines with these keys:", lines))
    if statements:
        section.details["sql"] = [each for sql in statements for each in sql.split("//\n")]
        script = ["DELIMITER //", *(f"{statement}//" for statement in section.details["sql"]), "DELIMITER ;"]
        section.warnings.append(_block("Run this as the table's owner. The trigger then fires for all but wb:", script))
    if not found.faults and (moved := [f"{n:,} {name.replace('_', ' ')}" for name, n in found.counts.items()]):
        section.notes.append(f"Along with the events: {', '.join(moved)}.")
    return section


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
