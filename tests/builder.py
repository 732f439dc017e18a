"""Build projects on disk, and run commands on them in this process, which is far quicker than starting `wb`.

No other test file imports a command or its options. Each command takes a project as a path or a `ProjectFolder`,
which is loaded afresh, or as an already loaded `Project`.
"""

import functools
import gc
import json
import multiprocessing
import os
import shlex
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing

from samples import ONE_TO_ONE, PLAIN_LOG
from support import ON_WINDOWS, codes, connect, make_store, passed, sql, states_in, write

from workbench import cli, reports
from workbench.cli import running
from workbench.commands.accept import accept as accept_command
from workbench.commands.check_upcasters import check_upcasters as check_upcasters_command
from workbench.commands.copy import copy as copy_command
from workbench.commands.explain import explain as explain_command
from workbench.commands.forget import forget as forget_command
from workbench.commands.history import history as history_command
from workbench.commands.init import init as init_command
from workbench.commands.inspect import inspect as inspect_command
from workbench.commands.lock import lock as lock_command
from workbench.commands.migrate import Migration
from workbench.commands.migrate import migrate as migrate_command
from workbench.commands.new import new as new_command
from workbench.commands.prune import prune as prune_command
from workbench.commands.rebuild import rebuild as rebuild_command
from workbench.commands.repair import RepairFiles
from workbench.commands.repair import repair as repair_command
from workbench.commands.replay import replay as replay_command
from workbench.commands.review import review as review_command
from workbench.commands.rewriting import Run
from workbench.commands.rollback import rollback as rollback_command
from workbench.commands.verify import verify as verify_command
from workbench.config import find_config
from workbench.files import private
from workbench.migration import on_copy
from workbench.migration.rehearsal import Rehearsal
from workbench.migration.strategy import BatchOptions
from workbench.privacy.vault import Vault
from workbench.project import Project, load_guarded
from workbench.results.findings import Fault, Findings, Refusal
from workbench.results.report import Report
from workbench.stores.source import EVERYTHING
from workbench.workers.options import PoolOptions

IN_PROCESS = PoolOptions(0)


def make(root, files=ONE_TO_ONE, events=PLAIN_LOG, store=None, config=""):
    """Write a project and its store, and return the store's location."""
    store = make_store(store or root / "events.db", events)
    write(root, {**files, "workbench.toml": f"store = '{store}'\n{config}"})
    return store


def load(project, store=None):
    """Load a project as a command does. `store` is as `--store`."""
    if isinstance(project, Project):
        return project
    if isinstance(project, ProjectFolder):
        project, store = project.root, store or project.store
    return load_guarded(find_config(project, store=store and str(store)))


def say_yes(question):
    """Confirm whatever a command asks."""


def taken_from(options, struct):
    """Take the options that belong to a struct out of the others."""
    return struct(**{name: options.pop(name) for name in struct.__struct_fields__ if name in options})


def reporting_refusals(command):
    """Make a command return a refusal as a failed report, as the command line does."""

    @functools.wraps(command)
    def run(*arguments, **options):
        try:
            return command(*arguments, **options)
        except Refusal as refusal:
            return Report("", "Refused.", findings=refusal.findings)
        except Fault as fault:
            return Report("", "Refused.", findings=Findings([fault]))

    return run


def inspect(project, table=None, workers=0):
    return inspect_command(load(project), table, PoolOptions(workers))


def init(project):
    return init_command(load(project))


def check_upcasters(project, *effort):
    return check_upcasters_command(load(project), *effort)


def review(project, **options):
    return review_command(load(project), pool=IN_PROCESS, **options)


def lock(project, retire=()):
    return lock_command(load(project), retire)


def new(project, type):
    return new_command(load(project), type)


@reporting_refusals
def replay(project, selection=EVERYTHING, *, workers=0, scheduler=None, **options):
    return replay_command(load(project), selection, pool=PoolOptions(workers, scheduler), **options)


def accept(project, reason="known", against=None):
    return accept_command(load(project), reason, EVERYTHING, pool=IN_PROCESS, against=against)


def explain(project, stream_id, against=None, until=None):
    return explain_command(load(project), stream_id, against, until)


@reporting_refusals
def verify(project, selection=EVERYTHING, *, workers=0, scheduler=None, **options):
    return verify_command(load(project), selection, pool=PoolOptions(workers, scheduler), **options)


@reporting_refusals
def migrate(project, *, confirm=say_yes, offline=False, batch_size=1000, lock_timeout=5, workers=0, **options):
    batches = BatchOptions(batch_size, 0, lock_timeout, offline)
    run = taken_from(options, Run)
    return migrate_command(load(project), Migration(**options), run, confirm, batches, PoolOptions(workers))


@reporting_refusals
def repair(project, id="fix", *, confirm=say_yes, offline=False, batch_size=1000, lock_timeout=5, **options):
    batches = BatchOptions(batch_size, 0, lock_timeout, offline)
    run = taken_from(options, Run)
    return repair_command(load(project), id, RepairFiles(**options), run, confirm, batches, IN_PROCESS)


@reporting_refusals
def rebuild(project, projection, *, confirm=say_yes, offline=False, lock_timeout=5, workers=0, **options):
    batches = BatchOptions(lock_timeout=lock_timeout, offline=offline)
    return rebuild_command(load(project), projection, Run(**options), confirm, batches, PoolOptions(workers))


