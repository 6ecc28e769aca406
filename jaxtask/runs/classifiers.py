"""What gives new rows their labels: heads that are kept or fitted to a support, or a few-shot method."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from jaxtask._core import defaults, sampling
from jaxtask._core.errors import InputError, listing
from jaxtask._core.framing import Framing
from jaxtask._core.notes import Note
from jaxtask.classify.classifier import accuracy_notes, learn, usual_tasks, weak_notes
from jaxtask.classify.duplicates import copy_notes, find_duplicates, held_together
from jaxtask.classify.trust import Trust, trust_of
from jaxtask.data import Dataset
from jaxtask.data.inputs import depth_of, read_images, with_text
from jaxtask.features import Encoder
from jaxtask.features.extraction import extract, text_notes
from jaxtask.features.network import embed_images
from jaxtask.features.precomputed import Precomputed, is_precomputed
from jaxtask.metrics import Head
from jaxtask.metrics.heads.selection import fit_temperature
from jaxtask.metrics.heads.head import Scaling, logits_of
from jaxtask.runs.data import example_rows
from jaxtask.training import Model

_ASSUMED = "Confidence is calibrated on those rows, and assumes that new ones are like them."


class Support(NamedTuple):
    """Labelled rows, the ``tasks`` to learn from them (None for the default), and how to fit the head."""

    dataset: Dataset
    tasks: Sequence[str] | None = None
    head: str = defaults.HEAD
    keep_copies: bool = False


class Classifier(NamedTuple):
    """Each task's ``classes``, a function from features to each task's ``logits``, and notes on them.

    ``scalings`` give the range of the training features. ``text`` names the text columns that it learned
    from, if any. ``trust`` lets it judge new rows. ``bits`` is the depth at which 16-bit images are read.
    """

    classes: dict[str, Sequence[str]]
    logits: Callable[[np.ndarray], Sequence[Any]]
    notes: Sequence[str] = ()
    scalings: Sequence[Scaling] = ()
    text: tuple[str, ...] | None = None
    trust: Trust | None = None
    bits: int | None = None


def of_heads(heads: dict[str, Head], trust: Trust | None) -> Classifier:
    """A classifier made of fitted heads, with notes on each head's form and accuracy."""
    notes: list[str] = []
    for task, head in heads.items():
        tested = (
            "" if np.isnan(head.accuracy) else f", and cross-validation expects {head.accuracy:.1%} accuracy"
        )
        notes.append(f"The classifier for {task!r} is the {head.form} head{tested}.")
    if not np.isnan([head.accuracy for head in heads.values()]).all():
        notes.append("Confidence is calibrated on held-out rows, and assumes that new rows are like them.")
    classes: dict[str, Sequence[str]] = {task: head.names for task, head in heads.items()}
    return Classifier(
        classes,
        lambda x: logits_of([*heads.values()], x),
        [*notes, *accuracy_notes(heads)],
        [head.scaling for head in heads.values()],
        trust=trust,
    )


def from_support(encoder: Encoder, given: Support) -> Classifier:
    """A classifier with the heads that ``train`` would fit to the support."""
    tasks, chosen = (given.tasks, []) if given.tasks else usual_tasks(given.dataset)
    support, rows, features, notes = read_support(encoder, given._replace(tasks=tasks))
    heads, trust, said = learn(support, rows, features, tasks, given.head)
    classifier, bits = of_heads(heads, trust), None if is_precomputed(encoder) else depth_of(support)
    return classifier._replace(
        notes=[*notes, *chosen, *said, *classifier.notes], text=text_columns(support), bits=bits
    )


def text_columns(dataset: Dataset) -> tuple[str, ...] | None:
    """The columns that the data set's texts came from; None if it has no texts."""
    return dataset.texts.columns if dataset.texts else None


class AsCompared(NamedTuple):
    """An encoder of what a trained few-shot method compares: vectors, maps, or the pixels themselves."""

    model: Model
    framing: Framing
    identity: None = None

    def encode(self, dataset: Dataset, rows: np.ndarray, errors: dict[int, str]) -> np.ndarray:
        if self.model.method.adapts_backbone:
            return read_images(dataset, rows, self.framing, errors).pixels
        return embed_images(self.model, self.framing, dataset, rows, errors)


