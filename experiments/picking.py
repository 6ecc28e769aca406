"""How many labels does pick save? DATA is as for estimate.py.

Picks come all at once, or in rounds that see the labels so far. "worth" is the number of random labels that
reach the same accuracy, by interpolation. "estimate" is that of the filled sheet.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from common import command_line, show
from pilots import PARTS, pool

import jaxtask
from jaxtask.data import load
from jaxtask.studies.estimate import EstimateSettings, estimate
from jaxtask.studies.picking import PickSettings, pick

LABELS = 300
RANDOM = np.array([150, 300, 450, 600, 900, 1200, 1800])


def filled_sheet(features, labels, rounds, seed):
    sheet = None
    for turn in range(rounds):
        settings = PickSettings(LABELS // rounds, seed=seed * rounds + turn)
        rows = pick(features, settings, labelled=None if sheet is None else load(sheet)).rows
        sheet = pd.concat([sheet, rows.assign(label=labels[rows.row])], ignore_index=True)
    return sheet


def trial(data, part, seed):
    rng, labels = np.random.default_rng(seed), data.dataset.labels[:, 4 * seed % len(data.dataset.tasks)]
    rows, test = rng.permutation(data.rows), data.test
    if test is None or part == "design":
        test, rows = np.split(rows, [min(len(rows) // 3, 2000)])
    features, own = data.features[rows], labels[rows]

    def accuracy(chosen, head="auto"):
        called = jaxtask.fit_head(features[chosen], own[chosen], head=head).predict(data.features[test])
        return np.mean(called == labels[test])

    found = {f"random_{count}": accuracy(slice(count)) for count in RANDOM}
    sheets = {
        "at_once": filled_sheet(features, own, 1, seed),
        "in_rounds": filled_sheet(features, own, 4, seed),
    }
    for name, sheet in sheets.items():
        said = estimate(load(sheet), EstimateSettings(features, curve=False)).tasks.iloc[0]
        found[name] = accuracy(sheet.row.to_numpy(), said["head"])
        found |= {f"{name}_estimate": said.accuracy, f"{name}_covered": said.low <= found[name] <= said.high}
    chosen = sheets["in_rounds"].row.to_numpy()
    return found | {"in_rounds_naive": float(jaxtask.fit_head(features[chosen], own[chosen]).accuracy)}


def savings(root, part, seeds):
    for name in (
        PARTS[part]
        if part == "design"
        else ("Banking77", "CLINC", "TREC", "Emotion", "CUB", "Omniglot", "CelebA")
    ):
        data = pool(name, root, part)
        mean = pd.DataFrame(trial(data, part, seed) for seed in range(seeds)).mean()
        curve = np.maximum.accumulate(mean.filter(like="random").to_numpy())
        worth = {
            f"{kind}_worth": np.exp(np.interp(mean[kind], curve, np.log(RANDOM))).round()
            for kind in ("at_once", "in_rounds")
        }
        yield {"data": name, **mean.drop([f"random_{n}" for n in RANDOM if n not in (300, 600)]), **worth}


if __name__ == "__main__":
    parser = command_line(__doc__, "all the data")
    parser.add_argument("--part", choices=PARTS, default="report")
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    show(pd.DataFrame(savings(Path(arguments.data), arguments.part, arguments.seeds)))
