"""Tiny data sets of random labels, in the layouts that their publishers use.

Each writer makes the data set's folder under ``root`` and returns it. With ``images=True`` it also draws
small pictures whose colour depends on the class, so that a network can learn something from them.
"""

from pathlib import Path

import numpy as np
from PIL import Image
from scipy.io import savemat

IMAGE_SIZE = 16


def write_lines(path, lines, end="\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("".join(f"{line}{end}" for line in lines).encode())


def spaced(rows):
    return [" ".join(map(str, row)) for row in rows]


def write_images(folder, paths, classes):
    rng = np.random.default_rng(0)
    colours = rng.integers(30, 226, (max(classes) + 1, 3))
    for path, label in zip(paths, classes, strict=True):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        pixels = colours[label] + rng.integers(-30, 30, (IMAGE_SIZE, IMAGE_SIZE, 3))
        Image.fromarray(pixels.astype(np.uint8)).save(folder / path)


def class_matrix(rng, classes, attributes):
    """Each attribute is present in a random three fifths of the classes."""
    return np.stack([rng.permutation(classes) < 0.6 * classes for _ in range(attributes)], axis=1)


def write_cub(root, *, classes=20, per_class=6, attributes=6, parts=15, images=False):
    """With 20 classes: 10 base, 5 validation and 5 novel. Every other image is a training image."""
    rng = np.random.default_rng(0)
    folder = Path(root) / "CUB_200_2011"
    species = [f"{i + 1:03}.Bird_{i + 1}" for i in range(classes)]
    labels = np.repeat(np.arange(classes), per_class)
    paths = [f"{species[label]}/Bird_{row:04}.jpg" for row, label in enumerate(labels)]
    ids = range(1, len(paths) + 1)
    has = class_matrix(rng, classes, attributes)
    present = has[labels] ^ (rng.random((len(paths), attributes)) < 0.05)
    certainty = rng.choice([1, 2, 3, 4], present.shape, p=[0.1, 0.1, 0.3, 0.5])
    names = [f"has_part_{i // 2}::kind_{i % 2}" for i in range(attributes)]

    write_lines(Path(root) / "attributes.txt", spaced(enumerate(names, 1)))
    write_lines(folder / "classes.txt", spaced(enumerate(species, 1)))
    write_lines(folder / "images.txt", spaced(enumerate(paths, 1)))
    write_lines(folder / "image_class_labels.txt", spaced(enumerate(labels + 1, 1)))
    write_lines(folder / "train_test_split.txt", spaced((i, i % 2) for i in ids))
    percent = np.round(50 * has + rng.uniform(1, 49, has.shape), 4)
    write_lines(folder / "attributes/class_attribute_labels_continuous.txt", spaced(percent))
    answers = [
        (i + 1, a + 1, int(present[i, a] and certainty[i, a] > 1), certainty[i, a], 1.5)
        for i, a in np.ndindex(present.shape)
    ]
    write_lines(folder / "attributes/image_attribute_labels.txt", spaced(answers))
    places = [
        (i, part, *rng.integers(1, IMAGE_SIZE, 2).astype(float), 1)
        if (i + part) % 4
        else (i, part, 0.0, 0.0, 0)
        for i in ids
        for part in range(1, parts + 1)
    ]
    write_lines(folder / "parts/part_locs.txt", spaced(places))
    if images:
        write_images(folder / "images", paths, labels)
    return folder


def write_awa2(root, *, classes=10, per_class=6, attributes=6, images=False):
    """The last fifth of the classes are the test classes. As published, they are not sorted by name."""
    rng = np.random.default_rng(0)
    folder = Path(root) / "Animals_with_Attributes2"
    species = [f"animal+{classes - i:02}" for i in range(classes)]
    labels = np.repeat(np.arange(classes), per_class)
    files = [f"{species[label]}_{10001 + row % per_class}.jpg" for row, label in enumerate(labels)]
    has = class_matrix(rng, classes, attributes)
    percent = np.round(50 * has + rng.uniform(1, 49, has.shape), 2)
    percent[0, 0] = -1
    seen = classes - max(classes // 5, 1)

    write_lines(folder / "classes.txt", [f"{i:6}\t{name}" for i, name in enumerate(species, 1)])
    write_lines(folder / "predicates.txt", [f"{i + 1:6}\ttrait{i}" for i in range(attributes)])
    write_lines(folder / "predicate-matrix-binary.txt", spaced(has.astype(int)))
    write_lines(
        folder / "predicate-matrix-continuous.txt", ["".join(f"{v:7.2f}" for v in row) for row in percent]
    )
    write_lines(folder / "trainclasses.txt", species[:seen])
    write_lines(folder / "testclasses.txt", species[seen:])
    write_lines(folder / "Features/ResNet101/AwA2-filenames.txt", files)
    write_lines(folder / "Features/ResNet101/AwA2-labels.txt", labels + 1)
    if images:
        paths = [f"{species[label]}/{file}" for label, file in zip(labels, files, strict=True)]
        write_images(folder / "JPEGImages", paths, labels)
    return folder


def write_celeba(root, *, identities=10, per_identity=6, attributes=6, layout="flat", images=False):
    """The layout is "flat", "nested" (Anno/ and Eval/) or "kaggle". Attributes are names, or how many."""
    rng = np.random.default_rng(0)
    folder = Path(root) / "celeba"
    names = [f"Trait_{i}" for i in range(attributes)] if isinstance(attributes, int) else list(attributes)
    labels = np.tile(np.arange(identities), per_identity)
    files = [f"{row + 1:06}.jpg" for row in range(len(labels))]
    has = class_matrix(rng, identities, len(names))[labels] ^ (rng.random((len(files), len(names))) < 0.1)
    signs = np.where(has, 1, -1).tolist()
    partition = np.digitize(np.arange(len(files)) / len(files), [0.6, 0.8])

    if layout == "kaggle":
        rows = [",".join([file, *map(str, row)]) for file, row in zip(files, signs, strict=True)]
        write_lines(folder / "list_attr_celeba.csv", [",".join(["image_id", *names]), *rows])
        rows = [f"{file},{part}" for file, part in zip(files, partition, strict=True)]
        write_lines(folder / "list_eval_partition.csv", ["image_id,partition", *rows])
    else:
        anno, evaluation = (folder / "Anno", folder / "Eval") if layout == "nested" else (folder, folder)
        rows = [
            f"{file} {row[0]}" + "".join(f"{v:3}" for v in row[1:])
            for file, row in zip(files, signs, strict=True)
        ]
        write_lines(anno / "list_attr_celeba.txt", [len(files), " ".join(names) + " ", *rows])
        write_lines(anno / "identity_CelebA.txt", spaced(zip(files, labels + 1, strict=True)), "\r\n")
        write_lines(
            evaluation / "list_eval_partition.txt", spaced(zip(files, partition, strict=True)), "\r\n"
        )
    if images:
        inner = {"flat": "", "nested": "Img", "kaggle": "img_align_celeba"}[layout]
        write_images(folder / inner / "img_align_celeba", files, labels)
    return folder


def write_sun(root, *, classes=60, per_class=4, attributes=6, images=False):
    """With 60 classes: 35 base, 18 validation and 7 novel."""
    rng = np.random.default_rng(0)
    folder = Path(root) / "SUNAttributeDB"
    folder.mkdir(parents=True, exist_ok=True)
    labels = np.repeat(np.arange(classes), per_class)
    scenes = [f"scene_{i // 2:02}/{'outdoor' if i % 2 else 'indoor'}" for i in range(classes)]
    paths = [f"s/{scenes[label]}/sun_{row:04}.jpg" for row, label in enumerate(labels)]
    votes = rng.binomial(3, 0.1 + 0.7 * class_matrix(rng, classes, attributes)[labels]) / 3
    names = [f"open area {i}" for i in range(attributes)]
    savemat(folder / "images.mat", {"images": np.array(paths, object)[:, None]})
    savemat(folder / "attributes.mat", {"attributes": np.array(names, object)[:, None]})
    savemat(folder / "attributeLabels_continuous.mat", {"labels_cv": votes})
    if images:
        write_images(folder / "images", paths, labels)
    return folder


def write_mini_imagenet(root, *, classes=(6, 5, 5), per_class=6, images=False):
    """``classes`` counts the base, validation and novel classes."""
    folder = Path(root) / "miniImageNet"
    groups = np.split(np.arange(sum(classes)), np.cumsum(classes)[:-1])
    for split, group in zip(("train", "val", "test"), groups, strict=True):
        labels = np.repeat(group, per_class)
        files = [f"n{label:08}{row:08}.jpg" for row, label in enumerate(labels)]
        write_lines(folder / f"{split}.csv", ["filename,label", *(f"{file},{file[:9]}" for file in files)])
        if images:
            write_images(folder / "images", files, labels)
    return folder
