"""The lists of [lists]: their quality from the published views, and what they add to a run's time."""

import json
from typing import Any

import numpy as np
import pandas as pd

from recmill.core.evaluation import metrics
from tests.support import data as sets
from tests.support.project import Project

from . import warehouse
from .pipeline import command, fresh_project
from .published import as_days
from .quality import Case, by_usual_items, frames_of
from .timing import show

_CUT, _END = "2011-09-01", "2011-09-15"
_QUICK_MODEL = '[models.quick]\nkind = "neighbours"\n'  # these lists do not depend on the model for users' lists
_BASKETS = 'value = "quantity"\nbasket = "invoice"\n'
_AGAIN = '[lists.again]\nkind = "buy_again"\n'
_WITH_DEPARTMENTS = 'query = "SELECT *, CAST(SUBSTR(category, 2) AS INTEGER) / 5 AS department FROM items"'  # ten
_SIX_LISTS = """
[lists.again]
kind = "buy_again"
[lists.together]
kind = "bought_together"
[lists.aisle]
kind = "for_you"
per = "department"
top_n = 3
[lists.best]
kind = "popular"
per = "category"
[lists.rising]
kind = "trending"
[lists.mail]
kind = "for_you"
not_in = ["recommendations"]
every_days = 7
no_repeat_days = 28
"""


def _counted_lists(orders: pd.DataFrame) -> dict[str, dict[str, list[str]]]:
    """Each item's ten best companions by three plain counts, made with pandas alone."""
    pairs = orders.merge(orders, on="invoice").query("item_id_x != item_id_y")
    shared = pairs.groupby(["item_id_x", "item_id_y"]).size().rename("count").reset_index()
    sizes = orders.groupby("item_id").size()
    own, other = (sizes[shared[column]].to_numpy() for column in ("item_id_x", "item_id_y"))
    shared["cosine"] = shared["count"] / np.sqrt(own * other)
    shared["Jaccard"] = shared["count"] / (own + other - shared["count"])
    by_measure = {name: shared.sort_values(name, ascending=False) for name in ("count", "cosine", "Jaccard")}
    return {
        name: best.groupby("item_id_x").head(10).groupby("item_id_x").item_id_y.agg(list).to_dict()
        for name, best in by_measure.items()
    }


def bought_together() -> None:
    """In the 14 days after the cut, each product of an order of 2 to 30 predicts the others."""
    config, frames = frames_of("online-retail")
    events = frames["interactions"]
    orders = events[events.quantity > 0].drop_duplicates(["invoice", "item_id"])
    later = orders[(orders.timestamp >= _CUT) & (orders.timestamp < _END)].groupby("invoice").item_id.agg(set)
    cases = [(unit, item, order) for unit, order in enumerate(later) if 2 <= len(order) <= 30 for item in order]
    with fresh_project("sqlite") as project:
        project.load(**frames | {"interactions": events[events.timestamp < _CUT]})
        project.configure(config.replace('value = "quantity"\n', _BASKETS) + _QUICK_MODEL)
        command(project, "", "run")
        lists = {"ours": project.lists("bought_together")}
    earlier = orders.loc[orders.timestamp < _CUT, ["invoice", "item_id"]].astype("category")
    lists |= _counted_lists(earlier.astype({"item_id": "string"}))

    def ndcg(of_item: dict[str, list[str]]) -> np.ndarray:
        is_hit = np.zeros((len(cases), 10), bool)
        for row, (_, item, order) in enumerate(cases):
            hits = [other in order for other in of_item.get(item, [])]
            is_hit[row, : len(hits)] = hits
        return metrics.ranking_metric("ndcg", is_hit, np.array([len(order) - 1 for _, _, order in cases]))

    values = {name: ndcg(of_item) for name, of_item in lists.items()}
    best = max((each for name, each in values.items() if name != "ours"), key=np.mean)
    ratio = metrics.estimate(values["ours"], np.array([unit for unit, _, _ in cases]), per=best)
    low, high = ratio.interval
    row = {"cases": len(cases)} | {name: each.mean() for name, each in values.items()}
    show("The rest of an order, NDCG@10", [row | {"ratio": ratio.value, "low": low, "high": high}])


