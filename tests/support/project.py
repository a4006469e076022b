"""A folder with a config and a database, used as a user would."""

import io
import json
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import sqlalchemy as sa

from recmill.cli.main import main
from recmill.core.recommend.list_kinds import LISTS

RECMILL = str(Path(sys.executable).parent / "recmill")
SHOP = """
[interactions]
table = "events"
user = "user_id"
item = "item_id"
time = "at"

[items]
table = "items"
id = "item_id"
available = "available"
label = "title"
features = { genre = "category" }

[users]
table = "users"
id = "user_id"
features = { taste = "category" }
"""
FIXED = '\n[models.svd]\nkind = "hybrid_svd"\nrank = 4\n'
USER = "user-1042"  # one of `named_shop`
START = pd.Timestamp("2024-01-01")


def shop_frames(users=120, items=40, seed=0):
    """Four tastes over 100 days. The last two users and the last two items have no events."""
    random, rows = np.random.default_rng(seed), []
    for user in range(users - 2):
        weights = np.where(np.arange(items - 2) % 4 == user % 4, 15.0, 1.0) / np.sqrt(4 + np.arange(items - 2))
        for item in random.choice(items - 2, random.integers(3, 9), replace=False, p=weights / weights.sum()):
            rows.append((1000 + user, f"i{item:02}", START + pd.Timedelta(minutes=int(random.integers(144_000)))))
    numbers = np.arange(items)
    return {
        "events": pd.DataFrame(rows, columns=["user_id", "item_id", "at"]),
        "items": pd.DataFrame(
            {
                "item_id": [f"i{n:02}" for n in numbers],
                "genre": [f"g{n % 4}" for n in numbers],
                "title": [f"Title {n}" for n in numbers],
                "available": 1,
            }
        ),
        "users": pd.DataFrame({"user_id": 1000 + np.arange(users), "taste": [f"t{n % 4}" for n in range(users)]}),
    }


def named_shop(project, more=FIXED):
    """With users' ids that a search of any file would find."""
    frames = shop_frames()
    for name in ("events", "users"):
        frames[name]["user_id"] = "user-" + frames[name].user_id.astype(str)
    return project.load(**frames).configure(SHOP + more)


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Project:
    def __init__(self, folder, url=None):
        self.folder, self.config = Path(folder), Path(folder) / "recmill.toml"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.url = url or f"sqlite:///{self.folder / 'shop.db'}"
        self.kind = sa.make_url(self.url).get_backend_name()
        self.engine = sa.create_engine(
            self.url, poolclass=sa.NullPool, connect_args={"timeout": 30} if self.kind == "sqlite" else {}
        )
        self.state = self.folder / ".recmill" / "shop"

    def configure(self, body, top=""):
        self.config.write_text(f'name = "shop"\ndatabase = "{self.url}"\n{top}\n{body}', encoding="utf-8")
        return self

    def load(self, if_exists="replace", **frames):
        for name, frame in frames.items():
            frame.to_sql(name, self.engine, index=False, if_exists=if_exists, chunksize=100_000)
        return self

    def shop(self, more=FIXED, **sizes):
        return self.load(**shop_frames(**sizes)).configure(SHOP + more)

    def add_events(self, *rows):
        self.load(
            "append",
            events=pd.DataFrame(
                [(user, item, pd.Timestamp(at)) for user, item, at in rows], columns=["user_id", "item_id", "at"]
            ),
        )

    def sql(self, *statements):
        """The last statement's rows."""
        with self.engine.begin() as connection:
            for statement in statements:
                result = connection.exec_driver_sql(statement, execution_options={"no_parameters": True})
            return [tuple(row) for row in result] if result.returns_rows else None

    def lists(self, view="recommendations"):
        """Of a view with an owner and no groups."""
        with self.engine.connect() as connection:
            key, _, member, *_ = connection.exec_driver_sql(f"SELECT * FROM shop_{view} LIMIT 0").keys()
        lists = {}
        for owner, position, entry in self.sql(f"SELECT {key}, position, {member} FROM shop_{view} ORDER BY position"):
            lists.setdefault(owner, []).append(entry)
            assert position == len(lists[owner]), "positions must run 1..n"
        return lists

    def views(self):
        """Each list view's rows, without their run."""
        return {name: self.sql(f"SELECT {', '.join(kind.columns)} FROM shop_{name}") for name, kind in LISTS.items()}

    def tables(self):
        inspector = sa.inspect(self.engine)
        return {*inspector.get_table_names(), *inspector.get_view_names()}

    def call(self, *arguments, expect=0):
        """In this process, which is quick."""
        out, err = io.StringIO(), io.StringIO()
        with mock.patch.object(sys, "argv", self._command(arguments)), redirect_stdout(out), redirect_stderr(err):
            try:
                main()
            except SystemExit as stop:
                result = Result(stop.code or 0, out.getvalue(), err.getvalue())
        assert expect is None or result.code == expect, f"exit {result.code}\n{result.out}\n{result.err}"
        return result

    def spawn(self, *arguments, **options):
        return subprocess.Popen(
            self._command(arguments), text=True, **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        )

    def command(self, *arguments, expect=0, **options):
        """In a real process."""
        process = self.spawn(*arguments, **options)
        out, err = process.communicate()
        assert process.returncode == expect, f"exit {process.returncode}\n{out}\n{err}"
        return Result(process.returncode, out, err)

    def _command(self, arguments):
        return [RECMILL, *map(str, arguments), "--config", str(self.config)]
