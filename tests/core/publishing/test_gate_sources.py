"""Which sources the gate refuses, and which it lets through."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks.gate import TRIALS, replay
from tests.support.replay import (
    DAY,
    LOSSES,
    START,
    Pipeline,
    Shop,
    changing,
    copying,
    generated_log,
    keeping,
    trade,
)

SHOP = Shop(generated_log(5, np.full(400, 40), items=120))
TODAY = START + 100 * DAY
TABLES = SHOP.tables(TODAY)


def names(checks):
    return {check.name for check in checks}


def refusals(pipeline, shop, days):
    return [check.finding for day in days for check in pipeline.run(shop.tables(day), day)]


def from_day(day):
    return changing("events", lambda events: events[events["at"] >= START + day * DAY])


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    pipeline = Pipeline(tmp_path_factory.mktemp("gate"))
    pipeline.run(TABLES, TODAY)
    return pipeline


@pytest.fixture
def pipeline(first):
    """With one accepted run."""
    return first.branch()


@pytest.mark.parametrize(
    ("loss", "check"),
    [
        ("exclude emptied", "rules.exclude"),
        ("score_users 1% loaded", "rules.score_users"),
        ("catalogue 25% loaded", "[items]"),
        ("80% out of stock", "available items"),
        ("newest 47% of events gone", "volume"),
        ("30% of events gone", "volume"),
        ("user ids re-keyed", "user ids"),
        ("item ids re-keyed", "item ids"),
        ("user ids scrambled", "histories"),
        ("times five years back", "newest"),
        ("events doubled", "duplicates"),
        ("events tripled", "duplicates"),
    ],
)
def test_a_loss_is_refused_until_one_force_accepts_it(pipeline, loss, check):
    tables = LOSSES[loss](TABLES)
    assert check in names(pipeline.run(tables, TODAY))
    pipeline.run(tables, TODAY, force=True)
    assert not pipeline.run(tables, TODAY + DAY)
    assert not pipeline.run(tables, TODAY + 2 * DAY)


@pytest.mark.parametrize(
    ("change", "check"),
    [
        (from_day(40), "volume"),
        (changing("events", lambda events: events[events["at"] < TODAY - 5 * DAY]), "newest"),
        (changing("events", lambda events: events[~events["at"].between(TODAY - 20 * DAY, TODAY - 12 * DAY)]), "gap"),
        (changing("events", lambda events: events.assign(at=events["at"].where(events.index % 2 == 0))), "volume"),
        (changing("events", lambda events: events.assign(user_id=events.user_id + 1)), "histories"),
    ],
    ids=["oldest 40% at once", "last five days", "a week in the middle", "half the times", "user ids off by one"],
)
def test_other_damage_to_events(pipeline, change, check):
    assert check in names(pipeline.run(change(TABLES), TODAY))


def test_a_finding_names_the_source_the_figures_and_the_normal_range(pipeline):
    later = SHOP.tables(TODAY + 5 * DAY)
    pipeline.run(later, TODAY + 5 * DAY)
    (check,) = pipeline.run(keeping("exclude", 0)(later), TODAY + 5 * DAY)
    normal = f"{len(TABLES['exclude'])} to {len(later['exclude'])}"
    assert check.finding.startswith(f"rows in rules.exclude: 0 now, {normal} in recent accepted runs; at least ")


@pytest.mark.parametrize("table", ["events", "score_users"])
def test_small_losses_add_up_over_more_refreshes_than_are_remembered(pipeline, table):
    hours = range(1, 13)
    refused = [bool(pipeline.run(keeping(table, 0.97**hour)(TABLES), TODAY + hour * DAY / 24)) for hour in hours]
    assert not any(refused[:6])
    assert refused[-1]


@pytest.mark.parametrize("loss", ["events tripled", "30% of events gone", "catalogue 25% loaded"])
def test_the_repaired_source_passes_after_the_broken_one_was_forced(pipeline, loss):
    pipeline.run(LOSSES[loss](TABLES), TODAY, force=True)
    assert not pipeline.run(TABLES, TODAY)


def test_a_force_leaves_the_other_checks_their_memory(pipeline):
    pipeline.run(copying(2)(keeping("score_users", 0.8)(TABLES)), TODAY, force=True)
    assert "rules.score_users" in names(pipeline.run(copying(2)(keeping("score_users", 0.64)(TABLES)), TODAY))


def test_a_long_pause_passes_but_excuses_no_loss(pipeline):
    later = TODAY + 200 * DAY
    assert "volume" in names(pipeline.run(keeping("events", 0.2)(SHOP.tables(later)), later))
    assert not pipeline.branch().run(SHOP.tables(later), later)
    assert not pipeline.run(replace(SHOP, window_days=100).tables(later), later)


def test_days_without_trade_pass(pipeline):
    assert not pipeline.run(TABLES, TODAY + 10 * DAY)


def test_older_history_may_be_imported(tmp_path):
    pipeline = Pipeline(tmp_path)
    pipeline.run(from_day(70)(TABLES), TODAY)
    assert not pipeline.run(TABLES, TODAY)


def test_a_run_as_of_an_earlier_time_does_not_miss_the_later_events(pipeline):
    assert not pipeline.run(TABLES, TODAY - 30 * DAY)


def test_a_young_shop_may_double_daily(tmp_path):
    shop = Shop(generated_log(6, 40 * 2 ** np.arange(8), items=120))
    assert not refusals(Pipeline(tmp_path), shop, pd.date_range(START + DAY, periods=8))


def test_a_monthly_purge_is_forced_once(pipeline):
    pipeline.run(from_day(30)(TABLES), TODAY, force=True)
    later = TODAY + 30 * DAY
    pipeline.run(from_day(30)(SHOP.tables(later)), later)
    assert not pipeline.run(from_day(60)(SHOP.tables(later)), later)


def test_rows_whose_times_are_updated_in_place_pass(pipeline):
    later = TODAY + 20 * DAY
    moved = changing("events", lambda events: events.assign(at=events["at"].where(events.index % 3 > 0, later - DAY)))
    assert not pipeline.run(moved(TABLES), later)


def test_tiny_tables_may_halve_or_empty(tmp_path):
    pipeline = Pipeline(tmp_path)
    tables = changing("exclude", lambda rows: rows.head(4))(SHOP.tables(START + 3 * DAY))
    pipeline.run(tables, TODAY)
    assert not pipeline.run(keeping("exclude", 0)(keeping("events", 0.5)(tables)), TODAY)


def test_a_replay_with_a_sliding_window_and_a_black_friday():
    """The peak comes on the 11th day, leaves `score_users` on the 41st, and the window on the 46th.

    A run every other day is the slowest pace at which the gate still counts lost events strictly.
    """
    shop = Shop(generated_log(7, trade(90, 100, black_friday=45), items=120), window_days=35)
    outcome = replay(shop, pd.date_range(START + 35 * DAY, periods=26, freq="2D"), repeats=1, seed=7)
    assert outcome.false_refusals == []
    assert outcome.trials == {name: [True] for name in TRIALS}
