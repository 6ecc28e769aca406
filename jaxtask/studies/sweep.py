"""How do settings compare? A run for each combination, all tested alike, and pooled over seeds."""

import itertools
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_type_hints

import pandas as pd

from jaxtask._core import defaults
from jaxtask._core.errors import InputError, cause_of, suggest
from jaxtask._core.files import folder_name, local
from jaxtask._core.notes import Note, as_notes, reported
from jaxtask.data import Dataset, Episodes, EpisodeSampler
from jaxtask.data.loading import Data, as_dataset, portable
from jaxtask.runs import TrainSettings, train
from jaxtask.runs.data import with_splits
from jaxtask.runs.options import as_kind, meanings, open_options, option_names, with_options
from jaxtask.settings.parts import ROLES, name_of, unpacked
from jaxtask.settings.training import UNIFORM, fewest_queries, with_test_split
from jaxtask.studies._episodes import class_split, draw_episodes
from jaxtask.studies._intervals import mean_interval, paired_differences
from jaxtask.studies._jobs import Place, run_all
from jaxtask.studies.evaluation import EvaluationSettings, evaluate, evaluate_once, split_notes

_MOST_SETTINGS = 200
_MOST_RUNS = 10_000
_KINDS = get_type_hints(TrainSettings) | {"precision": Literal["float32", "bfloat16"]}
del _KINDS["options"]

Varied = dict[str, Any]


@dataclass(frozen=True)
class SweepSettings:
    """What to compare.

    Attributes:
        training: What the runs share; or a function from a run's varied values to that, for presets that
            depend on them.
        vary: Values to try, by the name of a field of ``TrainSettings`` or of an option of a part. Every
            combination is trained. They may be given as text.
        evaluation: What every run is tested on.
    """

    training: TrainSettings | Callable[[Varied], TrainSettings] = field(default_factory=TrainSettings)
    vary: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    evaluation: EvaluationSettings = field(default_factory=EvaluationSettings)


def describe(values: Varied) -> str:
    """What a setting or a run is called.

    >>> describe({"method": "maml", "inner_rate": 0.1})
    'method=maml, inner_rate=0.1'
    """
    return ", ".join(f"{name}={value}" for name, value in values.items())


def plan_of(settings: SweepSettings) -> dict[str, tuple[Varied, TrainSettings]]:
    """Each run's varied values and seed, and its settings. Each setting gets a seed before any has two."""
    vary = sorted(settings.vary.items(), key=lambda item: item[0] != "seed")
    choices = {name: _choices(name, given) for name, given in vary}
    runs = math.prod(map(len, choices.values()))
    if runs > _MOST_RUNS or runs > _MOST_SETTINGS * len(choices.get("seed", [0])):
        raise InputError(
            f"A sweep has at most {_MOST_SETTINGS} settings and {_MOST_RUNS:,} runs, and this has "
            f"{runs:,} runs. Vary less, or divide it."
        )
    combinations = [dict(zip(choices, each, strict=True)) for each in itertools.product(*choices.values())]
    drafts = [_draft(settings, values) for values in combinations]
    taken = {key for training in drafts for key in open_options(training)}
    for name in (name for name in choices if name not in _KINDS and not meanings(name, taken)):
        raise InputError(
            f"There is no setting {name!r} to vary. {suggest(name, [*_KINDS, *option_names(taken)])}"
        )
    plan = {}
    for values, training in zip(combinations, drafts, strict=True):
        # An option of one method says nothing to the others, which train once.
        own = open_options(training)
        options = {
            name: x
            for name, x in training.options.items()
            if meanings(name, own) or not meanings(name, taken)
        }
        training = with_options(replace(training, options=options))
        shown = {
            name: _shown(training, name, value)
            for name, value in values.items()
            if name in _KINDS or name in options
        }
        values = {name: shown[name] for name in shown if name != "seed"} | {"seed": training.seed}
        plan[describe(values)] = values, with_test_split(training)
        if len(training.tasks) > 1:
            raise InputError("A run of a sweep has one task. For several, give --vary task=A,B.")
    if len({training.few_shot for _, training in plan.values()}) > 1:
        raise InputError(
            "Supervised runs are tested on rows and few-shot runs on episodes. Sweep them apart."
        )
    return plan


def _choices(name: str, given: Sequence[Any]) -> list[Any]:
    if isinstance(given, str) or not len(given):
        raise InputError(f"Give a list of one or more values of {name}, not {given!r}.")
    if name not in _KINDS:
        return list(given)
    if name not in ROLES:
        return list(dict.fromkeys(as_kind(name, value, _KINDS[name]) for value in given))
    parts = [os.fspath(each) if isinstance(each, os.PathLike) else each for each in given]
    parts = list(dict.fromkeys(parts))
    if len(names := [name_of(unpacked(each)[0]) for each in parts if callable(each)]) > len(set(names)):
        raise InputError(
            f"Two of these values of {name} have one name. Give one factory, and vary its options."
        )
    return parts


