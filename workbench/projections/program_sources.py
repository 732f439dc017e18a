"""What can be told of a program from the text of its scripts, without knowing their language."""

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from workbench.importing.modules import SCRIPTS

BRIDGE = Path(__file__).parent / "bridge"  # the protocol's other side, for JavaScript and TypeScript
_LARGEST_SCRIPT = 1_000_000  # bytes. A larger file is compiled, or bundled
_RELATIVE_IMPORT = re.compile(r"""(?:from|import|require)\s*\(?\s*["'](\.\.?/[^"'\n]+)["']""")
_LITERAL = re.compile(
    r"""  "(?P<double>[^"\\\n]*)" | '(?P<single>[^'\\\n]*)' | metadata\??\.(?P<key>\w+)
        | (?<![\w.])(?P<number>\d{1,15}(?:\.\d+)?)(?![\w.])""",
    re.VERBOSE,
)


class ProgramSources:
    """The files that a command names, and the scripts that those import by a relative path."""

    def __init__(self, named: list[Path]) -> None:
        self._named = named

    @cached_property
    def files(self) -> list[Path]:
        """The nearest come first."""
        found = list(self._named)
        for file in found:
            for name in _RELATIVE_IMPORT.findall(_text_of(file)):
                script = next(filter(Path.is_file, _spellings(file.parent / name)), None)
                if script and script.resolve() not in map(Path.resolve, found):
                    found.append(script.resolve())
        return found

    @cached_property
    def text(self) -> str:
        """The application's own code, without the bridge and without its imports."""
        texts = (_text_of(file) for file in self.files if file.name != "wb.mjs")
        return _RELATIVE_IMPORT.sub("", "\n".join(texts))

    @cached_property
    def literals(self) -> list[str | int | float]:
        """The texts and numbers in the code, and the keys of the metadata that it names."""
        found: list[str | int | float] = []
        for match in _LITERAL.finditer(self.text):
            text = match[match.lastgroup or 0]
            if match.lastgroup != "number":
                found.append(text)
            else:
                found.append(float(text) if "." in text else int(text))
        return list(dict.fromkeys(found))


def _text_of(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="replace") if file.stat().st_size <= _LARGEST_SCRIPT else ""


def _spellings(path: Path) -> Iterator[Path]:
    """An import may leave the suffix out, name a folder, or say `.js` for a file of TypeScript."""
    if path.suffix in SCRIPTS:
        yield path
        yield path.with_suffix(path.suffix.replace("j", "t"))
    for suffix in SCRIPTS:
        yield Path(f"{path}{suffix}")
        yield path / f"index{suffix}"
