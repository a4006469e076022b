"""Data as people really store it."""

import re
import uuid
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recmill.core import Dataset, InputError, Popular
from recmill.core.data.assemble import assemble
from recmill.core.data.catalogue import Catalogue, LinkTable, TagTable
from recmill.core.data.event_log import Horizon
from recmill.core.data.parsing import times as times_module
from recmill.core.data.parsing.columns import flags
from recmill.core.data.parsing.times import FAR_FUTURE, UNKNOWN, instants, microseconds, read_times
from recmill.core.settings import CatalogueColumns, Clock, EventColumns, Feature

NOON = datetime(2024, 4, 3, 12, tzinfo=UTC)


def events(users, items, **columns):
    return pd.DataFrame({"user_id": users, "item_id": items, **columns})


def features(values, kind):
    items = pd.DataFrame({"item_id": range(len(values)), "x": pd.Series(values, dtype=object)})
    return Dataset.from_frames(events([1], [0]), items=items, item_features={"x": kind}).items.features


@given(
    st.one_of(
        st.sets(st.integers(-(2**63), 2**63 - 1), min_size=2),
        st.sets(st.text(min_size=1).filter(str.isprintable).filter(str.strip), min_size=2),
    )
)
def test_ids_come_back_exactly(ids):
    first, *rest = ids
    table = pa.table({"user_id": [first, *rest, None], "item_id": [first, *rest, first]})
    found = Popular().fit(Dataset.from_frames(table)).recommend(1000, users=[first])
    assert set(found.item_id) == set(rest)
    assert set(found.user_id) == {first}


def test_ids_that_only_look_alike_stay_distinct():
    ids = ["007", "7", "a", "A", "a ", "🙂"]
    assert sorted(Dataset.from_frames(events(1, ids)).items.ids.to_pylist()) == sorted(ids)
    assert Dataset.from_frames(events(1, [uuid.UUID(int=5)])).items.ids.to_pylist() == [str(uuid.UUID(int=5))]
    with pytest.raises(InputError, match="too large to be exact"):
        Dataset.from_frames(events([2**53 + 1, None], [1, 2]))


@pytest.mark.parametrize("seven", [7, "7", 7.0, Decimal("7.00")])
@pytest.mark.parametrize("logged", [7, "7", 7.0])
def test_ids_join_across_types(logged, seven):
    data = Dataset.from_frames(events([1], [logged]), items=pd.DataFrame({"item_id": [seven]}))
    assert len(data.items) == 1
    assert data.items.eligible.all()


def test_tables_that_hardly_join_show_ids_from_both():
    with pytest.raises(InputError, match=r"\['SKU-1'.*\['sku-1'"):
        Dataset.from_frames(events(1, ["SKU-1", "SKU-2"]), items=pd.DataFrame({"item_id": ["sku-1", "sku-2"]}))


def test_dropped_rows_are_counted_by_reason():
    log = events(
        ["u", None, " ", "u", "u", "u", "u", "v"],
        ["a", "a", "a", "", "gone", "b", "c", "a"],
        n=[1, 1, 1, 1, 1, np.inf, 1, 1],
    )
    log["at"] = ["2024-01-01"] * 6 + ["2099-01-01", None]
    data = Dataset.from_frames(
        log, value="n", time="at", as_of="2025-01-01", items=pd.DataFrame({"item_id": list("abc")})
    )
    counts = {
        "no user": 2,
        "no item": 1,
        "after as-of": 1,
        "no time (kept as old history)": 1,
        "unusable value (kept as seen)": 1,
    }
    assert data.dropped == counts | {"item not in [items] (never recommended)": 1}
    assert data.item_counts.tolist() == [2, 0, 0, 1]
    assert Popular().fit(data).recommend().groupby("user_id").item_id.apply(list).to_dict() == {
        "u": ["c"],
        "v": ["b", "c"],
    }


