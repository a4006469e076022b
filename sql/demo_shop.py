"""A generated shop: seeded, with seasons, baskets, guests, variants, staples, and new products and customers.

No row is real, and every number is invented. The rows depend on the order of the random draws.
"""

import sqlite3
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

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
_COLOURS = ["red", "blue", "green", "black"]
_COUNTRIES = {"Canada": "ski", "Italy": "coffee", "Japan": "painting", "Norway": "camping"}  # and what each favours
_STAPLES = {"filter": 35, "seed kit": 90, "chew toy": 50, "canvas": 60}  # the days that each lasts
_DEPARTMENT_NAMES = list(_DEPARTMENTS)

_DAYS = 540
_PRODUCTS = 480
_NEW_PRODUCTS = 16  # listed today, so with no orders
_CUSTOMERS = 2500
_NEW_CUSTOMERS = 100  # with no orders
_GUEST_ORDERS = 2500
_NOVELTY_DAYS = 21  # for which a newly listed product sells better

_TABLES = """
CREATE TABLE products (sku TEXT PRIMARY KEY, title TEXT, department TEXT, brand TEXT,
    price REAL, in_stock BOOLEAN, listed_at TIMESTAMP, parent_id TEXT);
CREATE TABLE customers (id INTEGER PRIMARY KEY, interest TEXT, age INTEGER, country TEXT);
CREATE TABLE orders (customer_id INTEGER REFERENCES customers, sku TEXT REFERENCES products,
    quantity INTEGER, ordered_at TIMESTAMP, order_id INTEGER, line_total REAL, id INTEGER PRIMARY KEY);
CREATE TABLE related (sku TEXT REFERENCES products, other_sku TEXT REFERENCES products, weight REAL);
"""

Rows = list[tuple[Any, ...]]


@dataclass(frozen=True)
class _Catalogue:
    """Each array has an entry for each product."""

    department: np.ndarray
    brand: np.ndarray
    good: np.ndarray  # its name
    price: np.ndarray
    listed_on: np.ndarray  # in days from the shop's start
    appeal: np.ndarray
    peak_day: np.ndarray  # NaN if it has no season


def generate(path: Path, seed: int = 7) -> None:
    """Orders end at the start of today."""
    if path.exists():
        raise InputError(f"{path} already exists, and was left alone. Name another folder for the demo.")
    random = np.random.default_rng(seed)
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0, tzinfo=None)
    start = today - timedelta(days=_DAYS)
    catalogue = _catalogue(random)
    products = _products(random, catalogue, start)
    related = _related(random, catalogue)
    customers, orders = _customers_and_orders(random, catalogue, start)
    _write(path, {"products": products, "customers": customers, "orders": orders, "related": related})


def _sku(product: int) -> str:
    return f"P{product:04}"


def _timestamp(start: datetime, day: float) -> str:
    return f"{start + timedelta(days=float(day)):%Y-%m-%d %H:%M:%S}"


def _catalogue(random: np.random.Generator) -> _Catalogue:
    department = np.arange(_PRODUCTS) % len(_DEPARTMENTS)
    brand = random.integers(len(_BRANDS), size=_PRODUCTS)
    is_from_the_start = random.random(_PRODUCTS) < 0.7
    listed_on = np.where(is_from_the_start, 0, random.uniform(0, _DAYS - 5, _PRODUCTS))
    listed_on[-_NEW_PRODUCTS:] = _DAYS
    appeal = random.lognormal(0, 0.7, _PRODUCTS)
    peak_days = np.array([peak or np.nan for _, peak in _DEPARTMENTS.values()])
    good = np.array([random.choice(_DEPARTMENTS[_DEPARTMENT_NAMES[number]][0]) for number in department])
    price = random.lognormal(3, 0.6, _PRODUCTS).round(2)
    return _Catalogue(department, brand, good, price, listed_on, appeal, peak_days[department])


def _products(random: np.random.Generator, catalogue: _Catalogue, start: datetime) -> Rows:
    """Those that draw the same name are colours of one product."""
    rows = []
    variants: dict[str, list[str]] = {}
    for product in range(_PRODUCTS):
        department = _DEPARTMENT_NAMES[catalogue.department[product]]
        brand = _BRANDS[catalogue.brand[product]]
        name = f"{brand} {random.choice(_STYLES)} {catalogue.good[product]}"
        siblings = variants.setdefault(name, [])
        title = f"{name}, {_COLOURS[len(siblings) % len(_COLOURS)]}"
        siblings.append(_sku(product))
        in_stock = bool(random.random() > 0.05)
        listed_at = _timestamp(start, catalogue.listed_on[product])
        price = float(catalogue.price[product])
        rows.append((_sku(product), title, department, brand, price, in_stock, listed_at, siblings[0]))
    return rows


