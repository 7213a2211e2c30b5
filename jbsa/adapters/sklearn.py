"""A scikit-learn feature selector."""

from functools import partial
from typing import Any, Self

import numpy as np

from jbsa.api.optimize import maximize
from jbsa.core import checks
from jbsa.core.extras import require

require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, MetaEstimatorMixin, is_classifier  # noqa: E402
from sklearn.feature_selection import SelectorMixin  # noqa: E402
from sklearn.model_selection import check_cv, cross_val_score  # noqa: E402
from sklearn.utils import check_random_state, get_tags  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402


class FeatureSelector(SelectorMixin, MetaEstimatorMixin, BaseEstimator):
    """Choose the features with the best cross-validated score.

    Args:
        estimator: The model that is scored.
        n_features_to_select: A count, (least, most), or None for any number; the result is then no worse than all.
        penalty: Taken off the score for each feature kept.
        scoring, cv: As for `cross_val_score`. Every subset is scored on the same folds.
        max_evaluations: The number of subsets scored.
        method: As for `jbsa.maximize`.
        random_state: Seeds the search.
        n_jobs: The processes that score subsets.

    Attributes:
        support_: The mask of the chosen features.
        best_score_: Their score, less the penalty. Having been chosen for it, it is optimistic.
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
        n_features_to_select: int | tuple[int | None, int | None] | None = None,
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

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Search the subsets of the columns of X."""
        finite = "allow-nan" if get_tags(self).input_tags.allow_nan else True
        X = validate_data(self, X, accept_sparse="csr", ensure_all_finite=finite)
        folds = list(check_cv(self.cv, y, classifier=is_classifier(self.estimator)).split(X, y, groups))
        n, penalty = X.shape[1], checks.real("penalty", self.penalty)
        self.result_ = maximize(
            partial(_score, self.estimator, X, y, folds, self.scoring, penalty),
            n,
            method=self.method,
            seed=int(check_random_state(self.random_state).randint(2**31 - 1)),
            x0=np.ones(n, bool) if self.n_features_to_select is None else None,
            num_ones=self.n_features_to_select,
            max_evaluations=self.max_evaluations,
            workers=self.n_jobs,
            jit=False,
        )
        if not self.result_.feasible:
            raise ValueError("no subset of the features has a finite score")
        self.support_, self.best_score_ = self.result_.x, self.result_.fun
        return self

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags.allow_nan, tags.input_tags.sparse = inner.input_tags.allow_nan, inner.input_tags.sparse
        return tags


def _score(estimator: Any, X: Any, y: Any, folds: Any, scoring: Any, penalty: float, mask: np.ndarray) -> float:
    if not mask.any():
        return np.nan
    scores = cross_val_score(estimator, X[:, mask], y, cv=folds, scoring=scoring, error_score="raise")
    return scores.mean() - penalty * mask.sum()