def test_implicit_totals():
    log = events(
        [1] * 7 + list(range(2, 202)), [*"aabbccc", *"d" * 200], n=[1, 2, 1, -1, 0.1, 0.2, -0.3, *[1] * 199, 80_995]
    )
    liked = {
        transform: Dataset.from_frames(log, value="n", transform=transform).liked.toarray()
        for transform in ("binary", "log", "raw")
    }
    assert [matrix[0].tolist() for matrix in liked.values()] == [[1, 0, 0, 0], [2, 0, 0, 0], [3, 0, 0, 0]]
    assert liked["raw"].max() == 10
    assert Popular().fit(Dataset.from_frames(log, value="n")).recommend(users=[1]).item_id.tolist() == ["d"]


def test_event_types_have_weights():
    log = events(1, list("aabc"), kind=["View", "purchase ", "view", "hover"])
    data = Dataset.from_frames(log, type="kind", weights={"view": 1, "Purchase": 6})
    assert data.liked.toarray().tolist() == [[3, 1]]
    assert data.dropped == {"event type has no weight": 1}


def test_ratings():
    log = events(1, list("aabcd"), stars=[1, 5, 3, 0, 1], at=["2024-01-01", "2024-02-01", *["2024-01-01"] * 3])
    rules = {"value": "stars", "feedback": "ratings", "unrated": 0}
    latest = Dataset.from_frames(log, time="at", **rules)
    assert latest.ratings.toarray().tolist() == [[5, 3, 0, 1]]
    assert latest.liked_from == 4
    assert latest.seen.nnz == 4
    assert latest.liked.toarray().tolist() == [[1, 0, 0, 0]]
    assert Dataset.from_frames(log, liked_from=3, **rules).ratings.toarray().tolist() == [[3, 3, 0, 1]]
    stray = Dataset.from_frames(events(range(501), 1, stars=[1, 2, 3, 4, 5] * 100 + [55]), **rules)
    assert stray.liked_from == 4
    assert stray.ratings.data.max() == 5


def test_repeated_catalogue_rows():
    items = pd.DataFrame({"item_id": list("aab"), "brand": ["Nike", "nike ", "Puma"]})
    assert len(Dataset.from_frames(events([1], ["a"]), items=items, item_features={"brand": "category"}).items) == 2
    with pytest.raises(InputError, match="id 'a' twice"):
        Dataset.from_frames(
            events([1], ["a"]), items=items.assign(brand=list("xyz")), item_features={"brand": "category"}
        )


SPELLINGS = [
    "2024-04-03T12:00:00",
    "2024-04-03 12:00",
    " 2024-04-03T12:00:00Z ",
    "2024-04-03 14:00:00+02:00",
    "2024-04-03T07:00:00.000-0500",
    "2024-04-03 12:00:00 UTC",
    "2024/04/03 12:00",
    "3 Apr 2024 12:00",
    "April 3, 2024 12:00 PM",
    "1712145600",
]


@pytest.mark.parametrize(
    "value", [*SPELLINGS, NOON, NOON.replace(tzinfo=None), 1712145600, 1712145600_000, 1712145600.0, 1712145600 * 10**6]
)
def test_every_spelling_gives_the_same_instant(value):
    assert instants(pa.array([value, None]), Clock(), "at").tolist() == [microseconds(NOON), UNKNOWN]


def test_mixed_spellings_zones_and_formats():
    assert set(instants(pa.array([*SPELLINGS, ""]), Clock(), "at")) == {microseconds(NOON), UNKNOWN}
    paris = Clock(time_zone="Europe/Paris")
    assert set(instants(pa.array(["2024-04-03 14:00", "2024-04-03 12:00Z"]), paris, "at")) == {microseconds(NOON)}
    for day in (date(2024, 4, 3), "2024-04-03", 20240403):
        assert instants(pa.array([day]), paris, "at")[0] == microseconds(NOON - timedelta(hours=14))
    assert instants(pa.array(["03/04/2024 12"]), Clock(time_format="%d/%m/%Y %H"), "at")[0] == microseconds(NOON)


