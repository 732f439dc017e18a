"""Commands in this process, which is far cheaper than starting `wb`."""

import json

from workbench.config import find_config
from workbench.replay.crew import Crew
from workbench.replay.harness import load_guarded
from workbench.replay.replay import replay

HERE = Crew(0)


def project(folder, store=None):
    return load_guarded(find_config(folder, store=store and str(store)))


def codes(report):
    return sorted({finding.code for finding in report.findings})


def final_states(folder):
    report = replay(project(folder), crew=HERE, states=folder / "states.jsonl")
    assert report.ok, list(report.findings)
    return {it["key"]: it["state"] for it in map(json.loads, (folder / "states.jsonl").read_text().splitlines())}
