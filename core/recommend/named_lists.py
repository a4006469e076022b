"""The lists of a config's [lists]. Each kind has its limits and its tiers of scores; `Filling` does the rest."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from ..data.parsing.times import DAY
from ..data.partitioned import map_partitions
from ..linalg.matrices import Array, csr, entry_rows, resized, row_counts
from ..models.shelves import charts
from ..ranking.scores import Scores
from ..ranking.top_n import Limits, as_entries, top_n
from ..resources import blocks
from .filling import Filling, Tier
from .list_kinds import FOR_EVERYONE, FOR_USERS, RECOMMENDATIONS, Layout
from .list_rules import ListRules
from .list_settings import in_order
from .lists import Lists, concatenated, require_places
from .recommender import Recommender
from .sources import BASKETS, HISTORY, ITEM_FEATURES, LIKENESS, POPULAR
from .user_lists import user_blocks
from .variants import own_variants

_CELLS_AT_ONCE = 2**23  # of groups x items
_NEAREST = 10
_MOST_OWN_CANDIDATES = 250


def names_with(recommender: Recommender, layout: Layout) -> list[str]:
    """In an order in which they can be made."""
    settings = {name: rules.settings for name, rules in recommender.rules.lists.items()}
    return [name for name in in_order(settings) if settings[name].layout == layout]


def _aligned(
    made: Mapping[str, Lists], wanted: Iterable[str], owners: Array, common: Mapping[str, Array]
) -> dict[str, Array]:
    """The columns of the `wanted` lists, for `Filling.made`."""
    aligned = dict(common)
    for name in wanted:
        if name in made and name not in common and len(made[name].rows):
            lists = made[name]
            places = np.searchsorted(lists.rows, owners).clip(max=len(lists.rows) - 1)
            aligned[name] = np.where((lists.rows[places] == owners)[:, None], lists.columns[places], -1)
    return aligned


# For users.


def user_lists(recommender: Recommender, users: Array, common: Mapping[str, Array]) -> dict[str, Lists]:
    """Their recommendations and all their named lists, from one scoring. `common` are the lists with no owner."""
    require_places(len(users) * _places_for_each_user(recommender))
    arms = recommender.by_arm(users)
    pieces = [piece for served, own in arms for piece in map_partitions(served, _user_lists, own, common)]
    rows = np.concatenate([own for _, own in arms])
    order = np.argsort(rows) if len(arms) > 1 else slice(None)
    lists = {
        name: replace(concatenated([piece[name] for piece in pieces]), rows=rows).take(order) for name in pieces[0]
    }
    return {RECOMMENDATIONS.name: Lists.empty(users[:0], recommender.options.length)} | lists


def _lengths(recommender: Recommender) -> dict[str, int]:
    rules = recommender.rules.lists
    lengths = {RECOMMENDATIONS.name: recommender.options.top_n} if recommender.options.top_n else {}
    return lengths | {
        name: rules[name].length * len(rules[name].item_group_names) for name in names_with(recommender, FOR_USERS)
    }


def _places_for_each_user(recommender: Recommender) -> int:
    return max(sum(_lengths(recommender).values()), 1)


def _user_lists(recommender: Recommender, users: Array, common: Mapping[str, Array]) -> dict[str, Lists]:
    whole = {name: Lists.empty(users, length) for name, length in _lengths(recommender).items()}
    named = {name: recommender.rules.lists[name] for name in names_with(recommender, FOR_USERS)}
    has_for_you = any(rules.settings.kind == "for_you" for rules in named.values())
    for block in user_blocks(len(users), _places_for_each_user(recommender) // 4 + 1):
        made = {name: lists.take(block) for name, lists in whole.items()}
        tiers = []
        if has_for_you or RECOMMENDATIONS.name in made:
            tiers = recommender.drawn_tiers(users[block], recommender.options.length, beyond=has_for_you)
        if RECOMMENDATIONS.name in made:
            recommender.fill(made[RECOMMENDATIONS.name], tiers, reasons=True)
        for name, rules in named.items():
            others = _aligned(made, rules.settings.not_in, users[block], common)
            if rules.settings.kind == "for_you":
                lists = for_you(recommender, rules, users[block], tiers, others)
            else:
                lists = buy_again(recommender, rules, users[block], others)
            made[name].put_all(lists)
    return whole


def user_limits(recommender: Recommender, rules: ListRules, users: Array) -> Limits:
    return replace(recommender.limits(users), excluded=recommender.excluded(users, rules.settings.kind == "buy_again"))


def for_you(
    recommender: Recommender, rules: ListRules, users: Array, drawn: list[list[Scores]], made: Mapping[str, Array]
) -> Lists:
    tiers = [Tier(scores, source) for source, of_source in enumerate(drawn) for scores in of_source]
    filling = Filling(rules, user_limits(recommender, rules, users), made, recommender.lists_positive_scores_only)
    lists = filling.lists(users, tiers)
    recommender.name_sources(lists, reasons=True)
    return lists


def buy_again(recommender: Recommender, rules: ListRules, users: Array, made: Mapping[str, Array]) -> Lists:
    """With variants, it holds the one that the user last had, or else nothing of that product."""
    model = recommender.list_models.repeats
    assert model is not None
    filling = Filling(rules, user_limits(recommender, rules, users), made, names_variants=True)
    ranked = model.scores(recommender.data, users)
    limits = rules.variants.of_products(filling.own) if rules.variants else filling.own
    places = min(rules.length * len(rules.item_group_names), _MOST_OWN_CANDIDATES)
    tiers = [ranked.drawn(places, replace(limits, cap=0), rules.boost), *ranked.beyond()]
    return filling.lists(users, [Tier(_at_own_variants(recommender, users, scores), HISTORY) for scores in tiers])


def _at_own_variants(recommender: Recommender, users: Array, scores: Scores) -> Scores:
    """`scores` are entries, at products that the users have had."""
    entries, _ = scores.terms[0]
    columns = own_variants(recommender.data, users, entry_rows(entries), entries.indices)
    moved = sp.csr_array((entries.data, columns, entries.indptr), shape=entries.shape)
    return Scores.of_entries(moved, None if scores.boost is None else recommender.data.items.of_products(scores.boost))


# For items.


def item_list(
    recommender: Recommender, name: str, items: Array, made: Mapping[str, Lists], common: Mapping[str, Array]
) -> Lists:
    rules = recommender.rules.lists[name]
    if rules.settings.kind == "audience":
        return recommender.audiences(items, rules.length)
    filling = Filling(rules, recommender.item_limits(items), _aligned(made, rules.settings.not_in, items, common))
    if rules.settings.kind == "bought_together":
        return filling.lists(items, _companion_tiers(recommender, items, filling.own))
    *alike, popular = recommender.likeness_tiers(items, rules.length, filling.own)
    return filling.lists(items, [*(Tier(scores, LIKENESS) for scores in alike), Tier(popular, POPULAR)])


def _companion_tiers(recommender: Recommender, items: Array, limits: Limits) -> list[Tier]:
    """An item that has shared no basket borrows the companions of the items most like it."""
    assert recommender.list_models.together is not None
    count = len(recommender.data.items)
    links = resized(recommender.list_models.together, count, count)
    products = recommender.data.items.products(items)
    has_links = row_counts(links) > 0
    content = recommender.warm.ridge_start.item_design[:, :-1]  # without the intercept
    lonely = csr(sp.diags_array((~has_links[products]).astype(np.float32)) @ content[products])
    nearest = top_n(Scores.of(lonely, content), _NEAREST, Limits(has_links, csr((len(items), count))))
    borrowed = as_entries(nearest.columns, count, nearest.scores.clip(0) / _NEAREST)
    by_source = {
        BASKETS: Scores.of_entries(links[products]),
        ITEM_FEATURES: Scores.of(borrowed, links.T),
        POPULAR: recommender.faint_popularity(len(items)),
    }
    return [Tier(recommender.drawn(scores, 1, limits)[0], source) for source, scores in by_source.items()]


# For everyone.


def common_list(recommender: Recommender, name: str, made: Mapping[str, Lists], common: Mapping[str, Array]) -> Lists:
    """A list for each group of users, or one for all."""
    rules = recommender.rules.lists[name]
    count = len(recommender.data.items)
    chart = chart_of(recommender, rules)
    pieces = []
    for block in blocks(len(rules.user_group_names), max(_CELLS_AT_ONCE // count, 1)):
        groups = np.arange(block.start, block.stop)
        limits = group_limits(recommender, rules, groups)
        tiers = [Scores.of_entries(csr(chart.scores(groups)))]
        if rules.settings.kind != "new_arrivals":
            tiers.append(recommender.faint_popularity(len(groups)))
        filling = Filling(rules, limits, _aligned(made, rules.settings.not_in, groups, common))
        pieces.append(filling.lists(groups, [Tier(recommender.drawn(each, 1, limits)[0], POPULAR) for each in tiers]))
    return concatenated(pieces)


def group_limits(recommender: Recommender, rules: ListRules, groups: Array) -> Limits:
    nothing = csr((len(groups), len(recommender.data.items)))
    return Limits(
        recommender.scope.available, nothing, permitted=recommender.rules.for_groups(rules.group_segments, groups)
    )


def chart_of(recommender: Recommender, rules: ListRules) -> charts.Chart:
    if rules.settings.kind == "new_arrivals":
        return new_arrivals(recommender, rules)
    counting = _counting(recommender, rules, rules.settings.days)
    return charts.Risers(counting) if rules.settings.kind == "trending" else charts.BestSellers(counting)


def new_arrivals(recommender: Recommender, rules: ListRules) -> charts.NewArrivals:
    oldest = (rules.settings.days or recommender.options.new_days) * DAY
    return charts.NewArrivals(_counting(recommender, rules, None), int(oldest))


def _counting(recommender: Recommender, rules: ListRules, days: float | None) -> charts.Counting:
    user_groups = rules.user_groups.of if rules.user_groups else None
    return charts.Counting(recommender.data, days, user_groups, len(rules.user_group_names))


def common_columns(recommender: Recommender, made: Mapping[str, Lists]) -> dict[str, Array]:
    """Those of `made` that are the same for everyone, each as one row."""
    named = recommender.rules.lists
    names = ["popular", *(name for name in names_with(recommender, FOR_EVERYONE) if not named[name].user_groups)]
    return {name: made[name].columns for name in names if name in made}
