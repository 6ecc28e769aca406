"""One training loop for every method, and the use of what it learns."""

from jaxtask.training.augmentation import AUGMENTATIONS, Augmentation
from jaxtask.training.devices import AXIS, join_hosts
from jaxtask.training.inference import Model
from jaxtask.training.loop import Fitted, episode_batches, fit, shuffled_batches

__all__ = [
    "AUGMENTATIONS",
    "AXIS",
    "Augmentation",
    "Fitted",
    "Model",
    "episode_batches",
    "fit",
    "join_hosts",
    "shuffled_batches",
]
