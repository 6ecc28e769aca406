"""A trained run: its settings, its data and its best weights."""

import logging
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from jaxtask._core import defaults
from jaxtask._core.errors import InputError, MissingError, listing
from jaxtask._core.notes import Note
from jaxtask.data import Dataset, Episodes, Images
from jaxtask.data.inputs import at_depth
from jaxtask.data.loading import Data, DataSource, as_dataset
from jaxtask.data.unlabelled import Unlabelled
from jaxtask.features import Encoder
from jaxtask.features.extraction import extract
from jaxtask.features.network import NetworkEncoder, digest_of, embed_images
from jaxtask.features.precomputed import Precomputed
from jaxtask.methods import Variables
from jaxtask.methods._apnet import log_odds
from jaxtask.methods.frozen import FITTED_HEAD
from jaxtask.metrics import Head
from jaxtask.runs import classifiers
from jaxtask.runs.building import make_method
from jaxtask.runs.data import (
    Base,
    Copies,
    class_digests,
    input_digests,
    label_digests,
    stored_framing,
    stored_images,
    with_splits,
)
from jaxtask.runs.judging import Checks
from jaxtask.runs.predicting import Prediction, label
from jaxtask.runs.settings import TrainSettings
from jaxtask.runs.stored import as_trust
from jaxtask.training import Model

