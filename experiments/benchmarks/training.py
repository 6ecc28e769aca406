"""Training steps beside PyTorch's, and the share of a step of ``fit`` that is spent waiting for input.

    python experiments/benchmarks/training.py [--device cpu|gpu] [--bfloat16] [--repeats N] [--toy]

A step is the forward pass, cross-entropy, the backward pass and Adam, on a batch already on the device.
Both libraries start from the same weights, and must give the same first loss. PyTorch runs eagerly, in
whichever of its two memory formats is faster. Without PyTorch for a device, its columns are empty.
"""

import argparse
import importlib.util
import os
import tempfile
import time
from functools import partial
from pathlib import Path

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Leaves a GPU's memory to PyTorch too.

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd

from jaxtask.methods import Batch, supervised
from jaxtask.models import make_backbone
from jaxtask.training import AUGMENTATIONS, fit, shuffled_batches

# Backbone, pixels a side, images a step.
CASES = [("conv4", 32, 105), ("conv4", 84, 105), ("resnet18", 64, 64), ("resnet18", 224, 16)]
TOY_CASES = [("conv4", 16, 4)]
CLASSES = 5
RATE = 1e-3


def jax_steps(method, variables, batch):
    """A function that takes so many steps and returns the last loss."""
    optimiser = optax.adam(RATE)

    @partial(jax.jit, donate_argnums=0)
    def step(state, batch):
        params, statistics, moments = state
        (loss, outcome), gradient = jax.value_and_grad(
            lambda params: method.loss({"params": params, "batch_stats": statistics}, batch), has_aux=True
        )(params)
        updates, moments = optimiser.update(gradient, moments)
        return (optax.apply_updates(params, updates), outcome.batch_stats, moments), loss

    state = variables["params"], variables["batch_stats"], jax.jit(optimiser.init)(variables["params"])
    state, batch = jax.device_put((state, batch))

    def run(count):
        nonlocal state
        for _ in range(count):
            state, loss = step(state, batch)
        return float(jax.block_until_ready((state, loss))[1])

    return run


def torch_features(params, statistics, x):
    """Conv4 or ResNet-18 in PyTorch's own operations, on weights that bear their Flax names."""
    import torch.nn.functional as F

    def layer(x, params, statistics, name, stride=1):
        kernel, norm = params[name.format("conv")]["kernel"], name.format("bn")
        x = F.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        running, learned = statistics[norm], params[norm]
        return F.batch_norm(x, running["mean"], running["var"], learned["scale"], learned["bias"], True)

    if "conv4" in params:
        for block in "1234":
            x = F.max_pool2d(layer(x, params, statistics, "{}" + block).relu_(), 2)
        return x.permute(0, 2, 3, 1).flatten(1)
    x = F.max_pool2d(layer(x, params, statistics, "{}1", 2).relu_(), 3, 2, 1)
    for name in sorted(name for name in params if name.startswith("stage")):
        block = params[name], statistics[name]
        stride = 2 if "shortcut_conv" in params[name] else 1
        y = layer(layer(x, *block, "{}1", stride).relu_(), *block, "{}2")
        x = (y + (x if stride == 1 else layer(x, *block, "shortcut_{}", 2))).relu_()
    return x.mean((2, 3))


def torch_steps(variables, batch, device, bfloat16, memory_format):
    """The same as ``jax_steps``."""
    import torch

    def tensor(array, order=(3, 2, 0, 1)):
        result = torch.tensor(array, device=device)
        return result.permute(order).clone(memory_format=memory_format) if array.ndim == 4 else result

    params = jax.tree.map(lambda array: tensor(array).requires_grad_(), variables["params"])
    statistics = jax.tree.map(tensor, variables["batch_stats"])
    images, labels = tensor(batch.images, (0, 3, 1, 2)), tensor(batch.labels).long()
    optimiser = torch.optim.Adam(jax.tree.leaves(params), RATE, fused=True)

    def run(count):
        for _ in range(count):
            optimiser.zero_grad()
            with torch.autocast(device, torch.bfloat16, enabled=bfloat16):
                features = torch_features(params["backbone"], statistics["backbone"], images)
            logits = features.float() @ params["head"]["kernel"] + params["head"]["bias"]
            loss = torch.nn.functional.cross_entropy(logits, labels)
            loss.backward()
            optimiser.step()
        return loss.item()

    return run


