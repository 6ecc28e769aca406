from dataclasses import replace

import chex
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxtask
from jaxtask import InputError
from jaxtask.report.sweep import sweep_report
from jaxtask.report.terminal import to_text
from jaxtask.runs import open_run
from jaxtask.runs.data import with_splits
from jaxtask.studies.evaluation import EvaluationSettings, evaluate
from jaxtask.studies.sweep import SweepSettings, sweep
from jaxtask.studies.sweep._tables import pool
from tests.released.stored import DATA
from tests.runs import own
from tests.runs.test_train import FEW, PLAIN, tiny_backbone  # noqa: F401

SEEDS = {"seed": [0, 1, 2]}
TEST = EvaluationSettings(episodes=10)
EPISODIC = replace(FEW, way=2, query=2)


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    return folder, sweep(DATA, SweepSettings(PLAIN, {"steps": ["2", 12], **SEEDS}), folder)


def test_intervals_join_those_over_seeds_and_over_test_rows(swept):
    result, right, rows = swept[1], {}, DATA.rows("test")
    for row in result.runs.itertuples():
        run = open_run(row.folder, DATA)
        assert (run.step, run.settings.seed) == (row.steps, row.seed)
        right.setdefault(row.steps, []).append(1.0 * (run.logits(rows).argmax(1) == DATA.classes[rows]))

    def interval(values):
        of_seeds = stats.t.ppf(0.975, 2) * stats.sem(values.mean(1))
        of_rows = stats.t.ppf(0.975, len(rows) - 1) * np.hypot(stats.sem(values.mean(0)), 2**0.5 / len(rows))
        return values.mean() + np.hypot(of_seeds, of_rows) * np.array([0, -1, 1])

    assert list(result.summary) == ["steps", "seeds", "accuracy", "low", "high"]
    for row in result.summary.itertuples():
        expected = interval(np.array(right[row.steps])).clip(0, 1)
        assert (row.seeds, row.accuracy, row.low, row.high) == pytest.approx((3, *expected))
    (best, other), pair = result.summary.steps, result.differences.iloc[0]
    assert (pair.setting, pair.seeds) == (f"steps={best}", 3) and pair.difference > 0
    expected = interval(np.subtract(right[best], right[other])).clip(-1, 1)
    assert (pair.difference, pair.difference_low, pair.difference_high) == pytest.approx(expected)
    assert f"steps={best} has the highest mean" in to_text(sweep_report(result))


def test_it_resumes_in_any_order_and_takes_more_values(swept):
    folder, before = swept
    written = {path: path.stat().st_mtime_ns for path in folder.rglob("*.msgpack")}
    more = sweep(DATA, SweepSettings(PLAIN, {"seed": [3, 2, 1, 0], "steps": [12, 2]}), folder)
    assert {path: path.stat().st_mtime_ns for path in written} == written
    assert more.summary.seeds.tolist() == [4, 4] and len(list((folder / "runs").iterdir())) == 8
    both = before.runs.merge(more.runs, on="folder")
    assert len(both) == 6 and both.accuracy_x.equals(both.accuracy_y)


def test_few_shot_runs_meet_the_episodes_of_evaluate(tmp_path):
    result = sweep(DATA, SweepSettings(EPISODIC, {"method": ["protonet", "apnet"]}, TEST), tmp_path)
    for row in result.runs.itertuples():
        assert row.accuracy == evaluate(open_run(row.folder, DATA), TEST).summary.accuracy.item()
    assert result.summary.low.isna().all() and any("One seed" in note for note in result.notes)
    assert "two seeds" in to_text(sweep_report(result))


def test_each_shot_meets_the_same_tasks_and_queries_and_one_that_cannot_is_not_trained(tmp_path):
    result = sweep(DATA, SweepSettings(EPISODIC, {"shot": [1, 2, 7]}, TEST), tmp_path)
    one, two = (open_run(folder, DATA) for folder in result.runs.folder[:2])
    wide = evaluate(two, TEST)
    narrow = evaluate(one, episodes=wide.episodes._replace(support=wide.episodes.support[..., :1]))
    assert result.runs.accuracy[:2].tolist() == [narrow.summary.accuracy.item(), wide.summary.accuracy.item()]
    assert "needs 12" in result.runs.error[2] and len(list((tmp_path / "runs").iterdir())) == 2


