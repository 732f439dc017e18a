"""How the rules, the inverse and approved examples do on steps after public projects.

Run: python benchmarks/public_steps/trial.py [-v] [--rare] [NAME ...]

Each of the 40 steps has two wrong variants, and realistic stored events. With --rare, each variant of a step that has
an inverse instead spoils just one event among 20,000.
"""

import json
import random
import shutil
import sqlite3
import sys
import tempfile
import zlib
from collections import Counter
from contextlib import closing
from copy import deepcopy
from pathlib import Path

import steps_1
import steps_2
import steps_3
import steps_4

import workbench
from workbench.checks.approved import NOT_AS_APPROVED
from workbench.commands.check_upcasters import check_upcasters
from workbench.commands.migrate import Migration, migrate
from workbench.commands.review import review
from workbench.commands.rewriting import Run
from workbench.config import find_config
from workbench.migration.strategy import BatchOptions
from workbench.project import load_guarded
from workbench.workers.options import PoolOptions

ENTRIES = {entry.name: entry for module in (steps_1, steps_2, steps_3, steps_4) for entry in module.ENTRIES}
EVENTS = 300
MANY_EVENTS = 20_000
IN_PROCESS = PoolOptions(0)


def step_of(name, variant, with_down, only_for):
    """Return a step, or one of its variants. With `only_for`, the variant gets only the input with that checksum."""
    entry = ENTRIES[name]
    function = entry.right if variant is None else entry.wrong[variant]
    if only_for:
        function = rarely(function, entry.right, only_for)
    declared = {"assume": entry.assume, "discards": entry.discards, "narrows": entry.narrows}
    declared["down"] = entry.down if with_down else None
    sources = list(entry.sources)
    targets = list(entry.targets)
    if entry.action == "merge":
        return workbench.merge(sources, into=targets[0], **declared)(function)
    if entry.action == "split":
        return workbench.split(sources[0], into=targets, **declared)(function)
    return workbench.upcast(sources[0], to=targets[0], **declared)(function)


def rarely(wrong, right, only_for):
    return lambda *payloads: (wrong if checksum(payloads) == only_for else right)(*payloads)


def checksum(payloads):
    return zlib.crc32(json.dumps(payloads, sort_keys=True, default=str).encode())


def inputs_of(entry, count):
    chance = random.Random(1)
    events = [entry.event(chance) for _ in range(count)]
    return events if entry.action == "merge" else [[payload] for payload in events]


class Folder:
    """A project with one entry's schemas."""

    def __init__(self, root, entry):
        self.root = root
        self.entry = entry
        for kind, schema in (entry.sources | entry.targets).items():
            type, _, version = kind.rpartition(".")
            (root / "schemas" / type).mkdir(parents=True, exist_ok=True)
            (root / "schemas" / type / f"{version}.json").write_text(json.dumps(schema))
        (root / "upcasters").mkdir()
        (root / "workbench.toml").write_text("store = 'events.db'")

    def fill(self, inputs):
        (self.root / "events.db").unlink(missing_ok=True)
        kinds = [kind.rpartition(".v") for kind in self.entry.sources]
        rows = [
            (f"stream-{number}", sequence, type, int(version), json.dumps(payload))
            for number, payloads in enumerate(inputs)
            for sequence, ((type, _, version), payload) in enumerate(zip(kinds, payloads, strict=True), 1)
        ]
        with closing(sqlite3.connect(self.root / "events.db")) as store, store:
            store.execute(
                "CREATE TABLE events (position INTEGER PRIMARY KEY, stream_id, sequence, type, version, data)"
            )
            store.executemany("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?)", rows)

    def project(self, variant=None, with_down=False, only_for=None):
        arguments = self.entry.name, variant, with_down, only_for
        (self.root / "upcasters" / "step.py").write_text(f"import trial\nstep = trial.step_of(*{arguments!r})")
        shutil.rmtree(self.root / "upcasters" / "__pycache__", ignore_errors=True)
        return load_guarded(find_config(self.root))


def dry_run(project):
    """Return what a dry run finds against the step. What hangs on the table is another matter."""
    report = migrate(project, Migration(), Run(dry_run=True), print, BatchOptions(offline=True), IN_PROCESS)
    return [finding for finding in report.findings if finding.file]


def all_findings(project):
    return [*check_upcasters(project).findings, *dry_run(project)]


def measure(folder, say):
    """Count the false alarms, and the variants that are caught in each way."""
    entry = folder.entry
    counts = Counter(steps=1)
    folder.fill(inputs_of(entry, EVENTS))
    alarms = all_findings(folder.project()) + (all_findings(folder.project(with_down=True)) if entry.down else [])
    counts["steps with a false alarm"] = bool(alarms)
    for finding in {finding.message: finding for finding in alarms}.values():
        say("false alarm:", finding.message, finding.examples[:1])

    for variant, function in enumerate(entry.wrong):
        found = all_findings(folder.project(variant))
        with_down = found or (entry.down and all_findings(folder.project(variant, with_down=True)))
        counts.update(
            {"variants": 1, "caught with no test written": bool(found), "caught with the inverse": bool(with_down)}
        )
        say(function.__name__, sorted({finding.code for finding in with_down or []}), "" if found else "(needs more)")

    examples = review(folder.project(), approve=True, pool=IN_PROCESS).counts["examples"]
    counts.update({"examples": examples, "steps with over six examples": examples > 6})
    for variant, function in enumerate(entry.wrong):
        findings = check_upcasters(folder.project(variant)).findings
        is_told = any(finding.code == NOT_AS_APPROVED.name for finding in findings)
        counts["told by the approved examples"] += is_told
        if not is_told:
            say("not told:", function.__name__, examples)
    shutil.rmtree(folder.root / "approved", ignore_errors=True)
    return counts


def measure_rare(folder, say):
    """Count the variants that spoil one event of many, and those of them that `migrate` refuses."""
    entry = folder.entry
    counts = Counter()
    inputs = inputs_of(entry, MANY_EVENTS)
    for variant, wrong in enumerate(entry.wrong):
        spoilt = next(given for given in inputs if wrong(*deepcopy(given)) != entry.right(*deepcopy(given)))
        others = [given for given in inputs if given != spoilt]
        folder.fill([*others[:17_000], spoilt, *others[17_000:]])
        is_refused = bool(dry_run(folder.project(variant, with_down=True, only_for=checksum(spoilt))))
        is_visible = comes_back_as(entry, wrong, spoilt) != comes_back_as(entry, entry.right, spoilt)
        group = (
            "rare bugs that change what the inverse gives" if is_visible else "rare bugs that the inverse cannot see"
        )
        counts.update({group: 1, f"{group}, refused": is_refused})
        if is_visible and not is_refused:
            say("rare bug passes:", wrong.__name__)
    return counts


def comes_back_as(entry, function, given):
    try:
        return entry.down(function(*deepcopy(given)))
    except Exception as error:
        return error


def main(arguments):
    say = print if "-v" in arguments else lambda *_: None
    counts = Counter()
    for name in [name for name in arguments if name in ENTRIES] or ENTRIES:
        say(f"--- {name}")
        with tempfile.TemporaryDirectory() as root:
            folder = Folder(Path(root), ENTRIES[name])
            if "--rare" not in arguments:
                counts.update(measure(folder, say))
            elif folder.entry.down:
                counts.update(measure_rare(folder, say))
    return counts


if __name__ == "__main__":
    for name, count in main(sys.argv[1:]).items():
        print(f"{count:5}  {name}")
