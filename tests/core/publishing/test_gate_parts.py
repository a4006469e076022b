"""The gate's measurements, its memory, and its judgement of views."""

from contextlib import closing
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from recmill.core import Dataset
from recmill.core.data.parsing.ids import id_hashes
from recmill.core.data.spill import SpilledStore
from recmill.core.publishing.gate import source_facts
from recmill.core.publishing.gate.checks import input_checks
from recmill.core.publishing.gate.facts import EVENTS, Facts, Record, ViewSize, completed
from recmill.core.publishing.gate.history import History
from recmill.core.publishing.gate.ids import USERS, sketches
from recmill.core.publishing.gate.sizes import source_checks
from recmill.core.publishing.gate.source_facts import measure_sources
from recmill.core.publishing.gate.verdict import Gate
from recmill.core.publishing.gate.views import Plan, is_exhausted, soundness_checks, view_checks
from recmill.core.recommend.lists import Lists
from recmill.core.settings import ListOptions
from tests.core.distributed.test_partitioned import Apart, events, read
from tests.support.replay import generated_log, remembered

NOW = datetime(2023, 6, 1, tzinfo=UTC)
LOG = generated_log(3, np.full(100, 30))
DEFINITIONS = {EVENTS: "a"}


def surveyed(log, **columns):
    return measure_sources(Dataset.from_frames(log, **columns), NOW, {}, DEFINITIONS)


def failed(checks):
    return {check.name for check in checks if not check.passed}


def judged(now, before, **settings):
    history = History(Record(2, NOW, now.facts), [Record(1, NOW, before)])
    return failed(input_checks(Gate(**settings), history, now.times))


def test_the_survey_counts_distinct_events_in_blocks_of_any_size(monkeypatch):
    log = pd.concat([LOG, LOG.head(500), LOG.tail(40).assign(at=pd.NaT)])
    whole = surveyed(log, time="at").facts
    assert whole.distinct_events == len(log.drop_duplicates(["user_id", "item_id", "at"]))
    monkeypatch.setattr(source_facts, "_EVENTS_AT_ONCE", 100)
    assert surveyed(log, time="at").facts == whole


def test_the_survey_is_the_same_on_a_cluster(tmp_path):
    with closing(SpilledStore(Apart(), tmp_path)) as store:
        split = measure_sources(read(events(), store), NOW, {}, DEFINITIONS)
    assert split.facts == measure_sources(read(events()), NOW, {}, DEFINITIONS).facts


@pytest.mark.parametrize(
    ("log", "expected"),
    [(LOG.head(2900), set()), (LOG.head(2000), {"volume"}), (pd.concat([LOG, LOG]), {"duplicates"})],
    ids=["steady", "lost", "doubled"],
)
def test_events_without_times(log, expected):
    assert judged(surveyed(log), surveyed(LOG).facts) == expected


def test_a_share_of_zero_turns_its_checks_off():
    broken = surveyed(pd.concat([LOG.head(1000).assign(user_id=LOG.user_id + 9000)] * 2), time="at")
    before = surveyed(LOG, time="at").facts
    assert judged(broken, before) >= {"volume", "newest", "gap", "duplicates", "user ids"}
    assert not judged(broken, before, min_volume=0, max_duplication=0, min_overlap=0, min_rows=0)


def test_a_run_by_the_first_release_is_judged_by_what_it_recorded():
    whole = surveyed(LOG, time="at")
    old = completed(Facts(events=len(LOG), event_age_hours=whole.facts.event_age_hours), DEFINITIONS, same_config=False)
    assert not judged(whole, old)
    assert judged(surveyed(LOG.head(1600), time="at"), old) == {"volume", "newest"}


def user_bits(ids):
    hashes = id_hashes(pa.array(ids))
    return sketches(hashes, hashes, hashes)[USERS].bits


def test_sketches_stay_comparable_with_stored_ones_whatever_the_type_of_ids():
    assert user_bits(list(range(100))) == "84ff9397fd97"
    assert user_bits([str(number) for number in range(100)]) == "84ff9397fd97"


def test_a_sketch_does_not_tell_members_from_others():
    """The best guess is whether a person's own bits agree with the sketch more often than not."""
    stored = int(user_bits(list(range(5000))), 16)
    agreement = [256 - (int(user_bits([person] * 5000), 16) ^ stored).bit_count() for person in range(4900, 5100)]
    guessed_right = (np.array(agreement) > 128) == (np.arange(4900, 5100) < 5000)
    assert guessed_right.mean() < 0.62


