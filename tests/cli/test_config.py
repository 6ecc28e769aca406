import pytest

SWEEP = """
data = "birds"
out = "methods"
learning-rate = 0.01
steps = 7
freeze = false
transductive = false
test_shot = 5
columns = ["a, b", "c"]
option = { widths = [8, 16] }

[vary]
seed = [0, 1]
unbalanced = [false, true]
"""


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "options.toml"


def test_a_file_gives_what_typing_would_and_typed_options_win(cli, config, monkeypatch):
    def stop(data, settings, out, **_):
        found.append((data, settings.training({}), settings.vary, settings.evaluation, out))
        raise KeyboardInterrupt

    found = []
    monkeypatch.setattr("jaxtask.studies.sweep.sweep", stop)
    config.write_text(SWEEP, "utf-8-sig")
    cli("sweep", "--config", config)
    typed = "birds --out methods --learning-rate .01 --steps 7 --inductive --test-shot 5 --vary seed=0,1"
    more = "--vary", "unbalanced=False,True", "--columns", '"a, b",c', "--option", "widths=[8, 16]"
    cli("sweep", *typed.split(), *more)
    cli("sweep", "other", "--epochs", 2, "--transductive", "--config", config, "--vary", "seed=3")
    assert found[0] == found[1]
    data, training, vary, *_ = found[2]
    assert (data.path, training.epochs, training.transductive, vary) == ("other", 2, True, {"seed": ["3"]})
    assert training.learning_rate == 0.01


def test_any_command_takes_one(cli, config):
    (config.parent / "labels.csv").write_text("a,b\n" + "x,u\ny,v\nx,v\n" * 4)
    config.write_text("format = 'json'\nsource = 'a'\ntarget = ['b']")
    rows = cli("transferability", "labels.csv", "--config", config).rows
    assert [(row["source"], row["target"]) for row in rows] == [("a", "b")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stepz = 3", "'stepz', which is no option of train. Did you mean 'steps'"),
        ("steps = 1.5", "'1.5' is not a valid integer"),
        ("steps = [1, 2]", "it takes one"),
        ("freeze = 'perhaps'", "not a valid boolean"),
        ("model = conv4", "is not TOML"),
    ],
)
def test_mistakes_are_named(cli, config, text, message):
    config.write_text(text)
    shown = cli("train", "data", "--out", "run", "--config", config)
    assert shown.status == 2 and message in shown.err
