"""What `verify` costs through a program's upcaster. Run: python benchmarks/programs.py [EVENTS]"""

import shutil
import sys
import tempfile
from pathlib import Path

from run import ORDERS, make_store, orders, ratio, show, wb

from workbench.projections.program_sources import BRIDGE

SCRIPT = """
import { serve } from "./wb.mjs";

function upcast(event) {
  let data = event.data;
  if (typeof data.total === "number") data = { ...data, total: { amount: data.total, currency: "EUR" } };
  if (!("channel" in data)) data = { ...data, channel: "web" };
  return { ...event, data };
}

await serve({ upcast });
"""
SETTING = "[program]\ncommand = ['node', 'orders.mjs']\nupcasts = true\n"


def with_program(folder):
    """Copy the project, with its steps in JavaScript."""
    project = Path(shutil.copytree(ORDERS, folder / "project", ignore=shutil.ignore_patterns("upcasters")))
    shutil.copy(BRIDGE / "wb.mjs", project)
    (project / "orders.mjs").write_text(SCRIPT)
    (project / "workbench.toml").write_text(SETTING)
    return project


def main(events):
    with tempfile.TemporaryDirectory() as folder:
        store = make_store(f"{folder}/events.db", orders(events))
        project = with_program(Path(folder))
        command = "verify", "--store", store, "--workers", "1"
        in_python = show("wb verify", events, lambda: wb(*command, folder=ORDERS))
        in_program = show("wb verify, through a program", events, lambda: wb(*command, folder=project))
        ratio("CPU time through a program", in_program.cpu / in_python.cpu, "2 or less")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200_000)
