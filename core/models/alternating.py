"""What CMF and the offsets model share: the interaction term, the rounds, fold-in and rating prediction.

Ratings:   |observed(X - mean - m - n - A B')|^2
Implicit:  the sum over all cells of (1 + confidence x strength) (liked - A B')^2      (Hu, Koren and Volinsky)

Both sides use one layout of columns: the factors that meet in A B', then for ratings (m, 1) for a user and (1, n)
for an item, then any that only one side has. So a score is one dot product.
"""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Literal, Self

import numpy as np
from pydantic import Field

from ..data.any_dataset import AnyDataset
from ..data.dataset import Dataset
from ..data.features import Features
from ..distributed.executor import Partitions
from ..distributed.row_blocks import transposed
from ..errors import DivergedError, InputError
from ..linalg.matrices import (
    Array,
    Sparse,
    aligned,
    column_counts,
    csr,
    dense,
    entries_where,
    lane_width,
    padded,
    pair_products,
    resized,
    row_lengths,
    rows_of,
)
from ..settings import FeedbackKind
from ..storage import storable
from .base import Model
from .fitted import Fitted
from .interface import PER_USER
from .sweeps import EXACT, Entries, Half, SplitEntries
from .workspace import Workspace

Role = Literal["user", "item"]
MAX_FACTORS = 512
_FACTOR_BYTES = 8  # a float32 as solved, and one as exported
_PAIR_BYTES = 12  # fitted to the peak of a fit on 200,000 users x 10,000 items, 20 million events


@storable
@dataclass(frozen=True)
class Problem:
    """What is fixed by the training data."""

    ratings: bool
    mean: float
    scale: tuple[float, float]  # the lowest and highest rating
    cells: dict[str, float]  # how many entries each matrix has
    binary: dict[str, Array]  # for each side with features, which columns hold only 0 and 1


