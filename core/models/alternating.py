"""What CMF and the offsets model share: the interaction term, its settings, and the rounds of training.

Ratings:   |observed(X - mean - m - n - A B')|^2
Implicit:  the sum over all cells of (1 + confidence x strength) (liked - A B')^2      (Hu, Koren and Volinsky)

Both sides use one layout of columns: the factors that meet in A B', then for ratings (m, 1) for a user and (1, n)
for an item, then any that only one side has. So a score is one dot product.
"""

from abc import abstractmethod
from operator import attrgetter
from typing import Literal

import numpy as np
from pydantic import Field

from ..data.any_dataset import AnyDataset
from ..data.features import Features
from ..distributed.executor import Partitions
from ..distributed.row_blocks import transposed
from ..errors import DivergedError, InputError
from ..linalg.matrices import Array, Sparse, aligned, column_counts, lane_width, rows_of
from ..settings import FeedbackKind
from .als_fitted import FittedFactors
from .als_problem import Problem, Role
from .base import Model
from .fitted import Fitted
from .sweeps import EXACT, Entries, Half, SplitEntries
from .workspace import Workspace

MAX_FACTORS = 512
_FACTOR_BYTES = 8  # a float32 as solved, and one as exported
_PAIR_BYTES = 12  # fitted to the peak of a fit on 200,000 users x 10,000 items, 20 million events
_OVERSHOOT = 0.5  # see `Half.sweep`
_FACTOR_SPREAD = 0.1  # the standard deviation of the items' starting factors
_MAP_SPREAD = 0.01  # and of the maps'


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
        """How many more factors each side has for itself."""
        return 0

    @abstractmethod
    def with_features(self, half: Half, role: Role, features: Features, problem: Problem) -> Half:
        """`half` with this model's feature terms. Its maps hold 1 where they may be non-zero, and 0 elsewhere."""

    @property
    def starts_warm(self) -> bool:
        return self.warm_start

    def typical_memory(self, data: AnyDataset) -> float:
        return _FACTOR_BYTES * self.depth * sum(data.shape) + _PAIR_BYTES * data.like_count

    def learn(self, data: AnyDataset, workspace: Workspace, previous: Fitted | None) -> FittedFactors:
        problem = self.problem(data)
        users, items = self.start(data, problem, previous)
        rounds = self.train(users, items)
        self.solve(users, items.factors)
        # A new item has only features, so no other map of the items' is needed again.
        item_maps = {name: values for name, values in items.maps.items() if name == "features"}
        maps = {"user": users.maps, "item": item_maps}
        item_factors = self.exported(items, "item", problem, items.entries.active)
        user_factors = self.exported(users, "user", problem, users.entries.active)
        return FittedFactors(self, data, item_factors, problem, maps, rounds, user_factors)

    def problem(self, data: AnyDataset) -> Problem:
        ratings = (self.feedback or data.feedback.feedback) == "ratings"
        if ratings and not (data.is_ratings or data.as_given):
            raise InputError(f"{self.kind} with feedback = 'ratings' needs feedback = 'ratings' in [interactions] too.")
        return Problem.of(data, ratings)

    def start(self, data: AnyDataset, problem: Problem, previous: Fitted | None = None) -> tuple[Half, Half]:
        """The users and the items, ready for the first round."""

        def entries(blocks: Partitions, others: Array) -> Entries:
            block_entries = blocks.map(self.entries, problem, others[:0], keep=True)
            return SplitEntries.of(block_entries, not problem.ratings, others)

        by_user = data.partitions.map(attrgetter("ratings" if problem.ratings else "liked"))
        item_counts = by_user.total(column_counts)
        user_entries = entries(by_user, np.flatnonzero(item_counts))
        item_entries = entries(transposed(by_user, item_counts), user_entries.active)
        users = self.half("user", user_entries, data.users.features, problem)
        items = self.half("item", item_entries, data.items.features, problem)
        self._randomize(users, items)
        if isinstance(previous, FittedFactors) and previous.factors.shape[1] == self.depth + problem.bias_columns:
            self._resume(users, items, previous, previous.data.items.find(data.items.ids, "item ids"))
        return users, items

    def _randomize(self, users: Half, items: Half) -> None:
        """The users stay at zero, since they are solved for first."""
        random = np.random.default_rng(self.seed)
        active = items.entries.active
        noise = random.standard_normal((len(active), self.depth), np.float32)
        items.factors[active, : self.depth] = _FACTOR_SPREAD * noise
        for half in (users, items):
            for values in half.maps.values():  # a map of zeros would leave its own factors at zero for ever
                values *= _MAP_SPREAD * random.standard_normal(values.shape, np.float32)

    def _resume(self, users: Half, items: Half, previous: FittedFactors, old_positions: Array) -> None:
        """Take over what `previous` learned. `old_positions` has each item's position there, or -1."""
        known = np.flatnonzero((old_positions >= 0) & previous.is_trained[old_positions])
        items.factors[known, : previous.factors.shape[1]] = previous.centred_factors[old_positions[known]]
        for half, old_maps in ((users, previous.maps["user"]), (items, previous.maps["item"])):
            for name, values in half.maps.items():
                if name in old_maps and old_maps[name].shape == values.shape:
                    values[:] = old_maps[name] * (values != 0)
        self.solve(users, items.factors)

    def train(self, users: Half, items: Half) -> int:
        """Returns the number of rounds. The last one does not overshoot."""
        converged_below = self.tolerance * users.entries.cost_at_zero if self.tolerance else -np.inf
        decrease = np.inf
        for rounds in range(1, self.iterations + 1):
            is_last = rounds == self.iterations or decrease <= converged_below
            overshoot = _OVERSHOOT if self.steps and not is_last else 0.0
            decrease = 0.0
            for half, other in ((users, items), (items, users)):
                decrease += half.sweep(other.factors, self.steps or EXACT, overshoot)
                decrease += half.update_maps(other.factors)
            if not np.isfinite(decrease):
                raise DivergedError(f"The fit of {self.describe()} diverged. Scale the values down.")
            if is_last:
                return rounds
        return 0

    def solve(self, half: Half, other: Array) -> None:
        """The best factors for one side, all else fixed."""
        half.sweep(other, EXACT)

    # The parts of the objective, which folding in uses too.

    def unit(self, problem: Problem) -> float:
        """The objective is multiplied by this, so that the interaction term has weight 1."""
        return 1.0

    def factor_penalty(self, role: Role) -> float:
        override = self.user_regularization if role == "user" else self.item_regularization
        return override or self.regularization

    def map_penalty(self, role: Role) -> float:
        override = self.user_map_regularization if role == "user" else self.item_map_regularization
        return override or self.map_regularization or self.regularization

    def entries(self, matrix: Sparse, problem: Problem, others: Array) -> Entries:
        """`matrix` holds one side's ratings or strengths."""
        if problem.ratings:
            weights = np.ones(matrix.nnz, np.float32)
            targets = matrix.data - np.float32(problem.mean)
        else:
            weights = np.float32(self.confidence) * np.abs(matrix.data)  # above the 1 that every cell has
            targets = (1 + weights) * (matrix.data > 0)
        return Entries(matrix, weights, targets, not problem.ratings, others)

    def half(self, role: Role, entries: Entries, features: Features, problem: Problem) -> Half:
        """One side, with its factors at zero."""
        rows = len(entries.counts)
        width = lane_width(self.depth + problem.bias_columns + 2 * self.private_depth)
        factors = aligned(rows, width)
        free = np.arange(width) < self.depth
        penalty = np.full(width, self.factor_penalty(role) * self.unit(problem))
        if problem.ratings:
            bias, ones = (self.depth, self.depth + 1) if role == "user" else (self.depth + 1, self.depth)
            factors[:, ones] = 1
            free[bias] = self.biases
            penalty[bias] = (self.bias_regularization or self.factor_penalty(role)) * self.unit(problem)
        scales = np.maximum(entries.counts, 1) if self.scale_regularization else np.ones(rows)
        half = Half(entries, factors, free, penalty, scales.astype(np.float32))
        return self.with_features(half, role, features, problem)

    def exported(self, half: Half, role: Role, problem: Problem, rows: Array) -> Array:
        """The columns that make a score, for `rows`; zero elsewhere."""
        width = self.depth + problem.bias_columns
        factors = np.zeros((len(half.factors), width), np.float32)
        factors[rows] = rows_of(half.factors, rows)[:, :width]
        if problem.ratings and role == "item":
            factors[rows, -1] += problem.mean
        return factors
