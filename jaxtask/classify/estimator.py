"""The head as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxtask._core import defaults
from jaxtask.metrics import fit_head


class HeadClassifier(ClassifierMixin, BaseEstimator):
    """``jaxtask.fit_head`` as a scikit-learn classifier. After ``fit``, ``head_`` is the fitted ``Head``.

    >>> HeadClassifier().fit([[0], [1], [2], [7], [8], [9]], list("aaabbb")).predict([[3], [6]]).tolist()
    ['a', 'b']
    """

    def __init__(self, head: str = defaults.HEAD):
        self.head = head

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fits the head. Rows that share a value of ``groups`` are held out together in cross-validation."""
        features, labels = validate_data(self, X, y)
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        self.head_ = fit_head(features, codes, head=self.head, groups=groups)
        return self

    def predict_proba(self, X: ArrayLike) -> Any:
        """Class probabilities ``[rows, classes]``, calibrated on held-out rows."""
        check_is_fitted(self)
        return self.head_.probabilities(validate_data(self, X, reset=False, dtype=np.float64))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The likeliest labels."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]
