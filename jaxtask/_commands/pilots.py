"""The commands that read data, and those that put an encoder to work on it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from jaxtask._core.errors import InputError, OptionError
from jaxtask._core.notes import reported
from jaxtask._core.reading import GUESSING, Reading
from jaxtask._keywords import (
    CALIBRATION,
    DETECTED,
    File,
    Loading,
    command,
    keywords_of,
    only,
    with_keywords,
)
from jaxtask.settings import pilots

if TYPE_CHECKING:
    from jaxtask.data import Dataset
    from jaxtask.data.loading import Data
    from jaxtask.studies import embedding, picking, prediction
    from jaxtask.studies.estimate import Estimate
    from jaxtask.studies.ranking import Ranking


@with_keywords
def load(
    data: Any, *, labelled: bool = True, tasks: Sequence[str] = (), loading: Loading = DETECTED
) -> "Dataset":
    """Read a data set. No image is opened, and its ``notes`` say what was left out or assumed.

    Args:
        labelled: Whether the data must have labels. If not, it may also be any images or texts.
        tasks: Columns that are tasks even if they look like a subject's id.
    """
    from jaxtask.data import load

    return load(data, **loading._asdict(), labelled=labelled, tasks=tasks)


@command(
    keywords_of(pilots.EstimateSettings, without="curve", task="tasks") | CALIBRATION, without="attributes"
)
def estimate(data: Any, labels: Any = None, *, loading: Loading = DETECTED, **options: Any) -> "Estimate":
    """Estimate the accuracy you can reach, from a few labels.

    It cross-validates a classifier (the head) on a frozen encoder's embeddings. This is the model that
    jaxtask train --freeze saves. It can also measure what fine-tuning the encoder adds.
    """
    from jaxtask.data.loading import DataSource
    from jaxtask.studies import estimate as study

    calibration = {name: options.pop(name) for name in CALIBRATION if name in options}
    settings = pilots.EstimateSettings(**options)
    source, features = loading.examples(data, labels, settings.model, settings.tasks)
    model = settings.model if features is None else features
    both, of_both = loading.calibrated(data, source, model, **calibration)
    result = study.estimate(both, replace(settings, model=of_both))
    if not calibration:
        return result
    given = result.settings if of_both is model else replace(result.settings, model=model)
    return result._replace(
        settings=given, source=source if isinstance(source, DataSource) else None, calibration=calibration
    )


@reported
class Rankings(list["Ranking"]):
    """A ranking for each of several tasks."""


@command(keywords_of(pilots.RankingSettings, without="task", rank_by="by"), without="attributes")
def rank(
    data: Any,
    labels: Any = None,
    *,
    model: Sequence[str] = (),
    models: Any = (),
    task: Sequence[str] = (),
    loading: Loading = DETECTED,
    **options: Any,
) -> "Ranking | Rankings":
    """Rank pretrained models by how well they suit your task.

    Args:
        model: A candidate: a Hugging Face name[@revision], a folder of weights, a run, an .npy or .npz file
            of embeddings, tfidf or untrained:BACKBONE.
        models: The candidates, as a list, or as a dict under names of your own.
        task: A label column to rank the models for. Default: the class column, or the folder names. In
            Python, several give a list of rankings.
    """
    from jaxtask.data.loading import as_dataset
    from jaxtask.features.opening import name_of
    from jaxtask.studies.labels import chosen_tasks
    from jaxtask.studies.ranking import rank_models

    settings = pilots.RankingSettings(**options)
    source, features = loading.examples(data, labels, task=task)
    others = [*as_list(features), *as_list(model)]
    if isinstance(models, Mapping):
        candidates: Any = {**{name_of(each): each for each in others}, **models}
    else:
        candidates = [*others, *as_list(models)]
    if not candidates:
        raise OptionError("There is no model to rank. Give --model for each one.")
    dataset = as_dataset(source)
    targets: list[str | None] = [*chosen_tasks(dataset, task)] if task else [None]
    rankings = Rankings(rank_models(dataset, candidates, replace(settings, task=each)) for each in targets)
    return rankings if len(rankings) > 1 else rankings[0]


def as_list(given: Any) -> list[Any]:
    """None, one value or several."""
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


@command(keywords_of(pilots.PickSettings, task="tasks"))
def pick(pool: Any, *, labelled: Any = None, reading: Reading = GUESSING, **options: Any) -> "picking.Picks":
    """Choose which rows to label next.

    It picks rows that represent the pool, favouring those that a classifier on your labels so far is unsure
    about. With --out it writes a sheet to fill in, which other commands can then read as their data.

    Args:
        pool: The rows to pick from: a folder of images or texts, a table whose labels may be blank, or a
            file of embeddings.
        labelled: The rows that are already labelled, such as an earlier sheet that you filled in.
    """
    from jaxtask.studies import picking

    return picking.pick(pool, pilots.PickSettings(**options), labelled=labelled, reading=reading)


@command(keywords_of(pilots.PredictSettings, task="tasks") | CALIBRATION, without="attributes")
def predict(
    run: Any,
    inputs: Any,
    *,
    support: "Data | None" = None,
    new_images: str | None = None,
    out: File | None = None,
    loading: Loading = DETECTED,
    **options: Any,
) -> "prediction.Prediction":
    """Predict the labels of new images or texts.

    It also marks rows that seem to belong to no known class, and warns if the new rows as a whole differ
    from the labelled ones. If the new rows have labels, it reports the accuracy on them.

    Args:
        run: A folder written by jaxtask train. With ``support``, it may be a pretrained model instead. In
            Python, also a ``Run``.
        inputs: What to label: image or .txt files, folders of them, or a table of paths or texts. In
            Python, also a list of texts, or PIL images or arrays, alone or in a list.
        support: Labelled examples to fit a classifier to first: a table, or one folder per class.
        new_images: Like ``images``, but only for the table of new rows. ``images`` then applies only to
            ``support``.
    """
    from jaxtask.data.loading import as_dataset
    from jaxtask.studies import prediction

    if loading.class_column and support is None:
        raise InputError("--class-column names the classes of --support. Give that too.")
    calibration = {name: options.pop(name) for name in CALIBRATION if name in options}
    if support is None and calibration:
        raise InputError(
            "--calibration adds to --support. For a saved run, give it to jaxtask train instead."
        )
    source = None if support is None else loading.source(support, options.get("tasks"))
    examples, model = loading.calibrated(support, source, run, **calibration)
    examples = None if examples is None else as_dataset(examples)
    of_inputs = replace(loading.reading, columns=(), tags=(), images=new_images or loading.reading.images)
    if examples and examples.texts and examples.texts.columns:  # New rows may have their text elsewhere.
        of_inputs = replace(of_inputs, text=())
    result = prediction.predict(model, inputs, support=examples, reading=of_inputs, **options)
    return prediction.with_next_step(result, run, source, out)


ENCODING = "model image_size precision skip_unreadable seed"


@command(only(keywords_of(pilots.EstimateSettings), ENCODING))
def embed(data: Any, *, out: File, reading: Reading = GUESSING, **options: Any) -> "embedding.Embedding":
    """Save a model's embeddings of your data to a file.

    The file has one embedding per row of the data. No labels are needed.

    Args:
        out: The .npy file to write.
    """
    from jaxtask.studies import embedding

    return embedding.embed(data, options.pop("model", None), out, reading=reading, **options)
