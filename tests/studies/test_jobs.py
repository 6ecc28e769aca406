"""Jobs in one process, and on real Dask workers on 127.0.0.1."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jax
import pandas as pd
import pytest

from jaxtask import InputError
from jaxtask.studies._jobs import Place, run_all
from jaxtask.studies.sweep import SweepSettings, sweep
from jaxtask.studies.transfer import TransferSettings, measure_transfer
from tests.released.stored import DATA, TRANSFER
from tests.runs import own

distributed = pytest.importorskip("distributed")

SWEEP = SweepSettings(replace(TRANSFER, task="down", backbone=own.tiny), {"steps": [2, 6], "seed": [0, 1]})


@pytest.fixture(scope="module", autouse=True)
def like_this_process():
    """Workers divide a batch as this process does, so that their sums round alike."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_NUM_CPU_DEVICES", str(jax.device_count("cpu")))
        yield


@pytest.fixture(scope="module")
def cluster():
    private = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **private) as started:
        yield started


def test_a_bug_is_raised_only_after_the_other_jobs():
    def work(value):
        seen.append(value)
        if value < 0:
            raise InputError("Negative.")
        return 1 / value

    seen = []
    done, failed = run_all(work, {"a": (-1,), "b": (2,)}, Place())
    assert (done, list(failed)) == ({"b": 0.5}, ["a"])
    with pytest.raises(ZeroDivisionError):
        run_all(work, {"a": (0,), "b": (4,)}, Place())
    assert seen == [-1, 2, 0, 4]


def test_without_dask_workers_fall_back_and_a_scheduler_is_refused(monkeypatch, caplog):
    monkeypatch.setattr("jaxtask.studies._jobs.find_spec", lambda name: None)
    assert run_all(os.getpid, {"a": ()}, Place(workers=2))[0] == {"a": os.getpid()}
    assert "jaxtask[dask]" in caplog.text
    with pytest.raises(InputError, match=r"jaxtask\[dask\]"):
        Place(scheduler="tcp://127.0.0.1:1")


def test_each_local_worker_has_its_own_gpu_and_listens_to_this_machine_alone(monkeypatch, tmp_path):
    def look(name):
        import psutil

        (tmp_path / name).touch()
        for _ in range(300):  # Both must be at work at once.
            time.sleep(0.1 * (len(list(tmp_path.iterdir())) < 2))
        family = psutil.Process(), psutil.Process().parent()
        hosts = {c.laddr.ip for process in family for c in process.net_connections() if c.status == "LISTEN"}
        return os.environ["CUDA_VISIBLE_DEVICES"], *hosts

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3")
    done, _ = run_all(look, {"a": ("a",), "b": ("b",)}, Place(workers=2))
    assert sorted(done.values()) == [("3", "127.0.0.1"), ("5", "127.0.0.1")]


def test_a_worker_has_its_gpu_before_it_imports_the_script(tmp_path):
    (tmp_path / "script.py").write_text(
        "import os\n"
        "at_import = os.environ['CUDA_VISIBLE_DEVICES']\n"
        "if __name__ != '__main__':\n"
        "    open(f'saw-{at_import}', 'w').close()\n"
        "else:\n"
        "    from jaxtask.studies._jobs import Place, run_all\n"
        "    run_all(abs, {'a': (1,), 'b': (2,)}, Place(workers=2))\n"
        "    assert os.environ['CUDA_VISIBLE_DEVICES'] == '5,3'\n"
    )
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "5,3"}
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, env=environment, check=True, timeout=300)
    assert sorted(path.name for path in tmp_path.glob("saw-*")) == ["saw-3", "saw-5"]


def test_a_job_that_crashes_its_process_fails_alone():
    def work(name):
        return os._exit(1) if name == "crash" else name

    done, failed = run_all(work, {name: (name,) for name in ("a", "crash", "b", "c", "d")}, Place(workers=1))
    assert list(done) == [*"abcd"] and "died" in str(failed["crash"])


@pytest.mark.parametrize("replaceable", [True, False])
def test_a_worker_that_is_gone_for_good_is_replaced_or_the_jobs_fail(replaceable, monkeypatch, tmp_path):
    def work():
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return 1

    async def never_restart(nanny, code):
        await nanny._unregister()

    async def start_only_once(nanny, start=distributed.Nanny.instantiate):
        if (tmp_path / "died").exists():
            raise OSError("No process can be started.")
        return await start(nanny)

    monkeypatch.setattr(distributed.Nanny, "_on_worker_exit", never_restart)
    if not replaceable:
        monkeypatch.setattr(distributed.Nanny, "instantiate", start_only_once)
        monkeypatch.setattr("jaxtask.studies._jobs._SECONDS_WITHOUT_WORKERS", 4)
    with distributed.utils.dask.config.set({"distributed.deploy.lost-worker-timeout": "1s"}):
        done, failed = run_all(work, {"a": (), "b": ()}, Place(workers=1))
    assert (list(done), list(failed)) == ((["a", "b"], []) if replaceable else ([], ["a", "b"]))


def test_two_workers_give_the_sweep_of_one_process(tmp_path):
    alone, shared = (sweep(DATA, SWEEP, tmp_path / str(n), workers=n) for n in (None, 2))
    pd.testing.assert_frame_equal(shared.summary, alone.summary)
    pd.testing.assert_series_equal(shared.runs.accuracy, alone.runs.accuracy)


def test_a_cluster_gives_the_transfer_of_one_process(cluster, tmp_path):
    settings = TransferSettings(TRANSFER, ["down", "fine"], ["third"])
    shared = measure_transfer(DATA, settings, tmp_path / "shared", scheduler=cluster.scheduler_address)
    pd.testing.assert_frame_equal(shared.pairs, measure_transfer(DATA, settings, tmp_path / "alone").pairs)


def test_a_worker_killed_in_mid_run_loses_only_the_steps_since_its_checkpoint(cluster, tmp_path):
    settings = replace(SWEEP, vary={"steps": [200]})
    with distributed.Client(cluster, set_as_default=False) as client, ThreadPoolExecutor() as pool:
        processes = client.run(os.getpid)
        running = pool.submit(
            sweep,
            DATA,
            settings,
            tmp_path / "killed",
            scheduler=cluster.scheduler_address,
            checkpoint_seconds=0,
        )
        while not running.done() and max(steps_saved(tmp_path), default=0) <= 50:
            time.sleep(0.01)
        (busy,) = (worker for worker, tasks in client.processing().items() if tasks)
        (log,) = tmp_path.glob("killed/runs/*/metrics.csv")
        before = pd.read_csv(log)
        os.kill(processes[busy], signal.SIGKILL)
        assert max(steps_saved(tmp_path)) < 200
        killed = running.result(timeout=300)
    after, whole = pd.read_csv(log), sweep(DATA, settings, tmp_path / "whole")
    assert after.seconds[0] == before.seconds[0], "the first 50 steps were not trained again"
    (uninterrupted,) = tmp_path.glob("whole/runs/*/metrics.csv")
    pd.testing.assert_series_equal(after.loss, pd.read_csv(uninterrupted).loss, atol=1e-4)
    pd.testing.assert_frame_equal(killed.summary, whole.summary)


def steps_saved(folder):
    return [int(path.name) for path in folder.glob("killed/runs/*/checkpoints/[0-9]*")]
