"""What a search tries: one model's settings, or a blend of two."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

from ..data.any_dataset import AnyDataset
from ..models.base import Model
from ..storage import storable


@storable
@dataclass(frozen=True)
class Candidate:
    model: Model
    partner: Model | None = None
    share: float = 0.0  # the partner's

    @cached_property
    def key(self) -> str:
        """Equal for equal candidates."""
        partner = self.partner.model_dump_json() if self.partner else None
        return f"{self.model.model_dump_json()} {partner} {self.share}"

    @property
    def models(self) -> list[Model]:
        return [self.model, self.partner] if self.partner else [self.model]

    def settings(self) -> dict[str, Any]:
        blend = {"blended_with": self.partner.model_dump(), "share": self.share} if self.partner else {}
        return self.model.model_dump() | blend

    def describe(self) -> str:
        if self.partner:
            return f"{self.model.describe()} with {self.share:.0%} {self.partner.describe()}"
        return self.model.describe()

    def without_features(self, data: AnyDataset) -> "Candidate":
        partner = self.partner.without_features(data) if self.partner else None
        return Candidate(self.model.without_features(data), partner, self.share)


def widest_settings(models: Iterable[Model]) -> Model:
    """Of settings with one `fit_key`, those whose fit serves them all."""
    return reduce(lambda widest, model: widest.covering(model), models)
