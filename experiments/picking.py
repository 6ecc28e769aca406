"""How many labels does pick save? DATA is as for estimate.py, with TrashNet/, hate/, sst/ and custrev.all.

Each draw has its own pool and test rows. A "gain" is the accuracy from picked labels less that from as many
random ones, with its standard error. Picks come all at once, or in rounds that see the labels so far. "worth"
is the number of random labels that reach the same accuracy, by interpolation. "estimate" is that of the
filled sheet, and "naive" is cross-validation on all its rows.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from common import command_line, show
from pilots import ENCODER, faces, features_of, kept, pool

import jaxtask
from jaxtask.data import load
from jaxtask.runs import extract_features
from jaxtask.studies.estimate import EstimateSettings, estimate
from jaxtask.studies.picking import PickSettings, pick

PARTS = {
    "design": ("Banking77", "TREC", "Emotion", "Hate", "TREC/test", "Emotion/test"),
    "report": ("CLINC", "CUB", "TrashNet", "SST-5", "Reviews", "CelebA"),
}
AT_ONCE, ROUNDS = (20, 100, 300), 4
LABELS = AT_ONCE[-1]
RANDOM = (*AT_ONCE, 500, 800)
SAMPLE, POOL, TEST = 3000, 4000, 1000  # rows: of a set that only this script embeds, and of each draw


def lines(path):
    return path.read_text("utf-8", "replace").split("\n")[:-1]


def labelled_texts(name, root):
    if name == "Hate":
        files = (root / "hate" / f"train_{kind}.txt" for kind in ("labels", "text"))
        return [*zip(*map(lines, files), strict=True)][:SAMPLE]
    if name == "SST-5":
        return [line.split("\t") for line in lines(root / "sst" / "sst_train.txt")[::3]]
    return [line.split(" ", 1) for line in lines(root / "custrev.all") if line[2:].strip()]


def rows_of(name, root, part):
    """Features, labels ``[rows, tasks]``, the rows to draw from, and for NAME/test its own test rows."""
    if name == "CelebA":
        data = faces(root / "celeba").subset(np.arange(SAMPLE))
        features = kept(root, "CelebA-3000", lambda: extract_features(data, ENCODER, image_size=98).values)
        return features, data.labels[:, 1::2], data.rows(), None
    if name in ("Hate", "SST-5", "Reviews"):
        labels, texts = zip(*labelled_texts(name, root), strict=True)
        codes = np.unique(labels, return_inverse=True)[1]
        return kept(root, name, lambda: features_of(texts)), codes[:, None], np.arange(len(codes)), None
    data = pool(name.removesuffix("/test"), root, part)
    return data.features, data.dataset.labels, data.rows, data.test if name.endswith("/test") else None


def filled_sheet(features, labels, rounds, seed):
    sheet = None
    for turn in range(rounds):
        settings = PickSettings(LABELS // rounds, seed=seed * rounds + turn)
        rows = pick(features, settings, labelled=None if sheet is None else load(sheet)).rows
        sheet = pd.concat([sheet, rows.assign(label=labels[rows.row])], ignore_index=True)
    return sheet


def trial(all_features, all_labels, rows, test, seed):
    labels, rows = all_labels[:, seed % all_labels.shape[1]], np.random.default_rng(seed).permutation(rows)
    if test is None:
        test, rows = np.split(rows, [min(len(rows) // 3, TEST)])
    features, own = all_features[rows[:POOL]], labels[rows[:POOL]]

    def scored(chosen, head):
        """The test accuracy of a head on these rows, and its cross-validation accuracy."""
        if len(set(own[chosen])) == 1:
            return np.mean(labels[test] == own[chosen][0]), np.nan
        fitted = jaxtask.fit_head(features[chosen], own[chosen], head=head)
        return np.mean(fitted.predict(all_features[test]) == labels[test]), float(fitted.accuracy)

    found = {f"random_{count}": scored(slice(count), "auto")[0] for count in RANDOM}
    order = filled_sheet(features, own, 1, seed).row.to_numpy()
    for count in AT_ONCE:  # A sheet is labelled from the top, and picked rows get the kernel head.
        found[f"gain_{count}"] = scored(order[:count], "kernel")[0] - found[f"random_{count}"]
    sheet = filled_sheet(features, own, ROUNDS, seed)
    said = estimate(load(sheet), EstimateSettings(features, curve=False)).tasks.iloc[0]
    accuracy, naive = scored(sheet.row.to_numpy(), said["head"])
    return found | {
        "gain_in_rounds": accuracy - found[f"random_{LABELS}"],
        "in_rounds": accuracy,
        "estimate": said.accuracy,
        "covered": said.low <= accuracy <= said.high,
        "naive": naive,
    }


def savings(root, part, seeds):
    for name in PARTS[part]:
        data = rows_of(name, root, part)
        trials = pd.DataFrame(trial(*data, seed) for seed in range(seeds))
        mean, errors = trials.mean(), trials.filter(like="gain").sem().add_suffix("_error")
        curve = np.maximum.accumulate(mean.filter(like="random").to_numpy())
        worth = np.exp(np.interp(mean.in_rounds, curve, np.log(RANDOM))).round()
        yield {"data": name, **mean, **errors, "worth": worth}


if __name__ == "__main__":
    parser = command_line(__doc__, "all the data")
    parser.add_argument("--part", choices=PARTS, default="report")
    parser.add_argument("--seeds", type=int, default=30)
    arguments = parser.parse_args()
    show(pd.DataFrame(savings(Path(arguments.data), arguments.part, arguments.seeds)))
