"""``jaxtask annotate``."""

from pathlib import Path
from typing import Annotated

import typer

from jaxtask._core import defaults
from jaxtask._core.reading import GUESSING, Reading
from jaxtask.cli import options
from jaxtask.cli._reading import with_reading
from jaxtask.cli.options import Format, option, switch
from jaxtask.cli.output import show


@with_reading
def annotate(
    data: options.Data,
    model: Annotated[
        str | None,
        option("NAME", f"The CLIP model, as a Hugging Face name or a folder. Default: {defaults.CLIP}."),
    ] = None,
    attribute: Annotated[
        list[str] | None,
        option("WORD", "An attribute to ask about. Repeat it for more. Default: Hu et al.'s 14 attributes."),
    ] = None,
    prompts: Annotated[
        Path | None,
        option("CSV", "A table of your own prompts, with the columns attribute, present and absent."),
    ] = None,
    colours: Annotated[bool, switch("--colours", "Also ask about Hu et al.'s 11 colours.")] = False,
    truth: Annotated[
        Path | None, option("TABLE", "A class table of the true attributes, to score CLIP's answers against.")
    ] = None,
    per_class: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Use at most N images per class. Default: all.")
    ] = None,
    skip_unreadable: options.SkipUnreadable = False,
    class_column: options.ClassColumn = None,
    seed: options.Seed = 0,
    top: options.Top = defaults.TOP_ATTRIBUTES,
    reading: Reading = GUESSING,
    format: options.OutputFormat = Format.TABLE,
    out: options.Out = None,
) -> None:
    """Label each class with attributes, using CLIP.

    The result is a class table, which jaxtask distance can read.
    """
    from jaxtask.data.loading import DataSource
    from jaxtask.studies import annotation

    result = annotation.annotate(
        DataSource(data, class_column=class_column, reading=reading),
        model=model or defaults.CLIP,
        attribute=attribute or (),
        prompts=prompts,
        colours=colours,
        truth=truth,
        per_class=per_class,
        skip_unreadable=skip_unreadable,
        seed=seed,
    )
    show(result, format, out, top=top)
