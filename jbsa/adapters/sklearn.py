"""A scikit-learn feature selector."""

from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from jbsa.api.optimize import maximize
from jbsa.core import checks
from jbsa.core.extras import require

require("sklearn", "sklearn")

from sklearn import config_context, get_config  # noqa: E402
from sklearn.base import BaseEstimator, MetaEstimatorMixin, is_classifier  # noqa: E402
from sklearn.feature_selection import SelectorMixin  # noqa: E402
from sklearn.metrics import check_scoring  # noqa: E402
from sklearn.model_selection import check_cv, cross_val_score  # noqa: E402
from sklearn.utils import check_random_state, get_tags  # noqa: E402
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402


class FeatureSelector(SelectorMixin, MetaEstimatorMixin, BaseEstimator):
    """Choose the features with the best cross-validated score.

    Args:
        estimator: The model that is scored.
        n_features_to_select: A count, a fraction, (least, most), or None for any; the result is then no worse than all.
        penalty: Taken off the score for each feature kept.
        scoring, cv: As for `cross_val_score`. Every subset is scored on the same folds.
        max_evaluations: The number of subsets scored.
        method: As for `jbsa.maximize`.
        random_state: Seeds the search.
        n_jobs: The processes that score subsets.

    Attributes:
        support_: The mask of the chosen features.
        best_score_: Their score, less the penalty. Having been chosen for it, it is optimistic.
        subsets_, scores_: Every subset tried, in order, and its score less the penalty. Mixing keeps only improvements.
        result_: The search's `Result`.

    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> selector = FeatureSelector(GaussianNB(), penalty=0.02, max_evaluations=40, method="mixing", random_state=0)
    >>> selector.fit(*load_iris(return_X_y=True)).support_.tolist()
    [False, False, False, True]
    """

    def __init__(
        self,
        estimator: Any,
        *,
        n_features_to_select: float | tuple[float | None, float | None] | None = None,
        penalty: float = 0.0,
        scoring: Any = None,
        cv: Any = 5,
        max_evaluations: int = 500,
        method: Any = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.n_features_to_select = n_features_to_select
        self.penalty = penalty
        self.scoring = scoring
        self.cv = cv
        self.max_evaluations = max_evaluations
        self.method = method
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, groups: Any = None, **params: Any) -> Self:
        """Search the subsets of the columns of X. A DataFrame reaches the estimator as a DataFrame, text and all.

        `params`, such as `sample_weight`, go to the estimator's `fit`; with metadata routing on, to whatever asks.
        """
        as_given = hasattr(X, "columns")
        X = validate_data(self, X, accept_sparse="csr", dtype=None, ensure_all_finite=False, skip_check_array=as_given)
        scoring = self.scoring
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", **params | ({} if groups is None else {"groups": groups}))
            splitting, params = routed.splitter.split, routed.estimator.fit | routed.scorer.score
            if scoring is None and not routed.scorer.score:
                scoring = _score_without_metadata
        else:
            splitting = {"groups": groups}
        folds = list(self._splitter(y).split(X, y, **splitting))
        n, penalty = X.shape[1], checks.real("penalty", self.penalty)
        self.result_ = maximize(
            partial(_score, self.estimator, X, y, folds, scoring, params, penalty),
            n,
            method=self.method,
            seed=int(check_random_state(self.random_state).randint(2**31 - 1)),
            x0=np.ones(n, bool) if self.n_features_to_select is None else None,
            num_ones=_counts(self.n_features_to_select, n),
            max_evaluations=self.max_evaluations,
            workers=self.n_jobs,
            jit=False,
        )
        if not self.result_.feasible:
            raise ValueError("no subset of the features has a finite score")
        self.support_, self.best_score_ = self.result_.x, self.result_.fun
        self.subsets_, self.scores_ = self.result_.log.x, self.result_.log.values
        return self

    def get_metadata_routing(self) -> Any:
        def to(callee: str) -> Any:
            return MethodMapping().add(caller="fit", callee=callee)

        router = MetadataRouter(owner=type(self).__name__).add(estimator=self.estimator, method_mapping=to("fit"))
        router.add(splitter=self._splitter(None), method_mapping=to("split"))
        return router.add(scorer=check_scoring(self.estimator, self.scoring), method_mapping=to("score"))

    def transform(self, X: Any) -> Any:
        """The chosen columns; of a DataFrame with text, as a DataFrame, since an array would lose their types."""
        if hasattr(X, "select_dtypes") and X.select_dtypes(exclude=["number", "bool"]).shape[1]:
            return _columns(validate_data(self, X, reset=False, skip_check_array=True), self.get_support())
        return super().transform(X)

    def _splitter(self, y: Any) -> Any:
        return check_cv(self.cv, y, classifier=is_classifier(self.estimator))

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        # The estimator is the judge of gaps: a pipeline's tags do not say that its first step imputes them.
        tags.input_tags.allow_nan = inner.input_tags.allow_nan or hasattr(self.estimator, "steps")
        tags.input_tags.sparse = inner.input_tags.sparse
        return tags


def _counts(wanted: Any, n: int) -> Any:
    """Bounds on the number of features, in which a fraction is a share of them all. At least one is kept."""

    def count(bound: Any) -> Any:
        is_share = isinstance(bound, float) and 0 < bound <= 1
        return max(int(bound * n), 1) if is_share else bound

    least, most = wanted if isinstance(wanted, tuple | list) and len(wanted) == 2 else (wanted, wanted)
    return None if wanted is None else (count(least) or 1, count(most))


def _columns(X: Any, mask: np.ndarray) -> Any:
    return X.iloc[:, mask] if hasattr(X, "iloc") else X[:, np.flatnonzero(mask).tolist()]


def _score_without_metadata(estimator: BaseEstimator, X: ArrayLike, y: ArrayLike | None = None) -> float:
    """The estimator's own score, with routing off.

    `Pipeline.score` of scikit-learn 1.9 routes `sample_weight=None`, and then refuses it if no step wants weights.
    """
    with config_context(enable_metadata_routing=False):
        return estimator.score(X, y)


def _score(
    estimator: Any, X: Any, y: Any, folds: Any, scoring: Any, params: Any, penalty: float, mask: np.ndarray
) -> float:
    if not mask.any():
        return np.nan
    scores = cross_val_score(
        estimator, _columns(X, mask), y, cv=folds, scoring=scoring, params=params, error_score="raise"
    )
    return scores.mean() - penalty * mask.sum()
