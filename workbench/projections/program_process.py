"""The process of a running program, and its pipes."""

import os
import queue
import shutil
import subprocess
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

from workbench import system
from workbench.guard import kernel
from workbench.guard.bypass import bypass
from workbench.json_values import codec

BATCH_EVENTS = 500


class ExchangeFailed(Exception):
    """A program gave no answer. The message says what it did instead."""

    def __init__(self, how: str, *, printed: str = "", timed_out: bool = False) -> None:
        super().__init__(how)
        self.printed = printed
        self.timed_out = timed_out


class ProgramProcess:
    """A running program. Threads serve its pipes, so that no read or write can outlast the time limit."""

    def __init__(self, command: list[str], folder: Path) -> None:
        # Windows looks for a program neither in `cwd` nor as a batch file, which `npx` is there.
        program = folder / command[0] if os.path.dirname(command[0]) else command[0]
        command = [shutil.which(str(program)) or command[0], *command[1:]]
        pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        pipes["preexec_fn"] = kernel.let_supervisor_read if kernel.state.confined else None
        self._child: Any = subprocess.Popen(command, cwd=folder, **system.APART, **pipes)
        self.owner = os.getpid()

        self._requests = queue.SimpleQueue[bytes]()
        self._answers = queue.SimpleQueue[bytes]()
        self._errors = deque[bytes](maxlen=20)
        self._stderr_thread = threading.Thread(target=self._read_stderr, daemon=True)
        self._stderr_thread.start()
        for serve in (self._send_requests, self._read_answers):
            threading.Thread(target=serve, daemon=True).start()

    def _send_requests(self) -> None:
        with suppress(OSError), self._child.stdin:
            while request := self._requests.get():
                self._child.stdin.write(request)
                self._child.stdin.flush()

    def _read_answers(self) -> None:
        with suppress(OSError), self._child.stdout:
            while self._answers.qsize() < 10 * BATCH_EVENTS:
                line = self._child.stdout.readline(8 * codec.MAX_PAYLOAD_BYTES)
                if not line:
                    break
                self._answers.put(line)
        self._answers.put(b"")

    def _read_stderr(self) -> None:
        with self._child.stderr:
            while line := self._child.stderr.readline(1000):
                self._errors.append(line)

    def send(self, requests: bytes) -> None:
        """Queue lines for the program's standard input."""
        self._requests.put(requests)

    def receive(self, timeout: float) -> bytes:
        """Return the next line of the program's output. Raises `ExchangeFailed` if none comes."""
        try:
            if answer := self._answers.get(timeout=timeout):
                return answer
            raise ExchangeFailed(f"ended with status {self._child.wait(timeout)}")
        except (queue.Empty, subprocess.TimeoutExpired):
            raise ExchangeFailed(f"gave no answer within {timeout:g} seconds", timed_out=True) from None

    def stop(self) -> str:
        """Kill the process, and return the end of its standard error."""
        self._requests.put(b"")
        with bypass():
            if self._child.poll() is None:
                system.kill_with_children(self._child)  # a launcher such as npx leaves the work to one
        self._stderr_thread.join(1)
        return b"".join(self._errors.copy()).decode(errors="replace")[-1500:]
