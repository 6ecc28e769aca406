"""Task2Vec: a task's embedding is the Fisher information of a frozen probe's filters on it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from sklearn.linear_model import LogisticRegression

from jaxtask._core import defaults
from jaxtask._core.errors import InputError
from jaxtask.data import load_images
from jaxtask.data.loading import Data, as_dataset
from jaxtask.features.network import NetworkEncoder
from jaxtask.features.opening import Candidate, name_of
from jaxtask.features.precomputed import is_precomputed
from jaxtask.models import Backbone, VisionTransformer, normalise
from jaxtask.models.convolution import Convolution
from jaxtask.runs.opening import extract_features, open_model

__all__ = ["task2vec_embedder"]

_BATCH = 10


def open_probe(probe: Candidate, seed: int) -> NetworkEncoder:
    """Opens the probe network, which must be convolutional."""
    network = None if is_precomputed(probe) else open_model(probe, seed=seed)
    if not isinstance(network, NetworkEncoder) or isinstance(network.backbone, VisionTransformer):
        raise InputError(
            f"The probe must be a pretrained ResNet such as {defaults.PROBE}, not {name_of(probe)}."
        )
    return network


def task2vec_embedder(
    dataset: Data,
    *,
    probe: Candidate,
    image_size: int = defaults.PRETRAINED_SIZE,
    samples: int | None = None,
    seed: int = 0,
) -> Callable[[np.ndarray], np.ndarray]:
    """A function from a task's rows to its embedding ``[filters]``, for ``jaxtask.task2vec_distance``.

    A logistic head, with C = 1 / sqrt(width), is fitted on the probe's features at an overall variance of 1.
    The squared gradient of one image's log-likelihood, for a label drawn from that model, is averaged over
    images and over the weights of each convolutional filter. The paper uses a variational estimate instead.
    An embedding does not depend on the calls before it, and its norm is a score of difficulty.
    Achille et al., "Task2Vec: task embedding for meta-learning", ICCV 2019.

    Args:
        dataset: Its classes are the labels. The features of all its images are computed here, once.
        probe: A pretrained ResNet, or its name or folder.
        image_size: The side at which the probe sees images.
        samples: The most images of a task to take gradients on, which is nearly all the cost.
        seed: Seeds the choice of those images, and the draws.
    """
    dataset, network = as_dataset(dataset), open_probe(probe, seed)
    if samples is not None and samples < 1:
        raise InputError(f"samples must be at least 1, not {samples}.")
    features = extract_features(dataset, network, image_size=image_size).values
    pixels = load_images(dataset, size=image_size).pixels
    labelled = np.flatnonzero(dataset.classes >= 0)

    def embed(rows: np.ndarray) -> np.ndarray:
        rows = np.ravel(rows)
        if not np.isin(rows, labelled).all():
            raise InputError(f"A task must be rows of {dataset.name} that have a class.")
        if not len(rows) or np.ptp(dataset.classes[rows]) == 0:
            raise InputError("A task needs images of two or more classes.")
        rng = np.random.default_rng(seed)
        slopes = _feature_gradients(features[rows], dataset.classes[rows], rng)
        chosen = rng.permutation(len(rows))[:samples]
        padded = np.resize(chosen, (-(-len(chosen) // _BATCH), _BATCH))
        counted = (np.arange(padded.size) < len(chosen)).reshape(*padded.shape, 1)
        sums = [
            _squared_gradients(network.backbone, network.arrays, pixels[rows[batch]], slopes[batch] * mask)
            for batch, mask in zip(padded, counted, strict=True)
        ]
        return np.sum(sums, axis=0) / len(chosen)

    return embed


def _feature_gradients(features: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each image, a random gradient of the log-likelihood with respect to its features.

    A label drawn from p gives the logits a gradient with the covariance ``diag(p) - p p'``, and only that
    enters the Fisher information. Random signs give the same covariance with far less noise, since a
    well-fitted head seldom draws any label but its first choice.
    """
    centred = features - features.mean(0, dtype=np.float64)
    scale = centred.std() or 1.0
    # Weights regularise as C would, which scikit-learn is renaming.
    share = np.full(len(labels), 1 / np.sqrt(features.shape[1]))
    head = LogisticRegression(max_iter=1000).fit(centred / scale, labels, sample_weight=share)
    p = head.predict_proba(centred / scale)
    weights = head.coef_ if len(head.coef_) > 1 else np.concatenate([0 * head.coef_, head.coef_])
    noise = np.sqrt(p) * rng.choice([-1, 1], p.shape)
    return ((noise - p * noise.sum(1, keepdims=True)) @ weights / scale).astype(np.float32)


@partial(jax.jit, static_argnums=0)
def _squared_gradients(backbone: Backbone, variables: Any, pixels: jax.Array, slopes: jax.Array) -> jax.Array:
    """For each filter, the mean square of its weights' gradients, summed over images.

    One backward pass for the batch gives the gradient at each convolution's output, and that with the
    convolution's input gives every image's own gradient.
    """
    layers: list[Convolution] = []

    def forward(nudges: list[jax.Array] | None) -> tuple[jax.Array, list[tuple[jax.Array, jax.Array]]]:
        seen: list[tuple[jax.Array, jax.Array]] = []
        layers.clear()

        def watch(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            result = call(*args, **kwargs)
            if not isinstance(context.module, Convolution) or context.method_name != "__call__":
                return result
            layers.append(context.module)
            seen.append((args[0], result))
            return result if nudges is None else result + nudges[len(seen) - 1]

        with nn.intercept_methods(watch):
            maps: Any = backbone.apply(variables, normalise(pixels), False)
        return jnp.sum(backbone.pool(maps) * slopes), seen

    zeros = [jnp.zeros(result.shape, result.dtype) for _, result in jax.eval_shape(forward, None)[1]]
    gradients, seen = jax.grad(forward, has_aux=True)(zeros)
    return jnp.concatenate(
        [_per_filter(layer, x, slope) for layer, (x, _), slope in zip(layers, seen, gradients, strict=True)]
    )


def _per_filter(layer: Convolution, x: jax.Array, slope: jax.Array) -> jax.Array:
    count, rows, columns, filters = slope.shape
    x = jnp.pad(x, ((0, 0), *[(layer.size // 2,) * 2] * 2, (0, 0)))
    taps = [
        x[:, i :: layer.stride, j :: layer.stride][:, :rows, :columns]
        for i, j in np.ndindex(layer.size, layer.size)
    ]
    patches = jnp.concatenate(taps, -1).reshape(count, rows * columns, -1)
    slope = slope.reshape(count, -1, filters)
    places, weights = patches.shape[1:]
    product = partial(jnp.einsum, precision="highest")
    if places * (weights + filters) > weights * filters:
        return jnp.sum(product("npw,npf->nwf", patches, slope) ** 2, (0, 1)) / weights
    # On a small map it is cheaper never to form an image's gradient: |P'g|^2 = g' (P P') g.
    spread = product("npq,nqf->npf", product("npw,nqw->npq", patches, patches), slope)
    return jnp.maximum(jnp.sum(slope * spread, (0, 1)), 0) / weights
