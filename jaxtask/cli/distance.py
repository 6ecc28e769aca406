"""``jaxtask distance``."""

from typing import Annotated, Literal

import typer

from jaxtask._core import defaults
from jaxtask._core.reading import GUESSING, Reading
from jaxtask.cli import options
from jaxtask.cli._reading import with_reading
from jaxtask.cli.options import Format, option, switch
from jaxtask.cli.output import show


@with_reading
def distance(
    data: options.Data,
    classes: Annotated[
        list[str] | None, option("A,B,...", "Score the task of these classes; repeat it for more tasks.")
    ] = None,
    train_classes: Annotated[
        str, option("A,B,...", "The classes of training; by default the base split.")
    ] = "",
    split: Annotated[str, option("NAME", "The classes to sample tasks from; novel.")] = "novel",
    way: Annotated[int | None, option("N", f"Classes in a sampled task; {defaults.WAY}.")] = None,
    tasks: Annotated[
        int, option("N", f"Tasks to sample; {defaults.TASKS}.", "--count", "--tasks")
    ] = defaults.TASKS,
    train_tasks: Annotated[
        int, option("N", f"Training tasks to average over; {defaults.TRAIN_TASKS}.")
    ] = defaults.TRAIN_TASKS,
    method: Annotated[
        Literal["exact", "marginal"],
        typer.Option("--tad", "--method", help="Match the classes, or compare their mean attributes."),
    ] = "exact",
    continuous: Annotated[
        bool, switch("--continuous", "Use attributes before the papers' threshold.")
    ] = False,
    attributes: options.AttributeTable = None,
    class_column: options.ClassColumn = None,
    seed: options.Seed = 0,
    top: options.Top = defaults.TOP_TASKS,
    reading: Reading = GUESSING,
    format: options.OutputFormat = Format.TABLE,
    out: options.Out = None,
) -> None:
    """Which few-shot tasks are far from training, and why?

    DATA may also be a class table, or a table of examples with a column of classes.
    """
    from jaxtask.report.studies.distance import distance_report
    from jaxtask.studies.distance import DistanceSettings, load_classes, measure_distance

    settings = DistanceSettings(
        named_tasks=[options.names(task) for task in classes or ()],
        train_classes=options.names(train_classes),
        split=split,
        way=way,
        tasks=tasks,
        train_tasks=train_tasks,
        method=method,
        continuous=continuous,
        seed=seed,
    )
    result = measure_distance(
        load_classes(data, attributes=attributes, class_column=class_column, reading=reading), settings
    )
    show(distance_report(result, top=top), format, out)
