"""Features of a table's texts, beside sentence-transformers.

    python experiments/text_speed.py TABLE [--model NAME] [--repeats N]

Our time includes loading the model and filling an empty cache, and at first compiling. The peer's does not.
"""

import argparse
import os
import tempfile
import time
from functools import partial

import numpy as np
from sentence_transformers import SentenceTransformer

from jaxtask.data import load
from jaxtask.runs import extract_features

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    data, peer = load(arguments.table), SentenceTransformer(arguments.model)
    calls = {"jaxtask": lambda: extract_features(data, arguments.model).values}
    for size in (32, 128):
        calls[f"sentence-transformers at batch {size}"] = partial(
            peer.encode, list(data.texts), batch_size=size
        )
    print("library,repeat,seconds,largest_difference")
    ours = None
    for repeat in range(arguments.repeats):
        for name, call in calls.items():
            with tempfile.TemporaryDirectory() as os.environ["JAXTASK_CACHE"]:
                start, features = time.perf_counter(), call()
                seconds, ours = time.perf_counter() - start, features if ours is None else ours
            print(f"{name},{repeat},{seconds:.1f},{np.abs(features - ours).max():.1e}", flush=True)
