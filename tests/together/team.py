"""A team with a project and a store. It types commands, and does what their reports advise."""

import re
import subprocess

import builder
from msgspec.structs import replace
from support import passed, sql, write
from together.domain import CANARIES, CHANGES, HISTORY, balances
from together.layouts import Default, layout_for
from together.releases import Release

from workbench import Event, reports
from workbench.config import find_config
from workbench.privacy.vault import Vault
from workbench.project import Project

_ORACLE = 'SELECT account AS "key", cents FROM totals'


class Team:
    def __init__(self, root, choices, location):
        self.root = root
        self.choices = choices
        self.change = CHANGES[choices.change]
        self.store = layout_for(choices, location)
        self.is_in_place = choices.store != "file"
        self._read_models = location if self.is_in_place else str(root / "read.db")

    def begin(self):
        """Write the store, the read model and the first release."""
        self.store.fill(HISTORY)
        self.write_read_model(HISTORY, create=True)
        write(self.root, {"workbench.toml": self._config(), ".gitignore": "*.db*\n*.jsonl\n__pycache__\n"})
        self.release(is_changed=False)

    def _config(self):
        choices = self.choices
        lines = [f"store = '{self.store.location}'"]
        if choices.personal == "encrypted":
            lines.append("keys = 'keys.db'")
        if choices.events == "pydantic":
            lines.append("models = 'bank_models:EVENTS'")
        if choices.events == "app":
            lines.append("app = 'bank:Bank'")
        if choices.change == "lookup":
            lines.append("lookups.bands.file = 'bands.csv'")
            write(self.root, {"bands.csv": "key,band\n52,high\n"})
        if choices.read_model != "none":
            lines.append("[oracles.totals]")
            lines.append("tables = true" if choices.read_model == "sql" else f"query = '{_ORACLE}'")
            if not self.is_in_place:
                lines.append(f"store = '{self._read_models}'")
        return "\n".join([*lines, self.store.config or "[layout]\n"])

    def release(self, is_changed):
        release = Release(self.choices, self.store.prefix, is_changed)
        write(self.root, release.files())
        if settings := release.program_settings():
            lines = (self.root / "workbench.toml").read_text().splitlines()
            others = [line for line in lines if not line.startswith(("program =", "steps."))]
            write(self.root, {"workbench.toml": "\n".join([settings, *others, ""])})
        if self.choices.events == "pydantic":
            self.passes("schemas")

    def commit(self):
        author = "-c", "user.name=a", "-c", "user.email=a@example.com"
        for command in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "Release"]):
            subprocess.run(["git", *command], cwd=self.root, check=True)

    def write_read_model(self, history, create=False):
        """Bring production's read model to where its projector would."""
        if self.choices.read_model == "none":
            return
        totals = {self.store.stream_id(account): cents for account, cents in balances(history).items()}
        if self.choices.read_model == "keyed":
            totals = {"all": sum(totals.values())}
        statements = list(self._read_model_tables(history)) if create else ["DELETE FROM totals"]
        statements += [f"INSERT INTO totals VALUES ('{key}', {cents})" for key, cents in totals.items()]
        sql(self._read_models, *statements)

    def _read_model_tables(self, history):
        if self.choices.read_model != "sql":
            yield "CREATE TABLE totals (account text PRIMARY KEY, cents int)"
            return
        yield "CREATE TABLE owners (account text PRIMARY KEY, currency text)"
        for fact in history:
            if fact.type == "Opened":
                yield f"INSERT INTO owners VALUES ('{self.store.stream_id(fact.account)}', '{fact.data['currency']}')"
        points_at_owner = "FOREIGN KEY (account) REFERENCES owners (account)"
        yield f"CREATE TABLE totals (account text PRIMARY KEY, cents int, {points_at_owner})"

    def run(self, command):
        """Run a command, and make sure that it shows nothing personal."""
        report = builder.typed(self.root, command)
        if self.choices.personal != "none":
            shown = [reports.render(report, format) for format in reports.FORMATS]
            files = [*self.root.glob("workbench.*"), *self.root.glob("approved/*")]
            committed = [file.read_text(encoding="utf-8") for file in files]
            assert not canaries_in("".join(shown + committed).encode())
        return report

    def passes(self, command):
        return passed(self.run(command))

    def passes_after_advice(self, command):
        """Only the team's own table has anything to declare, and one round of that is enough."""
        report = self.run(command)
        if report.ok:
            return report
        assert self.choices.layout == "own", list(report.findings)
        builder.follow_preflight(self.root, self.store.location, report)
        return self.passes(command)

    def history(self, location=None):
        """Return what the store holds, or a copy of it, with any encrypted values in the clear."""
        facts = self.store.facts(location and Default(str(location)).rows())
        if self.choices.personal != "encrypted" or not (self.root / "keys.db").exists():
            return facts
        return [self._decrypted(fact) for fact in facts]

    def _decrypted(self, fact):
        config = replace(find_config(self.root), app=None)  # whose modules must not be imported here
        stored = Event(self.store.stream_id(fact.account), self.store.prefix + fact.type, fact.data, fact.version)
        (event,) = Vault(Project(config)).decrypt([stored])
        return fact._replace(data=event.data)

    def holds(self, history):
        assert self.history() == history
        self.store.check_dependants()


def canaries_in(content):
    return re.findall("|".join(CANARIES).encode(), content, re.IGNORECASE)
