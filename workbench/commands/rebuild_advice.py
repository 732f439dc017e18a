"""What other commands say when a SQL read model is to be rebuilt."""

import shlex

from workbench.erasure.subject_values import PLAINTEXT_IN_ORIGINALS
from workbench.errors import without_passwords
from workbench.migration.rehearsal import Rehearsal
from workbench.project import Project
from workbench.rebuilding.records import histories_elsewhere, is_usual_store, other_database
from workbench.replay.differences import ORACLE_CODES
from workbench.results.findings import Findings
from workbench.results.report import Section
from workbench.stores.opening import is_log_file


def due_after_repair(rehearsal: Rehearsal) -> Section:
    """Name the read models whose rows a repair changes, or may change."""
    names = []
    for name in _sql_projections(rehearsal.project):
        if rehearsal.set_aside or any(pair.left != pair.right for pair in rehearsal.states.pairs(name)):
            names.append(name)
    return _advice(rehearsal.project, names, "After this repair, a rebuild of {} is due:")


def due_after_forgetting(project: Project) -> Section:
    """Any read model may hold what was made from the values, in a form that no search finds."""
    heading = "The tables of {} may still hold what was made from their values, so a rebuild is due:"
    return _advice(project, _sql_projections(project), heading)


def offered_for_stale(project: Project, findings: Findings) -> Section:
    """Offer a rebuild of the read models in which production differs from the replay."""
    places = {(finding.file, finding.line) for finding in findings if finding.code in ORACLE_CODES}
    names = []
    for projection in project.projections:
        oracle = project.config.oracles.get(projection.name)
        if oracle and oracle.tables and (projection.place.shown_file, projection.place.line) in places:
            names.append(projection.name)
    return _advice(project, names, "If the replay is right, and {} is stale from an earlier repair, rebuild it first:")


def saved_elsewhere(project: Project) -> Findings:
    """`wb forget` searches only the events' database, so rows that a rebuild has saved in another must go first."""
    findings = Findings()
    with histories_elsewhere(project.config) as histories:
        for history in histories:
            if history.keeps_rebuilt_rows():
                message = f"A rebuild has saved rows in {history.db.shown}, which may hold personal values."
                findings.add(PLAINTEXT_IN_ORIGINALS, message)
    return findings


def _sql_projections(project: Project) -> list[str]:
    return [projection.name for projection in project.projections if projection.table_names]


def _advice(project: Project, names: list[str], heading: str) -> Section:
    commands = {name: command for name in names if (command := _command(project, name))}
    if not commands:
        return Section()
    # A line that begins with spaces is never wrapped.
    lines = [heading.format(", ".join(commands)), *(f"  {command}" for command in commands.values())]
    if any("--offline" in command for command in commands.values()):
        lines.append("Before --offline, let the projector catch up and stop all writers.")
    return Section(warnings=["\n".join(lines)], details={"rebuild": list(commands.values())})


def _command(project: Project, name: str) -> str:
    """Return the command, or nothing if the read model does not follow this store."""
    config = project.config
    is_elsewhere = other_database(config, name) is not None
    if is_log_file(config.required_store()) or (is_elsewhere and not is_usual_store(config)):
        return ""
    words = ["wb", "rebuild", name]
    if is_elsewhere and config.oracles[name].checkpoint is None:
        words.append("--offline")
    if config.store != config.usual_store:
        words += ["--store", without_passwords(config.required_store())]
    return shlex.join(words)
