"""What a search tries: one model's settings."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, reduce

from ..data.any_dataset import AnyDataset
from ..models.base import Model
from ..storage import storable


@storable
@dataclass(frozen=True)
class Candidate:
    model: Model
    # Never set now. A choice that 0.1.0 stored may hold a blend, which is opened but never trained again.
    partner: Model | None = None
    share: float = 0.0

    @cached_property
    def key(self) -> str:
        """Equal for equal candidates."""
        return self.model.model_dump_json()

    def describe(self) -> str:
        return self.model.describe()

    def without_features(self, data: AnyDataset) -> Candidate:
        return Candidate(self.model.without_features(data))


def widest_settings(models: Iterable[Model]) -> Model:
    """Of settings with one `fit_key`, those whose fit serves them all."""
    return reduce(lambda widest, model: widest.covering(model), models)
