"""One source of a transfer: its network, its SVMs, and the file that keeps their results.

A transfer's folder holds ``networks/SOURCE``, a training run, and ``results/source-SOURCE.json``. Each
further seed has the same in ``seed-N``. Sources share no file, so jobs need no coordination and folders can
be merged by copying.
"""

import base64
import json
import warnings
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, TypedDict

import jax
import numpy as np
from scipy.special import log_softmax

from jaxtask import legacy
from jaxtask._core.files import folder_name, read_record, write_whole
from jaxtask._core.progress import track
from jaxtask.data import Dataset
from jaxtask.data.loading import Data
from jaxtask.metrics import linear_svm
from jaxtask.runs import Run, TrainSettings, train
from jaxtask.training.together import Steps, stepwise

FORMAT_VERSION = 3
UNTRAINED = ""
"""Stands for a source, in the results of the network that has learned none."""
_ROWS_PER_HEAD = 4096
_LABELS_PER_CALL = 2**25
# A fit by liblinear holds the features once in float64 and once more as its (index, value) pairs.
_BYTES_PER_VALUE = 24
_MEMORY_BUDGET = 8 * 2**30


class Fixed(TypedDict):
    """The settings and the digests of the data, which all the results in a folder must share."""

    training: dict[str, Any]
    digests: dict[str, str]
    max_rows: NotRequired[int | None]
    learned: NotRequired[list[int]]  # the rows on which the backbone was trained before


class _Target(TypedDict):
    test_error: float | None
    status: str
    svm: NotRequired[str]
    source_log_likelihood: float | None
    wrong: NotRequired[str]  # a bit for each labelled test row, in Base64


class SourceResults(TypedDict):
    """``results/source-SOURCE.json``, or ``untrained/results.json``."""

    format_version: int
    begun_by: NotRequired[str]
    fixed: Fixed
    source: str
    dedicated_error: float | None
    log_likelihood: float | None
    targets: dict[str, _Target]


class Examples(NamedTuple):
    """Features ``[rows, width]`` and labels ``[rows, targets]``, negative where missing."""

    features: np.ndarray
    labels: np.ndarray


Answers = Generator[tuple[np.ndarray, bool], None, None]
"""For each target, the labels that its SVM gives the test rows, and whether it converged."""


def read_results(folder: Path) -> dict[str, SourceResults]:
    """What the folder keeps, by source."""
    remedy = "Move it away, and its source will be measured again."
    paths = [*sorted(folder.glob("results/source-*.json")), *folder.glob("untrained/results.json")]
    stored = (read_record(path, SourceResults, newest=FORMAT_VERSION, remedy=remedy) for path in paths)
    return {results["source"]: legacy.upgrade_transfer(results) for results in stored}


def wrong_rows(target: _Target, count: int) -> np.ndarray:
    """Marks the target's labelled test rows that its SVM got wrong."""
    return np.unpackbits(np.frombuffer(base64.b64decode(target["wrong"]), np.uint8), count=count)


def measure_source(
    data: Data,
    dataset: Dataset,
    solver: str,
    tensorboard: bool,
    folder: Path,
    settings: TrainSettings,
    targets: Sequence[str],
    kept: dict[str, Any],
) -> Steps[None]:
    """Trains or reopens the network of ``settings.task``, and adds each target to what is ``kept`` of it.

    ``dataset`` has the labels of ``data``, and the "train" and "test" rows of the transfer.
    """
    source, splits = str(settings.task), (dataset.splits["train"], dataset.splits["test"])
    out, path = folder / "networks", folder / "results" / f"source-{folder_name(source)}.json"
    if kept.get("source") == UNTRAINED:
        out, path = folder / "untrained", folder / "untrained" / "results.json"
    run = yield from stepwise(train)(
        data, settings, out / folder_name(source), devices=jax.local_devices(), tensorboard=tensorboard
    )
    columns = [dataset.task_index(target) for target in targets]
    training, testing = (Examples(run.features(rows), dataset.labels[rows][:, columns]) for rows in splits)
    learned, truth = (dataset.labels[rows, dataset.task_index(source)] for rows in splits)
    likelihood, predicted = (
        _score(run, training.features, learned)[0],
        _score(run, testing.features, truth)[1],
    )
    results: dict[str, Any] = {
        "source": source,
        # A network has no error of its own if all test classes are new, as CelebA's identities are.
        "dedicated_error": _mean(predicted != truth, (truth >= 0) & np.isin(truth, run.classes).any()),
        "log_likelihood": _mean(likelihood, ~np.isnan(likelihood)),
        "targets": {},
    } | kept
    results["format_version"] = FORMAT_VERSION
    write_whole(path, json.dumps(results, indent=1).encode())
    for column, (wrong, status) in enumerate(
        track(fit_svms(training, testing, solver), "SVMs", len(targets))
    ):
        shared = _mean(likelihood, ~np.isnan(likelihood) & (training.labels[:, column] >= 0))
        results["targets"][targets[column]] = _Target(
            test_error=float(wrong.mean()) if len(wrong) else None,
            status=status,
            svm=solver,
            source_log_likelihood=shared,
            wrong=base64.b64encode(np.packbits(wrong).tobytes()).decode(),
        )
        write_whole(path, json.dumps(results, indent=1).encode())