OF_INPUTS = {"images", "files"}
_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Run:
    """What ``train`` and ``open_run`` return. It is also an encoder, wherever a model is asked for.

    Attributes:
        folder: Where it is kept.
        settings: Its settings, with the values that were chosen for those left as None.
        data: The data, or where to find it; None if it was in memory and has not been given again.
        classes: The labels that it was trained on. Output ``i`` of a head stands for ``classes[i]``.
        class_names: Their names.
        attribute_names: The attributes that it predicts, if it is an APNet.
        variables: The weights that did best on validation; without validation, the last.
        step: The number of steps trained so far.
        best_step: The step of ``variables``.
        log: The lines of ``metrics.csv``.
        notes: What training left out or assumed.
        digests: Checksums of the labels, splits and images that it was trained on.
        class_digests: Checksums of each class's images, if it is a few-shot run.
        base: The pretrained encoder that it is based on, or the features that stand in for one.
        heads: By task, the results of ``jaxtask.fit_head``, if it took no gradient steps. ``classes``,
            ``class_names`` and ``logits`` are those of the first.
        encoder: The function or other encoder in memory that gave its features, if it has been given.
        text: If it reads text, the columns that this came from.
        copies: The sets of rows that were kept together when its splits were drawn.
        bits: The bit depth at which it reads 16-bit images; None if it was trained on none.
    """

    folder: Path
    settings: TrainSettings
    data: Dataset | DataSource | None
    classes: np.ndarray
    class_names: tuple[str, ...]
    attribute_names: tuple[str, ...]
    variables: Variables
    step: int
    best_step: int
    log: pd.DataFrame
    notes: tuple[Note, ...]
    digests: dict[str, str]
    class_digests: dict[int, str] = field(default_factory=dict)
    base: Base | None = None
    heads: dict[str, Head] = field(default_factory=dict)
    encoder: Encoder | None = None
    text: tuple[str, ...] | None = None
    copies: Copies = ()
    bits: int | None = None

    def __repr__(self) -> str:
        return f"<Run {str(self.folder)!r}: {self.settings.method}, {self.step:,} steps>"

    @cached_property
    def dataset(self) -> Dataset:
        """Its data, with the splits that it used. Data whose labels or splits have changed is refused."""
        if self.data is None:
            raise InputError(
                f"{self.folder} was trained on data in memory. Give that data when opening it (--data)."
            )
        try:
            given = at_depth(as_dataset(self.data), self.bits)
        except FileNotFoundError as error:
            raise MissingError(
                f"The data of {self.folder} was not found. If it has moved, name it with --data, and its "
                f"class table with --attributes. {error}"
            ) from error
        dataset = with_splits(given, self.settings, self.copies)
        now = label_digests(dataset, self.settings)
        if changed := [name for name in now if now[name] != self.digests[name]]:
            raise InputError(
                f"The {' and '.join(changed)} of {dataset.name} are not those that {self.folder} was "
                "trained on. Give the original data; to test on other classes, give them as the target."
            )
        return dataset

    @property
    def model(self) -> Model:
        """The run's method with its weights."""
        if self.heads and not self.settings.few_shot:
            return Model(FITTED_HEAD, {"head": next(iter(self.heads.values()))}, self.settings.image_size)
        backbone = self.base.backbone if isinstance(self.base, NetworkEncoder) else None
        method = make_method(self.settings, len(self.attribute_names or self.classes), backbone)
        return Model(method, {} if self.heads else self.variables, self.settings.image_size)

    @property
    def takes_images(self) -> bool:
        """False if it was trained on features, and has no encoder that gives more of them."""
        return not isinstance(self.encoder or self.base, Precomputed)

    @property
    def identity(self) -> str | None:
        """The key of its cached features; None if its base has the cache, or its code may change."""
        if self.settings.freeze or self.settings.code:
            return None
        return repr((self.settings, digest_of(self.variables), self.base and self.base.identity))

    @property
    def uses_parts(self) -> bool:
        """Whether its features depend on part locations."""
        return self.model.method.uses_parts

    def encode(self, dataset: Dataset, rows: np.ndarray, errors: dict[int, str]) -> np.ndarray:
        """The features of these rows, as ``features`` gives them. This makes a run an ``Encoder``."""
        if not (self.base and self.settings.freeze):
            framing = stored_framing(self.settings, self.base)
            return embed_images(self.model, framing, dataset, rows, errors).reshape(len(rows), -1)
        if not self.takes_images:
            _require_own_rows(self, dataset)
        return self.model.project(np.nan_to_num(extract(self.encoder or self.base, dataset, rows, errors)))

    def in_mode(self, *, transductive: bool | None) -> "Run":
        """The same weights, predicting transductively or not (MAML, RelationNet); None is as trained."""
        if transductive is None:
            return self
        return replace(self, settings=replace(self.settings, transductive=transductive))

    def images(self, dataset: Dataset | None = None) -> Images:
        """The images of a data set, at the size that it needs. By default its own, if they are unchanged.

        A frozen run gives what its ``model`` takes in their place: an object that gives features by row.
        """
        if dataset is None:
            return own_images(self, self.dataset)
        if not self.takes_images:
            _require_own_rows(self, dataset)
        return stored_images(dataset, self.settings, self.encoder or self.base)  # type: ignore[arg-type]

    def features(self, rows: np.ndarray | None = None, dataset: Dataset | None = None) -> np.ndarray:
        """``[rows, width]``: each image's embedding, by default of all. APNet's is attribute logits."""
        images = self.images(dataset)
        features = self.model.embed(images, np.arange(len(images.readable)) if rows is None else rows)
        return features.reshape(len(features), -1)

    def logits(self, rows: np.ndarray | None = None, dataset: Dataset | None = None) -> np.ndarray:
        """``[rows, classes]`` from the head of a supervised or Baseline++ run."""
        return self.model.head(self.features(rows, dataset))

    def predicted_attributes(
        self, rows: np.ndarray | None = None, dataset: Dataset | None = None
    ) -> np.ndarray:
        """``[rows, attributes]``: the probability that APNet gives each of ``attribute_names``."""
        if not self.model.method.embeds_attributes:
            raise InputError(f"{self.settings.method} predicts no attributes; apnet does.")
        return (1 + np.tanh(log_odds(self.features(rows, dataset), len(self.attribute_names)) / 2)) / 2

    def episode_logits(self, episodes: Episodes, dataset: Dataset | None = None) -> np.ndarray:
        """``[episodes, way, query, way]`` for episodes of any way, shot and query count."""
        require_few_shot(self)
        return self.model.episode_logits(self.images(dataset), episodes)

    def predict(
        self,
        images: Unlabelled,
        *,
        support: Data | None = None,
        accuracy: float | None = None,
        false_alarms: float = defaults.FALSE_ALARMS,
    ) -> pd.DataFrame:
        """The table that ``jaxtask predict`` prints, with a row per image or text.

        Args:
            images: Files, folders of them, a table with a column of paths, a Dataset or uint8 pixels. A run
                on text takes a list of strings in place of pixels, and one on features takes features.
            support: A few labelled images of each class to choose from, in place of the run's own classes.
            accuracy: Mark as ``accepted`` the rows that are sure enough to reach this accuracy together.
            false_alarms: The share of rows like the labelled ones that may be marked ``unknown``.
        """
        taught = None if support is None else classifiers.Support(as_dataset(support))
        result = prediction_of(self, images, taught, Checks(accuracy, false_alarms))
        for note in result.notes:
            _log.log(logging.INFO if note.kind == "info" else logging.WARNING, "%s", note)
        return result.rows


