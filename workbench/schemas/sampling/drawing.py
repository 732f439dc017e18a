"""Taking values out of a Hypothesis strategy, the same ones for the same seed."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from typing import Any
from unittest import mock

import hypothesis
from hypothesis import errors
from hypothesis.internal.conjecture import providers
from hypothesis.strategies import SearchStrategy


def draw(strategy: SearchStrategy[Any], count: int, seed: int = 0) -> list[Any]:
    """Draw up to `count` values: fewer if the strategy runs out, or filters away most of what it makes."""
    if hypothesis.currently_in_test_context():  # a user's own property test, inside which no other may run
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(draw, strategy, count, seed).result()
    found: list[Any] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=max(count, 1),
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
        database=None,
        deadline=None,
        derandomize=False,
    )
    @hypothesis.given(strategy)
    def keep(value: Any) -> None:
        found.append(value)

    if count:
        with suppress(errors.Unsatisfiable, errors.InvalidArgument), _without_literals_of_modules():
            keep()
    return found


def _without_literals_of_modules() -> AbstractContextManager[object]:
    """Hypothesis also draws literals from the source of whatever is imported, and has no setting against that.

    The values would then differ between commands and machines, and each process would parse the whole application.
    """
    return mock.patch.object(providers, "is_local_module_file", lambda path: False, create=True)