def _score(run: Run, features: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Per row, the log-probability of its label (NaN if the head lacks it), and the predicted label."""
    outputs = np.searchsorted(run.classes, labels).clip(max=len(run.classes) - 1)
    likelihood, predicted = np.empty(len(labels)), np.empty_like(labels)
    for start in range(0, len(labels), _ROWS_PER_HEAD):
        part = slice(start, start + _ROWS_PER_HEAD)
        logs = log_softmax(run.model.head(features[part]), axis=1)
        likelihood[part] = logs[np.arange(len(logs)), outputs[part]]
        predicted[part] = run.classes[logs.argmax(axis=1)]
    return np.where(run.classes[outputs] == labels, likelihood, np.nan), predicted


def _mean(values: np.ndarray, where: np.ndarray) -> float | None:
    return float(values[where].mean()) if where.any() else None


def fit_svms(train: Examples, test: Examples, solver: str) -> Iterator[tuple[np.ndarray, str]]:
    """For each target, which labelled test rows ``LinearSVC``'s default objective gets wrong, and a status.

    The status is "ok", "not converged", or why there are no rows to give.
    """
    obstacles = [_obstacle(*labels) for labels in zip(train.labels.T, test.labels.T, strict=True)]
    usable = train._replace(labels=train.labels[:, [obstacle is None for obstacle in obstacles]])
    with closing((_by_jax if solver == "jax" else _by_liblinear)(usable, test.features)) as answers:
        for obstacle, truth in zip(obstacles, test.labels.T, strict=True):
            if obstacle:
                yield np.zeros(0, bool), obstacle
            else:
                called, converged = next(answers)
                yield (called != truth)[truth >= 0], "ok" if converged else "not converged"


def _obstacle(train: np.ndarray, test: np.ndarray) -> str | None:
    if len(classes := np.unique(train[train >= 0])) < 2:
        return "one class" if len(classes) else "no training labels"
    return None if (test >= 0).any() else "no test labels"


def _by_jax(train: Examples, test: np.ndarray) -> Answers:
    """Fits many columns at once: one for a target of two classes, or else each class against the rest."""
    classes = [np.unique(labels[labels >= 0]) for labels in train.labels.T]
    columns = [(target, label) for target, own in enumerate(classes) for label in own[len(own) == 2 :]]

    def fit() -> Iterator[tuple[np.ndarray, bool]]:
        each = max(1, _LABELS_PER_CALL // len(train.labels))
        for start in range(0, len(columns), each):
            targets, yes = np.transpose(columns[start : start + each])
            labels = train.labels[:, targets]
            svm = jax.device_get(linear_svm(train.features, labels == yes, where=labels >= 0))
            yield from zip((test @ svm.weights + svm.bias).T, svm.converged, strict=True)

    fitted = fit()
    for own in classes:
        best, called, converged = 0 if len(own) == 2 else -np.inf, own[0], True
        for label, (score, done) in zip(own[len(own) == 2 :], fitted, strict=False):
            called, converged = np.where(score > best, label, called), converged and done
            best = np.maximum(score, best)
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
