"""Keeping personal stream ids and keys out of what a command writes. Only the whole store can say which those are."""

import re
from collections.abc import Collection
from functools import partial
from typing import Any

from msgspec.structs import replace

from workbench.errors import WorkbenchError
from workbench.json_values.paths import walk
from workbench.project import Project
from workbench.results.findings import Findings
from workbench.results.report import Report

_STREAM_KEYS = {"stream_id", "stream", "streams", "last_stream", "streams_different", "streams_renumbered", "stale"}
_ID_KEYS = _STREAM_KEYS | {"key", "subject"}


def personal_among(
    project: Project, names: Collection[str], workers: int | None = None, search: bool = True
) -> set[str]:
    """Return those ids or keys that hold a personal value of any event. If the store cannot be read, return all."""
    from workbench.privacy.marks import marks_of
    from workbench.privacy.naming import personal_names
    from workbench.replay.personal_ids import PersonalIds
    from workbench.replay.route import scan
    from workbench.workers.options import PoolOptions

    found = set(personal_names(names, ()))
    observer = partial(PersonalIds, names=frozenset(names))
    if len(found) == len(names) or not search or not marks_of(project).any_personal:
        return found
    try:
        with project.open_store() as source:
            results = scan(project, source, PoolOptions(workers), observer, "Looking for personal ids", exact=False)
            return found.union(*(result.of(PersonalIds) for result in results))
    except WorkbenchError:
        return set(names)


def safe_to_show(project: Project, ids: list[str]) -> list[str]:
    """Return some ids, with an alias in the place of each personal id."""
    from workbench.privacy.aliases import StoreKey

    personal = personal_among(project, ids)
    if not personal:
        return ids
    key = StoreKey.of_project(project)
    return [key.alias(name) if name in personal else name for name in ids]


def without_personal_ids(project: Project, report: Report, workers: int | None = None) -> Report:
    """Return a report with an alias in the place of each personal stream id."""
    ids = ids_in(report)
    # After `wb forget`, the store no longer has the values that the subject's id may be made from.
    search = "receipt" not in report.details
    return with_aliases(project, report, personal_among(project, ids, workers, search)) if ids else report


def ids_in(report: Report) -> set[str]:
    """Return the stream ids and the keys that a report shows."""
    tables = [[dict(zip(table.columns, row, strict=False)) for row in table.rows] for table in report.tables]
    details = {name: value for name, value in report.details.items() if name != "proposed_layout"}  # it names columns
    found = walk([[finding.examples for finding in report.findings], details, tables])
    named = [(path, text) for path, text in found if isinstance(text, str) and not _ID_KEYS.isdisjoint(path[-2:])]
    parts_of_keys = {part for path, text in named if path[-1] == "key" for part in text.split("/")}
    return ({text for _, text in named} | parts_of_keys) - {""}


def with_aliases(project: Project, report: Report, personal: Collection[str]) -> Report:
    """Return a report with an alias in the place of each of these ids."""
    if not personal:
        return report
    from workbench.privacy.aliases import StoreKey

    key = StoreKey.of_project(project)
    aliases = {name: key.alias(name) for name in personal}
    longest_first = sorted(aliases, key=len, reverse=True)
    pattern = re.compile(rf"(?<![^\W_])({'|'.join(map(re.escape, longest_first))})(?![^\W_])")

    def hide(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: hide(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(hide, value))
        return pattern.sub(lambda match: aliases[match[0]], value) if isinstance(value, str) else value

    return replace(
        report,
        summary=hide(report.summary),
        findings=Findings.join(replace(finding, examples=hide(finding.examples)) for finding in report.findings),
        tables=[replace(table, rows=hide(table.rows)) for table in report.tables],
        notes=hide(report.notes),
        details=hide(report.details),
    )
