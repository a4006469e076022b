"""Every kind of table gives the same data and the same rules."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from recmill.core import Dataset, InputError, Neighbours
from recmill.core.selection.training import data_key
from tests.support.project import shop_frames


def categories(frame):
    return pl.from_pandas(frame).with_columns(
        pl.col(pl.String).cast(pl.Categorical), pl.col(pl.List(pl.String)).cast(pl.List(pl.Categorical))
    )


def enums(frame):
    """With a value that no row has."""
    table = pl.from_pandas(frame)
    texts = table.select(pl.col(pl.String))
    return table.with_columns(
        *(column.cast(pl.Enum(["unused", *column.drop_nulls().unique()])) for column in texts),
        pl.col(pl.List(pl.Float64)).list.to_array(2),
    )


def in_chunks(frame):
    table = categories(frame)
    return pl.concat([table[:3], table[3:]], rechunk=False)


KINDS = {
    "polars": pl.from_pandas,
    "lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "categorical": categories,
    "enum": enums,
    "chunks": in_chunks,
    "arrow": pa.Table.from_pandas,
    "reader": lambda frame: pa.Table.from_pandas(frame).to_reader(),
    "duckdb": lambda frame: duckdb.connect().from_arrow(pa.Table.from_pandas(frame)),
}


def fitted(table):
    frames = shop_frames()
    events = frames["events"].assign(kind=lambda frame: np.where(frame.index % 3, "view", "purchase"))
    events["order"] = "order " + (events.index // 2).astype(str)
    items = frames["items"].assign(
        labels=[[f"a{number % 3}", f"b{number % 7}"] if number % 9 else None for number in range(40)],
        place=np.random.default_rng(0).random((40, 2)).tolist(),
        parent=[f"p{number % 35}" if number % 4 else None for number in range(40)],
    )
    data = Dataset.from_frames(
        table(events),
        time="at",
        basket="order",
        type="kind",
        weights={"view": 1, "purchase": 3},
        items=table(items),
        item_features={"genre": "category", "title": "text", "labels": "tags", "place": "vector"},
        item_label="title",
        item_available="available",
        item_variant_of="parent",
        item_tags=table(items[["item_id", "genre"]]),
        item_similarity=table(pd.DataFrame({"left": items.item_id, "right": items.item_id[::-1].to_numpy()})),
    )
    model = Neighbours().fit(data)
    return model.with_rules(
        exclude=table(pd.DataFrame({"item_id": items.item_id, "user_id": range(1000, 1040), "why": "returned"})),
        variety=table(items[["item_id", "genre"]]),
        at_most=3,
    )


@pytest.fixture(scope="module")
def from_pandas():
    return fitted(lambda frame: frame)


@pytest.mark.parametrize("kind", KINDS)
def test_a_table_is_read_as_its_pandas_twin(kind, from_pandas):
    model = fitted(KINDS[kind])
    assert data_key(model.data) == data_key(from_pandas.data)
    pd.testing.assert_frame_equal(model.recommend(), from_pandas.recommend())


@pytest.mark.parametrize(
    "ids", ["i03", pl.Series(["i03"]), pl.Series(["i03"], dtype=pl.Categorical), pa.array(["i03"])], ids=type
)
def test_ids_may_be_a_column_or_one_id(ids, from_pandas):
    pd.testing.assert_frame_equal(from_pandas.similar_items(items=ids), from_pandas.similar_items(items=["i03"]))


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"boost": pd.DataFrame()}, "boosts"),
        ({"boosts": [("i01", 2)]}, "but got a list"),
        ({"boosts": pl.Series(["i01"])}, "as a table"),
        ({"boosts": pd.DataFrame({"factor": [2], "item_id": ["i01"]})}, "in that order"),
        ({"variety": pd.DataFrame({"item_id": ["i01"], "group": "a"})}, "go together"),
        ({"variety": pd.DataFrame({"item_id": ["i01"], "group": "a"}), "at_most": 0}, "from 1"),
        ({"user_segments": pd.DataFrame({"user_id": [1000], "segment": "a"})}, "go together"),
    ],
)
def test_mistakes_in_rules_are_named(rules, message, from_pandas):
    with pytest.raises(InputError, match=message):
        from_pandas.with_rules(**rules)
