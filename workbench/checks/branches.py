"""Which way a call goes at each condition in the user's code, also within one line."""

import dis
import linecache
import sys
from collections.abc import Callable, Iterable
from functools import cache
from itertools import pairwise
from types import CodeType, FrameType
from typing import Any, NamedTuple

from workbench.results.findings import Place, is_users_file

# What the tested value is when an instruction jumps, and when it does not.
_OUTCOMES = {
    "IF_TRUE": ("true", "false"),
    "IF_FALSE": ("false", "true"),
    "IF_NONE": ("None", "other than None"),
    "IF_NOT_NONE": ("other than None", "None"),
}
_CAUGHT = "caught"
_BEFORE_A_JUMP = ("COPY", "TO_BOOL", "EXTENDED_ARG")


class Branch(NamedTuple):
    """One outcome of one condition."""

    place: Place
    column: int
    condition: str
    outcome: str

    @property
    def never(self) -> str:
        """Say that no call has taken this branch."""
        return "nothing is caught here" if self.outcome == _CAUGHT else f"`{self.condition}` is never {self.outcome}"


class _Jump(NamedTuple):
    offset: int
    target: int
    jumping: Branch | None
    going_on: Branch | None


class Tracer:
    """Follows calls. It knows the branches of the code that it was given, and of all that the calls have reached."""

    def __init__(self, codes: Iterable[CodeType]) -> None:
        self.known: set[Branch] = set()
        self._codes: set[CodeType] = set()
        self._taken: set[Branch] = set()
        for code in codes:
            self._meet(code)

    def taken_by(self, function: Callable[..., object], *arguments: Any) -> frozenset[Branch]:
        """Call a function, and return the branches that it takes."""
        self._taken = set()
        before = sys.gettrace()
        sys._getframe().f_trace_opcodes = True  # Python 3.12 reports no instruction unless some frame has asked before
        sys.settrace(self._on_call)
        try:
            function(*arguments)
        finally:
            sys.settrace(before)
        return frozenset(self._taken)

    def _meet(self, code: CodeType) -> None:
        if code not in self._codes:
            self._codes.add(code)
            for jump in _jumps(code).values():
                self.known.update(filter(None, [jump.jumping, jump.going_on]))

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        code = frame.f_code
        if not is_users_file(code.co_filename) or not (jumps := _jumps(code)):
            return None
        self._meet(code)
        pending: _Jump | None = None

        def on_instruction(frame: FrameType, event: str, argument: object) -> Any:
            nonlocal pending
            if event == "opcode":
                offset = frame.f_lasti
                if pending and offset != pending.offset:
                    branch = pending.jumping if offset == pending.target else pending.going_on
                    self._taken.update(filter(None, [branch]))
                pending = jumps.get(offset)
            return on_instruction

        frame.f_trace = on_instruction
        frame.f_trace_lines = False
        frame.f_trace_opcodes = True
        return on_instruction


@cache
def _jumps(code: CodeType) -> dict[int, _Jump]:
    """Return the conditional jumps by offset. A long one begins at a prefix, which some Pythons report instead."""
    jumps = {}
    tested = None  # the instruction that gave the value on top of the stack
    for previous, instruction in pairwise(dis.get_instructions(code)):
        if previous.opname not in _BEFORE_A_JUMP:
            tested = previous
        if tested and (jump := _jump_at(code, instruction, tested)):
            jumps[instruction.offset] = jump
            if previous.opname == "EXTENDED_ARG":
                jumps[previous.offset] = jump
    return jumps


def _jump_at(code: CodeType, jump: dis.Instruction, tested: dis.Instruction) -> _Jump | None:
    outcomes = next((pair for name, pair in _OUTCOMES.items() if name in jump.opname), None)
    positions = tested.positions
    if not outcomes or not positions or not positions.lineno or tested.opname == "WITH_EXCEPT_START":
        return None
    place = Place(code.co_filename, positions.lineno)
    column = positions.col_offset or 0
    if tested.opname == "CHECK_EXC_MATCH":
        return _Jump(jump.offset, jump.argval, None, Branch(place, column, "", _CAUGHT))
    condition = _source_at(place, positions)
    return _Jump(jump.offset, jump.argval, *(Branch(place, column, condition, outcome) for outcome in outcomes))


def _source_at(place: Place, positions: dis.Positions) -> str:
    line = linecache.getline(*place).rstrip().encode()  # the columns count bytes
    if positions.end_lineno != positions.lineno:
        return line[positions.col_offset :].decode(errors="replace") + " ..."
    return line[positions.col_offset : positions.end_col_offset].decode(errors="replace")
