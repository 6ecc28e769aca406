"""How do settings compare? A run for each combination, all tested alike, and pooled over seeds."""

import itertools
import math
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from jaxtask import legacy
from jaxtask._core import defaults
from jaxtask._core.errors import InputError, cause_of
from jaxtask._core.files import folder_name, local
from jaxtask._core.notes import Note, as_notes
from jaxtask.classify.duplicates import SharedDuplicates
from jaxtask.data import Dataset, Episodes, EpisodeSampler
from jaxtask.data.loading import Data, as_dataset, as_source, portable
from jaxtask.runs import Run, TrainSettings, train
from jaxtask.runs.data import with_splits
from jaxtask.runs.options import with_options
from jaxtask.runs.record import edited_parts, read_record
from jaxtask.settings.training import fewest_queries, with_test_split
from jaxtask.studies._jobs import Place, run_all
from jaxtask.studies.evaluation import EvaluationSettings, class_split, draw_episodes, evaluate
from jaxtask.studies.sweep._plan import Plan, SweepSettings, describe, in_order, plan_of, tests_of
from jaxtask.studies.sweep._tables import Sweep, open_sweep, store
from jaxtask.training.folder import RunFolder
from jaxtask.training.monitor import Callback, offering
from jaxtask.training.tensorboard import require_tensorboard
from jaxtask.training.together import Steps, stepwise

__all__ = ["Sweep", "SweepSettings", "open_sweep", "sweep"]


class _Tested(NamedTuple):
    figures: dict[str, float]
    test: str
    notes: list[str]
    units: pd.DataFrame
    transductive: bool


_Outcomes = dict[tuple[str, EvaluationSettings], _Tested | Exception]
"""By a run's name and a test."""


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

    A run that fails is marked, and the rest go on; only if all fail is it an error. If a method is
    transductive, and the settings do not say, all are tested on both balanced and unbalanced episodes.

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
    data, tests = as_source(data), tests_of(settings)
    dataset = as_dataset(data, *(training.task for _, training in plan.values()))
    loop = {"checkpoint_seconds": checkpoint_seconds, "tensorboard": tensorboard}
    work = partial(_train_and_test, portable(data), folder, loop)
    outcomes = _measure(work, dataset, plan, tests, place, callback)
    if not (done := {name: x for (name, _), x in outcomes.items() if isinstance(x, _Tested)}):
        raise next(x for x in outcomes.values() if isinstance(x, Exception))
    undecided = settings.evaluation.unbalanced is None and "unbalanced" not in settings.vary
    if undecided and any(found.transductive for found in done.values()):
        settings = replace(settings, vary={**settings.vary, "unbalanced": [False, True]})
        others = [test for test in tests_of(settings) if test.unbalanced]
        outcomes |= _measure(work, dataset, {name: plan[name] for name in done}, others, place, callback)
    store(folder, name=dataset.name, **_results(settings, plan, outcomes))
    return open_sweep(folder)


def _folder_of(values: dict[str, Any]) -> str:
    return f"runs/{folder_name(describe(dict(sorted(values.items()))), 80)}"


def _measure(
    work: Callable[..., Any],
    dataset: Dataset,
    plan: Plan,
    tests: Iterable[EvaluationSettings],
    place: Place,
    callback: Callback | None,
) -> _Outcomes:
    """Trains or reopens each run, and gives it the tests that it can take, each with its widest episodes."""
    outcomes, possible = _Outcomes(), dict[str, dict[EvaluationSettings, EvaluationSettings]]()
    for test in tests:
        obstacles = _obstacles(dataset, test, plan)
        outcomes |= {(name, test): error for name, error in obstacles.items()}
        able = {name: training for name, (_, training) in plan.items() if name not in obstacles}
        way, shot = (max((getattr(s, size) for s in able.values()), default=None) for size in ("way", "shot"))
        for name in able:  # Unbalanced queries cannot be cut down to fewer classes.
            widest = replace(
                test, way=test.way or (able[name].way if test.unbalanced else way), shot=test.shot or shot
            )
            possible.setdefault(name, {})[test] = widest
    jobs = {
        name: (training, _folder_of(values), possible[name], callback and offering(callback, run=values))
        for name, (values, training) in in_order(plan).items()
        if name in possible
    }
    done, failed = run_all(work, jobs, place)
    return outcomes | {(name, x): failed.get(name) or done[name][x] for name in jobs for x in possible[name]}


