"""Refreshes with a cursor, beside writers, rollbacks, forgetting and lost files."""

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from recmill.sql.source import cursor
from recmill.tasks import ingest
from tests.support.interposing import during, raiser
from tests.support.project import FIXED, SHOP, USER, Project, named_shop, shop_frames
from tests.support.rescoring import assert_views_equal, rescored_views

WITH_CURSOR = SHOP.replace('time = "at"', 'time = "at"\ncursor = "id"')


@pytest.fixture(autouse=True)
def _few_recent_rows(monkeypatch):
    monkeypatch.setattr(cursor, "FEWEST_RECENT", 20)


@pytest.fixture
def shop(project):
    named_shop(project).sql(
        "ALTER TABLE events RENAME TO old",
        "CREATE TABLE events (id INTEGER PRIMARY KEY, user_id TEXT, item_id TEXT, at TEXT)",
        "INSERT INTO events (user_id, item_id, at) SELECT * FROM old ORDER BY at",
    )
    project.configure(WITH_CURSOR + FIXED).call("run")
    return project


def refresh(project, *options):
    """Whether it read only a few rows, and its notes. Either way the lists must be a full read's."""
    details = project.call("refresh", "--json", *options).json["details"]
    assert_views_equal(project.views(), rescored_views(project))
    return details["event_rows_read"] < 60, " ".join(details["notes"])


def kept_files(project):
    return [len(list(project.state.glob(f"{kind}/*"))) for kind in ("archives", "bookmarks")]


def test_edits_wait_for_a_full_refresh(shop):
    before = shop.lists()
    shop.sql(f"UPDATE events SET item_id = '{before[USER][0]}' WHERE user_id = '{USER}' AND id < 600")
    shop.call("refresh")
    assert shop.lists() == before
    assert refresh(shop, "--full") == (False, "")
    assert before[USER][0] not in shop.lists()[USER]
    assert refresh(shop) == (True, "")
    assert kept_files(shop) == [1, 1]
    shop.configure(SHOP + FIXED).call("refresh")
    assert kept_files(shop) == [0, 0]


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 4] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("mishap", "why"),
    [
        (lambda shop: flip_a_byte(next(shop.state.glob("archives/*"))), "gone or damaged"),
        (lambda shop: next(shop.state.glob("bookmarks/*")).unlink(), "gone or damaged"),
        (lambda shop: shop.sql("UPDATE events SET id = 0 WHERE id = 1"), "far behind"),
        (lambda shop: shop.sql("DELETE FROM events WHERE id > (SELECT max(id) - 3 FROM events)"), "backward"),
        (lambda shop: shop.configure(WITH_CURSOR + FIXED, 'time_zone = "Asia/Tokyo"'), "other settings"),
        (lambda shop: (shop.call("run"), shop.call("rollback")), "rollback"),
    ],
)
def test_a_mishap_costs_one_full_read(shop, mishap, why):
    mishap(shop)
    shop.add_events((USER, "i03", "2024-02-01"))
    read_few, notes = refresh(shop)
    assert not read_few
    assert why in notes
    assert refresh(shop) == (True, "")


def test_lists_are_published_even_if_the_events_cannot_be_kept(shop, monkeypatch):
    during(monkeypatch, ingest, "keep", raiser(OSError("No space left on device")))
    assert "could not be kept" in refresh(shop)[1]
    assert "kept no events" in refresh(shop)[1]


def test_kept_events_hold_no_forgotten_user(shop, monkeypatch):
    def is_stored(user):
        return any(user.encode() in path.read_bytes() for path in shop.state.rglob("*.npz"))

    shop.add_events((USER, "i03", "2024-04-01"), (USER, "i04", "2099-01-01"), ("user-1001", "i03", "2024-04-01"))
    refresh(shop)
    shop.call("forget", USER)
    assert not is_stored(USER)
    refresh(shop)
    shop.add_events((USER, "i05", "2024-04-02"))
    assert refresh(shop) == (True, "")
    assert not is_stored(USER)

    during(monkeypatch, ingest, "keep", lambda: shop.call("forget", "user-1001"))
    assert shop.call("refresh", "--json", "--full").json["status"] == "superseded"
    assert not is_stored("user-1001")


def test_refused_refreshes_keep_nothing_for_later_and_do_not_pile_up(shop):
    shop.sql("CREATE TABLE lost AS SELECT * FROM events WHERE id > 200", "DELETE FROM events WHERE id > 200")
    for _ in range(3):
        shop.call("refresh", expect=3)
    assert kept_files(shop) == [2, 2]
    shop.sql("INSERT INTO events SELECT * FROM lost")
    assert refresh(shop) == (True, "")


@settings(max_examples=4, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
@given(st.permutations([*range(4), *range(4), "refresh", "refresh"]), st.randoms(use_true_random=False))
def test_lists_equal_a_full_reads_beside_concurrent_writers(postgresql, tmp_path_factory, prefect, steps, random):
    """Each writer inserts at its first step, and commits at its second."""
    project = Project(tmp_path_factory.mktemp("shop"), postgresql.new_database()).load(**shop_frames())
    project.sql("ALTER TABLE events ADD id bigserial PRIMARY KEY")
    project.configure(WITH_CURSOR + FIXED).call("run")
    writers = {}
    for step in [*steps, "refresh"]:
        if step == "refresh":
            read_few, _ = refresh(project)
            assert read_few
        elif step in writers:
            with writers[step] as connection:
                connection.commit()
        else:
            writers[step] = project.engine.connect()
            for _ in range(3):
                event = f"{random.randint(1000, 1125)}, 'i{random.randint(10, 39)}', '2024-0{random.randint(1, 4)}-09'"
                writers[step].exec_driver_sql(f"INSERT INTO events VALUES ({event})")
