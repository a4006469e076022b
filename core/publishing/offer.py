"""What one run's source and rules allowed to be shown, and older lists cut down to that. A rollback uses it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..data.parsing.columns import Column, distinct, positions, present
from ..data.parsing.ids import clean_ids, same_type
from ..linalg.matrices import Array, Sparse, contains, csr, row_counts
from ..recommend.list_kinds import LIST_NAME, LISTS, REASON, RECOMMENDATIONS, SIMILAR_ITEMS, USER, IdColumn, Layout
from ..recommend.list_rules import Grouping, ListRules
from ..recommend.recommender import Recommender
from ..recommend.rules import Rules, allowed_for_anyone
from ..storage import storable


@storable
@dataclass(frozen=True, eq=False)
class Offer:
    users: Column  # those who get lists
    in_audiences: Array  # for each of `users`
    items: Column
    available: Array  # for each of `items`
    has_similar: Array  # for each of `items`: whether it may have a list of similar ones
    rules: Rules  # over `users` and `items`

    @classmethod
    def of(cls, recommender: Recommender) -> Offer:
        data = recommender.data
        scope = recommender.scope
        users = scope.users
        # Boosts and variety only order a list, and `users` already says who is scored.
        lists = {name: _forbidding(rules, len(data.items)) for name, rules in recommender.rules.lists.items()}
        forbidding_rules = replace(
            recommender.rules, scored=None, boost=None, groups=None, variants=None, arms=None, lists=lists
        )
        return cls(
            users=data.users.ids.take(users),
            in_audiences=np.isin(users, scope.audience_users),
            items=data.items.ids,
            available=scope.available,
            has_similar=scope.may_have_similar_items,
            rules=forbidding_rules.of_users(users),
        )

    @classmethod
    def seen_in(cls, live: Mapping[str, pa.Table], older: Mapping[str, pa.Table]) -> Offer:
        """For a run that recorded none, as far as its lists show it. They cannot show an excluded pair."""
        users = distinct(clean_ids(live[RECOMMENDATIONS.name][USER.name], USER.name))
        # Every available item has similar items, unless those are turned off. Then no item is known to be withdrawn.
        item_ids = _listed_item_ids(live)
        if not len(live[SIMILAR_ITEMS.name]):
            item_ids += _listed_item_ids(older)
        items = distinct(pa.concat_arrays(item_ids))
        every_item = np.ones(len(items), bool)
        return cls(users, np.ones(len(users), bool), items, every_item, every_item, Rules())

    @property
    def items_for_anyone(self) -> Column:
        """Those that a user in no segment may get."""
        allowed = self.rules.allowed
        return self.items.filter(self.available if allowed is None else self.available & allowed_for_anyone(allowed))

    def without_users(self, gone: list[int]) -> Offer:
        others = np.delete(np.arange(len(self.users)), gone)
        rules = self.rules.of_users(others)
        return replace(self, users=self.users.take(others), in_audiences=self.in_audiences[others], rules=rules)

    def applied(self, kind: Layout, rows: pa.Table) -> tuple[pa.Table, Column]:
        """A stored table cut down to this offer, with its positions closed up; and the owners whose lists changed."""
        # With no owner, all rows are of one list.
        owners = rows[kind.owner.name].combine_chunks() if kind.owner else pa.repeat(0, len(rows))
        allowed = self._allows_named(kind, rows) if kind.is_shared else self._allows(kind, rows)
        is_changed = ~allowed
        if kind.has_reasons:
            reasons = rows[REASON.name].combine_chunks()
            is_withdrawn = present(reasons) & ~_flag(self.available, self._positions(rows, REASON))
            without_withdrawn = reasons.take(pa.array(np.arange(len(rows)), mask=is_withdrawn))
            rows = rows.set_column(rows.column_names.index(REASON.name), REASON.name, without_withdrawn)
            is_changed |= is_withdrawn
        return _closed_up(rows.filter(allowed), kind.list_key), distinct(owners.filter(is_changed))

    def _positions(self, rows: pa.Table, column: IdColumn) -> Array:
        """-1 for an id that this offer does not know."""
        if rows[column.name].null_count == len(rows):  # such a column has no type to compare in
            return np.full(len(rows), -1)
        known = {"user": self.users, "item": self.items, "segment": self.rules.segment_names}[column.role]
        known, wanted = same_type([known, clean_ids(rows[column.name], column.name)], column.name)
        return positions(wanted, known)

    def _allows_named(self, kind: Layout, rows: pa.Table) -> Array:
        """A list that the config no longer has is withdrawn whole."""
        allowed = np.zeros(len(rows), bool)
        for name, rules in self.rules.lists.items():
            if rules.settings.layout != kind or not len(rows):
                continue
            is_own = pc.equal(rows[LIST_NAME], name).to_numpy()
            own = rows.filter(is_own)
            assert kind.owner is not None
            items = self._positions(own, kind.member if kind.member.role == "item" else kind.owner)
            if kind.owner.role == "group":
                by_rules = self._group_may_get(rules, positions(own[kind.owner.name], rules.user_group_names), items)
            else:
                by_rules = self._allows(kind, own)
            allowed[is_own] = by_rules & _flag(rules.may_hold(len(self.items)), items)
        return allowed

    def _group_may_get(self, rules: ListRules, groups: Array, items: Array) -> Array:
        if self.rules.allowed is None or rules.group_segments is None:
            return (groups >= 0) & self._allows_everyone(items)
        needed = rules.group_segments[groups]
        shared = row_counts(csr(needed.multiply(csr(self.rules.allowed.T)[items])))
        return (groups >= 0) & _flag(self.available, items) & (shared == row_counts(needed))

    def _allows(self, kind: Layout, rows: pa.Table) -> Array:
        if not len(rows):
            return np.zeros(0, bool)
        members = self._positions(rows, kind.member)
        if kind.owner is None:
            return self._allows_everyone(members)
        owners = self._positions(rows, kind.owner)
        match kind.owner.role, kind.member.role:
            case "user", "item":
                return self._user_may_get(owners, members)
            case "item", "user":
                return self._user_may_get(members, owners) & _flag(self.in_audiences, members)
            case "item", "item":
                return _flag(self.has_similar, owners) & self._may_stand_beside(owners, members)
            case "segment", "item":
                segments = np.append(self.rules.segment_rows, -1)[owners]
                return (owners >= 0) & self._segment_allows(segments, members)
        raise NotImplementedError(f"No rule says what a rollback may restore of {kind.name}.")

    def _allows_everyone(self, items: Array) -> Array:
        return self._segment_allows(np.full(len(items), -1), items)

    def _segment_allows(self, segments: Array, items: Array) -> Array:
        allowed = _flag(self.available, items)
        if self.rules.allowed is not None:
            allowed &= contains(self.rules.allowed, segments, items)
        return allowed

    def _user_may_get(self, users: Array, items: Array) -> Array:
        if not len(self.users):
            return np.zeros(len(users), bool)
        segments = np.full(len(users), -1) if self.rules.segments is None else self.rules.segments[users]
        allowed = (users >= 0) & self._segment_allows(segments, items)
        if self.rules.excluded is not None:
            allowed &= ~contains(self.rules.excluded, users, items)
        return allowed

    def _may_stand_beside(self, items: Array, others: Array) -> Array:
        """Every segment that allows an item must allow the other too."""
        if self.rules.allowed is None:
            return _flag(self.available, others)
        segments: Sparse = csr(self.rules.allowed[:-1].T)  # items x segments
        needed = row_counts(segments)[items]
        shared = row_counts(csr(segments[items].multiply(segments[others])))
        in_all_its_segments = _flag(self.available, others) & (shared == needed)
        return np.where(needed > 0, in_all_its_segments, self._allows_everyone(others))


def _listed_item_ids(tables: Mapping[str, pa.Table]) -> list[Column]:
    """Every column of items but the reasons, as text."""
    return [
        clean_ids(tables[kind.name][column.name], column.name).cast(pa.large_string())
        for kind in LISTS.values()
        for column in kind.id_columns
        if column.role == "item" and column != REASON
    ]


def _flag(flags: Array, places: Array) -> Array:
    """False at place -1."""
    return np.append(flags, False)[places]


def _forbidding(rules: ListRules, item_count: int) -> ListRules:
    """Only what says that an item may not be in the list. It holds nothing about any one user."""
    items = rules.may_hold(item_count)
    groups = rules.user_groups and Grouping(rules.user_groups.names, np.empty(0, np.int32))
    items = items if rules.pins is None else items | (rules.pins > 0)
    return ListRules(rules.settings, items, user_groups=groups, group_segments=rules.group_segments)


def _closed_up(rows: pa.Table, list_key: list[str]) -> pa.Table:
    """Each list's positions run from 1 again, in the same order."""
    if not len(rows):
        return rows
    lists = np.zeros(len(rows), np.int64)
    for name in list_key:
        encoded = rows[name].combine_chunks().dictionary_encode()
        lists = lists * len(encoded.dictionary) + encoded.indices.to_numpy()
    order = np.lexsort((rows["position"].to_numpy(), lists))
    first_rows = np.searchsorted(lists[order], lists[order])
    closed_up = pa.array(1 + np.arange(len(rows)) - first_rows, pa.int32())
    return rows.take(order).set_column(rows.column_names.index("position"), "position", closed_up)
