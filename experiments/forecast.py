"""The forecast against what few-shot runs then score on their novel classes, beside TAD and the ceiling.

Each task gets one episode to test on. The ceiling predicts it by the mean of further episodes of the same
classes. Every r is signed so that a useful predictor has a positive one.

Two options use only the validation classes. --terms compares sets of terms, each task being forecast by a fit
without its classes. --halves fits on a random half of the classes and checks on the other, so many times.
--deals does the same after dealing the validation and novel classes anew, to show the luck of one split.
"""

import argparse
import math
from dataclasses import replace

import jax
import numpy as np
import pandas as pd
from common import show
from scipy import stats

import jaxtask
from jaxtask.data import EpisodeSampler
from jaxtask.runs import open_run
from jaxtask.runs.data import label_digests
from jaxtask.studies.forecast import ForecastSettings, forecast

HARDEST = 0.05
CEILING = 10  # episodes


def confusions(run, members, about, repeat, split="novel"):
    """[tasks, repeat, way, way]: the share of the queries of class i that were called j."""
    sampler = EpisodeSampler(
        run.dataset,
        split=split,
        way=about.way,
        shot=about.shot,
        query=about["query"],
        readable=run.images().readable,
    )
    called = run.episode_logits(sampler.sample_tasks(members.repeat(repeat, axis=0))).argmax(-1)
    return np.eye(about.way)[called].mean(2).reshape(len(members), repeat, about.way, about.way)


def skill(ease, accuracy):
    """The correlation, and the points lost on the hardest tasks with half the width of their 95% interval."""
    hardest = np.zeros(len(ease), bool)
    hardest[np.argsort(ease, kind="stable")[: max(2, math.ceil(HARDEST * len(ease)))]] = True
    error = (1 - hardest.mean()) * np.hypot(stats.sem(accuracy[hardest]), stats.sem(accuracy[~hardest]))
    drop = accuracy[hardest].mean() - accuracy.mean()
    return {"r": np.corrcoef(ease, accuracy)[0, 1], "hardest": 100 * drop, "hardest_reach": 196 * error}


def held(result, accuracy):
    """How the forecast did against ``[tasks, episodes]`` accuracies."""
    about, tasks = result.summary.iloc[0], result.tasks
    return {
        "accuracy": accuracy.mean(),
        "forecast": about.overall,
        "overall_inside": float(about.overall_low <= accuracy.mean() <= about.overall_high),
        "episodes_inside": ((tasks.low.values <= accuracy.T) & (tasks.high.values >= accuracy.T)).mean(),
        "means_inside": pd.Series(accuracy.mean(1)).between(tasks.mean_low, tasks.mean_high).mean(),
        "overall_width": about.overall_high - about.overall_low,
        "episode_width": (tasks.high - tasks.low).mean(),
        "mean_width": (tasks.mean_high - tasks.mean_low).mean(),
    }


def on_novel_classes(run, arguments):
    result = forecast(
        run, ForecastSettings(tasks=arguments.tasks, validation_tasks=arguments.validation_tasks)
    )
    about, tasks, members, dataset = result.summary.iloc[0], result.tasks, result.members, run.dataset
    measured = confusions(run, members, about, 1 + arguments.repeats)
    accuracy = np.diagonal(measured, axis1=2, axis2=3).mean(-1)
    one, others = accuracy[:, 0], accuracy[:, 1 : 1 + CEILING].mean(1)

    i, j = np.triu_indices(about.way, 1)
    names, mean = (
        np.array(dataset.class_names)[np.sort([members[:, i], members[:, j]], axis=0)],
        measured.mean(1),
    )
    mutual = pd.Series((mean[:, i, j] + mean[:, j, i]).ravel()).groupby([*names.reshape(2, -1)]).mean()
    mutual.index.names = ["first", "second"]
    checks = {
        **held(result, accuracy),
        "pair_r": result.pairs.set_index(["first", "second"]).confusion.corr(mutual),
        "validation_r": about.r,
    }

    binary, fine = dataset.attributes, dataset.continuous_attributes
    train = jaxtask.sample_tasks(jax.random.key(0), run.classes, way=about.way, count=arguments.train_tasks)
    rivals = {
        "tad": -jaxtask.mean_task_distance(
            binary.values, novel_tasks=members, train_tasks=train, where=binary.known
        ),
        "closeness": -jaxtask.task_closeness(fine.values, tasks=members, where=fine.known),
        "ceiling": others,
    }
    yield {"predictor": "forecast", **skill(tasks.accuracy.to_numpy(), one), **checks}
    for name, ease in rivals.items():
        yield {"predictor": name, **skill(np.asarray(ease), one)}


