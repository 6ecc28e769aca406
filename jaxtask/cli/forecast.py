"""``jaxtask forecast``."""

from pathlib import Path
from typing import Annotated

from jaxtask._core import defaults
from jaxtask._core.reading import GUESSING, Reading
from jaxtask.cli import options
from jaxtask.cli._reading import with_reading
from jaxtask.cli.options import Format, option
from jaxtask.cli.output import show


@with_reading
def forecast(
    run: options.Run,
    classes: Annotated[
        list[str] | None,
        option(
            "A,B,...", "Forecast the task made of these classes. Repeat it for more. Default: sampled tasks."
        ),
    ] = None,
    table: Annotated[
        Path | None,
        option("TABLE", "A class table of the new classes. Default: the data's novel classes.", "--table"),
    ] = None,
    tasks: Annotated[
        int, option("N", "The number of tasks to sample.", "--count", "--tasks")
    ] = defaults.TASKS,
    way: options.Way = None,
    shot: options.Shot = None,
    query: options.Query = None,
    validation_tasks: Annotated[
        int, option("N", "The number of validation tasks to fit the forecast on, with three episodes each.")
    ] = defaults.VALIDATION_TASKS,
    data: options.RunData = None,
    attributes: Annotated[
        Path | None,
        option("TABLE", "A class table of attributes for the run's own classes.", "--attributes"),
    ] = None,
    allow_changed_images: options.AllowChanged = False,
    seed: options.Seed = 0,
    top: options.Top = defaults.TOP_TASKS,
    reading: Reading = GUESSING,
    format: options.OutputFormat = Format.TABLE,
    out: options.Out = None,
) -> None:
    """Forecast a few-shot run's accuracy on unseen classes.

    It needs only the new classes' attributes, and none of their images.
    """
    from jaxtask.studies import forecast as study

    result = study.forecast(
        run,
        classes=[options.names(task) for task in classes or ()],
        table=table,
        count=tasks,
        way=way,
        shot=shot,
        query=query,
        validation_tasks=validation_tasks,
        data=data,
        attributes=attributes,
        allow_changed_images=allow_changed_images,
        seed=seed,
        reading=reading,
    )
    show(result, format, out, top=top)
