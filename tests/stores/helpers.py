"""Commands in this process, which is far cheaper than starting `wb`."""

import json

from workbench.config import find_config
from workbench.findings import Fault, Refusal
from workbench.migration.apply import BatchOptions
from workbench.migration.migrate import Options, migrate
from workbench.migration.rollback import rollback
from workbench.project import load_guarded
from workbench.replay.replay import replay
from workbench.workers.options import PoolOptions

HERE = PoolOptions(0)


def project(folder, store=None):
    return load_guarded(find_config(folder, store=store and str(store)))


def codes(report):
    return sorted({finding.code for finding in report.findings})


def final_states(folder):
    report = replay(project(folder), pool=HERE, states=folder / "states.jsonl")
    assert report.ok, list(report.findings)
    return {it["key"]: it["state"] for it in map(json.loads, (folder / "states.jsonl").read_text().splitlines())}


def migrated(folder, offline=False, only=None):
    """The codes of the findings that kept it from running, if any."""
    loaded = project(folder)
    options = Options(offline=offline, scope=only and loaded.chain.scope([only]), pool=HERE)
    try:
        return codes(migrate(loaded, options, lambda question: None))
    except Refusal as refusal:
        return codes(refusal)
    except Fault as fault:
        return [fault.code.name]


def roll_back(folder):
    assert rollback(project(folder), lambda question: None, offline=True, reason="", pace=BatchOptions()).ok
