"""Finding the settings with which the old release can read all that the new one writes. Each answer has been tried."""

from collections.abc import Iterable, Iterator

from workbench.checks.deploy.going_down import WayDown
from workbench.checks.deploy.pair import Releases
from workbench.checks.deploy.release import Release, Restraint
from workbench.events import Kind, family_of
from workbench.upcasting.not_yet_written import Unwritten, same_member


def working_restraint(releases: Releases, ways: dict[str, WayDown | None]) -> Restraint | None:
    """Return settings that work, or None. `ways` has each kind that the old release cannot read."""
    if any(way and way.obstacle for way in ways.values()):
        return None
    restraint = _with_older_kinds(releases.new.restraint, ways)
    while new := releases.new_with(restraint):
        unread = releases.problems_in_old(new).unread
        if not unread:
            return _without_needless(releases, new)
        more = [entry for name in unread for entry in _news_in(releases, new, name)]
        if set(more) <= set(restraint.unwritten):
            return None
        restraint = restraint._replace(unwritten=tuple(dict.fromkeys([*restraint.unwritten, *more])))
    return None


def _with_older_kinds(restraint: Restraint, ways: dict[str, WayDown | None]) -> Restraint:
    kept = [name for name in restraint.writes if not ways.get(name)]
    older = [way.older for way in ways.values() if way]
    return restraint._replace(writes=tuple(sorted({*kept, *older})))


def _news_in(releases: Releases, new: Release, name: str) -> Iterator[Unwritten]:
    """Yield what the old release does not yet write of a kind."""
    kind = Kind.parse(name)
    if not releases.old.writes_type(kind.type):
        yield Unwritten(kind.type)
        return
    for field in releases.added(new, name):
        yield Unwritten(kind.type, field)
    for field, known in releases.old.fields.get(kind, {}).items():
        for member in _new_members(new.fields[kind].get(field, ()), known):
            yield Unwritten(kind.type, field, member)


def _new_members(members: Iterable[object], known: list[object]) -> list[object]:
    """List the members that are not `known`. Only texts and numbers count, since TOML must name them."""
    plain = [member for member in members if isinstance(member, str | int | float)]
    return [member for member in plain if not any(same_member(member, old) for old in known)]


def _without_needless(releases: Releases, new: Release) -> Restraint:
    """Stop holding back each new field or member that the old release reads without a problem."""
    restraint = new.restraint
    for entry in new.restraint.unwritten:
        if entry.field is None or entry in releases.new.restraint.unwritten:
            continue
        fewer = restraint._replace(unwritten=tuple(other for other in restraint.unwritten if other != entry))
        kinds = {kind for kind in new.fields if kind.family == family_of(entry.type)}
        tried = releases.new_with(fewer, only=kinds)
        if tried and not releases.problems_in_old(tried).unread:
            restraint = fewer
    return restraint