def _results(settings: SweepSettings, plan: Plan, outcomes: _Outcomes) -> dict[str, Any]:
    """What a sweep's folder keeps."""
    rows, units, seedless, met, notes = [], list[Any](), [], dict[str, set[EvaluationSettings]](), list[str]()
    tests = tests_of(settings)
    for (name, (values, training)), (test, how) in itertools.product(plan.items(), tests.items()):
        found = outcomes.get((name, test)) or outcomes[name, replace(test, unbalanced=False)]
        row = values | how | dict.fromkeys(("accuracy", "validation", "seconds"), math.nan)
        row |= {"folder": _folder_of(values), "error": None}
        if isinstance(found, Exception):
            row["error"] = cause_of(found)
            notes.append(Note(f"{name} failed: {cause_of(found)}", "warning"))
        else:
            row |= found.figures
            notes += [note.finding if isinstance(note, SharedDuplicates) else note for note in found.notes]
            met.setdefault(found.test, set()).add(test)
        rows.append(row)
        units.append(None if isinstance(found, Exception) else found.units.to_dict("list"))
        seedless.append(training.fits_head and training.pretrained)
    if sum(map(len, met.values())) > len(set().union(*met.values())) and "task" not in settings.vary:
        notes.append(
            "Each run met its own way and shot: the first classes and support images of the same episodes. "
            "To test all at one, give --test-way and --test-shot."
        )
    return {
        "varied": [name for name in settings.vary if name != "seed"],
        "description": f"Tested on {'; '.join(met)}.",
        "notes": [(note, note.kind) for note in as_notes(notes)],
        "few_shot": training.few_shot,
        "rows": rows,
        "units": units,
        "seedless": seedless,
    }


def _obstacles(dataset: Dataset, test: EvaluationSettings, plan: Plan) -> dict[str, Exception]:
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
        for name, (_, s) in plan.items()
    }
    return {name: error for name, shape in shapes.items() if (error := obstacle(shape))}


def _train_and_test(
    data: Data,
    out: Path,
    loop: dict[str, Any],
    training: TrainSettings,
    name: str,
    tests: dict[EvaluationSettings, EvaluationSettings],
    callback: Callback | None,
) -> Steps[dict[EvaluationSettings, _Tested | InputError]]:
    replaced, outcomes = _set_aside_if_edited(training, out / name), dict[EvaluationSettings, Any]()
    run = yield from stepwise(train)(data, training, out / name, callback=callback, **loop)
    for test, widest in tests.items():
        try:
            outcomes[test] = _test(run, training, test, widest)
            outcomes[test].notes.extend(replaced)
        except InputError as error:
            outcomes[test] = error
    return outcomes


def _test(run: Run, training: TrainSettings, test: EvaluationSettings, widest: EvaluationSettings) -> _Tested:
    """A few-shot run meets the first classes and support images of the ``widest`` episodes."""
    if training.few_shot or test.method:
        (classes, support, query), notes = draw_episodes(run, widest)
        way, shot = test.way or training.way, test.shot or training.shot
        episodes = Episodes(classes[:, :way], support[:, :way, :shot], query[:, :way])
        result = evaluate(run, test, episodes=episodes)
        split = class_split(run.dataset, test) or "all"
        kind = "unbalanced episodes" if test.unbalanced else "episodes"
        met = f"{test.episodes:,} {way}-way {shot}-shot {kind} of {split} classes"
    else:
        result, notes = evaluate(run, test), []
        met = "{rows:,} {split} rows of {task}".format_map(result.summary.iloc[0])
    figures = {"accuracy": result.summary.accuracy[0], "seconds": run.log["seconds"].sum()}
    if "validation" in run.log:
        figures["validation"] = run.log["validation"].max()
    return _Tested(figures, met, [*result.notes, *notes], result.units, result.summary.transductive[0])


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
