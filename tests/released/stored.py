"""What release 0.1.0 wrote the few-shot run, the episodes and the transfer results from."""

import numpy as np

from jaxtask.data import Attributes, Dataset, ImageArrays
from jaxtask.runs import TrainSettings

ROW, Y, X, CHANNEL = np.indices((72, 16, 16, 3))
KIND = np.arange(72) % 9
WAVES = np.where(ROW % 9 % 2, X, Y) * (ROW % 9 // 2 + 1) % 8 * 12
NOISE = (ROW * 7919 + Y * 104729 + X * 1299709 + CHANNEL * 613) ** 2 % 157
TRAITS = np.stack([np.arange(9) % 2, np.arange(9) > 4, np.arange(9) % 3 == 0], axis=1).astype(int)
DATA = Dataset(
    name="waves",
    tasks=("class", "down", "fine", "third"),
    labels=np.column_stack([KIND, TRAITS[KIND]]),
    label_names=(tuple("abcdefghi"), *[("no", "yes")] * 3),
    class_task="class",
    splits={"train": np.arange(45), "test": np.arange(45, 72)},
    class_splits={"base": np.array([0, 3, 6, 7]), "val": np.array([1, 8]), "novel": np.array([2, 4, 5])},
    attributes=Attributes(("down", "fine", "third"), TRAITS.astype(float)),
    images=ImageArrays((WAVES + NOISE).astype(np.uint8)),
)
FEW_SHOT = TrainSettings(
    "apnet",
    image_size=16,
    steps=50,
    way=2,
    query=2,
    augmentation="none",
    optimiser="sgd",
    validation_episodes=4,
)
TRANSFER = TrainSettings(image_size=16, steps=4, batch_size=4, augmentation="none")