def _related(random: np.random.Generator, catalogue: _Catalogue) -> Rows:
    """Half of the pairs that share a department and a brand."""
    same_department = catalogue.department[:, None] == catalogue.department
    same_brand = catalogue.brand[:, None] == catalogue.brand
    rows = []
    for left, right in np.argwhere(np.triu(same_department & same_brand, 1)):
        if random.random() < 0.5:
            weight = round(random.uniform(0.3, 1), 2)
            rows.append((_sku(left), _sku(right), weight))
    return rows


def _customers_and_orders(random: np.random.Generator, catalogue: _Catalogue, start: datetime) -> tuple[Rows, Rows]:
    """A customer favours two departments and a brand. The table tells the first department, and age hints at it."""
    customers = []
    baskets: list[tuple[float, int | None, list[int]]] = []
    for customer in range(1, _CUSTOMERS + 1):
        interest, second_interest = random.choice(len(_DEPARTMENTS), 2, replace=False)
        favourite_brand = random.integers(len(_BRANDS))
        age = max(18, int(random.normal(30 + 3 * interest, 8)))
        country = str(random.choice(list(_COUNTRIES)))
        customers.append((customer, _DEPARTMENT_NAMES[interest], age, country))
        if customer > _CUSTOMERS - _NEW_CUSTOMERS:
            continue
        favoured = {interest: 30, second_interest: 12, _DEPARTMENT_NAMES.index(_COUNTRIES[country]): 8}
        for_department = 1 + sum(weight * (catalogue.department == number) for number, weight in favoured.items())
        taste = catalogue.appeal * for_department * (1 + 5 * (catalogue.brand == favourite_brand))
        own = [(day, _basket(random, catalogue, taste, day)) for day in _order_days(random)]
        baskets += [(day, customer, products) for day, products in own + _refills(random, catalogue, own)]
    for day in random.uniform(0, _DAYS, _GUEST_ORDERS):
        baskets.append((day, None, _basket(random, catalogue, catalogue.appeal, day)))

    orders = []
    for order, (day, customer, products) in enumerate(sorted(baskets, key=lambda basket: basket[0]), start=1):
        for product in products:
            quantity = 1 + int(random.poisson(0.3))
            total = round(quantity * float(catalogue.price[product]), 2)
            line = len(orders) + 1
            orders.append((customer, _sku(product), quantity, _timestamp(start, day), order, total, line))
    return customers, orders


def _order_days(random: np.random.Generator) -> np.ndarray:
    """Some customers came before the records begin, so that the first days are not empty."""
    first_day = random.uniform(-200, _DAYS - 1)
    days = random.uniform(first_day, _DAYS, 2 + random.poisson(5))
    return days[days >= 0]


def _basket(random: np.random.Generator, catalogue: _Catalogue, taste: np.ndarray, day: float) -> list[int]:
    """One product, and often other goods of its department and brand."""
    first = _purchase(random, catalogue, taste, day)
    suits = (catalogue.department == catalogue.department[first]) & (catalogue.good != catalogue.good[first])
    to_match = catalogue.appeal * suits * (1 + 30 * (catalogue.brand == catalogue.brand[first]))
    return list(
        dict.fromkeys([first, *(_purchase(random, catalogue, to_match, day) for _ in range(random.poisson(0.9)))])
    )


def _refills(
    random: np.random.Generator, catalogue: _Catalogue, baskets: list[tuple[float, list[int]]]
) -> list[tuple[float, list[int]]]:
    """A staple is bought again when it runs out, a few times."""
    refills = []
    for day, (product, *_) in baskets:
        if lasts := _STAPLES.get(catalogue.good[product]):
            days = day + np.cumsum(random.normal(lasts, lasts / 8, random.poisson(3)))
            refills += [(later, [product]) for later in days[days < _DAYS]]
    return refills


def _purchase(random: np.random.Generator, catalogue: _Catalogue, taste: np.ndarray, day: float) -> int:
    is_listed = catalogue.listed_on <= day
    is_novel = (catalogue.listed_on > 0) & (day - catalogue.listed_on < _NOVELTY_DAYS)
    # The seasons follow the day's number, so that the same seed gives the same orders on any date.
    season = np.exp(np.nan_to_num(1.5 * np.cos((day - catalogue.peak_day) * 2 * np.pi / 365)))
    cumulative = np.cumsum(taste * is_listed * (1 + 4 * is_novel) * season)
    return int(np.searchsorted(cumulative, random.uniform(0, cumulative[-1])))


def _write(path: Path, tables: dict[str, Rows]) -> None:
    """The file appears whole or not at all."""
    partial = path.with_suffix(".partial")
    partial.unlink(missing_ok=True)
    with closing(sqlite3.connect(partial)) as connection:
        connection.executescript(_TABLES)
        for table, rows in tables.items():
            marks = ", ".join(["?"] * len(rows[0]))
            connection.executemany(f"INSERT INTO {table} VALUES ({marks})", rows)
        connection.commit()
        connection.execute("PRAGMA journal_mode = WAL")
    partial.replace(path)
