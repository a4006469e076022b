"""The settings of columns, lists and evaluation. Importing this loads no numerical library."""

import unicodedata
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from .errors import InputError, suggestion

Transform = Literal["binary", "log", "raw"]
FeedbackKind = Literal["implicit", "ratings"]
ZERO_FRACTION = r"^(0|-?[1-9]\d*)\.0$"  # 1001.0, as pandas writes a column of whole numbers that has a gap


class Settings(BaseModel):
    """Immutable settings. The docstring under each field is its entry in the reference."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for key in given:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {suggestion(key, cls.model_fields)}")
        return given

    @classmethod
    def parse(cls, given: Any, where: str = "") -> Self:
        """Validate, with errors that name the key and never repeat its value, which may be a secret."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            problems = []
            for problem in error.errors():
                key = ".".join(str(part) for part in (where, *problem["loc"]) if part != "")
                text = "is required; add it" if problem["type"] == "missing" else problem["msg"]
                problems.append(f"{key or 'top level'}: {text.removeprefix('Value error, ')}")
            raise InputError("\n".join(problems)) from None

    def but(self, **changes: Any) -> Self:
        """A copy with these changes, which are not validated."""
        return self.model_copy(update=changes)


def fold(value: str) -> str:
    """In one Unicode form, without case or stray spaces."""
    return " ".join(unicodedata.normalize("NFKC", value).casefold().split())


def given_columns(*columns: str | None) -> list[str]:
    """The columns that are set, each once, in order."""
    return list(dict.fromkeys(column for column in columns if column))


class Clock(Settings):
    time_zone: str | None = None
    """The zone of times that name none, such as `Europe/Paris`. UTC if unset."""
    time_format: str | None = None
    """For unclear times: a `strptime` format such as `%d/%m/%Y`; `epoch`; or day counts, `spreadsheet` or `julian`."""

    @field_validator("time_zone")
    @classmethod
    def _real_zone(cls, name: str | None) -> str | None:
        if not name:
            return name
        try:
            return ZoneInfo(name).key
        except ZoneInfoNotFoundError, ValueError, OSError:
            raise ValueError(f"'{name}' is not a time zone. Use a name such as 'Europe/Paris'.") from None

    def clock(self, default: Clock) -> Clock:
        """A table's own settings, falling back on those of the whole config."""
        return Clock(time_zone=self.time_zone or default.time_zone, time_format=self.time_format or default.time_format)


class Feedback(Settings):
    feedback: FeedbackKind = "implicit"
    """`implicit` sums a pair's values, and a total of 0 or less is seen but not liked. `ratings` takes the latest."""
    transform: Transform | None = None
    """How a total becomes a strength: `binary`, `log` or `raw`. Unset: `log` with `weights`, else `binary`."""
    liked_from: float | None = None
    """The lowest rating that counts as liking. Unset: three quarters up the scale."""
    unrated: float | None = None
    """A rating that means seen but not rated, such as 0."""
    consumed: tuple[str, ...] | Literal["auto"] | None = None
    """With `type`: the event types that take an item off a user's lists, such as `["purchase"]`, or `"auto"` to decide
    from the data. Unset: `"auto"` in a config with no `[models]`, else every type."""

    @field_validator("consumed", mode="before")
    @classmethod
    def _list_or_auto(cls, given: Any) -> Any:
        if isinstance(given, str) and given != "auto":
            raise ValueError('give a list of event types, such as ["purchase"], or "auto"')
        return given


