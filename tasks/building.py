"""The stages from the database to finished lists."""

import hashlib
from dataclasses import replace
from importlib.metadata import version

from ..core.data.dataset import Dataset
from ..core.data.parsing.times import DAY, microseconds
from ..core.evaluation.comparison import ROLES, Comparison, Pick
from ..core.evaluation.splits import WARM
from ..core.publishing.edition import first_edition
from ..core.publishing.refresh import next_edition
from ..core.recommend.recommender import Recommender
from ..core.recommend.scope import Scope, require_list_memory
from ..core.selection import selector, training
from ..core.settings import ListOptions
from .gating import check_sources, is_in_order
from .runtime.job import Job
from .runtime.stage import stage
from .runtime.state_folder import Choice, StateFolder


@stage
def begin(job: Job) -> None:
    job.resources.close()  # a retry starts over
    job.store.open(create=True)
    job.folder = StateFolder.open(job.config.state_path, job.store)
    if job.kind != "backfill":  # whose dates share one lock
        job.say(f"waiting for any other {job.kind} to end")
        job.resources.enter_context(job.store.run_lock(job.kind))
    job.run_id = job.store.begin(job.kind, job.as_of, job.config.key("rules"))
    if job.kind == "run" and not job.force and (live := job.store.live()):
        is_in_order(job, live)  # refuse now, not after training


@stage
def ingest(job: Job) -> str:
    job.ingested = job.read()
    return _took_in(job, job.config.list_options)


@stage
def fold_in(job: Job) -> str:
    """Read the data of now, laid out as the live model knows it."""
    live = job.store.require_live()
    job.base = job.store.head(live.generation)
    job.config.require_meaning(job.base)
    stored, job.edition = job.folder.published(job.store.last_scored(live.generation))
    job.as_of = max(job.as_of, job.base.as_of)  # a late refresh must not take back published events
    job.trained_as_of = job.base.trained_as_of
    job.model_key = job.base.model_key
    return catch_up(job, stored, job.edition.frame)


def catch_up(job: Job, stored: Recommender, frame: Dataset) -> str:
    job.ingested = job.read(like=frame)
    outcome = _took_in(job, stored.options)
    job.recommender = stored.on(job.data, job.ingested.rules)
    return outcome


def _took_in(job: Job, options: ListOptions) -> str:
    data, facts = job.data, job.details["facts"]
    facts["events"] = data.event_count
    rules = job.ingested.rules
    notes = [*job.details["notes"], *data.notes]
    if job.kind != "evaluate":
        id_types = {role: id_type.sql for role, id_type in job.ingested.id_types.items()}
        job.store.schema.require_id_types(job.store.state(), id_types)
        require_list_memory(data, rules, options)
        notes += Scope(data, rules, options).notes()
    job.details["notes"] = list(dict.fromkeys(notes))
    job.store.update(job.run_id, stage_seconds=job.seconds)  # which tells `status` that the reading is over
    if job.kind in ("run", "refresh"):
        check_sources(job)
    return f"{facts['events']:,} events, {int(data.users.listed.sum()):,} users, {int(data.items.listed.sum()):,} items"


@stage
def similarity(job: Job) -> str | None:
    for grid in job.grids.values():
        for candidate in grid:
            candidate.model.prepare(job.data, job.workspace)
    return "; ".join(found.describe() for found in job.workspace.similarities() if found.describe()) or None


@stage
def cholesky(job: Job) -> str | None:
    """The symbolic analyses. Each fit then needs only the numeric factorization for its alpha."""
    analyses = [found.analysis for found in job.workspace.similarities() if found.analysis]
    job.details["cholesky"] = [
        {"entries": found.entries, "symbolic_analysis_reused": found.reused} for found in analyses
    ]
    return (
        "; ".join(f"{a.entries:,} entries, symbolic analysis {'reused' if a.reused else 'computed'}" for a in analyses)
        or None
    )


