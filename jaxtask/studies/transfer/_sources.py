"""One source of a transfer: its network, its SVMs, and the file that keeps their results."""

import json
import warnings
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, TypedDict

import jax
import numpy as np
from scipy.special import log_softmax

from jaxtask import legacy
from jaxtask._core.errors import InputError
from jaxtask._core.files import folder_name, read_record, write_whole
from jaxtask._core.progress import track
from jaxtask.data import Dataset
from jaxtask.data.loading import Data
from jaxtask.metrics import linear_svm
from jaxtask.runs import Run, TrainSettings, train
from jaxtask.training.folder import differences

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


_FORMAT_VERSION = 2
_ROWS_PER_HEAD = 4096


class Fixed(TypedDict):
    training: dict[str, Any]
    digests: dict[str, str]


class _Target(TypedDict):
    test_error: float | None
    status: str
    svm: NotRequired[str]
    source_log_likelihood: float | None


class Record(TypedDict):
    """``results/source-SOURCE.json``."""

    format_version: int
    begun_by: NotRequired[str]
    fixed: Fixed
    source: str
    dedicated_error: float | None
    log_likelihood: float | None
    targets: dict[str, _Target]


@dataclass(frozen=True, eq=False)
class TransferFolder:
    """A folder that holds ``networks/SOURCE``, a training run, and ``results/SOURCE.json``.

    Sources share no file, so jobs need no coordination and folders can be merged by copying.

    Attributes:
        folder: Where it is kept.
        dataset: The data, with "train" and "test" rows that all have readable images.
        fixed: The settings and digests of the data that all its results must share.
        begun_by: The release that wrote its first result.
    """

    folder: Path
    dataset: Dataset
    fixed: Fixed
    begun_by: str

    def records(self) -> dict[str, Record]:
        """What has been kept, by source. Results of other settings or data are refused."""
        records = {}
        for record in _read_all(self.folder):
            if changes := list(
                differences(record["fixed"], self.fixed, {"training": asdict(TrainSettings())})
            ):
                raise InputError(
                    f"{self.folder} holds a transfer run with other settings or data: {'; '.join(changes)}. "
                    "Only the sources and targets may change. Restore them, or train again in another folder."
                )
            records[record["source"]] = record
        return records

    def network(self, source: str) -> Path:
        """The run folder of a source."""
        return self.folder / "networks" / folder_name(source)

    def complete(
        self, data: Data, solver: str, settings: TrainSettings, targets: Sequence[str], kept: Record | None
    ) -> None:
        """Trains or reopens the network of ``settings.task``, and keeps each target's result as it comes."""
        source, dataset = str(settings.task), self.dataset
        run = train(data, settings, self.network(source), devices=jax.local_devices())
        columns = [dataset.task_index(target) for target in targets]
        train_rows, test_rows = dataset.splits["train"], dataset.splits["test"]
        training = Examples(run.features(train_rows), dataset.labels[train_rows][:, columns])
        testing = Examples(run.features(test_rows), dataset.labels[test_rows][:, columns])
        labels = dataset.labels[:, dataset.task_index(source)]
        likelihood, _ = _score(run, training.features, labels[train_rows])
        _, predicted = _score(run, testing.features, labels[test_rows])

        # A network has no error of its own if all test classes are new, as CelebA's identities are.
        testable = np.isin(labels[test_rows], run.classes).any()
        known = labels[test_rows] >= 0
        record: Record = kept or {
            "format_version": _FORMAT_VERSION,
            "begun_by": self.begun_by,
            "fixed": self.fixed,
            "source": source,
            "dedicated_error": _mean(predicted != labels[test_rows], known & testable),
            "log_likelihood": _mean(likelihood, ~np.isnan(likelihood)),
            "targets": {},
        }
        self._keep(record)
        for column, outcome in enumerate(track(fit_svms(training, testing, solver), "SVMs", len(targets))):
            shared = ~np.isnan(likelihood) & (training.labels[:, column] >= 0)
            record["targets"][targets[column]] = {
                "test_error": None if np.isnan(outcome.test_error) else outcome.test_error,
                "status": outcome.status,
                "svm": solver,
                "source_log_likelihood": _mean(likelihood, shared),
            }
            self._keep(record)

    def _keep(self, record: Record) -> None:
        path = self.folder / "results" / f"source-{self.network(record['source']).name}.json"
        write_whole(path, json.dumps(record, indent=1).encode())


def first_record(folder: Path) -> Record | None:
    """One of the folder's results, if it has any. All have the same settings and digests."""
    return next(_read_all(folder), None)


def _read_all(folder: Path) -> Iterator[Record]:
    remedy = "Move it away, and its source will be measured again."
    for path in sorted((folder / "results").glob("source-*.json")):
        yield legacy.upgrade_transfer(read_record(path, Record, newest=_FORMAT_VERSION, remedy=remedy))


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
