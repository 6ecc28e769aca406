"""The classifiers that need no training, on frozen features of CUB, miniImageNet and CLINC.

tune: each setting's accuracy on the validation classes, from which the defaults were chosen.
table: the defaults on the novel classes, with each one's paired difference from SimpleShot.
hard: whether TAD and the forecast find CUB's hard tasks for these methods.
"""

import itertools
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import jax
import numpy as np
import pandas as pd
from common import command_line, show
from forecast import skill
from pilots import pool

import jaxtask
from jaxtask.data import EpisodeSampler, load
from jaxtask.methods._supervised import FrozenBackbone
from jaxtask.methods.table import CLASSIFIERS
from jaxtask.studies._intervals import mean_interval
from jaxtask.studies.difficulty import measure_difficulty
from jaxtask.studies.evaluation import accuracies_of

DATA, SHOTS, EITHER = ("CUB", "miniImageNet", "CLINC"), (1, 5), (False, True)
GRID = {
    "simpleshot": {"centred": EITHER},
    "logistic": {"centred": EITHER, "penalty": (0.01, 0.1, 1.0)},
    "ridge": {"centred": EITHER, "penalty": (0.1, 1.0, 10.0)},
    "bdcspn": {"centred": EITHER, "temperature": (1.0, 5.0, 10.0)},
    "laplacianshot": {"centred": EITHER, "neighbours": (2, 4), "weight": (0.3, 0.7, 1.5)},
    "tim": {"centred": EITHER, "weight": (0.1, 1.0), "rate": (1e-4, 1e-3)},
    "alpha-tim": {"centred": EITHER, "rate": (1e-4, 3e-4, 1e-3)},
    "ptmap": {"power": (0.5, 1.0), "temperature": (5.0, 10.0)},
}


def features_of(name, root):
    """A data set with base, validation and novel classes, and its features. CLINC's split is seeded."""
    found = pool(name, root, "all")
    if name == "CLINC":
        parts, attributes = np.split(np.random.default_rng(0).permutation(150), [50, 100]), None
        splits = dict(zip(("base", "val", "novel"), map(np.sort, parts), strict=True))
    else:
        whole = load(Path(root) / {"CUB": "cub-sample"}.get(name, name))
        splits, attributes = whole.class_splits, whole.attributes
    return replace(found.dataset, class_splits=splits, attributes=attributes), found.features


def logits_of(classify, features, episodes):
    """``[episodes, queries, way]`` by a function of (support, query), as one program."""

    def one(rows):
        return classify(features[rows[0]], features[rows[1].ravel()])

    return jax.lax.map(one, (episodes.support, episodes.query))


def tune(root, count):
    cells = []
    for name, shot in itertools.product(DATA, SHOTS):
        data, features = features_of(name, root)
        sampler = EpisodeSampler(data, split="val", way=5, shot=shot, query=15)
        balanced = sampler.sample(0, count)
        centre = {"batch_stats": {"centre": features[data.class_rows("base")].mean(0)}}
        cells += [(data, features, centre, each) for each in (balanced, sampler.unbalanced(balanced))]
    for name, grid in GRID.items():
        for values in itertools.product(*grid.values()):
            options = dict(zip(grid, values, strict=True))
            predict = CLASSIFIERS[name].build(FrozenBackbone(), **options).predict

            @jax.jit
            def run(centre, features, episodes, predict=predict):
                return logits_of(lambda support, query: predict(centre, query, support), features, episodes)

            found = [
                accuracies_of(np.reshape(run(centre, features, each), (count, 5, 15, 5)), each, data).mean()
                for data, features, centre, each in cells
            ]
            kinds = {"balanced": np.mean(found[::2]), "unbalanced": np.mean(found[1::2])}
            yield {"method": name, "options": str(options), **kinds, "mean": np.mean(found)}


def table(root, count, train):
    for name in DATA:
        run = train(*features_of(name, root), "simpleshot")
        for shot in SHOTS:
            result = jaxtask.evaluate(run, method=[*CLASSIFIERS], shot=shot, episodes=count)
            for kind, accuracies in {"balanced": result.accuracies, "unbalanced": result.unbalanced}.items():
                for method, own in zip(CLASSIFIERS, accuracies.values.T, strict=True):
                    row = {"data": name, "shot": shot, "queries": kind, "method": method}
                    lead = mean_interval("lead", own - accuracies.iloc[:, 0])
                    yield row | mean_interval("accuracy", pd.Series(own)) | lead


def hard(root, count, train):
    data, features = features_of("CUB", root)
    sampler = EpisodeSampler(data, split="novel", way=5, shot=1, query=15)
    for method in CLASSIFIERS:
        said = jaxtask.forecast(run := train(data, features, method), count=count)
        tasks = measure_difficulty([run], episodes=sampler.sample_tasks(said.members)).tasks
        for name, ease in {"tad": -tasks.tad, "forecast": said.tasks.accuracy}.items():
            levels = {"accuracy": tasks.accuracy.mean(), "forecast": said.summary.overall[0]}
            yield {
                "method": method,
                "by": name,
                **skill(ease.to_numpy(), tasks.accuracy.to_numpy()),
                **levels,
            }


def frozen_run(folder, data, features, method):
    return jaxtask.train(
        data, method=method, model=features, freeze=True, out=Path(folder, data.name, method)
    )


if __name__ == "__main__":
    parser = command_line(__doc__, "cub-sample, miniImageNet and clinc")
    parser.add_argument("part", choices=("tune", "table", "hard"))
    parser.add_argument("--episodes", type=int, help="by default 100 to tune, and otherwise 1,000")
    arguments = parser.parse_args()
    if arguments.part == "tune":
        show(pd.DataFrame(tune(arguments.data, arguments.episodes or 100)))
    else:
        with TemporaryDirectory() as runs:
            part = table if arguments.part == "table" else hard
            show(pd.DataFrame(part(arguments.data, arguments.episodes or 1000, partial(frozen_run, runs))))