@reporting_refusals
def rollback(project, *, confirm=say_yes, **options):
    return rollback_command(load(project), confirm, BatchOptions(**options))


@reporting_refusals
def prune(project, **options):
    return prune_command(load(project), say_yes, BatchOptions(**options))


def history(project, export=None):
    return history_command(load(project), None, export, None)


def copy(project, destination, **options):
    return copy_command(load(project), str(destination), pool=IN_PROCESS, **options)


def anonymized_copy(project, destination, **options):
    return copy_command(load(project), str(destination), anonymize=True, pool=IN_PROCESS, **options)


def forget(project, *subjects, confirm=say_yes, workers=0, **options):
    return forget_command(load(project), subjects, confirm, pool=PoolOptions(workers), **options)


def after_migrating_the_copy(monkeypatch, action):
    migrate_copy = on_copy.migrate_copy

    def and_then(copy, plan):
        migrate_copy(copy, plan)
        action(copy.location)

    monkeypatch.setattr(on_copy, "migrate_copy", and_then)


def after_applying(monkeypatch, *actions):
    """Run each action after one round of writing to the live table."""
    read_back = Rehearsal.read_back
    waiting = list(actions)

    def and_then(rehearsal):
        findings = read_back(rehearsal)
        if waiting:
            waiting.pop(0)()
        return findings

    monkeypatch.setattr(Rehearsal, "read_back", and_then)


def typed(root, line):
    """Run a command as it is typed after `wb`, and return its report.

    It runs in a process that takes the project's modules with it when it ends. On Linux, a fork starts at once.
    """
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    words = shlex.split(line.replace("\\", "\\\\") if ON_WINDOWS else line)
    if private._Root.users:
        gc.collect()  # or else the fork would, and so remove a temporary folder that this process still counts on
    with ProcessPoolExecutor(1, context) as process:
        return process.submit(_run_typed, root, *words).result()


def _run_typed(root, name, *arguments):
    os.chdir(root)
    command = cli.wb.commands[name]
    options = command.make_context(name, list(arguments)).params
    given = {key: value for key, value in options.items() if value is not None}
    return running._report_of(*command.callback.args, {"workers": 0} | given)


def follow_preflight(root, store, report):
    """Put the lines that a refusal gives under [layout], which must come last, and run the SQL that it gives."""
    lines = report.details.get("paste", "").splitlines()
    statements = report.details.get("sql", [])
    assert lines or statements, list(report.findings)
    shown = " ".join(reports.render(report, "text").split())
    assert all(" ".join(line.split()) in shown for line in lines + statements)

    config = root / "workbench.toml"
    keys = tuple(line.partition("=")[0] for line in lines)
    kept = [line for line in config.read_text(encoding="utf-8").splitlines() if not line.startswith(keys)]
    config.write_text("\n".join([*kept, *([] if "[layout]" in kept else ["[layout]"]), *lines, ""]), encoding="utf-8")
    if statements:
        sql(store, *statements)


def states(project, folder=None):
    """Replay into `states.jsonl`, in `folder` or the project's own, and return the file's text."""
    project = load(project)
    file = (folder or project.config.root) / "states.jsonl"
    passed(replay(project, states=file))
    return file.read_text(encoding="utf-8")


def states_by_key(project, projection=None, store=None):
    """Replay, and return the final states by key. No file is left."""
    project = load(project, store)
    file = project.config.root / "states.jsonl"
    assert not codes(passed(replay(project, states=file)))
    found = states_in(file, projection)
    file.unlink()
    return found


class ProjectFolder:
    """A project on disk that a test changes step by step. Methods that change it return it."""

    load = load
    check_upcasters = check_upcasters
    replay = replay
    verify = verify
    migrate = migrate
    forget = forget
    states_by_key = states_by_key

    def __init__(self, root, store=None):
        self.root, self.store, self.keys = root, store and str(store), str(root / "keys.db")

    def write(self, files):
        write(self.root, files)
        return self

    def edit(self, name, old, new):
        text = (self.root / name).read_text(encoding="utf-8")
        assert old in text
        (self.root / name).write_text(text.replace(old, new), encoding="utf-8")
        return self

    def fill(self, events):
        """Create the store, as `events.db` unless another was chosen."""
        self.store = make_store(self.store or self.root / "events.db", events)
        return self

    def encrypt(self, **options):
        """Encrypt the store, and prune the saved plaintext."""
        assert not codes(self.migrate(encrypt=True, **options))
        passed(prune(self))
        return self

    def anonymize(self, name="safe.db", **options):
        return anonymized_copy(self, name if "://" in name else self.root / name, **options)

    def findings(self):
        """Return the findings of `check-upcasters`."""
        return list(self.check_upcasters().findings)

    def codes(self):
        """Return the codes that `check-upcasters` reports."""
        return codes(self.check_upcasters())

    def vault(self, **options):
        return Vault(self.load(), **options)

    def payloads(self, store=None):
        rows = sql(store or self.store, "SELECT CAST(data AS text) FROM events ORDER BY position")
        return [json.loads(text) for (text,) in rows]

    def append(self, event, sequence):
        with closing(connect(self.store)) as db:
            values = [event.stream_id, sequence, event.type, event.version, json.dumps(event.data)]
            db.execute("INSERT INTO events (stream_id, sequence, type, version, data) VALUES (?, ?, ?, ?, ?)", values)

    def bytes(self, pattern="*.db*"):
        return b"".join(file.read_bytes() for file in self.root.glob(pattern))
