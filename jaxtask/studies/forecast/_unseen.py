"""Which classes a forecast is for, which it may learn from, and the attributes that describe them all."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxtask._core.errors import InputError, listing, suggest
from jaxtask.data import Attributes, Dataset
from jaxtask.studies._tasks import class_attributes, with_marginals
from jaxtask.studies.forecast._model import FEWEST_CLASSES


class Roles(NamedTuple):
    """Classes by their part in a forecast. None of ``pool`` is among ``base`` or ``val``.

    Attributes:
        base: The run's classes whose prototypes the map is fitted to.
        val: The run's classes on whose episodes the forecast is fitted and checked.
        pool: The classes to forecast: the table's, or else the run's.
        named: ``[tasks, way]`` of the pool; empty if tasks are to be sampled.
        own: ``[the run's classes, attributes]``, without gaps.
        unseen: ``[the table's classes, attributes]``, or ``own`` again.
        notes: What was left out or assumed.
    """

    base: np.ndarray
    val: np.ndarray
    pool: np.ndarray
    named: np.ndarray
    own: np.ndarray
    unseen: np.ndarray
    notes: list[str]


def assign_roles(
    dataset: Dataset, table: Dataset | None, named_tasks: Sequence[Sequence[str]], *, trained: bool = True
) -> Roles:
    """Divides the classes of a run's data, and of a class table if there is one."""
    dataset, table = with_marginals(dataset), table and with_marginals(table)
    source, splits = table or dataset, dataset.class_splits
    own, unseen, notes = _shared_attributes(dataset, table)
    names, known = np.array(source.class_names, object), ~np.isnan(unseen)
    named = np.array([[source.class_index(name) for name in task] for task in named_tasks], int)
    pool = np.unique(named) if named.size else _pool(dataset, table)
    if len(blank := pool[~known[pool].any(axis=1)]):
        if named.size:
            raise InputError(f"No attribute of {listing(names[blank])} is known. Add some, or name others.")
        notes.append(f"Left out {listing(names[blank])}: none of their attributes is known.")
        pool = np.setdiff1d(pool, blank)
    if "val" not in splits and table is None and not named.size and len(pool) >= FEWEST_CLASSES + 2:
        # The rest stand in for validation classes.
        pool = np.sort(np.random.default_rng(0).permutation(pool)[max(FEWEST_CLASSES, len(pool) // 2) :])
    if len(partly := pool[~known[pool].all(axis=1)]):
        notes.append(
            f"Unknown attributes of {listing(names[partly])} are taken to be the base classes' mean. "
            "The intervals do not widen for that."
        )

    asked = np.isin(np.array(dataset.class_names, object), names[pool])
    usable = ~asked & ~np.isnan(own).all(axis=1)
    if trained and len(seen := splits["base"][asked[splits["base"]]]):
        notes.append(
            f"The run was trained on {listing(dataset.class_names[i] for i in seen)}. "
            "The forecast treats them as unseen, so it is likely too low."
        )
    base, val = (held[usable[held]] for held in (splits["base"], splits.get("val", splits["novel"])))
    if "val" not in splits and len(val) < FEWEST_CLASSES:
        raise InputError(
            "A forecast is fitted on classes that the run was not trained on, and this run has no 'val' "
            f"classes and too few novel ones to spare {FEWEST_CLASSES}. Give a table of new classes "
            "(--table), or train again with a class table whose 'split' column has 'val'."
        )
    if "val" not in splits:
        notes.append(
            f"The run has no 'val' classes, so the {len(val)} other novel classes stand in for them."
        )
    if min(len(base), len(val)) < FEWEST_CLASSES:
        raise InputError(
            f"A forecast needs {FEWEST_CLASSES} base and {FEWEST_CLASSES} validation classes with "
            f"attributes, apart from those that it is for. There are {len(base)} and {len(val)}. "
            "Train with more classes."
        )
    usual = np.ma.masked_invalid(own[base]).mean(axis=0)
    own, unseen = (np.where(np.isnan(x), usual.data, x)[:, ~np.ma.getmaskarray(usual)] for x in (own, unseen))
    if not np.ptp(own[base], axis=0).any():
        raise InputError(
            "The base classes do not differ in any attribute. Add attributes that tell them apart."
        )
    return Roles(base, val, pool, named, own, unseen, [*(table.notes if table else ()), *notes])


def _pool(dataset: Dataset, table: Dataset | None) -> np.ndarray:
    """The novel classes; of a table without them, all but those that the run learned from."""
    source = table or dataset
    if "novel" in source.class_splits:
        return source.class_splits["novel"]
    used = {dataset.class_names[i] for split in ("base", "val") for i in dataset.class_splits.get(split, ())}
    return np.array([i for i, name in enumerate(source.class_names) if name not in used], int)


def _finest(dataset: Dataset) -> Attributes:
    return (dataset.continuous_attributes or class_attributes(dataset)).one_hot()


def _is_binary(values: np.ndarray) -> bool:
    return bool(np.isin(values[~np.isnan(values)], (0, 1)).all())


def _shared_attributes(dataset: Dataset, table: Dataset | None) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The attributes that both have, in one order, and as coarse for the fit as for the forecast."""
    own, notes = _finest(dataset), []
    if table is None:
        return own.values, own.values, []
    new = _finest(table)
    if _is_binary(new.values) and not _is_binary(own.values):
        own = class_attributes(dataset).one_hot()
        own = own._replace(values=np.floor(own.values + 0.5))
        notes.append(f"{table.name} holds only yes and no, so the run's attributes are read that way too.")
    shared = [name for name in own.names if name in new.names]
    if not shared:
        raise InputError(
            f"{table.name} has none of the attributes of {dataset.name}, so rename its columns. "
            f"For {new.names[0]!r}: {suggest(new.names[0], own.names)}"
        )
    if extra := [name for name in new.names if name not in shared]:
        notes.append(f"Left out {listing(extra)} of {table.name}: the run's classes lack them.")
    if len(shared) < len(own.names):
        notes.append(
            f"The forecast is fitted on the {len(shared)} of {len(own.names)} attributes in {table.name}."
        )
    first, second = (x.values[:, [x.names.index(name) for name in shared]] for x in (own, new))
    return first, second, notes
