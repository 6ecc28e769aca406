"""``jaxtask rank``."""

from dataclasses import replace
from typing import Annotated

import typer

from jaxtask._core import defaults
from jaxtask._core.reading import GUESSING, Reading
from jaxtask.cli import options
from jaxtask.cli._reading import with_reading
from jaxtask.cli.options import Format, option
from jaxtask.cli.output import show


@with_reading
def rank(
    data: options.Data,
    model: Annotated[
        list[str], typer.Option(metavar="NAME", help=f"A candidate: {options.MODELS} Repeat it for each one.")
    ],
    task: Annotated[
        list[str] | None,
        option(
            "NAME",
            "A label column to rank the models for. Repeat it for more. Default: the class column, "
            "or the folder names.",
        ),
    ] = None,
    split: options.Split = None,
    class_column: options.ClassColumn = None,
    by: Annotated[
        str,
        option(
            "SCORE",
            "The score to rank by: accuracy, knn, logme, h_score, transrate, leep or nce.",
            "--rank-by",
            "--by",
        ),
    ] = defaults.RANK_BY,
    head: options.Head = defaults.HEAD,
    image_size: options.WholeImage = None,
    precision: options.NetworkPrecision = options.Precision.FLOAT32,
    max_rows: Annotated[int, option("N", "Use a sample of at most N rows.")] = defaults.MAX_ROWS,
    subsamples: Annotated[
        int, option("N", "Check the ranking's stability on N random halves of the rows.")
    ] = defaults.SUBSAMPLES,
    skip_unreadable: options.SkipUnreadable = False,
    keep_copies: options.KeepCopies = False,
    seed: options.Seed = 0,
    reading: Reading = GUESSING,
    format: options.OutputFormat = Format.TABLE,
    out: options.Out = None,
) -> None:
    """Rank pretrained models by how well they suit your task."""
    from jaxtask.data import load
    from jaxtask.studies.labels import chosen_tasks
    from jaxtask.studies.ranking import RankingSettings, rank_models

    dataset = load(data, class_column=class_column, reading=reading)
    targets: list[str | None] = [*chosen_tasks(dataset, task)] if task else [None]
    settings = RankingSettings(
        split=split,
        by=by,
        max_rows=max_rows,
        image_size=image_size,
        precision=precision.value,
        subsamples=subsamples,
        skip_unreadable=skip_unreadable,
        seed=seed,
        head=head,
        keep_copies=keep_copies,
    )
    rankings = [rank_models(dataset, model, replace(settings, task=target)) for target in targets]
    show(rankings, format, out)
