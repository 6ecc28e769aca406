"""From a folder of images and a table of class attributes to a forecast, and then to its test.

The same at the command line:

    jaxtask train photos --attributes traits.csv --method protonet --way 3 --steps 30 --out run
    jaxtask forecast run
    jaxtask evaluate run
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import jaxtask
from jaxtask.data import EpisodeSampler
from jaxtask.studies.evaluation import evaluate


def write_data(root):
    """A folder for each of 36 kinds of pebble, which differ in colour, and a table with a row for each."""
    rng = np.random.default_rng(0)
    traits = pd.DataFrame(rng.random((36, 3)).round(2), columns=["red", "green", "blue"])
    for number, colour in enumerate(traits.to_numpy()):
        folder = root / "photos" / f"pebble_{number}"
        folder.mkdir(parents=True)
        for i in range(8):
            pixels = 50 + 150 * colour + rng.normal(0, 25, 3) + rng.normal(0, 10, (16, 16, 3))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{i}.png")
    traits.insert(0, "class", [f"Pebble {number}" for number in traits.index])  # matches "pebble_0"
    traits["split"] = ["base", "val", "novel"] * 12  # optional, but "val" classes make for a better forecast
    traits.to_csv(root / "traits.csv", index=False)


with tempfile.TemporaryDirectory() as scratch:
    root = Path(scratch)
    write_data(root)
    data = jaxtask.load(root / "photos", attributes=root / "traits.csv")

    # Killed and called again, this would go on from its last checkpoint.
    run = jaxtask.train(data, method="protonet", way=3, image_size=16, steps=30, out=root / "run")

    # The forecast knows only the attributes of the novel classes. The hardest tasks come first.
    result = jaxtask.forecast(run, validation_tasks=100)

    sampler = EpisodeSampler(data, split="novel", way=3, shot=1, query=7)
    tested = evaluate(run, episodes=sampler.sample_tasks(result.members))

tasks = result.tasks.assign(measured=tested.details["accuracy"])
print("Novel classes most often confused:", " and ".join(result.pairs.loc[0, ["first", "second"]]))
for name, some in ("hardest", tasks.head(40)), ("easiest", tasks.tail(40)):
    print(f"The 40 {name} tasks: forecast {some.accuracy.mean():.0%}, measured {some.measured.mean():.0%}")
