"""Putting a run's users in the arms of the config's experiment."""

from dataclasses import replace
from datetime import datetime

import numpy as np
import pyarrow as pa

from ...core.data.parsing.columns import as_text, whole_numbers
from ...core.data.parsing.ids import clean_ids
from ...core.data.parsing.times import microseconds
from ...core.experiments.assignment import Enrolment
from ...core.recommend.recommender import Recommender
from ...core.recommend.scope import Scope
from ...core.settings import Clock
from ...sql.output import experiments
from ...sql.output.runs import RunStore
from ...sql.source.incumbents import read_incumbent
from ...sql.source.reading import Ingested, reading
from ...sql.source.settings import Source
from .config import Config

_COLUMNS = ["user_id", "arm", "shares", "run_id"]


def can_serve_arms(config: Config, model: Recommender) -> bool:
    return config.arm_models().keys() <= model.arm_models.keys()


def enrolled(config: Config, store: RunStore, read: Ingested, as_of: datetime) -> tuple[Ingested, Enrolment | None]:
    """With rules that serve each user by their arm."""
    experiment = config.experiment
    if experiment is None:
        return read, None
    data = read.data
    eligible = Scope(data, read.rules, config.list_options).users
    enrolment = Enrolment.of(experiment, data, eligible, microseconds(as_of), _stored(store, experiment.name, as_of))
    given = {
        name: read_incumbent(config.source(), config.sources.event_clock, name, table, data, as_of)
        for name, table in config.incumbents.items()
        if name in experiment.arms
    }
    return replace(read, rules=enrolment.applied(read.rules, data, given)), enrolment


def _stored(store: RunStore, experiment: str, as_of: datetime) -> pa.Table:
    """Read as a source is, so that ids are spelled as ingest spells them."""
    experiments.require_possible(store.schema)
    columns = [pa.nulls(0)] * len(_COLUMNS)
    if experiments.exist(store.schema):
        select = experiments.assigned(store.schema, experiment)
        query = str(select.compile(store.database.engine, compile_kwargs={"literal_binds": True}))
        with reading(store.database, as_of, Clock()) as reader:
            columns = reader.read("the arms", Source(query=query), _COLUMNS)
    users, arms, shares, runs = columns
    run_ids, places = np.unique(whole_numbers(runs, "run_id", missing=0), return_inverse=True)
    times = store.as_of_times()
    since = np.array([microseconds(times[run_id]) for run_id in run_ids], np.int64)[places]
    texts = {"arm": as_text(arms, "arm"), "shares": as_text(shares, "shares")}
    return pa.table({"user_id": clean_ids(users, "user_id"), "since": since, **texts})
