"""Runs that are killed, find the disk full, or span two processes."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import chex
import jax
import numpy as np
import pandas as pd
import pytest

from jaxtask.runs import open_run
from jaxtask.studies.evaluation import evaluate
from jaxtask.training import join_hosts
from tests.released import stored
from tests.training import toy


def start(*arguments):
    return subprocess.Popen(
        [sys.executable, "-m", "tests.training.toy", *map(str, arguments)],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "JAX_PLATFORMS": "cpu"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, status):
    try:
        out, err = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == status, err
    assert "Traceback" not in err  # Not even from a library's threads.
    return out


def test_kills_and_a_full_disk_change_nothing(tmp_path):
    finish(start("_killed_between_checkpoints", tmp_path), -signal.SIGKILL)
    assert pd.read_csv(tmp_path / "metrics.csv").step.tolist() == [2, 4, 6]

    out = finish(start("_disk_full_then_killed_in_checkpoint", tmp_path), -signal.SIGKILL)
    assert "File too large. What was saved is intact" in out
    assert "['4', '5']" in out
    assert sorted(path.name for path in (tmp_path / "checkpoints").iterdir()) == [".partial", "4", "5"]

    resumed, whole = toy.train(folder=tmp_path), toy.train()
    chex.assert_trees_all_equal(resumed[:3], whole[:3])
    columns = ["step", "loss", "accuracy", "validation"]
    pd.testing.assert_frame_equal(
        pd.read_csv(tmp_path / "metrics.csv")[columns], pd.DataFrame(whole.log)[columns]
    )
    assert not list(tmp_path.rglob(".partial*"))


def free_port():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return free.getsockname()[1]


def test_two_processes_agree_with_one(tmp_path):
    port = free_port()
    processes = [start("_host", tmp_path, port, host) for host in (0, 1)]
    try:
        first, second = (finish(process, 0) for process in processes)
    finally:
        processes[1].kill()
    runs = {"plain": toy.train(), "episode": toy.train("protonet", 1), "dense": toy.train("dense")}
    for name, alone in runs.items():
        for host in (0, 1):
            with np.load(tmp_path / f"{name}{host}.npz") as stored:
                chex.assert_trees_all_close(
                    list(stored.values()), jax.tree.leaves(alone.variables), atol=1e-4
                )
    assert not (tmp_path / "run1").exists(), "only the first host needs the folder"
    assert "seed was 0 and is now 1" in first
    assert "The first host stopped" in second
    assert "(5, 36)" in first
    assert "(6, 36)" in second


def test_hosts_that_finish_a_transfer_far_apart_all_keep_their_networks(tmp_path):
    port = free_port()
    processes = [start("_transfer_host", tmp_path, port, host) for host in (0, 1)]
    try:
        assert [finish(process, 0).splitlines()[-1] for process in processes] == ["['down', 'fine']"] * 2
    finally:
        processes[1].kill()
    for source in ("down", "fine"):
        (network,) = (tmp_path / "networks").glob(f"{source}-*")
        (kept,) = (tmp_path / "results").glob(f"source-{source}-*")
        error = 1 - evaluate(open_run(network, stored.DATA)).summary.accuracy.item()
        assert error == pytest.approx(json.loads(kept.read_text())["dedicated_error"])


def test_joining_by_hand_needs_all_three_values():
    with pytest.raises(ValueError, match="To join by hand"):
        join_hosts(hosts=2)
