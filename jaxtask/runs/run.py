"""A trained run: its record, its data, its encoder and its classifier."""

import logging
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from scipy.special import softmax

from jaxtask._core import VERSION, defaults
from jaxtask._core.errors import InputError, MissingError, listing
from jaxtask._core.notes import Note, as_notes, reported
from jaxtask.classify.classifier import (
    Classifier,
    fit_few_shot,
    fit_support,
    from_variables,
    of_support,
    trust_from,
)
from jaxtask.classify.pilot import support_pilot, usual_tasks
from jaxtask.classify.prediction import Prediction, label
from jaxtask.data import Dataset, Episodes, Images
from jaxtask.data.inputs import at_depth, read_images
from jaxtask.data.loading import Data, DataSource, as_dataset
from jaxtask.data.splits import with_split
from jaxtask.features import Encoder, StoredEncoder, digest_of
from jaxtask.features.extraction import extract
from jaxtask.features.network import NetworkEncoder, cost_of, embed_images
from jaxtask.features.text import SentenceEncoder
from jaxtask.methods import Variables
from jaxtask.methods._apnet import log_odds
from jaxtask.methods._supervised import FITTED_HEAD, FrozenBackbone
from jaxtask.metrics import Head
from jaxtask.models import Framing
from jaxtask.runs.building import make_method
from jaxtask.runs.data import (
    class_digests,
    input_digests,
    label_digests,
    stored_framing,
    stored_images,
    with_splits,
)
from jaxtask.runs.learned import has_own_labels, set_learned_apart
from jaxtask.runs.record import Record, stored_rows
from jaxtask.runs.text import tuned_encoder
from jaxtask.settings.pilots import PredictSettings
from jaxtask.training import Model
from jaxtask.training.devices import Layout

OF_INPUTS = {"images", "files"}
_CALIBRATED = "Confidence is calibrated on the run's {!r} rows, and assumes that new rows are like them."
_UNCALIBRATED = "Confidence is the network's own probability, which training on few examples leaves too high."
_log = logging.getLogger(__name__)