def peers(variables, batch, device, bfloat16):
    """PyTorch in each memory format, if it is installed and sees this kind of device."""
    if importlib.util.find_spec("torch") is None:
        return []
    import torch

    if device.platform != "cpu" and not (device.platform == "gpu" and torch.cuda.is_available()):
        return []
    torch.backends.cudnn.benchmark = True
    name = "cpu" if device.platform == "cpu" else "cuda"
    formats = torch.contiguous_format, torch.channels_last
    return [torch_steps(variables, batch, name, bfloat16, memory_format) for memory_format in formats]


def timed(run, count):
    """Seconds a step, and the last loss."""
    start = time.perf_counter()
    loss = run(count)
    return (time.perf_counter() - start) / count, loss


def waiting_share(method, size, count, steps, device):
    """Milliseconds a step of ``fit``, augmentation included, and its share of waiting for a mapped file."""
    recipe, rng, rows = AUGMENTATIONS["standard"], np.random.default_rng(0), 20 * count
    side = recipe.stored_size(size)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "pixels.npy"
        np.save(path, rng.integers(0, 256, (rows, side, side, 3), np.uint8))
        log = fit(
            method,
            Batch(np.load(path, mmap_mode="r"), rng.integers(0, CLASSES, rows, np.int32)),
            shuffled_batches(np.arange(rows), batch=count),
            optimiser=optax.adam(RATE),
            steps=2 * steps,
            log_every=steps,
            size=size,
            augmentation=recipe,
            devices=[device],
        ).log[-1]  # The first line includes compiling.
    return 1000 * log["seconds"] / steps, log["waiting"] / log["seconds"]


def measure(name, size, count, device, bfloat16, repeats):
    """One row of the table. The libraries take turns, and each time is the fastest of the repeats."""
    rng = np.random.default_rng(0)
    images = rng.standard_normal((count, size, size, 3), dtype=np.float32)
    batch = Batch(images, rng.integers(0, CLASSES, count, np.int32))
    method = supervised(make_backbone(name, dtype=jnp.bfloat16 if bfloat16 else jnp.float32), classes=CLASSES)
    variables = jax.tree.map(np.array, jax.jit(method.init)(jax.random.key(0), batch))
    runs = [*peers(variables, batch, device, bfloat16), jax_steps(method, variables, batch)]
    first, losses = np.transpose([timed(run, 1) for run in runs])
    rounded = bfloat16 or device.platform != "cpu"
    np.testing.assert_allclose(
        losses, losses[-1], rtol=2e-2 if rounded else 1e-3, err_msg="The networks differ."
    )

    steps = 1 if device.platform == "cpu" else 50
    *theirs, ours = np.min([[timed(run, steps)[0] for run in runs] for _ in range(repeats)], axis=0)
    peer = min(theirs, default=np.nan)
    fit_ms, waiting = waiting_share(method, size, count, max(8, 4 * steps), device)
    row = {"device": device.device_kind, "backbone": name, "px": size, "images": count}
    row |= {"jaxtask_ms": 1000 * ours, "pytorch_ms": 1000 * peer, "ratio": ours / peer}
    row |= {"pytorch_default_ms": 1000 * theirs[0] if theirs else np.nan}
    row |= {"jaxtask_first_s": first[-1], "pytorch_first_s": first[0] if theirs else np.nan}
    return row | {"fit_ms": fit_ms, "waiting_%": 100 * waiting}


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", choices=["cpu", "gpu", "tpu"], help="by default JAX's own choice")
    parser.add_argument("--bfloat16", action="store_true")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--toy", action="store_true", help="one tiny case, to check that it runs")
    options = parser.parse_args(arguments)
    if options.device:
        jax.config.update("jax_platforms", "cuda,cpu" if options.device == "gpu" else options.device)
    cases = TOY_CASES if options.toy else CASES
    table = pd.DataFrame(
        [measure(*case, jax.devices()[0], options.bfloat16, options.repeats) for case in cases]
    )
    print(table.to_string(index=False, float_format="{:.2f}".format))
    return table


if __name__ == "__main__":
    main()
