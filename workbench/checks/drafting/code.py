"""The source text of a drafted step."""

import re
from typing import NamedTuple

from workbench.checks.drafting.draft import literal
from workbench.events import Kind


class StepCode(NamedTuple):
    """A step before it has a place: the name that it is imported by and its own names may be taken there."""

    maker: str  # `upcast`, `split`, `rename` or `drop`
    source: Kind
    targets: list[Kind]
    body: list[str]
    down: list[str] | None = None
    discards: tuple[str, ...] = ()
    reason: str = ""  # of a drop

    @property
    def name(self) -> str:
        """The name of the step, and of its file."""
        if self.maker == "drop":
            return f"drop_{identifier(self.source)}"
        return identifier(self.targets[0])

    @property
    def is_call(self) -> bool:
        """Whether the step is one call, and has no function."""
        return self.maker in ("rename", "drop")

    def text(self, maker: str, suffix: str = "") -> str:
        """Write the step, with the given spelling of its maker and a suffix for its names."""
        name = self.name + suffix
        arguments = [literal(str(self.source)), self._destination()]
        if self.is_call:
            return f"{name} = {maker}({', '.join(arguments)})\n"
        definitions = []
        if self.discards:
            arguments.append(f"discards=[{', '.join(map(literal, self.discards))}]")
        if self.down is not None:
            inverse = f"back_to_{identifier(self.source)}{suffix}"
            definitions.append(_function(inverse, "parts" if self.maker == "split" else "data", self.down))
            arguments.append(f"down={inverse}")
        definitions.append(f"@{maker}({', '.join(arguments)})\n{_function(name, 'data', self.body)}")
        return "\n\n".join(definitions)

    def _destination(self) -> str:
        if self.maker == "drop":
            return f"reason={literal(self.reason)}"
        targets = ", ".join(literal(str(kind)) for kind in self.targets)
        return f"into=[{targets}]" if self.maker == "split" else f"to={targets}"


class DraftedStep(NamedTuple):
    """A step's code, with what the user must look over and what the user must still write."""

    code: StepCode
    decided: list[str]
    questions: list[str]


def identifier(kind: Kind) -> str:
    """Return a name for a function or a module, such as `money_deposited_v2`."""
    words = re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", str(kind)).lower())
    name = "_".join(words)[-100:]
    return name if name[0].isalpha() else f"event_{name}"


def _function(name: str, parameter: str, statements: list[str]) -> str:
    return f"def {name}({parameter}):\n" + "".join(f"    {line}\n" for line in statements)