def by_method(encoder: Encoder, model: Model, given: Support, frozen: bool) -> Classifier:
    """A classifier of the support's classes by a trained few-shot method, calibrated as a head is."""
    class_names, task = given.dataset.class_names, str(given.dataset.class_task)
    support, rows, features, notes = read_support(encoder, given._replace(tasks=[task]))
    notes += copy_notes(support, rows)
    known, codes = np.unique(support.classes[rows], return_inverse=True)
    if len(known) < 2:
        raise InputError(f"The support {support.name} has one class. Give a folder for each of two or more.")

    def logits(kept: np.ndarray, query: np.ndarray) -> np.ndarray:
        examples = [features[kept & (codes == code)] for code in range(len(known))]
        if frozen:
            examples, query = [model.project(own) for own in examples], model.project(query)
        return model.task_logits(examples, query)

    folds = sampling.folds(np.where(np.bincount(codes)[codes] > 1, codes, -1), support.groups_of(rows))
    scores, tested = np.zeros((len(rows), len(known)), np.float32), np.zeros(len(rows), bool)
    for held in (folds == fold for fold in range(folds.max() + 1)):
        if len(np.unique(codes[~held])) == len(known):
            scores[held], tested[held] = logits(~held, features[held]), True
    slope, accuracy = 1.0, np.nan
    if tested.any():
        truth = np.eye(len(known), dtype=np.float32)[codes[tested]].T
        slope = fit_temperature(scores[tested].T[None], truth, truth >= 0, 0 * truth[:, 0]).slope[0]
        accuracy = np.mean(scores[tested].argmax(1) == codes[tested])
        notes.append(f"Cross-validation on the support rows gives an accuracy of {accuracy:.0%}. {_ASSUMED}")
    notes += weak_notes(
        {task: (accuracy, np.bincount(codes[tested], minlength=1).max() / max(tested.sum(), 1))}
    )
    names = [class_names[label] for label in known]
    held_out = tested * softmax(slope * scores, axis=1).max(1), scores.argmax(1) == codes
    trust = trust_of(features, [held_out], support.groups_of(rows), support.sampled_at_random(rows))
    return Classifier(
        {task: names},
        lambda query: [slope * logits(codes >= 0, query)],
        notes,
        (),
        text_columns(support),
        trust,
        None if is_precomputed(encoder) else depth_of(support),
    )


def read_support(encoder: Encoder, given: Support) -> tuple[Dataset, np.ndarray, np.ndarray, list[str]]:
    """The support with duplicates grouped, its readable labelled rows, their features, and notes."""
    support, tasks = given.dataset, given.tasks or ()
    rows, notes = example_rows(support), list[str]()
    if len(rows) < len(support.labels):
        notes.append(f"The support is the 'train' rows of {support.name}.")
    columns = [support.task_index(task) for task in tasks]
    rows = rows[(support.labels[rows][:, columns] >= 0).any(1)]
    tried, errors = (rows, {}) if isinstance(encoder, Precomputed) else with_text(support, rows)
    features = extract(encoder, support, tried, errors)[~np.isin(tried, list(errors))]
    read = ~np.isin(rows, list(errors))
    notes += [Note(f"In the support: {note}", note.kind) for note in text_notes(encoder, support, tried)]
    if errors:
        notes.append(Note(f"Left out {len(errors):,} support rows. {errors[min(errors)]}", "warning"))
    kind = "text" if support.texts else "image"
    for column in columns:
        labels = support.labels[rows, column]
        if len(lost := np.setdiff1d(labels[labels >= 0], labels[read])):
            names = listing(support.label_names[column][label] for label in lost)
            raise InputError(f"No support {kind} of {names} can be read. {errors[min(errors)]}")
    if not given.keep_copies:
        support = held_together(find_duplicates(support, rows[read], encoder, features), rows[read], tasks)
    return support, rows[read], features, [*support.notes, *notes]
