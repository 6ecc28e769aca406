"""How well Task2Vec's distance repeats: Pearson's r between two seeds, on the same novel tasks of a run.

A seed draws the images that gradients are taken on, their signs, and the training tasks to compare with.
"""

import argparse

import pandas as pd
from hu_setup import show

from jaxtask.runs import open_run
from jaxtask.studies.difficulty import DifficultySettings, measure_difficulty
from jaxtask.studies.rivals import RivalSettings

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("run", help="the folder of a few-shot run")
parser.add_argument("--samples", nargs="+", type=int, default=[20, 80], help="images of each task")
parser.add_argument("--tasks", type=int, default=40)
parser.add_argument("--probe", default="timm/resnet18.a1_in1k")
parser.add_argument("--probe-size", type=int, default=96)
arguments = parser.parse_args()

runs, rows = [open_run(arguments.run)], []
for samples in arguments.samples:
    rivals = RivalSettings(arguments.probe, arguments.probe_size, arguments.tasks, samples)
    first = measure_difficulty(runs, DifficultySettings(episodes=arguments.tasks, rivals=rivals))
    again = measure_difficulty(runs, DifficultySettings(rivals=rivals, seed=1), episodes=first.episodes)
    repeats = first.distances.filter(like="task2vec").corrwith(again.distances.filter(like="task2vec"))
    rows.append({"samples": samples, "tasks": arguments.tasks, **repeats})
show(pd.DataFrame(rows))
