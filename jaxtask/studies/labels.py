"""What labels alone say: how hard each task is, and what transfers to what (Tran et al., ICCV 2019)."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

import jaxtask  # Loads JAX on first use, so hardness and mistakes do not wait for it.
from jaxtask._core.errors import InputError, listing
from jaxtask._core.notes import Note, as_notes, reported
from jaxtask._core.progress import track
from jaxtask.data import Dataset
from jaxtask.data.loading import Data, as_dataset

__all__ = ["Hardness", "Transferability", "measure_hardness", "measure_transferability"]

_FEW_ROWS_PER_CLASS = 20
_LEVEL = 0.05
_NEGLIGIBLE = 0.0005  # nats
LEAST_GAIN = 0.01  # of H(Y)
_MOST_PAIRS = 10**7
_SMALL_JOB = 10**7  # rows and cells, over all pairs
_COMPARISON = "target best next difference low high rows decided"
_COLUMNS = (
    "source target conditional_entropy hardness mutual_information majority_error rows "
    "heldout_entropy shuffled_entropy explained supported source_classes clear"
)


@reported
class Hardness(NamedTuple):
    """The result of ``measure_hardness``: the data set's ``name``, and its ``tasks``, hardest first.

    A task has its ``hardness`` H(Y) in nats, its number of ``classes``, its ``balance`` H(Y) / log(classes),
    its ``majority_label``, the ``majority_error`` of always giving that, and its number of labelled ``rows``.
    """

    name: str
    tasks: pd.DataFrame
    notes: tuple[Note, ...]


@reported
class Transferability(NamedTuple):
    """How well each source should transfer to each target.

    Attributes:
        name: The name of the data set.
        pairs: One row per source and target, best first. Over the ``rows`` that both label: the counted
            ``conditional_entropy``, the target's ``hardness`` and ``majority_error``, the
            ``mutual_information``, the ``heldout_entropy``, and the ``shuffled_entropy`` of an unrelated
            source. ``explained`` is 1 - heldout_entropy / hardness. ``supported`` marks a gain that is
            significant at the 5% level, allowing for the number of pairs, and ``clear`` one that is also 1%
            or more. Groups of rows are held out whole.
        comparisons: For each named target, its ``best`` source against the ``next``: the ``difference`` of
            their held-out entropies, its 95% interval ``low`` to ``high``, and whether that has ``decided``
            the winner.
        notes: What was left out, and warnings.
    """

    name: str
    pairs: pd.DataFrame
    comparisons: pd.DataFrame
    notes: tuple[Note, ...]


def measure_hardness(dataset: Data, *, split: str | None = None) -> Hardness:
    """The hardness of each task, over all rows or those of one split.

    >>> measure_hardness({"rare": [0, 0, 0, 1], "even": [0, 1, 0, 1]}).tasks.task.tolist()
    ['even', 'rare']
    """
    dataset = as_dataset(dataset)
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
    dataset: Data,
    *,
    sources: Sequence[str] | None = None,
    targets: Sequence[str] | None = None,
    split: str | None = None,
    rank_by: Literal["explained", "entropy"] = "explained",
    seed: int = 0,
) -> Transferability:
    """Measures the conditional entropy of each target given each other task, and its significance.

    Args:
        dataset: The labels, as a path, a table or a Dataset.
        sources: Task names; by default all.
        targets: Task names; by default all. Naming them also compares each one's two best sources.
        split: Use only the rows of this split.
        rank_by: "explained" puts supported pairs first, by the share of H(Y) that the source removes.
            "entropy" is the paper's order, which also favours near-constant targets and sources of many
            classes.
        seed: Seeds the resampling.

    >>> data = {"flies": [0, 0, 1, 1] * 20, "wings": [0, 0, 1, 1] * 20, "black": [0, 1, 0, 1] * 20}
    >>> measure_transferability(data, targets=["flies"]).pairs[["source", "supported"]].values.tolist()
    [['wings', True], ['black', False]]
    """
    if rank_by not in ("explained", "entropy"):
        raise InputError(f'rank_by must be "explained" or "entropy", not {rank_by!r}.')
    dataset = as_dataset(dataset, sources, targets)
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
    order = {"supported": False, "explained": False} if rank_by == "explained" else {}
    order |= {"conditional_entropy": True, "hardness": False}
    pairs = _tested(dataset, rows, pairs).sort_values(
        [*order], ascending=[*order.values()], ignore_index=True
    )
    compared = [] if targets is None else list(_compare(dataset, rows, pairs, seed))
    comparisons = pd.DataFrame(compared, columns=_COMPARISON.split())
    notes = [*dataset.notes, *notes, *more, *_warnings(pairs)]
    return Transferability(_name(dataset, split), pairs, comparisons, as_notes(notes))


def chosen_tasks(dataset: Dataset, names: Sequence[str] | None) -> list[str]:
    """The named tasks, checked and each once; all for None."""
    if names is None:
        return list(dataset.tasks)
    names = [names] if isinstance(names, str) else names
    if not names:
        raise InputError("The list of tasks is empty. Name some, or give None for all.")
    return [dataset.tasks[dataset.task_index(name)] for name in dict.fromkeys(names)]


def _labels_of(dataset: Dataset, rows: np.ndarray, tasks: Sequence[str]) -> np.ndarray:
    """``[rows, tasks]`` in the narrowest type, without a wide copy on the way."""
    columns, step = [dataset.task_index(task) for task in tasks], 2**18 // len(dataset.tasks) + 1
    narrow = np.min_scalar_type(-max(len(dataset.label_names[column]) for column in columns) - 2)
    labels = np.empty((len(rows), len(columns)), narrow)
    for start in range(0, len(rows), step):
        labels[start : start + step] = dataset.labels.take(rows[start : start + step], 0).take(columns, 1)
    return labels


def pair_entropies(
    dataset: Dataset, rows: np.ndarray, sources: Sequence[str], targets: Sequence[str]
) -> pd.DataFrame:
    """A row for each source and target, in that order, with the fields of ``entropy_table``."""
    z = _labels_of(dataset, rows, sources)
    y = z if list(sources) == list(targets) else _labels_of(dataset, rows, targets)
    # Each group of class counts is compiled apart. A small job ends sooner as one group, of the largest.
    most_z, most_y = (max(int(side.max(initial=0)) + 1, 2) for side in (z, y))
    work = len(rows) + min(most_z * most_y, 2**16 + 16 * len(rows))
    small = len(sources) * len(targets) * work <= _SMALL_JOB
    known = z >= 0
    where = known, known if y is z else y >= 0
    table = jaxtask.entropy_table(
        sources=z.clip(0, out=z),
        targets=y.clip(0, out=y),
        num_source=most_z if small else None,
        num_target=most_y if small else None,
        where=where,
    )
    pairs = pd.MultiIndex.from_product([sources, targets], names=["source", "target"]).to_frame(index=False)
    return pairs.assign(**{name: np.asarray(values).ravel() for name, values in table._asdict().items()})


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


def _tested(dataset: Dataset, rows: np.ndarray, pairs: pd.DataFrame) -> pd.DataFrame:
    """The pairs with the share of H(Y) that each explains on held-out rows, and whether it is significant."""
    from scipy.special import chdtrc

    heldout, effect = pairs.heldout, np.ones(len(pairs))
    if dataset.groups is not None:
        heldout, effect = _by_groups(dataset, rows, pairs)
    bias = pairs.hardness - pairs.shuffled
    explained = (1 - heldout / pairs.hardness.where(pairs.hardness > 0)).clip(lower=0)
    # A G-test. Its degrees of freedom are its mean under shuffling, which holds for sparse tables too.
    freedom = (2 * pairs.rows * bias).clip(lower=1)
    chance = chdtrc(freedom, 2 * pairs.rows * pairs.mutual_information / effect)
    supported = (chance < _LEVEL / len(pairs)) & (explained > 0)
    return pairs.assign(
        heldout_entropy=heldout,
        shuffled_entropy=(pairs.shuffled - (effect - 1) * bias).clip(lower=0),
        explained=explained,
        supported=supported,
        clear=supported & (explained >= LEAST_GAIN),
    )[_COLUMNS.split()]


def _by_groups(dataset: Dataset, rows: np.ndarray, pairs: pd.DataFrame) -> np.ndarray:
    """Each pair's held-out entropy, and the design effect by which groups raise what chance gives."""
    labels, found = dict(zip(dataset.tasks, dataset.labels[rows].T.copy(), strict=True)), []
    groups = np.asarray(dataset.groups)[rows]
    for source, target in track(pairs[["source", "target"]].to_numpy(), "Holding out groups", len(pairs)):
        both = (labels[source] >= 0) & (labels[target] >= 0)
        units = np.arange(len(rows)) if source in dataset.subjects else groups  # No id predicts new subjects.
        own = by_group(labels[source][both], labels[target][both], units[both]) if both.any() else None
        found.append((own.losses.sum() / own.rows.sum(), own.design_effect) if own else (np.nan, 1))
    return np.transpose(found)


