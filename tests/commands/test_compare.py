import csv
import shutil
import subprocess

import builder
import pytest
from samples import ONE_TO_ONE
from support import event, wb, write

pytestmark = pytest.mark.slow

RULE = "LIMIT = 150\ndef mail(text):\n    raise RuntimeError"
DECIDE = """
    from app import rule
    from workbench import Projection

    decision = Projection("decision")

    @decision.on("Paid")
    def decide(state, event):
        if event.data["cents"] > rule.LIMIT:
            rule.mail("no")
            return {"verdict": "refused", "lent": 0}
        return {"verdict": "approved", "lent": event.data["cents"]}
"""
HOSTILE = ["<script>alert(1)</script>", "=1+1", "two\nlines", "\x1b[31mred"]


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    return subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True).stdout


def repository(top):
    """The application is in src/, on the import path as an editable install puts it; the project is beside it."""
    root = top / "events"
    root.mkdir()
    events = [event(id, "Paid.v1", {"euros": 1}) for id in HOSTILE] + [event("big", "Paid.v1", {"euros": 2})]
    builder.make(
        root, {**ONE_TO_ONE, "projections/decide.py": DECIDE}, events, config='[stubs]\n"app.rule:mail" = "mute"'
    )
    write(top, {"src/app/__init__.py": "", "src/app/rule.py": RULE})
    for command in (["init"], ["add", "."], ["commit", "-m", "base"]):
        git(top, *command)
    return root, {"PYTHONPATH": str(top / "src")}


def test_it_says_what_a_new_rule_would_have_decided(tmp_path):
    root, env = repository(tmp_path)
    assert wb(root, "compare", "--base", "HEAD", env=env).status == 0
    write(tmp_path, {"src/app/rule.py": RULE.replace("150", "50")})
    before = (tmp_path / ".git/index").read_bytes(), sorted(root.rglob("*"))
    outcome = wb(root, "compare", "--base", "HEAD", "--changes", tmp_path / ".git/changes.csv", env=env)
    assert ((tmp_path / ".git/index").read_bytes(), sorted(root.rglob("*"))) == before
    assert (outcome.status, outcome.codes) == (1, ["calls-changed", "state-changed"])
    assert (outcome.report["counts"]["states_different"], outcome.report["counts"]["states_compared"]) == (4, 10)
    lent, verdict = outcome.report["details"]["changes"]
    assert verdict["transitions"] == [{"from": "approved", "to": "refused", "count": 4}]
    assert lent["numbers"] == {"sum_before": 400, "sum_after": 0, "min": -100, "median": -100, "max": -100}
    assert outcome.report["tables"][-1]["rows"] == [["app.rule:mail", 1, 5, 4]]
    with (tmp_path / ".git/changes.csv").open(newline="") as file:
        keys = {row["key"] for row in csv.DictReader(file)}
    assert keys == {"<script>alert(1)</script>", "'=1+1", "two\nlines", "\\x1b[31mred"}


def test_the_base_may_be_a_folder_but_never_borrows_our_modules(tmp_path):
    root, env = repository(tmp_path)
    other = write(tmp_path / "other", {**ONE_TO_ONE, "workbench.toml": ""})
    assert wb(root, "compare", "--base", other, env=env).report["counts"]["states_different"] == 5
    git(tmp_path, "rm", "-r", "--cached", "src")
    git(tmp_path, "commit", "-m", "without the application")
    outcome = wb(root, "compare", "--base", "HEAD", env=env)
    assert (outcome.status, "from the working tree" in outcome.err) == (2, True)
    assert "neither a git ref" in wb(root, "compare", "--base=--help", env=env).err


def test_another_checkout_runs_its_own_application_and_keyed_reactors_are_compared(tmp_path):
    (top := tmp_path / "ours").mkdir()
    root, env = repository(top)
    reactor = DECIDE.replace('"decision"', '"mail", key=lambda event: 0').replace('"no"', "rule.TEXT")
    write(top, {"events/projections/react.py": reactor, "src/app/rule.py": RULE + "\nTEXT = 'no'"})
    other = shutil.copytree(top, tmp_path / "theirs")
    write(top, {"src/app/rule.py": RULE + "\nTEXT = 'sorry'"})
    assert wb(root, "compare", "--base", other / "events", env=env).codes == ["calls-changed"]
