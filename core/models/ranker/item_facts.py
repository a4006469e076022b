"""What the rankers know about each item besides the scorers' opinions. Counts and durations enter as logarithms."""

import numpy as np

from ...data.steps import Steps
from ...linalg.matrices import Array, column_counts, entry_rows
from ..recency import decay
from .traits import Traits, days_before

_RECENT_SHARES = (0.01, 0.04, 0.15, 0.5)  # "recent" is the time that the last so much of the likes took
_SHORTEST_HALF_LIFE = 1 / 8  # in paces
_RECENT_STEPS = (0.5, 1.5, 6, 20)  # or, with no clock, these half-lives in each user's steps
_PRIOR_USERS = 5  # a mean is drawn toward the overall one as by so many users


def item_facts(steps: Steps, traits: Traits) -> dict[str, Array]:
    """Each has one more entry at its end, which serves every item that appears later. See `for_items`."""
    data = steps.data
    items = data.seen.indices
    size = len(data.items) + 1
    users = np.bincount(items, minlength=size)

    def mean(values: Array) -> Array:
        """Over each item's entries of `seen`."""
        return (np.bincount(items, values, size) + _PRIOR_USERS * values.mean()) / (users + _PRIOR_USERS)

    counts = np.append(data.item_counts, 0)
    facts = {
        "popularity": np.log((counts + 0.5) / counts.mean()),
        "popularity none": counts == 0,
        "popularity among heavy users": mean(np.log1p(data.user_counts)[entry_rows(data.seen)]),
    }
    if traits.has_order:
        facts["repeats rate"] = np.log(mean(np.diff(data.pair_starts) > 1) + 0.01)
        for number, recent in enumerate(_recent_counts(steps, traits)):
            facts[f"trend {number}"] = np.log((np.append(recent, 0) + 0.3) / (recent.mean() + 0.3))
    if traits.end is not None:
        ages = days_before(traits.end, steps.moments) / np.float32(traits.pace_days)
        oldest = np.zeros(size, np.float32)
        np.maximum.at(oldest, data.events.item, ages)
        latest = oldest.copy()
        np.minimum.at(latest, data.events.item, ages)
        facts["trend age"] = np.log1p(oldest)
        facts["trend idle"] = np.log(latest + 0.1)
    if data.has_values:
        facts["values liked"] = mean(data.is_liked)
        facts["values mean"] = mean(traits.strengths(data))
    return {name: values.astype(np.float32) for name, values in facts.items()}


def for_items(facts: dict[str, Array], count: int) -> dict[str, Array]:
    """For a catalogue that may have grown since."""
    trained = len(facts["popularity"]) - 1
    places = np.minimum(np.arange(count), trained)
    return {name: values[places] for name, values in facts.items()}


def best_sellers(facts: dict[str, Array]) -> Array:
    """Each item's popularity of late, or of all time if the events have no order."""
    return np.exp(facts.get("trend 1", facts["popularity"]))


def _recent_counts(steps: Steps, traits: Traits) -> list[Array]:
    """Each item's users, with older events counting less: from the shortest memory to the longest."""
    data = steps.data
    if traits.end is None:
        ages = steps.pair_ages[data.is_liked]
        half_lives = _RECENT_STEPS
    else:
        ages = days_before(traits.end, data.liked_at)
        spans = np.quantile(ages[:: 1 + len(ages) // 10**6], _RECENT_SHARES)
        half_lives = np.maximum(spans, _SHORTEST_HALF_LIFE * traits.pace_days)
    return [column_counts(data.liked, decay(ages, half_life)) for half_life in half_lives]
