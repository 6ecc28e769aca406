"""Whole commands, from the start of a process to its end. The first call of each has an empty cache."""

import io
import os
import re
import shutil
import subprocess
import sys
from functools import cache, partial

import numpy as np

from experiments.benchmarks import networks
from experiments.benchmarks.heads import generated
from experiments.benchmarks.measures import scipy_loop
from experiments.benchmarks.timing import Benchmark, Case, Peer, difference, empty_cache

_FLOAT64 = {"JAX_ENABLE_X64": "1", "JAX_PLATFORMS": "cpu"}
_WITH_TRANSFORMERS = """
import numpy, pathlib, sys, torch, transformers
from PIL import Image

device = "cuda" if torch.cuda.is_available() else "cpu"
model = transformers.AutoModel.from_pretrained(sys.argv[1]).to(device)
paths = pathlib.Path(sys.argv[2]).rglob("*.jpg")
photos = [Image.open(path).resize((341, 256)).crop((58, 16, 282, 240)) for path in paths]
pixels = torch.stack([torch.tensor(numpy.array(photo)) for photo in photos]).permute(0, 3, 1, 2) / 127.5 - 1
with torch.inference_mode():
    print(model(pixels.to(device)).pooler_output[:, :2].softmax(1).cpu())
"""


def python(*arguments, **environment):
    """What it prints. Python may keep its compiled modules, as it does for a user."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | environment
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise ChildProcessError(done.stderr)
    return done.stdout


def table_of(cache, *arguments, **environment):
    import pandas as pd

    printed = python("-m", "jaxtask", *arguments, "--format", "csv", JAXTASK_CACHE=str(cache), **environment)
    return pd.read_csv(io.StringIO(printed))


def command(folder, *arguments, column, tolerance):
    """A ``column`` of its table must agree with that of the same command in float64 on the host."""

    def error(found):
        expected = table_of(folder / "float64", *arguments, **_FLOAT64)
        return difference(np.sort(found[column]), np.sort(expected[column]))

    return Case(partial(table_of, folder / "cache", *arguments), error, tolerance)


def write_celeba(folder, rows):
    rng = np.random.default_rng(0)
    answers = np.where(rng.random((rows, 40)) < rng.uniform(0.05, 0.6, 40), " 1", "-1").tolist()
    names = [f"{row + 1:06}.jpg" for row in range(rows)]
    lines = [str(rows), " ".join(f"Attribute_{i}" for i in range(40))]
    lines += [f"{name} {' '.join(row)}" for name, row in zip(names, answers, strict=True)]
    (folder / "list_attr_celeba.txt").write_text("\n".join(lines))
    identities = rng.integers(1, rows // 20 + 48, rows)
    (folder / "identity_CelebA.txt").write_text("".join(map("{} {}\n".format, names, identities)))


def write_table(path, columns):
    import pyarrow.csv

    pyarrow.csv.write_csv(pyarrow.table(columns), path)
    return path


def labels(folder, toy, name, column):
    (data := folder / "celeba").mkdir()
    write_celeba(data, 200 if toy else 202_599)
    return command(folder, name, data, column=column, tolerance=1e-5)


def large_table(folder, toy):
    rng, rows = np.random.default_rng(0), 200 if toy else 2_000_000
    columns = {f"task{i}": (rng.random(rows) < 0.1 + i / 100).view(np.int8) for i in range(40)}
    table = write_table(folder / "table.csv", {"id": np.arange(rows), **columns})
    return command(folder, "transferability", table, column="conditional_entropy", tolerance=1e-5)


def distance(folder, toy):
    """SciPy checks four of its tasks against a sample of training tasks of its own, hence the tolerance."""
    rng, names = np.random.default_rng(0), [f"class{i}" for i in range(200)]
    attributes = (rng.random((200, 108)) < 0.2).view(np.int8)
    columns = {"class": names, "split": ["base", "val", "base", "novel"] * 50}
    table = write_table(
        folder / "classes.csv", columns | {f"has{i}": own for i, own in enumerate(attributes.T)}
    )

    def error(found):
        novel = [[*map(int, re.findall(r"\d+", classes))] for classes in found.classes[:4]]
        train = rng.permuted(np.tile(np.arange(0, 200, 2), (10_000, 1)), axis=1)[:, :5]
        return difference(found.distance[:4], scipy_loop(attributes.astype(float), novel, train))

    return Case(partial(table_of, folder / "cache", "distance", table), error, 1e-3)


def pilot(folder, toy, name, rows, tasks, classes):
    features, codes = generated(*((100, 8, 1, 2) if toy else (rows, 768, tasks, classes)))
    table = write_table(folder / "pilot.csv", {f"task{i}": own for i, own in enumerate(codes.T)})
    np.save(file := folder / "features.npy", features)
    return command(
        folder, name, table, "--model", file, "--max-rows", rows, column="accuracy", tolerance=0.01
    )


def predict(folder, toy):
    """The peer is a script that loads a model of the same size in transformers, and applies it."""
    from jaxtask.runs import TrainSettings, train

    photos = networks.write_photos(folder / "photos", 20, (640, 480))
    encoder = networks.image_encoder("dinov2", 28 if toy else 224, toy)
    with empty_cache(folder):
        train(photos, TrainSettings(backbone=encoder, freeze=True, keep_copies=True), folder / "run")

    @cache
    def peer():
        from experiments.benchmarks import pytorch

        pytorch.transformer("dinov2", encoder.backbone.tower, patch_size=14).save_pretrained(folder / "model")
        return partial(python, "-c", _WITH_TRANSFORMERS, folder / "model", photos)

    case = command(folder, "predict", folder / "run", photos, column="confidence", tolerance=0.02)

    def ours():
        shutil.rmtree(folder / "cache" / "features", ignore_errors=True)  # The photos are new each time.
        return case.ours()

    return case._replace(ours=ours, peers=[Peer("transformers", lambda: peer()())])


BENCHMARKS = [
    Benchmark("`hardness`, 202,599 x 40 in CelebA's files", labels, ("hardness", "hardness")),
    Benchmark("`transferability`, the same", labels, ("transferability", "conditional_entropy")),
    Benchmark("`transferability`, 2,000,000 x 40 in CSV", large_table),
    Benchmark("`distance`, 200 classes x 108 attributes", distance),
    Benchmark("`estimate`, 2,000 x 768, 40 tasks", pilot, ("estimate", 2000, 40, 2)),
    Benchmark("`estimate`, 50,000 x 768, 10 classes", pilot, ("estimate", 50_000, 1, 10)),
    Benchmark("`rank`, the same 50,000 rows", pilot, ("rank", 50_000, 1, 10)),
    Benchmark("`predict`, 20 new photos by DINOv2-small", predict),
]
