"""`wb check-deploy`, between two folders."""

import pytest
from support import closed, wb, write

pytestmark = pytest.mark.slow

TOTALS = """
    from workbench import Projection
    totals = Projection("totals", lambda: 0)
    totals.on("Paid")(lambda state, event: state + %s)
"""
OLD = {
    "workbench.toml": "",
    "schemas/Paid/v1.json": closed(cents="integer"),
    "projections/totals.py": TOTALS % 'event.data["cents"]',
}
STEP = """
    from workbench import upcast
    step = upcast("Paid.v1", to="Paid.v2"%s)(lambda data: {"amount": data["cents"]})
"""
NEW = OLD | {
    "schemas/Paid/v2.json": closed(amount="integer"),
    "upcasters/paid.py": STEP % ', down=lambda data: {"cents": data["amount"]}',
    "projections/totals.py": TOTALS % 'event.data["amount"]',
}
WRITES = {"workbench.toml": "writes = ['Paid.v1']"}
TWICE = NEW["upcasters/paid.py"].replace('data["cents"]}', 'data["cents"] * 2}')
LOOKS_UP = {
    "schemas/Paid/v1.json": closed(way={"type": "string", "enum": ["card"]}),
    "projections/totals.py": TOTALS % '{"card": 1}[event.data["way"]]',
}
OPTIONAL = closed(cents="integer") | {"required": [], "additionalProperties": True}


@pytest.mark.parametrize(
    ("old", "new", "codes", "advice"),
    [
        (OLD, OLD, [], "Deploy in any order. Going back is safe."),
        (OLD, OLD | {"schemas/Noted/v1.json": closed()}, [], "passes over Noted.v1"),
        (OLD, NEW, ["old-cannot-read"], "until you have run `wb migrate --down Paid.v1`"),
        (OLD, NEW | {"upcasters/paid.py": STEP % ""}, ["old-cannot-read"], "has no `down`"),
        (OLD, NEW | WRITES, [], "Going back is safe."),
        (NEW | WRITES, NEW, [], "Going back is safe."),
        (OLD, {"workbench.toml": "", "schemas/Charged/v1.json": closed()}, ["new-cannot-read"], "would pass over"),
        (NEW | WRITES, NEW | WRITES | {"upcasters/paid.py": TWICE}, ["new-cannot-read"], "other values"),
        (OLD, OLD | {"workbench.toml": "keys = 'keys.db'"}, [], "encrypt nothing"),
        (NEW, OLD, ["new-cannot-read"], "there is no safe one"),
        (OLD, OLD | {"schemas/Paid/v1.json": OPTIONAL}, ["old-cannot-read"], "readers first"),
        (
            OLD | LOOKS_UP | {"schemas/Paid/v1.json": closed(way={"enum": ["card", "cash"]})},
            OLD | LOOKS_UP,
            ["new-cannot-read"],
            "there is no safe one",
        ),
        (
            OLD | {"schemas/Paid/v1.json": OPTIONAL, "projections/totals.py": TOTALS % 'event.data.get("cents", 0)'},
            OLD | {"schemas/Paid/v1.json": OPTIONAL},
            ["new-cannot-read"],
            "totals raised KeyError",
        ),
    ],
)
def test_the_verdict_and_the_advice(tmp_path, old, new, codes, advice):
    outcome = wb(write(tmp_path / "new", new), "check-deploy", "--base", write(tmp_path / "old", old))
    assert (outcome.codes, outcome.status) == (codes, bool(codes)), outcome
    assert advice in outcome.out


def test_a_variable_that_names_the_working_trees_schemas_names_the_bases_own_there(tmp_path):
    new, old = write(tmp_path / "new", OLD | {"schemas/Paid/v1.json": OPTIONAL}), write(tmp_path / "old", OLD)
    assert wb(new, "check-deploy", "--base", old, env={"WB_SCHEMAS": f"{new}/schemas"}).codes == ["old-cannot-read"]