class Alternating(Model):
    feedback: FeedbackKind | None = None
    """Fit the `ratings` themselves, or who liked what (`implicit`). Unset: as in [interactions]."""
    regularization: float = Field(default=15.0, gt=0)
    """The penalty on the user and item factors."""
    user_regularization: float | None = Field(default=None, gt=0)
    """Overrides `regularization` for users."""
    item_regularization: float | None = Field(default=None, gt=0)
    """Overrides `regularization` for items."""
    bias_regularization: float | None = Field(default=None, gt=0)
    """Overrides it for the biases."""
    map_regularization: float | None = Field(default=None, gt=0)
    """Overrides it for the maps between features and factors."""
    user_map_regularization: float | None = Field(default=None, gt=0)
    """Overrides `map_regularization` for user features."""
    item_map_regularization: float | None = Field(default=None, gt=0)
    """Overrides `map_regularization` for item features."""
    scale_regularization: bool = False
    """Multiply each row's penalty by its number of interactions."""
    biases: bool = True
    """With ratings, fit a bias for each user and item."""
    confidence: float = Field(default=1.0, ge=0)
    """With implicit feedback, a liked cell weighs 1 + this x its strength."""
    iterations: int = Field(default=10, ge=1, le=100_000)
    """The most rounds."""
    steps: int = Field(default=2, ge=0)
    """Conjugate-gradient steps for each row in each round; 0 solves exactly. The last user sweep is always exact."""
    tolerance: float = Field(default=0.0, ge=0)
    """Stop one round after a round lowers the objective by less than this share of its value at zero."""
    warm_start: bool = False
    """Start from the live model's factors. With `tolerance` this saves rounds, but a run then depends on the last."""
    cold_start: Literal["ridge", "paper"] = "paper"
    """`paper` uses the model's own maps; `ridge` regresses factors on features afterwards."""

    @property
    @abstractmethod
    def depth(self) -> int:
        """How many factors meet in A B'."""

    @property
    def private_depth(self) -> int:
        return 0

    @property
    def starts_warm(self) -> bool:
        return self.warm_start

    def typical_memory(self, data: Dataset) -> float:
        return _FACTOR_BYTES * self.depth * sum(data.shape) + _PAIR_BYTES * data.like_count

    def fit_work(self, data: Dataset) -> float:
        rows = sum(data.shape) + data.items.features.matrix.nnz / 4
        return (self.iterations + 2) * self.depth * (data.like_count + rows * self.depth / 2) * 1.6e-10

    @abstractmethod
    def with_features(self, half: Half, role: Role, features: Features, problem: Problem) -> Half: ...

    def unit(self, problem: Problem) -> float:
        """The objective is multiplied by this, so that the interaction term has weight 1."""
        return 1.0

    def map_penalty(self, role: Role) -> float:
        own = self.user_map_regularization if role == "user" else self.item_map_regularization
        return own or self.map_regularization or self.regularization

    def problem(self, data: Dataset) -> Problem:
        ratings = (self.feedback or data.feedback.feedback) == "ratings"
        if ratings and not (data.is_ratings or data.as_given):
            raise InputError(f"{self.kind} with feedback = 'ratings' needs feedback = 'ratings' in [interactions] too.")
        count, total = data.partitions.total(_rating_sums) if ratings else (0, 0)
        cells = {"main": count if ratings else np.count_nonzero(data.user_counts) * np.count_nonzero(data.item_counts)}
        cells |= {"user": data.users.features.observed, "item": data.items.features.observed}
        cells["all"] = len(data.users) * len(data.items)
        low, high = data.rating_range if ratings else (0, 0)
        sides = {"user": data.users.features.matrix, "item": data.items.features.matrix}
        binary = {role: column_counts(matrix, matrix.data != 1) == 0 for role, matrix in sides.items() if matrix.nnz}
        cells = {name: float(max(count, 1)) for name, count in cells.items()}
        return Problem(ratings, float(total / max(count, 1)), (float(low), float(high)), cells, binary)

    def entries(self, matrix: Sparse, problem: Problem, others: Array) -> Entries:
        """`matrix` holds one side's ratings or strengths."""
        if problem.ratings:
            weights, targets = np.ones(matrix.nnz, np.float32), matrix.data - np.float32(problem.mean)
        else:
            weights = np.float32(self.confidence) * np.abs(matrix.data)
            targets = (1 + weights) * (matrix.data > 0)
        return Entries(matrix, weights, targets, not problem.ratings, others)

    def half(self, role: Role, entries: Entries, features: Features, problem: Problem) -> Half:
        """One side, with its factors at zero."""
        rows, width = len(entries.counts), lane_width(self.depth + 2 * problem.ratings + 2 * self.private_depth)
        factors, free = aligned(rows, width), np.arange(width) < self.depth
        own = (self.user_regularization if role == "user" else self.item_regularization) or self.regularization
        penalty = np.full(width, own * self.unit(problem))
        if problem.ratings:
            bias, one = (self.depth, self.depth + 1) if role == "user" else (self.depth + 1, self.depth)
            free[bias], factors[:, one] = self.biases, 1
            penalty[bias] = (self.bias_regularization or own) * self.unit(problem)
        scales = np.maximum(entries.counts, 1) if self.scale_regularization else np.ones(rows)
        return self.with_features(
            Half(entries, factors, free, penalty, scales.astype(np.float32)), role, features, problem
        )

    def start(self, data: Dataset, problem: Problem, previous: Fitted | None = None) -> tuple[Half, Half]:
        def entries(blocks: Partitions, others: Array) -> Entries:
            return SplitEntries.of(
                blocks.map(self.entries, problem, others[:0], keep=True), not problem.ratings, others
            )

        by_user = data.partitions.map(attrgetter("ratings" if problem.ratings else "liked"))
        counts = by_user.total(column_counts)
        users = self.half("user", entries(by_user, np.flatnonzero(counts)), data.users.features, problem)
        by_item = entries(transposed(by_user, counts), users.entries.active)
        items = self.half("item", by_item, data.items.features, problem)
        random, active = np.random.default_rng(self.seed), items.entries.active
        items.factors[active, : self.depth] = 0.1 * random.standard_normal((len(active), self.depth), np.float32)
        for half in (users, items):
            for values in half.maps.values():  # a map of zeros would leave its own factors at zero for ever
                values *= 0.01 * random.standard_normal(values.shape, np.float32)
        if isinstance(previous, FittedFactors) and previous.factors.shape[1] == self.depth + 2 * problem.ratings:
            before = previous.data.items.find(data.items.ids, "item ids")
            known = np.flatnonzero((before >= 0) & previous.is_trained[before])
            items.factors[known, : previous.factors.shape[1]] = previous.centred_factors[before[known]]
            for half, maps in ((users, previous.maps["user"]), (items, previous.maps["item"])):
                for name, values in half.maps.items():
                    if name in maps and maps[name].shape == values.shape:
                        values[:] = maps[name] * (values != 0)
            self.solve(users, items.factors)
        return users, items

    def train(self, users: Half, items: Half) -> int:
        """Returns the number of rounds."""
        enough, done = self.tolerance * users.entries.cost_at_zero if self.tolerance else -np.inf, 0
        fallen, last = np.inf, False
        while not last:
            done += 1
            fallen, last = 0.0, done == self.iterations or fallen <= enough
            for half, other in ((users, items), (items, users)):
                fallen += half.sweep(other.factors, self.steps or EXACT, 0.5 if self.steps and not last else 0.0)
                fallen += half.update_maps(other.factors)
            if not np.isfinite(fallen):
                raise DivergedError(f"The fit of {self.describe()} diverged. Scale the values down.")
        return done

    def solve(self, half: Half, other: Array) -> None:
        """The best factors for one side, all else fixed."""
        half.sweep(other, EXACT)

    def learn(self, data: Dataset, workspace: Workspace, previous: Fitted | None) -> "FittedFactors":
        problem = self.problem(data)
        users, items = self.start(data, problem, previous)
        rounds = self.train(users, items)
        self.solve(users, items.factors)
        maps = {"user": users.maps, "item": {name: values for name, values in items.maps.items() if name == "features"}}
        item_factors = self.exported(items, "item", problem, items.entries.active)
        user_factors = self.exported(users, "user", problem, users.entries.active)
        return FittedFactors(self, data, item_factors, problem, maps, rounds, user_factors)

    def exported(self, half: Half, role: Role, problem: Problem, rows: Array) -> Array:
        """The columns that make a score, for `rows`; zero elsewhere."""
        out = np.zeros((len(half.factors), self.depth + 2 * problem.ratings), np.float32)
        out[rows] = rows_of(half.factors, rows)[:, : out.shape[1]]
        if problem.ratings and role == "item":
            out[rows, -1] += problem.mean
        return out


