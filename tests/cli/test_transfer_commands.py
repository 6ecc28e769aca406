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


def test_the_demo_checks_both_predictions_and_says_what_it_found(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jaxtask.report.figures.to_png", lambda figure: b"")  # Other tests draw them.
    monkeypatch.setattr("jaxtask.studies.demo.SOURCES", ("even", "prime", "has a loop", "is zero"))
    shown = cli("demo", "--steps", 20)
    assert shown.status == 0 and max(map(len, shown.out.splitlines())) <= 80
    folder, said = tmp_path / "jaxtask-demo", " ".join(shown.out.split())
    estimates, within = (pd.read_csv(folder / f"{name}.csv") for name in ("demo-estimate", "transfer-within"))
    off = 100 * (estimates.accuracy - estimates.measured).abs().mean()
    assert off < 4 and f"off by {off:.1f} points" in said
    held = estimates.measured.between(estimates.low, estimates.high)
    assert f"{len(held)} intervals, {held.mean():.0%} held" in said and "90% interval" in said
    for text in said, (folder / "demo.html").read_text():
        assert f"r = {within.r[0]:.2f}" in text and f"lost {100 * within.lost[0]:.2f} points" in text
    assert pd.read_csv(folder / "demo.csv").gain.mean() > 0.2
