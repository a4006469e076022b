"""The [experiment] section. Importing this loads no numerical library."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ..errors import suggestion
from ..settings import Settings

RECMILL, POPULAR, NONE = "recmill", "popular", "none"
Metric = Literal["conversion", "events_per_user", "amount_per_user"]


class Experiment(Settings):
    name: str = Field(pattern=r"^[A-Za-z0-9_-]{1,40}$")
    """A new name starts a new experiment, with users assigned anew."""
    arms: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,40}$")], Annotated[float, Field(ge=0, le=1)]]
    """Each arm's share of the users: `recmill`, `popular`, `none` (no rows) or a key of [models]. They add up to 1."""
    control: str
    """The arm that the others are compared with."""
    metric: Metric | None = None
    """What the verdict goes by. Unset: `amount_per_user` if there is an `amount`, else `events_per_user`."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not 2 <= len(self.arms) <= 20:
            raise ValueError("`arms` must name 2 to 20 arms")
        if abs(sum(self.arms.values()) - 1) > 0.011:  # 0.33 three times will do
            raise ValueError(f"the shares of `arms` add up to {sum(self.arms.values()):g}, and must add up to 1")
        if self.control not in self.arms:
            raise ValueError(f"`control` must be one of `arms`. {suggestion(self.control, self.arms)}")
        return self

    @property
    def names(self) -> list[str]:
        """Sorted, so that their order in the config means nothing."""
        return sorted(self.arms)

    @property
    def shares(self) -> dict[str, float]:
        return {name: self.arms[name] / sum(self.arms.values()) for name in self.names}
