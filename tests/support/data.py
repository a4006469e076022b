"""The public data sets in RECMILL_DATA, and generated ones of any size."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp

from recmill.core import Dataset

FOLDER = Path(os.environ.get("RECMILL_DATA", Path(__file__).parents[3] / "shared" / "data"))
PAPER_FEATURES = dict.fromkeys(("cast", "director", "writer", "tmdb_genres"), "tags")
GENRES = {"kind": "tags", "separator": "|"}


def read(name: str, table: str) -> pd.DataFrame:
    text_ids = {"item_id": "string"} if name in ("book-crossing", "online-retail") else None
    return pd.read_csv(FOLDER / name / f"{table}.csv.gz", dtype=text_ids)


def paper_movielens() -> Dataset:
    """ML-1M as the HybridSVD paper cuts it: ratings of 4 or more, for films that have features."""
    ratings, films = read("ml-1m", "interactions"), read("ml-1m", "items")
    films = films.dropna(subset=list(PAPER_FEATURES), how="all")
    liked = ratings[(ratings.rating >= 4) & ratings.item_id.isin(films.item_id)]
    return Dataset.from_frames(liked, items=films[films.item_id.isin(liked.item_id)], item_features=PAPER_FEATURES)


def rated_movielens() -> Dataset:
    """ML-1M's ratings with gender, age, occupation, genres and decade."""
    films = read("ml-1m", "items")
    return Dataset.from_frames(
        read("ml-1m", "interactions"),
        value="rating",
        feedback="ratings",
        users=read("ml-1m", "users"),
        user_features=dict.fromkeys(("gender", "age", "occupation"), "category"),
        items=films.assign(decade=films.year // 10),
        item_features={"genres": GENRES, "decade": "category"},
    )


def generated_events(users: int, items: int, events: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Users and items of events with long-tailed activity and popularity, and each item's taste group (of 200)."""
    random = np.random.default_rng(seed)
    groups = random.integers(200, size=items)
    order = np.argsort(groups, kind="stable")
    weights = np.cumsum(random.permutation((np.arange(items) + 20.0) ** -0.8)[order])
    edges = np.append(0, weights)[np.searchsorted(groups[order], np.arange(201))]
    activity = random.lognormal(0, 0.9, users)
    user = np.repeat(np.arange(users, dtype=np.int32), random.multinomial(events, activity / activity.sum()))
    group = random.integers(200, size=(users, 4), dtype=np.int16)[user, random.integers(4, size=events, dtype=np.int8)]
    anywhere = random.random(events) < 0.4
    low, high = np.where(anywhere, 0, edges[group]), np.where(anywhere, weights[-1], edges[group + 1])
    item = order[np.searchsorted(weights, random.uniform(low, high)).clip(max=items - 1)]
    return user, item.astype(np.int32), groups


def generated(users: int = 70_000, items: int = 10_000, pairs: int = 5_000_000, ratings: bool = False) -> Dataset:
    """With 20 genres of very unequal size, one to three for each item, and 30 user attributes."""
    random = np.random.default_rng(1)
    user, item, groups = generated_events(users, items, int(pairs * 1.4))
    cells = random.permutation(np.unique(user.astype(np.int64) * items + item))[:pairs]
    user, item = np.divmod(cells, items)
    values = np.ones(len(user))
    if ratings:
        tastes, traits = random.normal(0, 0.5, (users, 8)), random.normal(0, 0.5, (items, 8))
        noise = random.normal(0, 0.7, len(user)) + random.normal(0, 0.4, items)[item]
        values = np.rint(3.5 + np.einsum("ij,ij->i", tastes[user], traits[item]) + noise).clip(1, 5)
    shares = 1 / np.arange(1, 21)
    genres = random.random((items, 20)) < shares / shares.sum()
    genres[np.arange(items), random.choice(20, 200, p=shares / shares.sum())[groups]] = True
    attributes = np.hstack([np.eye(10)[random.integers(10, size=users)] for _ in range(3)])
    matrix = sp.csr_array((values, (user, item)), shape=(users, items))
    return Dataset.from_matrices(matrix, genres, attributes, feedback="ratings" if ratings else "implicit")


def tables(name: str) -> dict[str, pd.DataFrame]:
    return {
        stem: read(name, stem)
        for path in (FOLDER / name).glob("*.csv.gz")
        if (stem := path.name.removesuffix(".csv.gz"))
    }


def renamed_tables(name: str) -> dict[str, pd.DataFrame]:
    return {new: read(name, old).set_axis(columns, axis=1) for old, (new, columns) in RENAMED[name].items()}


_EVENTS = '[interactions]\ntable = "interactions"\nuser = "user_id"\nitem = "item_id"\n'
_ITEMS, _USERS = '[items]\ntable = "items"\nid = "item_id"\n', '[users]\ntable = "users"\nid = "user_id"\n'
_RATED, _GENRES = 'value = "rating"\nfeedback = "ratings"\n', 'genres = { kind = "tags", separator = "|" }'
_TAGS = 'tag_tables = [{ table = "item_tags", id = "item_id", tag = "tag" }]\n'
_BOOKS = 'features = { title = "text", author = "category", publisher = "category", year = "number" }\n'
CONFIGS = {
    "online-retail": f'{_EVENTS}time = "timestamp"\nvalue = "quantity"\n{_ITEMS}label = "description"\n'
    f'features = {{ description = "text", median_price = "number" }}\n{_USERS}features = {{ country = "category" }}\n',
    "ml-100k": f'{_EVENTS}{_RATED}time = "timestamp"\n{_ITEMS}label = "title"\nfeatures = {{ {_GENRES}, release_date '
    f'= "number" }}\n'
    f'{_USERS}features = {{ age = "number", gender = "category", occupation = "category" }}\n',
    "ml-1m": f'{_EVENTS}{_RATED}{_ITEMS}label = "title"\n'
    f'features = {{ {_GENRES}, year = "number", cast = "tags", director = "tags", writer = "tags", '
    f'tmdb_genres = "tags" }}\n'
    f'{_USERS}features = {{ age = "category", gender = "category", occupation = "category" }}\n',
    "lastfm-2k": f'{_EVENTS}value = "plays"\n{_ITEMS}label = "name"\n{_TAGS}'
    '[users]\nsimilarity = { table = "user_friends", left = "user_id", right = "friend_id" }\n',
    "amazon-beauty": f"{_EVENTS}[items]\n{_TAGS}",
    "yelp": f"{_EVENTS}[items]\n{_TAGS}",
    "gowalla": _EVENTS,
    "ta-feng": _EVENTS,
    # Only some books are described, so the catalogue is every book that is either described or read.
    "book-crossing": f'{_EVENTS}[items]\nid = "item_id"\n{_BOOKS}'
    'query = "SELECT * FROM (SELECT item_id FROM interactions UNION SELECT item_id FROM items) ids LEFT '
    'JOIN items USING (item_id)"\n',
}
RENAMED = {
    "online-retail": {
        "interactions": ("Sales", ["Buyer No", "StockCode", "Qty", "UnitPrice", "InvoiceDate", "InvoiceNo"]),
        "items": ("Goods", ["Code", "Text", "Cost"]),
        "users": ("Accounts", ["No", "Land"]),
    },
    "ml-100k": {
        "interactions": ("log", ["a", "b", "verdict", "secs"]),
        "items": ("pictures", ["id", "heading", "premiere", "kinds"]),
        "users": ("folk", ["id", "age", "sex", "trade", "zip"]),
    },
    "lastfm-2k": {
        "interactions": ("scrobbles", ["listener", "band", "n"]),
        "items": ("acts", ["id", "called"]),
        "item_tags": ("act_keywords", ["act", "word", "votes"]),
        "user_friends": ("follows", ["source", "target"]),
    },
}
