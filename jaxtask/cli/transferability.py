"""``jaxtask transferability``."""

from typing import Annotated, Literal

import typer

from jaxtask._core import defaults
from jaxtask._core.reading import GUESSING, Reading
from jaxtask.cli import options
from jaxtask.cli._reading import with_reading
from jaxtask.cli.options import Format, option
from jaxtask.cli.output import show


@with_reading
def transferability(
    data: options.Data,
    source: Annotated[
        list[str] | None, option("TASK", "A task to transfer from. Repeat it for more. Default: all.")
    ] = None,
    target: Annotated[
        list[str] | None, option("TASK", "A task to transfer to. Repeat it for more. Default: all.")
    ] = None,
    rank_by: Annotated[
        Literal["explained", "entropy"],
        typer.Option(
            help="How to rank pairs: explained is the share of the target's entropy that the source removes "
            "on held-out rows, and entropy is Tran et al.'s conditional entropy H(Y|Z)."
        ),
    ] = "explained",
    split: options.Split = None,
    attributes: options.AttributeTable = None,
    class_column: options.ClassColumn = None,
    seed: options.Seed = 0,
    top: options.Top = defaults.TOP_LABELS,
    reading: Reading = GUESSING,
    format: options.OutputFormat = Format.TABLE,
    out: options.Out = None,
) -> None:
    """Predict which tasks transfer to which, from labels alone."""
    from jaxtask.data.loading import DataSource
    from jaxtask.studies.labels import measure_transferability

    dataset = DataSource(data, str(attributes) if attributes else None, class_column, reading)
    result = measure_transferability(
        dataset, sources=source or None, targets=target or None, split=split, rank_by=rank_by, seed=seed
    )
    show(result, format, out, top=top)
