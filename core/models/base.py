"""The settings that every model has, and the steps of a fit."""

from abc import abstractmethod
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from pydantic import Field

from ..data.dataset import Dataset
from ..data.partitioned import PartitionedDataset
from ..errors import InputError
from ..resources import over_budget, serial_blas
from ..settings import Settings, Transform
from .similarity import Similarity
from .workspace import Workspace

if TYPE_CHECKING:
    from .fitted import Fitted

MAX_RANK = 4096


def factor_memory(data: Dataset, rank: int) -> float:
    """Bytes for four float32 copies of the user and item factors."""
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
    seed: int = Field(default=0, ge=0)
    """Seeds the starting point."""

    @abstractmethod
    def learn(self, data: Dataset, workspace: Workspace, previous: "Fitted | None") -> "Fitted": ...

    def fit(self, data: Dataset, workspace: Workspace | None = None, previous: "Fitted | None" = None) -> Any:
        """Train on `data`. Iterative models start from the factors of `previous`."""
        workspace = workspace or Workspace()
        if why_unusable := self.why_unusable(data, workspace):
            raise InputError(why_unusable)
        view = self.view(data, workspace)
        if isinstance(view, PartitionedDataset) and not (self.splits_by_rows and len(view.stored.ranges) > 1):
            fitted = replace(view.on_one_worker(self._learn_apart, workspace, previous), data=view)
        else:
            with serial_blas():
                fitted = self.learn(view, workspace, previous)
        fitted.require_finite()
        return fitted

    @property
    def splits_by_rows(self) -> bool:
        """Whether `learn` reaches the events only through `data.parts`. If not, one worker must hold them all."""
        return False

    def _learn_apart(self, data: Dataset, workspace: Workspace, previous: "Fitted | None") -> "Fitted":
        """The model without its data, which must not travel back."""
        fitted = self.learn(data, workspace, previous)
        return replace(fitted, **{f.name: [] for f in fields(fitted) if not f.metadata.get("stored", True)}, data=None)

    def view(self, data: Dataset, workspace: Workspace) -> Dataset:
        """The data with this model's transform and feature weights."""
        return data.viewed(self.transform, self.feature_weights, self.supplied_similarity, workspace.once)

    def similarities(self, data: Dataset, workspace: Workspace) -> list[tuple[Similarity, float]]:
        """Each side similarity that a fit on `data` will use, with its weight (alpha or beta)."""
        return []

    def prepare(self, data: Dataset, workspace: Workspace) -> None:
        self.similarities(data, workspace)

    @property
    def is_plain(self) -> bool:
        """Whether everyone gets one list of best sellers, newcomers included."""
        return False

    @property
    def starts_warm(self) -> bool:
        """Whether a run should pass the live model to `fit` as `previous`."""
        return False

    @property
    def depth(self) -> int:
        """How many factors make a score."""
        return 1

    def memory(self, data: Dataset) -> float:
        """A bound on the bytes that a fit takes. Settings over the memory budget are refused by it."""
        return factor_memory(data, self.depth)

    def typical_memory(self, data: Dataset) -> float:
        """The bytes that a fit is expected to take. For factor models, `memory` is up to three times this."""
        return self.memory(data)

    def fit_work(self, data: Dataset) -> float:
        """The estimated cost of a fit, in units of about one second on two cores."""
        return data.like_count * 1e-8

    def list_work(self, data: Dataset, users: int) -> float:
        """The estimated cost of lists for so many users, in the units of `fit_work`."""
        ranking = (users * 5e-12 + 1e-8) * len(data.items) * (self.depth + 16)
        folding_in = users * data.mean_history * self.depth * 5e-10
        return ranking + folding_in

    def why_unusable(self, data: Dataset, workspace: Workspace) -> str | None:
        """Why these settings cannot be fitted to this data, with the remedy."""
        self.view(data, workspace)
        if (self.trend or self.fade_days) and data.events.time is None:
            return "`trend` and `fade_days` need event times. Name a `time` column, or remove them."
        what = f"{self.kind} for {len(data.users):,} users and {len(data.items):,} items"
        return over_budget(self.memory(data), what, "Use a factor model with a lower `rank`")

    def fit_key(self) -> str:
        """Equal for settings that one fit can serve."""
        return self.model_dump_json(exclude=set(self.AFTER_FIT))

    def covering(self, other: Any) -> Self:
        """Of two settings with one `fit_key`, those whose fit serves both."""
        return self

    @property
    def uses_features(self) -> bool:
        return True

    def without_features(self, data: Dataset) -> Self:
        names = (*data.users.features.names, *data.items.features.names)
        return self.but(feature_weights=dict.fromkeys(names, 0.0), supplied_similarity=False)

    def describe(self) -> str:
        changed = self.model_dump(exclude_defaults=True, exclude={"kind"})
        spelled = (
            f"{key}={value:.3g}" if isinstance(value, float) else f"{key}={value}" for key, value in changed.items()
        )
        return f"{self.kind}({', '.join(spelled)})"
