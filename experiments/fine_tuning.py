"""Which recipe fine-tunes a transformer best? On validation rows of CUB's base classes.

python experiments/fine_tuning.py DATA --out DIR [--steps N] [--image-size PX]
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from common import command_line, resized, show

from jaxtask.data import load
from jaxtask.runs import TrainSettings, train

SMALL = TrainSettings(backbone="facebook/dinov2-small", image_size=56, steps=150, batch_size=32)
RECIPES = {
    "adam": {"optimiser": "adam"},
    "adamw-3e-5": {"learning_rate": 3e-5},
    "adamw-1e-4": {"learning_rate": 1e-4},
    "adamw-3e-4": {"learning_rate": 3e-4},
}

if __name__ == "__main__":
    arguments = command_line(__doc__, "CUB, with its images", trains=True).parse_args()
    data = load(arguments.data)
    data = data.subset(np.isin(data.classes, data.class_splits["base"][:40]))
    held = np.random.default_rng(0).random(len(data.labels)) < 0.4
    splits = {
        "train": np.flatnonzero(~held),
        "val": np.flatnonzero(held)[1:],
        "test": np.flatnonzero(held)[:1],
    }
    data, rows = replace(data, splits=splits, class_splits={}), []
    for name, recipe in RECIPES.items():
        run = train(data, replace(resized(SMALL, arguments), **recipe), arguments.out / name)
        rows.append({"recipe": name, "rows": len(splits["val"]), "validation": run.log.validation.iloc[-1]})
    show(pd.DataFrame(rows))
