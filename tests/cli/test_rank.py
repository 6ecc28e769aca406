import numpy as np
import pytest

from jaxtask.runs import TrainSettings, train
from tests.data.layouts import write_cub


def test_a_run_a_file_and_an_untrained_backbone_are_ranked(cli, tmp_path):
    data = write_cub(tmp_path, classes=8, per_class=10, images=True)
    train(
        data, TrainSettings(method="supervised", backbone="conv4", image_size=16, steps=1), tmp_path / "run"
    )
    np.save(tmp_path / "<b>$x$.npy", np.random.default_rng(0).normal(size=(80, 64)))
    names = [tmp_path / "<b>$x$.npy", tmp_path / "run", "conv4", tmp_path / "absent"]
    command = ["rank", data, "--image-size", 16, *(word for name in names for word in ("--model", name))]

    outcome = cli(*command, "--format", "json")
    rows = {row["model"].rpartition("/")[2]: row for row in outcome.rows}
    assert [rows[name]["rank"] for name in ("<b>$x$.npy", "absent")] == [3, None]
    assert rows["run"]["leep"] < 0
    assert rows["conv4"]["leep"] is None
    assert rows["conv4"]["parameters"] == 9 * 64 * (3 + 3 * 64) + 4 * 2 * 64
    assert rows["conv4"]["gflops"] == pytest.approx(
        2 * 9 * 64 * (3 * 256 + 64 * (64 + 16 + 4)) / 1e9, rel=0.3
    )
    for warning in ("that the model was trained on", "conv4 has random weights", "absent was not ranked"):
        assert warning in outcome.err

    outcome = cli(*command, "--out", tmp_path / "report")
    assert "Start from" in outcome.out
    assert "failed" in outcome.out
    assert "&lt;b&gt;$x$.npy" in (tmp_path / "report/ranking.html").read_text()
    assert (tmp_path / "report/stability.png").is_file()


def test_several_tasks_are_each_ranked(cli, tmp_path):
    labels = np.random.default_rng(0).integers(0, 2, (80, 2))
    np.savetxt(tmp_path / "labels.csv", labels, "%d", ",", header="a,b", comments="")
    for column, name in enumerate("ab"):
        np.save(tmp_path / f"knows-{name}.npy", np.eye(12)[labels[:, column]])
    command = ["rank", tmp_path / "labels.csv", "--task", "a", "--task", "b", "--out", tmp_path / "out"]
    rows = cli(
        *command, "--model", tmp_path / "knows-a.npy", "--model", tmp_path / "knows-b.npy", "--format", "json"
    ).rows
    assert [(row["task"], row["model"][-5], row["accuracy"]) for row in rows if row["rank"] == 1] == [
        ("a", "a", 1),
        ("b", "b", 1),
    ]
    assert "Over all tasks" in (tmp_path / "out" / "ranking.html").read_text()


def test_no_usable_model_is_one_message(cli, tmp_path):
    (tmp_path / "labels.csv").write_text("kind\n" + "a\nb\n" * 8)
    outcome = cli("rank", tmp_path / "labels.csv", "--model", tmp_path / "absent.npy")
    assert outcome.status == 1
    assert "No model could be scored" in outcome.err
