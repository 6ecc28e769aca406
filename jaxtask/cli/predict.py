"""``jaxtask predict``."""

from dataclasses import replace
from typing import Annotated

import typer

from jaxtask._core import defaults
from jaxtask._core.errors import InputError
from jaxtask._core.reading import GUESSING, Reading
from jaxtask.cli import options
from jaxtask.cli._reading import with_reading
from jaxtask.cli.options import Format, option
from jaxtask.cli.output import show


@with_reading
def predict(
    run: Annotated[
        str,
        typer.Argument(
            metavar="RUN",
            help="A folder written by jaxtask train. With --support, it may be a pretrained model instead.",
            show_default=False,
        ),
    ],
    images: Annotated[
        list[str],
        typer.Argument(
            metavar="NEW...",
            help="What to label: image or .txt files, folders of them, or a table of paths or texts.",
            show_default=False,
        ),
    ],
    support: Annotated[
        str | None,
        option("DATA", "Labelled examples to fit a classifier to first: a table, or one folder per class."),
    ] = None,
    class_column: options.ClassColumn = None,
    task: Annotated[
        list[str] | None,
        option(
            "NAME",
            "A label column of --support to learn. Repeat it for more. Default: the class column, "
            "or the folder names.",
        ),
    ] = None,
    head: options.Head = defaults.HEAD,
    accuracy: Annotated[
        float | None,
        option("A", "Mark the predictions that need no review to reach this accuracy, such as 0.95."),
    ] = None,
    false_alarms: Annotated[
        float, option("SHARE", "The share of ordinary rows that may be wrongly marked as an unknown class.")
    ] = defaults.FALSE_ALARMS,
    keep_copies: options.KeepCopies = False,
    new_images: Annotated[
        str | None,
        option(
            "PATTERN",
            "Like --images, but only for a table given as NEW. --images then applies only to --support.",
        ),
    ] = None,
    image_size: options.WholeImage = None,
    precision: options.NetworkPrecision = options.Precision.FLOAT32,
    reading: Reading = GUESSING,
    format: options.OutputFormat = Format.TABLE,
    out: options.Out = None,
) -> None:
    """Predict the labels of new images or texts.

    It also marks rows that seem to belong to no known class, and warns if the new rows as a whole differ
    from the labelled ones. If the new rows have labels, it reports the accuracy on them.
    """
    if class_column and not support:
        raise InputError("--class-column names the classes of --support. Give that too.")

    from jaxtask.data import load
    from jaxtask.data.loading import Typed
    from jaxtask.runs.opening import is_run
    from jaxtask.studies import prediction

    if other := next(filter(is_run, images), None):
        raise InputError(
            f"{other} is a run, and predict takes one. After it, give the images or texts to label."
        )
    examples = None if support is None else load(support, class_column=class_column, reading=reading)
    of_paths = replace(reading, columns=(), tags=(), images=new_images or reading.images)
    if examples and examples.texts and examples.texts.columns:  # New rows may have their text elsewhere.
        of_paths = replace(of_paths, text=())
    result = prediction.predict(
        run,
        [*map(Typed, images)],
        support=examples,
        image_size=image_size,
        precision=precision.value,
        reading=of_paths,
        tasks=task,
        head=head,
        accuracy=accuracy,
        false_alarms=false_alarms,
        keep_copies=keep_copies,
    )
    show(result, format, out)
