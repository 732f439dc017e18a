import re
import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest
import reference
from manual import run_examples
from support import REPO, unavailable

import workbench
from workbench.cli import wb
from workbench.cli.demo import create_bank
from workbench.settings import Settings

DOCS = REPO / "docs"
# The tutorial is run from the wheel, in test_packaging.py.
WITH_EXAMPLES = [
    it.name for it in sorted(DOCS.glob("*.md")) if "```console" in it.read_text() and it.stem != "tutorial"
]


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_examples_run(tmp_path, name):
    if name == "other-languages.md" and not shutil.which("node"):
        unavailable("needs Node.js")
    create_bank(tmp_path, events=3000)
    assert run_examples(DOCS / name, tmp_path, Path(sys.executable).parent)


@pytest.mark.parametrize("name", reference.PAGES)
def test_the_reference_pages_are_those_of_the_code(name):
    assert (DOCS / name).read_text(encoding="utf-8") == reference.PAGES[name](), "run python tests/reference.py"


def test_every_command_and_option_says_what_it_does():
    for command in wb.commands.values():
        assert command.help and f"wb {command.name}" in command.epilog
        assert all(it.help or it.hidden for it in command.params if it.param_type_name == "option")


def test_a_code_has_one_meaning():
    assert [name for name, count in Counter(code.name for code in reference.codes()).items() if count > 1] == []


def test_every_public_name_and_setting_is_documented():
    api, configuration = ((DOCS / name).read_text() for name in ("api.md", "configuration.md"))
    assert [name for name in workbench.__all__ if not re.search(rf"[`@ \[]{name}[`(]", api)] == []
    assert [key for key in Settings.__struct_fields__ if not re.search(rf"`\[?{key}\b", configuration)] == []


def test_every_link_leads_somewhere():
    for page in [*REPO.glob("*.md"), *DOCS.glob("*.md")]:
        for file, anchor in re.findall(
            r"]\((?!http)([^)#]*)#?([^)]*)\)", re.sub(r"(?s)```.*?```", "", page.read_text())
        ):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert not anchor or anchor in anchors, (page.name, file, anchor)
