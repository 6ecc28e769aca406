"""How well do estimates, rankings and disputed rows hold on text?

    python experiments/text.py DATA accuracy|ranking|disputes [--pilots N] [--model NAME ...]

accuracy: a pilot's estimate, beside its head's accuracy on the other training rows and on the test set.
ranking: the test accuracy that is lost by choosing a model on 500 rows, and then fitting it to all rows.
disputes: how well the disputed rows find NoisyAG-News's wrong labels, beside cleanlab on the same features.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from common import command_line, log, show
from pilots import TEXT_ENCODER, texts_of
from sklearn.metrics import average_precision_score

from jaxtask import fit_head
from jaxtask.data import Reading, load
from jaxtask.runs import extract_features
from jaxtask.studies.estimate import EstimateSettings, estimate
from jaxtask.studies.prediction import predict
from jaxtask.studies.ranking import RankingSettings, rank_models

PILOTS = {"Banking77": 770, "CLINC": 1500, "TREC": 500}
MODELS = [
    TEXT_ENCODER,
    "sentence-transformers/all-MiniLM-L12-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "intfloat/e5-small-v2",
    "sentence-transformers/all-distilroberta-v1",
]
CHOICES = ("accuracy", "parameters", "knn", "logme", "h_score", "transrate")


def right(model, data, support, rows):
    """Marks the rows that a head fitted to the support labels rightly."""
    found = predict(model, data.subset(rows), support=data.subset(support)).rows.label
    return np.array(data.class_names)[data.classes[rows]] == found.to_numpy()


def drawn(data, count, seed, balanced=False):
    rows = np.random.default_rng(seed).permutation(data.rows("train"))
    if balanced:
        return pd.Series(rows).groupby(data.classes[rows]).head(count // len(data.class_names)).to_numpy()
    return rows[:count]


def accuracy(root, models, pilots):
    """The other rows of a balanced pilot are weighted so that they are balanced too."""
    for name, count, balanced in [("Banking77", 770, True), *((*each, False) for each in PILOTS.items())]:
        data, found = texts_of(name, root), []
        train, test = data.rows("train"), data.rows("test")
        for seed in range(pilots):
            pilot = drawn(data, count, seed, balanced)
            others = np.setdiff1d(train, pilot)
            expected = estimate(data.subset(pilot), EstimateSettings(models[0], curve=False)).tasks.iloc[0]
            alike, tested = np.split(right(models[0], data, pilot, np.r_[others, test]), [len(others)])
            alike = pd.Series(alike).groupby(data.classes[others] if balanced else 0 * others).mean().mean()
            found.append((expected.accuracy, alike, tested.mean(), expected.low <= alike <= expected.high))
        expected, alike, tested, covered = np.array(found).T
        yield {
            **{"data": name, "rows": count, "balanced": balanced, "estimate": expected.mean()},
            **{"alike": alike.mean(), "mean_gap": abs(expected - alike).mean()},
            **{
                "largest_gap": abs(expected - alike).max(),
                "within_2": np.mean(abs(expected - alike) <= 0.02),
            },
            **{"covered": covered.mean(), "test": tested.mean(), "least_test": tested.min()},
        }
        if not balanced:
            yield {"data": name, "rows": len(train), "test": right(models[0], data, train, test).mean()}


def ranking(root, models, pilots):
    """A row for each model, with its accuracies; then one for each way of choosing, with what it loses."""
    for name in ("Banking77", "TREC", "Emotion"):
        data = texts_of(name, root)
        rankings = [
            rank_models(data.subset(drawn(data, 500, seed)), models, RankingSettings()).models.set_index(
                "model"
            )
            for seed in range(pilots)
        ]
        outcome = {}
        for model, on_pilots in pd.concat(rankings).groupby("model").accuracy.mean().items():
            log.info("Fitting %s to all of %s", model, name)
            outcome[model] = right(model, data, data.rows("train"), data.rows("test")).mean()
            yield {"data": name, "model": model, "pilot": on_pilots, "test": outcome[model]}
        for by in CHOICES:
            chosen = [outcome[each[by].idxmax()] for each in rankings]
            yield {"data": name, "by": by, "lost": max(outcome.values()) - np.mean(chosen)}


def disputes(root, models, _):
    """A list of suspects counts in its order, with all other rows tied after it.

    The rule for a disputed row was settled on the first half of the file, and this reads the second.
    """
    from cleanlab.filter import find_label_issues
    from cleanlab.rank import get_label_quality_scores
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict
    from sklearn.neighbors import KNeighborsClassifier

    data = load(
        Path(root, "noisy", "samples10000valMed.csv"), reading=Reading(text="text", columns=("label", "gt"))
    )
    data = data.subset(data.rows()[5000:])
    given, wrong = data.classes, data.labels[:, 0] != data.labels[:, 1]
    settings = EstimateSettings(models[0], ["label"], max_rows=len(given), curve=False)
    features = extract_features(data, models[0]).values
    lists = {
        "jaxtask, disputed": estimate(data, settings).disputed.row.to_numpy(),
        "jaxtask, all rows": np.argsort(fit_head(features, given).held_out.likelihood),
    }
    peers = {
        "logistic": LogisticRegression(max_iter=1000),
        "k-NN": KNeighborsClassifier(10, weights="distance"),
    }
    for name, peer in peers.items():
        chances = cross_val_predict(peer, features, given, method="predict_proba")
        lists[f"cleanlab with {name}, issues"] = find_label_issues(
            given, chances, return_indices_ranked_by="self_confidence", n_jobs=1
        )
        lists[f"cleanlab with {name}, all rows"] = np.argsort(get_label_quality_scores(given, chances))
    for name, rows in lists.items():
        suspicion = np.zeros(len(given))
        suspicion[rows] = np.arange(len(rows), 0, -1)
        yield {
            **{"list": name, "rows": len(rows), "precision": wrong[rows].mean()},
            **{"recall": wrong[rows].sum() / wrong.sum()},
            "average_precision": average_precision_score(wrong, suspicion),
        }


if __name__ == "__main__":
    studies = {study.__name__: study for study in (accuracy, ranking, disputes)}
    parser = command_line(__doc__, "the text sets")
    parser.add_argument("study", choices=studies)
    parser.add_argument("--pilots", type=int, default=10)
    parser.add_argument("--model", action="append", help="only ranking uses more than the first")
    arguments = parser.parse_args()
    show(pd.DataFrame(studies[arguments.study](arguments.data, arguments.model or MODELS, arguments.pilots)))
