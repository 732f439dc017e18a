"""The pytest plugin. Every pytest run beside `wb` imports it, so it loads nothing until a project is collected."""

from pathlib import Path

import pytest

from workbench.libraries import needing_full_install


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add the `--wb` options."""
    group = parser.getgroup("workbench", "upcasters")
    group.addoption("--wb", action="store_true", help="Add a test for each step of the project in this folder.")
    group.addoption("--wb-examples", type=int, metavar="N", help="Random inputs for each step.")
    group.addoption("--wb-seed", type=int, metavar="N", help="Other random inputs.")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    """Collect a workbench.toml as a project's tests."""
    if file_path.name != "workbench.toml":
        return None
    with needing_full_install("Testing a workbench.toml"):
        from workbench.checks.pytest_items import ProjectFile

    return ProjectFile.from_parent(parent, path=file_path)


@pytest.hookimpl(tryfirst=True)  # before -k and -m select among them
def pytest_collection_modifyitems(session: pytest.Session, config: pytest.Config, items: list[pytest.Item]) -> None:
    """Add the project's tests for `--wb`, which helps where pytest does not collect a workbench.toml."""
    if config.getoption("--wb"):
        with needing_full_install("The option --wb"):
            from workbench.checks.pytest_items import add_project

        add_project(session, items)
