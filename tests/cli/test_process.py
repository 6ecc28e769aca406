"""What every command does with URLs, bugs, a full device, Ctrl-C and its cache."""

import os
import signal
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest

from jaxtask import InputError
from jaxtask.data import digits, load_images, save_episodes
from jaxtask.runs import TrainSettings, train
from jaxtask.studies.transfer import TransferSettings, measure_transfer


@pytest.fixture
def labels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "labels.csv").write_text("a,b\n" + "0,1\n1,1\n1,0\n" * 9)
    return "labels.csv"


@pytest.mark.parametrize("url", ["gs://bucket/run", "s3://bucket"])
def test_a_url_is_never_taken_for_a_folder(cli, labels, tmp_path, url):
    for command in (["hardness", labels], ["train", labels], ["transfer", labels], ["demo"]):
        shown = cli(*command, "--out", url)
        assert shown.status == 1 and f"{url} is a URL" in shown.err
    for call in (
        lambda: train(digits(), TrainSettings(), url),
        lambda: measure_transfer(digits(), TransferSettings(), url),
        lambda: save_episodes(url, None),
    ):
        with pytest.raises(InputError, match="is a URL"):
            call()
    assert [path.name for path in tmp_path.iterdir()] == [labels]


def test_a_bug_keeps_its_traceback_and_a_full_device_gets_a_remedy(cli, labels, monkeypatch):
    monkeypatch.setattr("jaxtask.data.loading.load", lambda *_, **__: np.zeros(2) + np.zeros(3))
    with pytest.raises(ValueError, match="broadcast"):
        cli("hardness", labels)
    monkeypatch.setattr(
        "jaxtask.data.loading.load", lambda *_, **__: jnp.zeros((2**25, 2**25)).block_until_ready()
    )
    shown = cli("hardness", labels)
    assert shown.status == 1 and "Out of memory" in shown.err and "--batch-size" in shown.err


def test_ctrl_c_ends_a_command_even_where_python_would_swallow_it(labels):
    program = """
import os, signal, sys, jaxtask.cli, jaxtask.data.loading
class Interrupted:
    def __del__(self):
        os.kill(os.getpid(), signal.SIGINT)
        for _ in range(10**6): pass
load = jaxtask.data.loading.load
jaxtask.data.loading.load = lambda *given, **named: (Interrupted().__class__, load(*given, **named))[1]
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.exit(jaxtask.cli.main())
"""
    done = subprocess.run([sys.executable, "-c", program, "hardness", labels], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (128 + signal.SIGINT, b"", b"")


def test_a_compiled_program_that_was_cut_short_is_replaced(labels, tmp_path):
    def run():
        environment = {
            name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"
        }
        command = [sys.executable, "-m", "jaxtask", "transferability", labels]
        return subprocess.run(
            command, capture_output=True, check=True, env=environment | {"JAXTASK_CACHE": "cache"}
        )

    first = run()
    largest = max((tmp_path / "cache" / "compiled").iterdir(), key=lambda path: path.stat().st_size)
    os.truncate(largest, 100)
    second, third = run(), run()
    assert first.stdout == second.stdout == third.stdout
    assert b"Warning" not in second.stderr and third.stderr == first.stderr


def test_the_cache_is_measured_and_cleared_of_our_files_alone(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("JAXTASK_CACHE", str(tmp_path))
    load_images(digits(), size=4)
    (tmp_path / "results").mkdir()
    (tmp_path / "results" / f"v1-{'a' * 32}.json").write_text("12345")
    (mine := tmp_path / "images" / "v1-holiday.jpg").write_text("mine")
    sizes = {row["kind"]: row["bytes"] for row in cli("cache", "--format", "json").rows}
    assert (sizes["images"], sizes["results"], sizes["features"]) == (1797 * (4 * 4 * 3 + 16), 5, 0)
    assert "Freed 0.1 MB" in cli("cache", "--clear").err
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [mine]


@pytest.mark.parametrize(("command", "platforms"), [("hardness", "cpu"), ("evaluate", "None")])
def test_commands_reserve_no_gpu_and_label_commands_use_none(labels, command, platforms):
    program = """
import os, jaxtask.cli
jaxtask.cli.main()
print(os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"], os.environ.get("JAX_PLATFORMS"))
"""
    environment = {name: x for name, x in os.environ.items() if not name.startswith(("XLA_", "JAX_"))}
    done = subprocess.run(
        [sys.executable, "-c", program, command, "--help"], capture_output=True, text=True, env=environment
    )
    assert done.stdout.splitlines()[-1] == f"false {platforms}"
