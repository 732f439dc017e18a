"""`wb revision`: adding a revision to the user's Alembic history, or starting one."""

import configparser
import os
import re
from collections.abc import Sequence
from contextlib import chdir, redirect_stdout
from io import StringIO
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.script import ScriptDirectory
from alembic.util import CommandError, rev_id

from workbench import system
from workbench.checks.lock.released import pins
from workbench.errors import WorkbenchError
from workbench.events import Kind
from workbench.project import Project
from workbench.results.findings import counted
from workbench.results.report import Report
from workbench.upcasting.chain import Scope
from workbench.upcasting.steps import Step

_FIRST_ARGUMENTS = ("revision,", "project=Path(__file__).parent / '@PROJECT@',")
_INI = """[alembic]
script_location = %(here)s/migrations

[loggers]
keys = root, alembic

[handlers]
keys = console

[formatters]
keys =

[logger_root]
handlers = console

[logger_alembic]
level = INFO
handlers =
qualname = alembic

[handler_console]
class = StreamHandler
args = (sys.stderr,)
"""
_ENV = '''"""Runs revisions on the store that workbench.toml, or WB_STORE, names."""

from logging.config import fileConfig
from pathlib import Path

from alembic import context

from workbench.revisions import store_engine

fileConfig(context.config.config_file_name)
engine = store_engine(Path(__file__).parent)
if context.is_offline_mode():
    context.configure(dialect_name=engine.name)
    context.run_migrations()
else:
    with engine.connect() as connection:
        context.configure(connection=connection, transaction_per_migration=True)
        with context.begin_transaction():
            context.run_migrations()
'''


def revision(
    project: Project,
    only: Sequence[str] = (),
    offline: bool = False,
    reason: str = "",
    readers_deployed: bool = False,
    head: str = "head",
) -> Report:
    """Write a revision that runs the locked steps, or those of `only`."""
    locked = pins(project)
    scope = project.chain.scope(only) if only else None
    steps = [step for step in project.chain.steps if scope is None or step.name in scope.steps]
    if not steps:
        raise WorkbenchError("There are no steps, so there is nothing for a revision to do.")

    root = project.config.root
    revision = rev_id()
    home = _alembic_home(root)
    notes = []
    try:
        if home is None:
            home = _start_history(root)
            notes.append(f"Started an Alembic history in {home}.")
        pinned = {step.name: locked[step.name] for step in steps}
        upgrade = _upgrade_call(pinned, scope, offline, readers_deployed, reason)
        downgrade = _call("restore_events", [*_FIRST_ARGUMENTS, _offline_argument(offline)])
        file = _generate(home, revision, head, upgrade, downgrade)
    except (CommandError, configparser.Error) as error:
        raise WorkbenchError(f"Alembic: {error}") from None
    _complete(file, root)

    notes += _advice(steps, offline, readers_deployed)
    targets = ", ".join(map(str, _last_targets(project, steps)))
    summary = f"Wrote {system.relative_path(file)}: {counted(len(steps), 'step')}, up to {targets}."
    return Report("revision", summary, {"steps": len(steps)}, notes=notes, details={"revision": revision})


def _upgrade_call(
    pinned: dict[str, str], scope: Scope | None, offline: bool, readers_deployed: bool, reason: str
) -> str:
    arguments = [
        *_FIRST_ARGUMENTS,
        "steps={",
        *(f"    {name!r}: {pin!r}," for name, pin in pinned.items()),
        "},",
        f"readers_deployed={readers_deployed},  # True says that all running code reads the new versions",
    ]
    if scope:
        arguments.append(f"only={sorted(scope.families or ())!r},")
    return _call("upcast_events", [*arguments, _offline_argument(offline), f"reason={reason!r},"])


def _offline_argument(offline: bool) -> str:
    return f"offline={offline},  # True is your word that writers and followers are stopped"


def _generate(home: Path, revision: str, head: str, upgrade: str, downgrade: str) -> Path:
    """Have Alembic write the revision, and return the file."""
    with chdir(home), redirect_stdout(StringIO()):  # Alembic's locations may be relative to where it is run
        scripts = ScriptDirectory.from_config(_alembic_config(os.environ.get("ALEMBIC_CONFIG", "alembic.ini")))
        script = scripts.generate_revision(
            revision,
            "upcast events",
            head=head,
            imports="from pathlib import Path\n\nimport workbench.revisions.operations  # noqa: F401",
            upgrades=upgrade,
            downgrades=downgrade,
        )
        assert script
        return Path(script.path).resolve()


def _advice(steps: list[Step], offline: bool, readers_deployed: bool) -> list[str]:
    notes = []
    if not offline and any(step.renumbers for step in steps):
        notes.append("Its steps split, merge or drop events. If any such are stored, it needs `offline=True`.")
    if not readers_deployed:
        notes.append("Deploy the new code first: it stops while no stored event has the version that it leads to.")
    notes.append("Run it with `alembic upgrade head`.")
    return notes


def _last_targets(project: Project, steps: list[Step]) -> list[Kind]:
    """List the kinds that these steps lead to, and that none of them leaves."""
    return sorted({kind for step in steps for kind in step.targets if project.chain.leaving.get(kind) not in steps})


def _alembic_config(ini: str) -> Config:
    reads_toml = hasattr(Config, "toml_alembic_config")  # from Alembic 1.16 on
    config = Config(ini, toml_file="pyproject.toml") if reads_toml else Config(ini)
    # Alembic does not escape the folder's name, so a % in that name would begin a variable.
    config.file_config["DEFAULT"]["here"] = Path(ini).absolute().parent.as_posix().replace("%", "%%")
    return config


def _call(operation: str, arguments: list[str]) -> str:
    return "\n        ".join([f"op.{operation}(", *arguments]) + "\n    )"


def _complete(file: Path, root: Path) -> None:
    """Fill in the path from the revision to the project, now that Alembic has chosen where the file lies."""
    text = file.read_text(encoding="utf-8")
    if text.count("@PROJECT@") < 2 or "import Path" not in text:
        file.unlink()
        raise WorkbenchError("Your script.py.mako leaves out ${imports}, ${upgrades} or ${downgrades}. Add them.")
    way = system.relative_path(root.resolve(), file.parent)
    file.write_text(re.sub("['\"]@PROJECT@['\"]", lambda _: repr(way), text), encoding="utf-8")


def _alembic_home(root: Path) -> Path | None:
    if "ALEMBIC_CONFIG" in os.environ:
        return Path.cwd()
    for folder in (Path.cwd(), root, *root.parents):
        pyproject = folder / "pyproject.toml"
        if (folder / "alembic.ini").is_file() or (pyproject.is_file() and b"[tool.alembic]" in pyproject.read_bytes()):
            return folder
        if folder != Path.cwd() and (folder / ".git").exists():
            break
    return None


def _start_history(root: Path) -> Path:
    with redirect_stdout(StringIO()):
        command.init(Config(str(root / "alembic.ini")), str(root / "migrations"))  # refuses a folder that is in use
    ini = _INI
    if "%" in str(root.resolve()):  # the command `alembic` could not expand `here`
        ini = ini.replace("%(here)s/", "")
    (root / "alembic.ini").write_text(ini, encoding="utf-8")
    (root / "migrations" / "env.py").write_text(_ENV, encoding="utf-8")
    (root / "migrations" / "README").unlink()
    return root
