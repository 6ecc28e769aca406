"""The time for one message or one image from an open run, beside transformers alone.

    python experiments/latency.py TABLE PHOTOS [--count N]

TABLE has the columns text and category, and PHOTOS a folder for each class. Each side gets the same new
inputs in turns of five, after a warm-up on others. jaxtask returns its table with the label and the trust
checks. transformers only prepares the input and pools its states.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers
from PIL import Image

import jaxtask
from jaxtask._core import defaults

TURN = 5


def peer(name, processor):
    model = transformers.AutoModel.from_pretrained(name).eval()

    @torch.inference_mode()
    def embed(one):
        return model(**processor(one, return_tensors="pt")).last_hidden_state.mean(1).numpy()

    return embed


def compare(kind, run, theirs, warm_up, inputs):
    calls = {"jaxtask": lambda one: jaxtask.predict(run, [one]), "transformers": theirs}
    times = {name: [] for name in calls}
    for call in calls.values():
        for one in warm_up:
            call(one)
    for start in range(0, len(inputs), TURN):
        for name, call in calls.items():
            time.sleep(0.05)  # The other library's threads stop spinning.
            for one in inputs[start : start + TURN]:
                began = time.perf_counter()
                call(one)
                times[name].append(1000 * (time.perf_counter() - began))
    for name, own in times.items():
        print(f"{kind},{name},{np.median(own):.1f},{np.percentile(own, 90):.1f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table")
    parser.add_argument("photos", type=Path)
    parser.add_argument("--count", type=int, default=200, help="messages; a fifth as many images")
    arguments = parser.parse_args()
    table = pd.read_csv(arguments.table).sample(frac=1, random_state=0)
    files = np.random.default_rng(0).permutation(sorted(arguments.photos.glob("*/*")))
    photos = [Image.open(file).convert("RGB") for file in files[: 33 + arguments.count // 5]]
    print("input,library,median_ms,90th_percentile_ms")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["JAXTASK_CACHE"] = folder
        pilot = table.groupby("category").head(10)
        jaxtask.train(pilot, freeze=True, out=f"{folder}/text")
        theirs = peer(
            defaults.TEXT_ENCODER, transformers.AutoTokenizer.from_pretrained(defaults.TEXT_ENCODER)
        )
        lengths = ["card " * words for words in (5, 20, 50, 100)]
        new = [*table.text.drop(pilot.index)[: arguments.count]]
        compare("message", jaxtask.open_run(f"{folder}/text"), theirs, lengths, new)

        pilot = {"image": [*map(str, files[:30])], "class": [file.parent.name for file in files[:30]]}
        jaxtask.train(pilot, freeze=True, out=f"{folder}/images")
        theirs = peer(defaults.ENCODER, transformers.BitImageProcessorPil.from_pretrained(defaults.ENCODER))
        compare("image", jaxtask.open_run(f"{folder}/images"), theirs, photos[30:33], photos[33:])
