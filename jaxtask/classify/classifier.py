"""The classifier: the heads that are fitted to a pilot, with their trust checks. All commands fit it here."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.special import softmax

from jaxtask._core import defaults, sampling
from jaxtask._core.errors import InputError, listing
from jaxtask._core.notes import Note
from jaxtask.classify.acceptance import BY_TASK, Answers, answers_of
from jaxtask.classify.calibration import adapted_heads
from jaxtask.classify.monitor import Monitor
from jaxtask.classify.pilot import Pilot, support_pilot, usual_tasks
from jaxtask.classify.scoring import Tags, class_scores, on_rare_classes
from jaxtask.classify.trust import Trust, trust_of
from jaxtask.data import Dataset
from jaxtask.data.inputs import depth_of
from jaxtask.features import Encoder
from jaxtask.metrics import Head, fit_head
from jaxtask.metrics.heads import HeldOut, Rule, Scaling, logits_of
from jaxtask.metrics.heads.selection import fit_temperature
from jaxtask.settings.pilots import PredictSettings


@dataclass(frozen=True, eq=False)
class Classifier:
    """What gives features their labels.

    Attributes:
        classes: The names of each task's classes.
        logits: From features to each task's logits.
        notes: What a user of its predictions should know.
        heads: Each task's head, unless a network or a few-shot method gives the logits.
        trust: What it keeps of its labelled rows to check new ones by, if anything.
        text: If it learned from text, the columns that this came from.
        bits: The bit depth at which it reads 16-bit images; None if it learned from none.
        numbers: By task, the number to give in place of each class's name, if it learned from numbers.
        tags: For each column of tags that it learned from, the task of each tag.
        blank: The label that an empty cell stood for in its data, if any.
    """

    classes: Mapping[str, Sequence[str]]
    logits: Callable[[np.ndarray], Sequence[Any]]
    notes: Sequence[str] = ()
    heads: dict[str, Head] = field(default_factory=dict)
    trust: Trust | None = None
    text: tuple[str, ...] | None = None
    bits: int | None = None
    numbers: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    tags: Tags = field(default_factory=dict)
    blank: str | None = None

    @cached_property
    def monitor(self) -> Monitor:
        """What compares new rows with those of its ``trust``, and remembers the earlier calls."""
        return Monitor(cast(Trust, self.trust))

    @cached_property
    def held_out_classes(self) -> tuple[pd.DataFrame | None, list[str]]:
        """The ``scores`` of its held-out rows, if it has kept their labels, and any note on rare classes."""
        if self.trust is None or not self.trust.answers.complete:
            return None, []
        table = self.scores(self.trust.answers.labels, self.trust.answers.predictions)
        return table, on_rare_classes(table)

    def scores(self, labels: np.ndarray, predictions: np.ndarray) -> pd.DataFrame:
        """The precision and recall of each class, from the indices ``[rows, tasks]`` of classes."""
        tables = [
            pd.DataFrame({"task": task, "label": names, **class_scores(own, called, len(names))})
            for (task, names), own, called in zip(self.classes.items(), labels.T, predictions.T, strict=True)
        ]
        return pd.concat(tables, ignore_index=True)

    @classmethod
    def of_heads(cls, heads: dict[str, Head], trust: Trust | None) -> "Classifier":
        """A classifier made of fitted heads, with notes on each head's form and accuracy."""
        notes = []
        for task, head in heads.items():
            expected = f", and cross-validation expects {head.accuracy:.1%} accuracy"
            expected = "" if np.isnan(head.accuracy) else expected
            notes.append(f"The classifier for {task!r} is the {head.form} head{expected}.")
        if not np.isnan([head.accuracy for head in heads.values()]).all():
            rows = "held-out rows" + (" of the calibration sample" if trust and trust.calibrated else "")
            notes.append(f"Confidence is calibrated on {rows}, and assumes that new rows are like them.")
        classes = {task: head.names for task, head in heads.items()}
        return cls(classes, partial(logits_of, [*heads.values()]), [*notes, *weak_heads(heads)], heads, trust)


def fit_classifier(
    pilot: Pilot, head: str, *, with_trust: bool = True, with_logits: bool = False
) -> Classifier:
    """Fits a head of this form for each of the pilot's tasks. Only new rows need the ``trust``."""
    labels = np.stack([pilot.labels(task) for task in pilot.tasks], 1)
    for task, own in zip(pilot.tasks, labels.T, strict=True):
        if len(np.unique(own[own >= 0])) < 2:
            raise InputError(
                f"There is nothing to learn: {task!r} needs two different labels in {pilot.dataset.name}."
            )
    if head == defaults.HEAD and pilot.at_random.mean() < 0.5:  # Cross-validation misleads on picked rows.
        head = "kernel"
    groups = np.arange(len(labels)) if pilot.groups is None else pilot.groups
    features, heads = pilot.features, {}
    if pilot.calibrated and not pilot.at_random.all():
        fitted = adapted_heads(features, labels, groups, pilot.at_random, head)
    else:
        fitted = fit_head(
            features, labels, head=head, where=labels >= 0, groups=groups, with_logits=with_logits
        )
    for task, own in zip(pilot.tasks, fitted, strict=True):
        held_out = _on_random_rows(own.held_out, pilot.labels(task), pilot.at_random)
        heads[task] = replace(own, names=tuple(pilot.names(task)[[*own.names]]), held_out=held_out)
    if not with_trust:
        return Classifier.of_heads(heads, None)
    answers = held_out_answers(pilot, {task: own.held_out for task, own in heads.items()})
    return Classifier.of_heads(heads, trust_of(pilot.features, answers, pilot.at_random, pilot.calibrated))