@reported
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Run(Record, Encoder):
    """What ``train`` and ``open_run`` return. It is also an encoder, wherever a model is asked for.

    It has all that ``run.json`` records, such as its ``settings`` with the values that were chosen for those
    left as None, its ``class_names``, an APNet's ``attribute_names``, and the ``digests`` of its data.

    Attributes:
        folder: Where it is kept.
        data: The data, or where to find it; None if it was in memory and has not been given again.
        classes: The labels that it was trained on. Output ``i`` of a head stands for ``classes[i]``.
        notes: What training left out or assumed.
        variables: The weights that did best on validation; without validation, the last.
        step: The number of steps trained so far.
        best_step: The step of ``variables``.
        log: The lines of ``metrics.csv``.
        base: The pretrained encoder that it is based on, or the features that stand in for one.
        encoder: The function or other encoder in memory that gave its features, if it has been given.
        held_out: If it is fine-tuned, what calibrates its confidence and checks new rows.
    """

    folder: Path
    data: Dataset | DataSource | None
    classes: np.ndarray  # type: ignore[assignment]
    notes: tuple[Note, ...]
    variables: Variables = field(default_factory=dict)
    step: int = 0
    best_step: int = 0
    log: pd.DataFrame = field(default_factory=pd.DataFrame)
    base: StoredEncoder | None = None
    encoder: Encoder | None = None
    held_out: dict[str, Any] | None = None

    @cached_property
    def dataset(self) -> Dataset:
        """Its data, with the splits that it used. Data whose labels or splits have changed is refused."""
        if dataset := stored_rows(self, self.folder, self.data):
            return dataset
        if self.data is None:
            raise InputError(
                f"{self.folder} was trained on data in memory. Give that data when opening it (--data)."
            )
        try:
            given = at_depth(as_dataset(self.data, self.settings.task), self.bits)
        except FileNotFoundError as error:
            raise MissingError(
                f"The data of {self.folder} was not found. If it has moved, name it with --data, and its "
                f"class table with --attributes. {error}"
            ) from error
        return with_own_splits(self, self.folder, given)

    @property
    def frozen(self) -> Encoder | None:
        """The encoder whose features its ``model`` takes; None if that has a backbone of its own."""
        return self.encoder or (self.base if self.settings.freeze else self.tuned)

    @cached_property
    def tuned(self) -> SentenceEncoder | None:
        """The text encoder that it has fine-tuned, if any."""
        if isinstance(self.base, SentenceEncoder) and "params" in self.variables and not self.settings.freeze:
            return tuned_encoder(self.base, self.variables)
        return None

    @cached_property
    def model(self) -> Model:
        """The run's method with its weights."""
        if self.tasks and not self.settings.few_shot:
            return Model(FITTED_HEAD, {"head": next(iter(self.heads.values()))}, self.settings.size)
        backbone: Any = self.base.backbone if isinstance(self.base, NetworkEncoder) else None
        own = {"batch_stats": self.variables.get("batch_stats", {})} if self.tasks else self.variables
        if isinstance(self.base, SentenceEncoder) and not self.settings.freeze:
            backbone = FrozenBackbone()
            own = {kind: {name: x for name, x in own[kind].items() if name != "backbone"} for kind in own}
        method = make_method(self.settings, len(self.attribute_names or self.classes), backbone)
        variables = Layout((jax.local_devices()[0],), 1).replicate(own)
        return Model(method, variables, self.settings.size)

    @cached_property
    def classifier(self) -> Classifier:
        """What labels the features of its ``frozen`` encoder, or else its own, with its own classes."""
        as_given: dict[str, Any] = {"text": self.text, "bits": self.bits, "numbers": self.numbers}
        as_given |= {"tags": self.tags, "blank": self.reading.blank}
        if self.tasks:
            return replace(from_variables(self.variables, self.tasks), **as_given)
        if (model := self.model).method.episodic:
            raise InputError(
                f"{self.folder} has no classes of its own: {self.settings.method} learns them from examples. "
                "Give a folder with a few images of each class as --support."
            )
        kept, embed = self.held_out or {"slope": 1.0}, model.project if self.frozen else np.asarray
        note = _CALIBRATED.format(kept["split"]) if self.held_out else _UNCALIBRATED
        return Classifier(
            {str(self.settings.task or "label"): self.class_names or [*map(str, self.classes)]},
            lambda features: [kept["slope"] * model.head(embed(features))],
            [note],
            trust=replace(trust_from(kept["trust"]), rows=kept["rows"]) if self.held_out else None,
            **as_given,
        )

    @property
    def heads(self) -> dict[str, Head]:
        """By task, its results of ``jaxtask.fit_head``, if any. ``classes`` are those of the first."""
        return self.classifier.heads if self.tasks else {}

    @property
    def takes_images(self) -> bool:
        """False if it was trained on features, and has no encoder that gives more of them."""
        return self.frozen is None or self.frozen.reads_inputs

    @property
    def uses_parts(self) -> bool:
        """Whether its features depend on part locations."""
        return self.model.method.uses_parts

    @cached_property
    def identity(self) -> str | None:
        """The key of its cached features; None if its base has the cache, or its code may change."""
        if self.frozen or self.settings.code:
            return None
        return repr((self.settings, digest_of(self.variables), self.base_settings))

    @property
    def origin(self) -> str | None:
        if self.frozen and self.tasks and not self.settings.few_shot:  # It passes the features on unchanged.
            return self.frozen.origin
        return digest_of(self.variables)

    def encode(self, dataset: Dataset, rows: np.ndarray, errors: dict[int, str]) -> np.ndarray:
        """The features of these rows, as ``features`` gives them. This makes a run an ``Encoder``."""
        if self.frozen is None:
            framing = stored_framing(self.settings, self.base)
            return embed_images(self.model, framing, dataset, rows, errors).reshape(len(rows), -1)
        self._require_readable(dataset)
        return self.model.project(np.nan_to_num(extract(self.frozen, dataset, rows, errors)))

    def cache_keys(self, dataset: Dataset, rows: np.ndarray) -> list[str]:
        keys = super().cache_keys(dataset, rows)
        if dataset.parts is None or not self.uses_parts:
            return keys
        return [key + digest_of({"parts": own}) for key, own in zip(keys, dataset.parts[rows], strict=True)]

    def input_notes(self, dataset: Dataset, rows: np.ndarray) -> list[Note]:
        return self.frozen.input_notes(dataset, rows) if self.frozen else []

    def own_probabilities(self, dataset: Dataset, rows: np.ndarray, features: Any) -> np.ndarray | None:
        return None if self.model.method.episodic else softmax(self.model.head(features), axis=1)

    def cost(self, dataset: Dataset) -> tuple[float, float]:
        return self.base.cost(dataset) if self.base and self.frozen else cost_of(self.model, dataset)

    @cached_property
    def inductive(self) -> Self:
        """The run in the mode in which no row's label depends on the others. A head is in that already."""
        return self if self.tasks and not self.settings.few_shot else self.in_mode(transductive=False)

    def __getstate__(self) -> dict[str, Any]:
        """What holds functions is made again. Heads are kept, with their record of the calls so far."""
        remade = ("inductive", "model", "tuned", *([] if self.tasks else ["classifier"]))
        return {name: value for name, value in vars(self).items() if name not in remade}

    def in_mode(self, *, transductive: bool | None) -> Self:
        """The same weights, predicting transductively or not (MAML, RelationNet); None is as trained."""
        if transductive in (None, self.settings.transductive):
            return self
        return replace(self, settings=replace(self.settings, transductive=bool(transductive)))

    def images(self, dataset: Dataset | None = None) -> Images:
        """The images of a data set, at the size that it needs. By default its own, if they are unchanged.

        A frozen run gives what its ``model`` takes in their place: an object that gives features by row.
        """
        if dataset is None:
            return own_images(self, self.dataset)
        self._require_readable(dataset)
        return stored_images(dataset, self.settings, self.frozen or self.base)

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
        images: Any,
        *,
        support: Data | None = None,
        accuracy: float | None = None,
        false_alarms: float = defaults.FALSE_ALARMS,
        recall: Any = (),
        probabilities: bool = False,
    ) -> pd.DataFrame:
        """The table that ``jaxtask predict`` prints, with a row per image or text.

        Args:
            images: Files, folders of them, a table with a column of paths, a Dataset, PIL images or uint8
                arrays. A run on text takes a list of strings, and one on features takes features.
            support: A few labelled images of each class to choose from, in place of the run's own classes.
            accuracy: Mark as ``accepted`` the rows that are sure enough to reach this accuracy together.
            false_alarms: The share of rows like the labelled ones that may be marked ``unknown``.
            recall: Mark as ``flagged`` the rows to review to find a share of a class: ``{"fraud": 0.9}``.
            probabilities: Add a column ``p_CLASS`` for each class.
        """
        settings = PredictSettings(
            accuracy=accuracy, false_alarms=false_alarms, recall=recall or (), probabilities=probabilities
        )
        result = prediction_of(self, images, None if support is None else as_dataset(support), settings)
        for note in result.notes:
            _log.log(logging.INFO if note.kind == "info" else logging.WARNING, "%s", note)
        return result.rows

    def _require_readable(self, dataset: Dataset) -> None:
        """Refuses other data for a run on a file of features. Tasks made from class attributes may differ."""
        if self.takes_images:
            return
        own = self.dataset
        if own.name != dataset.name or not np.array_equal(own.labels[:, 0], dataset.labels[:, 0]):
            raise InputError(
                f"{self.folder} was trained on a file of features, which has none for the rows of "
                f"{dataset.name}. Train another run on that data and its features."
            )


