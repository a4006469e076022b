"""The public dataset."""

from dataclasses import fields
from datetime import datetime
from typing import Any, Self

from ..data import dataset, frames


class Dataset(dataset.Dataset):
    """Events, users and items. Make one with `from_frames` or `from_matrices`."""

    @classmethod
    def from_frames(
        cls,
        events: frames.Table,
        *,
        user: str = "user_id",
        item: str = "item_id",
        as_of: datetime | str | None = None,
        like: dataset.Dataset | None = None,
        **settings: Any,
    ) -> Self:
        """From pandas, Polars or Arrow tables. It takes the keys of [interactions] and these, and the same for users:

        items: the catalogue.
        item_id: its id column, if not named as in the events.
        item_features, item_available, item_created, item_label: as in [items].
        item_tags: a table of (id, tag), or several by name.
        item_similarity: a table of (left, right) or (left, right, weight).

        `like` is the data that a model was fitted on; the result can then be passed to that model's `on`.
        """
        data = frames.from_frames(events, {"user": user, "item": item, **settings}, as_of, like)
        values = {member.name: getattr(data, member.name) for member in fields(data) if member.init}
        return cls(**values, shared=data.interactions)
