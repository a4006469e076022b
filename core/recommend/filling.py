"""Filling one named list: its pins, then what it keeps, then its scorers' best; all within its rules and groups."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..linalg.matrices import Array
from ..ranking.scores import Scores
from ..ranking.top_n import Limits, Ranked, as_entries, first_of
from .list_rules import ListRules
from .lists import Lists
from .sources import PINNED
from .variants import Variants

_KEPT = -1  # stands for the source until the kept entry's own is put back


@dataclass(frozen=True)
class Tier:
    scores: Scores  # owners x items
    source: int  # a place in SOURCES


@dataclass(frozen=True)
class _Round:
    """Tiers that continue the lists within the same limits."""

    tiers: Sequence[Tier]
    limits: Limits
    names_variants: bool = False  # its scores are for particular variants, and not for every variant of a product

    def of_columns(self, columns: Array) -> _Round:
        tiers = [Tier(tier.scores.of_columns(columns), tier.source) for tier in self.tiers]
        return _Round(tiers, self.limits.of_columns(columns), self.names_variants)


@dataclass(frozen=True)
class Filling:
    rules: ListRules
    limits: Limits  # by the rules that bind every list. Their variety is replaced by this list's
    made: Mapping[str, Array]  # the other lists so far: a row for each of these owners, or one row for all
    positive_only: bool = True  # see `first_of`
    names_variants: bool = False  # see `_Round`

    @property
    def binding(self) -> Limits:
        """What even a pin yields to."""
        groups = self.rules.groups
        return (
            replace(self.limits, cap=0) if groups is None else replace(self.limits, groups=groups, cap=self.rules.cap)
        )

    @property
    def own(self) -> Limits:
        """With the list's `items`."""
        return replace(self.binding, allowed=self.limits.allowed & self.rules.may_hold(len(self.limits.allowed)))

    def lists(self, owners: Array, tiers: Sequence[Tier]) -> Lists:
        """An owner's lists for all the item groups stand end to end. `tiers` have no rule's boost yet."""
        rules = self.rules
        n = rules.length
        kept = rules.memory.kept.take(owners) if rules.memory and rules.memory.kept else None
        boosted = [Tier(tier.scores.boosted(rules.boost), tier.source) for tier in tiers]
        rounds = [
            *self._pins(len(owners)),
            *self._kept(kept),
            _Round(boosted, self._fresh(owners), self.names_variants),
        ]
        lists = Lists.empty(owners, n * len(rules.item_group_names))
        if rules.item_groups is None:
            lists.put(slice(None), *self._filled(rounds, rules.variants, rules.pins))
            return _with_kept_values(lists, kept)

        # Each group is ranked on its own columns alone, so no cell is scored twice.
        if rules.variants:  # a product's variants may lie in several groups
            rounds = [replace(each, limits=rules.variants.of_whole_products(each.limits)) for each in rounds]
        by_group = np.argsort(rules.item_groups.of, kind="stable")
        starts = np.searchsorted(rules.item_groups.of[by_group], np.arange(len(rules.item_group_names) + 1))
        for group, columns in enumerate(np.split(by_group, starts)[1:-1]):
            if self.limits.allowed[columns].any():
                variants = rules.variants and rules.variants.take(columns)
                pins = None if rules.pins is None else rules.pins[columns]
                ranked, sources = self._filled([each.of_columns(columns) for each in rounds], variants, pins)
                items = np.where(ranked.columns >= 0, columns[ranked.columns], -1)
                lists.put(np.s_[:, group * n : (group + 1) * n], Ranked(items, ranked.scores), sources)
        return _with_kept_values(lists, kept)

    def _pins(self, rows: int) -> list[_Round]:
        pins = self.rules.pins
        if pins is None:
            return []
        limits = replace(self.binding, allowed=self.limits.allowed & (pins > 0))
        return [_Round([Tier(Scores.same_for_all(rows, 1 / pins.clip(1)), PINNED)], limits)]

    def _kept(self, kept: Lists | None) -> list[_Round]:
        """Scored by their old places, from the list's length down to 1. What was pinned is kept only by its pin."""
        if kept is None:
            return []
        places = np.broadcast_to(kept.length - np.arange(kept.length), kept.columns.shape)
        entries = as_entries(np.where(kept.sources == PINNED, -1, kept.columns), len(self.limits.allowed), places)
        return [_Round([Tier(Scores.of_entries(entries), _KEPT)], self.own, names_variants=True)]

    def _fresh(self, owners: Array) -> Limits:
        """For what is new to a list: nothing that another list holds, or that this one has shown of late."""
        limits = self.own
        width = len(limits.allowed)
        for name in self.rules.settings.not_in:
            if name in self.made:  # else it is turned off, or waits for a training
                columns = self.made[name]
                limits = limits.without(as_entries(np.broadcast_to(columns, (len(owners), columns.shape[1])), width))
        memory = self.rules.memory
        return limits.without(memory.shown[owners]) if memory and memory.shown is not None else limits

    def _filled(self, rounds: Sequence[_Round], variants: Variants | None, pins: Array | None) -> tuple[Ranked, Array]:
        n = self.rules.length
        rows, width = rounds[0].limits.excluded.shape
        lists = Ranked.empty(rows, n)
        sources = np.zeros((rows, n), np.int8)
        for each in rounds:
            was_empty = lists.columns < 0
            limits = each.limits
            if variants:
                limits = limits.without(as_entries(lists.columns, width))
                limits = variants.of_whole_products(limits) if each.names_variants else variants.one_each(limits)
            scores = [tier.scores for tier in each.tiers]
            lists, tier_numbers = first_of(scores, n, limits, positive_only=self.positive_only, begun=lists)
            sources[was_empty] = np.array([tier.source for tier in each.tiers])[tier_numbers][was_empty]
        sources[lists.columns < 0] = 0
        return (lists, sources) if pins is None else _with_pins_in_place(lists, sources, pins)


def _with_pins_in_place(lists: Ranked, sources: Array, pins: Array) -> tuple[Ranked, Array]:
    """They stand first so far. In a list that is too short for a pin's position, it comes last."""
    places = np.arange(lists.columns.shape[1])
    is_pinned = sources == PINNED
    others_before = np.where(is_pinned, pins[lists.columns] - 1 - places, places - is_pinned.sum(axis=1, keepdims=True))
    keys = np.where(lists.columns >= 0, others_before - 0.5 * is_pinned, np.inf)
    order = np.argsort(keys, axis=1, kind="stable")
    columns, scores, sources = (
        np.take_along_axis(values, order, 1) for values in (lists.columns, lists.scores, sources)
    )
    return Ranked(columns, scores), sources


def _with_kept_values(lists: Lists, kept: Lists | None) -> Lists:
    """A kept entry has the score and source that it was chosen with."""
    if kept is not None:
        rows, places = np.nonzero(lists.sources == _KEPT)
        old_places = kept.length - lists.scores[rows, places].astype(int)
        lists.scores[rows, places] = kept.scores[rows, old_places]
        lists.sources[rows, places] = kept.sources[rows, old_places]
    return lists
