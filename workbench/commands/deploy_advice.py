"""In which order to deploy, and how to go back. The settings that are offered here have been tried."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from workbench.checks.deploy.going_down import WayDown
from workbench.checks.deploy.release import Restraint
from workbench.config import Config
from workbench.upcasting.not_yet_written import Unwritten

Ways = dict[str, WayDown | None]  # for each kind that the old release cannot read


class Paste(NamedTuple):
    """Settings to paste. Each takes the place of the one that is there, and is empty if that can stay."""

    writes: str
    not_yet_written: str


def settings_to_paste(config: Config, now: Restraint, wanted: Restraint) -> Paste:
    """Write the settings that differ, as TOML."""
    writes = ""
    if set(wanted.writes) != set(now.writes):
        writes = f"writes = {_value(wanted.writes)}"
    table = ""
    if wanted.unwritten != now.unwritten:
        header = "[tool.workbench.not_yet_written]" if _is_pyproject(config) else "[not_yet_written]"
        table = "\n".join([header, *_lines(wanted.unwritten)])
    return Paste(writes, table)


def _is_pyproject(config: Config) -> bool:
    return config.file is not None and config.file.name == "pyproject.toml"


def _lines(entries: Sequence[Unwritten]) -> list[str]:
    types = dict.fromkeys(entry.type for entry in entries)
    return [f"{_key(type)} = {_entry([entry for entry in entries if entry.type == type])}" for type in types]


def _entry(entries: list[Unwritten]) -> str:
    fields = []
    members: dict[str, list[Any]] = {}
    for entry in entries:
        if entry.field is None:
            return "true"
        if entry.member is None:
            fields.append(entry.field)
        else:
            members.setdefault(entry.field, []).append(entry.member)
    parts = []
    if fields:
        parts.append(f"fields = {_value(fields)}")
    if members:
        listed = ", ".join(f"{_key(field)} = {_value(values)}" for field, values in members.items())
        parts.append(f"members = {{ {listed} }}")
    return f"{{ {', '.join(parts)} }}"


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _value(name)


def _value(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def readers_first(config: Config, paste: Paste) -> str:
    """Return the order to deploy in, with the settings for the first deploy. An indented line is never wrapped."""
    file = config.file.name if config.file else "workbench.toml"
    lines = [
        "Order: readers first. Deploy with these settings, and pass all that you write through `project.downcast`. "
        "Once this release runs everywhere, deploy it again without them."
    ]
    if paste.writes:
        where = "Under [tool.workbench] in" if _is_pyproject(config) else "At the top of"
        instead = ", in the place of the `writes` that is there" if config.writes else ""
        lines += [f"{where} {file}{instead}:", f"  {paste.writes}"]
    if paste.not_yet_written:
        instead = ", in the place of the table that is there" if config.not_yet_written else ""
        lines.append(f"At the end of {file}{instead}:")
        lines += [f"  {line}" for line in paste.not_yet_written.splitlines()]
    return "\n".join(lines)


def without_settings(base: str, ways: Ways) -> str:
    """Return the order to deploy in, where no setting can hold the new events back."""
    blocked = [way for way in ways.values() if way and way.obstacle]
    if not blocked:
        return (
            f"Order: readers first. Deploy this release everywhere before it writes what {base} cannot read, "
            f"or stop {base} first. No setting can hold back this change."
        )
    obstacles = " ".join(dict.fromkeys(way.obstacle for way in blocked))
    order = f"Order: stop {base} everywhere, and then start this release. {obstacles}"
    if all(way.can_be_mended for way in blocked):
        return f"{order} For a rolling deploy, give the step a `down` that undoes it, and check again."
    return f"{order} For a rolling deploy, your own code must write only what {base} writes until {base} is gone."


def going_back(base: str, ways: Ways) -> str:
    """Say what it takes to go back, once the new events are stored."""
    unsafe = f"Going back is not safe once the events that {base} cannot read are stored"
    open_ways = [way for way in ways.values() if way and not way.obstacle]
    if len(open_ways) < len(ways):
        return f"{unsafe}."
    for way in open_ways:
        if way.loss:
            return f"{unsafe}. {way.loss} `downcast` raises for such an event, and it cannot be migrated down."
    options = " ".join(f"--down {older}" for older in sorted({way.older for way in open_ways}))
    return f"{unsafe}, until you have run `wb migrate {options}` from this release."
