from migration.conftest import guard_kept_ready  # noqa: F401
