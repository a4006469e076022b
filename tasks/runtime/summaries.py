"""A run as plain data, for the terminal, JSON, Prefect and the report."""

from datetime import datetime
from typing import Any, NotRequired, TypedDict

from ...sql.output.records import Kind, Run, Status
from ...sql.output.runs import RunStore
from ...sql.output.schema import KEPT


class Metric(TypedDict):
    model: str
    protocol: str
    cohort: str
    metric: str
    k: int | None
    value: float
    ci_low: float | None
    ci_high: float | None


class Summary(TypedDict):
    """A row of the runs view, with times in ISO form. It is what a flow returns, and what `--json` prints."""

    run_id: int
    kind: Kind
    as_of: str
    status: Status
    model: str | None
    started_at: str
    finished_at: str | None
    error: str | None
    trained_as_of: str | None
    events: int | None
    users: int | None
    items: int | None
    recommendations: int | None
    rows_written: int | None
    dropped: dict[str, int] | None
    stage_seconds: dict[str, float] | None
    settings: dict[str, Any] | None
    details: dict[str, Any]  # see records.Details
    name: str
    lists_kept: bool
    metrics: list[Metric]
    is_live: NotRequired[bool]  # in `status`


def summary_of(store: RunStore, run_id: int) -> Summary:
    (run,) = store.runs(run_id=run_id)
    return run_summary(store, run)


def run_summary(store: RunStore, run: Run, metrics: bool = True) -> Summary:
    rows = store.metrics(run.run_id) if metrics else []
    return Summary(
        run_id=run.run_id,
        kind=run.kind,
        as_of=run.as_of.isoformat(),
        status=run.status,
        model=run.model,
        started_at=run.started_at.isoformat(),
        finished_at=_iso(run.finished_at),
        error=run.error,
        trained_as_of=_iso(run.trained_as_of),
        events=run.events,
        users=run.users,
        items=run.items,
        recommendations=run.recommendations,
        rows_written=run.rows_written,
        dropped=run.dropped,
        stage_seconds=run.stage_seconds,
        settings=run.settings,
        details=run.details.stored(),
        name=store.schema.name,
        lists_kept=run.storage == KEPT,
        metrics=[Metric(**row) for row in rows],
    )


def _iso(time: datetime | None) -> str | None:
    return time.isoformat() if time else None