def prediction_of(
    run: Run, images: Unlabelled, support: classifiers.Support | None, checks: Checks
) -> Prediction:
    """``Run.predict`` with its notes. No image's label depends on the other images."""
    run = run.in_mode(transductive=False)
    model, frozen = run.model, run.encoder or (run.base if run.settings.freeze else None)
    encoder: Encoder = frozen or run
    if support and isinstance(frozen, Precomputed):
        _require_own_rows(run, support.dataset)
    if support is None:
        classifier = _own_classifier(run)._replace(text=run.text, bits=run.bits)
    elif (
        run.settings.few_shot
        and not run.settings.solved
        and support.head == defaults.HEAD
        and not support.tasks
    ):
        encoder = frozen or classifiers.AsCompared(model, stored_framing(run.settings, run.base))
        classifier = classifiers.by_method(encoder, model, support, frozen is not None)
    else:
        own_form = run.settings.solved and support.head == defaults.HEAD
        classifier = classifiers.from_support(
            encoder, support._replace(head=run.settings.form) if own_form else support
        )
    unfinished = [note for note in run.notes if note.kind == "unfinished"]
    return label(encoder, classifier._replace(notes=[*unfinished, *classifier.notes]), images, checks)


def _own_classifier(run: Run) -> classifiers.Classifier:
    if run.heads:
        return classifiers.of_heads(run.heads, as_trust(run.variables))
    if (model := run.model).method.episodic:
        raise InputError(
            f"{run.folder} has no classes of its own: {run.settings.method} learns them from examples. "
            "Give a folder with a few images of each class as --support."
        )
    return classifiers.Classifier(
        {str(run.settings.task or "label"): run.class_names or [str(label) for label in run.classes]},
        lambda features: [model.head(model.project(features) if run.settings.freeze else features)],
        ["Confidence is the network's own probability, which training on few images leaves too high."],
    )


def _require_own_rows(run: Run, dataset: Dataset) -> None:
    """Refuses other data for a run on a file of features. Tasks made from class attributes may differ."""
    own = run.dataset
    if own.name != dataset.name or not np.array_equal(own.labels[:, 0], dataset.labels[:, 0]):
        raise InputError(
            f"{run.folder} was trained on a file of features, which has none for the rows of "
            f"{dataset.name}. Train another run on that data and its features."
        )


def require_few_shot(run: Run) -> None:
    """Refuses a supervised run."""
    if not run.settings.few_shot:
        raise InputError(
            f"{run.folder} is a supervised run, which cannot learn new classes. "
            "Train a few-shot method, such as --method protonet."
        )


def own_images(run: Run, dataset: Dataset) -> Images:
    """The images of the run's own data, or of whole classes of it. Images that have changed are refused."""
    images, known = stored_images(dataset, run.settings, run.base), run.digests
    if (
        not OF_INPUTS & known.keys()
        or input_digests(dataset, run.settings, run.base, known).items() <= known.items()
    ):
        return images
    now = class_digests(dataset, run.settings, run.base, known) if run.class_digests else {}
    changed = [dataset.class_names[label] for label in now if now[label] != run.class_digests.get(label)]
    whole = label_digests(dataset, run.settings)["labels"] == run.digests["labels"]
    if changed or (whole and not now):
        raise InputError(
            f"The {'texts' if dataset.texts else 'images'} of {listing(changed) or dataset.name} have "
            f"changed since {run.folder} was trained. "
            "Give the original ones (--data), or test on these knowingly with --allow-changed-images."
        )
    return images
