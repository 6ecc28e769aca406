"""``jaxtask rank``."""

from typing import Annotated

import typer

from jaxtask._core import defaults
from jaxtask.cli import options
from jaxtask.cli.options import Format, option
from jaxtask.cli.output import show


def rank(
    data: options.Data,
    model: Annotated[
        list[str],
        typer.Option(
            metavar="NAME",
            help="A Hugging Face name, a folder of weights, a run, an .npy or .npz file of features, or "
            "untrained:BACKBONE. Repeat it for each candidate.",
        ),
    ],
    task: Annotated[str | None, option("NAME", "The target. By default, the classes.")] = None,
    split: options.Split = None,
    class_column: options.ClassColumn = None,
    by: Annotated[
        str, option("SCORE", f"Order by knn, logme, h_score, transrate, leep or nce; {defaults.RANK_BY}.")
    ] = defaults.RANK_BY,
    image_size: Annotated[
        int, option("PX", f"The side of the images; {defaults.PRETRAINED_SIZE}. A run keeps its own.")
    ] = defaults.PRETRAINED_SIZE,
    max_rows: Annotated[
        int, option("N", f"Score a sample of this many rows at most; {defaults.MAX_ROWS}.")
    ] = defaults.MAX_ROWS,
    subsamples: Annotated[
        int, option("N", f"Try the order on this many random halves; {defaults.SUBSAMPLES}.")
    ] = defaults.SUBSAMPLES,
    skip_unreadable: options.SkipUnreadable = False,
    seed: options.Seed = 0,
    format: options.OutputFormat = Format.TABLE,
    out: options.Out = None,
) -> None:
    """Which pretrained model should I start from?"""
    from jaxtask.data import load
    from jaxtask.report.ranking import ranking_report
    from jaxtask.studies.ranking import RankingSettings, rank_models

    settings = RankingSettings(task, split, by, max_rows, image_size, subsamples, skip_unreadable, seed)
    show(ranking_report(rank_models(load(data, class_column=class_column), model, settings)), format, out)
