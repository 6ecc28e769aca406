"""Linear SVMs on frozen features, one for each target."""

import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from joblib import cpu_count
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC

# A fit holds the features once in float64 and once more as liblinear's (index, value) pairs.
_BYTES_PER_VALUE = 24
_MEMORY_BUDGET = 8 * 2**30


class Examples(NamedTuple):
    """Features ``[rows, width]`` and labels ``[rows, targets]``, negative where missing."""

    features: np.ndarray
    labels: np.ndarray


class Outcome(NamedTuple):
    """How one target fared. ``status`` is "ok", "not converged", or why there is no error to give."""

    test_error: float
    status: str


def fit_svms(train: Examples, test: Examples) -> Iterator[Outcome]:
    """Yields, in order, the outcome of scikit-learn's default ``LinearSVC`` on each target's rows."""

    def fit(target: int) -> Outcome:
        known, scored = train.labels[:, target] >= 0, test.labels[:, target] >= 0
        labels = train.labels[known, target]
        if len(np.unique(labels)) < 2:
            return Outcome(np.nan, "one class" if known.any() else "no training labels")
        if not scored.any():
            return Outcome(np.nan, "no test labels")
        svm = LinearSVC(random_state=0).fit(train.features[known], labels)
        error = np.mean(svm.predict(test.features[scored]) != test.labels[scored, target])
        return Outcome(float(error), "ok" if svm.n_iter_ < svm.max_iter else "not converged")

    pool = ThreadPoolExecutor(_threads(train))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        try:
            yield from pool.map(fit, range(train.labels.shape[1]))
        finally:
            pool.shutdown(cancel_futures=True)


def _threads(train: Examples) -> int:
    # With fewer rows than features liblinear solves the dual, whose random stream threads would share.
    rows = (train.labels >= 0).sum(axis=0)
    if ((rows > 0) & (rows < train.features.shape[1])).any():
        return 1
    return max(1, min(cpu_count(), _MEMORY_BUDGET // (_BYTES_PER_VALUE * train.features.size)))
