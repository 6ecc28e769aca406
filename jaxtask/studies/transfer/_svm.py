"""Linear SVMs on frozen features, one for each target, by either of two solvers."""

import warnings
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import NamedTuple

import numpy as np

from jaxtask.metrics import linear_svm

# A fit by liblinear holds the features once in float64 and once more as its (index, value) pairs.
_BYTES_PER_VALUE = 24
_MEMORY_BUDGET = 8 * 2**30
_LABELS_PER_CALL = 2**25


class Examples(NamedTuple):
    """Features ``[rows, width]`` and labels ``[rows, targets]``, negative where missing."""

    features: np.ndarray
    labels: np.ndarray


class Outcome(NamedTuple):
    """How one target fared. ``status`` is "ok", "not converged", or why there is no error to give."""

    test_error: float
    status: str


Answers = Generator[tuple[np.ndarray, bool], None, None]
"""For each target, the labels that its SVM gives the test rows, and whether it converged."""


def fit_svms(train: Examples, test: Examples, solver: str) -> Iterator[Outcome]:
    """Yields, in order, the outcome of ``LinearSVC``'s default objective on each target's rows."""
    obstacles = [_obstacle(*labels) for labels in zip(train.labels.T, test.labels.T, strict=True)]
    usable = train._replace(labels=train.labels[:, [obstacle is None for obstacle in obstacles]])
    with closing(SOLVERS[solver](usable, test.features)) as answers:
        for obstacle, truth in zip(obstacles, test.labels.T, strict=True):
            if obstacle:
                yield Outcome(np.nan, obstacle)
            else:
                called, converged = next(answers)
                yield Outcome(
                    float(np.mean((called != truth)[truth >= 0])), "ok" if converged else "not converged"
                )


def _obstacle(train: np.ndarray, test: np.ndarray) -> str | None:
    if len(classes := np.unique(train[train >= 0])) < 2:
        return "one class" if len(classes) else "no training labels"
    return None if (test >= 0).any() else "no test labels"


def _together(train: Examples, test: np.ndarray) -> Answers:
    """A column for each target of two classes, and otherwise for each class against the rest."""
    classes = [np.unique(labels[labels >= 0]) for labels in train.labels.T]
    columns = [(target, label) for target, own in enumerate(classes) for label in own[len(own) == 2 :]]

    def fit() -> Iterator[tuple[np.ndarray, bool]]:
        each = max(1, _LABELS_PER_CALL // len(train.labels))
        for start in range(0, len(columns), each):
            targets, yes = np.transpose(columns[start : start + each])
            labels = train.labels[:, targets]
            weights, bias, converged = map(
                np.asarray, linear_svm(train.features, labels == yes, where=labels >= 0)
            )
            yield from zip((test @ weights + bias).T, converged, strict=True)

    fitted = fit()
    for own in classes:
        best, called = np.full(len(test), 0 if len(own) == 2 else -np.inf), np.full(len(test), own[0])
        converged = True
        for label, (score, done) in zip(own[len(own) == 2 :], fitted, strict=False):
            best, called, converged = (
                np.maximum(score, best),
                np.where(score > best, label, called),
                converged and done,
            )
        yield called, converged


def _by_liblinear(train: Examples, test: np.ndarray) -> Answers:
    from joblib import cpu_count
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.svm import LinearSVC

    def fit(labels: np.ndarray) -> tuple[np.ndarray, bool]:
        svm = LinearSVC(random_state=0).fit(train.features[labels >= 0], labels[labels >= 0])
        return svm.predict(test), svm.n_iter_ < svm.max_iter

    threads = max(1, min(cpu_count(), _MEMORY_BUDGET // (_BYTES_PER_VALUE * train.features.size)))
    # With fewer rows than features liblinear solves the dual, whose random stream threads would share.
    pool = ThreadPoolExecutor(1 if (train.labels >= 0).sum(axis=0).min() < test.shape[1] else threads)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        try:
            yield from pool.map(fit, train.labels.T)
        finally:
            pool.shutdown(cancel_futures=True)


SOLVERS = {"jax": _together, "sklearn": _by_liblinear}
