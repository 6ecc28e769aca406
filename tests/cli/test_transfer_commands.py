import pandas as pd
import pytest

from tests import transferred
from tests.data import layouts


def test_transfer_in_two_jobs(cli, tmp_path):
    data, run = layouts.write_awa2(tmp_path, attributes=3, images=True), tmp_path / "run"
    command = [
        "transfer",
        data,
        "--out",
        run,
        "--image-size",
        16,
        "--steps",
        2,
        "--source",
        "trait0",
        "--source",
        "trait1",
    ]
    assert "No source has finished" in cli(*command, "--job", "3/3").out
    assert "yet to finish 'trait1'" in cli(*command, "--job", "1/2").err
    assert not (run / "transfer.html").exists()
    rows = cli(*command, "--job", "2/2", "--format", "json").rows
    assert [row["source"] for row in rows] == ["trait0"] * 3 + ["trait1"] * 3
    for row in rows[:2]:
        assert 1 - row["test_error"] == pytest.approx(transferred.accuracy(run, row["source"], row["target"]))
    assert (run / "transfer.html").exists()
    refused = cli(*command, "--seed", 1)
    assert refused.status == 1 and "seed was 0 and is now 1" in refused.err


def test_demo_answers_from_labels_before_it_trains_and_runs_again(cli, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "jaxtask.report.folder.to_png", lambda figure: b""
    )  # The other commands' tests draw them.
    monkeypatch.setattr("jaxtask.cli.demo._SOURCES", ("even",))
    shown = cli("demo", "--steps", 20)
    assert shown.status == 0 and max(map(len, shown.out.splitlines())) <= 80
    questions = [
        "Which tasks are hard?",
        "What transfers to what?",
        "far from training?",
        "Did the prediction hold?",
        "What does this mean?",
    ]
    page = (tmp_path / "jaxtask-demo" / "demo.html").read_text()
    assert all(question in shown.out and question in page for question in questions)
    gain = pd.read_csv(tmp_path / "jaxtask-demo" / "demo.csv").gain
    assert gain.mean() > 0.2 and f"They beat that in {(gain > 0).sum()} of 10 pairs" in page
    assert len(cli("demo", "--steps", 1, "--format", "json").rows) == 10

    monkeypatch.setattr("jaxtask.studies.transfer.measure_transfer", interrupt)
    assert [question in cli("demo").out for question in questions[2:]] == [True, False, False]