def on_validation_classes(run, arguments):
    for terms in arguments.terms:
        settings = ForecastSettings(
            tasks=1, validation_tasks=arguments.validation_tasks, terms=terms.split("+")
        )
        yield {"terms": terms, **forecast(run, settings).summary.iloc[0][["r", "error", "constant_error"]]}


def pooled(results, arguments):
    """The mean of several checks, from each one's run, forecast and split."""
    found = []
    for run, result, split in results:
        measured = confusions(run, result.members, result.summary.iloc[0], 1 + arguments.repeats, split)
        found.append(held(result, np.diagonal(measured, axis1=2, axis2=3).mean(-1)))
    table = pd.DataFrame(found)
    yield {"checks": len(table), **table.mean(), "spread": (table.forecast - table.accuracy).std()}


def halves(run, arguments):
    val, names = run.dataset.class_splits["val"], np.array(run.dataset.class_names)
    rng = np.random.default_rng(0)
    for seed in range(arguments.halves):
        half = rng.permutation(val)[: len(val) // 2]
        tasks = jaxtask.sample_tasks(jax.random.key(seed), half, way=run.settings.way, count=arguments.tasks)
        named = names[np.unique(np.sort(tasks), axis=0)].tolist()
        settings = ForecastSettings(named, validation_tasks=arguments.validation_tasks, seed=seed)
        yield run, forecast(run, settings), "val"


def deals(run, arguments):
    splits, rng = run.dataset.class_splits, np.random.default_rng(0)
    for seed in range(arguments.deals):
        val, novel = np.split(rng.permutation([*splits["val"], *splits["novel"]]), [len(splits["val"])])
        data = replace(run.dataset, class_splits={**splits, "val": np.sort(val), "novel": np.sort(novel)})
        dealt = replace(run, data=data, digests=run.digests | label_digests(data, run.settings))
        settings = ForecastSettings(
            tasks=arguments.tasks, validation_tasks=arguments.validation_tasks, seed=seed
        )
        yield dealt, forecast(dealt, settings), "novel"


def study(run, arguments):
    if arguments.halves or arguments.deals:
        return pooled((halves if arguments.halves else deals)(run, arguments), arguments)
    return (on_validation_classes if arguments.terms else on_novel_classes)(run, arguments)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", nargs="+", help="folders of few-shot runs on data with attributes")
    parser.add_argument("--data", help="their data, if it has moved")
    parser.add_argument("--tasks", type=int, default=2400)
    parser.add_argument("--repeats", type=int, default=40, help="further episodes of each task, for its mean")
    parser.add_argument("--validation-tasks", type=int, default=400)
    parser.add_argument("--train-tasks", type=int, default=10_000)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--terms", nargs="+", metavar="A+B", help="such as: tad map map+attributes")
    mode.add_argument("--halves", type=int, metavar="N")
    mode.add_argument("--deals", type=int, metavar="N")
    arguments = parser.parse_args()

    runs = [open_run(folder, arguments.data) for folder in arguments.runs]
    rows = [{"method": run.settings.method, **row} for run in runs for row in study(run, arguments)]
    show(pd.DataFrame(rows))
