"""ProtoNet on miniImageNet's validation classes, with one part of the recipe changed at a time."""

import argparse
from dataclasses import replace
from pathlib import Path

import optax
import pandas as pd
from hu_setup import show

from jaxtask.runs import hu_2023, train
from jaxtask.studies.evaluation import EvaluationSettings, evaluate

WIDE = {"way": 20, "query": 3}  # 80 images an episode, where the paper's has 85
# Each differs from the one before in one thing. Hu et al.'s Conv4 has a grid of 1, and so 64 features.
RECIPES = {
    "64 features, crops from 8%": {"grid": 1, "augmentation": "standard"},
    "1,600 features, crops from 8%": {"grid": None, "augmentation": "standard"},
    "1,600 features, crops from 50%": {"grid": None, "augmentation": "mild"},
    "1,600 features, crops from 50%, scaled": {"grid": None, "augmentation": "mild", "scaled": True},
    "20 ways, crops from 50%, scaled": {"grid": None, "augmentation": "mild", "scaled": True, **WIDE},
    "20 ways, no jitter, scaled": {"grid": None, "augmentation": "crop-flip", "scaled": True, **WIDE},
    "20 ways, shifts, scaled": {"grid": None, "augmentation": "shift-flip", "scaled": True, **WIDE},
    # This one differs from the third, which is the preset.
    "the preset, beta2 of 0.95": {"optimiser": optax.adam, "options": {"b2": 0.95}},
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", help="the folder of miniImageNet")
parser.add_argument("--out", type=Path, required=True, help="keeps the runs; repeat a command to resume")
parser.add_argument("--steps", type=int, default=1000)
parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=RECIPES)
arguments = parser.parse_args()

paper, rows = replace(hu_2023("protonet", data="miniimagenet"), steps=arguments.steps), []
for name in arguments.recipes:
    run = train(arguments.data, replace(paper, **RECIPES[name]), arguments.out / name)
    tested = evaluate(run, EvaluationSettings(split="val", way=5)).summary
    rows.append({"recipe": name, **tested.loc[0, ["accuracy", "low", "high"]]})
show(pd.DataFrame(rows))
