"""From a model to lists."""

import numpy as np

from ..core.publishing.edition import first_edition
from ..core.publishing.refresh import Change, next_edition, whole_edition
from ..core.recommend.list_kinds import RECOMMENDATIONS
from .runtime.context import RunContext
from .runtime.stage import stage
from .runtime.values import Base, ScoredLists, Source, TrainedModel


@stage("score")
def score(run: RunContext, source: Source, model: TrainedModel, recommendations_only: bool = False) -> ScoredLists:
    recommender = model.over(source)
    edition = first_edition(recommender, recommendations_only)
    names = [RECOMMENDATIONS.name] if recommendations_only else edition.lists
    nobody = np.empty(0, int)  # a new generation has no lists to retire
    changes = {name: Change(nobody, edition.lists[name]) for name in names}
    run.journal.outcome = f"{len(edition.lists[RECOMMENDATIONS.name].rows):,} users"
    return ScoredLists(source, recommender, edition, changes, model.selection.comparison)


@stage("rescore")
def rescore(run: RunContext, source: Source, base: Base) -> ScoredLists:
    recommender = base.model.on(source.data, source.rules)
    edition, changes = next_edition(recommender, base.edition)
    run.journal.outcome = f"{len(changes[RECOMMENDATIONS.name].lists.rows):,} users' lists changed"
    if base.head.kind == "rollback":  # it changed the stored lists, and no edition knows how
        changes = whole_edition(edition)
    return ScoredLists(source, recommender, edition, changes)
