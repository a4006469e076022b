"""A small shop with baskets, guests, variants and every rule, whose named lists are made with no database."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from recmill.core import Dataset, Workspace
from recmill.core.evaluation.candidates import Candidate
from recmill.core.evaluation.comparison import ROLES, Pick
from recmill.core.models.shelves.list_models import ListModels
from recmill.core.recommend.list_settings import LAYOUTS, ListSettings
from recmill.core.recommend.rule_tables import ListTables, build_rules
from recmill.core.selection.training import train, without_events
from recmill.core.settings import ListOptions
from tests.support.project import START, shop_frames

USERS, ITEMS = 60, 36


def columns(frame, *names):
    return [pa.array(frame[name]) for name in names]


def site_frames(seed=0, users=USERS, items=ITEMS):
    """The last two users and items have no events. A third of the events are repeated, and a tenth are guests'."""
    random = np.random.default_rng(seed)
    frames = shop_frames(users, items, seed)
    events = frames["events"]
    events["at"] = START + pd.to_timedelta((events["at"] - START).dt.days // 20 * 20, "D")
    again = events.sample(frac=0.33, random_state=seed)
    events = pd.concat([events, again.assign(at=again["at"] + pd.Timedelta(days=19))], ignore_index=True)
    events["order_id"] = events.groupby(["user_id", "at"]).ngroup()
    events["user_id"] = events.user_id.astype("Int64").mask(events.order_id % 10 == 0)
    catalogue = frames["items"].assign(
        parent=[f"p{number % (items - 12)}" for number in range(items)],
        brand=[f"b{number % 12}" for number in range(items)],
        aisle=random.choice(["a", "b", "c", None], items, p=[0.4, 0.3, 0.2, 0.1]),
        created=[START + pd.Timedelta(days=95 * (number >= items - 5)) for number in range(items)],
    )
    people = frames["users"].assign(country=random.choice(["fr", "de", "it", None], users))
    return {"events": events, "items": catalogue, "users": people}


class Site:
    """Its tables are attributes, to be changed at will."""

    def __init__(self, seed, has_variants, has_rules):
        self.random = random = np.random.default_rng(seed)
        frames = site_frames(seed)
        self.events, self.items, self.users = frames["events"], frames["items"], frames["users"]
        self.items["available"] = (random.random(ITEMS) > 0.15).astype(int)
        self.items["boost"] = random.choice([0.5, 1.0, 3.0], ITEMS)
        self.users["segment"] = np.where(
            self.users.country == "fr", "north", random.choice(["north", "south", None], USERS)
        )
        self.stock = pd.merge(pd.DataFrame({"segment": ["north", "south"]}), self.items.item_id, how="cross")
        self.stock = self.stock.sample(frac=0.85, random_state=seed)
        self.excluded = pd.merge(self.users.user_id, self.items.item_id, how="cross").sample(100, random_state=seed)
        self.chosen = self.items.sample(frac=0.7, random_state=seed).item_id
        self.pins = pd.DataFrame({"item_id": random.choice(self.items.item_id, 2, replace=False), "position": [1, 3]})
        self.has_variants, self.has_rules = has_variants, has_rules
        self.cap = 1
        self.lists = {}  # by name: the settings, with `items` and `pins` as flags

    def read(self, like=None):
        data = Dataset.from_frames(
            self.events,
            time="at",
            basket="order_id",
            users=self.users,
            user_features={"taste": "category"},
            items=self.items,
            item_features={"genre": "category"},
            item_available="available",
            item_created="created",
            item_variant_of="parent" if self.has_variants else None,
            like=like,
        )
        tables = {
            "exclude": columns(self.excluded, "user_id", "item_id"),
            "boosts": columns(self.items, "item_id", "boost"),
            "variety": columns(self.items, "item_id", "brand"),
            "user_segments": columns(self.users, "user_id", "segment"),
            "segment_items": columns(self.stock, "segment", "item_id"),
        }
        lists = {name: self._tables(settings) for name, settings in self.lists.items()}
        return data, build_rules(data, tables if self.has_rules else {}, self.cap, lists)

    def _tables(self, settings):
        tables = {
            "items": [pa.array(self.chosen)],
            "pins": columns(self.pins, "item_id", "position"),
            "per": columns(self.items, "item_id", "aisle"),
            "among": columns(self.users, "user_id", "country"),
        }
        plain = {key: value for key, value in settings.items() if key in ListSettings.model_fields}
        return ListTables(ListSettings(**plain), {key: table for key, table in tables.items() if settings.get(key)})

    def trained(self, model, **options):
        """As it is stored."""
        data, _ = self.read()
        choice = dict.fromkeys(ROLES, Pick("model", Candidate(model)))
        recommender = train(data, choice, ListOptions(top_n=4, **options), Workspace())
        return without_events(replace(recommender, list_models=ListModels.fit(recommender.warm, LAYOUTS, True)))


def frames_of(edition):
    """Each view's rows."""
    return {name: edition.table(name, lists).to_pandas() for name, lists in edition.lists.items()}