def prediction_of(run: Run, images: Any, support: Dataset | None, settings: PredictSettings) -> Prediction:
    """``Run.predict`` with its notes. No image's label depends on the other images."""
    run = run.inductive
    encoder, trained, usual = run.frozen or run, run.settings, settings.head == defaults.HEAD
    if support:
        run._require_readable(support)
    if support is None:
        classifier = run.classifier
    elif trained.few_shot and not trained.fits_head and usual and not settings.tasks:
        model = run.model
        encoder = run.frozen or _AsCompared(model, stored_framing(trained, run.base))
        embed = model.project if run.frozen else np.asarray
        pilot = support_pilot(encoder, support, [str(support.class_task)], settings.keep_copies)
        fitted = fit_few_shot(pilot, lambda shown, new: model.task_logits([*map(embed, shown)], embed(new)))
        classifier = of_support(fitted, encoder, pilot, *pilot.duplicate_notes())
    else:
        head = trained.form if trained.fits_head and usual else settings.head
        support = _unlearned(run, support, settings)
        classifier = fit_support(encoder, support, replace(settings, head=head))
    result = label(encoder, classifier, images, settings)
    return result._replace(notes=(*(note for note in run.notes if note.kind == "unfinished"), *result.notes))


def _unlearned(run: Run, support: Dataset, settings: PredictSettings) -> Dataset:
    """A support without the rows that tuned the run, if a promise rests on it. Otherwise it has a warning."""
    tasks, promises = settings.tasks or usual_tasks(support)[0], settings.accuracy or settings.recall
    support, split = set_learned_apart([run], support, None if promises else "all", tasks)
    if split != "test":
        return support
    return replace(support, splits={"train": with_split(support, split).rows(split)})