@pytest.mark.parametrize(
    "value", ["03/04/2024", "03-04-24", "soon", "2024-13-45", "2024-13-01", "2024-04-03 12:00 EST"]
)
def test_unclear_times_ask_for_a_format(value):
    with pytest.raises(InputError, match=f"{value}.*time_format"):
        instants(pa.array(["2024-01-01", value]), Clock(), "at")


@pytest.mark.parametrize(
    ("value", "name"), [(45385.5, "spreadsheet"), ("45385.5", "spreadsheet"), (2460404.0, "julian")]
)
def test_day_counts_are_not_taken_for_seconds(value, name):
    with pytest.raises(InputError, match=f"time_format = '{name}'"):
        instants(pa.array([value]), Clock(), "at")
    assert instants(pa.array([value, None]), Clock(time_format=name), "at").tolist() == [microseconds(NOON), UNKNOWN]
    assert instants(pa.array([value]), Clock(time_format="epoch"), "at")[0] == float(value) * 1e6


def test_local_times_just_ahead_of_now_ask_for_the_zone():
    now = datetime.now(UTC)
    log = events(range(200), 1, at=[(now + timedelta(hours=9 - hour / 4)).replace(tzinfo=None) for hour in range(200)])
    with pytest.raises(InputError, match="time_zone"):
        Dataset.from_frames(log, time="at", as_of=now)
    assert len(Dataset.from_frames(log, time="at", time_zone="Asia/Tokyo").users) == 200


def test_one_stray_time_does_not_move_the_end():
    times = [*pd.date_range("2011-01-01", periods=3000, freq="h"), pd.Timestamp("2020-01-01")]
    assert Dataset.from_frames(events(range(3001), 1, at=times), time="at").timeline[0] < microseconds(
        datetime(2011, 6, 1, tzinfo=UTC)
    )


def test_categories_tags_and_text_ignore_case_and_spaces():
    found = features(["Nike", "nike ", "NIKE", "Puma", "", None], "category")
    assert found.matrix.toarray().tolist() == [[1, 0]] * 3 + [[0, 1], [0, 0], [0, 0]]
    assert found.missing.toarray().ravel().tolist() == [0, 0, 0, 0, 1, 1]
    assert features(["a|b|", "A | b", "b|b"], {"kind": "tags", "separator": "|"}).matrix.toarray().tolist() == [
        [1, 1],
        [1, 1],
        [0, 1],
    ]
    for lists in ([["a", "B"], ["b"]], ['["a", "B"]', '["b"]']):
        assert features(lists, "tags").matrix.toarray().tolist() == [[1, 1], [0, 1]]
    text = features(["Red  MUG!", "mug, red", "blue mug"], {"kind": "text", "weight": 2}).matrix.toarray()
    assert (
        np.array_equal(text[0], text[1])
        and np.linalg.norm(text, axis=1) == pytest.approx(2)
        and text[2, 0] > text[2, 1]
    )


def test_numbers():
    clean = features([*range(10, 50), 50], "number").matrix.toarray()
    assert np.array_equal(features([f" {n}.0" for n in range(10, 50)] + ["1e9"], "number").matrix.toarray(), clean)
    assert clean[10] @ clean[11] > 0.8
    assert clean[10] @ clean[30] == 0
    with pytest.raises(InputError, match="'1,5'"):
        features(["1,5", "2"], "number")


def test_vectors_and_components():
    for values in ([[3, 4], [0, 2], None], ["[3, 4]", "{0,2}", ""]):
        np.testing.assert_allclose(features(values, "vector").matrix.toarray(), [[0.6, 0.8], [0, 1], [0, 0]])
    with pytest.raises(InputError, match="lengths 1 and 2"):
        features([[1.0], [1.0, 2.0]], "vector")
    reduced = features(["a b", "a b c", "x y", "x y z"], {"kind": "text", "components": 2}).matrix.toarray()
    np.testing.assert_allclose(reduced @ reduced.T, np.kron(np.eye(2), np.ones((2, 2))), atol=1e-5)


