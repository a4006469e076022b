"""The automatic choice, and comparing models."""

from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from typing import Any

import pandas as pd

from ..data.dataset import Dataset
from ..errors import InputError, suggestion
from ..evaluation.candidates import Candidate
from ..evaluation.comparison import Measurement, compare
from ..evaluation.trials import Trials
from ..models.base import Model
from ..models.shelves.list_models import ListModels
from ..models.workspace import Workspace
from ..recommend.list_rules import TOGETHER
from ..selection.auto_model import AutoModel, choose_and_train
from ..settings import Evaluation, ListOptions
from .pipeline_model import SHAPING_OPTIONS, PipelineModel
from .rules import rules_for

_PLAN_KEYS = Evaluation.model_fields.keys() - {"trials", "search_every_days"}  # those are for grids and for schedules
_FIGURES = {"k": "Int64", "value": float, "ci_low": float, "ci_high": float}


class Auto:
    """What `recmill run` does with no [models]: it chooses a model for each cohort, and trains it.

    Of [output] it takes repeat_items, new_item_slots, new_days and substitutes.
    Of [evaluation] it takes protocol, metric, k, folds, window_days, sample and seed.
    """

    def __init__(self, **settings: Any) -> None:
        self.plan, self.options = _parsed(settings, "Auto")

    def __repr__(self) -> str:
        changed = self.options.model_dump(exclude_defaults=True) | self.plan.model_dump(exclude_defaults=True)
        return f"Auto({', '.join(f'{key}={value!r}' for key, value in changed.items())})"

    def fit(self, data: Dataset, workspace: Workspace | None = None) -> PipelineModel:
        recommender = choose_and_train(data, self.plan, self.options, workspace or Workspace())
        kinds = ["similar"] if data.events.basket is None else ["similar", TOGETHER]
        list_models = ListModels.fit(recommender.warm, kinds, is_automatic=True)
        return PipelineModel(replace(recommender, list_models=list_models, rules=rules_for(data, {}, cap=0)))


def evaluate(models: Mapping[str, Model | Auto], data: Dataset, **settings: Any) -> pd.DataFrame:
    """The rows of the metrics view, for these models by name and for best sellers. It takes the keys that `Auto` does.

    Every model is fitted anew on each split's training events. There `Auto` also makes its choice.
    """
    plan, options = _parsed(settings, "evaluate")
    if not isinstance(models, Mapping) or not models:
        raise InputError('Give evaluate some models by name, such as {"auto": Auto(), "svd": HybridSVD()}.')
    grids = {
        name: [Candidate(_as_model(name, model, plan, options).for_lists(options))] for name, model in models.items()
    }
    trials = Trials(data, plan, options, Workspace())
    if not trials.splits:
        raise InputError(f"There is too little data to evaluate on by the {trials.protocol} protocol. Try another.")
    rows = [asdict(measurement) for measurement in compare(trials, grids).measurements]
    return pd.DataFrame(rows, columns=[member.name for member in fields(Measurement)]).astype(_FIGURES)


def _parsed(settings: dict[str, Any], where: str) -> tuple[Evaluation, ListOptions]:
    known = sorted(_PLAN_KEYS | SHAPING_OPTIONS)
    for key in settings:
        if key not in known:
            raise InputError(f"{where} takes no '{key}'. {suggestion(key, known)}")
    plan = {key: value for key, value in settings.items() if key in _PLAN_KEYS}
    options = {key: value for key, value in settings.items() if key in SHAPING_OPTIONS}
    return Evaluation.parse(plan, where), ListOptions.parse(options, where)


def _as_model(name: str, model: Any, plan: Evaluation, options: ListOptions) -> Model:
    if isinstance(model, Model):
        return model
    if not isinstance(model, Auto):
        raise InputError(f"'{name}' must be a model that is not yet fitted, such as Auto() or HybridSVD(rank=64).")
    for key in model.options.model_fields_set:
        if getattr(model.options, key) != getattr(options, key):
            raise InputError(
                f"'{name}' sets `{key}`, but all models are judged on lists of one kind. Give it to evaluate."
            )
    # A model that was chosen for its lists would predict no ratings.
    own_plan = model.plan.but(protocol="ratings") if plan.protocol == "ratings" else model.plan
    return AutoModel(plan=own_plan, options=options)
