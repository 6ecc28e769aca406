"""Measure inside a jitted Flax NNX step whose batch is sharded over all devices.

Nothing is gathered by hand: the compiler sums the counts and the features' moments across the shards.

Flax 0.12.12 cannot import NNX with JAX 0.12.2. With that Flax, first run: pip install jax==0.12.1
"""

import jax
import numpy as np
import optax
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jaxtask

CLASSES, WIDTH, EPOCHS, STEPS = 4, 16, 3, 40
BATCH = 64 * jax.device_count()

mesh = Mesh(np.array(jax.devices()), ("batch",))
by_rows, whole = NamedSharding(mesh, PartitionSpec("batch")), NamedSharding(mesh, PartitionSpec())


class Network(nnx.Module):
    def __init__(self, rngs):
        self.body, self.head = nnx.Linear(2, WIDTH, rngs=rngs), nnx.Linear(WIDTH, CLASSES, rngs=rngs)

    def __call__(self, inputs):
        features = nnx.relu(self.body(inputs))
        return self.head(features), features


@nnx.jit
def step(network, optimiser, counts, inputs, labels):
    def loss(network):
        logits, features = network(inputs)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), (logits, features)

    gradients, (logits, features) = nnx.grad(loss, has_aux=True)(network)
    optimiser.update(network, gradients)
    score = jaxtask.h_score(features, labels, num_classes=CLASSES)
    return counts.update(source=logits.argmax(-1), target=labels), score


network = Network(nnx.Rngs(0))
optimiser = nnx.Optimizer(network, optax.adam(0.03), wrt=nnx.Param)
nnx.update((network, optimiser), jax.device_put(nnx.state((network, optimiser)), whole))

rng = np.random.default_rng(0)
for epoch in range(1, EPOCHS + 1):
    counts = jax.device_put(jaxtask.LabelCounts.zeros(num_source=CLASSES, num_target=CLASSES), whole)
    for _ in range(STEPS):
        inputs = rng.normal(size=(BATCH, 2)).astype(np.float32)
        quadrants = 2 * (inputs[:, 0] > 0) + (inputs[:, 1] > 0)
        batch = jax.device_put((inputs, quadrants), by_rows)
        counts, score = jax.block_until_ready(step(network, optimiser, counts, *batch))
    print(
        f"Epoch {epoch}: H(label) {counts.hardness():.3f}, "
        f"H(label | prediction) {counts.conditional_entropy():.3f}, H-score {score:.3f}"
    )
