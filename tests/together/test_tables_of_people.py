"""A step or a rule knows some people's values. Nothing that is committed or shown may give those away."""

import shutil

import pytest
from support import closed, event, make_store, wb, write

pytestmark = pytest.mark.slow

MARKED = {"type": "string", "x-personal": True}
PUBLIC_FLAG = {"type": "boolean", "x-personal": False}
MEMBERS = [f"canary{number}@example.org" for number in range(12)]
STEP = """
    from pathlib import Path
    from workbench import upcast

    MEMBERS = set((Path(__file__).parents[1] / "members.txt").read_text().split())

    @upcast("Joined.v1", to="Joined.v2")
    def with_membership(data):
        if data["email"] in MEMBERS:
            return {**data, "is_member": True}
        return {**data, "is_member": False}
"""
RULE = """
    from workbench import Projection

    diets = Projection("diets")

    @diets.on("Asked")
    def asked(state, event):
        diet = event.data["diet"]
        return {"special": diet, "age": int(event.data["age"])} if diet in %r else {"special": None, "age": 0}
"""


def test_what_a_step_reads_from_a_file_is_neither_locked_nor_approved(tmp_path):
    files = {
        "workbench.toml": "store = 'events.db'",
        "schemas/Joined/v1.json": closed(email=MARKED),
        "schemas/Joined/v2.json": closed(email=MARKED, is_member=PUBLIC_FLAG),
        "upcasters/joined.py": STEP,
        "members.txt": "\n".join(MEMBERS),
    }
    write(tmp_path, files)
    addresses = [MEMBERS[3], "other@example.org"]
    make_store(tmp_path / "events.db", [event(f"u{n}", "Joined.v1", {"email": a}) for n, a in enumerate(addresses)])

    review = wb(tmp_path, "review", "--approve", format="text")
    assert wb(tmp_path, "lock").status == 0
    committed = [tmp_path / "workbench.lock", *(tmp_path / "approved").glob("*")]
    assert len(committed) == 2
    assert "canary" not in review.out + "".join(file.read_text(encoding="utf-8") for file in committed)


def test_compare_hides_a_marked_value_that_the_code_names(tmp_path):
    files = {"schemas/Asked/v1.json": closed(diet=MARKED, age=MARKED), "projections/diets.py": RULE % ["vegan"]}
    old = write(tmp_path / "old", files | {"workbench.toml": "store = 'events.db'"})
    new = write(shutil.copytree(old, tmp_path / "new"), {"projections/diets.py": RULE % ["vegan", "kosher"]})
    make_store(new / "events.db", [event("guest-1", "Asked.v1", {"diet": "kosher", "age": "117"})])

    done = wb(new, "compare", "--base", old, "--changes", "changes.csv", format="text")
    shown = done.out.replace(str(old), "") + (new / "changes.csv").read_text(encoding="utf-8")
    assert done.status == 1 and "special" in shown
    assert "kosher" not in shown and "117" not in shown
