"""Pinning randomness: in a handler, random values follow from the stream's id and the event's index in it."""

import os
import random
import time
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

from workbench.guard.context import GuardContext
from workbench.guard.patching import Intercepted, Patches
from workbench.guard.user_code import add_fault, current_scope, pinning_context
from workbench.results.findings import Code

CHANCE_IN_STEP = Code(
    "chance-in-step",
    "A step draws a random value. Nothing pins it in production, so a stored event would differ at each reading.",
    "Derive the value from the event, for example with `uuid.uuid5`.",
)
_SHARED: random.Random = random.seed.__self__  # type: ignore[attr-defined]  # behind the module's functions
_UUID_MODULES = ("uuid", "uuid6", "uuid_utils", "uuid_extensions")
_GREGORIAN = 0x01B21DD213814000  # tenths of a microsecond from 1582 to 1970
_SOURCES = ("random", "getrandbits")  # every other method of a generator draws from these


class _PinnedGenerator:
    """A generator that is seeded again for each handler call, or for each row's steps."""

    def __init__(self) -> None:
        self._generator = random.Random(0)
        self._owner: object = None

    def seed(self, context: GuardContext, seed: Any) -> None:
        self._owner = context.event or context.row
        self._generator.seed(seed)

    def get(self, context: GuardContext | None) -> random.Random | None:
        """Return the generator, or None where random values are not pinned."""
        if context is None or context.row is None:
            return None
        if self._owner is not (context.event or context.row):
            if context.event is None:
                add_fault(context, CHANCE_IN_STEP, "A step draws a random value.")
                return None
            self.seed(context, f"{context.index} {context.row.stream_id}")
        return self._generator


_pinned = _PinnedGenerator()


def install(patches: Patches) -> None:
    """Make `random`, UUIDs, `secrets` and `os.urandom` repeatable in handlers, and a fault in steps."""
    patches.intercept(os.urandom, _urandom)  # and with it uuid4, secrets and SystemRandom
    patches.intercept(random.Random.seed, _seed)
    patches.intercept(random.Random.gauss, _gauss)
    for name in _UUID_MODULES:
        patches.when_imported(name, partial(_pin_uuids, patches))
    for name in _SOURCES:
        patches.set(_SHARED, name, Intercepted(getattr(_SHARED, name), _draw))
        patches.intercept(getattr(random, name), _draw)


def _pin_uuids(patches: Patches, module: Any) -> None:
    """Pin a module's UUID functions. They keep a counter or draw in C, so the clock and `os.urandom` are not enough."""
    versions = (1, 6, 7) if module is uuid else (1, 4, 6, 7)
    for version in versions:
        function = getattr(module, f"uuid{version}", None)
        if callable(function):
            patches.intercept(function, partial(_uuid, getattr(module, "UUID", uuid.UUID), version))


def _uuid(cls: Any, version: int, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    context = pinning_context()
    if not context or (version == 7 and (args or kwargs)):
        return original(*args, **kwargs)
    bits = int.from_bytes(os.urandom(16))
    now = time.time_ns() if version != 4 and context.event and context.event.recorded_at else 0
    ticks = now // 100 + _GREGORIAN
    upper = {
        1: (ticks & 0xFFFFFFFF) << 32 | (ticks >> 32 & 0xFFFF) << 16 | ticks >> 48,
        4: bits >> 64,
        6: ticks >> 12 << 16 | ticks & 0xFFF,
        7: now // 10**6 << 16 | bits >> 116,
    }[version]
    return cls(int=(upper & ~0xF000 | version << 12) << 64 | 1 << 63 | bits % 2**62)


def _draw(original: Callable[..., Any], /, *args: Any) -> Any:
    generator = _pinned.get(pinning_context())
    return getattr(generator, original.__name__)(*args) if generator else original(*args)


def _urandom(original: Callable[[int], bytes], size: int, /) -> bytes:
    context = pinning_context()
    if context and context.event is None:  # no seed governs these bytes
        add_fault(context, CHANCE_IN_STEP, "A step draws a random value.")
    elif generator := _pinned.get(context):
        return generator.randbytes(size)
    return original(size)


def _seed(original: Callable[..., None], generator: random.Random, a: Any = None, version: int = 2) -> None:
    """Make an unseeded generator draw from the pinned one. A seeded generator is already repeatable."""
    if generator is _SHARED:
        if context := pinning_context():
            if a is not None:
                _pinned.seed(context, a)
            return
    elif a is not None:
        for name in _SOURCES:
            if isinstance(vars(generator).get(name), Intercepted):
                delattr(generator, name)
    elif current_scope() and type(generator).random is random.Random.random:
        for name in _SOURCES:
            setattr(generator, name, Intercepted(getattr(super(random.Random, generator), name), _draw))
    original(generator, a, version)


def _gauss(original: Callable[..., float], generator: random.Random, /, *args: Any, **kwargs: Any) -> float:
    """Use the pinned generator, since `gauss` draws in pairs and would keep the second value for the next event."""
    pinned = _pinned.get(pinning_context()) if isinstance(generator.random, Intercepted) else None
    return original(pinned or generator, *args, **kwargs)
