"""Older lists cut down to what the live run allows, against the same rules in plain Python."""

import random
from collections import Counter
from dataclasses import dataclass, replace

import pandas as pd
import pyarrow as pa
import pytest

from recmill.core import Dataset, Popular
from recmill.core.publishing.offer import Offer
from recmill.core.recommend.list_kinds import LISTS, REASON
from recmill.core.recommend.recommender import Recommender
from recmill.core.recommend.rule_tables import build_rules
from recmill.core.settings import ListOptions

USERS = list(range(12))
ITEMS = [f"i{number}" for number in range(10)]
# Older lists may name what the live run has never heard of.
OLDER_IDS = {"user": [*USERS, 99], "item": [*ITEMS, "deleted"], "segment": ["a", "b", "c", "closed"]}


@dataclass(frozen=True)
class Source:
    """The live run's, and the reference for what it allows."""

    catalogued_users: set
    scored_users: set
    available: set
    excluded: set
    segment_of: dict  # by user
    stock: dict  # by segment; empty without segments
    substitutes: bool

    @classmethod
    def drawn(cls, draw, has_segments):
        segments = "abc" if has_segments else ""
        return cls(
            catalogued_users=set(draw.sample(USERS, 9)),
            scored_users=set(draw.sample(USERS, 10)),
            available=set(draw.sample(ITEMS, 8)),
            excluded={(draw.choice(USERS), draw.choice(ITEMS)) for _ in range(15)},
            segment_of={user: draw.choice(segments) for user in draw.sample(USERS, 9 if has_segments else 0)},
            stock={segment: set(draw.sample(ITEMS[1:], 7)) for segment in segments},  # the first item is in none
            substitutes=draw.random() < 0.5,
        )

    def offer(self):
        data = Dataset.from_frames(
            pd.DataFrame({"user_id": USERS, "item_id": ITEMS[0]}),
            users=pd.DataFrame({"user_id": sorted(self.catalogued_users)}),
            items=pd.DataFrame({"item_id": ITEMS, "available": [item in self.available for item in ITEMS]}),
            item_available="available",
        )
        tables = {"exclude": columns(self.excluded), "score_users": [pa.array(sorted(self.scored_users))]}
        if self.stock:
            tables["user_segments"] = columns(self.segment_of.items())
            tables["segment_items"] = columns((name, item) for name, items in self.stock.items() for item in items)
        recommender = Recommender.of(data, ListOptions(substitutes=self.substitutes), Popular().fit(data))
        return Offer.of(replace(recommender, rules=build_rules(data, tables, 0)))

    def sells(self, segment, item):
        """With no segment, only what all of them stock."""
        segments = self.stock if segment is None else [segment]
        return item in self.available and all(item in self.stock[name] for name in segments)

    def may_get(self, user, item):
        is_permitted = user in self.scored_users and (user, item) not in self.excluded
        return is_permitted and self.sells(self.segment_of.get(user), item)

    def allows(self, kind, owner, member):
        match kind.name:
            case "recommendations":
                return self.may_get(owner, member)
            case "audiences":
                return member in self.catalogued_users and self.may_get(member, owner)
            case "similar_items":
                has_list = owner in (ITEMS if self.substitutes else self.available)
                segments = [name for name, items in self.stock.items() if owner in items] or [None]
                return has_list and all(self.sells(segment, member) for segment in segments)
            case "popular":
                return self.sells(None, member)
            case "segment_popular":
                return owner in self.stock and self.sells(owner, member)
        raise NotImplementedError(kind.name)

    def applied(self, kind, rows):
        remaining = []
        changed = set()
        lengths = Counter()
        for row in sorted(rows, key=lambda row: row["position"]):
            owner = row[kind.owner.name] if kind.owner else 0
            if not self.allows(kind, owner, row[kind.member.name]):
                changed.add(owner)
                continue
            if row.get(REASON.name) not in (None, *self.available):
                changed.add(owner)
                row = row | {REASON.name: None}
            lengths[owner] += 1
            remaining.append(row | {"position": lengths[owner]})
        return remaining, changed


def columns(rows):
    return [pa.array(column) for column in zip(*rows, strict=True)]


def older_rows(kind, draw):
    """In no order, as a database returns them. A row's score tells it from the others."""
    rows = []
    for owner in OLDER_IDS[kind.owner.role] if kind.owner else [None]:
        for position, member in enumerate(draw.sample(OLDER_IDS[kind.member.role], 6), 1):
            row = {"position": position, kind.member.name: member, "score": draw.random()}
            if kind.owner:
                row[kind.owner.name] = owner
            if kind.has_reasons:
                row[REASON.name] = draw.choice([None, *OLDER_IDS["item"]])
            rows.append(row)
    draw.shuffle(rows)
    return rows


def by_score(rows):
    return {row["score"]: row for row in rows}


@pytest.mark.parametrize("has_segments", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_older_lists_keep_just_what_is_still_allowed(seed, has_segments):
    draw = random.Random(seed)
    source = Source.drawn(draw, has_segments)
    offer = source.offer()
    for kind in LISTS.values():
        rows = older_rows(kind, draw)
        table, changed = offer.applied(kind, pa.Table.from_pylist(rows))
        expected, expected_changed = source.applied(kind, rows)
        assert by_score(table.to_pylist()) == by_score(expected), kind.name
        assert set(changed.to_pylist()) == expected_changed, kind.name


def test_an_offer_without_a_user_allows_no_row_that_names_them():
    draw = random.Random(0)
    source = Source.drawn(draw, has_segments=True)
    offer = source.offer()
    remaining_users = source.scored_users - set(offer.users[:3].to_pylist())
    for kind in LISTS.values():
        rows = older_rows(kind, draw)
        table, _ = offer.without_users([0, 1, 2]).applied(kind, pa.Table.from_pylist(rows))
        expected, _ = replace(source, scored_users=remaining_users).applied(kind, rows)
        assert by_score(table.to_pylist()) == by_score(expected), kind.name