class Grouped(NamedTuple):
    """Each group's summed held-out ``losses`` and ``rows``, and the rows that count as one independent."""

    losses: np.ndarray
    rows: np.ndarray
    design_effect: float


def by_group(source: np.ndarray, target: np.ndarray, groups: np.ndarray) -> Grouped:
    """The held-out H(Y|Z) with each group left out whole, and Rao and Scott's correction of a G-test.

    Labels are 0 or more. With a row in each group, the loss is that of ``estimator="heldout"``.
    """
    from scipy.optimize import minimize_scalar

    z, y, g = (pd.factorize(each)[0] for each in (source, target, groups))
    pair = pd.factorize(z * len(y) + y)[0]
    _, first, n = np.unique(pair * len(y) + g, return_index=True, return_counts=True)
    z, y, g, pair, rows = z[first], y[first], g[first], pair[first], n.sum()

    def total(key: np.ndarray) -> np.ndarray:
        own = pd.factorize(key)[0]
        return np.bincount(own, n)[own]

    of_z, of_y, of_g, own_z, own_y = map(total, (z, y, g, g * rows + z, g * rows + y))
    marginal = (of_y - own_y + 0.5) / (rows - of_g + 0.5 * (y.max() + 1))
    in_class, in_cell = of_z - own_z, total(pair) - n

    def losses(power: float) -> np.ndarray:
        return n * np.log((in_class + 2.0**power) / (in_cell + 2.0**power * marginal))

    best = minimize_scalar(lambda power: losses(power).sum(), bounds=(-10, 20), options={"xatol": 0.2}).x
    # The mean of Pearson's statistic if the tasks were unrelated, from the pairs of rows within each group.
    chance = n @ (n * (rows / of_z) * (rows / of_y) - own_z * rows / of_z - own_y * rows / of_y + of_g) / rows
    effect = max(chance / max(z.max() * y.max(), 1), 1)
    return Grouped(np.bincount(g, min(losses(best), losses(40), key=np.sum)), np.bincount(g, n), effect)