def rows_on(day, rows):
    return Record(day, NOW + timedelta(day), Facts(rows={"rules.score_users": rows}, distinct_events=1000))


def is_refused(daily_rows):
    """Whether the last day's rows are, after all the others were accepted."""
    *earlier, now = (rows_on(day, rows) for day, rows in enumerate(daily_rows))
    return bool(failed(source_checks(Gate(), History(now, earlier[::-1]))))


@pytest.mark.parametrize(
    ("daily_rows", "refused"),
    [
        ([1000] * 10 + [2000] * 30 + [1000], False),
        ([1000] * 10 + [2000] * 30 + [500], True),
        ([0] * 10 + [2000] * 30 + [0], True),
        ([round(1000 * 1.02**day) for day in range(40)] + [1100], True),
        ([1000, 2000, 4000, 2000], True),
        ([round(1000 * 0.99**day) for day in range(100)], False),
        ([round(1000 * 0.96**day) for day in range(10)], True),
        ([500, 600, 750, 900, 1000, 900, 800, 700, 650], False),
        ([500, 600, 750, 900, 1000, 900, 800, 700, 600, 520], True),
    ],
    ids=[
        "peak ends",
        "below the old level",
        "emptied",
        "growth lost",
        "doubling lost",
        "slow decline",
        "leak",
        "rise recedes",
        "rise halves",
    ],
)
def test_rows_over_time(daily_rows, refused):
    assert is_refused(daily_rows) == refused


def test_hourly_runs_remember_months_in_a_few_dozen_records():
    accepted = []
    for hour in range(24 * 150):
        now = Record(hour, NOW + timedelta(hours=hour), Facts(distinct_events=1000))
        accepted = remembered(History(now, accepted), [])
    assert len(accepted) < 40
    assert accepted[0].days_from(accepted[-1]) > 115


def views(items=30, **sizes):
    full = {"recommendations": (100, 1000), "popular": (1, 10), "similar_items": (30, 300), "audiences": (2, 20)}
    sized = {name: ViewSize(lists=lists, length=10, entries=rows) for name, (lists, rows) in (full | sizes).items()}
    return Facts(users=100, items=items, views=sized)


@pytest.mark.parametrize(
    ("facts", "plan", "passes"),
    [
        (views(popular=(1, 0)), {}, False),
        (views(popular=(1, 0)), {"options": ListOptions(popular=0)}, True),
        (views(similar_items=(30, 0)), {}, False),
        (views(similar_items=(0, 0)), {"options": ListOptions(similar_items=0)}, True),
        (views(items=1, similar_items=(1, 0)), {}, True),
        (views(audiences=(2, 0)), {}, False),
        (views(audiences=(0, 0)), {}, True),
        (views(segment_popular=(0, 0)), {}, True),
        (views(segment_popular=(2, 0)), {"has_segments": True}, False),
        (views(recommendations=(100, 0)), {}, False),
        (views(recommendations=(100, 0)), {"is_exhausted": True}, True),
    ],
)
def test_a_view_is_empty_only_if_asked_or_plainly_right(facts, plan, passes):
    output, _ = soundness_checks(facts, Plan(**{"name": "shop", "options": ListOptions()} | plan))
    assert output.passed == passes
    assert not output.forcible


@pytest.mark.parametrize(("pairs", "exhausted"), [([(1, 1), (1, 2), (2, 1), (2, 2)], True), ([(1, 1), (2, 2)], False)])
def test_whether_every_user_has_had_every_item(pairs, exhausted):
    data = Dataset.from_frames(pd.DataFrame(pairs, columns=["user_id", "item_id"]))
    assert is_exhausted(data, Lists.empty(np.arange(2), 10)) == exhausted


@pytest.mark.parametrize(
    ("now", "expected"),
    [
        (views(similar_items=(10, 100)), {"similar_items"}),
        (views(similar_items=(30, 60)), {"similar_items completeness"}),
        (views(recommendations=(100, 300)), {"completeness"}),
        (views(audiences=(1, 10)), set()),
    ],
)
def test_each_view_is_compared_with_its_past(now, expected):
    history = History(Record(2, NOW, now), [Record(1, NOW, views(audiences=(50, 500)))])
    assert failed(view_checks(Gate(), history, Plan("shop", ListOptions()))) == expected
