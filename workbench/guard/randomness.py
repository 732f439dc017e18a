"""In a handler, random values follow from the stream's id and the event's index in it."""

import os
import random
from collections.abc import Callable
from typing import Any

from workbench.findings import Code
from workbench.guard import watch
from workbench.guard.context import GuardContext
from workbench.guard.patching import Diverted, Patches

CHANCE_IN_STEP = Code(
    "chance-in-step",
    "A step draws a random value. Nothing pins it in production, so a stored event would differ at each reading.",
    "Derive the value from the event, for example with `uuid.uuid5`.",
)
_SHARED: random.Random = random.seed.__self__  # type: ignore[attr-defined]  # behind the module's functions
_SOURCES = ("random", "getrandbits")  # every other method of a generator draws from these


class _Dice:
    """A generator that belongs to one handler's call, or to one row's steps."""

    def __init__(self) -> None:
        self._generator = random.Random(0)
        self._owner: object = None

    def seed(self, scene: GuardContext, seed: Any) -> None:
        self._owner = scene.event or scene.row
        self._generator.seed(seed)

    def of(self, scene: GuardContext | None) -> random.Random | None:
        """None where values are real."""
        if scene is None or scene.row is None:
            return None
        if self._owner is not (scene.event or scene.row):
            if scene.event is None:
                watch.report(scene, CHANCE_IN_STEP, "A step draws a random value.")
                return None
            self.seed(scene, f"{scene.index} {scene.row.stream_id}")
        return self._generator


_dice = _Dice()


def install(patches: Patches) -> None:
    patches.divert(os.urandom, _urandom)  # and with it uuid4, secrets and SystemRandom
    patches.divert(random.Random.seed, _seed)
    patches.divert(random.Random.gauss, _gauss)
    for name in _SOURCES:
        patches.set(_SHARED, name, Diverted(getattr(_SHARED, name), _draw))
        patches.divert(getattr(random, name), _draw)


def _draw(original: Callable[..., Any], /, *args: Any) -> Any:
    generator = _dice.of(watch.asking_scene())
    return getattr(generator, original.__name__)(*args) if generator else original(*args)


def _urandom(original: Callable[[int], bytes], size: int, /) -> bytes:
    scene = watch.asking_scene()
    if scene and scene.event is None:  # no seed governs these bytes
        watch.report(scene, CHANCE_IN_STEP, "A step draws a random value.")
    elif generator := _dice.of(scene):
        return generator.randbytes(size)
    return original(size)


def _seed(original: Callable[..., None], generator: random.Random, a: Any = None, version: int = 2) -> None:
    """A generator without a seed draws from the dice. One with a seed is repeatable as it is."""
    if generator is _SHARED:
        if scene := watch.asking_scene():
            if a is not None:
                _dice.seed(scene, a)
            return
    elif a is not None:
        for name in _SOURCES:
            if isinstance(vars(generator).get(name), Diverted):
                delattr(generator, name)
    elif watch.held() and type(generator).random is random.Random.random:
        for name in _SOURCES:
            setattr(generator, name, Diverted(getattr(super(random.Random, generator), name), _draw))
    original(generator, a, version)


def _gauss(original: Callable[..., float], generator: random.Random, /, *args: Any, **kwargs: Any) -> float:
    """It draws values in pairs, and would keep the second for the next event."""
    dice = _dice.of(watch.asking_scene()) if isinstance(generator.random, Diverted) else None
    return original(dice or generator, *args, **kwargs)
