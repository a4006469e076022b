"""The default config under the protocols of published models. Ours are the published tables.

The other figures are their authors', and are not measured here. docs/performance.md has their sources.
"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from recmill.core.evaluation import metrics
from tests.support import data as sets
from tests.support.project import Project

from .pipeline import command, fresh_project
from .quality import RANDOM, Case, by_usual_items, frames_of
from .timing import show

_LAST_DAY = pd.Timestamp("2024-06-30")
_TIME = 'item = "item_id"\ntime = "day"\n'
_ORDER = 'item = "item_id"\norder = "position"\n'


def _shuffled_items(frames: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Ids that follow first appearance would give the next item away."""
    new_ids = RANDOM().permutation(max(frame.item_id.max() for frame in frames.values()) + 1)
    return {name: frame.assign(item_id=new_ids[frame.item_id]) for name, frame in frames.items()}


def as_days(events: pd.DataFrame, step: str) -> pd.DataFrame:
    """Each user's steps as days that end on one date. `back` is 0 for the last."""
    back = events.groupby("user_id")[step].rank(method="dense", ascending=False).astype(int) - 1
    return events.assign(back=back, day=_LAST_DAY - pd.to_timedelta(back, "D"))


def _scored(project: Project, hidden: pd.DataFrame, k: int) -> dict[str, Any]:
    """Over every user in `hidden`, whether or not a list could have held their items."""
    lists = project.lists()
    truth = hidden.groupby("user_id").item_id.agg(set)
    is_hit = np.zeros((len(truth), k), bool)
    for row, (user, items) in enumerate(truth.items()):
        listed = [item in items for item in lists.get(user, [])]
        is_hit[row, : len(listed)] = listed
    relevant = truth.map(len).to_numpy()
    ndcg = metrics.estimate(metrics.ranking_metric("ndcg", is_hit, relevant), np.arange(len(truth)))
    recall = metrics.ranking_metric("recall", is_hit, relevant).mean()
    chosen = project.sql("SELECT model FROM shop_runs")[0][0]
    low, high = ndcg.interval
    return {"users": len(truth), "ndcg": ndcg.value, "low": low, "high": high, "recall": recall, "chosen": chosen}


def next_item(sequence: str) -> None:
    """Train without each user's last two events, fold in the second last, and predict the last."""
    rows = []
    for name in ("amazon-beauty", "yelp"):
        config, frames = frames_of(name)
        frames = _shuffled_items(frames)
        events = as_days(frames["interactions"], "position")
        with fresh_project("sqlite") as project:
            project.load(**frames | {"interactions": events[events.back >= 2]})
            project.configure(config.replace('item = "item_id"\n', sequence))
            run = command(project, "", "run")
            project.load("append", interactions=events[events.back == 1])
            command(project, "", "refresh")
            rows.append({"data": name} | _scored(project, events[events.back == 0], 10) | {"run s": run["s"]})
    show(f"Next item, at 10, with {sequence.splitlines()[1]}", rows)


def gowalla() -> None:
    events = sets.read("gowalla", "interactions")
    with fresh_project("sqlite") as project:
        project.load(interactions=events[events.part == "train"])
        project.configure(sets.CONFIGS["gowalla"] + "[output]\ntop_n = 20\n")
        run = command(project, "", "run")
        row = _scored(project, events[events.part == "test"], 20)
    show("Gowalla's fixed split, at 20", [row | {"run s": run["s"]}])


def next_basket() -> None:
    events = as_days(sets.read("ta-feng", "interactions"), "basket")
    config = sets.CONFIGS["ta-feng"].replace('item = "item_id"\n', _TIME) + "[output]\nrepeat_items = true\n"
    with fresh_project("sqlite") as project:
        case = Case(
            project, config, {"interactions": events[events.back > 0]}, events[events.back == 0], "recommendations"
        )
        row = case.row("ta-feng", "ndcg", {"usual items": by_usual_items})
    show("Next basket, NDCG@10", [row | {"ratio": row["ours"] / row["usual items"]}])


PARTS = {
    "next-item": partial(next_item, _TIME),
    "next-item-order": partial(next_item, _ORDER),
    "gowalla": gowalla,
    "next-basket": next_basket,
}
