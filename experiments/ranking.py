"""Does each score order models as held-out accuracy does?

    python experiments/ranking.py DATA [DATA ...] --model NAME --model NAME ... [--image-size PX] [--out DIR]

A target is a data set's novel classes, which no few-shot run has trained on, or all its rows if it has none.
Half of each class's rows are scored, and train a linear probe whose strength is chosen by cross-validation;
the other half gives the probe's accuracy. Regret is the best model's accuracy less that of the score's
choice. LEEP and NCE exist only for models with a classifier, so their tau is over those models, and their
choice is among them.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import kendalltau
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split

from jaxtask.data import load
from jaxtask.report.text import to_csv
from jaxtask.runs import Features, extract_features
from jaxtask.studies.ranking import SCORES, score_features


def probe_accuracy(values, labels, train, test):
    centred = values - values[train].mean(0, dtype=np.float64)
    _, spectrum, basis = np.linalg.svd(centred[train], full_matrices=False)
    scale = np.linalg.norm(spectrum) / np.sqrt(len(train)) or 1
    x = centred @ basis.T / scale  # The same fit, on no more columns than there are rows.
    probe, inverse = LogisticRegression(max_iter=2000), np.array([1.0, 10, 100, 1000])
    grid = {"alpha": 1 / inverse} if "alpha" in probe.get_params() else {"C": inverse}  # scikit-learn 1.10
    search = GridSearchCV(probe, grid, cv=3)
    return search.fit(x[train], labels[train]).score(x[test], labels[test])


def measure(dataset, models, image_size, seed):
    """A row per model: its probe's accuracy, and each score with its seconds once compiled."""
    rows = dataset.rows("novel" if "novel" in dataset.class_splits else None)
    rows = rows[dataset.classes[rows] >= 0]
    labels = dataset.classes[rows]
    train, test = train_test_split(np.arange(len(rows)), test_size=0.5, stratify=labels, random_state=seed)
    for model in models:
        values, probabilities = extract_features(dataset, model, rows=rows, image_size=image_size, seed=seed)
        seen = Features(values[train], None if probabilities is None else probabilities[train])
        record = {"model": model, "rows": len(train), "width": values.shape[1]}
        record["accuracy"] = probe_accuracy(values, labels, train, test)
        for name in SCORES:
            record[name] = score_features(name, seen, labels[train])
            start = time.perf_counter()
            score_features(name, seen, labels[train])
            record[f"{name}_seconds"] = time.perf_counter() - start
        yield record


def judge(models):
    """A row per score."""
    for name in SCORES:
        scored = models.dropna(subset=name)
        if len(scored) > 1:
            choice = scored.loc[scored[name].idxmax()]
            yield {
                "score": name,
                "models": len(scored),
                "tau": kendalltau(scored[name], scored["accuracy"]).statistic,
                "regret": models["accuracy"].max() - choice["accuracy"],
                "seconds": scored[f"{name}_seconds"].mean(),
                "choice": choice["model"],
            }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--model", action="append", required=True, help="as for jaxtask rank")
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, help="a folder for the tables")
    arguments = parser.parse_args()
    for number, source in enumerate(arguments.data, 1):
        dataset = load(source)
        models = pd.DataFrame(measure(dataset, arguments.model, arguments.image_size, arguments.seed))
        scores = pd.DataFrame(judge(models))
        print(f"{dataset.name}: {models['rows'][0]:,} rows scored")
        for table in (models[["model", "width", "accuracy", *SCORES]], scores):
            print(table.to_string(index=False, float_format="{:.3f}".format, na_rep="-") + "\n", flush=True)
        if arguments.out:
            arguments.out.mkdir(parents=True, exist_ok=True)
            for name, table in (("models", models), ("scores", scores)):
                (arguments.out / f"target{number}-{name}.csv").write_text(to_csv(table), encoding="utf-8")


if __name__ == "__main__":
    main()
