"""What are the labels of these images or texts?"""

import os
from collections.abc import Sequence

from jaxtask._core import defaults
from jaxtask._core.errors import InputError
from jaxtask._core.notes import Note
from jaxtask._core.reading import GUESSING, Reading
from jaxtask.data import Dataset
from jaxtask.data.loading import Data, as_dataset
from jaxtask.data.unlabelled import Listed, Unlabelled, list_inputs
from jaxtask.features.opening import Candidate, name_of
from jaxtask.features.precomputed import is_precomputed
from jaxtask.metrics.heads.head import forms_of
from jaxtask.runs.classifiers import Support, from_support, text_columns
from jaxtask.runs.data import example_rows
from jaxtask.runs.encoders import is_run, open_model
from jaxtask.runs.judging import Checks
from jaxtask.runs.predicting import Prediction, label
from jaxtask.runs.run import Run, prediction_of

__all__ = ["Prediction", "predict"]


def predict(
    model: Candidate,
    images: Unlabelled,
    *,
    support: Data | None = None,
    image_size: int | None = None,
    reading: Reading = GUESSING,
    tasks: Sequence[str] | None = None,
    head: str = defaults.HEAD,
    accuracy: float | None = None,
    false_alarms: float = defaults.FALSE_ALARMS,
    keep_copies: bool = False,
    precision: str = defaults.PRECISION,
) -> Prediction:
    """Labels images or texts with a run's classes or those of ``support``. No training data is needed.

    Args:
        model: A run or its folder. With ``support``, also any model that ``extract_features`` takes. If that
            is the support's features, ``images`` must be features too.
        images: The images or texts to label, in any form that ``Run.predict`` takes.
        support: Labelled examples of the classes to predict, as for ``Run.predict``.
        image_size: Stretch images to this side, in place of the encoder's published preprocessing.
        reading: How to read ``images`` if it is a table.
        tasks: The support's columns to learn; by default its classes.
        head: The form of the head that is fitted to the support, as for ``jaxtask.fit_head``.
        accuracy: Mark as ``accepted`` the rows that can go unchecked at this accuracy.
        false_alarms: The share of ordinary rows that may be wrongly marked ``unknown``.
        keep_copies: Treat the support's duplicates as independent. By default they are held out together.
        precision: "bfloat16" makes a network faster, as for ``extract_features``. A run keeps its own.
    """
    forms_of(head)
    checks = Checks(accuracy, false_alarms)
    if support is None and not (is_run(model) or isinstance(model, Run)):
        raise InputError(
            f"{name_of(model)} is not a run, so it has no classes of yours. Give a folder that jaxtask train "
            "wrote, or add --support with a few images of each class."
        )
    if support is None and (tasks or head != defaults.HEAD or keep_copies):
        raise InputError(
            "--task, --head and --keep-copies say what to fit to --support. Without it, leave them out."
        )
    if image_size is not None and image_size < 4:
        raise InputError(f"image_size must be at least 4, not {image_size}.")
    support, tasks = (
        None if support is None else as_dataset(support),
        [tasks] if isinstance(tasks, str) else tasks,
    )
    learned = support.subset(example_rows(support)) if support and support.texts else support
    encoder = open_model(model, learned, image_size=image_size, precision=precision)
    if not is_precomputed(encoder) and getattr(encoder, "takes_images", True):
        images = list_inputs(
            images, reading, text_columns(support) if support else getattr(encoder, "text", None)
        )
        if support and reading.images and (same := _shown_again(images, support)):
            note = (
                f"{same:,} of the new rows have an image of the support. If the new images are in other "
                "files, give their path pattern with --new-images."
            )
            images = images._replace(notes=[*images.notes, Note(note, "warning")])
    if not isinstance(encoder, Run):
        taught = Support(as_dataset(support or ""), tasks, head, keep_copies)
        return label(encoder, from_support(encoder, taught), images, checks)
    if image_size not in (None, encoder.settings.image_size):
        raise InputError(
            f"{encoder.folder} takes images at {encoder.settings.image_size} px. Leave out --image-size."
        )
    return prediction_of(
        encoder, images, Support(support, tasks, head, keep_copies) if support else None, checks
    )


def _shown_again(new: Listed, support: Dataset) -> int:
    """How many new rows name a file of the support, as they do if one pattern wrongly serves both."""
    if new.source is None or support.images is None:
        return 0
    known = {os.path.normpath(support.images.name(row)) for row in support.rows()}
    return sum(os.path.normpath(new.source.name(row)) in known for row in range(len(new.source)))
