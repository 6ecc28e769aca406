"""Whole runs through ``jaxtask.sweep``: reading the data, training, validating, saving and testing.

They have no reference in float64. Their error is the worst run's on the test data, which is easy to learn.
"""

import tempfile
from functools import cache, partial

import numpy as np

from experiments.benchmarks.commands import python
from experiments.benchmarks.timing import Benchmark, Case, Peer, empty_cache, on_cpu

_MOST_ERROR = 0.4  # Guessing has 0.8 or more.
_SWEEP_OF_SEEDS = """
import sys, tempfile, jaxtask
from experiments.benchmarks import dense, runs

steps, seeds = map(int, sys.argv[1:])
with tempfile.TemporaryDirectory() as out:
    found = jaxtask.sweep(
        runs.generated(10, 256, 8), vary={"seed": range(seeds)}, model=dense.Dense, steps=steps,
        image_size=8, batch_size=32, augmentation="none", out=out,
    )
print(1 - found.runs.accuracy.min(skipna=False))
"""


def generated(classes, each, size, few_shot=False):
    """Images of noise over a coarse pattern of their class, which mirroring leaves as it is."""
    from jaxtask.data import Dataset, ImageArrays

    rng = np.random.default_rng(0)
    half = rng.integers(0, 64, (classes, 4, 2, 3), np.uint8)
    patterns = np.concatenate([half, half[:, :, ::-1]], 2).repeat(size // 4, 1).repeat(size // 4, 2)
    labels = np.arange(classes * each, dtype=np.int32) % classes
    pixels = patterns[labels] + rng.integers(0, 64, (len(labels), size, size, 3), np.uint8)
    if few_shot:
        parts = np.split(np.arange(classes), [classes // 2, 3 * classes // 4])
        splits = {"class_splits": dict(zip(("base", "val", "novel"), parts, strict=True))}
    else:
        parts = np.split(np.arange(len(labels)), [4 * len(labels) // 5])
        splits = {"splits": dict(zip(("train", "test"), parts, strict=True))}
    names = (tuple(f"class{number}" for number in range(classes)),)
    return Dataset(
        "generated", ("class",), labels[:, None], names, "class", images=ImageArrays(pixels), **splits
    )


def protonets(folder, toy, size, steps, seeds):
    """Five-way, one-shot Conv4 ProtoNets. PyTorch trains one after another, so it is timed on two at most."""
    import jax

    import jaxtask

    size, steps, seeds, classes = (16, 3, min(seeds, 2), 20) if toy else (size, steps, seeds, 40)
    data = generated(classes, 17 if toy else 60, size, few_shot=True)
    if not toy:  # Later calls reuse their programs, as commands and PyTorch do.
        jax.config.update("jax_compilation_cache_dir", str(folder / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

    def ours():
        with empty_cache(folder):
            settings = {
                "method": "protonet",
                "image_size": size,
                "steps": steps,
                "augmentation": "shift-flip",
            }
            found = jaxtask.sweep(
                data, vary={"seed": range(seeds)}, out=tempfile.mkdtemp(dir=folder), **settings
            )
        return found.runs.accuracy.min(skipna=False)

    @cache
    def trainer(compiled):
        from experiments.benchmarks import pytorch

        return pytorch.protonet_trainer(data, steps, folder / "best.pt", compiled)

    def peer(compiled):
        for seed in range(min(seeds, 2)):
            if not (accuracy := trainer(compiled)(seed)) >= 1 - _MOST_ERROR:
                raise ArithmeticError(f"PyTorch's network reached only {accuracy:.0%}.")

    modes = {"PyTorch, eager": False} | ({} if on_cpu() else {"PyTorch, compiled": True})
    peers = [Peer(name, partial(peer, compiled), min(seeds, 2) / seeds) for name, compiled in modes.items()]
    return Case(ours, lambda accuracy: 1 - accuracy, _MOST_ERROR, peers, watched=True)


def many_seeds(folder, toy, steps, seeds):
    """Each sweep is a whole process, with an empty cache."""

    def sweep(seeds):
        with empty_cache(folder):
            return float(python("-c", _SWEEP_OF_SEEDS, 300 if toy else steps, seeds))

    return Case(
        partial(sweep, 2 if toy else seeds), float, _MOST_ERROR, [Peer("One seed", partial(sweep, 1))]
    )


BENCHMARKS = [
    Benchmark("A Conv4 ProtoNet, 1,000 steps at 84 px", protonets, (84, 1000, 1), ["accelerator"]),
    Benchmark("Eight Conv4 ProtoNets, 1,000 steps at 32 px", protonets, (32, 1000, 8), ["accelerator"]),
    Benchmark("A Conv4 ProtoNet, 50 steps at 32 px", protonets, (32, 50, 1)),
    Benchmark("`sweep` of 16 seeds of a small dense network, 10,000 steps", many_seeds, (10_000, 16)),
]
