"""`jaxtask.fit_head` beside five tuned rivals: test accuracy on real features, and seconds.

Pilots have 5 or 20 rows of every class, and are scored by balanced accuracy; or they are some thousands of
rows as they come. Omniglot has only 20 rows per class, so its larger pilot has 14. CelebA's figures are means
over its attributes. Each rival's settings are chosen by five-fold cross-validation on the pilot.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
import pilots
from common import show
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid
from sklearn.preprocessing import normalize
from sklearn.svm import SVC

import jaxtask

THOUSANDS = {
    "CUB": 2400,
    "Emotion": 3000,
    "CelebA": 3000,
}  # The others have 5,000.
MOST_TESTED = 4500


def centred(train, test):
    """With a mean squared length of 1."""
    mean, scale = train.mean(0), np.sqrt(train.var(0).sum())
    return (train - mean) / scale, (test - mean) / scale


def head(train, labels, test):
    return jaxtask.fit_head(train, labels).predict(test)


def logistic(train, labels, test):
    train, test = centred(train, test)
    model = LogisticRegressionCV(Cs=np.geomspace(0.1, 10_000, 10), scoring="accuracy")
    return model.fit(train, labels).predict(test)


def svm(train, labels, test):
    train, test = centred(train, test)
    search = {
        gamma: GridSearchCV(SVC(kernel="precomputed"), {"C": [1, 10, 100]}).fit(
            rbf_kernel(train, gamma=gamma), labels
        )
        for gamma in (0.25, 1)
    }
    gamma = max(search, key=lambda gamma: search[gamma].best_score_)
    return search[gamma].predict(rbf_kernel(test, train, gamma=gamma))


def knn(train, labels, test):
    counts = [k for k in (1, 3, 5, 10, 20, 50) if k < len(train) * 0.8]
    search = GridSearchCV(KNeighborsClassifier(metric="cosine", weights="distance"), {"n_neighbors": counts})
    return search.fit(train, labels).predict(test)


def prototypes(train, labels, test):
    return NearestCentroid().fit(normalize(train), labels).predict(normalize(test))


def probe(train, labels, test):
    found = jaxtask.probe(train, labels)
    return np.unique(labels)[np.argmax(test @ np.asarray(found.weights) + np.asarray(found.bias), 1)]


def cases(name, data):
    """Each pilot's size, labels, training rows and test rows."""
    rng, many = np.random.default_rng(0), len(data.dataset.tasks) > 1
    few_classes = len(data.dataset.label_names[0]) < 10
    sizes = {5: 20 if few_classes else 3, 20: 10 if few_classes else 2, "thousands": 1}
    for size, draws in ({5: 3, 14: 2} if name == "Omniglot" else sizes).items():
        for labels in data.dataset.labels.T[:: 2 if many and size == "thousands" else 1]:
            for _ in range(max(draws // 4, 1) if many else draws):
                rows = rng.permutation(data.rows)
                if size == "thousands":
                    train = rows[: THOUSANDS.get(name, 5000)]
                else:
                    train = pd.Series(rows).groupby(labels[rows]).head(size).to_numpy()
                test = rows[~np.isin(rows, train)] if data.test is None else data.test
                yield size, labels, train, test[:MOST_TESTED]


def scored(classifier, features, size, labels, train, test):
    start = time.perf_counter()
    right = pd.Series(classifier(features[train], labels[train], features[test]) == labels[test])
    accuracy = right.mean() if size == "thousands" else right.groupby(labels[test]).mean().mean()
    return 100 * accuracy, time.perf_counter() - start


def compared(name, data, classifiers):
    for size, *case in cases(name, data):
        row = {"data": name, "size": size, "rows": len(case[1])}
        for each in classifiers:
            row[each.__name__], row[f"{each.__name__}_seconds"] = scored(each, data.features, size, *case)
        yield row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sets", nargs="*", help="by default all of the part")
    parser.add_argument("--data", required=True, help="the folder that pilots.py reads")
    parser.add_argument("--part", choices=list(pilots.PARTS), default="report")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    everyone = head, logistic, svm, knn, prototypes, probe
    found = pd.DataFrame(
        row
        for name in arguments.sets or pilots.PARTS[arguments.part]
        for row in compared(name, pilots.pool(name, arguments.data, arguments.part), everyone)
    )
    columns = ["rows", *(each.__name__ for each in everyone), "head_seconds", "logistic_seconds"]
    show(found.groupby(["data", "size"], sort=False)[columns].mean().reset_index())
