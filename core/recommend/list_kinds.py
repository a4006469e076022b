"""The tables of lists, and the lists that every run publishes.

Each of `LISTS` has a table of its own. A config's [lists] share those of `SHARED`, one for each kind of owner.
`status` loads this module, so it imports no numerical library.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, Protocol

if TYPE_CHECKING:
    from ..linalg.matrices import Array
    from ..settings import ListOptions
    from .lists import Lists

Role = Literal["user", "item", "segment", "group"]


class Owners(Protocol):
    """What the entries below ask of a `Scope`."""

    @property
    def recommended_users(self) -> Array: ...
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
class Layout:
    """The columns of a table of lists."""

    name: str  # of the table, after the config's prefix
    owner: IdColumn | None  # whom or what each list is for; None if there is one list for all
    member: IdColumn  # what it lists
    has_reasons: bool = False
    is_shared: bool = False  # by the named lists
    has_item_groups: bool = False

    @property
    def list_key(self) -> list[str]:
        """The columns that tell one list from another."""
        owners = [self.owner.name] if self.owner else []
        names = [LIST_NAME] if self.is_shared else []
        groups = [ITEM_GROUP.name] if self.has_item_groups else []
        return [*owners, *names, *groups]

    @property
    def id_columns(self) -> list[IdColumn]:
        owners = [self.owner] if self.owner else []
        groups = [ITEM_GROUP] if self.has_item_groups else []
        reasons = [REASON] if self.has_reasons else []
        return [*owners, *groups, self.member, *reasons]

    @property
    def columns(self) -> list[str]:
        """In the view's order."""
        reasons = ["source", REASON.name] if self.has_reasons else []
        return [*self.list_key, "position", self.member.name, "score", *reasons]


@dataclass(frozen=True, kw_only=True)
class ListKind(Layout):
    """A list that every run publishes, under the name of its table."""

    off_switch: str | None = None  # the line of [output] that asks for none of these lists
    # A copy on a worker has functions of its own, so they take no part in equality.
    owners: Callable[[Owners], Array] = field(compare=False)  # the positions of those who get a list
    length: Callable[[ListOptions], int] = field(compare=False)
    score: Scoring = field(compare=False)


LIST_NAME = "list_name"
USER = IdColumn("user_id", "user")
ITEM = IdColumn("item_id", "item")
SEGMENT = IdColumn("segment", "segment")
REASON = IdColumn("because_item_id", "item")
OTHER_ITEM = IdColumn("other_item_id", "item")
# Both are empty text in a list that has no such groups.
ITEM_GROUP = IdColumn("item_group", "group")
USER_GROUP = IdColumn("user_group", "group")

RECOMMENDATIONS = ListKind(
    name="recommendations",
    owner=USER,
    member=ITEM,
    has_reasons=True,
    owners=lambda scope: scope.recommended_users,
    length=lambda options: options.length,
    score=lambda recommender, users, n, reasons: recommender.recommendations(users, n, reasons),
)
SIMILAR_ITEMS = ListKind(
    name="similar_items",
    owner=ITEM,
    member=IdColumn("similar_item_id", "item"),
    off_switch="similar_items = 0",
    owners=lambda scope: scope.similar_item_rows,
    length=lambda options: options.similar_items or options.length,
    score=lambda recommender, items, n, reasons: recommender.similar_items(items, n),
)
AUDIENCES = ListKind(
    name="audiences",
    owner=ITEM,
    member=USER,
    off_switch='audiences = "none"',
    owners=lambda scope: scope.audience_items,
    length=lambda options: options.audience or options.length,
    score=lambda recommender, items, n, reasons: recommender.audiences(items, n),
)
POPULAR = ListKind(
    name="popular",
    owner=None,
    member=ITEM,
    off_switch="popular = 0",
    owners=lambda scope: scope.no_owner,
    length=lambda options: options.length if options.popular is None else options.popular,
    score=lambda recommender, _, n, reasons: recommender.popular(),
)
SEGMENT_POPULAR = ListKind(
    name="segment_popular",
    owner=SEGMENT,
    member=ITEM,
    owners=lambda scope: scope.segments,
    length=lambda options: options.popular or options.length,  # `popular = 0` is how disjoint segments are set up
    score=lambda recommender, _, n, reasons: recommender.segment_popular(),
)

LISTS = {kind.name: kind for kind in (RECOMMENDATIONS, SIMILAR_ITEMS, AUDIENCES, POPULAR, SEGMENT_POPULAR)}

FOR_USERS = Layout(name="user_lists", owner=USER, member=ITEM, has_reasons=True, is_shared=True, has_item_groups=True)
FOR_ITEMS = Layout(name="item_lists", owner=ITEM, member=OTHER_ITEM, is_shared=True, has_item_groups=True)
OF_USERS = Layout(name="audience_lists", owner=ITEM, member=USER, is_shared=True)
FOR_EVERYONE = Layout(name="common_lists", owner=USER_GROUP, member=ITEM, is_shared=True, has_item_groups=True)

SHARED = {layout.name: layout for layout in (FOR_USERS, FOR_ITEMS, OF_USERS, FOR_EVERYONE)}
TABLES: dict[str, Layout] = {**LISTS, **SHARED}
