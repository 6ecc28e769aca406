"""A Flax backbone as an encoder: a published one, an untrained one, or that of a run."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import softmax

from jaxtask._core.files import typed
from jaxtask.data import Dataset
from jaxtask.data.inputs import read_images
from jaxtask.features import StoredEncoder, digest_of
from jaxtask.methods import Method, Variables, supervised
from jaxtask.models import Framing, Head
from jaxtask.models.description import AnyBackbone, adapted, describe, rebuild, rounded
from jaxtask.training import Model
from jaxtask.training.devices import Layout


@dataclass(frozen=True, eq=False, repr=False)
class NetworkEncoder(StoredEncoder):
    """A Flax backbone's pooled features. ``classifier`` is the last layer that it was published with.

    Its settings are the ``network``, the ``framing`` that makes an image square, and the ``size`` of the
    network's input, which is cut from the centre of that square. Its arrays are the weights.
    """

    classifier: Head | None = None
    known_digest: str | None = None  # A fine-tuned run keeps only this of the weights that it began with.
    kind = "network"

    @classmethod
    def of(cls, backbone: Any, variables: Variables, classifier: Head | None, framing: Framing) -> Self:
        """The encoder of a backbone that sees the whole of a framed image."""
        settings = {"network": describe(backbone), "framing": framing, "size": framing.size}
        return cls(settings, variables, classifier=classifier)

    @cached_property
    def backbone(self) -> AnyBackbone:
        """The architecture."""
        return adapted(rebuild(self.settings["network"]), dtype=getattr(jnp, self.precision))

    @property
    def framing(self) -> Framing:
        """How an image is made square."""
        return typed(self.settings["framing"], Framing, "The encoder's framing is damaged", "")

    @cached_property
    def digest(self) -> str:
        return self.known_digest or digest_of(self.arrays)

    @cached_property
    def identity(self) -> str:
        return repr((self.backbone, self.digest, self.framing, self.size))

    @property
    def origin(self) -> str:
        return f"{self.digest} {self.framing[:3]} {self.size}"

    @cached_property
    def model(self) -> Model:
        """The model whose ``embed`` gives the features."""
        variables = {name: {"backbone": layers} for name, layers in self.arrays.items()}
        resident = Layout((jax.local_devices()[0],), 1).replicate(rounded(variables, self.precision))
        return Model(_embedding(self.backbone), resident, self.settings["size"])

    def encode(self, dataset: Dataset, rows: np.ndarray, errors: dict[int, str]) -> np.ndarray:
        return embed_images(self.model, self.framing, dataset, rows, errors)

    def own_probabilities(self, dataset: Dataset, rows: np.ndarray, features: Any) -> np.ndarray | None:
        return softmax(np.asarray(self.classifier(features)), axis=1) if self.classifier else None

    def cost(self, dataset: Dataset) -> tuple[float, float]:
        return cost_of(self.model, dataset)

    def with_options(self, image_size: int | None, precision: str) -> Self:
        sized = self if image_size is None else self.with_framing(Framing(image_size), image_size)
        return sized if precision == self.precision else replace(sized, precision=precision)

    def with_framing(self, framing: Framing, size: int) -> Self:
        """A copy that frames images in this way, and takes ``size`` pixels from their centre."""
        if (framing, size) == (self.framing, self.size):
            return self
        return replace(self, settings=self.settings | {"framing": framing, "size": size})


@lru_cache(maxsize=16)
def _embedding(backbone: AnyBackbone) -> Method:
    """One method for each architecture, so that all its weights share a compiled program."""
    return supervised(backbone, classes=1)


def embed_images(
    model: Model, framing: Framing, dataset: Dataset, rows: np.ndarray, errors: dict[int, str]
) -> np.ndarray:
    """The embeddings of these rows' images. Each batch is decoded while the network runs the one before."""
    return model.embed_batches(len(rows), lambda places: read_images(dataset, rows[places], framing, errors))


def cost_of(model: Model, dataset: Dataset) -> tuple[float, float]:
    """A network's weights and GFLOPs. They are counted, not timed, so the machine does not matter."""
    method, variables, size = model
    parts = dataset.parts[:1] if method.uses_parts and dataset.parts is not None else None
    shapes = jax.eval_shape(lambda: (variables, np.zeros((1, size, size, 3), np.float32), parts))
    flops = np.nan
    with suppress(RuntimeError), jax.default_device("cpu"):  # JAX counts only for a CPU, which may be hidden.
        flops = (jax.jit(method.embed).lower(*shapes).cost_analysis() or {}).get("flops", np.nan)
    return sum(x.size for x in jax.tree.leaves(variables.get("params"))), flops / 1e9
