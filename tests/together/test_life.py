"""Each team goes through its whole life with `wb`. After each command, the store equals an independent model's."""

import pytest
from support import codes
from together import choices, domain
from together.domain import HISTORY
from together.team import canaries_in

from workbench import FORGOTTEN, WorkbenchError

PAIRWISE = list(choices.covering_all_pairs())
WITH_EVERY_CHOICE = PAIRWISE[:8]  # these also verify against the base, which starts a dozen processes
MORE = [pytest.param(each, marks=pytest.mark.long) for each in choices.drawn(150) if each not in PAIRWISE]


@pytest.mark.slow
@pytest.mark.parametrize("chosen", PAIRWISE + MORE, ids=str)
def test_a_whole_life(team_with, chosen):
    team = team_with(chosen)
    adopt(team)
    change(team)
    migrated = domain.migrated(HISTORY, team.change)
    copy(team, HISTORY, migrated)
    if not team.is_in_place:
        with pytest.raises(WorkbenchError, match=r"wb copy DEST --upcast"):
            team.run("migrate --yes")
        return

    before = team.store.contents()
    migrate(team, migrated)
    repair(team, migrated)
    roll_back(team, migrated)
    assert team.store.contents() == before
    if chosen.personal == "encrypted":
        forget(team)
    elif chosen.personal == "marked":
        overwrite(team)


def test_the_first_teams_have_every_choice():
    taken = {value for chosen in WITH_EVERY_CHOICE for value in enumerate(chosen)}
    assert len(taken) == sum(map(len, choices.VALUES.values()))


def adopt(team):
    assert team.passes("inspect").counts["events_read"] == len(HISTORY)
    team.passes("replay")
    if team.choices.personal == "encrypted":
        team.passes_after_advice("migrate --encrypt --yes")
        team.passes("prune --yes")
        assert not canaries_in(repr(team.store.contents()).encode())
    team.passes("lock")
    team.commit()
    team.holds(HISTORY)


def change(team):
    team.release(is_changed=True)
    is_verified_below = team.choices.read_model != "none" or team.choices.events == "app"
    team.passes("check --examples 5 --no-store" if is_verified_below else "check --examples 5")
    team.passes("review --approve")
    assert team.passes("review").counts["examples"] == 0
    if is_verified_below:
        against_the_base = "--base HEAD --workers 1" if team.choices in WITH_EVERY_CHOICE else ""
        team.passes(f"verify --repeat 1 {against_the_base}")
    assert set(codes(team.run("check-deploy --base HEAD"))) <= {"old-cannot-read"}
    team.passes("lock")
    team.passes(f"explain {team.store.stream_id(0)} --until {'2999-01-01' if team.is_in_place else 999}")
    team.holds(HISTORY)


def copy(team, history, migrated):
    team.passes("copy as-it-is.jsonl")
    assert team.history(team.root / "as-it-is.jsonl") == history
    team.passes("copy upcast.db --upcast")
    assert team.history(team.root / "upcast.db") == migrated
    team.passes("copy anonymous.db --anonymize")
    assert not canaries_in((team.root / "anonymous.db").read_bytes())
    if team.choices.layout != "default":
        team.passes("replay --store upcast.db")


def migrate(team, migrated):
    assert team.passes_after_advice("migrate --dry-run").details["needs_offline"] == team.change.renumbers
    team.holds(HISTORY)
    if team.change.renumbers:
        assert codes(team.run("migrate --yes")) == ["needs-offline"]
    team.passes("migrate --yes --offline" if team.change.renumbers else "migrate --yes")
    team.holds(migrated)
    team.passes("replay")
    assert "Nothing to migrate" in team.passes("migrate --yes").summary


def repair(team, migrated):
    repaired = domain.repaired(migrated)
    for _ in range(2):
        team.passes_after_advice("repair fines --yes")
        team.holds(repaired)
    if team.choices.read_model == "sql":
        assert team.passes("rebuild totals --yes").counts["rows_changed"]
    else:
        team.write_read_model(repaired)
    team.passes("replay")


def roll_back(team, migrated):
    if team.choices.read_model == "sql":
        assert "Rolled back rebuild" in team.passes("rollback --yes").summary
    team.passes("rollback --yes")
    team.holds(migrated)
    team.passes("rollback --yes --offline")
    team.write_read_model(HISTORY)
    team.holds(HISTORY)
    team.passes("history")


def overwrite(team):
    team.passes(f"forget {team.store.stream_id(0)} --overwrite --yes")
    team.holds(domain.overwritten(HISTORY, {0}))


def forget(team):
    team.passes(f"forget {team.store.stream_id(0)} --yes")
    for fact in team.history():
        for field in fact.data.keys() & domain.PERSONAL_FIELDS:
            assert (fact.data[field] is FORGOTTEN) == (fact.account == 0)
    team.passes("migrate --yes --offline")
    team.passes("replay")
