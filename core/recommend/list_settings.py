"""The settings of a [lists.NAME] section. Importing this loads no numerical library."""

import re
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Literal, Self

from pydantic import Field, model_validator

from ..errors import suggestion
from ..settings import Settings
from .list_kinds import (
    FOR_EVERYONE,
    FOR_ITEMS,
    FOR_USERS,
    ITEM,
    ITEM_GROUP,
    LIST_NAME,
    LISTS,
    OF_USERS,
    POPULAR,
    USER_GROUP,
    Layout,
)

Kind = Literal["for_you", "buy_again", "similar", "bought_together", "audience", "popular", "trending", "new_arrivals"]

LAYOUTS: dict[Kind, Layout] = {
    "for_you": FOR_USERS,
    "buy_again": FOR_USERS,
    "similar": FOR_ITEMS,
    "bought_together": FOR_ITEMS,
    "audience": OF_USERS,
    "popular": FOR_EVERYONE,
    "trending": FOR_EVERYONE,
    "new_arrivals": FOR_EVERYONE,
}
LONGEST_NAME = 24  # with the longest prefix and "_history", a view's name then has PostgreSQL's 63 characters
_OTHER_VIEWS = ("runs", "metrics", "arms", "experiments")


class ListSettings(Settings):
    kind: Kind
    """What it holds: `for_you`, `buy_again`, `similar`, `bought_together`, `audience`, `popular`, `trending` or
    `new_arrivals`."""
    top_n: int | None = Field(default=None, ge=0, le=1000)
    """The length of each list; 0 for none. Unset: as in [output]."""
    per: str | None = None
    """A column of [items]. Each of its values gets a list, in the view's `item_group`."""
    among: str | None = None
    """A column of [users], for a list with no owner. Each of its values gets a list, in the view's `user_group`."""
    not_in: tuple[str, ...] = ()
    """Lists whose items this one leaves out: those of the same owner, or with none."""
    every_days: float | None = Field(default=None, gt=0)
    """Renew it only this often. In between, only withdrawn items are replaced."""
    no_repeat_days: float | None = Field(default=None, gt=0)
    """An item that leaves a list stays out of it this long. Without `every_days`, each training renews the list."""
    days: float | None = Field(default=None, gt=0)
    """For `popular` and `trending`, what "now" spans; unset: the data's pace, 14 at most. For `new_arrivals`, the
    oldest that an item may be; unset: `new_days`."""

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        has_owner = self.layout != FOR_EVERYONE
        if has_owner and self.among:
            raise ValueError(f"`among` gives groups of users a list with no owner, and {self.kind} has one. Remove it")
        if has_owner and self.days:
            raise ValueError(f"`days` is for popular, trending and new_arrivals, not for {self.kind}. Remove it")
        if self.kind == "audience":
            self.require_unset("per", "not_in", "every_days", "no_repeat_days", why="an audience holds users")
        return self

    def require_unset(self, *keys: str, why: str) -> None:
        for key in keys:
            if getattr(self, key) not in (None, ()):
                raise ValueError(f"`{key}` cannot be used here, since {why}. Remove it")

    @property
    def layout(self) -> Layout:
        return LAYOUTS[self.kind]

    @property
    def is_held(self) -> bool:
        """Whether it stays as it is between renewals."""
        return bool(self.every_days or self.no_repeat_days)

    @property
    def view_columns(self) -> list[str]:
        unused = {LIST_NAME, *([] if self.per else [ITEM_GROUP.name]), *([] if self.among else [USER_GROUP.name])}
        return [column for column in self.layout.columns if column not in unused]


def require_valid(lists: Mapping[str, ListSettings]) -> None:
    """Their names, and what they say of each other. Raises ValueError."""
    for name, settings in lists.items():
        if not re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", name) or len(name) > LONGEST_NAME:
            raise ValueError(
                f"the name '{name}' must be up to {LONGEST_NAME} lower-case letters, digits and single underscores"
            )
        if name in LISTS or name in _OTHER_VIEWS or name.endswith("_history"):
            raise ValueError(f"the name '{name}' would clash with one of recmill's own views. Choose another")
        for other in settings.not_in:
            if problem := _why_not_comparable(settings, other, lists):
                raise ValueError(f"`not_in` of '{name}' names '{other}', {problem}")
    try:
        in_order(lists)
    except CycleError as error:
        raise ValueError(f"`not_in` goes in a circle: {' -> '.join(error.args[1])}. Remove one step") from None


def _why_not_comparable(settings: ListSettings, other: str, lists: Mapping[str, ListSettings]) -> str | None:
    if other not in lists and other not in LISTS:
        return f"which is no list. {suggestion(other, [*lists, *LISTS])}"
    layout = lists[other].layout if other in lists else LISTS[other]
    if layout.member.role != ITEM.role:
        return "which holds users"
    is_for_everyone = other == POPULAR.name or (layout == FOR_EVERYONE and not lists[other].among)
    has_same_owner = layout.owner == settings.layout.owner and (
        layout != FOR_EVERYONE or lists[other].among == settings.among
    )
    return None if is_for_everyone or has_same_owner else "whose lists have other owners"


def in_order(lists: Mapping[str, ListSettings]) -> list[str]:
    """Each after those that it leaves out."""
    order = TopologicalSorter({name: settings.not_in for name, settings in lists.items()}).static_order()
    return [name for name in order if name in lists]
