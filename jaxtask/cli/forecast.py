"""``jaxtask forecast``."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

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
        list[str] | None, option("A,B,...", "Forecast the task of these classes; repeat it for more tasks.")
    ] = None,
    table: Annotated[
        Path | None,
        typer.Option("--table", metavar="TABLE", help="A class table of new classes; the novel classes."),
    ] = None,
    tasks: Annotated[
        int, option("N", f"Tasks to sample; {defaults.TASKS}.", "--count", "--tasks")
    ] = defaults.TASKS,
    way: Annotated[int | None, option("N", "Classes in a sampled task; as trained.")] = None,
    shot: Annotated[int | None, option("K", "Support images a class; as trained.")] = None,
    query: Annotated[
        int | None, option("N", f"Queries a class in an episode; {defaults.TEST_QUERY}, or what fits.")
    ] = None,
    validation_tasks: Annotated[
        int, option("N", f"Tasks to fit on, three episodes each; {defaults.VALIDATION_TASKS}.")
    ] = defaults.VALIDATION_TASKS,
    data: Annotated[
        str | None, typer.Option("--data", metavar="DATA", help="The run's own data, if it has moved.")
    ] = None,
    attributes: Annotated[
        Path | None,
        typer.Option("--attributes", metavar="TABLE", help="A class table of the run's own classes."),
    ] = None,
    allow_changed_images: options.AllowChanged = False,
    seed: options.Seed = 0,
    top: options.Top = defaults.TOP_TASKS,
    reading: Reading = GUESSING,
    format: options.OutputFormat = Format.TABLE,
    out: options.Out = None,
) -> None:
    """How well will a few-shot run do on unseen classes?

    It needs only their attributes, and opens none of their images.
    """
    require_table(reading, table or attributes, "--table or --attributes")

    from jaxtask.data import load, load_class_table
    from jaxtask.report.studies.forecast import forecast_report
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
    show(forecast_report(result, top=top), format, out)
