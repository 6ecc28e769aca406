"""``jaxtask embed``."""

from pathlib import Path
from typing import Annotated

from jaxtask._core.reading import GUESSING, Reading
from jaxtask.cli import options
from jaxtask.cli._reading import with_reading
from jaxtask.cli.options import Format, option
from jaxtask.cli.output import show


@with_reading
def embed(
    data: options.Data,
    out: Annotated[Path, option("FILE.npy", "The file to write.")],
    model: options.Model = None,
    image_size: options.WholeImage = None,
    precision: options.NetworkPrecision = options.Precision.FLOAT32,
    skip_unreadable: options.SkipUnreadable = False,
    seed: options.Seed = 0,
    reading: Reading = GUESSING,
    format: options.OutputFormat = Format.TABLE,
) -> None:
    """Save a model's embeddings of your data to a file.

    The file has one embedding per row of the data. No labels are needed.
    """
    from jaxtask.studies import embedding

    result = embedding.embed(
        data,
        model,
        out,
        image_size=image_size,
        precision=precision.value,
        skip_unreadable=skip_unreadable,
        seed=seed,
        reading=reading,
    )
    show(result, format)
