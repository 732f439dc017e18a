"""Run `wb verify`, and note its serial seconds and peak scratch space. Run: python watched.py FOLDER ARGUMENT..."""

import json
import os
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

started, folder, peak, parallel = time.perf_counter(), Path(sys.argv.pop(1)), 0, 0.0
os.environ["TMPDIR"] = str(folder)

from workbench.cli import wb  # noqa: E402
from workbench.migration import rehearsal  # noqa: E402


def watch():
    global peak
    while True:
        with suppress(OSError):
            peak = max(peak, sum(it.stat().st_size for it in folder.rglob("*")))
        time.sleep(0.1)


@contextmanager
def while_workers_run(label, total):
    """Whatever this process does meanwhile is serial too."""
    global parallel
    wall, own = time.perf_counter(), time.process_time()
    yield lambda events: None
    parallel += time.perf_counter() - wall - (time.process_time() - own)


rehearsal.progress = while_workers_run
threading.Thread(target=watch, daemon=True).start()
try:
    wb()
finally:
    (folder / "watched.json").write_text(json.dumps([time.perf_counter() - started - parallel, peak]))
