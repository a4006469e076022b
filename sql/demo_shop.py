"""A generated shop: seeded, with seasons, new products, new customers and related products. No row is real."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from ..core.errors import InputError

# For each department: its goods, and the day of the year on which it sells best (None: no season).
_DEPARTMENTS = {
    "camping": (["tent", "stove", "lantern", "sleeping bag"], 190),
    "garden": (["trowel", "planter", "hose", "seed kit"], 110),
    "ski": (["goggles", "gloves", "helmet", "jacket"], 15),
    "baking": (["cake tin", "whisk", "rolling pin", "apron"], 345),
    "coffee": (["grinder", "kettle", "mug", "filter"], None),
    "running": (["shoes", "shorts", "bottle", "watch"], None),
    "painting": (["brush set", "easel", "canvas", "palette"], None),
    "pets": (["leash", "bowl", "chew toy", "pet bed"], None),
}
_BRANDS = ["Alder", "Birch", "Cedar", "Elm", "Hazel", "Larch", "Maple", "Rowan"]
_STYLES = ["classic", "compact", "deluxe", "light", "pro", "junior"]
_PRODUCTS, _NEW_PRODUCTS, _CUSTOMERS, _NEW_CUSTOMERS, _DAYS = 480, 16, 2500, 100, 540

_TABLES = """
CREATE TABLE products (sku TEXT PRIMARY KEY, title TEXT, department TEXT, brand TEXT,
    price REAL, in_stock BOOLEAN, listed_at TIMESTAMP);
CREATE TABLE customers (id INTEGER PRIMARY KEY, interest TEXT, age INTEGER);
CREATE TABLE orders (customer_id INTEGER REFERENCES customers, sku TEXT REFERENCES products,
    quantity INTEGER, ordered_at TIMESTAMP);
CREATE TABLE related (sku TEXT REFERENCES products, other_sku TEXT REFERENCES products, weight REAL);
"""

CONFIG = """# A generated shop, made by `recmill demo`. No row in it is real.
name = "shop"
database = "sqlite:///shop.db"

[interactions]
table = "orders"
user = "customer_id"
item = "sku"
time = "ordered_at"
value = "quantity"

[items]
table = "products"
id = "sku"
label = "title"
available = "in_stock"
created = "listed_at"
features = {{ department = "category", brand = "category", title = "text", price = "number" }}
{related}
[users]
table = "customers"
id = "id"
features = {{ interest = "category", age = "number" }}

[output]
new_item_slots = 1

[evaluation]
search_every_days = 0  # compare the models in every run

# Remove the [models] sections, and recmill chooses by itself.
[models.hybrid]
kind = "hybrid_svd"
factorization = "features"
rank = [8, 16, 32]
alpha = [0.3, 0.7]
scaling = 0.6
trend = [0, 0.5]
{cholesky}"""
RELATED = 'similarity = { table = "related", left = "sku", right = "other_sku", value = "weight" }\n'
CHOLESKY_MODEL = """
[models.neighbours]
kind = "hybrid_svd"
factorization = "cholesky"
similarity = "jaccard"
neighbours = 10
rank = [8, 16, 32]
alpha = [0.2, 0.5]
scaling = 0.6
trend = [0, 0.5]
"""


def generate(path: Path, seed: int = 7) -> None:
    """Orders end at the start of today."""
    if path.exists():
        raise InputError(f"{path} already exists, and was left alone. Name another folder for the demo.")
    random, names = np.random.default_rng(seed), list(_DEPARTMENTS)
    start = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0, tzinfo=None) - timedelta(days=_DAYS)

    def spelled(day: float) -> str:
        return f"{start + timedelta(days=float(day)):%Y-%m-%d %H:%M:%S}"

    department, brand = np.arange(_PRODUCTS) % len(names), random.integers(len(_BRANDS), size=_PRODUCTS)
    listed = np.where(random.random(_PRODUCTS) < 0.7, 0, random.uniform(0, _DAYS - 5, _PRODUCTS))
    listed[-_NEW_PRODUCTS:], appeal = _DAYS, random.lognormal(0, 0.7, _PRODUCTS)
    skus, products = [f"P{number:04}" for number in range(_PRODUCTS)], []
    for at, sku in enumerate(skus):
        title = f"{_BRANDS[brand[at]]} {random.choice(_STYLES)} {random.choice(_DEPARTMENTS[names[department[at]]][0])}"
        price = round(float(random.lognormal(3, 0.6)), 2)
        products.append(
            (
                sku,
                title,
                names[department[at]],
                _BRANDS[brand[at]],
                price,
                bool(random.random() > 0.05),
                spelled(listed[at]),
            )
        )
    alike = np.argwhere(np.triu((department[:, None] == department) & (brand[:, None] == brand), 1))
    related = [(skus[a], skus[b], round(random.uniform(0.3, 1), 2)) for a, b in alike if random.random() < 0.5]

    peaks = np.array([peak or np.nan for _, peak in _DEPARTMENTS.values()])[department]
    customers, orders = [], []
    for customer in range(1, _CUSTOMERS + 1):
        first, second, favourite = *random.choice(len(names), 2, replace=False), random.integers(len(_BRANDS))
        customers.append((customer, names[first], max(18, int(random.normal(30 + 3 * first, 8)))))
        taste = appeal * (1 + 30 * (department == first) + 12 * (department == second)) * (1 + 5 * (brand == favourite))
        for day in (
            random.uniform(random.uniform(-200, _DAYS - 1), _DAYS, 2 + random.poisson(12))
            if customer <= _CUSTOMERS - _NEW_CUSTOMERS
            else ()
        ):
            if day >= 0:  # the seasons follow the day's number, so that the same seed gives the same orders on any date
                weights = np.cumsum(
                    taste
                    * (listed <= day)
                    * (1 + 4 * ((listed > 0) & (day - listed < 21)))
                    * np.exp(np.nan_to_num(1.5 * np.cos((day - peaks) * 2 * np.pi / 365)))
                )
                orders.append(
                    (
                        customer,
                        skus[np.searchsorted(weights, random.uniform(0, weights[-1]))],
                        1 + int(random.poisson(0.3)),
                        spelled(day),
                    )
                )

    partial = path.with_suffix(".partial")
    partial.unlink(missing_ok=True)
    with closing(sqlite3.connect(partial)) as connection:
        connection.executescript(_TABLES)
        for table, rows in {"products": products, "customers": customers, "orders": orders, "related": related}.items():
            connection.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)
        connection.commit()
        connection.execute("PRAGMA journal_mode = WAL")
    partial.replace(path)
