"""Class attributes for data that has none, by asking CLIP about each image (Hu et al. 2023)."""

import csv
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from jaxtask._core.cache import cached_rows, entry
from jaxtask._core.errors import InputError, listing
from jaxtask._core.notes import Note, as_notes, reported
from jaxtask._core.progress import track
from jaxtask._core.sampling import some_of_each
from jaxtask.data import Dataset, load
from jaxtask.data.dataset import NO_YES, require_images
from jaxtask.data.inputs import image_keys, read_image, with_present_images
from jaxtask.data.loading import Data, DataSource, as_dataset, as_source
from jaxtask.models import Clip, load_clip
from jaxtask.settings.few_shot import ATTRIBUTES, COLOURS, AnnotationSettings, Prompt

__all__ = ["ATTRIBUTES", "COLOURS", "Annotation", "AnnotationSettings", "Prompt", "annotate", "read_prompts"]

_BATCH = 64
_ACCURACY_COLUMNS = ["attribute", "level", "count", "accuracy", "majority_accuracy", "auc"]


@reported
class Annotation(NamedTuple):
    """The result of ``annotate``: attributes labelled by a model.

    Attributes:
        table: A class table: ``class``, ``split`` if the classes are split, and a probability per attribute.
        accuracy: How well the model did, for each attribute that has true labels by image or by class.
        prompts: The prompts used.
        notes: What was left out or assumed.
        name: The name of the data set.
    """

    table: pd.DataFrame
    accuracy: pd.DataFrame
    prompts: pd.DataFrame
    notes: tuple[Note, ...]
    name: str


