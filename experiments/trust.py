"""Do predict's marks and promises hold? Checks unknown classes, accepted rows and shifts.

DATA is as for estimate.py. "shift" also needs hate/ from TweetEval, and hint3/BOT_train.csv and BOT_test.csv.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from common import command_line, show
from pilots import PARTS, classes, features_of, pool
from sklearn.metrics import roc_auc_score

import jaxtask
from jaxtask.studies.prediction import predict

BOTS = ("sofmattress", "curekart", "powerplay11")
PILOTS, NEW_ROWS = (300, 1000), 3000


def predicted(features, labels, new, truth=None, accuracy=None):
    """The rows of a prediction, with whether each is ``right``, and its summary."""
    names, codes = np.unique(labels, return_inverse=True)
    result = predict(features, new, support=classes("pilot", codes, names), accuracy=accuracy)
    right = None if truth is None else result.rows.label.to_numpy() == np.asarray(truth).astype(str)
    return result.rows.assign(right=right), result.summary.iloc[0]


def unknown(root, part, _):
    """CLINC's out-of-scope queries; elsewhere, every fourth class is kept from the pilot."""
    rng, clinc = np.random.default_rng(0), pool("CLINC", root, part)
    queries = json.loads((root / "clinc" / "data_full.json").read_text())
    split = "val" if part == "design" else "test"
    inside, outside = (features_of([text for text, _ in queries[name]]) for name in (split, f"oos_{split}"))
    cases = [
        ("CLINC", clinc.features[rows], clinc.dataset.classes[rows], inside, outside)
        for rows in (rng.choice(clinc.rows, 1500, replace=False), clinc.rows)
    ]
    for name in ("CUB", "Banking77"):
        data = pool(name, root, part)
        labels, rows = data.dataset.classes, rng.permutation(data.rows)
        pilot, new = np.split(rows, [2000])
        new = data.test if data.test is not None and part == "report" else new
        hidden = np.isin(labels, np.unique(labels[rows])[::4])
        pilot, is_new = pilot[~hidden[pilot]], hidden[new]
        cases.append(
            (
                name,
                data.features[pilot],
                labels[pilot],
                data.features[new[~is_new]],
                data.features[new[is_new]],
            )
        )
    for name, features, labels, inside, outside in cases:
        rows, _ = predicted(features, labels, np.vstack([inside, outside]))
        is_new = rows.index >= len(inside)
        yield {
            "data": name,
            "pilot": len(labels),
            "auroc": roc_auc_score(is_new, rows.novelty),
            "auroc_of_confidence": roc_auc_score(is_new, -rows.confidence),
            "caught": rows.unknown[is_new].mean(),
            "false_alarms": rows.unknown[~is_new].mean(),
        }


def alike(root, part, draws):
    """Pilots and batches from one pool. The accuracy that is asked for is 90% or 95%, by turns."""
    rng = np.random.default_rng(0)
    for name in (name for name in PARTS[part] if name not in ("miniImageNet", "Omniglot", "CelebA")):
        data, trials = pool(name, root, part), []
        for size in PILOTS:
            for draw in range(draws):
                labels, wanted = (
                    data.dataset.labels[:, draw // 2 % len(data.dataset.tasks)],
                    (0.9, 0.95)[draw % 2],
                )
                pilot, new = np.split(rng.permutation(data.rows)[: size + NEW_ROWS], [size])
                known = data.features[pilot], labels[pilot]
                rows, summary = predicted(*known, data.features[new], labels[new], wanted)
                surest = rows.sort_values("confidence", ascending=False).right.expanding().mean().to_numpy()
                promised, reached = rows.accepted.any(), rows.right[rows.accepted].mean()
                trials.append(
                    {
                        "pilot": size,
                        "promised": promised,
                        "kept": float(reached >= wanted) if promised else np.nan,
                        "shortfall": wanted - reached if reached < wanted else np.nan,
                        "share": rows.accepted.mean(),
                        "largest_share": (np.flatnonzero(surest >= wanted).max(initial=-1) + 1) / len(rows),
                        "false_alarms": rows.unknown.mean(),
                        "warned_of_many": summary.shifted,
                        "warned_of_50": predicted(*known, data.features[new[:50]])[1].shifted,
                        "error": abs(summary.expected_accuracy - rows.right.mean()),
                    }
                )
        for size, own in pd.DataFrame(trials).astype(float).groupby("pilot"):
            yield {"data": name, **own.mean(), "pilot": int(size)}


def shifts(root):
    """Name, and the features and labels of the pilot and of the batch."""
    for bot in BOTS:
        train, test = (pd.read_csv(root / "hint3" / f"{bot}_{split}.csv") for split in ("train", "test"))
        test = test[test.label.isin(train.label)]
        yield (
            f"HINT3 {bot}",
            *(part for rows in (train, test) for part in (features_of([*rows.sentence]), rows.label)),
        )
    texts, labels = (
        [
            (root / "hate" / f"{s}_{kind}.txt").read_text("utf-8").split("\n")[:3000][:-1]
            for s in ("train", "test")
        ]
        for kind in ("text", "labels")
    )
    yield "TweetEval hate", features_of(texts[0]), labels[0], features_of(texts[1]), labels[1]
    for name in ("Banking77", "CLINC"):
        data = pool(name, root, "all")
        pilot = np.random.default_rng(0).choice(data.rows, 3000, replace=False)
        parts = (own[rows] for rows in (pilot, data.test) for own in (data.features, data.dataset.classes))
        yield f"{name}, its own test set", *parts


def shift(root, *_):
    for name, features, labels, new, truth in shifts(root):
        rows, summary = predicted(features, labels, new, truth, 0.95)
        yield {
            "data": name,
            "held_out": float(jaxtask.fit_head(features, np.asarray(labels)).accuracy),
            "expected": summary.expected_accuracy,
            "true": rows.right.mean(),
            "unknown": rows.unknown.mean(),
            "warned": summary.shifted,
            "accepted": rows.accepted.mean(),
            "accepted_accuracy": rows.right[rows.accepted].mean(),
        }


if __name__ == "__main__":
    checks = {"unknown": unknown, "alike": alike, "shift": shift}
    parser = command_line(__doc__, "all the data")
    parser.add_argument("check", choices=checks)
    parser.add_argument("--part", choices=PARTS, default="report")
    parser.add_argument("--draws", type=int, default=20, help="pilots of each size")
    arguments = parser.parse_args()
    show(pd.DataFrame(checks[arguments.check](Path(arguments.data), arguments.part, arguments.draws)))
