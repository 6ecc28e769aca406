"""From the runs' results to a sweep's tables, and the file that keeps those results."""

import json
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import numpy as np
import pandas as pd

from jaxtask._core.errors import MissingError
from jaxtask._core.files import local, read_record, write_own_files
from jaxtask._core.notes import Kind, Note, reported
from jaxtask.studies._intervals import influence, paired_differences, reach_over_seeds_and_test
from jaxtask.studies.sweep._plan import TESTS, describe

_FILE, _FORMAT_VERSION = "sweep-results.json", 1
_LEVEL = 0.95
_DIFFERENCES = "setting against seeds difference difference_low difference_high wins losses"


@reported
class Sweep(NamedTuple):
    """Accuracies are from 0 to 1. The 95% intervals cover both the seeds and the test sample.

    Attributes:
        name: The data set's.
        summary: A row for each test and setting, best first: its varied values, the ``seeds`` that finished,
            and their mean ``accuracy``, ``low`` to ``high``.
        differences: For every two settings in one test, the ``difference`` of the better, seed by seed, and
            the shares of seeds that it ``wins`` and ``losses``. The intervals of all pairs hold together.
        runs: A row for each run and test: its varied values and ``seed``, ``accuracy``, best ``validation``
            accuracy, ``seconds`` of training, ``folder``, and the ``error`` if it failed.
        varied: The names of what was varied, but for the seed.
        description: In words, what the runs were tested on.
        notes: What was left out or assumed.
        episodes: The ``accuracy`` of each few-shot run on each ``episode`` of each test.
        margins: The half-width of each interval of ``summary``, or else of one over the test alone.
    """

    name: str
    summary: pd.DataFrame
    differences: pd.DataFrame
    runs: pd.DataFrame
    varied: tuple[str, ...]
    description: str
    notes: tuple[Note, ...]
    episodes: pd.DataFrame
    margins: pd.Series


class _Stored(TypedDict):
    """The file. ``rows``, ``units`` and ``seedless`` have an entry for each run and test."""

    format_version: int
    name: str
    varied: tuple[str, ...]
    description: str
    notes: list[tuple[str, Kind]]
    few_shot: bool
    rows: list[dict[str, Any]]
    units: list[dict[str, list[int]] | None]
    seedless: list[bool]


def store(folder: Path, **results: Any) -> None:
    """Keeps the fields of ``_Stored``."""
    text = json.dumps({"format_version": _FORMAT_VERSION} | results, default=lambda number: number.item())
    write_own_files(folder, _FILE, {_FILE: text.encode()})


def open_sweep(folder: str | os.PathLike[str]) -> Sweep:
    """The result of the last sweep into this folder. It needs neither the data nor the runs."""
    remedy = "To run a sweep, or to finish one, give its data, --vary and --out."
    if not (path := local(folder).absolute() / _FILE).is_file():
        raise MissingError(f"{folder} has no {_FILE}, so it is not a finished sweep. {remedy}")
    stored = read_record(path, _Stored, newest=_FORMAT_VERSION, remedy=remedy)
    rows = [{key: tuple(x) if isinstance(x, list) else x for key, x in row.items()} for row in stored["rows"]]
    units, varied = [own and pd.DataFrame(own) for own in stored["units"]], stored["varied"]
    summary, differences, margins = pool(rows, units, varied, stored["seedless"])
    runs = pd.DataFrame([row | {"folder": str(path.parent / str(row["folder"]))} for row in rows])
    episodes = pd.DataFrame()
    if stored["few_shot"]:
        every = pd.concat(dict(enumerate(units))).droplevel(1)
        scores = every.assign(episode=every.unit, accuracy=every.right / every.predictions)
        episodes = runs[[*varied, "seed"]].join(scores[["episode", "accuracy"]], how="inner")
    notes = [Note(*each) for each in stored["notes"]]
    if summary.low.isna().all():
        notes.append(Note("One seed gives no interval over training. Add --vary seed=0,1,2."))
    about = varied, stored["description"], tuple(notes)
    return Sweep(stored["name"], summary, differences, runs, *about, episodes.reset_index(drop=True), margins)


def pool(
    rows: list[dict[str, Any]], units: list[Any], varied: tuple[str, ...], seedless: Sequence[bool] = ()
) -> tuple[pd.DataFrame, pd.DataFrame, pd.Series]:
    """The ``summary``, ``differences`` and ``margins`` of a ``Sweep``, from its ``runs`` and their units.

    A ``seedless`` run is the same with any seed, so one is enough for an interval.
    """
    settings, by_seed, tested = {}, dict[str, dict[int, float]](), dict[str, list[pd.DataFrame]]()
    alike, certain, trained = dict[str, list[str]](), set[str](), dict[str, str]()
    for row, own, same in zip(rows, units, seedless or [False] * len(rows), strict=True):
        name = describe(values := {name: row[name] for name in varied if name in row})
        if name not in settings:
            trained[name] = describe({key: x for key, x in values.items() if key not in TESTS})
            alike.setdefault(describe({key: row[key] for key in varied if key in TESTS}), []).append(name)
        settings[name] = dict.fromkeys(varied) | values
        by_seed.setdefault(name, {})[row["seed"]] = row["accuracy"]
        certain |= {name} if same else set()
        if own is not None:
            tested.setdefault(name, []).append(own)
    accuracies = pd.DataFrame(by_seed)
    by_unit = {name: pd.concat(map(influence, own), axis=1).mean(axis=1) for name, own in tested.items()}

    def reach(level: float, *names: str, over_seeds: bool = True) -> float:
        """Half the width of the interval of one setting's accuracy, or of the difference of two."""
        values, moves = accuracies[names[0]], by_unit[names[0]]
        for other in names[1:]:
            values, moves = values - accuracies[other], moves.sub(by_unit[other], fill_value=0)
        if not over_seeds or (certain.issuperset(names) and values.count() == 1):
            values = pd.Series([0.0, 0.0])
        predictions = min(tested[name][0].predictions.sum() for name in names)
        return reach_over_seeds_and_test(values, moves, predictions, level)

    summary, margins, tables = [], [], []
    for names in alike.values():
        means = accuracies[names].mean().sort_values(ascending=False, kind="stable")
        for name, mean in means.items():
            whole = reach(_LEVEL, name) if name in tested else math.nan
            low, high = np.clip([mean - whole, mean + whole], 0, 1)
            seeds = accuracies[name].count()
            summary.append(settings[name] | {"seeds": seeds, "accuracy": mean, "low": low, "high": high})
            margins.append(reach(_LEVEL, name, over_seeds=False) if seeds and math.isnan(whole) else whole)
        tables.append(paired_differences(accuracies[[name for name in names if name in tested]]))
    pairs = pd.concat(tables, ignore_index=True).rename(columns={"run": "setting"})
    pairs = pairs.reindex(columns=_DIFFERENCES.split())
    level, found = 1 - (1 - _LEVEL) / max(len(pairs), 1), []
    for first, second, lead in zip(pairs.setting, pairs.against, pairs.difference, strict=True):
        seeds, half = (accuracies[first] - accuracies[second]).count(), reach(level, first, second)
        found.append((seeds, *np.clip([lead - half, lead + half], -1, 1)))
    pairs[["seeds", "difference_low", "difference_high"]] = np.reshape(found, (-1, 3))
    tests = {key: [settings[name][key] for name in pairs.setting] for key in varied if key in TESTS}
    pairs[["setting", "against"]] = pairs[["setting", "against"]].map(trained.get)
    return pd.DataFrame(summary), pairs.astype({"seeds": int}).assign(**tests), pd.Series(margins)
