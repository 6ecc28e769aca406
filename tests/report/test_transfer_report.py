import numpy as np
import pandas as pd
import pytest

from jaxtask.report.document import Figure
from jaxtask.report.transfer import choice_section, transfer_report
from jaxtask.studies.transfer import Transfer


def report_of(r, p, gain=0.1):
    sources = pd.DataFrame({"r": r, "p": p, "targets": 10, "hardness_r": 0.5, "mean_gain": gain})
    sources = sources.assign(source="z", information_r=0.1, information_p=0.9, hardness=0.6, compared=True)
    sources["mean_lead"] = 0.01
    hardness = pd.DataFrame({"r": [np.nan], "p": np.nan, "sources": 2})
    return transfer_report(Transfer("toy", pd.DataFrame(), sources, hardness, (), ()))


@pytest.mark.parametrize(
    ("r", "p", "gain", "said"),
    [
        ([0.9, 0.8], [0.001, 0.01], 0.1, "the prediction held."),
        ([0.9, 0.8], [0.001, 0.01], -0.02, "2.0 points worse than the majority class"),
        ([0.5, 0.4], [0.01, 0.01], 0.1, "held, but hardness alone predicts as well"),
        ([0.9, -0.9], [0.001, 0.001], 0.1, "held in part"),
        ([0.5, 0.4], [0.2, 0.3], 0.1, "was not confirmed"),
        ([0.5, 0.4], [0.2, 0.3], 0.1, "an r above 0.63"),  # Tables give 0.632 for 8 degrees of freedom.
        ([np.nan], [np.nan], 0.1, "No correlation can be given"),
    ],
)
def test_the_verdict_follows_the_correlations(r, p, gain, said):
    assert said in " ".join(
        block for block in report_of(r, p, gain).sections[0].blocks if isinstance(block, str)
    )


def test_many_sources_fill_several_figures():
    blocks = report_of([0.5] * 85, 0.01).sections[0].blocks
    assert len({block.name for block in blocks if isinstance(block, Figure)}) == 2 * 4


def of_pairs(entropy, error):
    names = pd.MultiIndex.from_product(map(range, entropy.shape), names=["source", "target"])
    pairs = pd.DataFrame({"conditional_entropy": entropy.ravel(), "test_error": error.ravel()}, names)
    return Transfer("toy", pairs.reset_index().astype({"source": str, "target": str}), None, None, (), ())


def test_within_a_target_r_is_that_of_least_squares_residuals():
    rng = np.random.default_rng(0)
    entropy = rng.random((6, 8)) + 3 * rng.random(8)
    error = np.where(np.eye(6, 8), np.nan, entropy + rng.random((6, 1)) + rng.random((6, 8)))
    result, known = of_pairs(entropy, error), ~np.isnan(error.ravel())
    effects = pd.get_dummies(result.pairs[["source", "target"]]).to_numpy(float)[known]
    both = np.stack([entropy.ravel(), error.ravel()], 1)[known]
    expected = np.corrcoef((both - effects @ np.linalg.lstsq(effects, both)[0]).T)[0, 1]
    assert result.within.r[0] == pytest.approx(expected) and result.within.p[0] < 0.01
    assert "The prediction held. Within a target" in next(choice_section(result)).blocks[0]


def test_its_p_is_honest_where_sources_and_targets_come_in_kinds():
    rng = np.random.default_rng(0)

    def of_kinds():
        return np.outer(rng.normal(size=6), rng.normal(size=6)) + 0.2 * rng.normal(size=(6, 6))

    assert np.mean([of_pairs(of_kinds(), of_kinds()).within.p[0] < 0.05 for _ in range(100)]) <= 0.08


def test_the_points_lost_by_each_way_of_choosing():
    entropy = np.array([[0.1, 0.3, 0.2], [0.2, 0.1, 0.3], [0.3, 0.2, 0.1]])
    result = of_pairs(entropy, np.array([[0.10, 0.26, np.nan], [0.12, 0.20, 0.30], [0.17, 0.23, 0.34]]))
    assert result.choices.predicted.tolist() == ["0", "1", "2"] and set(result.choices.single) == {"1"}
    lost = result.within[["lost", "single_lost", "random_lost"]].iloc[0].tolist()
    assert lost == pytest.approx([0.04 / 3, 0.02 / 3, 0.08 / 3])
    assert not list(choice_section(result))  # Three sources are too few.
