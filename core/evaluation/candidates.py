"""What a search tries: one model's settings, or a blend of two."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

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
        return f"{self.model.model_dump_json()} {self.partner and self.partner.model_dump_json()} {self.share}"

    @property
    def models(self) -> list[Model]:
        return [self.model, *([self.partner] if self.partner else [])]

    def settings(self) -> dict[str, Any]:
        blend = {"blended_with": self.partner.model_dump(), "share": self.share} if self.partner else {}
        return self.model.model_dump() | blend

    def describe(self) -> str:
        return self.model.describe() + (f" with {self.share:.0%} {self.partner.describe()}" if self.partner else "")
