"""The settings that every model has, and the steps of a fit."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self, cast

from pydantic import Field

from ..data.any_dataset import AnyDataset
from ..data.dataset import Dataset
from ..data.partitioned import PartitionedDataset
from ..errors import InputError
from ..resources import over_budget, serial_blas
from ..settings import ListOptions, Settings, Transform
from .fitted import Fitted
from .similarity import Similarity
from .workspace import Workspace

MAX_RANK = 4096


def factor_memory(data: AnyDataset, rank: int) -> float:
    """Four times the bytes of the user and item factors."""
    return 16.0 * sum(data.shape) * min(rank, *data.shape)


class Model(Settings):
    """Settings in, an immutable fitted model out."""

    # Settings that apply after training, so that one fit serves all their values.
    AFTER_FIT: ClassVar[frozenset[str]] = frozenset(
        {
            "cold_start",
            "ridge",
            "idf",
            "audience_scaling",
            "trend",
            "trend_days",
            "fade_days",
            "attribute_events",
            "repeats",
            "low_ratings",
        }
    )

    kind: str
    transform: Transform | Literal["graded"] | None = None
    """Overrides `transform` in [interactions]. With ratings, `graded` learns from low ones too, at less weight."""
    feature_weights: dict[str, float] = Field(default={})
    """Multiplies the named features for this model; 0 leaves one out."""
    supplied_similarity: bool = True
    """Whether this model uses the `similarity` tables of [items] and [users]."""
    cold_start: Literal["ridge", "paper"] = "ridge"
    """How newcomers are placed: as a `ridge` mix of known rows, or by the map in the model's own `paper`."""
    ridge: float = Field(default=3.0, gt=0)
    """The penalty of the ridge cold start."""
    idf: bool = True
    """Whether rare feature values count more in the ridge cold start."""
    audience_scaling: float = Field(default=0.5, ge=0, le=1)
    """In ridge audiences, each known item's users count 1 / (their number)^this."""
    attribute_events: float = Field(default=0.0, ge=0)
    """Adds a user's attributes to their history, worth this many events."""
    trend: float = Field(default=0.0, ge=0, le=4)
    """Multiplies scores by (an item's recent share of its events)^this. 0 is off."""
    trend_days: float | None = Field(default=None, gt=0)
    """The half-life of "recent". Unset: the time that the last twentieth of the events took."""
    fade_days: float | None = Field(default=None, gt=0)
    """The half-life of events in a user's history. Unset: they do not fade."""
    repeats: float = Field(default=1.0, ge=0)
    """With `repeat_items`, the weight of the user's own most frequent items beside the model's scores."""
    low_ratings: float = Field(default=0.0, ge=0, le=30)
    """With ratings, multiplies a poorly rated item's scores by (its mean rating / a middling one)^this. 0 is off."""
    seed: int = Field(default=0, ge=0)
    """Seeds the starting point."""

    # Fitting.

    @abstractmethod
    def learn(self, data: Dataset, workspace: Workspace, previous: Fitted | None) -> Fitted:
        """The one method that a model must define. `data` already has its transform and feature weights."""

    @property
    def splits_by_rows(self) -> bool:
        """Whether `learn` takes `AnyDataset`. If not, on a cluster it runs on one worker, with all of the events."""
        return False

    @property
    def starts_warm(self) -> bool:
        """Whether a run should pass the live model to `fit` as `previous`."""
        return False

    def fit(self, data: AnyDataset, workspace: Workspace | None = None, previous: Fitted | None = None) -> Fitted:
        """Train on `data`. Iterative models start from the factors of `previous`."""
        workspace = workspace or Workspace()
        if why_unusable := self.why_unusable(data, workspace):
            raise InputError(why_unusable)
        view = self.view(data, workspace)
        if isinstance(view, PartitionedDataset) and not (self.splits_by_rows and len(view.stored.ranges) > 1):
            fitted = replace(view.on_one_worker(self._learn_and_leave_the_data, workspace, previous), data=view)
        else:
            with serial_blas():
                fitted = self.learn(cast(Dataset, view), workspace, previous)  # see `splits_by_rows`
        fitted.require_finite()
        return fitted

    def shared_fit(self, data: AnyDataset, workspace: Workspace) -> Fitted:
        """A fit that the workspace keeps, so that a ranker's scorer can also be tested alone at no cost."""
        return workspace.while_training(data, self.fit_key(), lambda: self.fit(data, workspace))

    def _learn_and_leave_the_data(self, data: Dataset, workspace: Workspace, previous: Fitted | None) -> Fitted:
        """On a worker, from which the events must not travel back."""
        return self.learn(data, workspace, previous).with_data(cast(Dataset, None))

    def for_lists(self, options: ListOptions) -> Self:
        """With whatever it must know about the lists before it is trained."""
        return self

    def view(self, data: AnyDataset, workspace: Workspace) -> AnyDataset:
        """The data with this model's transform and feature weights."""
        return data.viewed(self.transform, self.feature_weights, self.supplied_similarity, workspace.once)

    def similarities(self, data: AnyDataset, workspace: Workspace) -> list[tuple[Similarity, float]]:
        """Each side similarity that a fit on `data` will use, with its weight (alpha or beta)."""
        return []

    def why_unusable(self, data: AnyDataset, workspace: Workspace) -> str | None:
        """Why these settings cannot be fitted to this data, with the remedy."""
        self.view(data, workspace)  # raises if `feature_weights` names an unknown feature
        if (self.trend or self.fade_days) and not data.has_times:
            return "`trend` and `fade_days` need event times. Name a `time` column, or remove them."
        what = f"{self.kind} for {len(data.users):,} users and {len(data.items):,} items"
        return over_budget(self.memory(data), what, "Use a factor model with a lower `rank`")

    # Memory.

    @property
    def depth(self) -> int:
        """How many factors make a score."""
        return 1

    def memory(self, data: AnyDataset) -> float:
        """A bound on the bytes that a fit takes. Settings over the memory budget are refused by it."""
        return factor_memory(data, self.depth)

    def typical_memory(self, data: AnyDataset) -> float:
        """The bytes that a fit is expected to take. For factor models, `memory` is up to three times this."""
        return self.memory(data)

    # Comparing settings.

    def fit_key(self) -> str:
        """Equal for settings that one fit can serve."""
        return self.model_dump_json(exclude=set(self.AFTER_FIT))

    def covering(self, other: Any) -> Self:
        """Of two settings with one `fit_key`, those whose fit serves both."""
        return self

    @property
    def is_plain(self) -> bool:
        """Whether everyone gets one list of best sellers, newcomers included."""
        return False

    @property
    def uses_features(self) -> bool:
        return True

    def without_features(self, data: AnyDataset) -> Self:
        """The same settings with no side information, to measure what that adds."""
        names = (*data.users.features.names, *data.items.features.names)
        return self.but(feature_weights=dict.fromkeys(names, 0.0), supplied_similarity=False)

    def describe(self) -> str:
        """The kind, and the settings that are not at their defaults."""
        changed = self.model_dump(exclude_defaults=True, exclude={"kind"})
        spelled = [
            f"{key}={value:.3g}" if isinstance(value, float) else f"{key}={value}" for key, value in changed.items()
        ]
        return f"{self.kind}({', '.join(spelled)})"

    def __eq__(self, other: object) -> bool:
        """By value alone, `kind` included, so that a public model equals the internal one that it is loaded as."""
        return isinstance(other, Model) and dict(self) == dict(other)
