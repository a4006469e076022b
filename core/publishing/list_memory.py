"""What lists with `every_days` or `no_repeat_days` carry from one edition to the next, across trainings too."""

from dataclasses import replace

import numpy as np

from ..data.parsing.columns import Column, positions
from ..data.parsing.times import DAY
from ..data.side import as_sparse
from ..linalg.matrices import Array, Sparse, entry_rows
from ..recommend.list_kinds import FOR_EVERYONE, FOR_USERS
from ..recommend.list_rules import ListRules, Memory
from ..recommend.lists import Lists
from ..recommend.recommender import Recommender
from .edition import Edition

_SLACK = DAY // 288  # five minutes, since a schedule's runs never begin at quite the same time


def has_memory(recommender: Recommender) -> bool:
    return any(rules.settings.is_held for rules in recommender.rules.lists.values())


def with_memory(
    recommender: Recommender, live: Edition | None, latest: Edition | None, as_of: int, is_training: bool
) -> Recommender:
    """The `live` edition says what is kept, and the `latest` what has been shown. They differ after a rollback."""
    lists = dict(recommender.rules.lists)
    for name, rules in lists.items():
        if rules.settings.is_held:
            renewed_at, is_due = _renewal(name, rules, live, as_of, is_training)
            kept = None if is_due or live is None else _Moved(recommender, name, live).lists()
            shown = None
            if rules.settings.no_repeat_days and latest and _has_same_owners(name, rules, latest):
                since = as_of + _SLACK - rules.settings.no_repeat_days * DAY if is_due else -np.inf
                shown = _Moved(recommender, name, latest).shown(as_of, since)
            lists[name] = replace(rules, memory=Memory(renewed_at, kept, shown))
    return replace(recommender, rules=replace(recommender.rules, lists=lists))


def _renewal(name: str, rules: ListRules, live: Edition | None, as_of: int, is_training: bool) -> tuple[int, bool]:
    """When the list's present term began, and whether that is now. Terms keep to their first one's time of day."""
    before = live.named.get(name) if live else None
    if before is None or before.renewed_at is None or before.settings != rules.settings:
        return as_of, True
    if not rules.settings.every_days:
        return (as_of, True) if is_training else (before.renewed_at, False)
    period = max(int(rules.settings.every_days * DAY), 1)
    terms = max((as_of + min(_SLACK, period // 10) - before.renewed_at) // period, 0)
    return before.renewed_at + terms * period, terms > 0


def _has_same_owners(name: str, rules: ListRules, edition: Edition) -> bool:
    return name in edition.named and edition.layout(name) == rules.settings.layout


class _Moved:
    """An edition's lists of one name, in the positions of the recommender's users and items."""

    def __init__(self, recommender: Recommender, name: str, edition: Edition) -> None:
        data = recommender.data
        rules = recommender.rules.lists[name]
        self._old = edition.lists[name]
        self._shown = edition.named[name].shown
        self._items = np.append(data.items.find(edition.frame.items.ids, "The item ids"), -1)  # so that -1 stays
        old_ids: Column = edition.owner_ids(name)
        layout = rules.settings.layout
        if layout == FOR_USERS:
            self._owners = data.users.find(old_ids, "The user ids")
            count = len(data.users)
        elif layout == FOR_EVERYONE:
            self._owners = positions(old_ids, rules.user_group_names)
            count = len(rules.user_group_names)
        else:
            self._owners = self._items[:-1]
            count = len(data.items)
        self._shape = count, len(data.items)

    def lists(self) -> Lists:
        owners = self._owners[self._old.rows]
        old = self._old.take(owners >= 0)
        owners = owners[owners >= 0]
        moved = Lists.empty(np.arange(self._shape[0]), old.length)
        moved.columns[owners] = self._items[old.columns]
        moved.scores[owners] = old.scores
        moved.sources[owners] = old.sources
        return moved

    def shown(self, as_of: int, since: float) -> Sparse:
        """What is on the lists now, and what was last on them after `since`."""
        rows, places = np.nonzero(self._old.is_filled)
        entries: list[tuple[Array, Array, Array]] = [
            (self._old.rows[rows], self._old.columns[rows, places], np.full(len(rows), as_of / DAY))
        ]
        if self._shown is not None:
            entries.append((entry_rows(self._shown), self._shown.indices, self._shown.data))
        owners, items, days = map(np.concatenate, zip(*entries, strict=True))
        owners, items = self._owners[owners], self._items[items]
        counts = (owners >= 0) & (items >= 0) & ((days > since / DAY) | (days == as_of / DAY))
        return as_sparse(owners[counts], items[counts], days[counts], self._shape)
