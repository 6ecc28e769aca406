"""``jaxtask rank``."""

from typing import Annotated

import typer

from jaxtask.cli import _training, options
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
        str, option("SCORE", "Order by knn (the default), logme, h_score, transrate, leep or nce.")
    ] = "knn",
    image_size: Annotated[int, option("PX", "The side of the images; 224. A run keeps its own.")] = 224,
    max_rows: Annotated[int, option("N", "Score a sample of this many rows at most; 5000.")] = 5000,
    subsamples: Annotated[int, option("N", "Try the order on this many random halves; 20.")] = 20,
    skip_unreadable: _training.SkipUnreadable = False,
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