@stage
def evaluate(job: Job) -> str | None:
    candidates = [Pick(name, candidate) for name, grid in job.grids.items() for candidate in grid]
    if len(candidates) == 1 and not job.retune and job.kind != "evaluate":
        job.comparison, outcome = Comparison(dict.fromkeys(ROLES, candidates[0])), None
    else:
        outcome = _choose(job)
    job.details["notes"] += job.comparison.notes
    job.details["compared"] = job.comparison.settings or {}
    if (lift := job.comparison.lift_over_all_time) and lift.ci_low is not None:
        job.details["facts"]["lift"] = {"value": lift.value, "low": lift.ci_low, "high": lift.ci_high}
    job.store.record_metrics(job.run_id, map(vars, job.comparison.measurements))
    return outcome


def _choose(job: Job) -> str:
    config, now = job.config, microseconds(job.as_of)
    chooser = selector.ModelSelector(
        job.data, job.grids, config.evaluation, config.list_options, job.workspace, job.say, job.ingested.rules
    )
    if job.kind != "run":  # a backfill must not inherit what was chosen on later data
        job.comparison = chooser.search(ablate_all=job.kind == "evaluate")
        return f"chose {job.comparison.choice[WARM].name}"
    key = _key(job, config.key())
    if finished := job.folder.load("comparisons", key):
        job.comparison, job.new_choice, outcome = finished.comparison, finished, "reused from an unfinished run"
    elif not (outcome := _reuse_choice(job, chooser)):
        job.comparison, outcome = chooser.search(), "searched"
        job.new_choice = Choice(job.comparison, config.key(), now)
        job.folder.save("comparisons", key, job.new_choice)
    job.details["selection"] = outcome
    return f"chose {job.comparison.choice[WARM].name} ({outcome})"


def _reuse_choice(job: Job, chooser: selector.ModelSelector) -> str:
    last: Choice | None = None if job.retune else job.folder.load("choices", "last")
    life = job.config.evaluation.search_every_days * DAY
    if last is None or last.config_key != job.config.key() or not 0 <= microseconds(job.as_of) - last.as_of < life:
        return ""
    if (checked := chooser.recheck(last.comparison)) is None:
        job.details["notes"].append("The last choice no longer holds up on this data, so the search ran again.")
        return ""
    job.comparison = checked
    return "kept from the last search"


def _key(job: Job, *parts: str) -> str:
    """Names a stage's result by all that it depends on."""
    data_key = job.workspace.once(job.data, "key", lambda: training.data_key(job.data))
    return hashlib.sha256(" ".join([version("recmill"), data_key, *parts]).encode()).hexdigest()[:32]


@stage
def train(job: Job) -> str:
    choice, is_run, stored = job.comparison.choice, job.kind == "run", None
    if is_run:
        job.model_key = _key(job, job.config.key(), *(pick.candidate.key for pick in choice.values()))
        stored = job.folder.load("models", job.model_key)
    if stored:
        job.stored_model = stored
        recommender = stored.on(job.data, job.ingested.rules)
    else:
        warm_start = is_run and any(
            getattr(m, "warm_start", False) for pick in choice.values() for m in pick.candidate.models
        )
        previous = job.folder.load("models", live.model_key) if warm_start and (live := job.store.live()) else None
        recommender = training.train(job.data, choice, job.config.list_options, job.workspace, previous)
        if is_run:
            job.stored_model = training.without_events(recommender)
            job.folder.save("models", job.model_key, job.stored_model)
    job.recommender = replace(recommender, rules=job.ingested.rules)
    return choice[WARM].candidate.describe() + (", reused because nothing has changed" if stored else "")


@stage
def score(job: Job) -> str:
    job.edition = first_edition(job.recommender, recommendations_only=job.kind == "backfill")
    return f"{len(job.edition.lists['recommendations'].rows):,} users"


@stage
def rescore(job: Job) -> str:
    job.edition, job.changes = next_edition(job.recommender, job.edition)
    return f"{len(job.changes['recommendations'].lists.rows):,} users' lists changed"