def annotate(
    dataset: Data,
    settings: AnnotationSettings | None = None,
    *,
    attribute: Sequence[str] = (),
    prompts: str | os.PathLike[str] | None = None,
    colours: bool = False,
    truth: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Annotation:
    """Estimates each class's attributes with CLIP: the softmax of two prompts, averaged over its images.

    The images' embeddings are cached as they are made: a killed call resumes, and new prompts are quick.

    Args:
        dataset: Images with their classes.
        settings: What to ask, and of which model. ``options`` replace its fields.
        attribute: Words to ask about, in place of the settings' attributes.
        prompts: A file for ``read_prompts``, likewise.
        colours: Also ask about ``COLOURS``.
        truth: A class table of the true attributes, to score the answers against.
    """
    settings = replace(settings or AnnotationSettings(), **options)
    own = [*_listed(attribute), *(read_prompts(prompts) if prompts else ())]
    asked = _prompts([*(own or _listed(settings.attributes)), *(COLOURS if colours else ())])
    source = as_source(dataset)
    if truth is not None and isinstance(source, Dataset):
        source = load(source, attributes=truth)
    elif truth is not None and isinstance(source, DataSource):  # Its reading applies to the table too.
        source = source._replace(attributes=os.fspath(truth))
    dataset = with_present_images(as_dataset(source))
    if dataset.images is None and dataset.texts is None:
        raise InputError(
            f"{dataset.name} has no images to annotate. Give a folder of images, one subfolder per class."
        )
    if not len(rows := np.flatnonzero(dataset.classes >= 0)):
        raise InputError(f"No row of {dataset.name} has a class.")
    rows = some_of_each(rows, dataset.classes, settings.per_class or len(rows), settings.seed)
    images = require_images(dataset)
    images.fingerprint()  # Missing pictures are found out before a model is downloaded.
    clip = load_clip(settings.model)
    present, absent = np.split(clip.embed_texts([*asked.present, *asked.absent]), 2)
    found = _embed(clip, dataset.subset(rows), settings.skip_unreadable)
    readable = np.array([x is not None for x in found])
    if not readable.any():
        raise InputError(f"No image of {dataset.name} can be read, such as {images.name(rows[0])}.")
    embeddings = np.array([x for x in found if x is not None])
    logits = clip.scale * (embeddings @ (present - absent).T).astype(float)
    if not np.isfinite(logits).all():
        raise InputError(f"{settings.model} gives embeddings that are not finite. Use another copy of it.")

    by_image = pd.DataFrame(expit(logits), index=rows[readable], columns=list(asked.attribute))
    by_class = by_image.groupby(dataset.classes[by_image.index]).mean()
    notes = [
        *dataset.notes,
        f"These attributes are model-labelled, by {settings.model} from {len(by_image):,} images.",
    ]
    if not readable.all():
        first = images.name(rows[readable.argmin()])
        notes.append(f"Left out {(~readable).sum():,} unreadable images, such as {first}.")
    if empty := [name for index, name in enumerate(dataset.class_names) if index not in by_class.index]:
        notes.append(f"Left out the classes with no image: {listing(empty)}.")
    table, accuracy = _class_table(dataset, by_class), _accuracy(dataset, by_image, by_class)
    return Annotation(table, accuracy, asked, as_notes(notes), dataset.name)


def read_prompts(path: str | os.PathLike[str]) -> tuple[Prompt, ...]:
    """Reads prompts from a UTF-8 CSV file with the columns ``attribute``, ``present`` and ``absent``."""
    remedy = f"Save it as CSV in UTF-8 with the columns {', '.join(Prompt._fields)}."
    try:
        with Path(path).open(encoding="utf-8-sig", newline="") as file:
            lines = [[cell.strip() for cell in line] for line in csv.reader(file, skipinitialspace=True)]
    except (UnicodeError, csv.Error) as error:
        raise InputError(f"{path} cannot be read ({error}). {remedy}") from error
    if len(lines) < 2 or tuple(map(str.lower, lines[0])) != Prompt._fields:
        raise InputError(f"{path} does not hold prompts. {remedy}")
    for number, line in enumerate(lines, 1):
        if any(line) and (len(line) != 3 or not all(line)):
            raise InputError(f"{path}, row {number}: give three cells, and quote a prompt that has a comma.")
    return tuple(Prompt(*line) for line in lines[1:] if any(line))


def _listed(attributes: Sequence[str | Prompt]) -> Sequence[str | Prompt]:
    return [attributes] if isinstance(attributes, str | Prompt) else attributes


def _completed(name: str) -> Prompt:
    words = name.replace("_", " ")
    return Prompt(name, f"a photo of something that is {words}", f"a photo of something that is not {words}")


def _prompts(attributes: Sequence[str | Prompt]) -> pd.DataFrame:
    """A row for each different attribute, with the fields of ``Prompt``."""
    prompts = dict.fromkeys(_completed(one) if isinstance(one, str) else Prompt(*one) for one in attributes)
    if not prompts:
        raise InputError("There is no attribute to ask about. Name at least one.")
    taken = {"", "class", "split"}
    for name, present, absent in prompts:
        if _folded(name) in taken:
            raise InputError(f"An attribute cannot be named {name!r}: each column needs a name of its own.")
        if _folded(present) == _folded(absent):
            raise InputError(f"The two prompts of {name!r} are the same. Make one describe its absence.")
        taken.add(_folded(name))
    return pd.DataFrame(list(prompts))


def _folded(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())


def _embed(clip: Clip, chosen: Dataset, skip: bool) -> list[np.ndarray | None]:
    """Each row's embedding; None if its image is unreadable."""
    images, size = require_images(chosen), min(_BATCH, len(chosen.labels))

    def prepare(row: int) -> np.ndarray | None:
        image = read_image(images, row, None, skip)
        return None if image is None else clip.prepare(image)

    def embed(missing: list[int]) -> Iterator[tuple[list[int], np.ndarray]]:
        for start in track(starts := range(0, len(missing), size), "Embedding batches", len(starts)):
            rows = missing[start : start + size]
            ready = {row: x for row, x in zip(rows, pool.map(prepare, rows), strict=True) if x is not None}
            if ready:
                inputs = np.resize(list(ready.values()), (size, clip.image_size, clip.image_size, 3))
                yield list(ready), clip.embed_images(inputs)[: len(ready)]  # One shape compiles once.

    with ThreadPoolExecutor() as pool:
        return cached_rows(entry("clip", clip.fingerprint()), image_keys(images, chosen.rows()), embed)


def _class_table(dataset: Dataset, by_class: pd.DataFrame) -> pd.DataFrame:
    table = by_class.copy()
    if dataset.class_splits:
        split_of = {index: name for name, classes in dataset.class_splits.items() for index in classes}
        table.insert(0, "split", [split_of.get(index) for index in table.index])
    table.insert(0, "class", [dataset.class_names[index] for index in table.index])
    return table.reset_index(drop=True)


def _accuracy(dataset: Dataset, by_image: pd.DataFrame, by_class: pd.DataFrame) -> pd.DataFrame:
    """Scores each attribute against the yes/no task of its name, or else the class attribute of its name."""
    truths: dict[str, tuple[str, np.ndarray]] = {}
    for attributes in filter(None, (dataset.continuous_attributes, dataset.attributes)):
        names, values, _ = attributes.one_hot()
        truths |= {_folded(name): ("class", values[by_class.index, i]) for i, name in enumerate(names)}
    asked = set(map(_folded, by_image.columns))
    for column, task in enumerate(dataset.tasks):
        if dataset.label_names[column] == NO_YES and _folded(task) in asked:
            labels = dataset.labels[by_image.index, column]
            if (labels >= 0).any():
                truths[_folded(task)] = "image", np.where(labels < 0, np.nan, labels)

    rows = []
    for name in by_image.columns:
        level, values = truths.get(_folded(name), ("", np.empty(0)))
        known = ~np.isnan(values)
        if known.any():
            truth = values[known] >= 0.5
            predicted = (by_image if level == "image" else by_class)[name].to_numpy()[known]
            auc = roc_auc_score(truth, predicted) if 0 < truth.mean() < 1 else np.nan
            majority = max(truth.mean(), 1 - truth.mean())
            rows.append((name, level, len(truth), np.mean((predicted >= 0.5) == truth), majority, auc))
    return pd.DataFrame(rows, columns=_ACCURACY_COLUMNS)
