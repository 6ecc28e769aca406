"""Does an estimate withstand copies, and is clean data left alone?

DATA is as for estimate.py. "generated" adds copies to real photographs, and "clean" adds none.
"""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from common import command_line, show
from PIL import Image, ImageEnhance
from pilots import ENCODER, TEXT_ENCODER, classes, faces, texts_of

from jaxtask.data import ImageArrays, load
from jaxtask.runs import extract_features
from jaxtask.studies.estimate import EstimateSettings, estimate

PHOTOS, SIDE = 300, 98


def saved(image, rng):
    image.save(content := io.BytesIO(), "JPEG", quality=int(rng.integers(70, 95)))
    return Image.open(content)


def resized(image, rng):
    return image.resize([round(rng.uniform(0.7, 0.9) * image.width)] * 2, Image.LANCZOS)


def cropped(image, rng, most=0.1):
    lost = rng.uniform(0.02, most)
    corner = lost * rng.random(2)
    return image.crop(tuple(np.round(image.width * np.r_[corner, corner + 1 - lost])))


def burst(image, rng):
    moved = cropped(image.rotate(rng.uniform(-2, 2), Image.BICUBIC), rng, 0.06)
    return saved(ImageEnhance.Brightness(moved).enhance(rng.uniform(0.9, 1.1)), rng)


def accuracy(data, model, keep_copies=False, size=SIDE):
    return estimate(
        data, EstimateSettings(model, image_size=size, curve=False, keep_copies=keep_copies)
    ).tasks


def generated(root):
    """Each photograph gets one to five copies, of any of the four kinds."""
    rng, birds, people = np.random.default_rng(0), load(root / "cub-sample"), faces(root / "celeba")
    some = np.flatnonzero(np.isin(birds.classes, birds.class_splits["novel"][:20]))
    cases = {
        "CUB, 20 species": (birds, some, birds.classes),
        "CUB, 3 random labels": (birds, some, rng.integers(3, size=len(birds.classes))),
        "CelebA, Smiling": (people, people.rows(), people.labels[:, people.task_index("Smiling")]),
    }
    for name, (data, rows, labels) in cases.items():
        rows = rng.choice(rows, PHOTOS, replace=False)
        photos = [Image.open(data.images.name(row)).convert("RGB") for row in rows]
        of = np.arange(PHOTOS).repeat(rng.integers(1, 6, PHOTOS))
        copies = [rng.choice([saved, resized, cropped, burst])(photos[place], rng) for place in of]
        pixels = np.stack([image.resize((SIDE, SIDE), Image.BICUBIC) for image in photos + copies])
        codes = labels[rows][np.r_[:PHOTOS, of]]
        whole = replace(classes(name, codes, range(codes.max() + 1)), images=ImageArrays(pixels))
        found, features = accuracy(whole, ENCODER), extract_features(whole, ENCODER, image_size=SIDE).values
        yield {
            "data": name,
            "added": len(copies),
            "found": found.copies[0],
            "without_copies": accuracy(whole.subset(range(PHOTOS)), ENCODER).accuracy[0],
            "estimate": found.accuracy[0],
            "keep_copies": accuracy(whole, ENCODER, True).accuracy[0],
            "from_features_alone": accuracy(replace(whole, images=None), features).accuracy[0],
        }


def clean(root):
    """The usual sample of up to 5,000 rows."""
    banking = texts_of("Banking77", root)
    cases = {
        "CUB": (load(root / "cub-sample"), ENCODER, SIDE),
        "CelebA": (faces(root / "celeba"), ENCODER, SIDE),
        "Omniglot": (load(root / "omniglot"), ENCODER, 56),
        "Banking77": (banking, TEXT_ENCODER, None),
        "Banking77, features alone": (
            replace(banking, texts=None),
            extract_features(banking, TEXT_ENCODER).values,
            None,
        ),
    }
    for name, (data, model, size) in cases.items():
        tasks = [data.class_task] if name != "CelebA" else data.tasks[:40]
        settings = EstimateSettings(model, tasks, image_size=size, max_rows=5000, curve=False)
        apart, kept = (
            estimate(data, replace(settings, keep_copies=keep)).tasks.set_index("task")
            for keep in (False, True)
        )
        change = apart.accuracy - kept.accuracy
        yield {
            "data": name,
            "rows": apart.rows.max(),
            "copies": apart.copies.max(),
            "change": change.mean(),
            "largest": change.abs().max(),
        }


if __name__ == "__main__":
    parser = command_line(__doc__, "all the data")
    parser.add_argument("check", choices=["generated", "clean"])
    arguments = parser.parse_args()
    show(pd.DataFrame({"generated": generated, "clean": clean}[arguments.check](Path(arguments.data))))
