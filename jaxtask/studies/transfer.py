"""Tran et al.'s experiment: does conditional entropy predict the error of a transferred network?"""

import json
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy.stats import pearsonr

from jaxtask.data import Dataset, ensure_row_splits, load_images
from jaxtask.data.dataset import listing
from jaxtask.studies._pairs import chosen_tasks, pair_entropies
from jaxtask.studies._run import Data, as_source, digest
from jaxtask.studies._sweep import Record, Sweep
from jaxtask.studies.train import TrainSettings
from jaxtask.training import AUGMENTATIONS

__all__ = ["Transfer", "TransferSettings", "measure_transfer"]

_MANY_CLASSES = 20
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TransferSettings:
    """What to transfer.

    Attributes:
        training: How each source's network is trained; ``jaxtask.studies.train.TRAN_2019`` is the paper's
            way.
        sources: The tasks to train on; by default all.
        targets: The tasks to transfer to; by default all with at most 20 classes, since each class costs an
            SVM.
    """

    training: TrainSettings = field(default_factory=TrainSettings)
    sources: Sequence[str] | None = None
    targets: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.training.few_shot or self.training.task is not None:
            raise ValueError(
                "Transfer trains supervised networks on its sources: leave method and task unset."
            )


class Transfer(NamedTuple):
    """Predictions from the training labels, beside errors on the test rows.

    Attributes:
        name: The data set's.
        pairs: Per source and target: the entropies, the SVM's ``test_error``, the ``majority_error`` of
            always giving the commonest training label, their difference ``gain``, Theorem 1's ``bound`` on
            the training log-likelihood, and a ``status``.
        sources: Per source: ``hardness`` and its own network's ``dedicated_error``; and over its targets,
            Pearson's ``r`` and ``p`` of conditional entropy against test error, of H(Y) alone against test
            error (``hardness_r``), and of mutual information against gain (``information_r``).
        hardness: One row: ``r`` and ``p`` of hardness against dedicated error, over the ``compared`` sources.
        unfinished: The sources that other jobs have yet to finish.
        notes: What was left out or assumed.
    """

    name: str
    pairs: pd.DataFrame
    sources: pd.DataFrame
    hardness: pd.DataFrame
    unfinished: tuple[str, ...]
    notes: tuple[str, ...]


def measure_transfer(
    data: Data, settings: TransferSettings, out: str | os.PathLike[str], *, job: tuple[int, int] | None = None
) -> Transfer:
    """Trains a network for each source, freezes it, and fits a linear SVM on its features for each target.

    All finished work is kept in ``out``, so the same call again resumes, and may add sources and targets.

    Args:
        data: A Dataset with images, or where to find one.
        settings: What to transfer.
        out: The sweep's folder.
        job: ``(i, n)`` does every n-th source from the i-th, counting from 1. By default the hosts of
            ``jax.distributed`` divide them so. The result covers all the finished sources in ``out``.
    """
    index, jobs = job or (jax.process_index() + 1, jax.process_count())
    if not 1 <= index <= jobs:
        raise ValueError(f"There is no job {index} of {jobs}: jobs count from 1.")
    data = as_source(data)
    dataset = data if isinstance(data, Dataset) else data.load()
    sources, targets, notes = _choose(dataset, settings)
    sweep = _open(dataset, settings.training, Path(out))

    def missing(source: str, records: Mapping[str, Record]) -> list[str]:
        done = records[source]["targets"] if source in records else ()
        return [target for target in targets if target != source and target not in done]

    records, failed = sweep.records(), {}
    constant = [source for source in sources if _classes(sweep.dataset, source) < 2]
    if constant:
        notes.append(f"Left out the sources {listing(constant)}: they have one class or none in training.")
    if not (sources := [source for source in sources if source not in constant]):
        raise ValueError(
            f"There is nothing to learn: {listing(constant)} have fewer than two classes in training."
        )
    mine = [
        source for source in sources[index - 1 :: jobs] if source not in records or missing(source, records)
    ]
    for number, source in enumerate(mine, 1):
        _log.info("Source %d of %d: %s", number, len(mine), source)
        training = replace(settings.training, task=source)
        try:
            sweep.complete(data, training, missing(source, records), records.get(source))
        except FloatingPointError as error:
            failed[source] = error
            notes.append(f"Left out the source {source!r}. {error}")

    records = sweep.records()
    finished = {name: records[name] for name in sources if name in records and not missing(name, records)}
    if failed and not finished:
        raise next(iter(failed.values()))
    unfinished = tuple(source for source in sources if source not in finished and source not in failed)
    if unfinished:
        notes.append(
            f"Other jobs have yet to finish {listing(unfinished)}. Then run it again for the whole result."
        )
    return _summarise(sweep, finished, targets, unfinished, [*sweep.dataset.notes, *notes])


def _choose(dataset: Dataset, settings: TransferSettings) -> tuple[list[str], list[str], list[str]]:
    sources, targets = chosen_tasks(dataset, settings.sources), chosen_tasks(dataset, settings.targets)
    if len(dataset.tasks) < 2:
        raise ValueError(
            f"Transfer needs two tasks or more, and {dataset.name} has only {listing(dataset.tasks)}. "
            "Give a table with a column of image paths and several columns of labels."
        )
    large = [task for task in targets if len(dataset.label_names[dataset.task_index(task)]) > _MANY_CLASSES]
    if settings.targets is not None or not large or large == targets:
        return sources, targets, []
    note = f"Tasks of over {_MANY_CLASSES} classes are targets only if named: {listing(large)}."
    return sources, [task for task in targets if task not in large], [note]


