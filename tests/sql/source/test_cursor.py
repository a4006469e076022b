"""Reading by a cursor gives the data that a full read gives, from few of the rows."""

from contextlib import ExitStack, nullcontext
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from recmill.core import storage
from recmill.core.data.archive import OutdatedError
from recmill.core.data.event_log import Horizon
from recmill.core.data.parsing.times import microseconds
from recmill.core.settings import Clock
from recmill.sql.dialects.connect import open_database
from recmill.sql.source import cursor
from recmill.sql.source.cursor_column import CursorColumn
from recmill.sql.source.reading import EVENTS, ingest, reading
from recmill.tasks.runtime.config import Config
from tests.support.project import Project

NOW = pd.Timestamp("2024-06-01")
PLAIN = '[interactions]\ntable = "events"\nuser = "user_id"\nitem = "item_id"\ntime = "at"\n'
RICH = (
    PLAIN
    + """value = "stars"
feedback = "ratings"
basket = "basket"
amount = "stars"
cursor = "id"
[items]
table = "items"
id = "item_id"
variant_of = "parent"
"""
)


@pytest.fixture(autouse=True)
def _few_recent_rows(monkeypatch):
    monkeypatch.setattr(cursor, "FEWEST_RECENT", 20)


def rows(first, count, seed=0):
    """Some are guests', and some are dated weeks before or after NOW."""
    random = np.random.default_rng([first, seed])
    ids = first + np.arange(count)
    users = pd.Series(random.integers(40 + first // 10, size=count)).map("u{}".format)
    return pd.DataFrame(
        {
            "id": ids,
            "user_id": users.where(random.random(count) < 0.9),
            "item_id": random.integers(30 + first // 50, size=count),
            "at": NOW + pd.to_timedelta(random.integers(-900, 60, count), "h"),
            "stars": random.integers(1, 6, count),
            "basket": ids // 3,
            "loaded": NOW + pd.to_timedelta(ids // 4 * 1_250_000, "us"),
        }
    )


def catalogue():
    return pd.DataFrame({"item_id": np.arange(34), "parent": np.arange(34) // 2 * 2})


class Readings:
    """One after another, each through a file, and each compared with a full read."""

    def __init__(self, project):
        self.config = Config.load(project.config)
        self.output = open_database("sqlite:///out.db", project.folder)
        self.output.create()
        self.as_of = NOW
        self.kept = self.like = None

    def next(self):
        """How many rows it read. Raises OutdatedError."""
        config, source = self.config, self.config.source()
        horizon = Horizon(microseconds(self.as_of.tz_localize("UTC").to_pydatetime()))
        by_cursor = cursor.CursorReading(config.sources, horizon, self.kept and storage.from_bytes(self.kept))
        read = ingest(source, self.output, config.sources, horizon, self.like, by_cursor.store, by_cursor.batches)
        whole = ingest(source, self.output, config.sources, horizon, self.like)
        assert_same_data(read.data, whole.data)
        assert by_cursor.source_rows == whole.source_rows[EVENTS]
        self.kept = storage.as_bytes((by_cursor.store.archive, by_cursor.bookmark()))
        self.like = read.data.without_events()
        return read.source_rows[EVENTS]


def assert_same_data(actual, expected):
    for one, other in ((actual.users, expected.users), (actual.items, expected.items)):
        assert one.ids.equals(other.ids)
        assert (one.eligible == other.eligible).all()
    assert actual.dropped == expected.dropped
    assert (actual.events.user == expected.events.user).all()
    assert (actual.events.item == expected.events.item).all()
    frames = [pd.DataFrame(data.events.columns) for data in (actual, expected)]
    pd.testing.assert_frame_equal(*(frame.sort_values(list(frame), ignore_index=True) for frame in frames))


@pytest.mark.parametrize("column", ["id", "loaded"])
def test_new_late_and_postdated_rows_are_found_in_every_database(anywhere, column):
    events = rows(0, 1000)
    late = events[events.id == 992]
    anywhere.load(events=events.drop(late.index).sample(frac=1, random_state=0), items=catalogue())
    readings = Readings(anywhere.configure(RICH.replace('cursor = "id"', f'cursor = "{column}"')))
    assert readings.next() == 999
    assert readings.next() <= 4
    anywhere.load("append", events=rows(1000, 10))
    assert readings.next() <= 14
    anywhere.load("append", events=late)
    assert readings.next() <= 40
    readings.as_of += pd.Timedelta(days=1)
    assert readings.next() <= 4


@pytest.mark.parametrize(
    ("database", "expression"),
    [
        ("postgresql", "id::numeric(20)"),
        ("postgresql", "loaded AT TIME ZONE 'UTC'"),
        ("postgresql", "DATE '2020-01-01' + id::int"),
        ("postgresql", "CASE WHEN id > 500 THEN id END"),
        ("mysql", "CAST(id AS DECIMAL(20))"),
        ("mysql", "LPAD(id, 9, '0')"),
    ],
)
def test_cursors_of_other_types(request, tmp_path, database, expression):
    project = Project(tmp_path, request.getfixturevalue(database).new_database()).load(events=rows(0, 1000))
    source = f'query = "SELECT events.*, {expression} AS mark FROM events"\ncursor = "mark"'
    readings = Readings(project.configure(PLAIN.replace('table = "events"', source), 'time_zone = "Asia/Tokyo"'))
    readings.next()
    project.load("append", events=rows(1000, 10))
    assert readings.next() <= 14


@pytest.mark.parametrize(("file", "column"), [("events.csv", "loaded"), ("events.parquet", "id")])
def test_a_file_that_grows(tmp_path, file, column):
    def write(events):
        (events.to_csv if file.endswith("csv") else events.to_parquet)(tmp_path / file, index=False)

    write(rows(0, 1000))
    config = PLAIN.replace('"events"', f'"{file}"') + f'cursor = "{column}"'
    (tmp_path / "recmill.toml").write_text(f'name = "shop"\ndatabase = "duckdb://"\n{config}')
    readings = Readings(Project(tmp_path))
    readings.next()
    write(pd.concat([rows(0, 1000), rows(1000, 10)]))
    assert readings.next() <= 14


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (["INSERT INTO events (id, user_id, item_id, stars) VALUES (700, 'u1', 1, 5)"], "far behind"),
        (["INSERT INTO events (id, user_id, item_id, stars) VALUES (-1, 'u1', 1, 5)"], "far behind"),
        (["INSERT INTO events (id, user_id, item_id, stars) VALUES (NULL, 'u1', 1, 5)"], "far behind"),
        (["DELETE FROM events WHERE id > 995"], "backward"),
        (["UPDATE events SET item_id = item_id + 1"], "backward"),
        (["INSERT INTO events (id, user_id, item_id, stars) VALUES (1000, 'u1', 1, 6)"], "scale"),
        (["UPDATE items SET parent = 0 WHERE item_id = 3"], "variant"),
    ],
)
def test_what_the_archive_cannot_follow_is_noticed(tmp_path, change, why):
    project = Project(tmp_path).load(events=rows(0, 1000).drop(700), items=catalogue()).configure(RICH)
    readings = Readings(project)
    readings.next()
    project.sql(*change)
    with pytest.raises(OutdatedError, match=why):
        readings.next()


@pytest.mark.parametrize("gap", [200, 990])
def test_a_deletion_does_not_hide_a_late_row(anywhere, gap):
    events = rows(0, 1000)
    readings = Readings(anywhere.load(events=events.drop(gap)).configure(PLAIN + 'cursor = "id"'))
    readings.next()
    anywhere.load("append", events=events.loc[[gap]]).sql(f"DELETE FROM events WHERE id = {gap - 1}")
    with nullcontext() if gap == 990 else pytest.raises(OutdatedError, match="far behind"):
        readings.next()


def test_another_layout_or_an_earlier_time_is_noticed(tmp_path):
    readings = Readings(Project(tmp_path).load(events=rows(0, 1000)).configure(PLAIN + 'cursor = "id"'))
    readings.next()
    users = readings.like.users
    readings.like = replace(readings.like, users=users.take(np.arange(len(users))[::-1]))
    with pytest.raises(OutdatedError, match="another model"):
        readings.next()
    readings.as_of -= pd.Timedelta(days=1)
    with pytest.raises(OutdatedError, match="as-of"):
        readings.next()


def test_small_numbers_in_new_rows_are_read_as_their_whole_column_is(tmp_path):
    events = rows(0, 1000)
    events["at"] = events["at"].dt.strftime("%Y%m%d").astype(int).where(events.id < 970, 1 + events.id % 3)
    project = Project(tmp_path).load(events=events).configure(PLAIN + 'cursor = "id"')
    readings = Readings(project)
    readings.next()
    assert readings.next() == 1


def test_a_serial_key_spares_the_source_from_counting_its_old_rows(postgresql, tmp_path):
    project = Project(tmp_path, postgresql.new_database()).load(events=rows(0, 50_000).drop([7, 30_000]))
    project.sql("ALTER TABLE events ADD PRIMARY KEY (id)", "ANALYZE events")
    config = Config.load(project.configure(PLAIN + 'cursor = "id"').config)
    readings = Readings(project)
    readings.next()
    _, bookmark = storage.from_bytes(readings.kept)
    with reading(config.source(), NOW.tz_localize("UTC"), Clock()) as reader:
        query = CursorColumn(reader, config.sources).tallies(bookmark.census.edges, bookmark.census.skipped).query
    assert project.sql(query) == [(0, 7, 0)]  # the ids before the first gap are too few to be sure of
    assert "Seq Scan" not in str(project.sql(f"EXPLAIN {query}"))


WRITERS = st.integers(0, 2)
STEPS = st.one_of(
    st.tuples(st.just("insert"), WRITERS, st.integers(1, 15)),
    st.tuples(st.sampled_from(["commit", "commit", "rollback"]), WRITERS),
    st.tuples(st.just("read"), st.integers(0, 20)),
)


@settings(max_examples=6, suppress_health_check=list(HealthCheck))
@given(steps=st.lists(STEPS, min_size=12, max_size=25), column=st.sampled_from(["id", "loaded"]))
def test_concurrent_writers_lose_no_row(postgresql, tmp_path, steps, column):
    project = Project(tmp_path, postgresql.new_database()).load(events=rows(0, 300), items=catalogue())
    readings = Readings(project.configure(RICH.replace('cursor = "id"', f'cursor = "{column}"')))
    next_id = 300
    with ExitStack() as connections:
        writers = [connections.enter_context(project.engine.connect()) for _ in range(3)]
        for step in [*steps, ("read", 0), ("commit", 0), ("commit", 1), ("commit", 2), ("read", 0)]:
            match step:
                case "insert", writer, count:
                    if not writers[writer].in_transaction():
                        writers[writer].begin()  # or pandas would commit
                    rows(next_id, count).to_sql("events", writers[writer], index=False, if_exists="append")
                    next_id += count
                case "read", hours:
                    readings.as_of += pd.Timedelta(hours=hours)
                    try:
                        readings.next()
                    except OutdatedError:
                        readings.kept = None
                        readings.next()
                case ending, writer:
                    getattr(writers[writer], ending)()
