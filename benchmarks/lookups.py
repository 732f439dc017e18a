"""What a lookup of a million rows adds to a replay. Run: python benchmarks/lookups.py [EVENTS]"""

import shutil
import sys
import tempfile
from pathlib import Path

from run import GENERATED, generated, make_store, ratio, show, sql, wb

ROWS = 1_000_000
TABLE = f"""
    CREATE TABLE payments AS
    WITH RECURSIVE numbers(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {ROWS})
    SELECT 'ref-' || n AS reference, 'EUR' AS currency, n % 97 AS branch FROM numbers
"""
SETTING = "\n[lookups.payments]\nquery = 'SELECT reference AS key, currency, branch FROM payments'\n"


def with_lookup(folder):
    """Copy the project, and have the step that adds the currency look it up."""
    project = Path(shutil.copytree(GENERATED, folder / "project"))
    with (project / "workbench.toml").open("a") as config:
        config.write(SETTING)
    for file in project.glob("upcasters/*.py"):
        code = file.read_text().replace('to="Deposited.v3")', 'to="Deposited.v3", lookups=["payments"])')
        code = code.replace("def in_euros(data)", "def in_euros(data, context)")
        file.write_text(code.replace('"EUR"', 'context.lookup("payments", data["reference"])["currency"]'))
    return project


def main(events):
    with tempfile.TemporaryDirectory() as folder:
        store = make_store(f"{folder}/events.db", generated(events))
        sql(store, TABLE)
        project = with_lookup(Path(folder))
        command = "replay", "--store", store, "--workers", "1"
        plain = show("wb replay", events, lambda: wb(*command))
        looking_up = show("wb replay, with the lookup", events, lambda: wb(*command, folder=project))
        ratio("CPU time with the lookup", looking_up.cpu / plain.cpu, "1.5 or less")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
