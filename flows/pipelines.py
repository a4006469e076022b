"""The flows. `config` is the path of a recmill.toml; Prefect stores parameters, so none holds a URL."""

from datetime import datetime
from functools import partial
from pathlib import Path

from prefect import flow

from ..tasks.cleanup import expire_editions, expire_repeated_backfills, expire_trainings, finish_evaluation, finish_run
from ..tasks.export import export_lists
from ..tasks.gate import gate_lists, gate_order, gate_past_source, gate_source
from ..tasks.ingest import fold_in, ingest, ingest_again, load_live_model
from ..tasks.measure import measure_experiment, score_backfill, score_past_lists
from ..tasks.publish import publish_backfill, publish_refresh, publish_training
from ..tasks.runtime import dates
from ..tasks.runtime.config import Config
from ..tasks.runtime.summaries import Summary
from ..tasks.runtime.values import Overtaken
from ..tasks.score import rescore, score, score_past
from ..tasks.select import compare_models, select_models, select_models_afresh
from ..tasks.similarity import build_similarities, factor_similarities
from ..tasks.start import start_run
from ..tasks.train import train, train_and_save
from .backfilling import Backfilled, each_date
from .naming import flow_run_name, requested_as_of


@flow(name="recmill-run", flow_run_name=flow_run_name("training"), persist_result=False)
def run(
    config: str | Path = "recmill.toml", as_of: str | datetime | None = None, force: bool = False, retune: bool = False
) -> Summary:
    """Choose and train the models, and publish every list."""
    settings = Config.load(config)
    with start_run(settings, "run", requested_as_of(as_of, settings), force) as context:
        gate_order(context)
        source = gate_source(context, ingest(context))
        roots = factor_similarities(context, build_similarities(context, source))
        selection = select_models(context, source, roots, retune)
        model = train_and_save(context, source, roots, selection)
        lists = gate_lists(context, score(context, source, model))
        outcome = publish_training(context, model, lists)
        while isinstance(outcome, Overtaken):
            with context.store.publish_lock():  # so that refreshes cannot overtake it for ever
                source = gate_source(context, ingest_again(context, model, outcome))
                lists = gate_lists(context, score(context, source, model))
                outcome = publish_training(context, model, lists)
        if settings.export:
            export_lists(context, after=outcome)
        score_past_lists(context, source, after=outcome)
        if settings.experiment:
            measure_experiment(context, source, after=outcome)
        expire_trainings(context, after=outcome)
        return finish_run(context, outcome)


@flow(name="recmill-refresh", flow_run_name=flow_run_name("refresh"), persist_result=False)
def refresh(
    config: str | Path = "recmill.toml", as_of: str | datetime | None = None, force: bool = False, full: bool = False
) -> Summary:
    """Fold what has changed into the live model, and publish the lists that it reaches."""
    settings = Config.load(config)
    with start_run(settings, "refresh", requested_as_of(as_of, settings), force) as context:
        base = load_live_model(context)
        source = gate_source(context, fold_in(context, base, full))
        lists = gate_lists(context, rescore(context, source, base))
        outcome = publish_refresh(context, base, lists)
        if settings.export:
            export_lists(context, after=outcome)
        if settings.experiment:
            measure_experiment(context, source, after=outcome)
        expire_editions(context, after=outcome)
        return finish_run(context, outcome)


@flow(name="recmill-evaluate", flow_run_name=flow_run_name("evaluation"), persist_result=False)
def compare(
    config: str | Path = "recmill.toml", as_of: str | datetime | None = None, protocol: str | None = None
) -> Summary:
    """Compare the models, and publish only their metrics."""
    settings = Config.load(config).with_protocol(protocol)
    with start_run(settings, "evaluate", requested_as_of(as_of, settings)) as context:
        source = ingest(context)
        roots = factor_similarities(context, build_similarities(context, source))
        return finish_evaluation(context, compare_models(context, source, roots))


@flow(name="recmill-backfill", flow_run_name=flow_run_name("backfill"), persist_result=False)
def backfill(
    start: str, end: str, every: str = "7d", config: str | Path = "recmill.toml", redo: bool = False
) -> list[Summary]:
    """Make the lists of past dates, each from its own past."""
    settings = Config.load(config)
    return each_date(
        settings, dates.backfill_dates(start, end, every, settings), redo, partial(backfill_date, every=every)
    )


@flow(name="recmill-backfill-date", flow_run_name=flow_run_name("backfill"), persist_result=False)
def backfill_date(config: str, as_of: datetime, place: int, side_by_side: int, every: str = "7d") -> Backfilled:
    """One date. Of so many that run side by side, it is at this `place`, and takes its share of the workers."""
    with start_run(Config.load(config), "backfill", as_of, share=slice(place, None, side_by_side)) as context:
        source = gate_past_source(context, ingest(context, dated_only=True))
        roots = factor_similarities(context, build_similarities(context, source))
        model = train(context, source, roots, select_models_afresh(context, source, roots))
        lists = gate_lists(context, score_past(context, source, model))
        outcome = publish_backfill(context, model, lists)
        while isinstance(outcome, Overtaken):
            source = gate_past_source(context, ingest_again(context, model, outcome, dated_only=True))
            lists = gate_lists(context, score_past(context, source, model))
            outcome = publish_backfill(context, model, lists)
        score_backfill(context, as_of + dates.step(every), after=outcome)
        expire_repeated_backfills(context, after=outcome)
        return Backfilled(finish_run(context, outcome), source.data.event_count, context.intake.executor.available)


FLOWS = {"run": run, "refresh": refresh, "evaluate": compare, "backfill": backfill}
