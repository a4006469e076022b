"""The gate on shops replayed day by day: how often it refuses healthy data, and how often a loss."""

import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from tests.support import data as sets
from tests.support.replay import DAY, LOSSES, START, Pipeline, Shop, copying, generated_log, keeping, trade

from .timing import show

_LEAK_DAYS = 10  # at 5% a day, 40% is then gone
Trial = Callable[[Pipeline, Shop, pd.Timestamp], bool]  # whether the gate did right


def _once(loss: str, pipeline: Pipeline, shop: Shop, day: pd.Timestamp) -> bool:
    return bool(pipeline.run(LOSSES[loss](shop.tables(day)), day))


def _seven_losses(pipeline: Pipeline, shop: Shop, day: pd.Timestamp) -> bool:
    tables = shop.tables(day)
    return all(pipeline.run(keeping("events", 0.7**losses)(tables), day) for losses in range(1, 8))


def _leak(table: str, pipeline: Pipeline, shop: Shop, day: pd.Timestamp) -> bool:
    for passed in range(_LEAK_DAYS):
        today = day + passed * DAY
        if pipeline.run(keeping(table, 0.95 ** (passed + 1))(shop.tables(today)), today):
            return True
    return False


def _repair(pipeline: Pipeline, shop: Shop, day: pd.Timestamp) -> bool:
    pipeline.run(copying(3)(shop.tables(day)), day, force=True)
    return not pipeline.run(shop.tables(day + DAY), day + DAY)


TRIALS: dict[str, Trial] = {
    **{loss: partial(_once, loss) for loss in LOSSES},
    "30% of events gone, seven times over": _seven_losses,
    "5% of events leak each day": partial(_leak, "events"),
    "5% of the catalogue leaks each day": partial(_leak, "items"),
    "repaired after tripled events were forced (passes)": _repair,
}


@dataclass
class Outcome:
    false_refusals: list[str] = field(default_factory=list)
    trials: dict[str, list[bool]] = field(default_factory=lambda: defaultdict(list))


def replay(shop: Shop, days: pd.DatetimeIndex, repeats: int, seed: int) -> Outcome:
    """Each trial runs on `repeats` random days, on a branch of the history, so that it leaves no trace."""
    random = np.random.default_rng(seed)
    trial_days = {name: random.choice(np.arange(1, len(days) - _LEAK_DAYS), repeats, replace=False) for name in TRIALS}
    outcome = Outcome()
    with tempfile.TemporaryDirectory() as folder:
        pipeline = Pipeline(Path(folder))
        for number, day in enumerate(days):
            for name, trial in TRIALS.items():
                if number in trial_days[name]:
                    outcome.trials[name].append(trial(pipeline.branch(), shop, day))
            # Forced, as an operator would, so that one false refusal counts once.
            if failed := pipeline.run(shop.tables(day), day, force=True):
                outcome.false_refusals.append(f"{day:%Y-%m-%d}: {'; '.join(check.finding for check in failed)}")
    return outcome


def _last_days(log: pd.DataFrame, count: int) -> pd.DatetimeIndex:
    return pd.date_range(end=log["at"].max().ceil("D"), periods=count)


def _online_retail() -> tuple[Shop, pd.DatetimeIndex]:
    lines = sets.read("online-retail", "interactions").dropna(subset="user_id")
    log = lines.assign(
        user_id=lines.user_id.astype(int), at=pd.to_datetime(lines.timestamp), returned=lines.quantity < 0
    )
    return Shop(log), _last_days(log, 183)


def _movielens(window_days: int | None) -> tuple[Shop, pd.DatetimeIndex]:
    ratings = sets.read("ml-100k", "interactions")
    log = ratings.assign(at=pd.to_datetime(ratings.timestamp, unit="s"), returned=ratings.rating == 1)
    return Shop(log, window_days), _last_days(log, 183)


def _generated(seed: int, usual: int) -> tuple[Shop, pd.DatetimeIndex]:
    """Black Friday enters the window on the 40th day of the replay, and leaves it on the 130th."""
    log = generated_log(seed, trade(273, usual, black_friday=130))
    return Shop(log, window_days=90), pd.date_range(START + 90 * DAY, periods=183)


def _report(shops: dict[str, tuple[Shop, pd.DatetimeIndex]], seed: int) -> None:
    outcomes = {name: replay(shop, days, repeats=3, seed=seed) for name, (shop, days) in shops.items()}
    healthy = [
        {"shop": name, "runs": len(shops[name][1]), "false refusals": len(outcome.false_refusals)}
        for name, outcome in outcomes.items()
    ]
    show("The gate on healthy data", healthy)
    for name, outcome in outcomes.items():
        for refusal in outcome.false_refusals:
            print(f"{name}, {refusal}")
    rows = []
    for trial in TRIALS:
        results = {name: outcome.trials[trial] for name, outcome in outcomes.items()}
        rows.append({"loss": trial} | {name: f"{sum(right)} of {len(right)}" for name, right in results.items()})
    show("Injected losses that were refused", rows)


def gate() -> None:
    _report({"online-retail": _online_retail(), "generated": _generated(seed=2024, usual=600)}, seed=2024)


def tuning() -> None:
    """The data on which the thresholds were chosen."""
    shops = {
        "ml-100k": _movielens(window_days=None),
        "ml-100k, 90 days": _movielens(window_days=90),
        "generated, small": _generated(seed=1, usual=100),
    }
    _report(shops, seed=1)


PARTS = {"gate": gate, "gate-tuning": tuning}
