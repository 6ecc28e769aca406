"""Encoders beside PyTorch, the probe and the head beside scikit-learn, and whole estimates at size.

    python experiments/benchmarks/estimates.py [--toy] [CASE ...]

Features are generated, with a falling spectrum. Each case has its own process, whose peak memory is given.
"""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits


def seconds(work, repeats):
    """The first call, and the best of the others."""
    times = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return {"first": times[0], "seconds": min(times[1:], default=np.nan)}


def generated(rows, width, tasks, classes):
    rng = np.random.default_rng(0)
    features = rng.standard_normal((rows, width), np.float32) / np.arange(1, width + 1, dtype="f") ** 0.5
    labels = np.stack([rng.permutation(rows) % classes for _ in range(tasks)], 1)
    for column in labels.T:
        features += 0.05 * rng.standard_normal((classes, width), np.float32)[column]
    return features, labels


def encoder(name, size, count):
    import torch
    import transformers

    from jaxtask.data import Images
    from jaxtask.methods import supervised
    from jaxtask.models import load_encoder
    from jaxtask.training import Model

    pixels = np.random.default_rng(0).integers(0, 256, (count, size, size, 3), np.uint8)
    backbone, variables, *_ = load_encoder(name)
    ours = Model(supervised(backbone, classes=1), {"params": {"backbone": variables["params"]}}, size)
    theirs = transformers.AutoModel.from_pretrained(name).eval()

    @torch.inference_mode()
    def peer():
        for batch in torch.from_numpy(pixels).split(16):
            theirs(batch.permute(0, 3, 1, 2) / 127.5 - 1, interpolate_pos_encoding=True)

    found = seconds(lambda: ours.embed(Images(pixels, None, np.ones(count, bool)), np.arange(count)), 3)
    return found | {"peer": seconds(peer, 3)["seconds"]}


def probe(*shape):
    from sklearn.linear_model import RidgeCV

    import jaxtask

    features, labels = generated(*shape)
    found = seconds(lambda: np.asarray(jaxtask.probe(features, labels).accuracy), 5)
    peer = RidgeCV(np.geomspace(1e-3, 1e4, 12), alpha_per_target=True)
    return found | {"peer": seconds(lambda: peer.fit(features, labels), 5)["seconds"]}


def head(*shape):
    from sklearn.linear_model import LogisticRegressionCV

    import jaxtask

    features, labels = generated(*shape)
    found = seconds(lambda: jaxtask.fit_head(features, labels[:, 0]), 3)
    warnings.simplefilter("ignore")
    with threadpool_limits(1):  # It is faster on one thread than on two.
        return found | {
            "peer": seconds(lambda: LogisticRegressionCV().fit(features, labels[:, 0]), 0)["first"]
        }


def estimate(rows, *shape):
    from jaxtask.data import load
    from jaxtask.studies import estimate as study

    features, labels = generated(rows, *shape)
    data = load(pd.DataFrame(labels).astype("category"))
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "features.npy"), features)
        del features

        def with_empty_cache():
            os.environ["JAXTASK_CACHE"] = tempfile.mkdtemp(dir=folder)
            study.estimate(data, study.EstimateSettings(path))

        return seconds(with_empty_cache, 3 if rows <= 2000 else 0)


def pick(*shape):
    from jaxtask.studies import picking

    features, _ = generated(*shape)
    return seconds(lambda: picking.pick(features, picking.PickSettings(100)), 1)


def run(name, work, *shape):
    found = work(*shape)
    times = (f"{found.get(key, np.nan):.4f}" for key in ("first", "seconds", "peer"))
    print(name, *times, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024, sep=",", flush=True)


CASES = {
    "dinov2-98": (encoder, "facebook/dinov2-small", 98, 104),
    "dinov2-224": (encoder, "facebook/dinov2-small", 224, 16),
    "vit-224": (encoder, "google/vit-base-patch16-224", 224, 8),
    "probe": (probe, 2000, 768, 40, 2),
    "head-100": (head, 100, 768, 1, 2),
    "head-2000": (head, 2000, 768, 1, 2),
    "head-77-classes": (head, 2000, 384, 1, 77),
    "head-20000": (head, 20_000, 768, 1, 10),
    "40-tasks": (estimate, 2000, 768, 40, 2),
    "100000-rows": (estimate, 100_000, 768, 40, 2),
    "1000-classes": (estimate, 10_000, 768, 1, 1000),
    "100-picks": (pick, 100_000, 384, 1, 77),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", help=f"some of {', '.join(CASES)}; all")
    parser.add_argument("--toy", action="store_true", help="a quick check, in this process")
    arguments = parser.parse_args()
    print("case,first,seconds,peer,peak_MB")
    if arguments.toy:
        run("probe", probe, 80, 4, 2, 2)
    else:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
            for name in arguments.cases or CASES:
                pool.submit(run, name, *CASES[name]).result()
