"""Updates of the weights, for any method, and the statistics that go with them."""

from collections.abc import Callable
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxtask.methods import Batch, Method, Variables
from jaxtask.methods.base import loss_and_gradient
from jaxtask.models import normalise
from jaxtask.training.augmentation import Augmentation, augment
from jaxtask.training.devices import AXIS, pmap

_IMAGES, _MOST_BATCHES = 512, 16  # over which statistics are recomputed
_HUGE, _ROUNDING = 2.0**60, 1e-6
_MOST_STEPS, _MOST_BYTES, _MOST_WORK = 100, 2**25, 2**30  # of a chunk; its work is weights times examples
_CONVOLUTIONS = {"conv_general_dilated", "jaxtask_bilinear"}  # JAX's primitive, and that of our faster forms

EpisodeForm = Literal["unrolled", "loop", "vmap"]
"""How a device takes its episodes of a step: by repeating the program, in a loop, or side by side."""


class State(NamedTuple):
    """All that a step changes. ``totals`` sums the loss, the accuracy and 1 since the log's last line."""

    step: Any
    key: Any
    variables: Variables
    optimiser: Any
    totals: Any

    def as_stored(self) -> dict[str, Any]:
        """As in a checkpoint, whose optimiser state is a list of arrays, to outlive changes to optax."""
        return {**self._asdict(), "optimiser": jax.tree.leaves(self.optimiser)}

    def with_statistics(self, statistics: Any) -> "State":
        """The state with other ``batch_stats``."""
        return self._replace(variables={**self.variables, "batch_stats": statistics})


class Adjustable(NamedTuple):
    """An optimiser whose ``rate`` and weight ``decay`` are data. ``build(decay)`` gives it at a rate of 1."""

    build: Callable[[Any], optax.GradientTransformation]
    rate: float
    decay: float


class Shard(NamedTuple):
    """A device's input: examples as they are stored, their rows, the update's factor and the weight decay.

    A *chunk* holds the shards of ``n`` steps along a first axis, with that of step ``i`` at ``i % n``.
    """

    batch: Batch
    rows: Any
    factor: Any
    decay: Any = None


class Learner(NamedTuple):
    """What decides the compiled programs. Seeds, data and schedules do not, so equal learners share them."""

    method: Method
    optimiser: optax.GradientTransformation | Callable[[Any], optax.GradientTransformation]
    augmentation: Augmentation
    size: int

    def _optimiser_at(self, decay: Any) -> optax.GradientTransformation:
        return self.optimiser(decay) if callable(self.optimiser) else self.optimiser

    def prepare(self, key: jax.Array, batch: Batch, rows: jax.Array) -> Batch:
        """Augments each example by a key of its own, which the device that it is on does not affect."""
        if batch.images.ndim == rows.ndim + 1:  # Features are taken as they are.
            return batch

        def one(row: jax.Array, image: jax.Array, parts: Any) -> tuple[jax.Array, Any]:
            return augment(jax.random.fold_in(key, row), image, parts, self.augmentation, self.size)

        columns = rows, batch.images, batch.parts
        flat = jax.tree.map(lambda x: x.reshape(rows.size, *x.shape[rows.ndim :]), columns)
        images, parts = jax.tree.map(lambda x: x.reshape(*rows.shape, *x.shape[1:]), jax.vmap(one)(*flat))
        return batch._replace(images=normalise(images), parts=parts)

    def start(
        self, seed: jax.Array, batch: Batch, rows: jax.Array, initial: Variables | None = None
    ) -> State:
        """The state before the first step, given any one batch or episode."""
        init_key, key = jax.random.split(jax.random.key(seed))
        variables = self.method.init(init_key, self.prepare(key, batch, rows))
        variables |= {name: variables.get(name, {}) | layers for name, layers in (initial or {}).items()}
        optimiser = self._optimiser_at(0.0).init(variables["params"])
        return State(jnp.int32(0), jax.random.key_data(key), variables, optimiser, jnp.zeros(3, jnp.float32))

    def step(self, state: State, shard: Shard, form: EpisodeForm) -> State:
        """The next state, the same on every device."""
        key = jax.random.fold_in(jax.random.wrap_key_data(state.key), state.step)
        batch, params = self.prepare(key, shard.batch, shard.rows), state.variables["params"]

        def gradient_of(inputs: tuple[Batch, jax.Array]) -> tuple[Any, Any, jax.Array]:
            batch, rows = inputs
            dropout = jax.random.split(jax.random.fold_in(key, rows.ravel()[0]))[1]
            (loss, outcome), gradient = loss_and_gradient(self.method, state.variables, batch, dropout)
            return gradient, outcome.batch_stats, jnp.array([loss, outcome.accuracy, 1], jnp.float32)

        # Each episode has its own BatchNorm statistics.
        inputs = batch, shard.rows
        results = _mean_over(gradient_of, inputs, form) if self.method.episodic else gradient_of(inputs)
        gradient, statistics, totals = jax.lax.pmean(results, AXIS)
        updates, optimiser = self._optimiser_at(shard.decay).update(gradient, state.optimiser, params)
        params = optax.apply_updates(params, jax.tree.map(lambda update: shard.factor * update, updates))
        variables = {**state.variables, "params": params, "batch_stats": statistics}
        return State(state.step + 1, state.key, variables, optimiser, state.totals + totals)

    def advance(self, state: State, work: tuple[Shard, Any], form: EpisodeForm) -> tuple[State, jax.Array]:
        """The state at a later step of a chunk, and blank totals. Any such step takes the same program."""
        chunk, until = work
        length = len(chunk.rows)

        def one(state: State) -> State:
            place = state.step % length if length > 1 else 0
            return self.step(state, jax.tree.map(itemgetter(place), chunk), form)

        state = jax.lax.while_loop(lambda state: state.step < until, one, state) if length > 1 else one(state)
        return state, jnp.zeros_like(state.totals)


