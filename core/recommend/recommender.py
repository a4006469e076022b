"""From fitted models to lists. Publishing and evaluation both come through here, so they see the same lists."""

from dataclasses import dataclass

from ..storage import storable
from .item_lists import ItemLists
from .user_lists import UserLists


@storable
@dataclass(frozen=True, eq=False)
class Recommender(UserLists, ItemLists):
    """A model for each cohort, over one dataset, and the lists that they make."""
