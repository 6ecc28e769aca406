import re
from importlib.metadata import version
from pathlib import Path

import pytest
import typer

import jaxtask
from jaxtask.cli import app
from jaxtask.cli._help import JOBS

COMMANDS = typer.main.get_command(app).commands


def test_every_command_has_one_job(cli):
    assert sorted(name for names in JOBS.values() for name in names) == sorted(COMMANDS)
    assert re.search(r"Train and test:\n +train ", cli("--help").out)


@pytest.mark.parametrize(
    ("command", "current", "released"),
    [
        ("train", "--model", "--backbone"),
        ("evaluate", "--model", "--probe"),
        ("evaluate", "--test-data", "--target"),
        ("distance", "--count", "--tasks"),
        ("distance", "--tad", "--method"),
        ("rank", "--rank-by", "--by"),
    ],
)
def test_a_released_spelling_is_a_hidden_alias(cli, command, current, released):
    assert [current, released] in [each.opts for each in COMMANDS[command].params]
    shown = re.findall(r"--[\w-]+", cli(command, "--help").out)
    assert current in shown and released not in shown


def test_each_command_is_summed_up_on_one_line(cli):
    lines = [" ".join(line.split()) for line in cli("--help").out.splitlines()]
    for name, command in COMMANDS.items():
        assert f"{name} " + command.help.split("\n\n")[0] in lines


@pytest.mark.parametrize("name", COMMANDS)
def test_defaults_are_stated_in_one_way(cli, name):
    shown = " ".join(cli(name, "--help").out.split())
    assert "Default: table." in shown and "default" not in shown
    assert all(option.count("Default:") <= 1 for option in re.split(r"\n  -", cli(name, "--help").out))


@pytest.mark.parametrize("given", ["--paper data", "data --paper", "data --paper tran", "--paper=tran data"])
def test_transfer_takes_the_paper_with_or_without_its_name(cli, given, monkeypatch, tmp_path):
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
