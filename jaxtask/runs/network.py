"""Training a run by gradient steps."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd

from jaxtask._core import defaults
from jaxtask._core.digests import digest
from jaxtask._core.errors import InputError
from jaxtask._core.sampling import some_of_each
from jaxtask.classify.duplicates import for_episodes
from jaxtask.data import Dataset, EpisodeSampler, Images
from jaxtask.data.episodes import smallest_class
from jaxtask.features import Encoder
from jaxtask.features.extraction import Encoded, extract
from jaxtask.features.network import NetworkEncoder
from jaxtask.features.text import SentenceEncoder
from jaxtask.methods import Batch, Variables
from jaxtask.metrics import probe
from jaxtask.runs.building import episodes_of, leak_notes, make_method, optimiser_of, shapes_of
from jaxtask.runs.data import task_labels, usable_rows
from jaxtask.runs.optimising import make_schedule
from jaxtask.runs.record import as_stored
from jaxtask.runs.run import Run, with_notes
from jaxtask.runs.text import contrastive, mean_head, text_training
from jaxtask.settings.training import fitting_query, tuning_steps
from jaxtask.training import AUGMENTATIONS, fit, shuffled_batches
from jaxtask.training.devices import plan, to_host
from jaxtask.training.folder import RunFolder
from jaxtask.training.together import Steps, at_once, stepwise


@at_once
def fit_network(run: Run, dataset: Dataset, images: Any, rows: np.ndarray, **loop: Any) -> Steps[Run]:
    """Trains a run on these rows of its data. ``loop`` has further arguments for ``fit``."""
    resumed = RunFolder(run.folder).has_checkpoint()
    run = _with_data_defaults(run, dataset, images)
    settings, base, text = run.settings, run.base, None
    if isinstance(base, SentenceEncoder) and not settings.freeze:
        text = text_training(base, dataset, rows, settings.batch, settings.seed)
    inputs = text.tokens if text else _features(dataset, images) if run.frozen else images.pixels
    run, examples = _examples(run, dataset, images, inputs)
    method = make_method(settings, len(run.classes), text.backbone) if text else run.model.method
    if text and settings.starts_from_probe:  # A method of the user's own keeps its loss.
        method = contrastive(text.backbone, len(run.classes))
    if method.episodic:
        query = settings.query or defaults.TRAINING_QUERY
        episodes = _episodes(run, dataset, images, "base", settings.episode_way, query)
        sample = episodes_of(settings, episodes, dataset)
    else:
        sample = text.sample if text else shuffled_batches(rows, batch=settings.batch, seed=settings.seed)
    epoch = len(rows) / sample(0).size
    steps = settings.steps or tuning_steps(len(rows), settings.batch)
    steps = math.ceil(settings.epochs * epoch) if settings.epochs else steps
    run = replace(run, settings=replace(settings, steps=steps, epochs=None))
    if run.frozen:
        images = Images(examples.images, None, images.readable)
    devices = plan(settings.batch, loop.get("devices")).local
    try:
        validate = _validation(run, dataset, images, devices) if settings.validate else None
    except InputError as reason:
        validate, note = None, f"The run keeps its last weights, since it cannot validate. {reason}"
        run = run if resumed else with_notes(run, note)
    if settings.code:
        seen = examples._replace(images=np.zeros((0, text.backbone.width))) if text else examples
        run = replace(run, shapes=shapes_of(seen, sample(0), settings.size))
        run = with_notes(run, *leak_notes(settings, method, run.shapes))
    initial = None
    if base and not settings.freeze and (text or not resumed):
        initial = text.initial if text else to_host(cast(NetworkEncoder, base).model.variables)
        if settings.starts_from_probe and not resumed:
            initial["params"]["head"] = _fitting_head(run, base, dataset, examples.labels, rows)
    fitted = yield from stepwise(fit)(
        method,
        examples,
        sample,
        optimiser=optimiser_of(settings),
        steps=steps,
        seed=settings.seed,
        initial=initial,
        size=settings.size,
        augmentation=AUGMENTATIONS[settings.augmentation or "none"],
        schedule=make_schedule(settings.schedule, steps, (settings.decay_epochs or math.inf) * epoch),
        recompute_statistics=settings.recompute_statistics,
        validate=validate,
        validate_every=settings.validate_every,
        folder=run.folder,
        **as_stored(run),
        **loop,
    )
    return replace(
        run, variables=fitted.variables, step=steps, best_step=fitted.best_step, log=pd.DataFrame(fitted.log)
    )


def _with_data_defaults(run: Run, dataset: Dataset, images: Images) -> Run:
    """Chooses the settings that were left as None and depend on the data."""
    settings = run.settings
    augmentation, query, parts = settings.augmentation, settings.query, settings.parts
    if augmentation is None:
        some = images.pixels[:: max(1, len(images.pixels) // 200)]
        augmentation = "shift-flip" if np.ptp(some, axis=-1).any() else "shift"
    if query is None and settings.few_shot:
        smallest = smallest_class(dataset, "base", images.readable)
        query = fitting_query(settings, defaults.TRAINING_QUERY, smallest - settings.shot)
        if query < defaults.TRAINING_QUERY and settings.recipe.episodic:
            note = f"Training episodes have {query} queries per class: one class has only {smallest} images."
            run = with_notes(run, note)
    parts = "parts" in settings.recipe.takes and (dataset.parts is not None if parts is None else parts)
    chosen = replace(settings, augmentation=augmentation, query=query, parts=parts, batch_size=settings.batch)
    return replace(run, settings=chosen)


def _examples(run: Run, dataset: Dataset, images: Any, inputs: np.ndarray) -> tuple[Run, Batch]:
    """What the method learns from, and the run with the names and digests of any parts and attributes."""
    settings, extra = run.settings, {}
    if settings.parts:
        if images.parts is None:
            raise InputError(f"{dataset.name} has no part locations. Train {settings.method} without parts.")
        extra["parts"] = images.parts
    if "attributes" in settings.recipe.takes:
        if dataset.attributes is None or not dataset.attributes.known[dataset.class_splits["base"]].any():
            raise InputError(
                f"{settings.method} needs the attributes of the base classes, and {dataset.name} has none. "
                "Give a class table (--attributes), or make one with jaxtask annotate."
            )
        names, values, _ = dataset.attributes.one_hot()
        run = replace(run, attribute_names=names)
        extra["attributes"] = values.astype(np.float32)[dataset.classes]
    labels = np.searchsorted(run.classes, task_labels(dataset, settings)[:, 0]).astype(np.int32)
    run = replace(run, digests=run.digests | {name: digest(x) for name, x in extra.items()})
    return run, Batch(inputs, labels, **extra)


def _features(dataset: Dataset, encoded: Encoded) -> np.ndarray:
    """The features of the base and validation classes, and zeros for the other rows."""
    used = np.concatenate([dataset.class_splits.get(name, ()) for name in ("base", "val")])
    some = encoded[rows := np.flatnonzero(np.isin(dataset.classes, used) & encoded.readable)]
    features = np.zeros((len(dataset.labels), some.shape[1]), np.float32)
    features[rows] = some
    return features


def _fitting_head(
    run: Run, base: Encoder, dataset: Dataset, labels: np.ndarray, rows: np.ndarray
) -> Variables:
    """A linear head that fits the pretrained features. A random one's gradients would undo them."""
    classes = len(run.classes)
    rows = some_of_each(rows, labels, max(defaults.MAX_ROWS // classes, 2), run.settings.seed)
    features = extract(base, dataset, rows)
    if dataset.texts:
        return mean_head(features, labels[rows])
    groups = dataset.groups_of(rows)
    if groups is None or len(set(groups)) == 1:  # A single group cannot be held out.
        groups = np.arange(len(rows))
    found = probe(features, labels[rows], num_classes=classes, groups=groups)
    return {"kernel": np.float32(found.weights), "bias": np.float32(found.bias)}


def _episodes(run: Run, dataset: Dataset, images: Images, split: str, way: int, query: int) -> EpisodeSampler:
    shot, seed = run.settings.shot, run.settings.seed
    return EpisodeSampler(
        dataset, split=split, way=way, shot=shot, query=query, seed=seed, readable=images.readable
    )


def _validation(run: Run, dataset: Dataset, images: Images, devices: Any) -> Callable[[Variables], float]:
    """The accuracy of given weights on the "val" split. Raises InputError if that split cannot give one."""
    settings, labels, untrained = run.settings, task_labels(dataset, run.settings), run.model
    given = run.data if isinstance(run.data, Dataset) else dataset
    _require_validation_split(given, dataset, settings.few_shot)
    rows = dataset.class_rows("val") if settings.few_shot else dataset.splits["val"]
    if not len(rows := usable_rows(rows, labels, images)):
        raise InputError("No 'val' row has a label and an image.")
    if settings.few_shot:
        if not settings.keep_copies:
            dataset = for_episodes(dataset, rows, run.frozen, settings.shot)[0]
        way = int(np.clip(len(np.unique(labels[rows])), 2, settings.way))
        spare = smallest_class(dataset, "val", images.readable) - settings.shot
        query = int(np.clip(spare, 1, defaults.TEST_QUERY))
        episodes = _episodes(run, dataset, images, "val", way, query).sample(0, settings.validation_episodes)

    def validate(variables: Variables) -> float:
        model, inputs = untrained._replace(variables=variables), images
        if dataset.texts and not settings.freeze:  # The tuned encoder packs any texts, as training cannot.
            model, inputs = (tuned := replace(run, variables=variables)).model, tuned.images(dataset)
        if settings.few_shot:
            called = model.classify_episodes(images, episodes, devices)
            return float((called == np.arange(way)[:, None]).mean((1, 2)).mean())
        called = run.classes[model.classify(inputs, rows, devices)]
        return float(np.mean(called == labels[rows, 0]))

    return validate


def _require_validation_split(given: Dataset, used: Dataset, few_shot: bool) -> None:
    before, after = (data.class_splits if few_shot else data.splits for data in (given, used))
    unit = "classes" if few_shot else "rows"
    if "val" in after:
        return
    if "val" not in before:
        raise InputError(
            f"{used.name} has no 'val' {unit}: --draw-val, a val/ folder or a 'split' column gives some."
        )
    if np.array_equal(before["val"], after["novel" if few_shot else "test"]):
        raise InputError(
            f"The 'val' {unit} of {used.name} are kept for testing. To validate on them, add labelled test "
            f"{unit}: a test/ folder, or 'test' in the 'split' column."
        )
    raise InputError(f"The 'val' {unit} of {used.name} have no label that occurs in training.")