def _rating_sums(part: Dataset) -> Array:
    return np.array([part.ratings.nnz, part.ratings.data.sum(dtype=np.float64)])


@storable
@dataclass(frozen=True, eq=False)
class FittedFactors(Fitted):
    """With ratings, the last two columns of the factors are (bias, 1) for a user and (1, mean + bias) for an item."""

    problem: Problem
    maps: dict[str, dict[str, Array]]
    rounds: int
    # The users' factors from the end of training, which save folding them in while the events are the same.
    last_sweep: Array | None = field(default=None, repr=False, metadata=PER_USER | {"stored": False})

    def with_data(self, data: AnyDataset) -> Self:
        return replace(self, data=data, last_sweep=self.last_sweep if data is self.data else None)

    @property
    def folds_in_items(self) -> bool:
        return not self.problem.ratings

    @property
    def predicts_ratings(self) -> bool:
        return self.problem.ratings

    @property
    def centred_factors(self) -> Array:
        if not self.problem.ratings:
            return self.factors
        centred = self.factors.copy()
        centred[:, -1] -= self.problem.mean * centred[:, -2]
        return centred

    def fold_in(self, users: Array, history: Sparse) -> Array:
        is_faded = self.settings.fade_days and not self.problem.ratings
        if self.last_sweep is not None and not is_faded:
            return self.last_sweep[users]
        if self.problem.ratings:
            history = resized(rows_of(self.local_data.ratings, users), len(users), len(self.factors))
        known = self.is_trained[: len(self.factors)]
        half = self._solved(
            "user", entries_where(history, known[history.indices]), self.data.users.features.take(users)
        )
        return self.settings.exported(half, "user", self.problem, half.entries.active)

    def paper_users(self, features: Features, users: Array) -> Array:
        return self._from_features("user", features.take(users))

    def paper_items(self, features: Features, items: Array) -> Array:
        return self._from_features("item", features.take(items))

    def event_factors(self) -> Array:
        """As for a user whose own entries add little to their system; exact as `confidence` goes to 0."""
        positions = self.factors[:, : self.settings.depth].astype(np.float64)
        gram = positions.T @ positions + self.settings.regularization * np.eye(positions.shape[1])
        return resized(np.linalg.solve(gram, positions.T).T.astype(np.float32), *self.factors.shape)

    def item_positions(self) -> Array:
        return self.item_factors[:, : self.settings.depth]

    def predict_at(self, users: Array, items: Array) -> Array:
        if not self.problem.ratings:
            return super().predict_at(users, items)
        left, right = self.user_factors.copy(), resized(self.factors, len(self.data.items)).copy()
        cold = np.flatnonzero(~self.is_trained)
        mapped = self.cold_items(cold)
        right[cold] = 0 if mapped is None else dense(mapped)
        right[row_lengths(right) == 0, -1] = self.problem.mean
        left[:, -1] = right[:, -2] = 1
        return pair_products(left, right, users, items).clip(*self.problem.scale)

    def _from_features(self, role: Role, features: Features) -> Array:
        rows = features.matrix.shape[0]
        half = self._solved(role, csr((rows, len(self.factors) if role == "user" else 0)), features)
        return self.settings.exported(half, role, self.problem, np.flatnonzero(features.described))

    def _solved(self, role: Role, matrix: Sparse, features: Features) -> Half:
        others = np.flatnonzero(self.is_trained if role == "user" else [])
        half = self.settings.half(role, self.settings.entries(matrix, self.problem, others), features, self.problem)
        half.maps.update({name: padded(values) for name, values in self.maps[role].items()})
        other = self.centred_factors if role == "user" else self.factors[:0]
        self.settings.solve(half, padded(other, half.factors.shape[1]))
        return half
