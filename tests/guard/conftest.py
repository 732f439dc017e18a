import sys

import builder
import pytest
from support import write

from workbench.events import Row
from workbench.json_values import codec
from workbench.results.findings import Fault

PROJECTION = """
from workbench import Projection
import app

seen = Projection("seen", initial=list)

@seen.on("Happened")
def happened(state, event):
    state.append(app.run(event))
"""


class HandlerRun:
    """What `app.run` returned for each event, and what the guard recorded."""

    def __init__(self, project, rows, as_step):
        self.results, self.raised, self.log = [], [], []
        handler = project.projections[0].handlers["Happened"]
        with project.guarded() as guard:
            guard.on_call = [lambda *call: self.log.append(call)]
            for index, row in enumerate(rows):
                event = row.as_event(codec.decode(row.data))
                guard.row, guard.event, guard.index = row, None if as_step else event, index
                try:
                    handler(self.results, event)
                except Fault as fault:
                    self.raised.append(fault)
                finally:
                    guard.row = guard.event = None
        self.faults, self.calls = guard.faults, guard.calls
        self.codes = [fault.code.name for fault in self.faults]
        self.lines = [fault.place.line for fault in self.faults]


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Loads a project whose one handler calls `run(event)` in the given app.py."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def forget_modules():
        for name in ("app", "services", "projections"):
            sys.modules.pop(name, None)

    def load(app, stubs="", **files):
        forget_modules()
        files = {f"{name}.py": text for name, text in files.items()}
        write(tmp_path, {"app.py": app, "projections.py": PROJECTION, "workbench.toml": f"[stubs]\n{stubs}", **files})
        return builder.load(tmp_path)

    yield load
    forget_modules()


@pytest.fixture
def run_handler():
    """Runs a project's handler for events, each given as the columns that matter."""

    def run_handler(project, *events, as_step=False):
        rows = []
        for columns in events or [{}]:
            columns = {"stream_id": "a", "data": {}, "recorded_at": "2020-02-03T04:05:06.789012Z", **columns}
            texts = {key: codec.encode(columns[key]) for key in ("data", "metadata") if key in columns}
            rows.append(Row(type="Happened", **columns | texts))
        return HandlerRun(project, rows, as_step)

    return run_handler
