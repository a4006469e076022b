"""The lists that a run publishes. Their tables and views, and what a run or a refresh scores, follow from `LISTS`.

A new kind is one more entry there. `status` loads this module, so it imports no numerical library.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, Protocol

if TYPE_CHECKING:
    from ..linalg.matrices import Array
    from ..settings import ListOptions
    from .lists import Lists

Role = Literal["user", "item", "segment"]


class Owners(Protocol):
    """What the entries below ask of a `Scope`."""

    @property
    def users(self) -> Array: ...
    @property
    def similar_item_rows(self) -> Array: ...
    @property
    def audience_items(self) -> Array: ...
    @property
    def segments(self) -> Array: ...
    @property
    def no_owner(self) -> Array: ...


class Scorer(Protocol):
    """What the entries below ask of a `Recommender`."""

    def recommendations(self, users: Array, n: int, reasons: bool) -> Lists: ...
    def similar_items(self, items: Array, n: int) -> Lists: ...
    def audiences(self, items: Array, n: int) -> Lists: ...
    def popular(self) -> Lists: ...
    def segment_popular(self) -> Lists: ...


class Scoring(Protocol):
    """Makes these owners' lists of length `n`. The popular lists are always made whole, at their usual length."""

    def __call__(self, recommender: Scorer, owners: Array, /, n: int, reasons: bool) -> Lists: ...


@dataclass(frozen=True)
class IdColumn:
    name: str
    role: Role


@dataclass(frozen=True, kw_only=True)
class ListKind:
    name: str  # of the view, after the config's prefix
    owner: IdColumn | None  # whom or what each list is for; None if there is one list for all
    member: IdColumn  # what it lists
    has_reasons: bool = False
    off_switch: str | None = None  # the line of [output] that asks for none of these lists
    # A copy on a worker has functions of its own, so they take no part in equality.
    owners: Callable[[Owners], Array] = field(compare=False)  # the positions of those who get a list
    length: Callable[[ListOptions], int] = field(compare=False)
    score: Scoring = field(compare=False)

    @property
    def id_columns(self) -> list[IdColumn]:
        owners = [self.owner] if self.owner else []
        reasons = [REASON] if self.has_reasons else []
        return [*owners, self.member, *reasons]

    @property
    def columns(self) -> list[str]:
        """In the view's order."""
        owners = [self.owner.name] if self.owner else []
        reasons = ["source", REASON.name] if self.has_reasons else []
        return [*owners, "position", self.member.name, "score", *reasons]


USER = IdColumn("user_id", "user")
ITEM = IdColumn("item_id", "item")
SEGMENT = IdColumn("segment", "segment")
REASON = IdColumn("because_item_id", "item")

RECOMMENDATIONS = ListKind(
    name="recommendations",
    owner=USER,
    member=ITEM,
    has_reasons=True,
    owners=lambda scope: scope.users,
    length=lambda options: options.top_n,
    score=lambda recommender, users, n, reasons: recommender.recommendations(users, n, reasons),
)
SIMILAR_ITEMS = ListKind(
    name="similar_items",
    owner=ITEM,
    member=IdColumn("similar_item_id", "item"),
    off_switch="similar_items = 0",
    owners=lambda scope: scope.similar_item_rows,
    length=lambda options: options.similar_items or options.top_n,
    score=lambda recommender, items, n, reasons: recommender.similar_items(items, n),
)
AUDIENCES = ListKind(
    name="audiences",
    owner=ITEM,
    member=USER,
    off_switch='audiences = "none"',
    owners=lambda scope: scope.audience_items,
    length=lambda options: options.audience or options.top_n,
    score=lambda recommender, items, n, reasons: recommender.audiences(items, n),
)
POPULAR = ListKind(
    name="popular",
    owner=None,
    member=ITEM,
    off_switch="popular = 0",
    owners=lambda scope: scope.no_owner,
    length=lambda options: options.top_n if options.popular is None else options.popular,
    score=lambda recommender, _, n, reasons: recommender.popular(),
)
SEGMENT_POPULAR = ListKind(
    name="segment_popular",
    owner=SEGMENT,
    member=ITEM,
    owners=lambda scope: scope.segments,
    length=lambda options: options.popular or options.top_n,  # `popular = 0` is how disjoint segments are set up
    score=lambda recommender, _, n, reasons: recommender.segment_popular(),
)

LISTS = {kind.name: kind for kind in (RECOMMENDATIONS, SIMILAR_ITEMS, AUDIENCES, POPULAR, SEGMENT_POPULAR)}