def fit_support(encoder: Encoder, support: Dataset, settings: PredictSettings) -> Classifier:
    """The classifier that ``train`` would fit to the support."""
    tasks, chosen = (settings.tasks, []) if settings.tasks else usual_tasks(support)
    pilot = support_pilot(encoder, support, tasks, settings.keep_copies)
    return of_support(fit_classifier(pilot, settings.head), encoder, pilot, *chosen, *pilot.feature_notes())


def of_support(classifier: Classifier, encoder: Encoder, pilot: Pilot, *notes: str) -> Classifier:
    """The classifier with all notes on its support, and set to read new rows as that was read."""
    support = pilot.dataset
    return replace(
        classifier,
        notes=[*support.notes, *notes, *pilot.label_notes(), *classifier.notes],
        text=support.texts.columns if support.texts else None,
        bits=depth_of(support) if encoder.reads_inputs else None,
        tags=learned_tags(support.tags, classifier.classes),
    )


def learned_tags(tags: Tags, tasks: Collection[str]) -> dict[str, dict[str, str]]:
    """Those of a data set's tags that are among the tasks."""
    learned = {
        column: {tag: task for tag, task in own.items() if task in tasks} for column, own in tags.items()
    }
    return {column: own for column, own in learned.items() if own}


def held_out_answers(pilot: Pilot, held_out: Mapping[str, HeldOut]) -> Answers:
    """How sure and how right each task's held-out predictions were, from which acceptance is promised."""
    tasks = [
        (pilot.classes(task)[1], own.predictions, own.confidence * np.isfinite(own.accuracy), own.likelihood)
        for task, own in held_out.items()
    ]
    labels, predictions, confidence, likelihood = (np.stack(each, 1) for each in zip(*tasks, strict=True))
    return answers_of(labels, predictions, confidence, likelihood, pilot.groups, pilot.at_random)


def scored_rows(labels: np.ndarray, at_random: np.ndarray) -> np.ndarray:
    """Marks the labelled rows that are a random sample; or, if there are none, all that are labelled."""
    return own if (own := at_random & (labels >= 0)).any() else labels >= 0


def right_rows(held_out: HeldOut, labels: np.ndarray) -> np.ndarray:
    """Marks the rows whose held-out prediction is their label."""
    return (np.unique(labels[labels >= 0])[held_out.predictions] == labels) & (held_out.likelihood > 0)


def _on_random_rows(held_out: HeldOut, labels: np.ndarray, at_random: np.ndarray) -> HeldOut:
    """The held-out results, summarised over ``scored_rows`` only, since picked rows are harder than most."""
    if at_random.all() or np.isnan(held_out.accuracy):
        return held_out
    scored, least = scored_rows(labels, at_random), 1 / (held_out.rows * held_out.classes)
    return held_out._replace(
        accuracy=np.float32(right_rows(held_out, labels)[scored].mean()),
        log_loss=np.float32(-np.log(np.maximum(held_out.likelihood[scored], least)).mean()),
        majority=np.float32(np.bincount(labels[scored]).max() / scored.sum()),
    )


def fit_few_shot(pilot: Pilot, score: Callable[[list[np.ndarray], np.ndarray], np.ndarray]) -> Classifier:
    """A classifier of the pilot's one task by a few-shot method, calibrated as a head is.

    ``score`` takes each class's examples and some queries, and gives the queries' logits.
    """
    (task,), features = pilot.tasks, pilot.features
    known, codes = pilot.classes(task)
    if len(known) < 2:
        raise InputError(
            f"The support {pilot.dataset.name} has one class. Give a folder for each of two or more."
        )

    def logits(support: np.ndarray, query: np.ndarray) -> np.ndarray:
        return score([features[support & (codes == code)] for code in range(len(known))], query)

    folds = sampling.folds(np.where(np.bincount(codes)[codes] > 1, codes, -1), pilot.groups)
    scores, tested = np.zeros((len(codes), len(known)), np.float32), np.zeros(len(codes), bool)
    for held in (folds == fold for fold in range(folds.max() + 1)):
        if len(np.unique(codes[~held])) == len(known):
            scores[held], tested[held] = logits(~held, features[held]), True
    slope, trust = calibrate_scores(scores, codes, tested, pilot)
    accuracy, majority, notes = np.nan, 0.0, []
    if tested.any():
        accuracy, majority = np.mean((scores.argmax(1) == codes)[tested]), np.bincount(codes[tested]).max()
        majority /= tested.sum()
        notes.append(
            f"Cross-validation on the support rows gives an accuracy of {accuracy:.0%}. Confidence is "
            "calibrated on those rows, and assumes that new ones are like them."
        )
    return Classifier(
        {task: known.tolist()},
        lambda query: [slope * logits(codes >= 0, query)],
        [*notes, *weak_notes({task: (accuracy, majority)})],
        trust=trust,
    )


