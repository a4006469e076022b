"""From a model to lists."""

import numpy as np

from ..core.data.parsing.times import microseconds
from ..core.publishing.edition import Edition, first_edition
from ..core.publishing.list_memory import has_memory, with_memory
from ..core.publishing.refresh import Change, next_edition, whole_edition
from ..core.recommend.list_kinds import POPULAR, RECOMMENDATIONS, SHARED
from ..core.recommend.recommender import Recommender
from ..sql.output.records import PUBLISHED, KeptRun
from .runtime.context import RunContext
from .runtime.stage import stage
from .runtime.state_names import edition_key
from .runtime.values import Base, ScoredLists, Source, TrainedModel

_NO_MEMORY = (
    "The live run's lists are not in the state folder, so lists with `every_days` or `no_repeat_days` start anew."
)


@stage("score")
def score(run: RunContext, source: Source, model: TrainedModel) -> ScoredLists:
    recommender = model.over(source)
    if has_memory(recommender):
        live = run.store.live()
        recommender = _remembering(run, source, recommender, live and _last_edition(run, live), is_training=True)
    edition = first_edition(recommender)
    return _as_new_generation(run, source, model, recommender, edition, list(edition.lists))


@stage("score")
def score_past(run: RunContext, source: Source, model: TrainedModel) -> ScoredLists:
    """Only the lists that have a history view, and their fallback. Each date stands alone, so none is held."""
    recommender = model.over(source)
    edition = first_edition(recommender, with_history_only=True)
    return _as_new_generation(
        run, source, model, recommender, edition, [RECOMMENDATIONS.name, POPULAR.name, *edition.named]
    )


def _as_new_generation(
    run: RunContext, source: Source, model: TrainedModel, recommender: Recommender, edition: Edition, names: list[str]
) -> ScoredLists:
    nobody = np.empty(0, int)  # it has no lists to retire
    changes = {name: Change(nobody, edition.lists[name]) for name in names}
    run.journal.outcome = f"{len(edition.lists[RECOMMENDATIONS.name].rows):,} users"
    return ScoredLists(source, recommender, edition, changes, model.selection.comparison)


@stage("rescore")
def rescore(run: RunContext, source: Source, base: Base) -> ScoredLists:
    recommender = base.model.on(source.data, source.rules)
    for name in source.rules.lists.keys() - recommender.rules.lists.keys():
        run.journal.add_notes([f"lists.{name} needs a model of its own, and is empty until the next `recmill run`."])
    if has_memory(recommender):
        recommender = _remembering(run, source, recommender, base.edition, is_training=False)
    edition, changes = next_edition(recommender, base.edition)
    run.journal.outcome = f"{len(changes[RECOMMENDATIONS.name].lists.rows):,} users' lists changed"
    if base.head.kind == "rollback":  # it changed the stored lists, and no edition knows how
        ended = [(layout, None) for layout in SHARED.values()]
        return ScoredLists(source, recommender, edition, whole_edition(edition), ended=ended)
    before = base.edition
    ended = [
        (before.layout(name), name)
        for name in before.named
        if name not in edition.named or edition.layout(name) != before.layout(name)
    ]
    return ScoredLists(source, recommender, edition, changes, ended=ended)


def _remembering(
    run: RunContext, source: Source, recommender: Recommender, live: Edition | None, is_training: bool
) -> Recommender:
    """After a rollback, a later training than the live one has been shown too."""
    store = run.store
    latest = live
    for training in store.kept(1, kind="run", status=PUBLISHED):
        if training.generation != store.state().live_generation:
            latest = _last_edition(run, training) or live
    return with_memory(recommender, live, latest, microseconds(source.as_of), is_training)


def _last_edition(run: RunContext, of: KeptRun) -> Edition | None:
    edition = run.folder.load("editions", edition_key(run.store.last_scored(of.generation)))
    if edition is None:
        run.journal.add_notes([_NO_MEMORY])
    return edition
