"""Entering the guard. All user code runs inside `guarded` or `guarded_import`."""

import os
import pickle
import re
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import NoReturn, TypeVar

from workbench.config import Config
from workbench.errors import WorkbenchError
from workbench.files.private import private_root
from workbench.guard import blocking, clock, connections, console, databases, files, kernel, native, randomness
from workbench.guard.connections import cutting_connections
from workbench.guard.context import GuardContext
from workbench.guard.patching import Patches
from workbench.guard.stubs import Stub
from workbench.guard.user_code import GuardScope, scopes, user_threads
from workbench.results.findings import refuse

T = TypeVar("T")
# Patches are process-wide, so one thread at a time enters the guard.
_lock = threading.RLock()
_installed: list[Patches] = []


def confine(folder: str) -> None:
    """Have the kernel guard this process for good, if it can. User code may write only in `folder`."""
    kernel.install(folder)
    if kernel.state.confined:
        from workbench.guard import attempts

        attempts.listen()
    else:
        sys.addaudithook(native.audit)


def weaker_guard() -> str:
    """Return the sentence for the verdict where the kernel does not guard this process."""
    if kernel.state.confined is False:
        return "The guard is weaker on this system: it stops the side effects of Python code, and not those of C code."
    return ""


def call_confined(function: Callable[[], T]) -> T:
    """Call a function in a confined copy of this process, which belongs to the user and must stay as it is."""
    if kernel.state.confined is not None or sys.platform != "linux" or not hasattr(os, "fork"):
        return function()
    answers, answer = os.pipe()
    with private_root() as folder, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
        if not child:
            _answer(function, folder, answer)
        os.close(answer)
        try:
            with open(answers, "rb") as pipe:
                error, result = pickle.load(pipe)
        except (EOFError, pickle.UnpicklingError):
            raise WorkbenchError("The process that ran the steps ended without an answer.") from None
        finally:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
    if error:
        raise error
    return result  # type: ignore[no-any-return]


def _answer(function: Callable[[], object], folder: str, descriptor: int) -> NoReturn:
    try:
        with open(descriptor, "wb") as pipe:
            try:
                confine(folder)
                with cutting_connections(before=set()):
                    pass
                pipe.write(pickle.dumps((None, function())))
            except Exception as error:
                pipe.write(pickle.dumps((error, None)))
    finally:
        os._exit(0)


def _watched() -> AbstractContextManager[None]:
    if not kernel.state.confined:
        return nullcontext()
    from workbench.guard import attempts

    return attempts.watched()


@contextmanager
def guarded(config: Config, stubs: list[Stub]) -> Iterator[GuardContext]:
    """Enter the guard. While the context has a row, what this thread runs is blocked, stubbed and pinned."""
    context = GuardContext()
    with install_guard(config, context), clock.pin_clock(), Patches() as patches:
        for stub in stubs:
            stub.install(patches, context)
        with console.dropping_descriptors(), _watched():
            yield context
        if kernel.state.confined:  # the news of an attempt may come just after its event was dealt with
            refuse(context.faults)


@contextmanager
def guarded_import(config: Config) -> Iterator[None]:
    """Guard the import of the user's modules. Raises `Refusal` if the import attempts a side effect."""
    context = GuardContext()
    try:
        with install_guard(config, context, importing=True), _watched(), cutting_connections():
            yield
    except Exception as error:
        # The cause, even if the user's code raised something else. What a library has done without is no cause.
        refuse(context.faults or [fault for fault in context.denied if fault in _chain_of(error)])
        raise
    refuse(context.faults)


def _chain_of(error: BaseException | None) -> list[BaseException]:
    chain: list[BaseException] = []
    while error is not None and error not in chain:
        chain.append(error)
        error = error.__cause__ or error.__context__
    return chain


@contextmanager
def install_guard(config: Config, context: GuardContext | None = None, *, importing: bool = False) -> Iterator[None]:
    """Patch the process for a block. Nested entries reuse the patches."""
    names = filter(None, (config.upcasters, config.projections, config.app, config.models))
    packages = frozenset(re.split("[.:]", name)[0] for name in names)
    with _lock, ExitStack() as stack:
        if not _installed:
            patches = Patches()
            _installed.append(patches)
            with patches.in_one_pass():
                for part in (blocking, connections, files, databases, randomness):
                    part.install(patches)
        stack.callback(_uninstall)
        stack.enter_context(console.redirecting_streams())

        trusts_native = bool(config.native_code_is_safe)
        scopes.append(GuardScope(context or GuardContext(), threading.get_ident(), importing, packages, trusts_native))
        stack.callback(scopes.pop)
        yield


def _uninstall() -> None:
    # A thread that the user's modules started may still have work that a handler queued.
    if not scopes and not any(thread.is_alive() for thread in user_threads):
        _installed.pop().close()
