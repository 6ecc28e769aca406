"""Does it help to train on episodes that are near the novel classes by TAD? A sampler of one's own.

    python experiments/own_sampler.py CUB --out tad-sweep

It reads the novel classes' attributes, but none of their images. Repeat the command to resume.
"""

import argparse
import logging

import jax
import numpy as np

import jaxtask
from jaxtask.runs import TrainSettings
from jaxtask.studies.sweep import SweepSettings, sweep


def near_by_tad(episodes, dataset, *, strength=1.0):
    """A training task is e ** strength times as likely as one that is a standard deviation farther."""
    first, second = jax.random.split(jax.random.key(episodes.seed))
    tasks = np.asarray(jaxtask.sample_tasks(first, episodes.classes, way=episodes.way, count=10_000))
    wanted = jaxtask.sample_tasks(second, dataset.class_splits["novel"], way=episodes.way, count=1000)
    distances = np.asarray(
        jaxtask.mean_task_distance(dataset.attributes.values, novel_tasks=tasks, train_tasks=wanted), float
    )
    weights = np.exp(-strength * (distances - distances.mean()) / distances.std())

    def sample(start, count):
        rng = np.random.default_rng([episodes.seed, start])  # A resumed run draws the same tasks.
        return episodes.sample_tasks(rng.choice(tasks, count, p=weights / weights.sum()), start)

    return sample


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", help="a data set with images and class attributes, such as CUB")
    parser.add_argument("--out", required=True, help="keeps the runs")
    parser.add_argument("--steps", type=int, default=1500)
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("jaxtask").setLevel(logging.INFO)

    settings = SweepSettings(
        TrainSettings(method="protonet", steps=arguments.steps, recompute_statistics=False),
        vary={"sampler": ["uniform", near_by_tad], "seed": [0, 1, 2]},
    )
    result = sweep(arguments.data, settings, arguments.out)
    print(result.description)
    columns = ["setting", "against", "difference", "difference_low", "difference_high"]
    table = result.differences[columns].assign(accuracy=result.summary.accuracy[0])
    print(table.round(4).to_string(index=False))  # The better setting, and its lead seed by seed.
