"""The flows. `config` is the path of a recmill.toml; Prefect stores parameters, so none holds a URL."""

from datetime import UTC, datetime

from prefect import flow
from prefect.runtime import deployment, flow_run

from ..tasks.aftermath import conclude, hindsight, tidy
from ..tasks.building import begin, cholesky, evaluate, fold_in, ingest, rescore, score, similarity, train
from ..tasks.publishing import gate, publish
from ..tasks.runtime import dates
from ..tasks.runtime.backfilling import each_date
from ..tasks.runtime.config import Config
from ..tasks.runtime.job import Job, running
from ..tasks.runtime.summaries import Summary


def _as_of(text: str | None, config: str) -> datetime:
    """A scheduled run's is its slot."""
    if text is None and deployment.id:
        return dates.await_slot(datetime.fromtimestamp(flow_run.scheduled_start_time.timestamp(), UTC))
    return dates.as_of(text, Config.load(config))


@flow(name="recmill-run", persist_result=False)
def run(config: str = "recmill.toml", as_of: str | None = None, force: bool = False, retune: bool = False) -> Summary:
    with running(config, "run", _as_of(as_of, config), force, retune) as job:
        for stage in (
            begin,
            ingest,
            similarity,
            cholesky,
            evaluate,
            train,
            score,
            gate,
            publish,
            hindsight,
            tidy,
            conclude,
        ):
            stage(job)
    return job.summary


@flow(name="recmill-refresh", persist_result=False)
def refresh(config: str = "recmill.toml", as_of: str | None = None, force: bool = False) -> Summary:
    with running(config, "refresh", _as_of(as_of, config), force) as job:
        for stage in (begin, fold_in, rescore, gate, publish, tidy, conclude):
            stage(job)
    return job.summary


@flow(name="recmill-evaluate", persist_result=False)
def compare(config: str = "recmill.toml", as_of: str | None = None, protocol: str | None = None) -> Summary:
    with running(config, "evaluate", _as_of(as_of, config)) as job:
        job.config = job.config.with_protocol(protocol)
        for stage in (begin, ingest, similarity, cholesky, evaluate, conclude):
            stage(job)
    return job.summary


@flow(name="recmill-backfill", persist_result=False)
def backfill(
    start: str, end: str, every: str = "7d", config: str = "recmill.toml", redo: bool = False
) -> list[Summary]:
    def one(date: datetime, share: slice) -> Job:
        with running(config, "backfill", date, share=share) as job:
            for stage in (begin, ingest, similarity, cholesky, evaluate, train, score, gate, publish, tidy, conclude):
                stage(job)
        return job

    settings = Config.load(config)
    return each_date(settings, dates.backfill_dates(start, end, every, settings), redo, one)


FLOWS = {"run": run, "refresh": refresh, "evaluate": compare, "backfill": backfill}
