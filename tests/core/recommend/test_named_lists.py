"""Every kind of named list, with every option and rule, against a plain reading of the tables."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recmill.core import HybridSVD, Neighbours, Ranker
from recmill.core.publishing.edition import first_edition
from recmill.core.publishing.refresh import next_edition
from recmill.core.ranking import rankers
from recmill.core.recommend.list_kinds import FOR_EVERYONE, FOR_ITEMS, FOR_USERS
from recmill.core.recommend.list_settings import LAYOUTS
from tests.support.project import START
from tests.support.site import Site, frames_of

MODELS = [HybridSVD(rank=4), Neighbours(), Ranker(rank=4, candidates=10)]
NOT_IN = {FOR_USERS: "recommendations", FOR_ITEMS: "similar_items", FOR_EVERYONE: "popular"}


@cache
def stored_model(seed, has_variants, model):
    return Site(seed, has_variants, False).trained(MODELS[model])


@st.composite
def list_settings(draw):
    kind = draw(st.sampled_from([kind for kind in LAYOUTS if kind != "audience"]))
    chosen = {"kind": kind, "top_n": draw(st.sampled_from([3, 5, 30])), "items": draw(st.booleans())}
    chosen["per"] = draw(st.sampled_from([None, "aisle"]))
    chosen["pins"] = kind != "buy_again" and draw(st.booleans())
    chosen["not_in"] = (NOT_IN[LAYOUTS[kind]],) if draw(st.booleans()) else ()
    if LAYOUTS[kind] == FOR_EVERYONE:
        chosen["among"] = draw(st.sampled_from([None, "country"]))
    return chosen


class Reference:
    """Sets of ids, worked out with no arrays."""

    def __init__(self, site):
        self.site = site
        items = site.items.set_index("item_id")
        self.product = (items.parent if site.has_variants else items.index.to_series()).to_dict()
        self.brand = items.brand.to_dict()
        self.aisle = items.aisle.dropna().to_dict()
        self.available = set(items.index[items.available == 1])
        self.stock = site.stock.groupby("segment").item_id.agg(set).to_dict()
        self.stock[None] = self.stock["north"] & self.stock["south"]
        self.segment = {row.user_id: None if pd.isna(row.segment) else row.segment for row in site.users.itertuples()}
        self.had = site.events.sort_values(["at", "item_id"]).groupby("user_id").item_id.agg(list).to_dict()

    def whole(self, items):
        products = {self.product[item] for item in items}
        return {item for item in self.product if self.product[item] in products}

    def in_segments(self, segments):
        return set.intersection(self.available, *(self.stock[each] for each in segments if self.site.has_rules))

    def owners(self, settings):
        if LAYOUTS[settings["kind"]] == FOR_EVERYONE:
            return ["de", "fr", "it"] if settings.get("among") else [""]
        return list(self.segment) if LAYOUTS[settings["kind"]] == FOR_USERS else sorted(self.available)

    def by_rules(self, kind, owner):
        site = self.site
        if LAYOUTS[kind] == FOR_ITEMS:
            segments = [each for each in ("north", "south") if owner in self.stock[each]]
            return self.in_segments(segments or [None]) - self.whole([owner])
        if LAYOUTS[kind] == FOR_EVERYONE:
            members = site.users.user_id[site.users.country == owner]
            return self.in_segments({self.segment[user] for user in members} or [None])
        allowed = self.in_segments([self.segment[owner]])
        if site.has_rules:
            allowed -= self.whole(site.excluded.item_id[site.excluded.user_id == owner])
        had = self.had.get(owner, [])
        last_of_each_product = {self.product[item]: item for item in had}
        return allowed & set(last_of_each_product.values()) if kind == "buy_again" else allowed - self.whole(had)

    def is_new(self, item):
        created = self.site.items.set_index("item_id").created
        return min(created[other] for other in self.whole([item])) > START

    def check(self, rows, settings, others):
        layout = LAYOUTS[settings["kind"]]
        owner_column, member = layout.owner.name, layout.member.name
        lists = rows.sort_values("position").groupby([owner_column, "item_group"])[member].agg(list).to_dict()
        assert (rows.groupby([owner_column, "item_group"]).cumcount() + 1 == rows.position).all()
        assert np.isfinite(rows.score).all()
        pins = self.site.pins.set_index("item_id").position.to_dict() if settings.get("pins") else {}
        for owner in self.owners(settings):
            by_rules = self.by_rules(settings["kind"], owner)
            open_items = by_rules & set(self.site.chosen) if settings["items"] else set(by_rules)
            if settings["kind"] == "new_arrivals":
                open_items = set(filter(self.is_new, open_items))
            for name in settings["not_in"]:
                other = others[name]
                own = other if name == "popular" else other[other[owner_column] == owner]
                open_items -= self.whole(own.similar_item_id if name == "similar_items" else own.item_id)
            for group in set(self.aisle.values()) if settings["per"] else [""]:
                in_group = {item for item in self.product if not group or self.aisle.get(item) == group}
                pinned = {item: place for item, place in pins.items() if item in by_rules & in_group}
                self.check_one(lists.pop((owner, group), []), open_items & in_group, pinned, settings["top_n"])
        assert not lists

    def check_one(self, listed, open_items, pinned, length):
        assert set(listed) <= open_items | pinned.keys()
        assert len({self.product[item] for item in listed}) == len(listed) <= length
        brands = {self.brand[item] for item in listed} if self.site.has_rules else set()
        assert not self.site.has_rules or len(brands) == len(listed)
        left = {item for item in (open_items | pinned.keys()) - self.whole(listed) if self.brand[item] not in brands}
        assert len(listed) == length or not left
        if len({self.brand[item] for item in pinned}) == len(pinned):  # else one yields to the other
            for item, place in pinned.items():
                assert listed.index(item) + 1 == min(place, len(listed))


@settings(max_examples=40)
@given(
    st.integers(0, 1),
    st.booleans(),
    st.booleans(),
    st.integers(0, 2),
    st.lists(list_settings(), min_size=3, max_size=3),
)
def test_nothing_is_barred_repeated_or_out_of_group_and_no_list_is_short(seed, has_variants, has_rules, model, lists):
    site = Site(seed, has_variants, has_rules)
    site.lists = {f"list{number}": each for number, each in enumerate(lists)}
    stored = stored_model(seed, has_variants, model)
    views = frames_of(first_edition(stored.on(*site.read(like=stored.data))))
    reference = Reference(site)
    for name, each in site.lists.items():
        reference.check(views[name], each, views)
    plain = {"top_n": 4, "items": False, "per": None, "not_in": ()}
    reference.check(views["recommendations"].assign(item_group=""), plain | {"kind": "for_you"}, views)
    similar = views["similar_items"].rename(columns={"similar_item_id": "other_item_id"})
    reference.check(similar.assign(item_group=""), plain | {"kind": "similar"}, views)
    reference.check(views["popular"].assign(item_group="", user_group=""), plain | {"kind": "popular"}, views)
    for row in views["recommendations"].dropna().itertuples():
        assert row.because_item_id in reference.available & set(reference.had[row.user_id])


@pytest.mark.parametrize("has_variants", [False, True])
def test_an_audience_holds_only_users_who_may_get_its_item(has_variants):
    site = Site(0, has_variants, True)
    site.lists = {"fans": {"kind": "audience", "top_n": 100, "items": True}}
    stored = stored_model(0, has_variants, 0)
    audiences = (
        frames_of(first_edition(stored.on(*site.read(like=stored.data))))["fans"].groupby("item_id").user_id.agg(set)
    )
    reference = Reference(site)
    assert len({reference.product[item] for item in audiences.index}) == len(audiences) > 5
    assert set(audiences.index) <= set(site.chosen)
    for item, users in audiences.items():
        assert users == {user for user in reference.segment if item in reference.by_rules("for_you", user)}


def change_one(table, column, values):
    def change(site):
        frame = getattr(site, table)
        row = frame.index[site.random.integers(len(frame))]
        frame.loc[row, column] = site.random.choice([value for value in values if value != frame.loc[row, column]])

    return change


def buy(site):
    row = site.events.dropna().sample(random_state=site.random).assign(at=site.events["at"].max(), order_id=999)
    site.events = pd.concat([site.events, row.assign(item_id=site.random.choice(site.items.item_id))])


CHANGES = [
    buy,
    buy,
    change_one("items", "available", [0, 1]),
    change_one("items", "aisle", ["a", "b"]),
    change_one("items", "aisle", ["z"]),
    change_one("items", "boost", [0.1, 9.0]),
    change_one("users", "country", ["fr", "es"]),
    change_one("pins", "item_id", ["i01", "i02"]),
    lambda site: setattr(site, "chosen", site.chosen[3:]),
    lambda site: setattr(site, "cap", 2),
    lambda site: site.lists["mail"].update(top_n=4),
    lambda site: site.lists.update(late={"kind": "for_you", "top_n": 2}),
]


@pytest.mark.parametrize(("has_variants", "model"), [(False, 0), (True, 1), (True, 2)])
def test_after_each_change_a_refresh_equals_rescoring_and_writes_only_the_difference(has_variants, model):
    site = Site(0, has_variants, True)
    site.lists = {
        "best": {"kind": "popular", "top_n": 3},
        "local": {"kind": "trending", "top_n": 3, "among": "country", "per": "aisle"},
        "aisle": {"kind": "for_you", "top_n": 2, "per": "aisle", "not_in": ("best",)},
        "mail": {"kind": "for_you", "top_n": 3, "items": True, "pins": True, "not_in": ("recommendations", "aisle")},
        "again": {"kind": "buy_again", "top_n": 3},
        "cart": {"kind": "bought_together", "top_n": 3, "not_in": ("similar_items",)},
    }
    stored = stored_model(0, has_variants, model)
    edition = first_edition(stored.on(*site.read(like=stored.data)))
    _, changes = next_edition(stored.on(*site.read(like=edition.frame)), edition)
    assert not any(len(change.lists.rows) or len(change.retired) for change in changes.values())
    for number, change in enumerate(CHANGES):
        change(site)
        recommender = stored.on(*site.read(like=edition.frame))
        edition, _ = next_edition(recommender, edition)
        refreshed = frames_of(edition)
        for name, expected in frames_of(first_edition(recommender)).items():
            pd.testing.assert_frame_equal(refreshed[name], expected, rtol=1e-3, obj=f"{name} after change {number}")


def test_groups_share_one_scoring(monkeypatch):
    """However many groups there are, the same number of cells is scored."""
    cells = []
    fused = rankers._fused

    def counting(scores, boost, allowed):
        if scores.terms[0][0].shape[1] > 1:  # and not popularity
            cells.append(scores.shape[0] * allowed.sum())
        return fused(scores, boost, allowed)

    monkeypatch.setattr(rankers, "_fused", counting)
    totals = []
    stored = Site(0, False, False).trained(HybridSVD(rank=4), similar_items=0, audiences="none")
    for groups in (1, 12):
        site = Site(0, False, False)
        site.items["aisle"] = (np.arange(len(site.items)) % groups).astype(str)
        site.lists = {"aisle": {"kind": "for_you", "top_n": 1, "per": "aisle"}}
        cells.clear()
        first_edition(stored.on(*site.read(like=stored.data)))
        totals.append(sum(cells))
    assert 0 < totals[1] <= 1.5 * totals[0]  # a short group also asks the next tier
