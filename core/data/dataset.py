"""Events, users and items as arrays. A user or item is a position in the sorted ids of its side."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from ..errors import InputError
from ..kernels.pairs import combine, count_keys, find_pairs, group_by_user, latest
from ..linalg.matrices import Array, Sparse, column_counts, csr, entries_where, entry_rows, row_counts, with_values
from ..resources import blocks, parallel
from ..settings import Feedback, FeedbackKind, Transform
from ..storage import storable
from .columns import Column, from_values, positions
from .features import Features, require_known
from .ids import clean_ids, same_type
from .times import DAY, UNKNOWN

storable(Feedback)


@storable
@dataclass(frozen=True, eq=False)
class Events:
    """A dataset holds them `in_order`: by user, then item."""

    user: Array
    item: Array
    time: Array | None = None  # UTC microseconds
    value: Array | None = None  # NaN: seen, with no usable value

    def take(self, rows: Array | slice) -> "Events":
        time, value = (None if column is None else column[rows] for column in (self.time, self.value))
        return Events(self.user[rows], self.item[rows], time, value)

    def in_order(self, users: int) -> "Events":
        starts, packed = group_by_user(self.user, self.item, users)
        user = np.repeat(np.arange(users, dtype=np.int32), np.diff(starts))
        item, time, value = (
            None if column is None else np.empty_like(column) for column in (self.item, self.time, self.value)
        )
        assert item is not None

        def finish(group: slice) -> None:
            # A few users' events fit the cache, and with the user in the spare high bits one sort orders them all.
            rows = slice(starts[group.start], starts[group.stop])
            keys = packed[rows] | (user[rows] - group.start).astype(np.int64) << shift
            keys.sort()
            item[rows], source = (keys & (2**shift - 1)) >> 32, keys & (2**32 - 1)
            for out, column in ((time, self.time), (value, self.value)):
                if out is not None and column is not None:
                    out[rows] = column[source]

        shift = 32 + int(self.item.max(initial=0)).bit_length()
        parallel(finish, blocks(users, min(1024, 2 ** (63 - shift))))
        return Events(user, item, time, value)


@storable
@dataclass(frozen=True, eq=False)
class Side:
    """The users, or the items."""

    ids: Column
    features: Features
    listed: Array  # in the catalogue, if there is one
    eligible: Array  # listed and available
    since: Array  # when it came to exist; NEVER if only its events say so
    links: Sparse | None = None  # a supplied similarity: symmetric, with no diagonal
    labels: Column | None = None

    def __len__(self) -> int:
        return len(self.ids)

    @classmethod
    def numbered(cls, count: int, features: Any, links: Any) -> "Side":
        if links is not None and links.shape != (count, count):
            raise InputError(f"A similarity must be {count:,} x {count:,}, not {links.shape}.")
        features = Features.from_matrix(features, count)
        links = None if links is None else symmetric_links(csr(links), normalize=False)
        everyone = np.ones(count, bool)
        return cls(pa.array(np.arange(count)), features, everyone, everyone, np.full(count, UNKNOWN), links)

    @property
    def has_features(self) -> bool:
        return bool(self.features.matrix.nnz)

    @property
    def is_described(self) -> bool:
        return self.has_features or self.links is not None

    def take(self, rows: Array) -> "Side":
        links, labels = (
            None if self.links is None else self.links[rows][:, rows],
            self.labels and self.labels.take(rows),
        )
        flags = self.listed[rows], self.eligible[rows], self.since[rows]
        return Side(self.ids.take(rows), self.features.take(rows), *flags, links, labels)

    def find(self, ids: Any, what: str) -> Array:
        """The position of each id, or -1."""
        known, wanted = same_type([self.ids, clean_ids(from_values(ids) if isinstance(ids, list) else ids, what)], what)
        return positions(wanted, known)

    def require(self, ids: Any, what: str) -> Array:
        found = self.find(ids, what)
        if (found < 0).any():
            raise InputError(
                f"There is no {what} {list(ids)[int(np.argmin(found))]!r}. Ids match exactly, case included."
            )
        return found

    def name(self, index: int) -> str:
        label = self.labels[int(index)].as_py() if self.labels is not None else None
        return f"{self.ids[int(index)].as_py()}" + (f" ({label})" if label else "")


def symmetric_links(links: Sparse, normalize: bool) -> Sparse:
    """Mirrored by the larger weight, without the diagonal, and if asked scaled to D^-1/2 W D^-1/2."""
    links = csr(links.maximum(links.T))
    links = entries_where(links, (entry_rows(links) != links.indices) & (links.data != 0))
    if not normalize:
        return links
    degrees = abs(links).sum(axis=1)
    return with_values(links, links.data / np.sqrt(degrees[entry_rows(links)] * degrees[links.indices]))


@storable
@dataclass(frozen=True, eq=False)
class Dataset:
    users: Side
    items: Side
    events: Events
    feedback: Feedback
    as_given: bool = False  # values are strengths already
    graded: bool = False  # every rating counts as liking, to the degree of its place on the scale
    dropped: Mapping[str, int] = field(default_factory=dict)  # rows left out or only partly used, by reason
    notes: tuple[str, ...] = ()

    @classmethod
    def from_matrices(
        cls,
        interactions: Any,
        item_features: Any = None,
        user_features: Any = None,
        item_similarity: Any = None,
        user_similarity: Any = None,
        feedback: FeedbackKind = "implicit",
    ) -> "Dataset":
        """From a users x items matrix, dense or sparse. Ids are positions; values and features are used as given."""
        matrix = csr(interactions.copy())
        if not np.isfinite(matrix.data).all() or not matrix.nnz:
            raise InputError("The interactions must hold at least one entry, and only finite ones. Use 0 for none.")
        users = Side.numbered(matrix.shape[0], user_features, user_similarity)
        items = Side.numbered(matrix.shape[1], item_features, item_similarity)
        events = Events(entry_rows(matrix), matrix.indices, value=matrix.data)
        return cls(users, items, events, Feedback(feedback=feedback), as_given=True).ready()

    @classmethod
    def from_frames(cls, events: Any, **arguments: Any) -> "Dataset":
        """From pandas or Arrow tables; `frames.from_frames` lists the arguments."""
        from .frames import from_frames

        return from_frames(events, **arguments)

    def ready(self) -> "Dataset":
        """With its matrices built, so that the first fit does not pay for them."""
        _ = self.liked
        return self

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.users), len(self.items)

    @property
    def is_ratings(self) -> bool:
        return self.feedback.feedback == "ratings"

    @cached_property
    def _pairs(self) -> tuple[Array, Array, Array]:
        return find_pairs(self.events.user, self.events.item, len(self.users))

    @property
    def pair_starts(self) -> Array:
        """Where each pair's events begin, and where the last pair's end."""
        return self._pairs[0]

    @cached_property
    def seen(self) -> Sparse:
        """Every pair with an event, holding its total or its rating; NaN if it has neither."""
        events, (starts, indptr, items) = self.events, self._pairs
        if events.value is None:
            values = np.subtract(starts[1:], starts[:-1], out=np.empty(len(items), np.float32), casting="unsafe")
        else:
            times = np.empty(0, np.int64) if events.time is None else events.time
            values = combine(starts, events.value, times, self.is_ratings)
        return csr((values, items, indptr), self.shape)

    @cached_property
    def ratings(self) -> Sparse:
        return entries_where(self.seen, ~np.isnan(self.seen.data))

    @cached_property
    def liked_from(self) -> float:
        low, high = (self.ratings.data.min(), self.ratings.data.max()) if self.ratings.nnz else (0, 0)
        return float(low + 0.75 * (high - low)) if self.feedback.liked_from is None else self.feedback.liked_from

    @cached_property
    def is_liked(self) -> Array:
        """For each entry of `seen`."""
        if self.is_ratings:
            return ~np.isnan(self.seen.data) if self.graded else self.seen.data >= np.float32(self.liked_from)
        return self.seen.data != 0 if self.as_given else self.seen.data > 0

    @cached_property
    def liked(self) -> Sparse:
        """The matrix R that ranking models learn from."""
        liked = entries_where(self.seen, self.is_liked)
        transform = self.feedback.transform or ("raw" if self.as_given else "binary")
        if self.graded and liked.nnz:
            low, high = liked.data.min(), liked.data.max()
            return with_values(liked, 1 - 0.8 * (high - liked.data) / (high - low or 1))
        if self.is_ratings or transform == "binary" or not liked.nnz:
            return with_values(liked, np.ones(liked.nnz, np.float32))
        if self.as_given and transform == "raw":
            return liked
        # One wholesale order must not outweigh everyone else.
        totals = np.minimum(liked.data, 10 * np.quantile(liked.data, 0.99, method="lower"))
        return with_values(liked, np.log2(1 + np.maximum(totals, 0)) if transform == "log" else totals)

    @cached_property
    def frequencies(self) -> Sparse:
        """How often each liked pair occurred: its events, or if pairs come already counted, the damped count."""
        repeats = np.diff(self.pair_starts)[self.is_liked]
        if repeats.max(initial=0) > 1 or self.is_ratings:
            return with_values(self.liked, repeats)
        return with_values(self.liked, np.log2(1 + np.abs(self.seen.data[self.is_liked])))

    @cached_property
    def liked_at(self) -> Array:
        """The latest time of each entry of `liked`."""
        if self.events.time is None or not self.seen.nnz:
            return np.full(self.liked.nnz, UNKNOWN)
        return latest(self.pair_starts, self.events.time, self.is_liked)

    @cached_property
    def timeline(self) -> tuple[int, int] | None:
        """Where the events end, and the data's pace: the span of the last twentieth. Stray rows move neither."""
        times = self.events.time
        if times is None or not len(times := times[times != UNKNOWN]):
            return None
        recent, end = np.quantile(times, [0.95, 0.999], method="lower")
        return int(end), max(int(end - recent), DAY // 24)

    @cached_property
    def item_counts(self) -> Array:
        """How many users liked each item."""
        return column_counts(self.liked)

    @cached_property
    def user_counts(self) -> Array:
        return row_counts(self.liked)

    @cached_property
    def item_has_events(self) -> Array:
        return column_counts(self.seen) > 0

    @property
    def has_side_information(self) -> bool:
        return self.users.is_described or self.items.is_described

    def of_users(self, users: Array) -> "Dataset":
        """Only these users, in rising order, and their events."""
        places = np.full(len(self.users), -1, np.int32)
        places[users] = np.arange(len(users))
        part = self.keeping(places[self.events.user] >= 0)
        return replace(part, users=self.users.take(users), events=replace(part.events, user=places[part.events.user]))

    def keeping(self, events: Array | slice) -> "Dataset":
        """The same users and items with only some of the events."""
        feedback = self.feedback.but(liked_from=self.liked_from) if self.is_ratings else self.feedback
        return replace(self, events=self.events.take(events), feedback=feedback)

    def without_events(self) -> "Dataset":
        return replace(self.keeping(np.empty(0, int)), dropped={}, notes=())

    def keeping_pairs(self, pairs: Array) -> "Dataset":
        return self.keeping(np.repeat(pairs, np.diff(self.pair_starts)))

    def before(self, time: int) -> "Dataset":
        """As a run at `time` would have seen it."""
        assert self.events.time is not None
        past = self.keeping(self.events.time < time)

        def existing(side: Side, members: Array) -> Side:
            exists = (side.since < time) | (count_keys(members, len(side)) > 0)
            return replace(side, eligible=side.eligible & exists)

        return replace(past, users=existing(past.users, past.events.user), items=existing(past.items, past.events.item))

    def with_sides(self, users: Side, items: Side) -> "Dataset":
        """Other features or eligibility for the same events, sharing the matrices built so far."""
        out = replace(self, users=users, items=items)
        vars(out).update(vars(self) | vars(out))
        return out

    def viewed(
        self,
        transform: Transform | Literal["graded"] | None,
        weights: Mapping[str, float],
        once: Callable[..., Any] | None = None,
    ) -> "Dataset":
        """With one model's transform and feature weights. `once` shares the weighted features between calls."""
        require_known(weights, (*self.users.features.names, *self.items.features.names))

        def weighted(side: Side) -> Side:
            make = partial(side.features.weighted, weights)
            return replace(side, features=once(side.features, str(weights), make) if once else make())

        out = self.ready().with_sides(weighted(self.users), weighted(self.items)) if weights else self
        if not transform or transform == self.feedback.transform or (transform == "graded") != self.is_ratings:
            return out
        changed = (
            replace(out, graded=True)
            if transform == "graded"
            else replace(out, feedback=out.feedback.but(transform=transform))
        )
        vars(changed).update(_pairs=self._pairs, seen=self.seen)
        return changed


def as_sparse(rows: Array, columns: Array, values: Array, shape: tuple[int, int]) -> Sparse:
    """A matrix in which a cell given twice takes the larger value."""
    order = np.lexsort((-values, columns, rows))
    rows, columns, values = rows[order], columns[order], values[order]
    first = np.ones(len(rows), bool)
    first[1:] = (rows[1:] != rows[:-1]) | (columns[1:] != columns[:-1])
    return csr(sp.coo_array((values[first], (rows[first], columns[first])), shape=shape))
