from dataclasses import replace

import numpy as np
import pytest

from jaxtask.studies.difficulty import DifficultySettings, measure_difficulty
from jaxtask.studies.distance import DistanceSettings, measure_distance
from jaxtask.studies.evaluation import EvaluationSettings, evaluate
from jaxtask.studies.intervention import InterventionSettings, compare_interventions, intervene
from tests.studies.planted import colours, run_on

SETTINGS = InterventionSettings(EvaluationSettings(episodes=100), share=0.25, worst=0.1, train_tasks=50)


def compared(before, after, **scores):
    return compare_interventions(before, after, scores, SETTINGS).set_index(["score", "outcome"])


def test_a_hand_worked_case():
    before, after = np.repeat([0.2, 0.6], [50, 150]), np.full(200, 0.8)
    found = compared(before, after, right=-before, wrong=before, flat=np.zeros(200))
    columns = ["without", "random", "chosen", "gain"]
    assert found.loc[("right", "mean"), columns].tolist() == pytest.approx([0.5, 0.575, 0.65, 0.075])
    assert found.loc[("right", "worst"), columns].tolist() == pytest.approx([0.2, 0.2, 0.6, 0.4])
    assert found.low["right", "mean"] > 0 > found.high["wrong", "mean"]
    assert found.loc["flat", ["gain", "low", "high"]].abs().max(axis=None) < 1e-12


def test_the_control_is_the_mean_over_random_choices_and_a_useless_score_gains_nothing():
    rng = np.random.default_rng(0)
    before, after = rng.uniform(0.2, 0.7, 600), rng.uniform(0.3, 0.9, 600)
    found = compared(before, after, noise=rng.random(600)).loc["noise"]
    drawn = np.sort([np.where(rng.permutation(600) < 150, after, before) for _ in range(500)])
    assert found.random.tolist() == pytest.approx([drawn.mean(), drawn[:, :60].mean()], abs=5e-4)
    assert ((found.low < 0) & (found.high > 0)).all()
    assert found.high["mean"] - found.low["mean"] == pytest.approx(2 * 1.96 * drawn.mean(1).std(), rel=0.15)


def test_both_arms_meet_the_same_episodes():
    run = run_on(colours())
    found = intervene(run, SETTINGS, scores={"first class": lambda tasks: tasks[:, 0]})
    full = evaluate(run, replace(SETTINGS.evaluation, shot=5))
    one = evaluate(run, episodes=full.episodes._replace(support=full.episodes.support[..., :1]))
    assert found.episodes.after.equals(full.details.accuracy) and found.episodes.before.equals(
        one.details.accuracy
    )
    assert (found.episodes["first class"] == full.episodes.classes[:, 0]).all()
    farthest = found.episodes.tad.rank() > 75
    assert found.summary.chosen[0] == pytest.approx(
        found.episodes.after.where(farthest, one.details.accuracy).mean(), abs=1e-3
    )


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="'own' must hold a finite number"):
        compared(np.zeros(3), np.ones(3), own=np.array([1, np.nan, 2]))
    for wrong in {"share": 1}, {"worst": 0}, {"extra": 0}:
        with pytest.raises(ValueError, match="must"):
            InterventionSettings(**wrong)


def test_one_seed_gives_one_tad_in_every_study():
    run, test = run_on(colours()), EvaluationSettings(episodes=6, seed=3)
    found = intervene(run, InterventionSettings(test, train_tasks=50)).episodes.tad
    difficulty = measure_difficulty([run], DifficultySettings(episodes=6, seed=3, train_tasks=50))
    np.testing.assert_allclose(found, difficulty.distances.tad, atol=1e-6)
    named = measure_distance(
        run.dataset, DistanceSettings(difficulty.classes.tolist(), train_tasks=50, seed=3)
    )
    np.testing.assert_allclose(named.tasks.distance, np.sort(found)[::-1], atol=1e-6)
