"""Each list other than users' recommendations, beside the plain list that it has to beat.

Lists come from the code that publishes them, with their `items`, `per` and `among`, and with no other rule. Nothing
is chosen on these cases, except that the best of several plain lists is taken, which can only flatter it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..data.any_dataset import AnyDataset
from ..data.baskets import Baskets
from ..data.dataset import Dataset
from ..data.splits import COLD_USER, WARM, Cases, Split, sampled
from ..distributed.row_blocks import stacked
from ..linalg.matrices import Array, Sparse, contains, csr, entries_where, entry_rows, row_counts
from ..models.baselines.popular import Popular
from ..models.cold_start import idf_profiles
from ..models.fitted import Fitted
from ..models.ranker.lessons import FEWEST_CASES, cuts, protocol_with_cases
from ..models.shelves.charts import Counting
from ..models.shelves.list_models import ListModels
from ..models.shelves.repeats import Repeats, repeated
from ..models.shelves.substitutes import fit_substitutes, freshness
from ..models.shelves.together import LARGEST_BASKET, companions
from ..models.workspace import Workspace
from ..ranking.scores import Scores
from ..ranking.top_n import Limits
from ..recommend import named_lists
from ..recommend.filling import Filling, Tier
from ..recommend.list_rules import ListRules
from ..recommend.lists import Lists
from ..recommend.recommender import Recommender
from ..recommend.rules import Rules
from ..settings import Evaluation, ListOptions
from . import metrics, plain_lists
from .comparison import Findings, measurement
from .folds import Fold

LIST = "list"  # the cohort of these metrics; their model is the list's name
OF_BASELINE = "_of_baseline"  # ends a metric's name
_MOST_OWNERS = 2000
_MOST_BASKETS = 3000
_MOST_PLACES = 5_000_000
_NAME = "tested"
_RISE = 1.5  # a trending list is right about an item whose share of users goes on to be this many times its old one


@dataclass(frozen=True)
class _Test:
    """Each case has an owner, true entries, and a unit: the user whose cases are not independent."""

    protocol: str
    owners: Array  # rising, each once
    case_owners: Array  # places in `owners`
    truth: Sparse
    units: Array
    ours: Lists
    plain: Mapping[str, Lists]  # by what they are


def measure_lists(
    fold: Fold, fitted: Fitted, data: Dataset, lists: Mapping[str, ListRules], plan: Evaluation, is_automatic: bool
) -> Findings:
    """`fitted` is the chosen model on the fold, which is a split of `data`. A list with too few cases is left out."""
    found = Findings([], {})
    for name, rules in lists.items():
        rules = replace(rules, settings=rules.settings.but(top_n=plan.k[0]))
        tester = _Tester(fold.split, fitted, data, rules, plan, is_automatic)
        test: _Test | None = getattr(tester, rules.settings.kind)()
        if test is None:
            continue
        ours, units = _values(test, test.ours, rules, plan.metric)
        if len(np.unique(units)) < FEWEST_CASES:
            continue
        plain = {what: _values(test, lists, rules, plan.metric)[0] for what, lists in test.plain.items()}
        best = max(plain, key=lambda what: plain[what].sum())
        estimates = {
            plan.metric: metrics.estimate(ours, units),
            plan.metric + OF_BASELINE: metrics.estimate(plain[best], units),
            "lift": metrics.estimate(ours, units, per=plain[best]),
        }
        found.settings[f"{name} {LIST}"] = best
        for metric, result in estimates.items():
            if np.isfinite(result.value):
                found.measurements.append(measurement(name, test.protocol, LIST, metric, plan.k[0], result))
    return found


def _values(test: _Test, lists: Lists, rules: ListRules, metric: str) -> tuple[Array, Array]:
    """With `per`, a case counts once for each group in which it has a true item."""
    truth = test.truth
    groups = np.zeros(truth.shape[1], int)
    if rules.settings.kind != "audience":
        truth = entries_where(truth, rules.may_hold(truth.shape[1])[truth.indices])
        groups = rules.item_groups.of if rules.item_groups else groups
    count = len(rules.item_group_names)
    cells, rows = np.unique(entry_rows(truth).astype(np.int64) * count + groups[truth.indices], return_inverse=True)
    cases, case_groups = np.divmod(cells, count)
    truth = csr((np.ones(truth.nnz), (rows, truth.indices)), (len(cells), truth.shape[1]))
    columns = lists.columns.reshape(len(lists.rows), count, rules.length)[test.case_owners[cases], case_groups]
    return metrics.ranking_metric(metric, metrics.hits(columns, truth), row_counts(truth)), test.units[cases]


@dataclass(frozen=True)
class _Tester:
    """It has a method for each kind of list."""

    split: Split
    fitted: Fitted
    data: Dataset
    rules: ListRules
    plan: Evaluation
    is_automatic: bool

    def for_you(self) -> _Test | None:
        """Against best sellers."""
        train = self.split.train
        cases = self._sampled(self._new_to_them(WARM))
        recommender = self._recommender(train, self.fitted)
        drawn = recommender.drawn_tiers(cases.rows, self.rules.length, beyond=True)
        ours = named_lists.for_you(recommender, self.rules, cases.rows, drawn, {})
        return self._of_users(
            self._protocol, recommender, cases, ours, plain_lists.best_sellers(train, len(cases.rows))
        )

    def buy_again(self) -> _Test | None:
        """Against the user's usual items, on a cut that keeps repeats."""
        workspace = Workspace()
        protocol = protocol_with_cases(self.data, True, workspace)
        split = next(cuts(self.data, protocol, True, workspace), None)
        if split is None:
            return None
        cases = self._sampled(repeated(split))
        recommender = self._recommender(split.train, None, ListModels(repeats=Repeats.fit(split.train)))
        ours = named_lists.buy_again(recommender, self.rules, cases.rows, {})
        return self._of_users(protocol, recommender, cases, ours, plain_lists.usual_items(split.train, cases.rows))

    def similar(self) -> _Test | None:
        """From a user's latest item to what they took next, against the cosine of shared users."""
        train = self.split.train
        cases = self._new_to_them(WARM)
        cases = self._sampled(_only(cases, train.user_counts[cases.rows] > 0))
        own = train.of_users(cases.rows)
        order = np.lexsort(
            (np.random.default_rng(self.plan.seed).random(own.liked.nnz), own.liked_at, entry_rows(own.liked))
        )
        owners, case_owners = np.unique(own.liked.indices[order[own.liked.indptr[1:] - 1]], return_inverse=True)
        models = ListModels()
        if self.is_automatic and len(owners):
            fresh = freshness(train)
            models = ListModels(
                fit_substitutes(self.fitted, np.isin(np.arange(len(train.items)), owners), fresh), fresh
            )
        recommender = self._recommender(train, self.fitted, models)
        # Plain counts would list best sellers, which stand in for nothing.
        _, *likenesses = plain_lists.counted_pairs(train.liked, owners, "shared users").items()
        plain = dict(likenesses)
        return self._of_items(self._protocol, recommender, owners, case_owners, cases.truth, cases.rows, plain)

    def bought_together(self) -> _Test | None:
        """Each item of a later basket predicts the rest, against counted pairs."""
        earlier, later = Baskets.of(self.data).split(self.plan.seed)
        tested = np.flatnonzero((later.sizes > 1) & (later.sizes <= LARGEST_BASKET))
        later = later.take(np.random.default_rng(self.plan.seed).permutation(tested)[:_MOST_BASKETS])
        baskets, items = entry_rows(later.items), later.items.indices
        rest = later.items[baskets]
        truth = entries_where(rest, rest.indices != items[entry_rows(rest)])
        owners, case_owners = np.unique(items, return_inverse=True)
        if len(tested) < FEWEST_CASES:
            return None
        together = companions(earlier, idf_profiles(self.data.items.features.matrix), self.plan.seed)
        recommender = self._recommender(self.data, None, ListModels(together=together))
        recommender = replace(recommender, popularity=earlier.items.sum(axis=0))
        plain = plain_lists.counted_pairs(earlier.items, owners, "pairs")
        protocol = "holdout" if earlier.times is None else "temporal"
        return self._of_items(protocol, recommender, owners, case_owners, truth, later.users[baskets], plain)

    def audience(self) -> _Test | None:
        """Against the most active users."""
        train = self.split.train
        warm = self._new_to_them(WARM)
        by_item = csr(
            (warm.truth.data, (warm.truth.indices, warm.rows[entry_rows(warm.truth)])),
            (len(train.items), len(train.users)),
        )
        cases = Cases(np.arange(len(train.items)), by_item)
        cases = self._sampled(_only(cases, (row_counts(by_item) > 0) & self.rules.may_hold(len(train.items))))
        ours = self._recommender(train, self.fitted).audiences(cases.rows, self.rules.length)
        plain = plain_lists.most_active_users(train, cases.rows, self.rules.length)
        return _Test(self._protocol, cases.rows, np.arange(len(cases.rows)), cases.truth, cases.rows, ours, plain)

    def popular(self) -> _Test | None:
        """Against everyone's best sellers of all time."""
        return self._of_groups({"all-time best sellers": self.split.train.item_counts})

    def trending(self) -> _Test | None:
        """On the items that did go on to rise, against recent best sellers."""
        train = self.split.train
        later = sum(
            cases.truth.sum(axis=0) for cohort, cases in self.split.cases.items() if cohort in (WARM, COLD_USER)
        )
        _, earlier = Counting(train, self.rules.settings.days).windows()
        has_risen = later * earlier.overall.sum() > _RISE * earlier.overall * np.sum(later)
        return self._of_groups(plain_lists.sales(train), has_risen)

    def new_arrivals(self) -> _Test | None:
        """Against the newest first."""
        chart = named_lists.new_arrivals(self._recommender(self.split.train, None), self.rules)
        is_new = chart.ages <= chart.oldest
        return self._of_groups({"the newest first": is_new / (1 + chart.ages / chart.oldest)}, is_new)

    @property
    def _protocol(self) -> str:
        return str(self.plan.protocol)

    def _recommender(self, train: Dataset, fitted: Fitted | None, models: ListModels | None = None) -> Recommender:
        recommender = Recommender.of(train, ListOptions(), fitted or Popular().fit(train))
        return replace(recommender, rules=Rules(lists={_NAME: self.rules}), list_models=models or ListModels())

    def _new_to_them(self, cohort: str) -> Cases:
        """The split's cases without any repeats."""
        train = self.split.train
        cases = self.split.cases.get(cohort) or Cases(np.empty(0, int), csr((0, len(train.items))))
        is_repeat = contains(train.barred(False), cases.rows[entry_rows(cases.truth)], cases.truth.indices)
        truth = entries_where(cases.truth, ~is_repeat)
        return _only(Cases(cases.rows, truth), row_counts(truth) > 0)

    def _sampled(self, cases: Cases) -> Cases:
        most = min(_MOST_OWNERS, _MOST_PLACES // (self.rules.length * len(self.rules.item_group_names)))
        return sampled(cases, most, np.random.default_rng(self.plan.seed))

    def _filled(self, limits: Limits, owners: Array, plain: Mapping[str, Scores]) -> dict[str, Lists]:
        filling = Filling(self.rules, limits, {})
        return {what: filling.lists(owners, [Tier(scores, 0)]) for what, scores in plain.items()}

    def _of_users(
        self, protocol: str, recommender: Recommender, cases: Cases, ours: Lists, plain: Mapping[str, Scores]
    ) -> _Test:
        limits = named_lists.user_limits(recommender, self.rules, cases.rows)
        others = self._filled(limits, cases.rows, plain)
        return _Test(protocol, cases.rows, np.arange(len(cases.rows)), cases.truth, cases.rows, ours, others)

    def _of_items(
        self,
        protocol: str,
        recommender: Recommender,
        owners: Array,
        case_owners: Array,
        truth: Sparse,
        units: Array,
        plain: Mapping[str, Scores],
    ) -> _Test:
        ours = named_lists.item_list(recommender, _NAME, owners, {}, {})
        others = self._filled(recommender.item_limits(owners), owners, plain)
        return _Test(protocol, owners, case_owners, truth, units, ours, others)

    def _of_groups(self, plain: Mapping[str, Array], counts: Array | None = None) -> _Test:
        """Each user who went on to take an item that `counts` is a case of their group's list."""
        cohorts = [self._new_to_them(cohort) for cohort in (WARM, COLD_USER)]
        users = np.concatenate([cases.rows for cases in cohorts])
        truth = stacked([cases.truth for cases in cohorts])
        if counts is not None:
            truth = entries_where(truth, counts[truth.indices])
        groups = self.rules.user_groups.of[users] if self.rules.user_groups else np.zeros(len(users), int)
        grouped = np.flatnonzero(groups >= 0)
        recommender = self._recommender(self.split.train, None)
        ours = named_lists.common_list(recommender, _NAME, {}, {})
        limits = named_lists.group_limits(recommender, self.rules, ours.rows)
        scores = {what: Scores.same_for_all(len(ours.rows), values) for what, values in plain.items()}
        others = self._filled(limits, ours.rows, scores)
        return _Test(self._protocol, ours.rows, groups[grouped], truth[grouped], users[grouped], ours, others)


def _only(cases: Cases, wanted: Array) -> Cases:
    return Cases(cases.rows[wanted], cases.truth[np.flatnonzero(wanted)])


def for_testing(rules: ListRules, data: AnyDataset, sample: Dataset) -> ListRules:
    """Over products, and over the users of a `sample` of the data, with only what says which list this is."""
    items = None if rules.items is None else data.items.with_any_variant(rules.items)
    groups = rules.user_groups
    if groups:
        groups = replace(groups, of=groups.of[data.users.find(sample.users.ids, "The user ids")])
    return ListRules(rules.settings.but(not_in=()), items, item_groups=rules.item_groups, user_groups=groups)
