"""A few-shot run, episodes and transfer results of format version 1 must always open. Never write them again.

To keep the run small, its large kernels were cut to their largest weights, set to a quarter, their momentum
zeroed, and BatchNorm's statistics measured anew. The figures are those that release 0.1.0 then gave.
"""

import shutil
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxtask.data import load_episodes
from jaxtask.runs import open_run, train
from jaxtask.studies.evaluation import EvaluationSettings, evaluate
from jaxtask.studies.transfer import TransferSettings, measure_transfer
from tests.released.stored import DATA, FEW_SHOT, TRANSFER

FIXTURES = Path(__file__).parents[1] / "fixtures"
LOGITS = [
    [[4.9677, 4.9912], [4.994, 4.9983], [4.9968, 4.9964]],
    [[4.9933, 4.9985], [4.9956, 4.9965], [4.9996, 4.9876]],
]
SUMMARY = (
    "run method accuracy low high transductive uses_parts data split way shot query episodes chance "
    "backbone image_size steps best_step"
)
PAIRS = (
    "source target conditional_entropy hardness mutual_information test_error majority_error gain "
    "bound rows train_rows test_rows status"
)


@pytest.fixture(autouse=True)
def full_precision():
    with jax.default_matmul_precision("highest"):
        yield


def test_the_episodes_open():
    episodes = load_episodes(FIXTURES / "episodes-v1.npz", DATA)
    assert episodes.classes.tolist() == [[2, 4], [2, 5], [2, 5], [2, 5]]
    assert episodes.support[..., 0].tolist() == [[65, 13], [56, 41], [65, 50], [38, 41]]
    assert episodes.query[0].tolist() == [[20, 47, 56], [4, 49, 58]]


def test_the_run_gives_the_same_figures():
    run, episodes = open_run(FIXTURES / "few-shot-v1", DATA), load_episodes(FIXTURES / "episodes-v1.npz")
    assert (run.step, run.class_names, run.attribute_names) == (50, tuple("adgh"), ("down", "fine", "third"))
    np.testing.assert_allclose(run.episode_logits(episodes)[0], LOGITS, atol=1e-4)
    result = evaluate(run, EvaluationSettings(), episodes=episodes)
    np.testing.assert_allclose(result.details.accuracy, np.array([3, 4, 1, 3]) / 6)
    np.testing.assert_allclose(
        result.summary.loc[0, ["low", "high"]].tolist(), [0.124626, 0.792041], atol=1e-6
    )
    assert set(SUMMARY.split()) <= set(result.summary)


def test_a_copy_of_the_run_resumes_to_the_same_loss(tmp_path):
    folder = shutil.copytree(FIXTURES / "few-shot-v1", tmp_path / "run")
    run = train(DATA, replace(FEW_SHOT, steps=52), folder)
    assert run.log.step.tolist() == [50, 52]
    np.testing.assert_allclose(run.log.loss, [2.111039, 1.419425], atol=1e-3)
    assert open_run(folder).step == 52


def test_the_transfer_results_open_without_their_networks_and_resume(tmp_path):
    folder = shutil.copytree(FIXTURES / "transfer-v1", tmp_path / "transfer")
    kept = measure_transfer(DATA, TransferSettings(TRANSFER, ["down", "fine"], ["down", "third"]), folder)
    assert not (folder / "networks").exists()
    assert set(PAIRS.split()) <= set(kept.pairs)
    np.testing.assert_allclose(kept.pairs.test_error, np.array([5, 2, 4]) / 27)
    np.testing.assert_allclose(kept.pairs.bound, [-1.184995, -1.301856, -1.243718], atol=1e-5)
    np.testing.assert_allclose(kept.sources.dedicated_error, np.array([7, 9]) / 27)

    more = measure_transfer(
        DATA, TransferSettings(TRANSFER, ["down", "fine", "third"], ["down", "third"]), folder
    )
    assert more.pairs.head(3).equals(kept.pairs)
    assert more.pairs[["source", "target", "svm"]].values.tolist()[2:] == [
        ["fine", "third", "sklearn"],
        ["third", "down", "jax"],
    ]
    assert len(list((folder / "networks").iterdir())) == 1
