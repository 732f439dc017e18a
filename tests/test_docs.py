import re
import shutil
from collections import Counter

import manual
import pytest
import reference
from support import REPO, unavailable

import workbench
from workbench.cli import wb
from workbench.settings import Settings

DOCS = REPO / "docs"
OUTPUT = "PASSED: 2 events.\n\nKinds\n  ----  --\n  Paid   2\n\nWriting took 0.1 s.\nNext, run `wb lock`.\n"


@pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.name)
def test_the_examples_show_their_real_output(tmp_path, page):
    if page.name == "other-languages.md" and not shutil.which("node"):
        unavailable("needs Node.js")
    assert page.read_text(encoding="utf-8") == manual.refreshed(page, tmp_path), "run python tests/manual.py"


@pytest.mark.parametrize(
    ("shown", "current"),
    [
        (OUTPUT, True),
        ("PASSED: 2 events.\n...\n", True),
        ("PASSED: 2 events.\n...\n-- --\nPaid 2\n\nWriting took 12.5 s.\n...\n", True),
        ("PASSED: 3 events.\n...\n", False),
        ("PASSED: 2 events.\n", False),
        ("PASSED: 2 events.\n...\n  Paid   3\n...\n", False),
        ("...\nNext, run `wb lock`.\n", False),
        ("...\n", False),
        ("", False),
    ],
)
def test_an_outdated_or_missing_output_is_noticed(shown, current):
    assert manual.is_current(shown, OUTPUT) == current


def test_refreshing_an_output_keeps_its_elisions():
    shown = "PASSED: Read 2.\n...\nNow run `wb lock`.\n"
    assert manual.elide_like(shown, OUTPUT) == "PASSED: 2 events.\n...\nNext, run `wb lock`.\n"


@pytest.mark.parametrize("name", reference.PAGES)
def test_the_reference_pages_are_those_of_the_code(name):
    assert (DOCS / name).read_text(encoding="utf-8") == reference.PAGES[name](), "run python tests/reference.py"


def test_every_command_and_option_says_what_it_does():
    for command in wb.commands.values():
        assert command.help and f"wb {command.name}" in command.epilog
        assert all(it.help or it.hidden for it in command.params if it.param_type_name == "option")


def test_a_code_has_one_meaning():
    meanings = {(code.name, code.meaning) for code in reference.codes()}  # the fix may depend on the case
    counts = Counter(name for name, _ in meanings)
    assert [name for name, count in counts.items() if count > 1] == []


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
