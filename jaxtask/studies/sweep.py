"""How do settings compare? A run for each combination, all tested alike, and pooled over seeds."""

import itertools
import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, get_type_hints

import numpy as np
import pandas as pd

from jaxtask import legacy
from jaxtask._core import defaults
from jaxtask._core.errors import InputError, cause_of, suggest
from jaxtask._core.files import folder_name, local
from jaxtask._core.notes import Note, as_notes, reported
from jaxtask.data import Dataset, Episodes, EpisodeSampler
from jaxtask.data.loading import Data, as_dataset, as_source, portable
from jaxtask.runs import TrainSettings, train
from jaxtask.runs.data import with_splits
from jaxtask.runs.options import as_kind, meanings, open_options, option_names, with_options
from jaxtask.runs.record import edited_parts, read_record
from jaxtask.settings import Precision
from jaxtask.settings.parts import ROLES, name_of, unpacked
from jaxtask.settings.training import UNIFORM, fewest_queries, with_test_split
from jaxtask.studies._intervals import influence, paired_differences, reach_over_seeds_and_test
from jaxtask.studies._jobs import Place, run_all
from jaxtask.studies.evaluation import EvaluationSettings, class_split, draw_episodes, evaluate
from jaxtask.training.folder import RunFolder
from jaxtask.training.monitor import Callback, offering
from jaxtask.training.tensorboard import require_tensorboard
from jaxtask.training.together import Steps, shares_devices, stepwise

__all__ = ["Sweep", "SweepSettings", "sweep"]

_MOST_SETTINGS = 200
_MOST_RUNS = 10_000
_LEVEL = 0.95
_DATA = ("seed", "learning_rate", "weight_decay", "schedule", "decay_epochs")  # They change no program.
_DIFFERENCES = "setting against seeds difference difference_low difference_high wins losses"
_KINDS = get_type_hints(TrainSettings) | {"precision": Precision}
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


