"""Running the examples of a page of the manual."""

import os
import re
import subprocess

BLOCK = re.compile(r"^```(\w+)(?: title=\"([^\"]+)\")?\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def run_examples(page, folder, programs):
    """`programs` is the folder with the `wb` and the `python` to use. Returns how many commands ran."""
    env, ran = {**os.environ, "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}, 0
    for language, title, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if title:
            (folder / title).parent.mkdir(parents=True, exist_ok=True)
            (folder / title).write_text(text, encoding="utf-8")
        for command in re.findall(r"^\$ (.*)", text, re.MULTILINE) if language == "console" else ():
            pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            done = subprocess.run(["bash", "-c", command], cwd=folder, env=env, text=True, **pipes)
            expected = int(match[1]) if (match := re.search(r"# exit (\d+)$", command)) else 0
            assert (done.returncode, "Traceback" in done.stdout) == (expected, False), f"$ {command}\n{done.stdout}"
            ran += 1
    return ran