@pytest.mark.parametrize("kind", ["category", "tags", "number", "text", "vector"])
@pytest.mark.parametrize("value", ["3", None])
def test_a_constant_or_empty_column_is_ignored_and_named(kind, value):
    data = Dataset.from_frames(
        events([1], [0]), items=pd.DataFrame({"item_id": [0, 1], "x": value}), item_features={"x": kind}
    )
    assert data.items.features.names == ()
    assert "'x' is constant or empty" in data.notes[0]


def test_flags():
    for values in ([True, False], [1, 0], [1.0, 0.0], ["true", "False "], ["Y", "n"], ["yes", None]):
        assert flags(pa.array(values), "stock").tolist() == [True, False]
    with pytest.raises(InputError, match="'maybe'"):
        flags(pa.array(["Y", "maybe"]), "stock")


def test_nothing_to_learn_from_is_an_error():
    for log, message in (
        (events([], [], n=[]), "empty"),
        (events([None], [1], n=1), "no user: 1"),
        (events([1], [1], n=0), "No user likes"),
    ):
        with pytest.raises(InputError, match=message):
            Dataset.from_frames(log, value="n")


MIDNIGHT = microseconds(datetime(2024, 3, 31, tzinfo=UTC))


def in_pieces(values, size, clock=None):
    pieces = [pa.array(values[start : start + size]) for start in range(0, len(values), size)]
    return [time for times in read_times(pieces, clock or Clock(), "at") for time in times.utc.tolist()]