def _open(dataset: Dataset, training: TrainSettings, folder: Path) -> Sweep:
    size = AUGMENTATIONS[training.augmentation or "none"].stored_size(training.image_size)
    images = load_images(dataset, size=size, skip_unreadable=training.skip_unreadable)
    dataset = ensure_row_splits(dataset, val=False)
    splits = {name: rows[images.readable[rows]] for name, rows in dataset.splits.items()}
    names = np.frombuffer(json.dumps(dataset.tasks).encode(), np.uint8)
    digests = {
        "labels": digest(names, dataset.labels.astype("<i4")),
        "splits": digest(*(splits[name].astype("<i8") for name in sorted(splits))),
        "images": digest(images.pixels),
    }
    return Sweep(folder, replace(dataset, splits=splits), {"training": asdict(training), "digests": digests})


def _known(dataset: Dataset, task: str, split: str) -> np.ndarray:
    labels = dataset.labels[dataset.splits[split], dataset.task_index(task)]
    return labels[labels >= 0]


def _classes(dataset: Dataset, task: str) -> int:
    return len(np.unique(_known(dataset, task, "train")))


def _baselines(dataset: Dataset, tasks: Sequence[str]) -> pd.DataFrame:
    """Per task, the test error of always giving its commonest training label."""
    lines = []
    for task in tasks:
        train, test = _known(dataset, task, "train"), _known(dataset, task, "test")
        error = np.mean(test != np.bincount(train).argmax()) if len(train) and len(test) else np.nan
        lines.append((error, len(train), len(test)))
    return pd.DataFrame(lines, index=tasks, columns=["majority_error", "train_rows", "test_rows"])


def _correlation(x: pd.Series, y: pd.Series) -> tuple[float, float]:
    """Pearson's r and p; NaN for fewer than three points, or if either side differs only by rounding."""
    both = x.notna() & y.notna()
    if both.sum() < 3 or min(np.ptp(x[both]), np.ptp(y[both])) < 1e-5:
        return np.nan, np.nan
    result = pearsonr(x[both], y[both])
    return float(result.statistic), float(result.pvalue)


def _summarise(
    sweep: Sweep,
    records: Mapping[str, Record],
    targets: Sequence[str],
    unfinished: tuple[str, ...],
    notes: list[str],
) -> Transfer:
    if not records:
        return Transfer(
            sweep.dataset.name, pd.DataFrame(), pd.DataFrame(), pd.DataFrame(), unfinished, tuple(notes)
        )
    dataset, tasks = sweep.dataset, list(dict.fromkeys([*targets, *records]))
    entropies = pair_entropies(dataset, dataset.splits["train"], list(records), tasks).drop(
        columns="majority_error"
    )
    entropies = entropies.join(_baselines(dataset, tasks), on="target")
    own = entropies[entropies.source == entropies.target].set_index("source")
    pairs = entropies[(entropies.source != entropies.target) & entropies.target.isin(targets)]
    outcomes = [
        records[source]["targets"][target] for source, target in zip(pairs.source, pairs.target, strict=True)
    ]
    measured = pd.DataFrame(outcomes, pairs.index, ["test_error", "source_log_likelihood", "status"])
    pairs = pairs.join(measured.astype({"test_error": float, "source_log_likelihood": float}))
    pairs = pairs.assign(
        gain=pairs.majority_error - pairs.test_error,
        bound=pairs.source_log_likelihood - pairs.conditional_entropy,
    )
    columns = (
        "source target conditional_entropy hardness mutual_information test_error majority_error gain bound"
    )
    pairs = pairs[[*columns.split(), "rows", "train_rows", "test_rows", "status"]].reset_index(drop=True)

    lines = []
    for source, record in records.items():
        some = pairs[pairs.source == source].dropna(subset=["conditional_entropy", "test_error"])
        line = {"source": source, "targets": len(some)}
        line["r"], line["p"] = _correlation(some.conditional_entropy, some.test_error)
        line["hardness_r"], line["hardness_p"] = _correlation(some.hardness, some.test_error)
        line["information_r"], line["information_p"] = _correlation(some.mutual_information, some.gain)
        line |= {"mean_gain": some.gain.mean(), "classes": own.source_classes[source]}
        line |= {"hardness": own.hardness[source], "dedicated_error": record["dedicated_error"]}
        line |= {"majority_error": own.majority_error[source], "log_likelihood": record["log_likelihood"]}
        lines.append(line | {"network": sweep.network(source).name})
    sources = pd.DataFrame(lines).astype({"dedicated_error": float})

    # One task of very many classes would make any such correlation look perfect.
    sources["compared"] = (sources.classes <= _MANY_CLASSES) & sources.dedicated_error.notna()
    comparable = sources[sources.compared]
    r, p = _correlation(comparable.hardness, comparable.dedicated_error)
    hardness = pd.DataFrame({"r": [r], "p": [p], "sources": [len(comparable)]})
    return Transfer(dataset.name, pairs, sources, hardness, unfinished, (*notes, *_warnings(pairs, sources)))


def _warnings(pairs: pd.DataFrame, sources: pd.DataFrame) -> list[str]:
    notes = []
    for status, some in pairs[pairs.status != "ok"].groupby("status"):
        if status == "not converged":
            notes.append(f"{len(some):,} of {len(pairs):,} SVMs did not converge. Their errors are included.")
        else:
            notes.append(f"The targets {listing(some.target.unique())} have no test error: {status}.")
    if len(weak := sources.source[sources.dedicated_error >= sources.majority_error]):
        notes.append(
            f"The networks of {listing(weak)} do no better on their own task than its majority class."
        )
    if len(unseen := sources.source[sources.dedicated_error.isna()]):
        notes.append(f"{listing(unseen)} have no dedicated error: no test row has a class seen in training.")
    return notes
