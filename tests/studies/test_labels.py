from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import entropy
from sklearn.metrics import mutual_info_score

from jaxtask.data import Dataset
from jaxtask.report.document import Figure
from jaxtask.report.labels import transferability_report
from jaxtask.report.terminal import to_text
from jaxtask.studies.labels import measure_hardness, measure_transferability

ROWS = 1000


def dataset_of(**columns):
    names = tuple(tuple(f"v{i}" for i in range(max(column.max(), 1) + 1)) for column in columns.values())
    return Dataset("toy", tuple(columns), np.column_stack(list(columns.values())).astype(np.int32), names)


@pytest.fixture(scope="module")
def dataset():
    rng = np.random.default_rng(0)
    goal = rng.integers(0, 2, ROWS)

    def noisy(share):
        return goal ^ (rng.random(ROWS) < share)

    return dataset_of(
        goal=goal,
        good=noisy(0.1),
        fair=np.where(rng.random(ROWS) < 0.3, -1, noisy(0.3)),
        rare=rng.random(ROWS) < 0.01,
        noise=rng.integers(0, 2, ROWS),
        constant=np.zeros(ROWS, int),
        blank=np.full(ROWS, -1),
    )


def test_hardness_counts_the_labelled_rows_of_a_split(dataset):
    result = measure_hardness(replace(dataset, splits={"train": np.arange(600)}), split="train")
    fair = dataset.labels[:600, 2]
    counts, found = np.bincount(fair[fair >= 0]), result.tasks.set_index("task")
    expected = [entropy(counts), counts.min() / counts.sum(), counts.sum()]
    assert found.loc["fair", ["hardness", "majority_error", "rows"]].tolist() == pytest.approx(
        expected, abs=1e-6
    )
    assert found.index[-2:].tolist() == ["rare", "constant"]
    assert "Left out 'blank'" in result.notes[0]


def test_each_pair_agrees_with_scikit_learn_on_its_own_rows(dataset):
    pairs = measure_transferability(dataset).pairs
    assert len(pairs) == 6 * 5
    for pair in pairs.itertuples():
        both = dataset.labels[:, [dataset.task_index(pair.source), dataset.task_index(pair.target)]]
        z, y = both[(both >= 0).all(axis=1)].T
        hardness, information = entropy(np.bincount(y)), mutual_info_score(z, y)
        expected = [hardness - information, hardness, information, 1 - np.bincount(y).max() / len(y), len(y)]
        assert list(pair[3:8]) == pytest.approx(expected, abs=1e-5)


def test_only_real_relations_are_supported(dataset):
    pairs = measure_transferability(dataset).pairs
    related = {"goal", "good", "fair"}
    assert pairs.supported.tolist() == (pairs.source.isin(related) & pairs.target.isin(related)).tolist()


def test_a_near_constant_target_leads_only_the_papers_order(dataset):
    def order(rank_by):
        return measure_transferability(dataset, sources=["goal"], rank_by=rank_by).pairs.target.tolist()[:2]

    assert order("entropy") == ["constant", "rare"]
    assert order("explained") == ["good", "fair"]


def test_the_best_source_is_compared_with_the_next(dataset):
    clear = measure_transferability(dataset, targets=["goal"]).comparisons.iloc[0]
    assert (clear.best, clear.next, clear.decided) == ("good", "fair", True)
    assert clear.low < clear.difference < clear.high < 0
    assert not measure_transferability(dataset, targets=["noise"]).comparisons.decided[0]


def test_a_source_of_few_rows_per_class_is_warned_of_and_does_not_win(dataset):
    goal, _, fair = dataset.labels.T[:3]
    thin = dataset_of(goal=goal, fair=fair, serial=np.random.default_rng(1).integers(0, ROWS, ROWS))
    result = measure_transferability(thin, targets=["goal"])
    honest, biased = result.pairs.itertuples()
    assert (honest.source, biased.source, biased.supported) == ("fair", "serial", False)
    assert biased.conditional_entropy < 0.4 < 0.68 < biased.heldout_entropy
    assert biased.shuffled_entropy == pytest.approx(biased.conditional_entropy, abs=0.03)
    assert "'serial': few rows per class" in result.notes[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"targets": ["gaol"]}, "Did you mean 'goal'"),
        ({"sources": ["blank"]}, "no label"),
        ({"sources": []}, "empty"),
        ({"split": "train"}, "no split"),
        ({"rank_by": "luck"}, "rank_by"),
    ],
)
def test_mistakes_are_named(dataset, arguments, message):
    with pytest.raises(ValueError, match=message):
        measure_transferability(dataset, **arguments)


def said(result):
    return " ".join(to_text(transferability_report(result)).split())


def test_a_gain_too_small_to_matter_is_not_called_clear():
    rng = np.random.default_rng(0)
    goal = rng.integers(0, 2, 100_000)
    data = dataset_of(goal=goal, faint=goal ^ (rng.random(len(goal)) < 0.47), noise=rng.permutation(goal))
    result = measure_transferability(data, targets=["goal"])
    assert result.pairs.supported[0] and not result.pairs.clear.any() and result.comparisons.decided[0]
    assert "too little to matter" in said(result) and "clearly" not in said(result)


def test_each_named_target_gets_its_own_bars_and_runner_up(dataset):
    result = measure_transferability(dataset, targets=["goal", "good"])
    figures = [block.name for block in transferability_report(result).blocks() if isinstance(block, Figure)]
    assert figures == ["transfer-ranking", "transfer-ranking-2"]
    gain = result.pairs.set_index(["source", "target"]).explained["good", "goal"]
    assert f"good is clearly a better source than fair: it gains {gain:.0%}" in said(result)


def test_a_source_that_wins_most_targets_keeps_its_numbers():
    kind = np.random.default_rng(0).integers(0, 32, 2000)
    result = measure_transferability(dataset_of(kind=kind, **{f"bit{i}": kind >> i & 1 for i in range(5)}))
    assert "kind is the best source for 5 of 6" in said(result) and "kind -> bit0 100%" in said(result)