@pytest.mark.parametrize(
    ("clock", "expected"),
    [
        (None, {20240331: MIDNIGHT, 0: UNKNOWN, -1: UNKNOWN, 10101: UNKNOWN, 20240330: MIDNIGHT - 86_400 * 10**6}),
        (None, {20240331: MIDNIGHT, 99991231: FAR_FUTURE, 29991231: FAR_FUTURE, 20240331000000: MIDNIGHT}),
        (None, {"20240331": MIDNIGHT, "00000000": UNKNOWN, "99991231": FAR_FUTURE, "2024-03-31": MIDNIGHT}),
        (None, {"2024-03-31": MIDNIGHT, "0": UNKNOWN, "0001-01-01": UNKNOWN, "9999-12-31 23:59:59": FAR_FUTURE}),
        (None, {MIDNIGHT // 10**6: MIDNIGHT, 0: UNKNOWN, 253402300799: FAR_FUTURE}),
        (None, {5: 5 * 10**6, 70: 70 * 10**6, 20240331: 20240331 * 10**6}),
        (None, {date(2024, 3, 31): MIDNIGHT, date.min: UNKNOWN, date.max: FAR_FUTURE}),
        (Clock(time_format="%Y%m%d"), {20240331: MIDNIGHT, 0: UNKNOWN, 99991231: FAR_FUTURE}),
        (Clock(time_format="%d/%m/%Y"), {"31/03/2024": MIDNIGHT, "00/00/0000": UNKNOWN, "31/12/9999": FAR_FUTURE}),
    ],
)
@pytest.mark.parametrize("size", [1, 2, 100])
def test_a_column_has_one_reading_whatever_its_batches_and_order(clock, expected, size):
    for values in (list(expected), list(expected)[::-1]):
        assert in_pieces(values, size, clock) == [expected[value] for value in values]


def test_a_placeholder_does_not_hide_day_counts():
    with pytest.raises(InputError, match="spreadsheet"):
        in_pieces([0, 45385, 45386], 1)


def test_a_long_column_that_changes_its_meaning_is_refused(monkeypatch):
    monkeypatch.setattr(times_module, "_HELD_ROWS", 2)
    with pytest.raises(InputError, match="time_format"):
        in_pieces([20240331, 20240330, 1, 2, 3], 1)


def test_placeholders_in_events_and_creation_times():
    items = pd.DataFrame({"item_id": list("abc"), "since": [20240331, 0, 99991231]})
    log = events(1, list("aab"), at=[20240331, 99991231, 0])
    data = Dataset.from_frames(log, time="at", as_of="2025-01-01", items=items, item_created="since")
    assert data.events.time.tolist() == [MIDNIGHT, UNKNOWN]
    assert data.items.since.tolist() == [MIDNIGHT, UNKNOWN]


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_times_with_no_zone_are_local_in_any_unit(unit):
    ahead = pd.Timestamp.now("UTC").tz_localize(None).floor("s") + pd.Timedelta(hours=5)
    with pytest.raises(InputError, match="time_zone"):
        Dataset.from_frames(events(range(20), 1, at=pd.Series([ahead] * 20).dt.as_unit(unit)), time="at")


def test_the_order_of_features_means_nothing():
    users = pd.DataFrame({"user_id": range(4), "a": list("xxyy"), "b": list("pqpq")})

    def read(order, like=None):
        kinds = dict.fromkeys(order, "category")
        return Dataset.from_frames(events([0], [0]), users=users, user_features=kinds, like=like)

    first = read("ab")
    for other in (read("ba"), read("ba", like=first)):
        assert np.array_equal(other.users.features.matrix.toarray(), first.users.features.matrix.toarray())


def test_tag_tables_with_one_name_are_told_apart_by_their_rows():
    likes, hates = (pd.DataFrame({"id": [0, 1], "tag": list(tags)}) for tags in ("xy", "yx"))
    log = events([0, 1], 0)
    first = Dataset.from_frames(log, user_tags={"tag": likes, "tag 2": hates})
    swapped = Dataset.from_frames(log, user_tags={"tag": hates, "tag 2": likes}, like=first)
    assert np.array_equal(swapped.users.features.matrix.toarray(), first.users.features.matrix.toarray())


def without(forgotten, active, **catalogue):
    horizon = Horizon(forgotten=lambda ids: [at for at, user in enumerate(ids.to_pylist()) if str(user) == forgotten])
    batch = pa.record_batch({"u": active, "i": [1] * len(active)})
    users = Catalogue(CatalogueColumns(id="id", features={"x": "category"}), **catalogue)
    return assemble([batch], EventColumns(user="u", item="i"), users, Catalogue(), Clock(), horizon)


@pytest.mark.parametrize("active", [["ann", "bo"], ["bo"]])
@pytest.mark.parametrize(
    "catalogue",
    [
        {"table": pa.table({"id": ["ann", "ann"], "x": [1, 2]})},
        {"tags": (TagTable("t", Feature(kind="tags"), pa.array(["ann"]), pa.array(["x"])),)},
        {"links": LinkTable(pa.array(["ann"]), pa.array(["ann"]))},
    ],
)
def test_forgetting_a_user_never_fails_a_run(active, catalogue):
    assert without("ann", active, **catalogue).users.ids.to_pylist() == ["bo"]


def test_the_forgotten_count_towards_a_join():
    data = without("ann", ["ann", "bo"], table=pa.table({"id": ["ann", "cy"], "x": [1, 2]}))
    assert data.dropped == {"forgotten user": 1, "user not in [users] (kept)": 1}


@pytest.mark.parametrize(
    "catalogue",
    [
        {"table": pa.table({"id": ["cy"], "x": [1]})},
        {"table": pa.table({"id": ["bo", "bo"], "x": [1, 2]})},
        {"tags": (TagTable("t", Feature(kind="tags"), pa.array(["cy"]), pa.array(["x"])),)},
    ],
)
def test_errors_mark_user_ids_and_never_name_the_forgotten(catalogue):
    with pytest.raises(InputError, match="'bo'") as caught:
        without("ann", ["ann", "bo"], **catalogue)
    assert "'ann'" not in str(caught.value)
    assert not {"'bo'", "'cy'"} & set(re.findall(r"'\w+'", caught.value.anonymous))


@pytest.mark.parametrize(("then", "now"), [("1001.0", "1001"), ("1001.0", 1001), ("1001", "1001.0"), (" a", "a")])
def test_a_forgotten_user_does_not_return_in_another_spelling(then, now):
    other = type(now)(7)
    assert without(then, [now, other]).users.ids.to_pylist() == [other]