def _compare(dataset: Dataset, rows: np.ndarray, pairs: pd.DataFrame, seed: int) -> Iterator[tuple]:
    for target, ranked in pairs[pairs.explained.notna()].groupby("target", sort=False):
        names = ranked.source.head(2).tolist()
        labels = _labels_of(dataset, rows, [*names, target])
        shared = labels.min(axis=1) >= 0
        if len(names) == 2 and shared.sum() > 1:
            difference, low, high = _difference(labels, shared, dataset.groups_of(rows), seed)
            decided = bool(high < -_NEGLIGIBLE and ranked.supported.iloc[0])
            yield target, *names, difference, low, high, int(shared.sum()), decided


def _difference(
    labels: np.ndarray, shared: np.ndarray, groups: np.ndarray | None, seed: int
) -> Iterable[float]:
    """The difference of two sources' held-out entropies, and its 95% interval (Student's, with groups)."""
    import jax

    from jaxtask.studies._intervals import student

    first, second, target = labels.T
    if groups is None:
        key = jax.random.key(seed)
        found = jaxtask.compare_sources(key, first=first, second=second, target=target, where=shared)
        return map(float, found[:3])
    a, b = (by_group(source[shared], target[shared], groups[shared]) for source in (first, second))
    mean, count = (a.losses - b.losses).sum() / a.rows.sum(), len(a.rows)
    spread = np.sum((a.losses - b.losses - mean * a.rows) ** 2) * count / max(count - 1, 1)
    return student("difference", mean, spread**0.5 / a.rows.sum(), count - 1).values()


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
