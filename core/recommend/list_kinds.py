"""The lists that a run publishes. Their tables, views and frames all follow from this one declaration."""

from dataclasses import dataclass
from typing import Literal

Role = Literal["user", "item", "segment"]


@dataclass(frozen=True)
class IdColumn:
    name: str
    role: Role


@dataclass(frozen=True)
class ListKind:
    name: str  # of the view, after the config's prefix
    owner: IdColumn | None  # whom or what each list is for; None if there is one list for all
    member: IdColumn  # what it lists
    has_reasons: bool = False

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
REASON = IdColumn("because_item_id", "item")

RECOMMENDATIONS = ListKind("recommendations", USER, ITEM, has_reasons=True)
SIMILAR_ITEMS = ListKind("similar_items", ITEM, IdColumn("similar_item_id", "item"))
AUDIENCES = ListKind("audiences", ITEM, USER)
POPULAR = ListKind("popular", None, ITEM)
SEGMENT_POPULAR = ListKind("segment_popular", IdColumn("segment", "segment"), ITEM)

LISTS = {kind.name: kind for kind in (RECOMMENDATIONS, SIMILAR_ITEMS, AUDIENCES, POPULAR, SEGMENT_POPULAR)}
