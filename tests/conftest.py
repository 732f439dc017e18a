import gc
import os
import uuid

import pytest
from builder import ProjectFolder
from hypothesis import HealthCheck, settings
from samples import MEMBERS
from support import sql, throwaway_mysql, throwaway_postgres
from tiers import tier_of

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def postgres_server():
    with throwaway_postgres() as url:
        yield url


@pytest.fixture
def new_postgres(postgres_server):
    """Makes empty databases, and returns the URL of each."""
    names = []

    def create():
        names.append(f"test_{uuid.uuid4().hex}")
        sql(postgres_server, f"CREATE DATABASE {names[-1]}")
        return f"{postgres_server.rpartition('/')[0]}/{names[-1]}"

    yield create
    for name in names:
        disconnect = f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'"
        sql(postgres_server, disconnect, f"DROP DATABASE {name}")  # version 12 has no `WITH (FORCE)`


@pytest.fixture
def postgres(new_postgres):
    return new_postgres()


@pytest.fixture(scope="session")
def mysql_server():
    with throwaway_mysql() as url:
        yield url


@pytest.fixture
def new_mysql(mysql_server):
    """Makes empty databases, and returns the URL of each. They go with the server."""

    def create():
        sql(mysql_server, f"CREATE DATABASE {(name := f'test_{uuid.uuid4().hex}')}")
        return mysql_server + name

    return create


@pytest.fixture
def mysql(new_mysql):
    return new_mysql()


@pytest.fixture(params=os.environ.get("ENGINES", "sqlite postgres").split())
def database(request, tmp_path):
    """Where a store can be made: on SQLite and PostgreSQL, or on the ENGINES that are named."""
    return str(tmp_path / "events.db") if request.param == "sqlite" else request.getfixturevalue(request.param)


@pytest.fixture(params=os.environ.get("ENGINES", "sqlite postgres mysql").split())
def every_engine(request, tmp_path):
    """Like `database`, and on MariaDB too."""
    return str(tmp_path / "events.db") if request.param == "sqlite" else request.getfixturevalue(request.param)


@pytest.fixture
def folder(tmp_path):
    """An empty project."""
    return ProjectFolder(tmp_path).write({"workbench.toml": ""})


@pytest.fixture
def members(tmp_path):
    """The sample project with personal data. Its store is not yet filled."""
    return ProjectFolder(tmp_path, tmp_path / "events.db").write(MEMBERS)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark as slow whatever starts a server, runs the manual or installs the package. Then mark each tier."""
    for item in items:
        needs_server = {"postgres_server", "mysql_server"} & {*getattr(item, "fixturenames", ())}
        engine = item.callspec.id if hasattr(item, "callspec") else ""
        on_a_server = "postgres" in engine or "mysql" in engine
        if needs_server or on_a_server or item.path.name in ("test_docs.py", "test_packaging.py"):
            item.add_marker(pytest.mark.slow)
        if tier := tier_of(item.nodeid):
            item.add_marker(tier)


def pytest_collection_finish():
    """Commands run in this process too, so it collects garbage as rarely as `wb` does."""
    gc.set_threshold(50_000)
    gc.freeze()
