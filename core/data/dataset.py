"""Events, users and items as arrays. A user or item is a position in the sorted ids of its side."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from ..distributed.executor import Partitions
from ..errors import InputError
from ..kernels.pairs import combine, count_keys, find_pairs, latest
from ..linalg.matrices import Array, Sparse, column_counts, csr, entries_where, entry_rows, row_counts, with_values
from ..settings import Feedback, FeedbackKind, Transform
from ..storage import storable
from .events import Events
from .features import Features, require_known
from .parsing.columns import Column, from_values, positions
from .parsing.ids import clean_ids, same_type
from .parsing.times import DAY, NEVER, UNKNOWN

CAP_SHARE, TIMELINE_SHARES = 0.99, (0.95, 0.999)
_OUTSIDE_USERS = "user not in [users] (kept)"  # a key of `dropped`
storable(Feedback)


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

    @property
    def partitions(self) -> Partitions:
        """Datasets that hold the events between them. Count on no more of their sides than the lengths."""
        return Partitions.single(self, len(self.users))

    @cached_property
    def event_count(self) -> int:
        return len(self.events.user)

    @property
    def like_count(self) -> int:
        return int(self.item_counts.sum())

    @property
    def mean_history(self) -> float:
        """The mean number of liked items, among the users who have any."""
        return float(self.like_count / max(np.count_nonzero(self.user_counts), 1))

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
    def rating_range(self) -> tuple[float, float]:
        return (self.ratings.data.min(), self.ratings.data.max()) if self.ratings.nnz else (0, 0)

    @cached_property
    def liked_from(self) -> float:
        low, high = self.rating_range
        return float(low + 0.75 * (high - low)) if self.feedback.liked_from is None else self.feedback.liked_from

    @property
    def settled_feedback(self) -> Feedback:
        """For a subset of the events, whose own ratings might span less of the scale."""
        return self.feedback.but(liked_from=self.liked_from) if self.is_ratings else self.feedback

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
            low, high = self.rating_range
            return with_values(liked, 1 - 0.8 * (high - liked.data) / (high - low or 1))
        if self.is_ratings or transform == "binary" or not liked.nnz:
            return with_values(liked, np.ones(liked.nnz, np.float32))
        if self.as_given and transform == "raw":
            return liked
        totals = np.minimum(liked.data, self.value_cap)
        return with_values(liked, np.log2(1 + np.maximum(totals, 0)) if transform == "log" else totals)

    @property
    def liked_totals(self) -> Array:
        return self.seen.data[self.is_liked]

    @cached_property
    def value_cap(self) -> float:
        """One wholesale order must not outweigh everyone else."""
        return 10 * np.quantile(self.liked_totals, CAP_SHARE, method="lower")

    @cached_property
    def has_repeats(self) -> bool:
        return bool(np.any(np.diff(self.pair_starts) > 1, where=self.is_liked))

    @cached_property
    def frequencies(self) -> Sparse:
        """How often each liked pair occurred: its events, or if pairs come already counted, the damped count."""
        if self.has_repeats or self.is_ratings:
            return with_values(self.liked, np.diff(self.pair_starts)[self.is_liked])
        return with_values(self.liked, np.log2(1 + np.abs(self.liked_totals)))

    @cached_property
    def liked_at(self) -> Array:
        """The latest time of each entry of `liked`."""
        if self.events.time is None or not self.seen.nnz:
            return np.full(self.liked.nnz, UNKNOWN)
        return latest(self.pair_starts, self.events.time, self.is_liked)

    @property
    def known_times(self) -> Array:
        times = self.events.time
        return np.empty(0, np.int64) if times is None else times[times != UNKNOWN]

    @cached_property
    def timeline(self) -> tuple[int, int] | None:
        """Where the events end, and the data's pace: the span of the last twentieth. Stray rows move neither."""
        times = self.known_times
        return (
            span_and_pace(*np.quantile(times, TIMELINE_SHARES, method="lower", overwrite_input=True))
            if len(times)
            else None
        )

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
    def reachable(self) -> Array:
        """The users whom an audience may name: the available ones, and if [users] has a source, only its rows."""
        # `since` alone cannot tell an empty [users] from none.
        if self.dropped.get(_OUTSIDE_USERS):
            return self.users.eligible & (self.users.since != NEVER)
        return self.users.eligible

    @property
    def has_side_information(self) -> bool:
        return self.users.is_described or self.items.is_described

    def of_users(self, users: Array) -> "Dataset":
        """Only these users, in rising order, and their events."""
        starts, stops = (self.events.user.searchsorted(users.astype(np.int32), side) for side in ("left", "right"))
        owners = np.repeat(np.arange(len(users), dtype=np.int32), stops - starts)
        part = self.keeping((stops - np.cumsum(stops - starts))[owners] + np.arange(len(owners)))
        return replace(part, users=self.users.take(users), events=replace(part.events, user=owners))

    def sample(self, events: int, seed: int) -> "Dataset":
        """In this process: random users with about so many events, or everyone if there are not many more."""
        if self.event_count <= 1.5 * events:
            return self.of_users(np.arange(len(self.users))) if self.event_count > len(self.events.user) else self
        chosen = np.random.default_rng(seed).random(len(self.users)) < events / self.event_count
        return self.of_users(np.flatnonzero(chosen))

    def keeping(self, events: Array | slice) -> "Dataset":
        """The same users and items with only some of the events."""
        return replace(self, events=self.events.take(events), feedback=self.settled_feedback)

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
        links: bool = True,
        once: Callable[..., Any] | None = None,
    ) -> "Dataset":
        """With one model's transform, feature weights and supplied `links`. `once` shares features between calls."""
        require_known(weights, (*self.users.features.names, *self.items.features.names))

        def weighted(side: Side) -> Side:
            def make() -> Features:
                features = side.features.weighted(weights)
                if links or side.links is None:
                    return features
                # A workspace knows a side's similarity by its very matrix, and this one's lacks the links.
                return replace(features, matrix=with_values(features.matrix, features.matrix.data))

            features = once(side.features, f"{weights} {links}", make) if once else make()
            return replace(side, features=features, links=side.links if links else None)

        out = self.ready().with_sides(weighted(self.users), weighted(self.items)) if weights or not links else self
        if not transform or transform == self.feedback.transform or (transform == "graded") != self.is_ratings:
            return out
        changed = (
            replace(out, graded=True)
            if transform == "graded"
            else replace(out, feedback=out.feedback.but(transform=transform))
        )
        return changed.with_events_of(self)

    def with_events_of(self, other: "Dataset") -> "Dataset":
        """Completes a dataset that is not yet in use, in place, with another's events and their pairs."""
        vars(self).update(events=other.events, _pairs=other._pairs, seen=other.seen)
        return self


def span_and_pace(recent: int, end: int) -> tuple[int, int]:
    return int(end), max(int(end - recent), DAY // 24)


def as_sparse(rows: Array, columns: Array, values: Array, shape: tuple[int, int]) -> Sparse:
    """A matrix in which a cell given twice takes the larger value."""
    order = np.lexsort((-values, columns, rows))
    rows, columns, values = rows[order], columns[order], values[order]
    first = np.ones(len(rows), bool)
    first[1:] = (rows[1:] != rows[:-1]) | (columns[1:] != columns[:-1])
    return csr(sp.coo_array((values[first], (rows[first], columns[first])), shape=shape))
