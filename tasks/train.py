"""Fitting the chosen models on all the data."""

from dataclasses import replace

from ..core.data.splits import WARM
from ..core.models.shelves.list_models import ListModels
from ..core.recommend.recommender import Recommender
from ..core.selection import training
from .runtime.context import RunContext
from .runtime.keys import result_key
from .runtime.stage import stage
from .runtime.values import Roots, Selection, Source, TrainedModel


@stage("train")
def train_and_save(run: RunContext, source: Source, roots: Roots, selection: Selection) -> TrainedModel:
    """A model that is already in the state folder, for the same data and settings, is not trained again."""
    choice = selection.comparison.choice
    candidate_keys = [pick.candidate.key for pick in choice.values()]
    key = result_key(source.data, roots.workspace, run.config.key(), *candidate_keys, *_list_kinds(run, source))
    if saved := run.folder.load("models", key):
        run.journal.outcome = f"{choice[WARM].candidate.describe()}, reused because nothing has changed"
        return TrainedModel(saved.on(source.data, source.rules), selection, key)
    recommender = _fit(run, source, roots, selection, _warm_start(run, selection))
    run.folder.save("models", key, training.without_events(recommender))
    return TrainedModel(recommender, selection, key)


@stage("train")
def train(run: RunContext, source: Source, roots: Roots, selection: Selection) -> TrainedModel:
    """From the source alone, and not kept."""
    return TrainedModel(_fit(run, source, roots, selection), selection)


def _warm_start(run: RunContext, selection: Selection) -> Recommender | None:
    """The live model, if any of the chosen ones would start from it."""
    models = [pick.candidate.model for pick in selection.comparison.choice.values()]
    if not any(model.starts_warm for model in models):
        return None
    live = run.store.live()
    return live and run.folder.load("models", live.model_key)


def _fit(
    run: RunContext, source: Source, roots: Roots, selection: Selection, previous: Recommender | None = None
) -> Recommender:
    choice = selection.comparison.choice
    recommender = training.train(source.data, choice, source.options, roots.workspace, previous)
    run.journal.outcome = choice[WARM].candidate.describe()
    list_models = ListModels.fit(recommender.warm, _list_kinds(run, source), is_automatic=not run.grids)
    arms = run.config.arm_models() if source.enrolment else {}
    arm_models = {name: candidate.model.fit(source.data, roots.workspace) for name, candidate in arms.items()}
    return replace(recommender, list_models=list_models, arm_models=arm_models)


def _list_kinds(run: RunContext, source: Source) -> list[str]:
    """Those of the lists that may need a model of their own."""
    kinds = {settings.kind for settings in run.config.named_lists.values()}
    if source.options.similar_items != 0:
        kinds.add("similar")
    return sorted(kinds & {"similar", "bought_together", "buy_again"})
