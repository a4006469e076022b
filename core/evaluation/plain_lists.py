"""The lists that anyone could make by counting. Each function gives a few, by what they are called in a report."""

import numpy as np

from ..data.dataset import Dataset
from ..data.parsing.times import DAY
from ..data.steps import Steps
from ..distributed.row_blocks import stacked
from ..linalg.matrices import Array, Sparse, column_counts, csr, entries_where, entry_rows, pattern, with_values
from ..models.recency import decay, recent_counts
from ..models.shelves.repeats import had
from ..ranking.scores import Scores
from ..ranking.top_n import Limits, as_entries, first_of, top_n
from ..recommend.lists import Lists
from ..resources import blocks
from .baseline import half_lives

_HALF_LIVES_IN_STEPS = (2, 6, 20)
_CELLS_AT_ONCE = 2**23
_PAIRS_KEPT = 300


def sales(data: Dataset) -> dict[str, Array]:
    recent = {f"best sellers (half-life {days:.3g} days)": recent_counts(data, days) for days in half_lives(data)}
    return {"all-time best sellers": data.item_counts} | recent


def best_sellers(data: Dataset, rows: int) -> dict[str, Scores]:
    return {what: Scores.same_for_all(rows, counts) for what, counts in sales(data).items()}


def usual_items(data: Dataset, users: Array) -> dict[str, Scores]:
    """Counts of each user's own events. Best sellers break ties."""
    own = data.of_users(users)
    steps = Steps(own)
    weights = {"usual items": np.ones(own.event_count)}
    if data.timeline:
        days = (float(data.timeline[0]) - steps.moments) / DAY
        longer = [4 * span for span in half_lives(data)]
        weights |= {f"usual items (half-life {span:.3g} days)": decay(days, span) for span in longer}
    if data.has_order:
        weights |= {f"usual items (half-life {span} steps)": decay(steps.ages, span) for span in _HALF_LIVES_IN_STEPS}
    tie_break = (data.item_counts + 1.0) ** 1e-3
    was_had = had(own, own.seen)
    counts = {what: with_values(own.seen, steps.by_pair(np.add, values)) for what, values in weights.items()}
    return {what: Scores.of_entries(entries_where(each, was_had), tie_break) for what, each in counts.items()}


def counted_pairs(groups: Sparse, items: Array, what: str) -> dict[str, Scores]:
    """How many rows of `groups` each of `items` shares with each other item: plain, as a cosine, and as Jaccard's."""
    groups = pattern(groups)
    sizes = column_counts(groups)
    by_item = csr(groups.T)
    kept: dict[str, list[Sparse]] = {}
    for block in blocks(max(len(items), 1), _CELLS_AT_ONCE // len(sizes)):
        shared = by_item[items[block]] @ groups
        own, other = sizes[items[block]][entry_rows(shared)], sizes[shared.indices]
        measures = {
            f"counted {what}": shared.data,
            f"the cosine of {what}": shared.data / np.sqrt(own * other),
            f"Jaccard's index of {what}": shared.data / (own + other - shared.data),
        }
        no_limits = Limits(np.ones(len(sizes), bool), csr(shared.shape))
        for name, values in measures.items():
            best = top_n(Scores.of_entries(with_values(shared, values)), _PAIRS_KEPT, no_limits)
            kept.setdefault(name, []).append(as_entries(best.columns, len(sizes), best.scores))
    return {name: Scores.of_entries(stacked(pieces)) for name, pieces in kept.items()}


def most_active_users(data: Dataset, items: Array, n: int) -> dict[str, Lists]:
    lists = Lists.empty(items, n)
    limits = Limits(data.reachable, csr(data.barred(False)[:, items].T))
    lists.put(slice(None), *first_of([Scores.same_for_all(len(items), data.user_counts)], n, limits))
    return {"the most active users": lists}