def test_a_failed_run_does_not_stop_the_rest(tmp_path):
    result = sweep(DATA, SweepSettings(PLAIN, {"image_size": [4, 6], "seed": [0, 1]}), tmp_path / "first")
    broken = sorted((tmp_path / "first" / "runs").glob("image-size-4-*"))
    for folder in broken:
        (folder / "run.json").write_text("{")
    again = sweep(DATA, SweepSettings(PLAIN, {"image_size": [4, 6], "seed": [0, 1]}), tmp_path / "first")
    assert again.summary[["image_size", "seeds"]].values.tolist() == [[6, 2], [4, 0]]
    assert again.summary.accuracy[0] == result.summary.set_index("image_size").accuracy[6]
    assert [note.kind for note in again.notes].count("warning") == 2 and again.differences.empty
    assert "failed" in to_text(sweep_report(again))
    with pytest.raises(InputError, match="damaged"):
        sweep(DATA, SweepSettings(PLAIN, {"image_size": [4]}), tmp_path / "first")


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        ({"rate": [1]}, "Did you mean 'learning_rate'"),
        ({"steps": ["many"]}, "'many' is no value of steps"),
        ({"steps": [1.5]}, "no value of steps"),
        ({"seed": "012"}, "list of one or more"),
        ({"method": ["protonet", "protnet"]}, "no method 'protnet'"),
        ({"method": ["protonet", "supervised"]}, "Sweep them apart"),
        ({"steps": [1], "epochs": [1]}, "not both"),
        ({"steps": range(1, 202)}, "at most 200 settings"),
    ],
)
def test_a_bad_plan_is_refused_before_any_training(tmp_path, vary, message):
    with pytest.raises(InputError, match=message):
        sweep(DATA, SweepSettings(PLAIN, vary), tmp_path)
    assert not list(tmp_path.iterdir())


def test_validation_rows_are_drawn_on_request_and_leave_the_test_rows_alone(tmp_path):
    data, on_val = replace(DATA, splits={}, class_splits={}), EvaluationSettings(split="val")
    with pytest.raises(InputError, match="--draw-val"):
        sweep(data, SweepSettings(PLAIN, evaluation=on_val), tmp_path)
    drawing = replace(PLAIN, draw_val=True)
    chosen = sweep(data, SweepSettings(drawing, evaluation=on_val), tmp_path)
    splits, plain = open_run(chosen.runs.folder[0], data).dataset.splits, with_splits(data, PLAIN).splits
    assert f"{len(splits['val'])} val rows" in chosen.description
    assert sorted([*splits["train"], *splits["val"]]) == sorted(plain["train"])
    assert splits["test"].tolist() == plain["test"].tolist()
    assert "test rows" in sweep(data, SweepSettings(drawing), tmp_path).description

    classes, plain = (with_splits(data, replace(FEW, draw_val=draw)).class_splits for draw in (True, False))
    assert len(classes["val"]) == 2 and classes["novel"].tolist() == plain["novel"].tolist()


def has_a_clear_lead(rng, *, settings=2, seeds=3, units=100, each=1, of_seeds=0.0, lead=0.0):
    """Each setting suits other test units. Without ``of_seeds``, its seeds predict alike, as if frozen."""
    rows, tested = [], []
    for setting in range(settings):
        ease = rng.normal(0.7 + lead * (setting == 0), 1, (units, 1)) + rng.logistic(size=(units, each))
        for seed in range(seeds):
            right = (ease + of_seeds * rng.normal() > 0).sum(1)
            rows.append({"steps": setting, "seed": seed, "accuracy": right.mean() / each})
            tested.append(pd.DataFrame({"unit": range(units), "predictions": each, "right": right}))
    return (pool(rows, tested, ("steps",))[1].difference_low > 0).any()


@pytest.mark.parametrize(
    "case",
    [{"units": 15}, {"each": 75, "of_seeds": 0.01}, {"seeds": 2, "of_seeds": 1}, {"settings": 4, "seeds": 2}],
)
def test_equal_settings_are_called_different_in_at_most_one_sweep_of_twenty(case):
    rng = np.random.default_rng(0)
    found = sum(has_a_clear_lead(rng, **case) for _ in range(100))
    assert stats.binomtest(found, 100, 0.05, alternative="greater").pvalue > 0.05


def test_a_real_lead_is_found_even_if_the_seeds_tie():
    assert has_a_clear_lead(np.random.default_rng(0), units=600, each=75, lead=0.3)


def test_an_edited_method_is_trained_again_and_its_old_run_is_kept(tmp_path, monkeypatch):
    settings = SweepSettings(
        replace(EPISODIC, method=own.nearest), {"method": ["protonet", own.nearest]}, TEST
    )
    before = sweep(DATA, settings, tmp_path / "sweep")
    weights = open_run(before.runs.folder[1]).variables
    monkeypatch.setattr(own.Nearest, "score", lambda self, query, support, train: query @ support.mean(1).T)
    again, fresh = (sweep(DATA, settings, tmp_path / name) for name in ("sweep", "fresh"))
    chex.assert_trees_all_equal(*(open_run(each.runs.folder[1]).variables for each in (again, fresh)))
    assert again.runs.accuracy.equals(fresh.runs.accuracy) and again.runs.seconds[0] == before.runs.seconds[0]
    (old,) = (tmp_path / "sweep" / "replaced").glob("*/*")
    chex.assert_trees_all_equal(open_run(old, allow_changed_code=True).variables, weights)
    with pytest.raises(InputError, match="--allow-changed-code"):
        jaxtask.evaluate(old, data=DATA, episodes=10)
    assert len(jaxtask.evaluate(old, data=DATA, episodes=10, allow_changed_code=True).summary) == 1
