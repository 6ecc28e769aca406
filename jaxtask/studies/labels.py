"""What labels alone say: how hard each task is, and what transfers to what (Tran et al., ICCV 2019)."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

import jaxtask  # Loads JAX on first use, so hardness and mistakes do not wait for it.
from jaxtask._core.errors import InputError
from jaxtask._core.notes import Note, as_notes
from jaxtask._core.wording import listing
from jaxtask.data import Dataset
from jaxtask.studies._shared.pairs import chosen_tasks, pair_entropies

__all__ = ["Hardness", "Transferability", "measure_hardness", "measure_transferability"]

_FEW_ROWS_PER_CLASS = 20
_LEVEL = 0.05
_NEGLIGIBLE = 0.0005  # nats
_MOST_PAIRS = 10**7
_COMPARISON = "target best next difference low high rows decided"
_COLUMNS = (
    "source target conditional_entropy hardness mutual_information majority_error rows "
    "heldout_entropy shuffled_entropy explained supported source_classes"
)


class Hardness(NamedTuple):
    """A data set's name, and its ``tasks``, hardest first.

    A task has its ``hardness`` H(Y) in nats, its number of ``classes``, its ``balance`` H(Y) / log(classes),
    its ``majority_label``, the ``majority_error`` of always giving that, and its number of labelled ``rows``.
    """

    name: str
    tasks: pd.DataFrame
    notes: tuple[Note, ...]


class Transferability(NamedTuple):
    """How well each source should transfer to each target.

    Attributes:
        name: The data set's.
        pairs: Best first. Over the ``rows`` that both tasks label: the counted ``conditional_entropy``, the
            target's ``hardness`` and ``majority_error``, the ``mutual_information``, the ``heldout_entropy``,
            and the ``shuffled_entropy`` that an unrelated source would get. ``explained`` is 1 - held out /
            hardness. ``supported`` says that the gain is beyond chance, allowing for the number of pairs.
        comparisons: For each named target, its ``best`` source against the ``next``: the ``difference`` of
            their held-out entropies, its 95% interval from ``low`` to ``high``, and whether that is
            ``decided``.
        notes: What was left out, and warnings.
    """

    name: str
    pairs: pd.DataFrame
    comparisons: pd.DataFrame
    notes: tuple[Note, ...]


def measure_hardness(dataset: Dataset, *, split: str | None = None) -> Hardness:
    """The hardness of each task, over all rows or those of one split.

    >>> from jaxtask.data import load
    >>> measure_hardness(load({"rare": [0, 0, 0, 1], "even": [0, 1, 0, 1]})).tasks.task.tolist()
    ['even', 'rare']
    """
    rows = dataset.rows(split)
    tasks, notes = _labelled(dataset, rows, dataset.tasks)
    table = pd.DataFrame([_hardness(dataset, rows, task) for task in tasks])
    table = table.sort_values("hardness", ascending=False, kind="stable", ignore_index=True)
    if len(constant := table.task[table.classes == 1]):
        notes.append(f"{listing(constant)}: all rows have one label, so there is nothing to learn.")
    if len(thin := table.task[table.rows < _FEW_ROWS_PER_CLASS * (table.classes - 1)]):
        notes.append(
            f"{listing(thin)}: few rows per class, so more data would probably show a higher hardness."
        )
    return Hardness(_name(dataset, split), table, as_notes([*dataset.notes, *notes]))


def _hardness(dataset: Dataset, rows: np.ndarray, task: str) -> dict[str, object]:
    column = dataset.task_index(task)
    counts = np.bincount(dataset.labels[rows, column] + 1)[1:]
    shares = np.sort(counts[counts > 0]) / counts.sum()
    hardness = shares @ np.log(1 / shares)
    return {
        "task": task,
        "hardness": hardness,
        "classes": len(shares),
        "balance": min(hardness / np.log(len(shares)), 1) if len(shares) > 1 else np.nan,
        "majority_label": dataset.label_names[column][counts.argmax()],
        "majority_error": 1 - shares[-1],
        "rows": counts.sum(),
    }


def measure_transferability(
    dataset: Dataset,
    *,
    sources: Sequence[str] | None = None,
    targets: Sequence[str] | None = None,
    split: str | None = None,
    rank_by: Literal["explained", "entropy"] = "explained",
    seed: int = 0,
) -> Transferability:
    """The conditional entropy of each target given each other task, with what it takes to judge it.

    Args:
        dataset: The labels.
        sources: Task names; by default all.
        targets: Task names; by default all. Naming them also compares each one's two best sources.
        split: Use only its rows.
        rank_by: "explained" puts supported pairs first, by the share of H(Y) that the source removes.
            "entropy" is the paper's order, which also favours near-constant targets and sources of many
            classes.
        seed: Seeds the resampling.

    >>> from jaxtask.data import load
    >>> data = load({"flies": [0, 0, 1, 1] * 20, "wings": [0, 0, 1, 1] * 20, "black": [0, 1, 0, 1] * 20})
    >>> measure_transferability(data, targets=["flies"]).pairs[["source", "supported"]].values.tolist()
    [['wings', True], ['black', False]]
    """
    if rank_by not in ("explained", "entropy"):
        raise InputError(f'rank_by must be "explained" or "entropy", not {rank_by!r}.')
    rows = dataset.rows(split)
    source_names, notes = _labelled(dataset, rows, chosen_tasks(dataset, sources))
    target_names, more = _labelled(dataset, rows, chosen_tasks(dataset, targets))
    if len(source_names) * len(target_names) > _MOST_PAIRS:
        raise InputError(f"There are over {_MOST_PAIRS:,} pairs of tasks. Name some sources or targets.")
    alone = len({*source_names, *target_names}) == 1
    if alone and (sources is None or targets is None):
        problem = f"Transfer needs two tasks or more, and {dataset.name} has only {listing(source_names)}."
        raise InputError(" ".join([problem, *dataset.notes]))
    pairs = pair_entropies(dataset, rows, source_names, target_names)
    pairs = pairs if alone else pairs[pairs.source != pairs.target]
    if not pairs.rows.any():
        raise InputError(
            "No row has labels of both a source and a target. The tasks must label the same examples."
        )
    pairs = _rank(_judge(pairs), rank_by)
    compared = [] if targets is None else list(_compare(dataset, rows, pairs, seed))
    comparisons = pd.DataFrame(compared, columns=_COMPARISON.split())
    notes = [*dataset.notes, *notes, *more, *_warnings(pairs)]
    return Transferability(_name(dataset, split), pairs, comparisons, as_notes(notes))


def _name(dataset: Dataset, split: str | None) -> str:
    return dataset.name if split is None else f"{dataset.name} ({split})"


def _labelled(dataset: Dataset, rows: np.ndarray, tasks: Sequence[str]) -> tuple[list[str], list[str]]:
    """The tasks that label some of the rows, and a note on the others."""
    has_labels = dict(zip(dataset.tasks, (dataset.labels >= 0)[rows].any(axis=0), strict=True))
    kept = [task for task in tasks if has_labels[task]]
    empty = [task for task in tasks if not has_labels[task]]
    if not kept:
        raise InputError(f"{listing(empty)}: no label in the chosen rows of {dataset.name}. Choose others.")
    return kept, [f"Left out {listing(empty)}: no label in the chosen rows."] if empty else []


def _judge(pairs: pd.DataFrame) -> pd.DataFrame:
    from scipy.special import chdtrc

    pairs = pairs.rename(columns={"heldout": "heldout_entropy", "shuffled": "shuffled_entropy"})
    explained = (1 - pairs.heldout_entropy / pairs.hardness.where(pairs.hardness > 0)).clip(lower=0)
    # A G-test. Its degrees of freedom are its mean under shuffling, which holds for sparse tables too.
    freedom = (2 * pairs.rows * (pairs.hardness - pairs.shuffled_entropy)).clip(lower=1)
    chance = chdtrc(freedom, 2 * pairs.rows * pairs.mutual_information)
    supported = (chance < _LEVEL / len(pairs)) & (explained > 0)
    return pairs.assign(explained=explained, supported=supported)[_COLUMNS.split()]


def _rank(pairs: pd.DataFrame, rank_by: str) -> pd.DataFrame:
    keys = {"supported": False, "explained": False} if rank_by == "explained" else {}
    keys |= {"conditional_entropy": True, "hardness": False}
    return pairs.sort_values(list(keys), ascending=list(keys.values()), ignore_index=True)


def _compare(dataset: Dataset, rows: np.ndarray, pairs: pd.DataFrame, seed: int) -> Iterator[tuple]:
    import jax

    for target, ranked in pairs[pairs.explained.notna()].groupby("target", sort=False):
        names = ranked.source.head(2).tolist()
        labels = dataset.labels[:, [dataset.task_index(task) for task in (*names, target)]][rows]
        shared = (labels >= 0).all(axis=1)
        if len(names) == 2 and shared.sum() > 1:
            first, second, own = labels.T
            found = jaxtask.compare_sources(
                jax.random.key(seed), first=first, second=second, target=own, where=shared
            )
            decided = bool(found.high < -_NEGLIGIBLE and ranked.supported.iloc[0])
            yield target, *names, *map(float, found[:3]), int(found.rows), decided


def _warnings(pairs: pd.DataFrame) -> Iterator[str]:
    widest = pairs.loc[pairs.groupby("source", sort=False).rows.idxmax()]
    thin = widest[widest.rows < _FEW_ROWS_PER_CLASS * widest.source_classes]
    if len(thin):
        yield Note(
            f"{listing(thin.source)}: few rows per class as a source (down to "
            f"{(thin.rows / thin.source_classes).min():.1f}), so the counted H(Y|Z) is biased low. "
            "Trust the held-out value.",
            "warning",
        )
    if len(constant := pairs.groupby("target", sort=False).hardness.max().loc[lambda most: most == 0]):
        yield f"{listing(constant.index)}: all rows have one label, so H(Y|Z) is 0 from any source."
    if apart := int((pairs.rows == 0).sum()):
        yield f"Pairs with no labelled row in common have no values: {apart:,} of {len(pairs):,}."