@reported
class Sweep(NamedTuple):
    """Accuracies are from 0 to 1. The 95% intervals cover both the seeds and the test sample.

    Attributes:
        name: The data set's.
        summary: A row for each setting, best first: its varied values, the ``seeds`` that finished, and their
            mean ``accuracy``, ``low`` to ``high``.
        differences: For every two settings, the ``difference`` of the better, seed by seed, and the shares of
            seeds that it ``wins`` and ``losses``. The intervals of all the pairs hold together.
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
    callback: Callback | None = None,
    tensorboard: bool = False,
) -> Sweep:
    """Trains and tests each combination in ``out/runs``. The same call again resumes, and may add values.

    A run that fails is marked, and the rest go on; only if all fail is it an error.

    Args:
        data: As for ``train``, and so are ``checkpoint_seconds`` and ``tensorboard``.
        settings: What to compare.
        out: The sweep's folder.
        workers: Start this many local Dask workers, each held to one GPU if there are any.
        scheduler: Or use the Dask cluster at this address. Its workers must see the data and ``out``.
        callback: As for ``train``. If it has an argument ``run``, that is given the run's varied values.
    """
    if tensorboard:
        require_tensorboard()
    place, folder, plan = Place(workers, scheduler), local(out).absolute(), plan_of(settings)
    for record in folder.glob("runs/*/run.json"):
        with suppress(InputError):  # A damaged run fails by itself.
            alike = legacy.to_compare_with(RunFolder(record.parent).description().about.get("begun_by"))
            if alike and alike.keys().isdisjoint(settings.vary):
                plan = {name: (values, replace(own, **alike)) for name, (values, own) in plan.items()}
    data, test = as_source(data), settings.evaluation
    dataset = as_dataset(data, *(training.task for _, training in plan.values()))
    errors = _obstacles(dataset, test, {name: training for name, (_, training) in plan.items()})
    folders = {
        name: folder / "runs" / folder_name(describe(dict(sorted(values.items()))), 80)
        for name, (values, _) in plan.items()
    }
    jobs = {
        name: (training, folders[name], callback and offering(callback, run=values))
        for name, (values, training) in _in_order(plan).items()
        if name not in errors
    }
    way, shot = (max((getattr(s, size) for s, *_ in jobs.values()), default=None) for size in ("way", "shot"))
    widest = replace(test, way=test.way or way, shot=test.shot or shot)
    loop = {"checkpoint_seconds": checkpoint_seconds, "tensorboard": tensorboard}
    work = partial(_train_and_test, portable(data), test, widest, loop)
    done, failed = run_all(work, jobs, place)
    errors |= failed
    if not done:
        raise next(iter(errors.values()))

    rows = [
        values
        | dict.fromkeys(("accuracy", "validation", "seconds"), math.nan)
        | (done[name].figures if name in done else {})
        | {"folder": str(folders[name]), "error": cause_of(errors[name]) if name in errors else None}
        for name, (values, _) in plan.items()
    ]
    varied = tuple(name for name in settings.vary if name != "seed")
    summary, differences = _pool(rows, [done[name].units if name in done else None for name in plan], varied)
    tests = dict.fromkeys(found.test for found in done.values())
    notes = [note for found in done.values() for note in found.notes]
    notes += [Note(f"{name} failed: {cause_of(error)}", "warning") for name, error in errors.items()]
    if len(tests) > 1 and "task" not in varied:
        notes.append(
            "Each run met its own way and shot: the first classes and support images of the same episodes. "
            "To test all at one, give --test-way and --test-shot."
        )
    if summary.seeds.max() < 2:
        notes.append("One seed gives no interval. Add --vary seed=0,1,2.")
    description = f"Tested on {'; '.join(tests)}."
    return Sweep(dataset.name, summary, differences, pd.DataFrame(rows), varied, description, as_notes(notes))


def describe(values: Varied) -> str:
    """What a setting or a run is called.

    >>> describe({"method": "maml", "inner_rate": 0.1})
    'method=maml, inner_rate=0.1'
    """
    return ", ".join(f"{name}={value}" for name, value in values.items())


def plan_of(settings: SweepSettings) -> dict[str, tuple[Varied, TrainSettings]]:
    """Each run's varied values and seed, and its settings. Each setting gets a seed before any has two."""
    grid = _grid(settings.vary)
    drafts = [_with_values(settings, values) for values in grid]
    taken = {key for training in drafts for key in open_options(training)}
    for name in (name for name in settings.vary if name not in _KINDS and not meanings(name, taken)):
        raise InputError(
            f"There is no setting {name!r} to vary. {suggest(name, [*_KINDS, *option_names(taken)])}"
        )
    if any(len(training.tasks) > 1 for training in drafts):
        raise InputError("A run of a sweep has one task. For several, give --vary task=A,B.")
    if len({training.few_shot for training in drafts}) > 1:
        raise InputError(
            "Supervised runs are tested on rows and few-shot runs on episodes. Sweep them apart."
        )
    plan = {}
    for values, training in zip(grid, drafts, strict=True):
        # An option of one method says nothing to the others, which train once.
        own = open_options(training)
        idle = {name for name in training.options if meanings(name, taken) and not meanings(name, own)}
        options = {name: x for name, x in training.options.items() if name not in idle}
        training = with_options(replace(training, options=options))
        # A part is shown by its name, and an option in its own type.
        shown = {name: training.options[key] for name in options for key in meanings(name, own)}
        shown |= {role: str(getattr(training, role)) for role in ROLES}
        shown["sampler"] = str(training.sampler or UNIFORM)
        values = {name: shown.get(name, x) for name, x in values.items() if name not in ("seed", *idle)}
        values["seed"] = training.seed
        plan[describe(values)] = values, with_test_split(training)
    return plan


