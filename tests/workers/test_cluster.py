"""A real Dask scheduler and two workers on loopback."""

import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack

import builder
import pytest
from samples import RENUMBERING
from support import append, event, passed, states_in, unavailable
from together.test_lookups import TAXES, shop

from workbench.errors import WorkbenchError
from workbench.stores import source as reading

# The Dask workers' processes print this on their way through the log.
STEP = RENUMBERING["upcasters/money.py"].replace(
    'return {"cents": data', 'print("under way", flush=True); __import__("time").sleep(0.002); return {"cents": data'
)


@pytest.fixture
def cluster(tmp_path):
    try:
        from distributed import Client
    except ImportError:
        unavailable("needs the `dask` extra")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    address, folder = f"tcp://127.0.0.1:{port}", tmp_path / "elsewhere"
    folder.mkdir()
    with ExitStack() as stack:

        def start(*arguments, stderr=subprocess.DEVNULL):
            local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            command, env = [sys.executable, "-m", "dask", *arguments, *local], {**os.environ, "TMPDIR": str(folder)}
            process = stack.enter_context(subprocess.Popen(command, cwd=folder, env=env, stderr=stderr, text=True))
            stack.callback(process.kill)
            return process

        start("scheduler", "--port", str(port))
        worker = ["worker", address, "--nthreads", "1", "--no-nanny"]
        start(*worker)
        victim = start(*worker, stderr=subprocess.PIPE)
        with Client(address, timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
        yield address, victim


def comparable(report):
    findings = [(it.code, it.count, it.examples, it.line) for it in report.findings]
    return json.dumps([report.summary, report.counts, findings, report.tables[0].rows])


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_gives_the_report_of_a_local_run(tmp_path, postgres, cluster, monkeypatch):
    address, victim = cluster
    monkeypatch.setattr(reading, "PARTITION_ROWS", 150)
    (root := tmp_path / "project").mkdir()
    events = [event(f"s{n % 300}", "Started.v1", {"currency": "EUR", "euros": n}) for n in range(900)]
    builder.make(root, {**RENUMBERING, "upcasters/money.py": STEP}, events, postgres, f"scratch = '{postgres}'")
    killer = threading.Thread(target=lambda: any("under way" in line for line in victim.stderr) and victim.kill())
    killer.start()
    on_cluster = passed(builder.verify(root, workers=1, scheduler=address))
    assert victim.poll() == -9
    killer.join()
    assert comparable(on_cluster) == comparable(builder.verify(root))
    append(postgres, "s7", "Paid.v1", {"euros": "bad"})
    assert comparable(builder.replay(root, workers=1, scheduler=address)) == comparable(builder.replay(root))


@pytest.mark.slow
def test_each_node_gets_the_reference_data(tmp_path, postgres, cluster):
    project = shop(tmp_path / "project", postgres)
    states = tmp_path / "states.jsonl"
    passed(builder.replay(project, workers=1, scheduler=cluster[0], states=states))
    assert states_in(states, "taxes") == TAXES
    passed(builder.verify(project, workers=1, scheduler=cluster[0]))


def test_a_cluster_cannot_read_a_local_file(tmp_path):
    builder.make(tmp_path)
    with pytest.raises(WorkbenchError, match="database server"):
        builder.replay(tmp_path, workers=1, scheduler="tcp://127.0.0.1:1")
