import os
from contextlib import ExitStack, nullcontext
from importlib import import_module
from tempfile import TemporaryDirectory

import pytest
from hypothesis import settings

from recmill.flows.local_server import prefect_server
from tests.support import data, servers
from tests.support.project import Project

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


SERVER_IS_UP = pytest.StashKey()


def pytest_configure(config):
    """Prefect reads its server's address when it is imported, so ours starts before any test module loads."""
    if getattr(config.option, "numprocesses", None):  # this process only hands the tests out
        return
    exits = ExitStack()
    config.add_cleanup(exits.close)
    os.environ.pop("PREFECT_API_URL", None)
    os.environ["PREFECT_HOME"] = exits.enter_context(TemporaryDirectory())
    config.stash[SERVER_IS_UP] = exits.enter_context(prefect_server())


@pytest.fixture(scope="session")
def prefect(pytestconfig):
    """One real server for every flow that the tests run."""
    return pytestconfig.stash[SERVER_IS_UP]()


@pytest.fixture(autouse=True)
def _engine(request):
    is_real = "prefect" not in request.fixturenames or request.node.get_closest_marker("real_prefect")
    # Imported only now, when Prefect's address is set.
    with nullcontext() if is_real else import_module("tests.support.plain_calls").plain_calls():
        yield


@pytest.fixture(scope="session")
def postgresql():
    with servers.Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def mysql():
    with servers.mysql_server() as server:
        yield server


@pytest.fixture(scope="session")
def s3():
    with import_module("tests.support.buckets").s3_server() as buckets:
        yield buckets


@pytest.fixture
def project(tmp_path, prefect):
    """On SQLite."""
    return Project(tmp_path)


@pytest.fixture(params=["sqlite", "postgresql", "mysql"])
def anywhere(request, tmp_path, prefect):
    """A project on each database that takes output."""
    return Project(
        tmp_path, None if request.param == "sqlite" else request.getfixturevalue(request.param).new_database()
    )


@pytest.fixture
def real_data():
    if not data.FOLDER.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no data sets in {data.FOLDER}; set RECMILL_DATA")
    return data