def _in_order(plan: dict[str, tuple[Varied, TrainSettings]]) -> dict[str, tuple[Varied, TrainSettings]]:
    """Where runs can train together, those of one shape are neighbours."""
    shapes: dict[str, list[str]] = {}
    for name, (values, _) in plan.items():
        shapes.setdefault(describe({key: x for key, x in values.items() if key not in _DATA}), []).append(
            name
        )
    return {name: plan[name] for names in shapes.values() for name in names} if shares_devices() else plan


def _grid(vary: Mapping[str, Sequence[Any]]) -> list[Varied]:
    """Every combination of the values, with those of settings in their own types."""
    if "steps" in vary and "epochs" in vary:
        raise InputError("Vary steps or epochs, not both.")
    choices = {}
    for name, given in sorted(vary.items(), key=lambda item: item[0] != "seed"):
        if isinstance(given, str) or not len(given):
            raise InputError(f"Give a list of one or more values of {name}, not {given!r}.")
        factories = {each for each in given if callable(each)}
        if len({name_of(unpacked(each)[0]) for each in factories}) < len(factories):
            raise InputError(
                f"Two of these values of {name} have one name. Give one factory, and vary its options."
            )
        plain = name in _KINDS and name not in ROLES
        choices[name] = [as_kind(name, value, _KINDS[name]) for value in given] if plain else given
    runs = math.prod(map(len, choices.values()))
    if runs > _MOST_RUNS or runs > _MOST_SETTINGS * len(choices.get("seed", [0])):
        raise InputError(
            f"A sweep has at most {_MOST_SETTINGS} settings and {_MOST_RUNS:,} runs, and this has "
            f"{runs:,} runs. Vary less, or divide it."
        )
    return [dict(zip(choices, each, strict=True)) for each in itertools.product(*choices.values())]


def _with_values(settings: SweepSettings, values: Varied) -> TrainSettings:
    """The shared settings with one combination. What is varied and is no setting is an option of a part."""
    shared = settings.training(values) if callable(settings.training) else settings.training
    changed = {name: x for name, x in values.items() if name in _KINDS}
    if "steps" in changed:
        changed["epochs"] = None
    if "precision" in changed:
        changed["bfloat16"] = changed.pop("precision") == "bfloat16"
    options = shared.options | {name: x for name, x in values.items() if name not in _KINDS}
    return replace(shared, **changed, options=options)


def _obstacles(
    dataset: Dataset, test: EvaluationSettings, plan: Mapping[str, TrainSettings]
) -> dict[str, Exception]:
    """Why some runs could not be tested, which is better known before they train."""

    @cache
    def obstacle(training: TrainSettings) -> InputError | None:
        try:
            own = with_splits(dataset, with_test_split(training))
            if test.split == "val" and not (training.draw_val or "val" in {*own.splits, *own.class_splits}):
                raise InputError(f"{dataset.name} has no split 'val'. Give --draw-val to set one aside.")
            if training.few_shot:
                way, shot = test.way or training.way, test.shot or training.shot
                query = test.query or fewest_queries(training)
                EpisodeSampler(own, split=class_split(own, test), way=way, shot=shot, query=query)
            else:
                replace(own, class_splits={}).rows(test.split)
        except InputError as error:
            return error
        return None

    shapes = {
        name: TrainSettings(
            s.method, task=s.task, way=s.way, shot=s.shot, freeze=s.freeze, draw_val=s.draw_val
        )
        for name, s in plan.items()
    }
    return {name: error for name, shape in shapes.items() if (error := obstacle(shape))}


class _Tested(NamedTuple):
    figures: dict[str, float]
    test: str
    notes: list[str]
    units: pd.DataFrame


