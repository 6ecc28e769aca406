"""The head as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxtask._core import defaults
from jaxtask.metrics import fit_head
from jaxtask.metrics._checks import as_weights, require, require_aligned
from jaxtask.metrics.labels import as_groups, equal_rows, if_testable

_MOST_REPEATS, _FEW_ROWS = 4, 1000  # Weights make at most so many rows of each, or else so many in all.


class HeadClassifier(ClassifierMixin, BaseEstimator):
    """``jaxtask.fit_head`` as a scikit-learn classifier. After ``fit``, ``head_`` is the fitted ``Head``.

    >>> HeadClassifier().fit([[0], [1], [2], [7], [8], [9]], list("aaabbb")).predict([[3], [6]]).tolist()
    ['a', 'b']
    """

    def __init__(self, head: str = defaults.HEAD):
        self.head = head

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Fits the head. A row counts ``sample_weight`` times, and ``groups`` are as in ``fit_head``.

        Fractional weights are scaled so that the smallest is 1, and rounded. Weights are scaled down if they
        would give over four times the rows, and over 1,000. With weights or many repeated rows,
        ``head_.held_out`` describes the fitted rows, which are not in the order of ``X``.
        """
        require_aligned("index", X=X, y=y, sample_weight=sample_weight, groups=groups)
        x, labels = validate_data(self, X, y)
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        units = if_testable(equal_rows(x), codes) if groups is None else as_groups(groups, len(x))
        rows = np.arange(len(x)) if sample_weight is None else _repeated(sample_weight, codes)
        if groups is None and len(np.unique(units[rows])) < 0.75 * len(rows):
            rows = rows[np.lexsort((codes[rows], *x[rows].T))]  # Weights and repeats then get the same folds.
        count = len(self.classes_)
        self.head_ = fit_head(x[rows], codes[rows], head=self.head, num_classes=count, groups=units[rows])
        return self

    def predict_proba(self, X: ArrayLike) -> Any:
        """Class probabilities ``[rows, classes]``, calibrated on held-out rows."""
        check_is_fitted(self)
        return self.head_.probabilities(validate_data(self, X, reset=False, dtype=np.float64))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The likeliest labels."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]


def _repeated(sample_weight: Any, codes: np.ndarray) -> np.ndarray:
    """Each row as often as its weight says. Fractions, and weights too large, are scaled and rounded."""
    weights = as_weights("sample_weight", sample_weight, rows=len(codes)).astype(float)
    require(weights.any(), "Every sample_weight is zero.")
    most, order = max(_MOST_REPEATS * len(weights), _FEW_ROWS), np.lexsort((weights, codes))
    if (weights % 1).any() or weights.sum() > most:
        weights = weights * min(1 / weights[weights > 0].min(), most / weights.sum())
    counts = np.diff(weights[order].cumsum().round(), prepend=0)  # A row's remainder passes to the next.
    return np.sort(order.repeat(counts.astype(int)))
