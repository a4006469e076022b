"""`recmill status`: what is live, and everything that an operator should look into."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from ...sql.output import ddl
from ...sql.output.runs import DIED, FAILED, HELD, INTERRUPTED, PUBLISHED, REFUSED, RUNNING, Ledger, Run
from ..runtime.config import Config
from ..runtime.summaries import Summary, run_summary

# A run hangs once it has taken this many times as long as any recent one of its kind, and at least these floors.
_HANG_FACTOR, _RECENT_RUNS = 5, 10
_READING_FLOOR, _RUNNING_FLOOR = timedelta(minutes=1), timedelta(hours=1)
_FIRST_RUN_LIMIT = timedelta(hours=6)


def status(config: Config, limit: int = 10) -> Summary:
    """`problems` is empty if all is well."""
    ledger = config.ledger()
    with ledger.guarded():
        if not ledger.open(create=False):
            return {
                "name": config.name,
                "live": None,
                "pinned": False,
                "runs": [],
                "problems": ["Nothing has run yet."],
            }
        live, now = ledger.live(), datetime.now(UTC)
        problems = [*_failures(ledger), *_hanging_runs(ledger, now)]
        if live is None:
            problems.append("Nothing is published yet.")
        else:
            problems += [*_staleness(config, ledger, live, now), *_unreadable_views(ledger)]

        def described(run: Run) -> Summary:
            return _summary(ledger, run) | {"is_live": live is not None and run.run_id == live.run_id}

        return {
            "name": config.name,
            "live": live and described(live),
            "pinned": bool(ledger.state().pinned),
            "runs": [described(run) for run in ledger.runs(limit)],
            "problems": problems,
        }


def _summary(ledger: Ledger, run: Run) -> Summary:
    summary = run_summary(ledger, run, metrics=False)
    # It is read again, since it may have ended well just before its lock was found free.
    if run.status == RUNNING and not ledger.is_running(run.kind) and ledger.run(run_id=run.run_id, status=RUNNING):
        summary |= {"status": INTERRUPTED, "error": DIED}
    return summary


def _failures(ledger: Ledger) -> Iterator[str]:
    """Of the last training, and of a refresh after it."""
    training_id = 0
    for kind in ("run", "refresh"):
        summaries = [_summary(ledger, run) for run in ledger.runs(2, kind=kind)]
        last = next((summary for summary in summaries if summary["status"] != RUNNING), None)
        if last is None or last["run_id"] < training_id:
            continue
        training_id = last["run_id"]
        if last["status"] in (FAILED, REFUSED, INTERRUPTED):
            yield f"The last {kind} ({last['run_id']}) is marked {last['status']}: {last['error']}"


def _hanging_runs(ledger: Ledger, now: datetime) -> Iterator[str]:
    for run in ledger.runs(status=RUNNING):
        if not ledger.is_running(run.kind):
            continue
        recent = [past for past in ledger.runs(_RECENT_RUNS, kind=run.kind) if past.storage or past.model]
        recent = recent or ledger.runs(_RECENT_RUNS, kind="run", status=PUBLISHED)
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


def _staleness(config: Config, ledger: Ledger, live: Run, now: datetime) -> Iterator[str]:
    schedule = config.schedule
    # A rollback is as old as the lists that it restored.
    scored = ledger.last_scored(live.generation) if live.kind == "rollback" else live
    hours = (now - scored.finished_at) / timedelta(hours=1)
    if hours > schedule.stale_after_hours:
        yield f"The live run is stale: {hours:,.1f} hours old, and the limit is {schedule.stale_after_hours:g}."
    (training,) = ledger.runs(run_id=live.generation)
    days = (now - training.finished_at) / timedelta(days=1)
    if days > schedule.stale_training_days:
        yield f"The live training is stale: {days:,.1f} days old, and the limit is {schedule.stale_training_days:g}."
    elif schedule.run:
        trainings = [*ledger.runs(1, kind="run", status=PUBLISHED), *ledger.runs(1, kind="run", status=HELD)]
        newest = max(run.finished_at for run in trainings)
        if _slots_missed(schedule.run, newest.astimezone(ZoneInfo(config.schedule_zone)), now) >= 2:
            yield f"No training has finished since {newest:%Y-%m-%d %H:%M} UTC, though two or more were scheduled."


def _slots_missed(cron: str, since: datetime, now: datetime) -> int:
    """Up to two. The latest slot's run may still be under way, so one alone is no fault."""
    try:
        return sum(slot < now for slot in islice(CronSim(cron, since), 2))
    except CronSimError:  # `serve` says what is wrong with it
        return 0


def _unreadable_views(ledger: Ledger) -> Iterator[str]:
    for view in ledger.schema.views():
        if problem := ddl.unreadable(ledger.schema, view):
            yield f"{problem} The next run or refresh restores the views."
            return