def _draft(settings: SweepSettings, values: Varied) -> TrainSettings:
    """What is varied and is no setting is an option of a part."""
    if "steps" in values and "epochs" in values:
        raise InputError("Vary steps or epochs, not both.")
    shared = settings.training(values) if callable(settings.training) else settings.training
    changed: Varied = {name: x for name, x in values.items() if name in _KINDS} | (
        {"epochs": None} if "steps" in values else {}
    )
    if "precision" in changed:
        changed["bfloat16"] = changed.pop("precision") == "bfloat16"
    options = shared.options | {name: x for name, x in values.items() if name not in _KINDS}
    return replace(shared, **changed, options=options)


def _shown(training: TrainSettings, name: str, value: Any) -> Any:
    """A varied value as the run has it: a part by its name, and an option in its own type."""
    if name in ROLES:
        return str(getattr(training, name) or UNIFORM)
    return value if name in _KINDS else training.options[meanings(name, open_options(training))[0]]


__all__ = ["Sweep", "SweepSettings", "sweep"]

_TIE = 1e-6
_DIFFERENCES = "setting against seeds difference difference_low difference_high wins losses"

_FIGURES = ("accuracy", "validation", "seconds")


@reported
class Sweep(NamedTuple):
    """Accuracies are from 0 to 1. Intervals are Student's 95% over seeds, so one seed or a tie gives none.

    Attributes:
        name: The data set's.
        summary: A row for each setting, best first: its varied values, the ``seeds`` that finished, and their
            mean ``accuracy``, ``low`` to ``high``.
        differences: For every two settings, the ``difference`` of the better, seed by seed, and the shares of
            seeds that it ``wins`` and ``losses``.
        runs: A row for each run: its varied values and ``seed``, ``accuracy``, best ``validation`` accuracy,
            ``seconds`` of training, ``folder``, and the ``error`` if it failed.
        varied: The names of what was varied, but for the seed.
        description: In words, what the runs were tested on.
        notes: What was left out or assumed.
    """

    name: str
    summary: pd.DataFrame
    differences: pd.DataFrame
    runs: pd.DataFrame
    varied: tuple[str, ...]
    description: str
    notes: tuple[Note, ...]


def sweep(
    data: Data,
    settings: SweepSettings,
    out: str | os.PathLike[str],
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    checkpoint_seconds: float = defaults.CHECKPOINT_SECONDS,
) -> Sweep:
    """Trains and tests each combination in ``out/runs``. The same call again resumes, and may add values.

    A run that fails is marked, and the rest go on; only if all fail is it an error.

    Args:
        data: As for ``train``, and so is ``checkpoint_seconds``.
        settings: What to compare.
        out: The sweep's folder.
        workers: Start this many local Dask workers, each held to one GPU if there are any.
        scheduler: Or use the Dask cluster at this address. Its workers must see the data and ``out``.
    """
    place, folder, plan = Place(workers, scheduler), local(out).absolute(), plan_of(settings)
    dataset, test = as_dataset(data), settings.evaluation
    obstacle = cache(partial(_obstacle, dataset, test))
    errors: dict[str, Exception] = {
        name: error
        for name, (_, s) in plan.items()
        if (error := obstacle(s.method, s.task, s.way, s.shot, s.freeze, s.draw_val))
    }
    jobs = {
        name: (s, _run_folder(folder, values)) for name, (values, s) in plan.items() if name not in errors
    }
    widest = [max((getattr(s, size) for s, _ in jobs.values()), default=0) for size in ("way", "shot")]
    done, failed = run_all(
        partial(_train_and_test, portable(data), test, widest, checkpoint_seconds), jobs, place
    )
    errors |= failed
    if not done:
        raise next(iter(errors.values()))

    varied = tuple(name for name in settings.vary if name != "seed")
    rows = [
        values
        | (done[name].figures if name in done else dict.fromkeys(_FIGURES, math.nan))
        | {
            "folder": str(_run_folder(folder, values)),
            "error": cause_of(errors[name]) if name in errors else None,
        }
        for name, (values, _) in plan.items()
    ]
    summary, differences = _pool(rows, varied)
    tests = list(dict.fromkeys(found.test for found in done.values()))
    notes: list[str] = [note for found in done.values() for note in found.notes]
    notes += [Note(f"{name} failed: {cause_of(error)}", "warning") for name, error in errors.items()]
    if len(tests) > 1 and "task" not in varied:
        notes.append(
            "Each run met its own way and shot: the first classes and support images of the same episodes. "
            "To test all at one, give --test-way and --test-shot."
        )
    if summary.seeds.max() < 2:
        notes.append("One seed gives no interval. Add --vary seed=0,1,2.")
    elif (summary.low.isna() & (summary.seeds > 1)).any():
        notes.append("Seeds that tie give no interval: the test is small, or training has nothing random.")
    description = f"Tested on {'; '.join(tests)}."
    return Sweep(dataset.name, summary, differences, pd.DataFrame(rows), varied, description, as_notes(notes))


