from migration.conftest import guard_installed  # noqa: F401
