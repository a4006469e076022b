"""Choosing the models for a run: by a search, or by checking that the last choice still holds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ..data.dataset import Dataset
from ..data.splits import WARM
from ..errors import InputError
from ..evaluation import list_quality
from ..evaluation.candidates import Candidate
from ..evaluation.comparison import Comparison, Findings, compare, report
from ..evaluation.incumbents import Incumbent, judge
from ..evaluation.trials import Progress, Trials
from ..models.cmf import CMF
from ..models.offsets import Offsets
from ..models.workspace import Workspace
from ..recommend.list_kinds import SIMILAR_ITEMS
from ..recommend.list_rules import ListRules
from ..recommend.list_settings import ListSettings
from ..recommend.rules import Rules
from ..settings import Evaluation, ListOptions
from . import automatic

_QUALITY_DROP = 0.8  # of the lift over all-time best sellers at the last search
RULES_NOTE = "Models were tested without [rules], so the published lists may score otherwise."
_CLUSTER_EVENTS = 10_000_000  # each worker holds the splits that it is tried on
_RATING_PENALTIES = (5.0, 15.0, 40.0)
_RATING_GRIDS = {  # the automatic search ranks, so the ratings protocol gets these instead
    "cmf": [Candidate(CMF(rank=48, regularization=penalty, bias_regularization=5.0)) for penalty in _RATING_PENALTIES],
    "offsets": [
        Candidate(Offsets(rank=48, regularization=penalty, bias_regularization=5.0, map_regularization=4 * penalty))
        for penalty in _RATING_PENALTIES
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
    rules: Rules = field(default_factory=Rules)  # for its named lists, and to say that the rest is not applied
    incumbents: Sequence[Incumbent] = ()

    def search(self, ablate_all: bool = False) -> Comparison:
        """With `ablate_all`, every named model is also tested without features, not only the winner."""
        trials = self._trials()
        if self._grids:
            comparison = compare(trials, self._grids, ablate_all)
        else:
            comparison = automatic.choose(trials, self.data, self.plan, self.options, self.progress, ablate_all)
        return self._with_rules_note(self._with_other_lists(trials, self._with_incumbents(trials, comparison)))

    def recheck(self, last: Comparison) -> Comparison | None:
        """The last choice with today's figures, or None if it no longer suits the data or has clearly got worse."""
        last_lift = last.lift_over_all_time
        if last_lift is None or not self._is_usable(last):
            return None
        trials = self._trials()
        if not trials.size(WARM):
            return None
        trials.reserve()
        pick = last.choice[WARM]
        trials.run([pick.candidate], [WARM], keep_fits=True)
        findings = report(trials, WARM, {pick.name: pick.candidate}, pick.name, ablated=[])
        settings = (last.settings or {}) | findings.settings
        today = Comparison(last.choice, tuple(findings.measurements), settings)
        lift = today.lift_over_all_time
        if lift is None or lift.ci_high is None or lift.ci_high < _QUALITY_DROP * last_lift.value:
            return None
        return self._with_rules_note(self._with_other_lists(trials, self._with_incumbents(trials, today)))

    def _with_incumbents(self, trials: Trials, comparison: Comparison) -> Comparison:
        chosen = comparison.choice[WARM].candidate
        for incumbent in self.incumbents:
            if trials.protocol == "ratings" or not trials.has_tried(chosen, WARM):
                found, notes = Findings([], {}), [f"'{incumbent.name}' was not judged: no users' lists were tested."]
            else:
                found, notes = judge(trials, incumbent, chosen, self.options.repeat_items)
            comparison = comparison.including(found, notes)
        return comparison

    def _with_other_lists(self, trials: Trials, comparison: Comparison) -> Comparison:
        """With the metrics of the named lists, and for an automatic choice, of its similar items."""
        lists = {
            name: list_quality.for_testing(rules, self.data, trials.data) for name, rules in self.rules.lists.items()
        }
        if not self.grids and self.options.similar_items != 0:
            lists[SIMILAR_ITEMS.name] = ListRules(ListSettings(kind="similar"))
        if not lists or not trials.size(WARM) or trials.protocol == "ratings":
            return comparison
        self.progress("the other lists")
        arguments = trials.data, lists, self.plan.but(protocol=trials.protocol), not self.grids
        found = trials.on_latest_split(list_quality.measure_lists, comparison.choice[WARM].candidate.model, *arguments)
        return comparison.including(found)

    @property
    def _grids(self) -> Mapping[str, Sequence[Candidate]]:
        """Empty for the automatic search."""
        if not self.grids and self.plan.protocol == "ratings":
            return _RATING_GRIDS
        return self.grids

    def _trials(self) -> Trials:
        if not self._grids:
            return automatic.warm_trials(self.data, self.plan, self.options, self.workspace, self.progress)
        data = self.data.gathered(_CLUSTER_EVENTS, self.plan.seed)
        return Trials(data, self.plan, self.options, self.workspace, progress=self.progress)

    def _is_usable(self, comparison: Comparison) -> bool:
        models = [pick.candidate.model for pick in comparison.choice.values()]
        try:
            return not any(model.why_unusable(self.data, self.workspace) for model in models)
        except InputError:  # such as a weight for a feature that has gone
            return False

    def _with_rules_note(self, comparison: Comparison) -> Comparison:
        if self.rules.are_given and comparison.measurements:
            return replace(comparison, notes=(*comparison.notes, RULES_NOTE))
        return comparison