def calibrate_scores(
    scores: np.ndarray, codes: np.ndarray, tested: np.ndarray, pilot: Pilot, learned: np.ndarray | None = None
) -> tuple[float, Trust]:
    """The factor that makes logits of the ``tested`` rows' held-out ``scores``, and the trust in them.

    ``codes`` are the rows' classes, or -1. Unless some rows were ``learned`` once, all were cross-validated.
    """
    at_random = pilot.at_random if learned is None else tested
    one_hot, slope = codes[:, None] == np.arange(scores.shape[1])[None], 1.0
    if (fitted := tested & (codes >= 0)).any():
        truth = one_hot[fitted].T.astype(np.float32)
        slope = float(fit_temperature(scores[fitted].T[None], truth, truth >= 0, 0 * truth[:, 0]).slope[0])
    chances = tested[:, None] * softmax(slope * scores, axis=1)
    confidence, likelihood = chances.max(1, keepdims=True), (chances * one_hot).sum(1, keepdims=True)
    called = scores.argmax(1)[:, None]
    answers = answers_of(codes[:, None], called, confidence, likelihood, pilot.groups, at_random)
    return slope, trust_of(pilot.features, answers, at_random, pilot.calibrated, learned)


def weak_heads(heads: Mapping[str, Head]) -> list[Note]:
    """``weak_notes`` on fitted heads."""
    return weak_notes({task: (float(head.accuracy), head.held_out.majority) for task, head in heads.items()})


def weak_notes(accuracies: Mapping[str, tuple[float, float]]) -> list[Note]:
    """Warnings on untested or weak heads, from each task's accuracy and majority-class accuracy."""
    notes = []
    if untested := [task for task, (own, _) in accuracies.items() if np.isnan(own)]:
        notes.append(
            f"With one example per class of {listing(untested)}, or one group, nothing can be held out: the "
            "accuracy is unknown, and confidence only ranks the rows."
        )
    if weak := [task for task, (own, majority) in accuracies.items() if own <= majority + 1e-6]:
        notes.append(
            f"On {listing(weak)}, the head does no better than always giving the majority class. "
            "Try another model, or more labels."
        )
    return [Note(text, "warning") for text in notes]


def as_variables(classifier: Classifier) -> dict[str, Any]:
    """Its heads and trust as a tree of arrays. Landmarks that several heads share are stored once."""
    heads, trust = classifier.heads.values(), classifier.trust
    distinct = {id(head.rule.landmarks): head.rule.landmarks for head in heads}
    stored = {
        str(place): {
            "choice": head.choice,
            "scaling": head.scaling._asdict(),
            "rule": head.rule._asdict() | {"landmarks": np.int32([*distinct].index(id(head.rule.landmarks)))},
            "held_out": head.held_out._asdict(),
        }
        for place, head in enumerate(heads)
    }
    variables = {"heads": stored, "landmarks": {str(place): x for place, x in enumerate(distinct.values())}}
    return variables | ({"trust": trust_arrays(trust)} if trust else {})


def trust_arrays(trust: Trust) -> dict[str, Any]:
    """A ``Trust`` as a tree of arrays."""
    own = {"scaling": trust.scaling._asdict(), "points": trust.points, "novelties": trust.novelties}
    answers = {name: getattr(trust.answers, name) for name in (*BY_TASK, "groups")}
    return own | answers | {"calibrated": np.array(trust.calibrated)}


def trust_from(own: Any) -> Trust:
    """The reverse of ``trust_arrays``."""
    answers = Answers(**{name: own[name] for name in (*BY_TASK, "groups")})
    return Trust(Scaling(**own["scaling"]), own["points"], own["novelties"], answers, bool(own["calibrated"]))


def from_variables(variables: dict[str, Any], classes: Mapping[str, tuple[str, ...]]) -> Classifier:
    """The classifier that ``as_variables`` stored, given each task's class names."""
    heads = {}
    for place, (task, names) in enumerate(classes.items()):
        own = variables["heads"][str(place)]
        rule = Rule(**own["rule"] | {"landmarks": variables["landmarks"][str(own["rule"]["landmarks"])]})
        scaling, held_out = Scaling(**own["scaling"]), HeldOut(**own["held_out"])
        heads[task] = Head(own["choice"], scaling, rule, held_out, names=names)
    return Classifier.of_heads(heads, trust_from(own) if (own := variables.get("trust")) else None)
