"""``jaxtask annotate``."""

from dataclasses import replace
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
        str | None, option("NAME", f"A CLIP's Hugging Face name or folder; {defaults.CLIP}.")
    ] = None,
    attribute: Annotated[
        list[str] | None, option("WORD", "Ask about this, not the paper's 14 attributes. Repeat for more.")
    ] = None,
    prompts: Annotated[
        Path | None, option("CSV", "Your own captions, in the columns attribute, present and absent.")
    ] = None,
    colours: Annotated[bool, switch("--colours", "Also ask about the paper's 11 colours.")] = False,
    truth: Annotated[
        Path | None, option("TABLE", "A class table of true attributes to score against.")
    ] = None,
    per_class: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Use at most this many images of each class.")
    ] = None,
    skip_unreadable: options.SkipUnreadable = False,
    class_column: options.ClassColumn = None,
    seed: options.Seed = 0,
    top: options.Top = defaults.TOP_ATTRIBUTES,
    reading: Reading = GUESSING,
    format: options.OutputFormat = Format.TABLE,
    out: options.Out = None,
) -> None:
    """Which attributes do the classes have? Asks CLIP.

    The answer is a class table, for distance.
    """
    from jaxtask.data import load
    from jaxtask.report.studies.annotation import annotation_report
    from jaxtask.studies import annotation

    own = (*(attribute or ()), *(annotation.read_prompts(prompts) if prompts else ()))
    asked = (*(own or annotation.ATTRIBUTES), *(annotation.COLOURS if colours else ()))
    settings = annotation.AnnotationSettings(
        attributes=asked, per_class=per_class, seed=seed, skip_unreadable=skip_unreadable
    )
    dataset = load(data, attributes=truth, class_column=class_column, reading=reading)
    result = annotation.annotate(dataset, settings if model is None else replace(settings, model=model))
    show(annotation_report(result, dataset.name, top), format, out)