def _train_and_test(
    data: Data,
    test: EvaluationSettings,
    widest: EvaluationSettings,
    loop: dict[str, Any],
    training: TrainSettings,
    folder: Path,
    callback: Callback | None,
) -> Steps[_Tested]:
    """A few-shot run meets the first classes and support images of the ``widest`` episodes."""
    replaced = _set_aside_if_edited(training, folder)
    run = yield from stepwise(train)(data, training, folder, callback=callback, **loop)
    if training.few_shot:
        (classes, support, query), notes = draw_episodes(run, widest)
        way, shot = test.way or training.way, test.shot or training.shot
        episodes = Episodes(classes[:, :way], support[:, :way, :shot], query[:, :way])
        result = evaluate(run, test, episodes=episodes)
        split = class_split(run.dataset, test) or "all"
        met = f"{test.episodes:,} {way}-way {shot}-shot episodes of {split} classes"
    else:
        result, notes = evaluate(run, test), []
        met = "{rows:,} {split} rows of {task}".format_map(result.summary.iloc[0])
    figures = {"accuracy": result.summary.accuracy[0], "seconds": run.log["seconds"].sum()}
    if "validation" in run.log:
        figures["validation"] = run.log["validation"].max()
    return _Tested(figures, met, [*result.notes, *notes, *replaced], result.units)


def _set_aside_if_edited(training: TrainSettings, folder: Path) -> list[str]:
    """Moves a run whose code has been edited to ``replaced/NAME/NUMBER``, and says so."""
    if not (store := RunFolder(folder)).has_checkpoint():
        return []
    parts = with_options(training).own_parts  # On a worker, this makes them known to read_record.
    if not (edited := edited_parts(read_record(store), parts)):
        return []
    (earlier := folder.parents[1] / "replaced" / folder.name).mkdir(parents=True, exist_ok=True)
    with store.lock():
        folder.rename(next(path for n in itertools.count(1) if not (path := earlier / str(n)).exists()))
    names = " and ".join(edited)
    return [f"The code of {names} has changed, so it trained again. The old runs are in {earlier.parent}."]


def _pool(
    rows: list[dict[str, Any]], units: list[pd.DataFrame | None], varied: tuple[str, ...]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The tables ``summary`` and ``differences`` of a ``Sweep``, from its ``runs`` and their test units."""
    settings, by_seed, tested = {}, dict[str, dict[int, float]](), dict[str, list[pd.DataFrame]]()
    for row, own in zip(rows, units, strict=True):
        name = describe(values := {name: row[name] for name in varied if name in row})
        settings[name] = dict.fromkeys(varied) | values
        by_seed.setdefault(name, {})[row["seed"]] = row["accuracy"]
        if own is not None:
            tested.setdefault(name, []).append(own)
    accuracies = pd.DataFrame(by_seed)
    by_unit = {name: pd.concat(map(influence, own), axis=1).mean(axis=1) for name, own in tested.items()}
    sizes = {name: own[0].predictions.sum() for name, own in tested.items()}

    summary = []
    for name, own in accuracies.items():
        mean, reach = own.mean(), math.nan
        if name in tested:
            reach = reach_over_seeds_and_test(own, by_unit[name], sizes[name], _LEVEL)
        low, high = np.clip([mean - reach, mean + reach], 0, 1)
        summary.append(settings[name] | {"seeds": own.count(), "accuracy": mean, "low": low, "high": high})
    pairs = paired_differences(accuracies[[*tested]]).rename(columns={"run": "setting"})
    pairs = pairs.reindex(columns=_DIFFERENCES.split())
    level, found = 1 - (1 - _LEVEL) / max(len(pairs), 1), []
    for first, second, lead in zip(pairs.setting, pairs.against, pairs.difference, strict=True):
        leads = accuracies[first] - accuracies[second]
        moves = by_unit[first].sub(by_unit[second], fill_value=0)
        reach = reach_over_seeds_and_test(leads, moves, min(sizes[first], sizes[second]), level)
        found.append((leads.count(), *np.clip([lead - reach, lead + reach], -1, 1)))
    pairs[["seeds", "difference_low", "difference_high"]] = np.reshape(found, (-1, 3))
    ranked = pd.DataFrame(summary).sort_values("accuracy", ascending=False, kind="stable", ignore_index=True)
    return ranked, pairs.astype({"seeds": int})
