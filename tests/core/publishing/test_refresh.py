"""A refresh gives the lists that rescoring everyone would give, whatever has changed."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from recmill.core import CMF, Dataset, Ease, HybridSVD, Neighbours, Popular, Ranker, Sequence, Workspace
from recmill.core.evaluation.candidates import Candidate
from recmill.core.evaluation.comparison import ROLES, Pick
from recmill.core.models.ranker.audiences import AudienceRanker
from recmill.core.models.ranker.newcomers import NewcomerRanker
from recmill.core.publishing.edition import first_edition
from recmill.core.publishing.refresh import next_edition
from recmill.core.recommend.list_kinds import LISTS, RECOMMENDATIONS, SEGMENT_POPULAR, SIMILAR_ITEMS
from recmill.core.recommend.recommender import Recommender
from recmill.core.recommend.rule_tables import build_rules
from recmill.core.recommend.tables import as_table
from recmill.core.selection.training import train, without_events
from recmill.core.settings import ListOptions
from tests.support.project import START, shop_frames
from tests.support.rescoring import assert_views_equal


class Shop:
    """Source tables, and seeded changes to them."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        frames = shop_frames(60, 30, seed)
        self.events = frames["events"]
        self.users = frames["users"].assign(available=1, segment=self.random.choice(["north", "south", None], 60))
        self.items = frames["items"].assign(boost=1.0, brand=[f"b{number % 7}" for number in range(30)])
        self.excluded = {(1000, "i00")}
        self.unstocked = {("north", "i01"), ("south", "i02")}
        self.cap = 2

    def read(self, like=None):
        data = Dataset.from_frames(
            self.events,
            time="at",
            users=self.users,
            user_features={"taste": "category"},
            user_available="available",
            items=self.items,
            item_features={"genre": "category"},
            item_available="available",
            like=like,
        )
        stock = [(segment, item) for segment in ("north", "south") for item in self.items.item_id]
        tables = {
            "exclude": columns(sorted(self.excluded)),
            "boosts": columns(self.items[["item_id", "boost"]].values),
            "variety": columns(self.items[["item_id", "brand"]].values),
            "user_segments": columns(self.users[["user_id", "segment"]].dropna().values),
            "segment_items": columns(pair for pair in stock if pair not in self.unstocked),
        }
        return data, build_rules(data, tables, self.cap)

    def any_user(self):
        return int(self.random.choice(self.users.user_id))

    def any_item(self):
        return str(self.random.choice(self.items.item_id))

    def buy(self, user, item):
        at = START + pd.Timedelta(days=101, minutes=int(self.random.integers(10_000)))
        self.events = pd.concat([self.events, pd.DataFrame([(user, item, at)], columns=self.events.columns)])

    def change(self, table, column, values):
        """One row gets another of the values."""
        row = self.random.integers(len(table))
        table.loc[row, column] = self.random.choice([value for value in values if value != table.loc[row, column]])

    def add_item(self):
        self.items.loc[len(self.items)] = self.items.iloc[0].to_dict() | {"item_id": f"i{len(self.items)}"}


def columns(rows):
    return [pa.array(column) for column in zip(*rows, strict=True)]


CHANGES = {
    "purchase": lambda shop: shop.buy(shop.any_user(), shop.any_item()),
    "repeat purchase": lambda shop: shop.buy(*shop.events.iloc[shop.random.integers(100), :2]),
    "new user": lambda shop: shop.buy(2000, shop.any_item()),
    "first sale": lambda shop: shop.buy(shop.any_user(), "i29"),
    "history erased": lambda shop: setattr(shop, "events", shop.events[shop.events.user_id != shop.any_user()]),
    "new item": Shop.add_item,
    "item's availability": lambda shop: shop.change(shop.items, "available", [0, 1]),
    "user's availability": lambda shop: shop.change(shop.users, "available", [0, 1]),
    "item's feature": lambda shop: shop.change(shop.items, "genre", ["g0", "g1", "g2"]),
    "newcomers' feature": lambda shop: setattr(shop, "users", shop.users.assign(taste=np.roll(shop.users.taste, 1))),
    "boost": lambda shop: shop.change(shop.items, "boost", [0.1, 20.0]),
    "brand": lambda shop: shop.change(shop.items, "brand", ["b0", "b1"]),
    "variety cap": lambda shop: setattr(shop, "cap", 1),
    "exclusion": lambda shop: shop.excluded.update((shop.any_user(), shop.any_item()) for _ in range(20)),
    "user's segment": lambda shop: shop.change(shop.users, "segment", ["north", "south"]),
    "new segment": lambda shop: shop.change(shop.users, "segment", ["east"]),
    "segment's stock": lambda shop: shop.unstocked.add(("north", shop.any_item())),
}
SVD = HybridSVD(rank=4)
SETUPS = {
    "svd": (Candidate(SVD), {}),
    "fading svd with reserved places": (Candidate(SVD.but(fade_days=20.0, trend=0.5)), {"new_item_slots": 1}),
    "svd with repeats": (Candidate(SVD), {"repeat_items": True, "substitutes": True}),
    "cmf": (Candidate(CMF(rank=4, regularization=2.0)), {"audiences": "all"}),
    "ease": (Candidate(Ease(regularization=10.0)), {}),
    "neighbours": (Candidate(Neighbours()), {}),
    "sequence": (Candidate(Sequence()), {}),
    "ranker": (Candidate(Ranker(rank=4, candidates=10)), {}),
    "ranker with repeats": (Candidate(Ranker(rank=4, repeat_items=True)), {"repeat_items": True, "new_item_slots": 1}),
    "audience ranker": (Candidate(AudienceRanker()), {}),
    "newcomer ranker": (Candidate(NewcomerRanker()), {}),
    "popular": (Candidate(Popular()), {}),
}


