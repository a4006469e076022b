"""Throwaway database servers on loopback."""

import itertools
import logging
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

PASSWORD = "s3cret-Pa55"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return found


def program(name):
    installed = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    found = installed[-1] if installed else shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    assert found, f"{name} is not installed; ./run test installs it on Debian and Ubuntu"
    return str(found)


class Server:
    def __init__(self):
        self.folder, self.port, self._numbers = (
            Path(tempfile.mkdtemp(prefix="recmill-")),
            free_port(),
            itertools.count(),
        )
        self._user = "nobody" if os.geteuid() == 0 else None  # neither server runs as root
        if self._user:
            shutil.chown(self.folder, self._user)

    def __enter__(self):
        self.initialize()
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def spawn(self, *command):
        with (self.folder / "log").open("a") as log:
            return subprocess.Popen(command, user=self._user, cwd=self.folder, stdout=log, stderr=log)

    def admin(self, *statements):
        engine = sa.create_engine(self.admin_url(), poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")
        with engine.connect() as connection:
            for statement in statements:
                connection.execute(sa.text(statement))

    def answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        try:
            self.admin("SELECT 1")
        except sa.exc.OperationalError:
            return False
        return True

    def new_database(self):
        name = f"db{next(self._numbers)}"
        self.admin(f"CREATE DATABASE {name}")
        return self.url(name)


class Postgres(Server):
    def __init__(self, durable=False):
        super().__init__()
        self._settings = [] if durable else ["-c", "fsync=off"]

    def url(self, name):
        return f"postgresql+psycopg://owner:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def admin_url(self):
        return self.url("postgres")

    def initialize(self):
        (self.folder / "password").write_text(PASSWORD)
        settings = ["-U", "owner", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "--no-sync"]
        assert self.spawn(program("initdb"), "-D", "data", *settings).wait() == 0, (self.folder / "log").read_text()

    def start(self):
        self.process = self.spawn(
            program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", *self._settings
        )
        wait_for(self.answers, "PostgreSQL")

    def stop(self):
        """At once, as in a crash."""
        self.process.send_signal(3)
        self.process.wait()


@contextmanager
def dask_cluster(workers=2, **environment):
    """A real scheduler, with each worker in a process of its own. A killed one is started again."""
    from distributed import Client, LocalCluster

    quiet = {
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
        "silence_logs": logging.CRITICAL,
    }
    with (
        LocalCluster(
            host="127.0.0.1", n_workers=workers, threads_per_worker=1, memory_limit=0, env=environment, **quiet
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


class MariaDB(Server):
    def url(self, name):
        return f"mysql+pymysql://owner:{PASSWORD}@127.0.0.1:{self.port}/{name}?charset=utf8mb4"

    def admin_url(self):
        return f"mysql+pymysql://root@/?unix_socket={self.folder}/socket"

    def initialize(self):
        settings = [
            "--no-defaults",
            f"--datadir={self.folder}/data",
            "--auth-root-authentication-method=normal",
            "--skip-test-db",
        ]
        assert self.spawn(program("mariadb-install-db"), *settings).wait() == 0, (self.folder / "log").read_text()

    def command(self):
        return [program("mariadbd"), "--no-defaults"]

    def start(self):
        places = [
            f"--datadir={self.folder}/data",
            f"--socket={self.folder}/socket",
            f"--port={self.port}",
            "--bind-address=127.0.0.1",
        ]
        settings = ["--character-set-server=utf8mb4", "--innodb-flush-log-at-trx-commit=2", "--skip-name-resolve"]
        self.process = self.spawn(*self.command(), *places, *settings)
        wait_for(self.answers, type(self).__name__)
        self.admin(
            f"CREATE USER IF NOT EXISTS 'owner'@'127.0.0.1' IDENTIFIED BY '{PASSWORD}'",
            "GRANT ALL ON *.* TO 'owner'@'127.0.0.1' WITH GRANT OPTION",
        )

    def stop(self):
        self.process.kill()
        self.process.wait()


class OracleMysql(MariaDB):
    def initialize(self):
        made = self.spawn(*self.command(), "--initialize-insecure", f"--datadir={self.folder}/data")
        assert made.wait() == 0, (self.folder / "log").read_text()

    def command(self):
        # The X protocol would listen on a fixed port, on every interface.
        return [os.environ["RECMILL_MYSQLD"], "--no-defaults", "--mysqlx=OFF", "--skip-log-bin"]


def mysql_server():
    """MariaDB, unless RECMILL_MYSQLD is the path of Oracle's `mysqld`."""
    return OracleMysql() if os.environ.get("RECMILL_MYSQLD") else MariaDB()
