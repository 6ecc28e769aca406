"""``jaxtask estimate``."""

from typing import Annotated

from jaxtask._core import defaults
from jaxtask._core.reading import GUESSING, Reading
from jaxtask.cli import options
from jaxtask.cli._reading import with_reading
from jaxtask.cli.options import Format, option
from jaxtask.cli.output import show


@with_reading
def estimate(
    data: options.Data,
    model: options.Model = None,
    head: options.Head = defaults.HEAD,
    task: Annotated[
        list[str] | None,
        option("NAME", "A label column to estimate. Repeat it for more. Default: all with enough labels."),
    ] = None,
    at: Annotated[int | None, option("N", "Also project the accuracy to N labelled rows.")] = None,
    shot: Annotated[
        int | None, option("K", "Estimate few-shot accuracy instead, with K examples per class.")
    ] = None,
    accuracy: Annotated[
        float | None,
        option(
            "A",
            "Also report the share of predictions that need no review to reach this accuracy, such as 0.95.",
        ),
    ] = None,
    image_size: options.WholeImage = None,
    precision: options.NetworkPrecision = options.Precision.FLOAT32,
    max_rows: Annotated[
        int | None,
        option(
            "N",
            f"Use a sample of at most N rows. Default: {defaults.MAX_ROWS}, or all for a file of embeddings.",
        ),
    ] = None,
    split: options.Split = None,
    class_column: options.ClassColumn = None,
    skip_unreadable: options.SkipUnreadable = False,
    keep_copies: options.KeepCopies = False,
    seed: options.Seed = 0,
    top: options.Top = defaults.TOP_LABELS,
    reading: Reading = GUESSING,
    format: options.OutputFormat = Format.TABLE,
    out: options.Out = None,
) -> None:
    """Estimate the accuracy you can reach, from a few labels.

    It cross-validates a classifier (the head) on a frozen encoder's embeddings. This is the model that
    jaxtask train --freeze saves. Full training usually does better.
    """
    from jaxtask.data.loading import DataSource
    from jaxtask.studies import estimate as study

    settings = study.EstimateSettings(
        model=model,
        tasks=task or None,
        split=split,
        image_size=image_size,
        precision=precision.value,
        max_rows=max_rows,
        at=at,
        shot=shot,
        skip_unreadable=skip_unreadable,
        seed=seed,
        head=head,
        accuracy=accuracy,
        keep_copies=keep_copies,
    )
    show(study.estimate(DataSource(data, None, class_column, reading), settings), format, out, top=top)