def buy_again() -> None:
    """On the repeats among what users took next."""
    config, frames = frames_of("online-retail")
    events = frames["interactions"].dropna(subset="user_id")
    tests = {}
    for cut in ("2011-06-01", _CUT, "2011-11-01"):
        window = events[(events.timestamp >= cut) & (events.timestamp < str(pd.Timestamp(cut) + pd.Timedelta(days=14)))]
        tests[f"online-retail {cut}"] = config, frames, events[events.timestamp < cut], window[window.quantity > 0]
    baskets = as_days(sets.read("ta-feng", "interactions"), "basket")
    tests["ta-feng"] = (
        sets.CONFIGS["ta-feng"] + 'time = "day"\n',
        {},
        baskets[baskets.back > 0],
        baskets[baskets.back == 0],
    )
    rows = []
    for name, (config, frames, past, hidden) in tests.items():
        repeats = hidden.merge(past[["user_id", "item_id"]].drop_duplicates())
        config += _QUICK_MODEL + _AGAIN + "[output]\nrepeat_items = true\n"
        with fresh_project("sqlite") as project:
            case = Case(project, config, frames | {"interactions": past}, repeats, "again")
            row = case.row(name, "ndcg", {"usual items": by_usual_items})
        rows.append(row | {"ratio": row["ours"] / row["usual items"]})
    show("Buy again, NDCG@10", rows)


def _stages(project: Project, label: str, *arguments: str) -> dict[str, Any]:
    measured = command(project, "", *arguments)
    wall = measured["s"]
    seconds, rows = project.sql("SELECT stage_seconds, rows_written FROM shop_runs ORDER BY run_id DESC")[0]
    seconds = json.loads(seconds) if isinstance(seconds, str) else seconds
    stages = {stage: seconds.get(stage) for stage in ("ingest", "evaluate", "train", "score", "rescore", "publish")}
    return {
        "run": label,
        "wall s": wall,
        "without writing": wall - seconds["publish"],
        **stages,
        "rows": rows,
        "GB": measured["GB"],
    }


def more_lists() -> None:
    """Default runs on the usual warehouse, with and without six further lists. Each starts with a search."""
    with fresh_project("postgresql") as project:
        warehouse.build(project, "usual")
        rows = []
        for label, lists in (("built-in lists", ""), ("six more", _SIX_LISTS)):
            project.configure(warehouse.CONFIG.replace('table = "items"', _WITH_DEPARTMENTS) + lists)
            rows.append(_stages(project, label, "run", "--retune"))
            warehouse.change_users(project, 0.01, seed=len(rows))
            rows.append(_stages(project, "its refresh", "refresh"))
    show("What six further lists cost", rows)


def many_groups() -> None:
    """The time to score one `per` list, as its groups grow in number."""
    users, items, _ = sets.generated_events(4000, 30_000, 400_000)
    catalogue = pd.DataFrame({"item_id": np.arange(30_000)})
    rows = []
    for groups in (1, 5, 50, 500):
        with fresh_project("sqlite") as project:
            events = pd.DataFrame({"user_id": users, "item_id": items})
            project.load(interactions=events, items=catalogue.assign(category=catalogue.item_id % groups))
            lists = '[lists.aisle]\nkind = "for_you"\nper = "category"\ntop_n = 1\n[output]\nsimilar_items = 0\n'
            model = '[models.svd]\nkind = "pure_svd"\nrank = 64\n'
            project.configure(sets.CONFIGS["gowalla"] + '[items]\ntable = "items"\nid = "item_id"\n' + model + lists)
            rows.append(_stages(project, f"{groups} groups", "run"))
    show("One list for each of 4,000 users and each group of 30,000 items", rows)


PARTS = {
    "bought-together": bought_together,
    "buy-again": buy_again,
    "more-lists": more_lists,
    "many-groups": many_groups,
}
