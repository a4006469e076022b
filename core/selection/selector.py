"""Choosing the models for a run: by a search, or by checking that the last choice still holds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ..data.dataset import Dataset
from ..data.partitioned import PartitionedDataset
from ..errors import InputError
from ..evaluation.candidates import Candidate
from ..evaluation.comparison import Comparison, compare, report
from ..evaluation.splits import WARM
from ..evaluation.trials import Progress, Trials
from ..models.cmf import CMF
from ..models.offsets import Offsets
from ..models.workspace import Workspace
from ..recommend.rules import Rules
from ..settings import Evaluation, ListOptions
from . import automatic

_QUALITY_DROP = 0.8  # of the lift over all-time best sellers at the last search
RULES_NOTE = "Models were tested without [rules], so the published lists may score otherwise."
_CLUSTER_EVENTS = 10_000_000  # each worker holds the splits that it is tried on
_RATING_GRIDS = {
    "cmf": [Candidate(CMF(rank=48, regularization=p, bias_regularization=5.0)) for p in (5.0, 15.0, 40.0)],
    "offsets": [
        Candidate(Offsets(rank=48, regularization=p, bias_regularization=5.0, map_regularization=4 * p))
        for p in (5.0, 15.0, 40.0)
    ],
}


@dataclass(frozen=True)
class ModelSelector:
    data: Dataset
    grids: Mapping[str, Sequence[Candidate]]  # empty: recmill's own candidates
    plan: Evaluation
    options: ListOptions
    workspace: Workspace
    progress: Progress = lambda _: None
    rules: Rules = field(default_factory=Rules)  # only to say that they are not applied

    @property
    def _grids(self) -> Mapping[str, Sequence[Candidate]]:
        return self.grids or (_RATING_GRIDS if self.plan.protocol == "ratings" else {})

    def search(self, ablate_all: bool = False) -> Comparison:
        if self._grids:
            return self._labelled(compare(self._trials(), self._grids, ablate_all))
        return self._labelled(automatic.choose(self.data, self.plan, self.options, self.workspace, self.progress))

    def _labelled(self, comparison: Comparison) -> Comparison:
        if self.rules.are_given and comparison.measurements:
            return replace(comparison, notes=(*comparison.notes, RULES_NOTE))
        return comparison

    def recheck(self, last: Comparison) -> Comparison | None:
        """The last choice with today's figures, or None if it no longer suits the data or has clearly got worse."""
        pick, before = last.choice[WARM], last.lift_over_all_time
        models = [model for found in last.choice.values() for model in found.candidate.models]
        try:
            if before is None or any(model.why_unusable(self.data, self.workspace) for model in models):
                return None
        except InputError:
            return None
        trials = self._trials()
        if not trials.size(WARM):
            return None
        trials.reserve()
        findings = report(trials, WARM, {pick.name: pick.candidate}, pick.name, [])
        now = Comparison(last.choice, tuple(findings.measurements), (last.settings or {}) | findings.settings)
        lift = now.lift_over_all_time
        if lift is None or lift.ci_high is None or lift.ci_high < _QUALITY_DROP * before.value:
            return None
        return self._labelled(now)

    def _trials(self) -> Trials:
        if self._grids:
            data = (
                self.data.sample(_CLUSTER_EVENTS, self.plan.seed)
                if isinstance(self.data, PartitionedDataset)
                else self.data
            )
            return Trials(data, self.plan, self.options, self.workspace, progress=self.progress)
        return automatic.warm_trials(self.data, self.plan, self.options, self.workspace, self.progress)
