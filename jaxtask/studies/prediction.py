"""What are the labels of these images or texts?"""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxtask._core import defaults
from jaxtask._core.errors import InputError
from jaxtask._core.notes import Note
from jaxtask._core.reading import GUESSING, Reading
from jaxtask.classify.classifier import fit_support
from jaxtask.classify.pilot import example_rows
from jaxtask.classify.prediction import SAMPLE, Prediction, label
from jaxtask.data import Dataset
from jaxtask.data.loading import Data, DataSource, NewRows, as_dataset, load_new
from jaxtask.features.opening import Candidate, name_of
from jaxtask.features.precomputed import is_precomputed
from jaxtask.runs.opening import open_model
from jaxtask.runs.record import is_run, read_record, stored_rows
from jaxtask.runs.run import Run, prediction_of
from jaxtask.settings.pilots import PredictSettings
from jaxtask.settings.spelling import changed, data_arguments, free_folder, train_command
from jaxtask.training.folder import RunFolder

__all__ = ["PredictSettings", "Prediction", "predict"]

_OF_HEAD = "head", "split", "seed", "skip_unreadable", "keep_copies"


def predict(
    model: Candidate, images: Any, *, support: Data | None = None, reading: Reading = GUESSING, **options: Any
) -> Prediction:
    """Labels images or texts with a run's classes or those of ``support``. No training data is needed.

    Args:
        model: A run or its folder. With ``support``, also any model that ``extract_features`` takes. If that
            is the support's features, ``images`` must be features too.
        images: The images or texts to label, in any form that ``Run.predict`` takes.
        support: Labelled examples of the classes to predict, as for ``Run.predict``.
        reading: How to read ``images`` if it is a table.
        options: Any fields of ``PredictSettings``.
    """
    settings = PredictSettings(**options)
    if support is None and not (is_run(model) or isinstance(model, Run)):
        raise InputError(
            f"{name_of(model)} is not a run, so it has no classes of yours. Give a folder that jaxtask train "
            "wrote, or add --support with a few images of each class."
        )
    if support is None and (settings.tasks or settings.head != defaults.HEAD or settings.keep_copies):
        raise InputError(
            "--task, --head and --keep-copies say what to fit to --support. Without it, leave them out."
        )
    support = None if support is None else as_dataset(support, settings.tasks)
    learned = support.subset(example_rows(support)) if support and support.texts else support
    encoder = open_model(model, learned, image_size=settings.image_size, precision=settings.precision)
    run = encoder if isinstance(encoder, Run) else None
    if run and settings.image_size not in (None, run.settings.image_size):
        raise InputError(
            f"{run.folder} takes images at {run.settings.image_size} px. Leave out --image-size."
        )
    if run.takes_images if run else encoder.reads_inputs:
        text = (support.texts.columns if support.texts else None) if support else getattr(run, "text", None)
        images = load_new(images, reading, text)
        images = _with_repeats_noted(images, support) if support and reading.images else images
    if run:
        return prediction_of(run, images, support, settings)
    return label(encoder, fit_support(encoder, as_dataset(support or ""), settings), images, settings)


def with_next_step(result: Prediction, model: Any, support: Any, out: Any) -> Prediction:
    """Says how to use any ``sample``, whose sheet a report in the folder ``out`` will hold."""
    if result.sample is None:
        return result
    source, options, origin = support, {"model": name_of(model), "freeze": True}, list[str]()
    if support is None:
        folder = model.folder if isinstance(model, Run) else Path(model).expanduser()
        run = model if isinstance(model, Run) else read_record(RunFolder(folder))
        source, settings = run.source and DataSource(*run.source, run.reading), run.settings
        origin = [*kept.origin] if not source and (kept := stored_rows(run, folder, None)) else []
        options |= {"model": settings.backbone, "task": settings.tasks, **changed(settings, _OF_HEAD)}
        options |= {"image_size": None if settings.own_framing else settings.image_size}
    options["calibration"] = sheet = str(Path(out or "DIR", f"{SAMPLE}.csv"))
    options["calibration_features"] = "NEW.npy" if is_precomputed(options["model"]) else None
    data = data_arguments(source) if isinstance(source, DataSource) else origin or ["DATA"]
    step = f"run: {train_command(data, options | {'out': free_folder('run')})}"
    if str(options["model"]).startswith("<"):  # It was in memory.
        step = "call train again, with calibration=(inputs, labels) for those rows."
    text = "" if out else "Add --out DIR to get a sheet to fill in. In Python, it is the result's sample. "
    text += (
        f"Label the {len(result.sample):,} random rows in {sheet}, with a label such as 'other' for those of "
        f"no class. Then {step}"
    )
    return result._replace(notes=(*result.notes, Note(text)))


def _with_repeats_noted(new: NewRows, support: Dataset) -> NewRows:
    """New rows name files of the support if one pattern wrongly serves both."""
    if (images := new.dataset.images) is None or support.images is None:
        return new
    known = {os.path.normpath(support.images.name(row)) for row in support.rows()}
    if not (same := sum(os.path.normpath(images.name(row)) in known for row in range(len(images)))):
        return new
    text = (
        f"{same:,} of the new rows have an image of the support. If the new images are in other "
        "files, give their path pattern with --new-images."
    )
    return new._replace(dataset=replace(new.dataset, notes=(*new.dataset.notes, Note(text, "warning"))))
