"""Which items are new."""

import pandas as pd
import pytest

from recmill.core import Dataset, HybridSVD
from recmill.core.publishing.edition import first_edition
from recmill.core.publishing.refresh import next_edition
from recmill.core.recommend.recommender import Recommender
from recmill.core.recommend.rules import Rules
from recmill.core.recommend.scope import Scope
from recmill.core.settings import ListOptions
from tests.support.project import START, shop_frames

OLD, RECENT = 38, 39  # the items with no events


def read(days_on=0, like=None, **settings):
    """The events span 100 days. With `days_on`, a few more come that much later."""
    frames = shop_frames()
    items = frames["items"].assign(listed=START)
    items.loc[[0, RECENT], "listed"] = START + pd.Timedelta(days=90)
    events = frames["events"]
    later = events[:5].assign(at=START + pd.Timedelta(days=100 + days_on))
    settings = {"time": "at", "item_created": "listed", "item_features": {"genre": "category"}} | settings
    return Dataset.from_frames(pd.concat([events, later]), items=items, like=like, **settings)


@pytest.mark.parametrize(
    ("settings", "options", "new"),
    [
        ({}, {}, [RECENT]),
        ({"time": None}, {}, [RECENT]),
        ({}, {"new_days": 5}, []),
        ({}, {"new_days": 1e12}, [OLD, RECENT]),
        ({"item_created": None}, {}, [OLD, RECENT]),
    ],
)
def test_audiences_are_for_recent_items_with_no_events(settings, options, new):
    assert Scope(read(**settings), Rules(), ListOptions(**options)).audience_items.tolist() == new


def test_a_reserved_place_goes_to_a_recent_item_until_it_ages():
    data = read()
    recommender = Recommender.of(data, ListOptions(top_n=3, new_item_slots=1), HybridSVD(rank=4).fit(data))
    edition = first_edition(recommender)
    with_history = edition.lists["recommendations"].columns[data.user_counts > 0]
    assert (with_history == RECENT).any(axis=1).all()

    later = recommender.on(read(days_on=60, like=data), Rules())
    refreshed, _ = next_edition(later, edition)
    lists = refreshed.lists["recommendations"].columns
    assert (lists == first_edition(later).lists["recommendations"].columns).all()
    assert (lists == RECENT).any(axis=1).mean() < 0.5
