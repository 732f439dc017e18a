"""Retention by purpose: an invoice's address stays while a marketing profile goes."""

import pytest
from support import closed, codes, event, passed, sql

from workbench import FORGOTTEN, Event, WorkbenchError

GONE = "$wb:forgotten"
CUSTOMER = {"profile": {"email": "ann@example.com", "address": "12 Mill Lane"}, "name": "Annika Quist"}


def text(mark):
    return {"type": "string", "x-personal": mark}


def shop(folder, purposes=True):
    marketing, invoice = ({"purpose": it} if purposes else True for it in ("marketing", "invoice"))
    profile = closed(email="string", address=text(invoice)) | {"x-personal": marketing}
    view = 'from workbench import Projection\nseen = Projection("seen")\nseen.on("Joined")(lambda state, it: it.data)'
    files = {"schemas/Joined/v1.json": closed(profile=profile, name=text(True)), "projections/seen.py": view}
    return folder.write({"workbench.toml": 'store = "events.db"\nkeys = "keys.db"', **files})


def test_one_purpose_goes_and_the_others_stay(folder):
    shop(folder).fill([event("ann", "Joined.v1", CUSTOMER)]).encrypt()
    assert passed(folder.forget("ann", purpose="marketing")).counts["keys_destroyed"] == 1
    assert folder.states_by_key()["ann"] == {**CUSTOMER, "profile": {"email": GONE, "address": "12 Mill Lane"}}
    with pytest.raises(WorkbenchError, match="Did you mean 'invoice'"):
        folder.forget("ann", purpose="invoices")
    assert passed(folder.forget("ann")).counts["keys_destroyed"] == 2
    assert folder.states_by_key()["ann"] == {"profile": {"email": GONE, "address": GONE}, "name": GONE}


def test_values_and_a_key_store_from_before_purposes_are_encrypted_again_first(folder):
    shop(folder, purposes=False).fill([event("ann", "Joined.v1", CUSTOMER)]).encrypt()
    sql(folder.keys, "ALTER TABLE wb_keys DROP COLUMN purpose")  # as format 1 has it
    assert shop(folder).states_by_key()["ann"] == CUSTOMER
    assert codes(folder.forget("ann", purpose="marketing")) == ["other-purpose"]
    with pytest.raises(WorkbenchError, match="general"):
        folder.vault().forget("ann", "marketing")
    passed(folder.encrypt().forget("ann", purpose="marketing"))
    assert folder.states_by_key()["ann"]["profile"] == {"email": GONE, "address": "12 Mill Lane"}


@pytest.mark.parametrize("purpose", ["marketing", "invoice"])
def test_a_step_that_moves_a_value_to_another_purpose_must_be_migrated_first(folder, purpose):
    shop(folder).write({"schemas/Seen/v1.json": closed(at=text({"purpose": "invoice"}))})
    folder.fill([event("ann", "Seen.v1", {"at": "12 Mill Lane"})]).encrypt()
    step = 'from workbench import rename\nstep = rename("Seen.v1", to="Seen.v2")'
    folder.write({"schemas/Seen/v2.json": closed(at=text({"purpose": "marketing"})), "upcasters/seen.py": step})
    assert codes(folder.forget("ann", purpose=purpose)) == ["other-purpose"]


def test_the_application_forgets(folder):
    vault = shop(folder).vault(create=True)
    stored = vault.encrypt(Event("ann", "Joined", CUSTOMER, 1))
    [(secret,)] = sql(folder.keys, "SELECT secret FROM wb_keys WHERE purpose = 'invoice'")
    assert len(vault.forget("ann", purpose="invoice")) == 1
    (read,) = vault.decrypt([stored])
    assert read.data["profile"]["address"] is FORGOTTEN and read.data["profile"]["email"] == "ann@example.com"
    assert secret not in folder.bytes("keys.db*")
    assert (len(vault.forget("ann")), vault.forget("nobody")) == (2, [])
