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
            help="A folder of images or texts, a table whose labels may be blank, or a file of features.",
            show_default=False,
        ),
    ],
    count: Annotated[int, option("N", "How many rows to pick.")],
    labelled: Annotated[
        str | None, option("DATA", "The rows that have labels, such as a filled sheet.")
    ] = None,
    model: options.Model = None,
    task: Annotated[
        list[str] | None, option("NAME", "A column of labels; repeat it for more. The classes.")
    ] = None,
    random_share: Annotated[
        float, option("SHARE", f"The share of random picks, to measure accuracy on; {defaults.RANDOM_SHARE}.")
    ] = defaults.RANDOM_SHARE,
    max_rows: Annotated[
        int, option("N", f"Pick from a sample of this many rows at most; {defaults.POOL_ROWS}.")
    ] = defaults.POOL_ROWS,
    image_size: options.WholeImage = None,
    precision: options.NetworkPrecision = options.Precision.FLOAT32,
    seed: options.Seed = 0,
    reading: Reading = GUESSING,
    format: options.OutputFormat = Format.TABLE,
    out: Annotated[
        Path | None, options.folder("DIR", "Write the sheet to fill in, and a page that shows the rows.")
    ] = None,
) -> None:
    """Which rows should I label next?

    It picks rows that cover the pool, above all where the labels so far leave doubt. The filled sheet
    is data for every command.
    """
    from jaxtask.data.unlabelled import load_labelled, load_pool
    from jaxtask.features.precomputed import is_precomputed
    from jaxtask.report.studies.picking import picking_report
    from jaxtask.runs.encoders import text_columns_of
    from jaxtask.studies import picking

    settings = picking.PickSettings(
        count=count,
        model=defaults.ENCODER if model is None else model,
        tasks=task or None,
        random_share=random_share,
        max_rows=max_rows,
        image_size=image_size,
        precision=precision.value,
        seed=seed,
    )
    known = None if labelled is None else load_labelled(labelled, reading)
    expected = known.texts.columns if known and known.texts else text_columns_of(model or "")
    rows = pool if is_precomputed(pool) else load_pool(pool, reading, expected, not is_precomputed(model))
    show(picking_report(picking.pick(rows, settings, labelled=known), saved=out is not None), format, out)
