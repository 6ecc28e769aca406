"""``jaxtask pick``."""

from pathlib import Path
from typing import Annotated

import typer

from jaxtask._core import defaults
from jaxtask._core.reading import GUESSING, Reading
from jaxtask.cli import options
from jaxtask.cli._reading import with_reading
from jaxtask.cli.options import Format, option
from jaxtask.cli.output import show


@with_reading
def pick(
    pool: Annotated[
        str,
        typer.Argument(
            metavar="POOL",
            help="The rows to pick from: a folder of images or texts, a table whose labels may be blank, or "
            "a file of embeddings.",
            show_default=False,
        ),
    ],
    count: Annotated[int, option("N", "The number of rows to pick.")],
    labelled: Annotated[
        str | None,
        option("DATA", "The rows that are already labelled, such as an earlier sheet that you filled in."),
    ] = None,
    model: options.Model = None,
    task: Annotated[
        list[str] | None,
        option(
            "NAME",
            "A label column to pick for. Repeat it for more. Default: the class column, or the folder names.",
        ),
    ] = None,
    random_share: Annotated[
        float,
        option("SHARE", "The share of rows to pick at random, so that accuracy can be measured fairly."),
    ] = defaults.RANDOM_SHARE,
    max_rows: Annotated[
        int, option("N", "Pick from a random sample of at most N rows.")
    ] = defaults.POOL_ROWS,
    image_size: options.WholeImage = None,
    precision: options.NetworkPrecision = options.Precision.FLOAT32,
    seed: options.Seed = 0,
    reading: Reading = GUESSING,
    format: options.OutputFormat = Format.TABLE,
    out: Annotated[
        Path | None,
        options.folder("DIR", "Write the sheet to fill in, and an HTML page of the rows, to this folder."),
    ] = None,
) -> None:
    """Choose which rows to label next.

    It picks rows that represent the pool, favouring those that a classifier on your labels so far is unsure
    about. Once you have filled in the sheet, other commands can read it as DATA.
    """
    from jaxtask.studies import picking

    settings = picking.PickSettings(
        count=count,
        model=model,
        tasks=task or None,
        random_share=random_share,
        max_rows=max_rows,
        image_size=image_size,
        precision=precision.value,
        seed=seed,
    )
    show(picking.pick(pool, settings, labelled=labelled, reading=reading), format, out)
