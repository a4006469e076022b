"""Shops that can be replayed day by day, the losses to inject, and a pipeline without Prefect or published lists."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from recmill.core.data.event_log import Horizon
from recmill.core.data.parsing.times import microseconds
from recmill.core.evaluation.comparison import ROLES, Pick
from recmill.core.models.workspace import Workspace
from recmill.core.publishing.edition import first_edition
from recmill.core.publishing.gate.checks import input_checks, output_checks, with_lists
from recmill.core.publishing.gate.facts import Record
from recmill.core.publishing.gate.history import History
from recmill.core.publishing.gate.source_facts import measure_sources
from recmill.core.publishing.gate.views import Plan
from recmill.core.selection import training
from recmill.sql.source.reading import ingest
from recmill.tasks.runtime.config import Config
from recmill.tasks.runtime.definitions import list_definitions, source_definitions

DAY = pd.Timedelta(days=1)
START = pd.Timestamp("2023-01-01")


def generated_log(seed, daily_events, items=300):
    """Events of customers who come and go. `daily_events` counts them for each day from START."""
    random = np.random.default_rng(seed)
    day = np.repeat(np.arange(len(daily_events)), random.poisson(daily_events))
    order = np.arange(len(day))
    # One event in eight brings a new customer. The others are mostly by those who came lately.
    user = np.abs(order // 8 - random.exponential(np.median(daily_events) * 3, len(day))).astype(int)
    rank = (random.random(len(day)) ** 2 * items).astype(int)
    item = np.where(random.random(len(day)) < 0.8, rank // 6 * 6 + user % 6, rank) + day // 3
    at = START + pd.to_timedelta(day * 86_400 + random.integers(86_400, size=len(day)), unit="s")
    return pd.DataFrame({"user_id": user, "item_id": item, "at": at, "returned": random.random(len(day)) < 0.03})


def trade(days, usual, black_friday):
    """Events for each day: a weekly rhythm, no trade on Sundays, and four days at up to twelve times the usual."""
    daily = usual * np.resize([0, 1.2, 1, 1, 1, 1.3, 1.5], days)
    daily[black_friday : black_friday + 4] = usual * np.array([12, 6, 4, 8])
    return daily


@dataclass(frozen=True)
class Shop:
    log: pd.DataFrame  # user_id, item_id, at, returned
    window_days: int | None = None

    def tables(self, as_of):
        """As a warehouse would hold them then. Items are listed a week before their first sale."""
        log = self.log
        oldest = as_of - self.window_days * DAY if self.window_days else log["at"].min()
        events = log[(log["at"] >= oldest) & (log["at"] < as_of)]
        last_sale = log[log["at"] < as_of + 7 * DAY].groupby("item_id")["at"].max()
        in_stock = last_sale.to_numpy() >= as_of - 60 * DAY
        return {
            "events": events[["user_id", "item_id", "at"]],
            "items": pd.DataFrame({"item_id": last_sale.index, "available": in_stock}),
            "exclude": events.loc[events.returned, ["user_id", "item_id"]],
            "score_users": events.loc[events["at"] >= as_of - 30 * DAY, ["user_id"]].drop_duplicates(),
        }


def keeping(table, share):
    return lambda tables: tables | {table: tables[table].sample(frac=share, random_state=0)}


def changing(table, change):
    return lambda tables: tables | {table: change(tables[table])}


def rekeying(column):
    def rekeyed(table):
        return table.assign(**{column: "x" + table[column].astype(str)}) if column in table else table

    return lambda tables: {name: rekeyed(table) for name, table in tables.items()}


def copying(times):
    return changing("events", lambda events: pd.concat([events] * times))


def _out_of_stock(items):
    return items.assign(available=items.available & (np.arange(len(items)) % 5 == 0))


def _scrambled(events):
    return events.assign(user_id=np.random.default_rng(0).permutation(events.user_id.to_numpy()))


LOSSES = {
    "exclude emptied": keeping("exclude", 0),
    "score_users 1% loaded": keeping("score_users", 0.01),
    "catalogue 25% loaded": keeping("items", 0.25),
    "80% out of stock": changing("items", _out_of_stock),
    "newest 47% of events gone": changing("events", lambda events: events[events["at"] < events["at"].quantile(0.53)]),
    "30% of events gone": keeping("events", 0.7),
    "user ids re-keyed": rekeying("user_id"),
    "item ids re-keyed": rekeying("item_id"),
    "user ids scrambled": changing("events", _scrambled),
    "times five years back": changing("events", lambda events: events.assign(at=events["at"] - 1826 * DAY)),
    "events doubled": copying(2),
    "events tripled": copying(3),
}


@dataclass
class Pipeline:
    """Reads Parquet files, trains, makes every list, and asks the gate."""

    folder: Path
    accepted: list[Record] = field(default_factory=list)  # newest first

    def branch(self):
        return replace(self, accepted=list(self.accepted))

    def run(self, tables, as_of, force=False):
        """The checks that failed. The run is accepted if there are none, or with `force`."""
        config = self._config(tables)
        as_of = as_of.tz_localize("UTC").to_pydatetime()
        database = config.source()
        read = ingest(database, config.run_store().database, config.sources, Horizon(microseconds(as_of)))
        database.close()
        surveyed = measure_sources(read.data, as_of, read.source_rows, source_definitions(config.sources))
        run_id = self.accepted[0].run_id + 1 if self.accepted else 1
        history = History(Record(run_id, as_of, surveyed.facts), self.accepted)
        checks = input_checks(config.gate, history, surveyed.times)
        if force or all(check.passed for check in checks):
            edition = self._edition(config, read)
            definition = list_definitions(config.sources, config.list_options)
            facts = with_lists(surveyed.facts, edition, edition.lists, definition)
            history = History(Record(run_id, as_of, facts), self.accepted)
            checks += output_checks(config.gate, history, Plan("shop", config.list_options, has_exclusions=True), None)
        failed = [check for check in checks if not check.passed]
        if force or not failed:
            self.accepted = remembered(history, failed)
        return failed

    def _edition(self, config, read):
        choice = dict.fromkeys(ROLES, Pick("svd", config.grids()["svd"][0]))
        recommender = training.train(read.data, choice, config.list_options, Workspace())
        return first_edition(replace(recommender, rules=read.rules))

    def _config(self, tables):
        files = {name: {"table": str(self.folder / f"{name}.parquet")} for name in tables}
        for name, table in tables.items():
            table.to_parquet(files[name]["table"], index=False)
        return Config.parse(
            {
                "name": "shop",
                "database": "duckdb:///:memory:",
                "output_database": f"sqlite:///{self.folder / 'unused.db'}",
                "interactions": files["events"] | {"user": "user_id", "item": "item_id", "time": "at"},
                "items": files["items"] | {"id": "item_id", "available": "available"},
                "rules": {"exclude": files["exclude"], "score_users": files["score_users"]},
                "models": {"svd": {"kind": "pure_svd", "rank": 8}},
            }
        )


def remembered(history, failed):
    """The runs that the next one is judged by, once this one is accepted."""
    now = replace(history.now, forced=frozenset(check.name for check in failed))
    references = history.references()
    return [now, *(run for run in history.earlier if run.run_id in references)]