@dataclass(frozen=True, eq=False)
class _AsCompared(Encoder):
    """An encoder of what a trained few-shot method compares: vectors, maps, or the pixels themselves."""

    model: Model
    framing: Framing

    def encode(self, dataset: Dataset, rows: np.ndarray, errors: dict[int, str]) -> np.ndarray:
        if self.model.method.adapts_backbone:
            return read_images(dataset, rows, self.framing, errors).pixels
        return embed_images(self.model, self.framing, dataset, rows, errors)


def require_few_shot(run: Run) -> None:
    """Refuses a supervised run."""
    if not run.settings.few_shot:
        raise InputError(
            f"{run.folder} is a supervised run, which cannot learn new classes. "
            "Train a few-shot method, such as --method protonet."
        )


def with_own_splits(record: Record, folder: Path, given: Dataset) -> Dataset:
    """The data with the splits that the run in ``folder`` drew. Other labels or splits are refused."""
    remedy = "Give the original data; to test on other classes, give them as the target."
    if record.begun_by != VERSION:
        remedy += " If it is the original, this release reads it differently: train again in another folder."
    try:
        dataset = with_splits(given, record.settings, record.copies, record.learned)
        now = label_digests(dataset, record.settings, record.digests)
    except InputError as error:
        raise InputError(f"{folder} was trained on other data. {error} {remedy}") from error
    if changed := [name for name in now if now[name] != record.digests[name]]:
        names = dataset.label_names[dataset.task_index((*record.settings.tasks, dataset.class_task or "")[0])]
        lost = [name for name in record.class_names if name not in names]
        detail = f" It now has no class {listing(lost, 3)}." if lost else ""
        raise InputError(
            f"The {' and '.join(changed)} of {dataset.name} are not those that {folder} was trained on."
            f"{detail} {remedy}"
        )
    return dataset


def own_images(run: Run, dataset: Dataset) -> Images:
    """The images of the run's own data, or of whole classes of it. Images that have changed are refused."""
    images, known = stored_images(dataset, run.settings, run.tuned or run.base), run.digests
    checked = OF_INPUTS & known.keys()
    if not checked or input_digests(dataset, run.settings, run.base, known).items() <= known.items():
        return images
    now = class_digests(dataset, run.settings, run.base, known) if run.class_digests else {}
    changed = [dataset.class_names[label] for label in now if now[label] != run.class_digests.get(label)]
    if changed or (not now and has_own_labels(run, dataset)):
        raise InputError(
            f"The {'texts' if dataset.texts else 'images'} of {listing(changed) or dataset.name} have "
            f"changed since {run.folder} was trained. Give the original ones (--data), train again, or "
            "test on these knowingly with --allow-changed-images."
        )
    return images


def with_notes(run: Run, *notes: str) -> Run:
    """The run with more notes."""
    return replace(run, notes=as_notes([*run.notes, *notes]))
