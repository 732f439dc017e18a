"""An application's own upcaster is held to the same rules as any step, and `[steps]` declares what is meant."""

import re
import subprocess
import sys

import pytest
from support import dump, wb, write

pytestmark = pytest.mark.slow

APP = """
    from eventsourcing.application import Application
    from eventsourcing.domain import Aggregate

    class Fee(Aggregate):
        class Charged(Aggregate.Created):
            {}

        def __init__(self, {}):
            pass

    class Fees(Application):
        pass
"""
OLD = APP.format("wait_s: int\n            mail: str\n            fax: str", "wait_s, mail, fax")
UPCASTER = """wait_ms: int
            mail: str
            class_version = 2

            @staticmethod
            def upcast_v1_v2(state):
                state.update(wait_ms=state.pop("wait_s") * 100, mail=state["mail"].lower())
                del state["fax"]
"""
FILL = "from fees import *; Fees({'PERSISTENCE_MODULE': 'eventsourcing.sqlite', 'SQLITE_DBNAME': 'events.db'})"


def test_the_advice_declares_what_is_meant(tmp_path):
    config = "store = 'events.db'\napp = 'fees:Fees'\n"
    write(tmp_path, {"fees.py": OLD, "workbench.toml": config})
    subprocess.run([sys.executable, "-B", "-c", FILL + ".save(Fee(3, 'A@b.c', '555'))"], cwd=tmp_path, check=True)
    write(tmp_path, {"fees.py": APP.format(UPCASTER, "wait_ms, mail")})
    before = dump(str(tmp_path / "events.db"), "stored_events")

    refused = wb(tmp_path, "migrate", "--yes")
    assert refused.codes == ["lost-field", "lost-value", "wrong-factor"]
    assert dump(str(tmp_path / "events.db"), "stored_events") == before

    fixes = " ".join(finding["fix"] for finding in refused.report["findings"])
    (table,) = set(re.findall(r"under `(.*?)`", fixes))
    example = "{ given = { wait_s = 2, mail = 'a', fax = 'b' }, gives = { wait_ms = 200, mail = 'a' } }"
    lines = [table, *re.findall(r"put `(.*?)`", fixes), f"examples = [{example}]"]
    write(tmp_path, {"workbench.toml": config + "\n".join(lines)})
    assert wb(tmp_path, "migrate", "--yes").status == 0


def test_a_kind_that_no_upcaster_leaves_is_an_error(tmp_path):
    config = "app = 'fees:Fees'\n[steps.'fees:Fee.Charged.v2']\ndiscards = ['fax']"
    write(tmp_path, {"fees.py": APP.format(UPCASTER, "wait_ms, mail"), "workbench.toml": config})
    assert "Did you mean 'fees:Fee.Charged.v1'" in wb(tmp_path, "check-upcasters").err


def test_a_review_keeps_the_frameworks_own_encoding(tmp_path):
    write(tmp_path, {"fees.py": OLD, "workbench.toml": "store = 'events.db'\napp = 'fees:Fees'"})
    fill = f"from decimal import Decimal; {FILL}.save(Fee(Decimal('1.25'), 'A@b.c', '555'))"
    subprocess.run([sys.executable, "-B", "-c", fill], cwd=tmp_path, check=True)
    write(tmp_path, {"fees.py": APP.format(UPCASTER, "wait_ms, mail")})
    assert wb(tmp_path, "review", "--approve").status == 0
    (saved,) = [file.read_text() for file in tmp_path.glob("approved/*")]
    assert '"_type_": "decimal_str"' in saved and "A@b.c" not in saved
