"""Add jaxtask to a pmapped Flax loop of your own: a TAD term in the loss, and H(Y|Z) counted as it trains.

The network learns to name a class. It also learns a set of attribute descriptions, without being told which
is which class: TAD matches them to the true ones, and its gradient moves them there.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxtask

CLASSES, ATTRIBUTES, BATCH, EPOCHS, STEPS = 5, 12, 32, 4, 50

rng = np.random.default_rng(0)
attributes = rng.integers(0, 2, (CLASSES, ATTRIBUTES)).astype(np.float32)


class Network(nn.Module):
    @nn.compact
    def __call__(self, inputs):
        descriptions = self.param("descriptions", nn.initializers.normal(), (CLASSES, ATTRIBUTES))
        return nn.Dense(CLASSES)(inputs), nn.sigmoid(descriptions)


network, optimiser = Network(), optax.adam(0.05)


def loss(params, inputs, labels):
    logits, descriptions = network.apply(params, inputs)
    distance = jaxtask.task_distance(descriptions, attributes)
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean() + distance, (
        logits,
        distance,
    )


def step(state, inputs, labels):
    params, optimiser_state, counts = state
    gradients, (logits, distance) = jax.grad(loss, has_aux=True)(params, inputs, labels)
    updates, optimiser_state = optimiser.update(jax.lax.pmean(gradients, "devices"), optimiser_state)
    # Sum this batch's counts over the devices, not the running ones, which every device already holds.
    batch = NO_COUNTS.update(source=logits.argmax(-1), target=labels)
    counts = counts.merge(jax.lax.psum(batch, "devices"))
    return (optax.apply_updates(params, updates), optimiser_state, counts), distance


NO_COUNTS = jaxtask.LabelCounts.zeros(num_source=CLASSES, num_target=CLASSES)
parallel_step = jax.pmap(step, "devices", in_axes=(None, 0, 0), out_axes=None)

params = network.init(jax.random.key(0), jnp.zeros(ATTRIBUTES))
optimiser_state = optimiser.init(params)
for epoch in range(1, EPOCHS + 1):
    state = params, optimiser_state, NO_COUNTS
    for _ in range(STEPS):
        labels = rng.integers(0, CLASSES, (jax.local_device_count(), BATCH))
        inputs = attributes[labels] + rng.normal(0, 0.4, (*labels.shape, ATTRIBUTES))
        state, distance = jax.block_until_ready(parallel_step(state, inputs, labels))
    params, optimiser_state, counts = state
    print(
        f"Epoch {epoch}: H(label) {counts.hardness():.3f}, "
        f"H(label | prediction) {counts.conditional_entropy():.3f}, TAD {distance:.3f}"
    )
