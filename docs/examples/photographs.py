"""From a folder of photographs to a kept model, and to labels for new ones.

So that it runs offline, the encoder has random weights, which can tell colours apart and little else. For
real photographs leave out the model and the size. The same at the command line:

    jaxtask train photos --freeze --out run
    jaxtask evaluate run
    jaxtask predict run inbox
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import jaxtask

FRUIT = {"lemon": (230, 210, 50), "lime": (90, 190, 60), "orange": (240, 140, 30)}
rng = np.random.default_rng(0)


def photograph(fruit, path):
    """A disc of the fruit's colour, somewhere on a grey table."""
    y, x = np.mgrid[:48, :64] - rng.integers((18, 24), (30, 40))[:, None, None]
    pixels = np.where((x**2 + y**2 < 300)[..., None], FRUIT[fruit], 120) + rng.normal(0, 12, (48, 64, 3))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path)


with tempfile.TemporaryDirectory() as scratch:
    root = Path(scratch)
    for fruit in FRUIT:
        for number in range(20):
            photograph(fruit, root / "photos" / fruit / f"{number}.jpg")
        photograph(fruit, root / "inbox" / f"new {fruit}.jpg")
    (root / "inbox" / "torn.jpg").write_bytes(b"")

    jaxtask.train(root / "photos", model="untrained:conv4", image_size=32, freeze=True, out=root / "run")
    print(jaxtask.evaluate(root / "run"))

    shutil.rmtree(root / "photos")  # The run has all that it needs.
    for row in jaxtask.predict(root / "run", root / "inbox").rows.itertuples():
        answer = "unreadable" if np.isnan(row.confidence) else f"{row.label}, {row.confidence:.0%} sure"
        print(f"{Path(row.file).name}: {answer}")
