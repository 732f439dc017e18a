"""Run the manual's examples, and keep the output that they show current.

`python tests/manual.py [PAGE ...]` rewrites the outputs that are out of date.
"""

import os
import re
import subprocess
import sys
import tempfile
from difflib import SequenceMatcher
from pathlib import Path

from workbench.commands.demo import create_bank

REPO = Path(__file__).parent.parent
PAGES = [it for it in [REPO / "README.md", *sorted(REPO.glob("docs/*.md"))] if "```console" in it.read_text("utf-8")]
PROGRAMS = Path(sys.executable).parent
START_EMPTY = ("README.md", "tutorial.md", "models.md")  # the other pages start in the example bank
BLOCK = re.compile(r"^```(\w+)(?: title=\"([^\"]+)\")?\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
ELISION = re.compile(r"^ *\.\.\.\n", re.MULTILINE)
VERDICT = re.compile(r"(PASSED|FAILED): .*\n( .*\n)*")
VARYING = [
    r"\d+\.\d+( \(\S+ to \S+\))? +\d+\.\d+ +\d+\.\d+$",  # a row of the speed table
    r"\d+\.\d+\s*(s|MB)\b",
    r"\d{4}-\d\d-\d\dT[\d:+]+",
    r"\b[0-9a-f]{12,}",  # the id of a key or of an Alembic revision
    r"[\d,]+(?=\s+(inputs|generated\s+events))",  # depends on the version of Hypothesis
    r"(?<!\S)--+(?!\S)",  # the rule under a column's heading
]


def refreshed(page, folder, programs=PROGRAMS, as_on_linux=str):
    """Run a page's examples in an empty folder, and return its text with every outdated output replaced.

    `programs` is the folder with the `wb` and the `python` to use. `as_on_linux` rewrites what they print elsewhere.
    """

    def refresh_command(match):
        command, shown = match.groups()
        output = as_on_linux(run(command, folder, programs))
        return f"$ {command}\n{shown if is_current(shown, output) else elide_like(shown, output)}"

    def refresh_block(match):
        language, title, text = match.groups()
        if title:
            (folder / title).parent.mkdir(parents=True, exist_ok=True)
            (folder / title).write_text(text, encoding="utf-8")
        return f"```console\n{COMMAND.sub(refresh_command, text)}```" if language == "console" else match[0]

    if page.name not in START_EMPTY:
        create_bank(folder, events=3000)
    return BLOCK.sub(refresh_block, page.read_text(encoding="utf-8"))


def run(command, folder, programs):
    """Run a command, check its exit status, and return its output with a made-up user and folder."""
    env = {**os.environ, "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}", "LOGNAME": "alice"}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(["bash", "-c", command], cwd=folder, env=env, text=True, **pipes)
    expected = int(match[1]) if (match := re.search(r"# exit (\d+)$", command)) else 0
    assert (done.returncode, "Traceback" in done.stdout) == (expected, False), f"$ {command}\n{done.stdout}"
    return done.stdout.replace(str(folder.resolve()), "/home/alice/demo")


def words(text):
    """Split text into words, with `#` for whatever varies between runs. Padding and line breaks do not count."""
    return re.sub("|".join(VARYING), "#", text, flags=re.MULTILINE).split()


def is_current(shown, output):
    """Tell whether a page shows this output. A line `...` stands for any lines, but not for the verdict or for all."""
    excerpts = ["".join(f"{word} " for word in words(it)) for it in ELISION.split(shown)]
    verdict = VERDICT.match(output)
    if verdict and len(excerpts[0].split()) < len(words(verdict[0])):
        return False
    if output.strip() and not any(excerpts):
        return False
    pattern = "(?:.* )?".join(map(re.escape, excerpts))
    return bool(re.fullmatch(pattern, "".join(f"{word} " for word in words(output))))


def elide_like(shown, output):
    """Shorten the output to its verdict and the lines most like those that the page showed, with `...` for the rest."""
    excerpts = [it for it in ELISION.split(shown) if it.strip()]
    if not (excerpts and output and ELISION.search(shown)):
        return output
    lines = output.splitlines(keepends=True)
    verdict = VERDICT.match(output)
    kept = set(range(verdict[0].count("\n") if verdict else 0))
    for excerpt in excerpts:
        kept.update(most_similar(excerpt, lines))
    text = "".join(line if number in kept else "...\n" for number, line in enumerate(lines))
    return re.sub(r"(?m)^(\.\.\.\n)+", "...\n", text)


def most_similar(excerpt, lines):
    """Return the range of lines that is most like the excerpt, and about as long."""
    wanted, length = words(excerpt), excerpt.count("\n")

    def similarity(span):
        ratio = SequenceMatcher(None, wanted, words("".join(lines[span.start : span.stop])), autojunk=False).ratio()
        return ratio, -abs(len(span) - length)

    sizes = range(max(1, length - 3), length + 4)
    return max((range(start, start + size) for start in range(len(lines)) for size in sizes), key=similarity)


if __name__ == "__main__":
    for page in [Path(name) for name in sys.argv[1:]] or PAGES:
        with tempfile.TemporaryDirectory() as folder:
            page.write_text(refreshed(page, Path(folder)), encoding="utf-8")
