"""A network and a data set small enough to train in a moment, and a process that trains them."""

import os
import resource
import signal
import sys
import time
from functools import cache
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import optax

from jaxtask import methods
from jaxtask.models.layers import BatchNorm
from jaxtask.training import AUGMENTATIONS, AXIS, fit, join_hosts, shuffled_batches

OPTIMISER = optax.sgd(0.05, momentum=0.9)


class Tiny(nn.Module):
    axis_name: str | None = None
    dtype: type = np.float32

    @nn.compact
    def __call__(self, images, train):
        x = nn.Conv(4, (2, 2), 2, use_bias=False)(images)
        return nn.tanh(BatchNorm(train, self.dtype, self.axis_name, name="norm")(x))

    @staticmethod
    def pool(maps):
        return maps.reshape(len(maps), -1)


class Dense(Tiny):
    """It has no convolution, so it takes many steps in a call."""

    @nn.compact
    def __call__(self, images, train):
        x = nn.Dense(4, use_bias=False)(images)
        return nn.tanh(BatchNorm(train, self.dtype, self.axis_name, name="norm")(x))


@cache
def examples():
    """Six classes of eight noisy 6 px images, class by class."""
    rng = np.random.default_rng(0)
    labels = np.arange(48, dtype=np.int32) // 8
    images = rng.uniform(40, 215, (6, 1, 1, 3))[labels] + rng.uniform(-40, 40, (48, 6, 6, 3))
    parts = rng.uniform(0.2, 0.8, (48, 2, 2)).astype(np.float32)
    return methods.Batch(
        images.astype(np.uint8), labels, parts, rng.integers(0, 2, (6, 5)).astype("f4")[labels]
    )


@cache
def method(name):
    if name.startswith("dense"):
        return (
            methods.supervised(Dense(AXIS), classes=6)
            if name == "dense"
            else methods.protonet(Dense(), shot=1)
        )
    if name in ("supervised", "baseline_plus_plus"):
        return getattr(methods, name)(Tiny(AXIS), classes=6)
    extra = {"maml": {"way": 3, "inner_steps": 2}, "apnet": {"attributes": 5, "parts": True}}.get(name, {})
    return getattr(methods, name)(Tiny(), shot=1, **extra)


def episodes(count):
    def sample(step):
        rng = np.random.default_rng(step)
        return np.array(
            [[8 * c + rng.permutation(8)[:3] for c in rng.permutation(6)[:3]] for _ in range(count)]
        )

    return sample


def score(variables):
    """Rises and falls, so that the best weights are neither the first nor the last."""
    return -abs(float(np.abs(variables["params"]["head"]["bias"]).sum()) - 0.1)


def train(name="supervised", batch=8, devices=1, **changes):
    chosen = method(name)
    sample = episodes(batch) if chosen.episodic else shuffled_batches(np.arange(48), batch=batch)
    settings = {
        "examples": examples(),
        "optimiser": OPTIMISER,
        "steps": 12,
        "augmentation": AUGMENTATIONS["shift-flip"],
        "validate": score if name == "supervised" else None,
        "validate_every": 4,
        "log_every": 2,
        "devices": jax.devices("cpu")[:devices],
    }
    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        return fit(chosen, sample=sample, **(settings | changes))


def _die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def _killed_between_checkpoints(folder):
    train(folder=folder, steps=3)
    train(folder=folder, callback=lambda step, _: _die() if step == 8 else None)


def _disk_full_then_killed_in_checkpoint(folder):
    _, most = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill(step, _):
        if step == 6:  # the log still fits; the weights do not
            resource.setrlimit(resource.RLIMIT_FSIZE, (600, most))

    try:
        train(folder=folder, callback=fill, checkpoint_seconds=0)
    except OSError as error:
        resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
        print(error.strerror, sorted(os.listdir(f"{folder}/checkpoints")), flush=True)  # noqa: PTH208
    sync = os.fsync
    os.fsync = lambda file: _die() if os.path.isdir(f"{folder}/checkpoints/.partial") else sync(file)  # noqa: PTH112
    train(folder=folder, checkpoint_seconds=0)


def _host(folder, port, host):
    jax.config.update("jax_num_cpu_devices", 2)
    join_hosts(f"127.0.0.1:{port}", hosts=2, host=int(host))
    alone = {"checkpoint_seconds": 0} if host == "0" else {"callback": lambda *_: None}
    train(devices=4, folder=f"{folder}/run{host}", steps=5, **alone)
    fitted = {
        "plain": train(devices=4, folder=f"{folder}/run{host}"),
        "episode": train("protonet", 1, devices=4),
        "dense": train("dense", devices=4),
    }
    for name, result in fitted.items():
        np.savez(f"{folder}/{name}{host}", *jax.tree.leaves(result.variables))
    try:
        train(devices=4, folder=f"{folder}/run{host}", seed=1)
    except ValueError as error:
        print(error)
    from jaxtask.data import Images
    from jaxtask.training import Model

    images = Images(examples().images, None, np.ones(48, bool))
    features = Model(method("supervised"), fitted["plain"].variables, 6).embed(
        images, np.arange(5 + int(host))
    )
    print(features.shape)


def _transfer_host(folder, port, host):
    """Host 1 starts its work only once host 0 has finished, and JAX's patience at exit has run out."""
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address,
        2,
        int(host),
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
        shutdown_timeout_seconds=2,
    )
    from jaxtask.studies.transfer import TransferSettings, measure_transfer
    from tests.released.stored import DATA, TRANSFER

    if jax.process_index() == 1:
        while not list(Path(folder).glob("results/source-*")):
            time.sleep(0.1)
        time.sleep(6)
    result = measure_transfer(DATA, TransferSettings(TRANSFER, ["down", "fine"], ["third"]), folder)
    print(result.sources.source.tolist())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
