import re
from importlib.metadata import version
from pathlib import Path

import pytest

import jaxtask
from jaxtask.cli import JOBS, app

COMMANDS = app.commands


def test_every_command_has_one_job(cli):
    assert sorted(name for names in JOBS.values() for name in names) == sorted(COMMANDS)
    assert re.search(r"Train and test:\n +train ", cli("--help").out)


@pytest.mark.parametrize(
    ("command", "current", "earlier"),
    [
        ("train", "--model", "--backbone"),
        ("evaluate", "--model", "--probe"),
        ("evaluate", "--test-data", "--target"),
        ("distance", "--count", "--tasks"),
        ("distance", "--tad", "--method"),
        ("rank", "--rank-by", "--by"),
    ],
)
def test_an_option_has_one_spelling(cli, command, current, earlier):
    shown = re.findall(r"--[\w-]+", cli(command, "--help").out)
    assert current in shown and earlier not in shown
    refused = cli(command, "data", earlier, "1")
    assert refused.status == 2 and "No such option" in refused.err


@pytest.mark.parametrize(
    "given",
    [
        "estimate data --head foo",
        "estimate data --precision float8",
        "estimate data --seed -1",
        "rank data --model tfidf --rank-by foo",
        "rank data",
        "predict run new --head foo",
        "train data --out run --method foo",
        "train data --out run --schedule foo",
        "train data --out run --paper foo",
        "transfer data --out run --svm foo",
        "transfer data --out run --paper",
        "distance data --tad foo",
    ],
)
def test_a_value_that_is_no_choice_is_a_usage_error(cli, given):
    assert cli(*given.split()).status == 2


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_has_help_in_the_words_of_the_command_line(cli, name):
    shown = cli(name, "--help").out
    assert all(each.help for each in COMMANDS[name].params if each.opts[0].startswith("-"))
    assert "``" not in shown and "Python" not in shown


def test_each_command_is_summed_up_on_one_line(cli):
    lines = [" ".join(line.split()) for line in cli("--help").out.splitlines()]
    for name, command in COMMANDS.items():
        assert f"{name} " + command.help.split("\n\n")[0] in lines


@pytest.mark.parametrize("name", COMMANDS)
def test_defaults_are_stated_in_one_way(cli, name):
    shown = " ".join(cli(name, "--help").out.split())
    assert "Default: table." in shown and "default" not in shown
    assert all(option.count("Default:") <= 1 for option in re.split(r"\n  -", cli(name, "--help").out))


@pytest.mark.parametrize("given", ["data --paper tran", "--paper=tran data"])
def test_transfer_takes_the_papers_settings(cli, given, monkeypatch, tmp_path):
    def stop(source, settings, *_, **__):
        found.append((source.path, settings.training.backbone, settings.svm))
        raise KeyboardInterrupt

    found = []
    monkeypatch.setattr("jaxtask.studies.transfer.measure_transfer", stop)
    cli("transfer", *given.split(), "--out", tmp_path)
    assert found == [("data", "resnet18v2", "sklearn")]


def test_the_package_the_command_and_the_changelog_have_one_version(cli):
    changelog = (Path(__file__).parents[2] / "CHANGELOG.md").read_text("utf-8")
    assert cli("--version").out.split() == ["jaxtask", version("jaxtask")]
    assert jaxtask.__version__ == version("jaxtask") == re.search(r"^## (\S+)", changelog, re.M)[1]
