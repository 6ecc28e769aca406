"""pandas objects that are paired by position must not have the same labels in different orders."""

import jax
import numpy as np
import pandas as pd
import pytest

import jaxtask as jt

X = pd.DataFrame(np.random.default_rng(0).dirichlet(np.ones(3), 12), columns=list("abc"))
Y = pd.Series(np.arange(12) % 2)
TABLE, KEY = X > 0.3, jax.random.key(0)
ALL = X > 0
COUNTS = jt.LabelCounts.zeros(num_source=2, num_target=2)

ROWS = {
    "conditional_entropy": lambda f: jt.conditional_entropy(source=Y, target=f(Y)),
    "nce": lambda f: jt.nce(source=Y, target=Y, weights=f(X.a)),
    "mutual_information": lambda f: jt.mutual_information(source=Y.to_numpy(), target=Y, where=f(ALL.a)),
    "permutation_baseline": lambda f: jt.permutation_baseline(source=f(Y), target=Y),
    "transfer_bound": lambda f: jt.transfer_bound(source_log_likelihood=0, source=f(Y), target=Y),
    "hardness": lambda f: jt.hardness(Y, weights=f(X.a)),
    "matrix": lambda f: jt.conditional_entropy_matrix(sources=TABLE, targets=f(TABLE)),
    "compare_sources": lambda f: jt.compare_sources(KEY, first=Y, second=f(Y), target=Y),
    "counts": lambda f: COUNTS.update(source=Y, target=f(Y)),
    "soft": lambda f: jt.soft_conditional_entropy(source=X, target=f(X)),
    "marginals": lambda f: jt.attribute_marginals(TABLE, classes=f(Y), num_classes=2),
    "sample_tasks": lambda f: jt.sample_tasks(KEY, Y.index.to_series(), way=2, count=2, weights=f(X.a)),
    "emd": lambda f: jt.emd(X, X, b_weights=f(X.a)),
    "task2vec_distance": lambda f: jt.task2vec_distance(X.a, f(X.b)),
    "bound": lambda f: jt.adaptation_bound(
        train_errors=X.a, train_sizes=f(Y + 9), distances=0, vc_dimension=2
    ),
    "groups": lambda f: jt.knn_accuracy(X.to_numpy(), Y, groups=f(X.a)),
    "linear_svm": lambda f: jt.linear_svm(X, f(TABLE)),
    "HeadClassifier": lambda f: jt.HeadClassifier().fit(X, f(Y)),
    **{
        name: lambda f, name=name: getattr(jt, name)(X, f(Y))
        for name in ("fit_head", "probe", "knn_accuracy", "logme", "h_score", "transrate", "leep", "estimate")
    },
}
COLUMNS = {
    "predict": lambda f: jt.fit_head(X, Y).predict(f(X)),
    "where": lambda f: jt.fit_head(X, TABLE, where=f(ALL)),
    "entropy_table": lambda f: jt.entropy_table(sources=TABLE, targets=TABLE, where=(ALL, f(ALL))),
    "task_closeness": lambda f: jt.task_closeness(X, tasks=[[0, 1]], where=f(ALL)),
    "task_fids": lambda f: jt.task_fids(X, tasks=[[0, 1]], reference=f(X)),
    **{
        name: lambda f, name=name: getattr(jt, name)(X, f(X))
        for name in ("fid", "emd", "class_distances", "task_distance")
    },
}


@pytest.mark.parametrize("name", ROWS)
def test_reordered_rows_are_refused(name):
    with pytest.raises(jt.InputError, match="same index in different orders"):
        ROWS[name](lambda x: x.iloc[::-1])


@pytest.mark.parametrize("name", COLUMNS)
def test_reordered_columns_are_refused(name):
    with pytest.raises(jt.InputError, match="same columns in different orders"):
        COLUMNS[name](lambda x: x.iloc[:, ::-1])


def test_axes_that_are_not_paired_and_unrelated_labels_are_free():
    assert jt.fid(X, X[::-1]) == pytest.approx(0, abs=1e-5)
    assert jt.task_distance(X[:3], X[:3][::-1]) == 0
    assert jt.conditional_entropy_matrix(sources=TABLE, targets=TABLE[["c", "b", "a"]])[0, 2] == 0
    assert jt.conditional_entropy(source=Y[1:], target=Y[:-1]) == 0
    assert jt.conditional_entropy(source=Y[::-1], target=Y[::-1].copy()) == 0
    head = jt.fit_head(X, Y)
    np.testing.assert_array_equal(head.predict(X), head.predict(X.to_numpy()))
