"""The example shop: its own models, table, projectors and Alembic history, through the real commands."""

import shutil
import subprocess
import sys

import builder
import pytest
from support import REPO, dump, sqlalchemy_url, wb

pytestmark = pytest.mark.slow


def test_the_shop_adopts_wb_and_each_mistake_is_caught(tmp_path, postgres, monkeypatch):
    root = shutil.copytree(REPO / "examples/shop", tmp_path / "shop")
    builder.ProjectFolder(root).edit("pyproject.toml", 'store = "shop.db"\n', "")
    for name, value in {
        "SHOP_DATABASE": sqlalchemy_url(postgres),
        "WB_STORE": postgres,
        "WB_SCRATCH": postgres,
    }.items():
        monkeypatch.setenv(name, value)

    def run(module, *arguments):
        subprocess.run(
            [sys.executable, "-m", module, *arguments], cwd=root / "src" if module == "shop" else root, check=True
        )

    def with_mistake(file, old, new, command):
        folder = builder.ProjectFolder(root).edit(f"src/shop/{file}", old, new)
        outcome = wb(root, command)
        folder.edit(f"src/shop/{file}", new, old)
        assert outcome.status == 1, outcome
        return outcome

    settings = (root / "pyproject.toml").read_text().partition("[tool.workbench]")[2]
    lines = (settings + (root / "src/shop/history.py").read_text()).splitlines()
    assert len([line for line in lines if line and not line.startswith("lookups.")]) < 15
    run("alembic", "upgrade", "head")
    run("shop")
    assert wb(root, "schemas").status == wb(root, "lock").status == 0
    production = dump(postgres, "summaries")

    renamed = with_mistake("events.py", "coupon: str", "voucher: str", "check-upcasters")
    assert renamed.codes == ["model-differs"] and "needs a new version: 'coupon' is gone" in renamed.out
    assert "oracle-mismatch" in with_mistake("upgrades.py", "/ 100", "/ 1000", "replay").codes
    projector = with_mistake("orders.py", "= event.model.at", "= event.recorded_at", "replay")
    assert projector.report["findings"][0]["examples"][0]["key"] == "summaries/order-1"

    copied = wb(root, "copy", "safe.db", "--anonymize")
    assert copied.status == 0, copied
    assert [field["path"] for field in copied.report["details"]["fields_different"]] == ["shipped_at"]
    assert b"buyer" not in (root / "safe.db").read_bytes()
    checked = wb(root, "check", "--store", "safe.db")
    assert checked.status == 0, checked

    assert wb(root, "revision", "--head", "first").status == 0
    run("alembic", "upgrade", "head")
    counts = wb(root, "verify").report["counts"]
    assert (counts["events_changed"], counts["states_compared"], counts["states_different"]) == (0, 60, 0)
    assert dump(postgres, "summaries") == production