class Program(NamedTuple):
    """A learner on some devices."""

    learner: Learner
    devices: tuple[Any, ...]
    form: EpisodeForm


def _mean_over(gradient_of: Callable[[Any], Any], episodes: tuple[Batch, Any], form: EpisodeForm) -> Any:
    count = len(episodes[1])
    if count > 1 and form != "unrolled":
        mapped = jax.vmap(gradient_of) if form == "vmap" else partial(jax.lax.map, gradient_of)
        return jax.tree.map(lambda each: each.mean(0), mapped(episodes))
    traced_once = jax.jit(gradient_of)
    each = [traced_once(jax.tree.map(itemgetter(i), episodes)) for i in range(count)]
    return jax.tree.map(lambda *values: sum(values) / count, *each)


def chunk_length(state: State, examples: Batch, rows: np.ndarray) -> int:
    """How many steps of such ``rows`` a call may take. Many large steps would hold up checkpoints."""
    weights = sum(x.size for x in jax.tree.leaves(state.variables["params"]))
    row_bytes = sum(column[:1].nbytes for column in jax.tree.leaves(examples))
    return max(
        1, min(_MOST_STEPS, _MOST_BYTES // row_bytes // rows.size, _MOST_WORK // (weights * rows.size + 1))
    )


def convolves(program: Any) -> bool:
    """Whether a traced program, or any that it calls, has a convolution."""
    return any(
        equation.primitive.name in _CONVOLUTIONS or any(map(convolves, jax.tree.leaves(equation.params)))
        for equation in getattr(program, "eqns", ())
    )


def recomputed(repeat: Callable[[State], State], images: int, state: State) -> State:
    """The state with BatchNorm's statistics averaged over its latest batches, of so many ``images`` each.

    ``repeat`` takes a step, and so makes them ``momentum * old + (1 - momentum) * own``. From a huge value
    that shows any momentum, and from zero the rest. What is fixed, or no such average, is never altered.
    """
    running = state.variables["batch_stats"]
    steps = range(state.step)[-min(-(-_IMAGES // images), _MOST_BATCHES) :]

    def after(step: int, chosen: Any, value: float) -> Any:
        start = jax.tree.map(lambda at, old: np.where(at, value, old).astype(old.dtype), chosen, running)
        stepped = repeat(state.with_statistics(start)._replace(step=np.int32(step)))
        return jax.device_get(stepped.variables["batch_stats"])

    def mean(average: np.ndarray, momentum: np.ndarray, old: np.ndarray, *new: np.ndarray) -> np.ndarray:
        return np.divide(np.mean(new, 0), 1 - momentum, out=np.array(old), where=average)

    moved = running and after(steps[0], jax.tree.map(lambda _: False, running), 0)
    moves = jax.tree.map(lambda new, old: not np.allclose(new, old, _ROUNDING, 0), moved, running)
    if not any(jax.tree.leaves(moves)):
        return state
    momenta = jax.tree.map(lambda new: new / _HUGE, after(steps[0], moves, _HUGE))
    averages = jax.tree.map(lambda momentum: (momentum > _ROUNDING) & (momentum < 1 - _ROUNDING), momenta)
    from_zero = [after(step, averages, 0) for step in steps]
    return state.with_statistics(jax.tree.map(mean, averages, momenta, running, *from_zero))


@lru_cache(maxsize=16)
def compiled_start(learner: Learner) -> Callable[..., State]:
    """``learner.start``, compiled once. It runs once a run, so optimising it costs more than it saves."""
    return jax.jit(learner.start, compiler_options={"xla_backend_optimization_level": 0})


@lru_cache(maxsize=64)
def compiled_step(program: Program) -> Callable[[State, tuple[Shard, Any]], tuple[State, jax.Array]]:
    """``Learner.advance`` over devices."""
    return pmap(partial(program.learner.advance, form=program.form), program.devices, updates=True)


@lru_cache(maxsize=64)
def compiled_stack(program: Program) -> Callable[[list[State], list[Any]], list[tuple[State, jax.Array]]]:
    """The same for a list of runs, under ``vmap``. Each may be at a step of its own."""

    def advance(states: list[State], works: list[Any]) -> list[tuple[State, jax.Array]]:
        stacks = (jax.tree.map(lambda *each: jnp.stack(each), *trees) for trees in (states, works))
        replies = jax.vmap(partial(program.learner.advance, form=program.form))(*stacks)
        return [jax.tree.map(itemgetter(run), replies) for run in range(len(states))]

    return pmap(advance, program.devices, updates=True, donate=False)