class EventColumns(Feedback, Clock):
    user: str
    """The column of user ids."""
    item: str
    """The column of item ids."""
    time: str | None = None
    """The column of event times."""
    order: str | None = None
    """Without `time`: a column of whole numbers that rise along each user's events. Equal ones are one step."""
    value: str | None = None
    """The column of quantities, play counts or ratings."""
    type: str | None = None
    """The column of event types, for `weights`."""
    weights: dict[str, float] = {}
    """A weight for each event type, such as `{ view = 1, purchase = 5 }`. Other types are dropped and counted."""
    basket: str | None = None
    """The column of order or session ids. A row that has one but no user is a guest's, and is learned from."""
    amount: str | None = None
    """The column of money spent, for reports and experiments. Nothing is learned from it."""
    drop_placeholders: bool = True
    """Whether to leave out the events of a user id that has far more than any other, such as 0 for all guests."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.feedback == "ratings" and (self.value is None or self.weights):
            raise ValueError("feedback = 'ratings' needs `value`, the column of ratings, and takes no `weights`")
        if bool(self.type) != bool(self.weights):
            raise ValueError("`type` and `weights` go together; give both or neither")
        if self.time and self.order:
            raise ValueError("`order` is for logs with no clock, and `time` already orders the events; remove one")
        if self.user == self.item:
            raise ValueError("`user` and `item` must be different columns")
        return self

    @model_validator(mode="after")
    def _known_consumed_types(self) -> Self:
        if self.consumed is not None and not self.type:
            raise ValueError("`consumed` names event types, so it needs `type` and `weights`")
        if isinstance(self.consumed, tuple):
            for name in self.consumed:
                if fold(name) not in map(fold, self.weights):
                    raise ValueError(
                        f"`consumed` names '{name}', which has no weight. {suggestion(name, self.weights)}"
                    )
        return self

    @property
    def type_is_consumed(self) -> list[bool] | None:
        """For each key of `weights`. None unless `consumed` lists only some of them."""
        if not isinstance(self.consumed, tuple):
            return None
        is_consumed = [fold(name) in map(fold, self.consumed) for name in self.weights]
        return None if all(is_consumed) else is_consumed

    def columns(self) -> list[str]:
        return given_columns(
            self.user, self.item, self.time, self.order, self.value, self.type, self.basket, self.amount
        )


class Feature(Settings):
    kind: Literal["category", "tags", "number", "text", "vector"]
    """One value of many; several values; a quantity or date; free text; an embedding."""
    weight: float = Field(default=1.0, gt=0)
    """How much this feature counts beside the others."""
    separator: str = Field(default=",", min_length=1)
    """What separates `tags` in a text column."""
    components: int | None = Field(default=None, ge=1, le=1000)
    """Reduce the feature to this many columns by SVD."""

    @model_validator(mode="before")
    @classmethod
    def _kind_alone(cls, given: Any) -> Any:
        return {"kind": given} if isinstance(given, str) else given


class CatalogueColumns(Clock):
    id: str | None = None
    """The column of ids."""
    available: str | None = None
    """A true/false column. False rows are learned from but never published."""
    created: str | None = None
    """A time column. The row does not exist before this time."""
    label: str | None = None
    """A column that names the row for people, in reports and explanations."""
    variant_of: str | None = None
    """Of items: a column whose value is the same for the sizes or editions of one product."""
    features: dict[str, Feature] = {}
    """A kind, or a table of feature settings, for each column to learn from."""

    def columns(self) -> list[str]:
        return given_columns(self.id, self.available, self.created, self.label, self.variant_of, *self.features)


class ListOptions(Settings):
    top_n: int = Field(default=10, ge=0, le=1000)
    """The length of each user's list; 0 for none, and other lists then hold 10 unless they say otherwise."""
    repeat_items: bool = False
    """Whether items that the user already had may be recommended again."""
    new_item_slots: int = Field(default=0, ge=0, le=1000)
    """Places in each personal list reserved for new items that have features."""
    new_days: float = Field(default=30.0, gt=0)
    """An item is new while it has no events. With `created`, only if it is also at most this old."""
    similar_items: int | None = Field(default=None, ge=0, le=1000)
    """The length of each item's list of similar items; 0 for none. Unset: `top_n`."""
    substitutes: bool = False
    """Whether unavailable items get similar items too, to offer in their place."""
    audiences: Literal["new", "all", "none"] = "new"
    """Which items get an audience: the new ones, all, or none."""
    audience: int | None = Field(default=None, ge=1, le=1000)
    """The length of each audience. Unset: `top_n`."""
    popular: int | None = Field(default=None, ge=0, le=1000)
    """The length of the popular list; 0 for none. Unset: `top_n`."""

    @property
    def length(self) -> int:
        """Of any list that names none of its own."""
        return self.top_n or 10


Protocol = Literal["temporal", "next_item", "holdout", "cold_items", "cold_users", "ratings"]


class Evaluation(Settings):
    protocol: Protocol | None = None
    """How data is held out. Unset: `temporal` with a `time` column, `next_item` with `order`, else `holdout`."""
    metric: Literal["ndcg", "mrr", "hit_rate", "precision", "recall", "map"] = "ndcg"
    """What settings are chosen by, at the first `k`. The `ratings` protocol chooses by RMSE."""
    k: tuple[Annotated[int, Field(ge=1, le=1000)], ...] = Field(default=(10,), min_length=1)
    """The list lengths to measure at."""
    folds: int | None = Field(default=None, ge=1, le=20)
    """How many cuts or folds to use. Unset: as many as give a few thousand test cases, up to 5."""
    window_days: float | None = Field(default=None, gt=0)
    """The test window after each temporal cut. Unset: the time that the last twentieth of the events took."""
    sample: int = Field(default=10_000, ge=10)
    """The most test cases for each cohort in one fold."""
    trials: int | None = Field(default=None, ge=1)
    """Try only this many random points of each model's grid. Unset: all."""
    seed: int = Field(default=0, ge=0)
    """Seeds the splits and the random search."""
    search_every_days: float = Field(default=30.0, ge=0)
    """A run reuses the last choice until it is this old; 0 searches every time."""

    @field_validator("k", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        return [given] if isinstance(given, int) else given
