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
        list[str] | None,
        option(
            "A,B,...", "Score the task made of these classes. Repeat it for more. Default: sampled tasks."
        ),
    ] = None,
    train_classes: Annotated[
        str,
        option(
            "A,B,...",
            "The training classes. Default: the base split, or else those not in --classes, or "
            "else a random half.",
        ),
    ] = "",
    split: Annotated[str, option("NAME", "The split whose classes the tasks are sampled from.")] = "novel",
    way: Annotated[
        int | None, option("N", f"The number of classes in a sampled task. Default: {defaults.WAY}.")
    ] = None,
    tasks: Annotated[
        int, option("N", "The number of tasks to sample.", "--count", "--tasks")
    ] = defaults.TASKS,
    train_tasks: Annotated[
        int, option("N", "The number of training tasks to average each distance over.")
    ] = defaults.TRAIN_TASKS,
    method: Annotated[
        Literal["exact", "marginal"],
        typer.Option(
            "--tad",
            "--method",
            help="The form of the distance: exact matches two tasks' classes one to one, and marginal "
            "compares their mean attributes.",
        ),
    ] = "exact",
    continuous: Annotated[
        bool, switch("--continuous", "Use continuous attribute values, without the papers' thresholding.")
    ] = False,
    attributes: options.AttributeTable = None,
    class_column: options.ClassColumn = None,
    seed: options.Seed = 0,
    top: options.Top = defaults.TOP_TASKS,
    reading: Reading = GUESSING,
    format: options.OutputFormat = Format.TABLE,
    out: options.Out = None,
) -> None:
    """Find the few-shot tasks least like the training tasks.

    It measures the Task Attribute Distance (TAD), and shows which classes and attributes contribute most.
    DATA may also be a class table, or a table of examples with a class column.
    """
    from jaxtask.data.loading import DataSource
    from jaxtask.studies.distance import measure_distance

    result = measure_distance(
        DataSource(data, str(attributes) if attributes else None, class_column, reading),
        classes=[options.names(task) for task in classes or ()],
        train_classes=options.names(train_classes),
        split=split,
        way=way,
        count=tasks,
        train_tasks=train_tasks,
        tad=method,
        continuous=continuous,
        seed=seed,
    )
    show(result, format, out, top=top)
