"""Choosing a model for each cohort."""

from dataclasses import asdict

from ..core.data.dataset import Dataset
from ..core.data.parsing.times import DAY, microseconds, moment
from ..core.data.splits import WARM
from ..core.evaluation.comparison import ROLES, Comparison, Pick
from ..core.evaluation.incumbents import Incumbent
from ..core.recommend.given_lists import GivenLists
from ..core.selection.automatic import CANDIDATES_VERSION
from ..core.selection.selector import ModelSelector
from ..sql.source.incumbents import read_incumbent
from ..sql.source.reading import uses_as_of
from .runtime.context import RunContext
from .runtime.keys import result_key
from .runtime.stage import stage
from .runtime.state_folder import Choice
from .runtime.values import Roots, Selection, Source


@stage("evaluate")
def select_models(run: RunContext, source: Source, roots: Roots, retune: bool) -> Selection:
    """For a training, which reuses an earlier search while that holds up."""
    if not retune and not run.config.incumbents and (only := _only_candidate(run)):
        return _recorded(run, only)
    config_key = _search_key(run)
    key = result_key(source.data, roots.workspace, config_key, run.config.key("lists"))
    selector = _selector(run, source, roots)
    if choice := run.folder.load("comparisons", key):
        comparison, how = choice.comparison, "reused from an unfinished run"
    elif not retune and (comparison := _last_choice_if_it_holds(run, selector)):
        how = "kept from the last search"
    else:
        comparison, how = selector.search(), "searched"
        choice = Choice(comparison, config_key, microseconds(run.as_of))
        run.folder.save("comparisons", key, choice)
    run.journal.details.selection = how
    run.journal.outcome = f"chose {comparison.choice[WARM].name} ({how})"
    return _recorded(run, comparison, choice)


@stage("evaluate")
def select_models_afresh(run: RunContext, source: Source, roots: Roots) -> Selection:
    """For a backfill, which must not inherit what was chosen on later data."""
    return _recorded(run, _only_candidate(run) or _search(run, source, roots, ablate_all=False))


@stage("evaluate")
def compare_models(run: RunContext, source: Source, roots: Roots) -> Selection:
    """For an evaluation, which measures even a single model, and tries each without its features too."""
    return _recorded(run, _search(run, source, roots, ablate_all=True))


def _search_key(run: RunContext) -> str:
    """A choice holds only for its config, and an automatic one only for the candidates that it was made among."""
    return run.config.key() if run.grids else f"{run.config.key()} {CANDIDATES_VERSION}"


def _only_candidate(run: RunContext) -> Comparison | None:
    picks = [Pick(name, candidate) for name, grid in run.grids.items() for candidate in grid]
    return Comparison(dict.fromkeys(ROLES, picks[0])) if len(picks) == 1 else None


def _selector(run: RunContext, source: Source, roots: Roots) -> ModelSelector:
    plan = run.config.evaluation
    progress = run.journal.progress
    incumbents = [_incumbent(run, name) for name in run.config.incumbents]
    return ModelSelector(
        source.data, run.grids, plan, source.options, roots.workspace, progress, source.rules, incumbents
    )


def _incumbent(run: RunContext, name: str) -> Incumbent:
    config = run.config
    table = config.incumbents[name]

    def lists_at(data: Dataset, time: int | None) -> GivenLists:
        as_of = run.as_of if time is None else moment(time)
        return read_incumbent(config.source(), config.sources.event_clock, name, table, data, as_of)

    return Incumbent(name, lists_at, uses_as_of(table))


def _search(run: RunContext, source: Source, roots: Roots, ablate_all: bool) -> Comparison:
    comparison = _selector(run, source, roots).search(ablate_all)
    run.journal.outcome = f"chose {comparison.choice[WARM].name}"
    return comparison


def _last_choice_if_it_holds(run: RunContext, selector: ModelSelector) -> Comparison | None:
    """With today's figures."""
    last: Choice | None = run.folder.load("choices", "last")
    if last is None or last.config_key != _search_key(run):
        return None
    age = microseconds(run.as_of) - last.as_of
    if not 0 <= age < run.config.evaluation.search_every_days * DAY:
        return None
    rechecked = selector.recheck(last.comparison)
    if rechecked is None:
        run.journal.add_notes(["The last choice no longer holds up on this data, so the search ran again."])
    return rechecked


def _recorded(run: RunContext, comparison: Comparison, to_remember: Choice | None = None) -> Selection:
    run.journal.add_notes(comparison.notes)
    run.journal.details.compared = comparison.settings or {}
    run.store.record_metrics(run.run_id, map(asdict, comparison.measurements))
    return Selection(comparison, to_remember)
