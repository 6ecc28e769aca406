import pandas as pd

from jaxtask.runs import open_run
from tests.cli.test_train import FLAGS, folder  # noqa: F401


def test_sweep_takes_the_options_of_train_and_writes_a_report(cli, folder):  # noqa: F811
    command = (
        "sweep",
        folder / "data",
        *FLAGS,
        "--precision=bfloat16",
        "--steps",
        2,
        "--episodes",
        10,
        "--out",
        folder / "out",
    )
    vary = ("--vary", "decay-epochs=none,.5, 5e-1", "--vary", "seed=0", "--vary", "--seed=1")
    rows = cli(*command, *vary, "--format", "json").rows
    assert [list(row) for row in rows] == [["decay_epochs", "seeds", "accuracy", "low", "high"]] * 2
    assert {(row["decay_epochs"], row["seeds"]) for row in rows} == {(None, 2), (0.5, 2)}
    last = pd.read_csv(folder / "out" / "sweep-runs.csv").iloc[-1]
    settings = open_run(last.folder).settings
    assert (settings.decay_epochs, settings.seed, settings.way, settings.bfloat16) == (0.5, 1, 2, True)
    assert (
        cli("evaluate", last.folder, "--episodes", 10, "--format", "json").rows[0]["accuracy"]
        == last.accuracy
    )
    assert "clearly ahead" in (folder / "out" / "sweep.html").read_text()
    assert "seed=0,1,2" in cli(*command, "--vary", "seed").err
    assert "not both" in cli(*command, *vary, "--workers", 2, "--scheduler", "tcp://127.0.0.1:1").err


def test_a_paper_s_settings_follow_the_varied_method(cli, monkeypatch, tmp_path):
    def plan(data, settings, *_, **__):
        planned.extend(settings.training({"method": method}) for method in settings.vary["method"])
        raise KeyboardInterrupt

    planned = []
    monkeypatch.setattr("jaxtask.studies.sweep.sweep", plan)
    cli(
        "sweep",
        "data",
        "--paper",
        "cub",
        "--image-size",
        32,
        "--vary",
        "method=maml,baseline++",
        "--out",
        tmp_path,
    )
    assert [(s.steps, s.epochs, s.image_size) for s in planned] == [(60_000, None, 32), (None, 200, 32)]
