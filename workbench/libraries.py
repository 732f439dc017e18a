"""Naming the libraries that a feature needs, and that the small install leaves out."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from workbench.errors import WorkbenchError

_PACKAGE_OF_MODULE = {"yaml": "pyyaml"}


class MissingLibrary(WorkbenchError, ImportError):
    """A library is not installed. Code that tries an import, and does without, catches this too."""


@contextmanager
def needing(feature: str, *modules: str) -> Iterator[None]:
    """Run a block of imports, or say which of these libraries to install. A feature may import some only later."""
    missing = [_PACKAGE_OF_MODULE.get(module, module) for module in modules if find_spec(module) is None]
    if missing:
        raise MissingLibrary(f"{feature} needs more than is installed. Run `pip install {' '.join(missing)}`.")
    yield


@contextmanager
def needing_full_install(feature: str) -> Iterator[None]:
    """Run a block of imports, or ask for the full install. An application may have click and SQLAlchemy of its own."""
    for module in ("click", "filelock", "hypothesis", "sqlalchemy", "time_machine"):
        if find_spec(module) is None:
            raise MissingLibrary(
                f"{feature} needs the full install, and {module} is missing. "
                "Install upcast-workbench again, without `--no-deps`."
            )
    yield
