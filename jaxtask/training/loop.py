"""The one training loop, and the samplers that give it the rows of each step."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from jaxtask._core import defaults
from jaxtask._core.errors import InputError
from jaxtask._core.progress import track
from jaxtask.data import EpisodeSampler
from jaxtask.methods import Batch, Method, Variables
from jaxtask.training.augmentation import AUGMENTATIONS, Augmentation
from jaxtask.training.devices import Layout, fastest, on_cpu, plan, prefetch, row_loader, take_rows, to_host
from jaxtask.training.folder import Checkpoint, Line, RunFolder
from jaxtask.training.monitor import Callback, Monitor
from jaxtask.training.step import (
    Adjustable,
    Learner,
    Program,
    Shard,
    State,
    chunk_length,
    compiled_start,
    compiled_step,
    convolves,
    recomputed,
)
from jaxtask.training.together import Call, Steps, at_once

Sampler = Callable[[int], np.ndarray]

_IN_FLIGHT = 4  # calls that the host may be ahead of the devices


def shuffled_batches(rows: np.ndarray, *, batch: int, seed: int = 0) -> Sampler:
    """A sampler from a step to ``[batch]`` rows. Each epoch is reshuffled, and a batch may span two.

    >>> sample = shuffled_batches(np.arange(6), batch=2)
    >>> sorted(np.concatenate([sample(step) for step in range(3)]).tolist())
    [0, 1, 2, 3, 4, 5]
    """
    if batch < 1 or not len(rows):
        raise InputError(f"Batches of {batch} cannot be drawn from {len(rows)} rows.")

    @lru_cache(maxsize=2)
    def order(epoch: int) -> np.ndarray:
        return np.random.default_rng([seed, epoch]).permutation(rows)

    def sample(step: int) -> np.ndarray:
        start, stop, count = step * batch, (step + 1) * batch, len(rows)
        epochs = range(start // count, (stop - 1) // count + 1)
        return np.concatenate([order(i)[max(start - i * count, 0) : stop - i * count] for i in epochs])

    return sample


def episode_batches(sampler: EpisodeSampler, *, batch: int = 1) -> Sampler:
    """A sampler from a step to the rows ``[batch, way, shot + query]`` of the next episodes, in order."""

    def sample(step: int) -> np.ndarray:
        episodes = sampler.sample(step * batch, batch)
        return np.concatenate([episodes.support, episodes.query], axis=-1)

    return sample


class Fitted(NamedTuple):
    """The result of ``fit``: the best ``variables``, their ``best_step``, the ``last`` ones, and the log."""

    variables: Variables
    best_step: int
    last: Variables
    log: tuple[Line, ...]


@at_once
def fit(
    method: Method,
    examples: Batch,
    sample: Sampler,
    *,
    optimiser: optax.GradientTransformation | Adjustable,
    steps: int,
    seed: int = 0,
    initial: Variables | None = None,
    size: int | None = None,
    augmentation: Augmentation = AUGMENTATIONS["none"],
    schedule: Callable[[int], float] = lambda step: 1.0,
    recompute_statistics: bool = True,
    validate: Callable[[Variables], float] | None = None,
    validate_every: int = defaults.VALIDATE_EVERY,
    callback: Callback | None = None,
    log_every: int = 50,
    folder: str | os.PathLike[str] | None = None,
    fixed: Mapping[str, Any] | None = None,
    implied: Mapping[str, Any] | None = None,
    about: Mapping[str, Any] | None = None,
    files: Mapping[str, bytes] | None = None,
    checkpoint_seconds: float = defaults.CHECKPOINT_SECONDS,
    devices: Sequence[Any] | None = None,
    tensorboard: bool = False,
) -> Steps[Fitted]:
    """Trains a method on all devices of all hosts. Their number does not affect the result, up to rounding.

    Args:
        method: What to train. Calls with the same method and optimiser objects share their compiled step.
        examples: Arrays with a row per example; the images are square, uint8, and may be mapped from disk.
            They may instead be float32 features or int32 tokens ``[rows, width]``, which are not augmented.
        sample: Gives a step's rows, for all devices: ``[batch]``, or ``[episodes, way, shot + query]``.
            It is called ahead of the training, and must give one shape at every step.
        optimiser: Any optax optimiser.
        steps: The total number of updates, including those that a resumed run has made.
        seed: Seeds the initial weights and the augmentation.
        initial: Initial values for whole layers, in place of random ones: ``{"params": {"backbone": ...}}``.
        size: The side of the images that the network takes; by default that of ``examples``.
        augmentation: How training images are changed.
        schedule: A factor on each step's update. Unlike an optax schedule, it is not compiled in.
        recompute_statistics: Whenever weights are validated, kept or handed out, BatchNorm's statistics are
            averaged anew over the latest steps' batches, for which ``sample`` is called again.
        validate: Scores weights, higher being better. The best are returned; without it, the last.
        validate_every: Steps between validations. The last step is validated too.
        callback: Called with the step and the weights at each line of the log; its result joins the line.
            If it has an argument ``line``, that is given the line's figures so far.
        log_every: Steps between lines of the log. Only then does the host read anything from the devices.
        folder: Where to keep checkpoints and the log. A run found there is resumed or extended.
        fixed: JSON values that a resumed run must share with the one in ``folder``.
        implied: Values to assume for keys of ``fixed`` that an older run in ``folder`` lacks.
        about: JSON values to keep in ``folder`` that may change.
        files: Contents to keep in ``folder``, by name.
        checkpoint_seconds: Time between checkpoints. The last step is always saved.
        devices: The devices to use; by default all.
        tensorboard: Also write the log to ``folder/tensorboard``.

    Raises:
        FloatingPointError: The loss or the weights stopped being finite. No checkpoint holds such weights.
    """
    for name, count in (("steps", steps), ("validate_every", validate_every), ("log_every", log_every)):
        if count < 1:
            raise InputError(f"{name} must be at least 1, not {count}.")
    first = np.asarray(sample(0), np.int32)
    size = _checked_size(method, examples, first, size)
    rule, rate, decay = optimiser if isinstance(optimiser, Adjustable) else (optimiser, 1.0, 0.0)
    learner = Learner(method, rule, augmentation, size)
    layout = plan(len(first), devices)
    store = RunFolder(folder, tensorboard) if folder is not None and layout.leads else None
    if fixed is None:
        fixed = {"seed": seed, "batch shape": first.shape, "size": size, "recipe": asdict(augmentation)}
        implied = {"recipe": asdict(Augmentation())}
    example = first[0] if method.episodic else first[:1]
    state = to_host(compiled_start(learner)(np.uint32(seed), take_rows(examples, example), example, initial))
    # On a CPU, convolutions' gradients are many times slower inside a loop, over episodes or over steps.
    cpu, stack, load_rows, length = on_cpu(layout.devices[0]), ExitStack(), row_loader(examples, layout), 1
    program = Program(learner, layout.devices, "unrolled" if cpu else "loop")

    def load(span: range) -> Shard:
        rows, factors = _drawn(sample, schedule, span, length, layout)
        return Shard(
            load_rows(rows), *layout.spread((rows, factors * np.float32(rate), np.full_like(factors, decay)))
        )

    def up_to(step: int, chunk: Shard) -> tuple[Shard, np.ndarray]:
        return chunk, np.full(len(layout.local), step, np.int32)

    def one_step(program: Program, state: State) -> State:
        """A step on a copy. It also serves as a forward pass, which would take seconds to compile."""
        step = int(state.step)
        work = up_to(step + 1, load(range(step, step + 1)))
        return compiled_step(program)(layout.replicate(state), work)[0]

    def begin() -> Checkpoint | None:
        if store is None:
            return None
        stack.enter_context(store.lock())
        fresh = state.as_stored()
        return store.begin(steps, fresh, fixed=fixed, implied=implied or {}, about=about or {}, files=files)

    recompute = partial(recomputed, lambda state: one_step(program, state), first.size)
    watching = validate, validate_every, callback, log_every, checkpoint_seconds
    monitor = Monitor(layout, store, recompute if recompute_statistics else None, *watching)
    with stack:
        state = monitor.resume(state, layout.lead(begin, None), steps)
        if (done := int(state.step)) < steps:
            traced = partial(jax.make_jaxpr(compiled_step(program)), layout.replicate(state))
            if not (cpu and convolves(traced(up_to(1, load(range(1)))))):
                length = chunk_length(state, examples, first)
            if method.episodic and len(first) > layout.shards and not (cpu or layout.shared):
                forms = program, program._replace(form="vmap")
                program = fastest((program, first.shape), forms, partial(one_step, state=state))
        state = layout.replicate(state)
        chunks = stack.enter_context(closing(prefetch(load, _spans(done, steps, length))))
        in_flight: deque[jax.Array] = deque()
        for span in track(_spans(done, steps, length), "Training", steps, done - done % length, length):
            asked = time.perf_counter()
            chunk = next(chunks)
            monitor.waiting += time.perf_counter() - asked
            for step in monitor.stops(span):
                state, blank = yield Call(program, state, up_to(step, chunk), steps - span.start)
                if monitor.after(step, state):
                    state = state._replace(totals=blank)  # Zeros from the host would take longer to send.
                else:
                    in_flight.append(blank)
                if len(in_flight) > _IN_FLIGHT:
                    in_flight.popleft().block_until_ready()
        end = monitor.close(steps, state)
        layout.lead(lambda: monitor.save(end), None)
    variables, best_step = layout.from_leader((end.variables, np.int32(end.best_step)))
    return Fitted(variables, int(best_step), end.state["variables"], end.log)


def _spans(done: int, steps: int, length: int) -> Iterator[range]:
    """The steps that are left, chunk by chunk. Chunks end at multiples of ``length``."""
    for start in range(done - done % length, steps, length):
        yield range(max(start, done), min(start + length, steps))


def _drawn(
    sample: Sampler, schedule: Callable[[int], float], span: range, length: int, layout: Layout
) -> tuple[np.ndarray, np.ndarray]:
    """A chunk's rows and factors, ``[local devices, length, ...]``. Repeats fill the unused places."""
    rows, factors = [sample(step) for step in span], [schedule(step) for step in span]
    if len(shapes := {np.shape(each) for each in rows}) > 1:
        raise InputError(f"sample must give rows of one shape at every step, not {sorted(shapes)}.")
    places = (np.arange(length) - span.start % length).clip(0, len(span) - 1)
    shards = layout.split(np.array(rows, np.int32)[places].swapaxes(0, 1)).swapaxes(1, 2)
    return shards, np.tile(np.array(factors, np.float32)[places], (len(shards), 1))


def _checked_size(method: Method, examples: Batch, rows: np.ndarray, size: int | None) -> int:
    """The side of the network's input. Examples, rows and a size that do not fit together are refused."""
    shape = examples.images.shape
    features = len(shape) == 2 and examples.images.dtype in (np.float32, np.int32)
    if not features and (shape[2:] != (*shape[1:2], 3) or examples.images.dtype != np.uint8):
        raise InputError(
            f"Images must be uint8 [rows, side, side, 3], not {examples.images.dtype} {list(shape)}."
        )
    if any(len(column) != shape[0] for column in jax.tree.leaves(examples)):
        raise InputError(f"Labels, parts and attributes must each have a row for each of {shape[0]} images.")
    if rows.ndim != (3 if method.episodic else 1):
        needed = "[episodes, way, shot + query]" if method.episodic else "[batch]"
        raise InputError(f"This method needs rows of shape {needed} from sample, not {list(rows.shape)}.")
    if size is not None and not features and not 2 <= size <= shape[1]:
        raise InputError(f"size must be between 2 and the images' {shape[1]} px, not {size}.")
    return size or shape[1]
