"""Text in scripts that put no spaces between words."""

from dataclasses import replace
from itertools import permutations, product

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from recmill.core import Dataset
from recmill.core.data.encoders import Cells, encode
from recmill.core.data.features import Encoder
from recmill.core.data.parsing.words import words
from recmill.core.settings import Clock, Feature
from recmill.sql.introspect.features import feature_of
from recmill.sql.introspect.sampling import SampledColumn

LANGUAGES = {
    "chinese": (["茶", "雨伞", "自行车"], ["绿色", "便宜", "高级", "进口"]),
    "japanese": (["傘", "ノートパソコン", "おにぎり"], ["安い", "高級", "緑の", "限定"]),
    "thai": (["รองเท้า", "กระเป๋า", "หนังสือ"], ["สีแดง", "ใหม่", "ราคาถูก", "เล็ก"]),
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("red mug", ["red", "mug"]),
        ("usb充电器2个", ["usb", "充电", "电器", "充", "电", "器", "2", "个"]),
        ("カレー・パン", ["カレ", "レー", "パン"]),
        ("สีแดง", ["สีแ", "แด", "ดง"]),
    ],
)
def test_words(text, expected):
    split, missing = words(pa.array([text, None]), character_pairs=True).to_pylist()
    assert [word for word in split if word] == expected
    assert missing is None


@pytest.mark.parametrize("language", LANGUAGES)
def test_titles_of_one_thing_are_alike(language):
    things, traits = LANGUAGES[language]
    titles = [first + second + thing for thing, (first, second) in product(things, permutations(traits, 2))]
    items = pd.DataFrame({"item_id": range(len(titles)), "title": titles})
    data = Dataset.from_frames(items.assign(user_id=1), items=items, item_features={"title": "text"})
    matrix = data.items.features.matrix.toarray()
    kinds = np.repeat(np.arange(3), 12)
    centres = np.array([matrix[kinds == kind].mean(axis=0) for kind in range(3)])
    assert (np.argmax(matrix @ centres.T, axis=1) == kinds).all()
    assert (matrix @ matrix.T)[kinds[:, None] == kinds].min() > 0
    assert feature_of(SampledColumn("title", pa.array(titles)), "item") == "text"


def test_a_stored_encoder_splits_as_it_learned():
    cells = [Cells("title", Feature(kind="text"), pa.array(["雨伞", "自行车"]), np.arange(2))]
    released = Encoder("title", pa.array(["雨伞", "自行车"], pa.large_string()), np.ones(2), 2)
    like = replace(encode(cells, 2, Clock()), encoders=(released,))
    assert encode(cells, 2, Clock(), like).matrix.toarray().tolist() == [[1, 0], [0, 1]]
