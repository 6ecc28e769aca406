import io
import os
import subprocess
import sys
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest

from jaxtask.cli import app
from jaxtask.data import Reading
from tests.data import layouts

ODD = ["<script>x</script>", r"$\x{$", "[red]", "=1+1", "has_upperparts_color::iridescent"]


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(0, 2, (1000, 5)), columns=ODD).assign(constant=1)
    table["[red]"] = table["=1+1"]
    path = tmp_path_factory.mktemp("labels") / "labels.csv"
    table.to_csv(path, index=False)
    return path


def fits(text):
    return max(map(len, text.splitlines())) <= 80


def test_hardness_in_each_format(cli, labels, tmp_path):
    rows = cli("hardness", labels, "--format", "json", "--top", 1).rows
    assert {row["task"] for row in rows} == {*ODD, "constant"}
    assert rows[0]["hardness"] == pytest.approx(np.log(2), abs=0.001)
    assert (rows[-1]["hardness"], rows[-1]["balance"]) == (0, None)
    shown = cli("hardness", labels, "--format", "csv", "--out", tmp_path)
    assert shown.out == (tmp_path / "hardness.csv").read_text()
    assert "'=1+1" in pd.read_csv(io.StringIO(shown.out)).task.tolist()
    assert "note:" in shown.err and "hardness.html" in shown.err
    assert all(name in cli("hardness", labels).out for name in ODD)


def test_transferability_keeps_long_names_whole_and_writes_its_map(cli, labels, tmp_path):
    shown = cli("transferability", labels, "--out", tmp_path)
    assert fits(shown.out) and "[red] -> =1+1" in shown.out and ODD[-1] in shown.out
    assert len(pd.read_csv(tmp_path / "transferability.csv")) == 30
    assert "<script>" not in (tmp_path / "transferability.html").read_text()
    assert (tmp_path / "transfer-map.png").exists()


def test_transferability_says_when_a_ranking_holds(cli, labels, tmp_path):
    assert (
        "=1+1 is clearly a better source"
        in cli("transferability", labels, "--target", "[red]", "--out", tmp_path).out
    )
    many = cli("transferability", labels, *(f"--target={name}" for name in ODD[:4])).out
    assert many.count("What transfers to") == 4 and "=1+1 is clearly a better" in many and fits(many)
    unsure = cli("transferability", labels, "--target", ODD[0]).out
    assert "cannot support a ranking" in unsure and "%?" in unsure and fits(unsure)
    (pair,) = cli(
        "transferability", labels, "--source", "constant", "--target", "[red]", "--format", "json"
    ).rows
    assert pair["conditional_entropy"] == pytest.approx(pair["hardness"]) and pair["rows"] == 1000


def test_distance_of_a_folder(cli, tmp_path):
    folder = layouts.write_cub(tmp_path, classes=32)
    shown = cli("distance", folder, "--count", 20, "--out", tmp_path / "out")
    assert fits(shown.out) and "What makes task 1 far?" in shown.out and "closest pair" in shown.out
    assert pd.read_csv(tmp_path / "out" / "distance.csv").classes.nunique() == 20


def test_distance_of_named_classes_in_a_class_table(cli, tmp_path):
    path = tmp_path / "classes.csv"
    path.write_text('class,wings,fur\nfish,0,0\n"bat, fruit",1,1\nfox,0,1\ncrow,1,0\n')
    for method, known in ("exact", 0.5), ("marginal", 0):
        (task,) = cli(
            "distance", path, "--classes", 'fish, "bat, fruit"', "--tad", method, "--format", "json"
        ).rows
        assert (task["distance"], task["closeness"]) == (known, 0)
    assert "percentile" in cli("distance", path, "--classes", "fox", "--out", tmp_path / "out").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["hardness", "absent.csv"], "does not exist"),
        (["hardness", "LABELS", "--split", "train"], "no split"),
        (["hardness", "LABELS", "--format", "xml"], "xml"),
        (["hardness", "LABELS", "--out", "LABELS"], "is a file"),
        (["transferability", "LABELS", "--target", "constnt\x1b"], "Did you mean 'constant'"),
        (["transfer", "LABELS", "--out", "unused"], "no images"),
        (["transfer", "LABELS", "--out", "unused", "--job", "3/2"], "no job 3 of 2"),
        (["transfer", "LABELS", "--out", "unused", "--job", "first"], "I/N"),
    ],
)
def test_a_mistake_gives_one_message(cli, labels, arguments, message):
    shown = cli(*(labels if word == "LABELS" else word for word in arguments))
    assert shown.status != 0 and not shown.out
    assert message in shown.err and "Traceback" not in shown.err and "\x1b" not in shown.err


def test_an_interrupt_ends_quietly(cli, labels, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("jaxtask.data.loading.load", interrupt)
    shown = cli("hardness", labels)
    assert shown.status == 130 and "Traceback" not in shown.err


def imported_by(*arguments, environment=None, stdout=subprocess.PIPE):
    command = [sys.executable, "-X", "importtime", "-m", "jaxtask", *arguments]
    done = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True, env=environment)
    return done, {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_help_imports_nothing_heavy(cli):
    done, modules = imported_by("--help")
    assert "transferability" in done.stdout and "click" in modules
    assert not modules & {"jax", "numpy", "pandas"}
    assert cli("--version").out.startswith("jaxtask 0.")


def test_no_summary_of_a_command_is_cut_short(cli):
    assert "..." not in cli("--help").out.partition("Start here:")[2] != ""


def test_hardness_needs_no_jax(labels):
    done, modules = imported_by("hardness", labels)
    assert "hardest" in done.stdout and not modules & {"jax", "scipy", "PIL"}


def test_a_label_command_is_light_keeps_its_programs_and_survives_a_closed_pipe(labels, tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    reader, writer = os.pipe()
    os.close(reader)
    done, modules = imported_by(
        "transferability", labels, environment=environment | {"JAXTASK_CACHE": str(tmp_path)}, stdout=writer
    )
    os.close(writer)
    assert done.returncode == 141 and "Broken" not in done.stderr
    assert not modules & {"flax", "matplotlib", "orbax", "sklearn"}
    assert list((tmp_path / "compiled").iterdir())


def test_every_command_that_reads_a_table_has_every_option_for_it():
    flags = {f"--{field.name.replace('_', '-')}" for field in fields(Reading)} | {"--no-header"}
    known = {
        name: {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
        for name, command in app.commands.items()
    }
    assert [name for name in known if not flags <= known[name]] == ["demo", "cache"]


def test_options_for_reading_reach_the_table(cli, tmp_path):
    (path := tmp_path / "a.csv").write_text("EU,a b\nNA,a\nAsia,b\n?,\n")
    options = "--no-header", "--tags", "column 2", "--blank", "0", "--format", "json"
    for missing, rows in ("", 4), ("?", 3), ("?,NA", 2):
        found = {
            row["task"]: row["rows"] for row in cli("hardness", path, "--missing", missing, *options).rows
        }
        assert found == {"column 1": rows, "a": 4, "b": 4}


@pytest.mark.parametrize(
    "command", [("train", "x", "--out", "y", "--batch-size", 10**6), ("evaluate", "x", "--episodes", 10**9)]
)
def test_a_size_past_its_limit_is_refused_before_any_work(cli, command):
    assert "The limit of" in cli(*command).err
