"""``jaxtask forecast``."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from jaxtask._core import defaults
from jaxtask._core.reading import GUESSING, Reading
from jaxtask.cli import options
from jaxtask.cli._reading import require_table, with_reading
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
    require_table(reading, table or attributes, "--table or --attributes")

    from jaxtask.data import load, load_class_table
    from jaxtask.runs import open_run
    from jaxtask.studies import forecast as study

    settings = study.ForecastSettings(
        named_tasks=[options.names(task) for task in classes or ()],
        tasks=tasks,
        way=way,
        shot=shot,
        query=query,
        validation_tasks=validation_tasks,
        seed=seed,
    )
    opened = open_run(run, data, attributes=attributes, allow_changed_images=allow_changed_images)
    if attributes is not None:
        described = load(opened.dataset, attributes=attributes, reading=reading)
        opened = replace(opened, data=replace(described, class_splits=opened.dataset.class_splits))
    result = study.forecast(
        opened, settings, table=None if table is None else load_class_table(table, reading=reading)
    )
    show(result, format, out, top=top)