def _run_folder(folder: Path, values: Varied) -> Path:
    return folder / "runs" / folder_name(describe(dict(sorted(values.items()))), 80)


def _obstacle(
    dataset: Dataset,
    test: EvaluationSettings,
    method: str,
    task: str | None,
    way: int,
    shot: int,
    freeze: bool,
    draw_val: bool,
) -> InputError | None:
    """Why a run could not be tested, which is better known before it trains."""
    training = TrainSettings(method, task=task, freeze=freeze, draw_val=draw_val)
    training = with_test_split(training)
    try:
        dataset = with_splits(dataset, training)
        if test.split == "val" and "val" not in {*dataset.splits, *dataset.class_splits} and not draw_val:
            raise InputError(f"{dataset.name} has no split 'val'. Give --draw-val to set one aside.")
        if training.few_shot:
            way, shot, query = test.way or way, test.shot or shot, test.query or fewest_queries(training)
            EpisodeSampler(dataset, split=class_split(dataset, test), way=way, shot=shot, query=query)
        else:
            replace(dataset, class_splits={}).rows(test.split)
    except InputError as error:
        return error
    return None


class _Tested(NamedTuple):
    figures: dict[str, float]
    test: str
    notes: tuple[Note, ...]


def _train_and_test(
    data: Data,
    test: EvaluationSettings,
    widest: list[int],
    checkpoint_seconds: float,
    training: TrainSettings,
    folder: Path,
) -> _Tested:
    run = train(data, training, folder, checkpoint_seconds=checkpoint_seconds)
    if training.few_shot:
        largest = replace(test, way=test.way or widest[0], shot=test.shot or widest[1])
        drawn, on_duplicates = draw_episodes(run, largest)
        way, shot = test.way or training.way, test.shot or training.shot
        episodes = Episodes(drawn.classes[:, :way], drawn.support[:, :way, :shot], drawn.query[:, :way])
        row, split = evaluate_once(run, test, run.dataset, episodes)[0], class_split(run.dataset, test)
        met = f"{test.episodes:,} {way}-way {shot}-shot episodes of {split or 'all'} classes"
        notes = as_notes([*run.notes, *on_duplicates, *split_notes(run, str(split))])
    else:
        result = evaluate(run, test)
        row, notes = result.summary.iloc[0], result.notes
        met = f"{row['rows']:,} {row['split']} rows of {row['task']}"
    validation = run.log["validation"].max() if "validation" in run.log else math.nan
    return _Tested(
        dict(zip(_FIGURES, (row["accuracy"], validation, run.log["seconds"].sum()), strict=True)), met, notes
    )


def _pool(rows: list[dict[str, Any]], varied: tuple[str, ...]) -> tuple[pd.DataFrame, pd.DataFrame]:
    settings: dict[str, Varied] = {}
    by_seed: dict[str, dict[int, float]] = {}
    for row in rows:
        values = {name: row[name] for name in varied if name in row}
        settings[describe(values)] = values
        by_seed.setdefault(describe(values), {})[row["seed"]] = row["accuracy"]
    accuracies = pd.DataFrame(by_seed)
    summary = pd.DataFrame(
        {**dict.fromkeys(varied), **settings[name], "seeds": own.count(), **mean_interval("accuracy", own)}
        for name, own in accuracies.items()
    ).rename(columns={"accuracy_low": "low", "accuracy_high": "high"})
    pairs = paired_differences(accuracies.dropna(axis=1, how="all")).rename(columns={"run": "setting"})
    seeds = [len(accuracies[[pair.setting, pair.against]].dropna()) for pair in pairs.itertuples()]
    pairs = pairs.assign(seeds=seeds).reindex(columns=_DIFFERENCES.split())
    for table, ends, least in (
        (summary, ["low", "high"], 0),
        (pairs, ["difference_low", "difference_high"], -1),
    ):
        tied = table[ends[1]] - table[ends[0]] < _TIE
        table[ends] = table[ends].clip(least, 1).mask(tied)
    return (summary.sort_values("accuracy", ascending=False, kind="stable", ignore_index=True), pairs)
