"""How long `wb check-upcasters` takes on the example bank, and on 200 steps. Run: python benchmarks/checks.py"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BANK = Path(__file__).parent.parent
STEP = """
@upcast("T{type}.v{old}", to="T{type}.v{new}")
def to_v{new}(data):
    data["amount_{new}"] = data.pop("amount_{old}")
    return data
"""


def schema(type, version):
    """Ten fields of the usual kinds. No two schemas are the same."""
    line = {"type": "object", "properties": {"sku": {"type": "string"}, "count": {"type": "integer", "minimum": 1}}}
    fields = {
        "id": {"type": "string", "format": "uuid"},
        "at": {"type": "string", "format": "date-time"},
        "code": {"type": "string", "pattern": f"^T{type}-[0-9]{{4}}$"},
        "state": {"enum": ["open", "paid", "void"]},
        f"amount_{version}": {"type": "integer", "minimum": 0},
        "rate": {"type": "number"},
        "note": {"type": ["string", "null"], "maxLength": 200},
        "lines": {"type": "array", "items": line},
    }
    return {"type": "object", "properties": fields, "required": list(fields)[:5], "additionalProperties": False}


def write_project(root, types, steps_each):
    (root / "upcasters").mkdir()
    for type in range(types):
        (folder := root / "schemas" / f"T{type}").mkdir(parents=True)
        for version in range(1, steps_each + 2):
            (folder / f"v{version}.json").write_text(json.dumps(schema(type, version)))
        steps = [STEP.format(type=type, old=old, new=old + 1) for old in range(1, steps_each + 1)]
        (root / "upcasters" / f"t{type}.py").write_text("from workbench import upcast\n" + "".join(steps))


def measure(title, folder, runs):
    seconds = []
    for _ in range(runs):
        started = time.perf_counter()
        command = [sys.executable, "-m", "workbench", "check-upcasters", "--format", "json"]
        counts = json.loads(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout)["counts"]
        seconds.append(time.perf_counter() - started)
    print(f"{title}: {statistics.median(seconds):.1f} s for {counts['steps']} steps and {counts['inputs']:,} inputs")


if __name__ == "__main__":
    measure("The example bank", BANK, runs=5)
    for types, steps_each in ((40, 5), (1, 200)):
        with tempfile.TemporaryDirectory() as folder:
            write_project(Path(folder), types, steps_each)
            measure(f"{types} x {steps_each} steps", folder, runs=1)
