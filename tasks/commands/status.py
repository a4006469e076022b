"""`recmill status`: what is live, and everything that an operator should look into."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any, TypedDict
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from ...core.evaluation.live_quality import quality_warning
from ...core.folders import Disk
from ...sql.output import ddl, exports
from ...sql.output.records import FAILED, INTERRUPTED, PUBLISHED, REFUSED, RUNNING, KeptRun, Run
from ...sql.output.runs import DIED, RunStore
from ..runtime.config import Config
from ..runtime.summaries import Summary, run_summary
from .experiment import Standing, standings

# A run hangs once it has taken this many times as long as any recent one of its kind, and at least these floors.
_HANG_FACTOR, _RECENT_RUNS = 5, 10
_READING_FLOOR = timedelta(minutes=1)
_RUNNING_FLOOR = timedelta(hours=1)
_FIRST_RUN_LIMIT = timedelta(hours=6)


class Health(TypedDict):
    name: str
    ok: bool
    live: Summary | None
    live_age_hours: float | None  # since it was published
    training_age_hours: float | None  # since the events that its model saw
    live_lift: dict[str, Any] | None  # the latest row of that metric: how lists did beside best sellers
    experiments: list[Standing]
    pinned: bool
    runs: list[Summary]  # the latest first
    problems: list[str]  # empty if all is well


def status(config: Config, limit: int = 10) -> Health:
    store = config.run_store()
    with store.translate_errors():
        if not store.open(create=False):
            return {
                "name": config.name,
                "ok": False,
                "live": None,
                "live_age_hours": None,
                "training_age_hours": None,
                "live_lift": None,
                "experiments": [],
                "pinned": False,
                "runs": [],
                "problems": ["Nothing has run yet."],
            }
        live = store.live()
        now = datetime.now(UTC)
        problems = [*_failures(store), *_hanging_runs(store, now)]
        if live is None:
            problems.append("Nothing is published yet.")
        else:
            problems += [*_staleness(config, store, live, now), *_unreadable_views(store, live)]
            problems += _export_problems(config, store, live) if config.export else []
        lifts = store.live_lifts()
        if warning := quality_warning(lifts):
            problems.append(warning)

        def described(run: Run) -> Summary:
            summary = _summary(store, run)
            summary["is_live"] = live is not None and run.run_id == live.run_id
            return summary

        return {
            "name": config.name,
            "ok": not problems,
            "live": described(live) if live else None,
            "live_age_hours": (now - live.finished_at) / timedelta(hours=1) if live else None,
            "training_age_hours": (now - live.trained_as_of) / timedelta(hours=1) if live else None,
            "live_lift": {key: lifts[0][key] for key in ("run_id", "value", "ci_low", "ci_high")} if lifts else None,
            "experiments": standings(store),
            "pinned": bool(store.state().pinned),
            "runs": [described(run) for run in store.runs(limit)],
            "problems": problems,
        }


def _summary(store: RunStore, run: Run) -> Summary:
    summary = run_summary(store, run, metrics=False)
    # It is read again, since it may have ended well just before its lock was found free.
    if run.status == RUNNING and not store.is_running(run.kind) and store.run(run_id=run.run_id, status=RUNNING):
        summary["status"] = INTERRUPTED
        summary["error"] = DIED
    return summary


def _failures(store: RunStore) -> Iterator[str]:
    """Of the last training, and of a refresh after it."""
    training_id = 0
    for kind in ("run", "refresh"):
        summaries = [_summary(store, run) for run in store.runs(2, kind=kind)]
        last = next((summary for summary in summaries if summary["status"] != RUNNING), None)
        if last is None or last["run_id"] < training_id:
            continue
        training_id = last["run_id"]
        if last["status"] in (FAILED, REFUSED, INTERRUPTED):
            yield f"The last {kind} ({last['run_id']}) is marked {last['status']}: {last['error']}"


def _hanging_runs(store: RunStore, now: datetime) -> Iterator[str]:
    for run in store.runs(status=RUNNING):
        if not store.is_running(run.kind):
            continue
        recent = [past for past in store.runs(_RECENT_RUNS, kind=run.kind) if past.storage or past.model]
        recent = recent or store.runs(_RECENT_RUNS, kind="run", status=PUBLISHED)
        stages = [past.stage_seconds for past in recent if past.stage_seconds]
        is_reading = run.stage_seconds is None
        if not stages:
            limit = _FIRST_RUN_LIMIT
        elif is_reading:
            longest = max(seconds.get("ingest", 0) + seconds.get("fold_in", 0) for seconds in stages)
            limit = max(_READING_FLOOR, timedelta(seconds=_HANG_FACTOR * longest))
        else:
            longest = max(sum(seconds.values()) for seconds in stages)
            limit = max(_RUNNING_FLOOR, timedelta(seconds=_HANG_FACTOR * longest))
        if (taken := now - run.started_at) > limit:
            doing = "reading its sources, which may be locked," if is_reading else "running"
            minutes = taken / timedelta(minutes=1)
            yield f"The {run.kind} {run.run_id} has been {doing} for {minutes:,.1f} minutes, far longer than usual."


def _staleness(config: Config, store: RunStore, live: KeptRun, now: datetime) -> Iterator[str]:
    schedule = config.schedule
    # A rollback is as old as the lists that it restored.
    scored = store.last_scored(live.generation) if live.kind == "rollback" else live
    hours = (now - scored.finished_at) / timedelta(hours=1)
    if hours > schedule.stale_after_hours:
        yield f"The live run is stale: {hours:,.1f} hours old, and the limit is {schedule.stale_after_hours:g}."
    (training,) = store.kept(run_id=live.generation)
    days = (now - training.finished_at) / timedelta(days=1)
    if days > schedule.stale_training_days:
        yield f"The live training is stale: {days:,.1f} days old, and the limit is {schedule.stale_training_days:g}."
    elif schedule.run:
        trainings = store.kept(kind="run")
        newest = max(run.finished_at for run in trainings)
        if _slots_missed(schedule.run, newest.astimezone(ZoneInfo(config.schedule_zone)), now) >= 2:
            yield f"No training has finished since {newest:%Y-%m-%d %H:%M} UTC, though two or more were scheduled."


def _export_problems(config: Config, store: RunStore, live: KeptRun) -> Iterator[str]:
    folder = config.export_folder
    records = exports.recorded(store)
    if here := [record for record in records if record.location == folder.location]:
        records = here
    elif not isinstance(folder, Disk):  # a folder on a disk has another location on each host
        records = []
    if any(record.run_id == live.run_id and not record.error for record in records):
        return
    remedy = "`recmill export` tries again, and so does the next run or refresh."
    if error := next((record.error for record in records if record.error), None):
        yield f"The export to {folder} failed: {error} {remedy}"
    elif not store.is_running(live.kind) and not store.is_running("export"):
        yield f"The export to {folder} does not hold the live run. {remedy}"


def _slots_missed(cron: str, since: datetime, now: datetime) -> int:
    """Up to two. The latest slot's run may still be under way, so one alone is no fault."""
    try:
        return sum(slot < now for slot in islice(CronSim(cron, since), 2))
    except CronSimError:  # `serve` says what is wrong with it
        return 0


def _unreadable_views(store: RunStore, live: KeptRun) -> Iterator[str]:
    # After a rollback, the live run may have a list that was removed since, and whose view was rightly dropped.
    latest = next((run for run in store.kept() if run.kind in ("run", "refresh")), live)
    list_views = (f"{store.schema.name}_{name}" for name in latest.details.facts.views)
    for view in sorted({*store.schema.views(), *list_views}):
        if problem := ddl.unreadable(store.schema, view):
            yield f"{problem} The next run or refresh restores the views."
            return