def trained(shop, setup):
    """The model as it is stored, and its first edition."""
    candidate, options = SETUPS[setup]
    data, rules = shop.read()
    choice = dict.fromkeys(ROLES, Pick("model", candidate))
    recommender = replace(train(data, choice, ListOptions(top_n=4, **options), Workspace()), rules=rules)
    return without_events(recommender), first_edition(recommender)


def rows(kind, lists, edition):
    return [tuple(row.values()) for row in as_table(kind, lists, edition.ids).to_pylist()]


def views(edition):
    return {name: rows(kind, edition.lists[name], edition) for name, kind in LISTS.items()}


def written(kind, change, old, new):
    """What a table of the old edition holds after the change."""
    lists = old.lists[kind.name]
    surviving = [] if change.retired is None else rows(kind, lists.take(~np.isin(lists.rows, change.retired)), old)
    return surviving + rows(kind, change.lists, new)


@pytest.mark.parametrize(("seed", "setup"), list(enumerate(SETUPS)))
def test_after_each_change_a_refresh_equals_rescoring_and_writes_the_difference(seed, setup):
    shop = Shop(seed)
    model, edition = trained(shop, setup)
    # One change at a time, since another that rescored the same lists would hide a missed one.
    for name in shop.random.permutation(list(CHANGES)):
        CHANGES[name](shop)
        recommender = model.on(*shop.read(like=edition.frame))
        refreshed, changes = next_edition(recommender, edition)
        shown = views(refreshed)
        assert_views_equal(shown, views(first_edition(recommender)))
        for kind in LISTS.values():
            stored = written(kind, changes[kind.name], edition, refreshed)
            assert sorted(stored) == sorted(shown[kind.name]), (name, kind.name)
        edition = refreshed


@pytest.mark.parametrize("setup", SETUPS)
def test_with_no_change_nothing_is_written(setup):
    shop = Shop(0)
    model, edition = trained(shop, setup)
    _, changes = next_edition(model.on(*shop.read(like=edition.frame)), edition)
    for change in changes.values():
        assert change.retired.tolist() == []
        assert change.lists.rows.tolist() == []


def test_one_purchase_rescores_one_user(monkeypatch):
    shop = Shop(0)
    model, edition = trained(shop, "svd")
    shop.buy(1005, edition.ids["item"][edition.lists[RECOMMENDATIONS.name].columns[5, 0]].as_py())
    rescored = []
    draw = Recommender.drawn_tiers

    def recording(recommender, users, *arguments, **options):
        rescored.extend(users)
        return draw(recommender, users, *arguments, **options)

    monkeypatch.setattr(Recommender, "drawn_tiers", recording)
    _, changes = next_edition(model.on(*shop.read(like=edition.frame)), edition)
    assert rescored == [5]
    assert changes[RECOMMENDATIONS.name].retired.tolist() == [5]
    assert changes[SIMILAR_ITEMS.name].retired.tolist() == []


def test_a_new_item_takes_a_reserved_place_however_low_it_scores():
    shop = Shop(0)
    new_items = shop.items.index[-2:]
    shop.items.loc[new_items, ["available", "boost"]] = 0, 0.001
    model, edition = trained(shop, "fading svd with reserved places")
    shop.items.loc[new_items, "available"] = 1
    recommender = model.on(*shop.read(like=edition.frame))
    refreshed, _ = next_edition(recommender, edition)
    assert np.isin(refreshed.lists[RECOMMENDATIONS.name].columns, new_items).any()
    assert_views_equal(views(refreshed), views(first_edition(recommender)))


def test_a_kind_that_the_old_edition_lacks_is_written_whole():
    shop = Shop(0)
    model, edition = trained(shop, "svd")
    older = replace(edition, lists={name: edition.lists[name] for name in LISTS if name != SEGMENT_POPULAR.name})
    refreshed, changes = next_edition(model.on(*shop.read(like=edition.frame)), older)
    assert changes[SEGMENT_POPULAR.name].retired is None
    assert views(refreshed) == views(edition)
