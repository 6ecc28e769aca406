"""``jaxtask hardness``."""

from jaxtask._core import defaults
from jaxtask.cli import options
from jaxtask.cli.options import Format
from jaxtask.cli.output import show


def hardness(
    data: options.Data,
    split: options.Split = None,
    attributes: options.AttributeTable = None,
    class_column: options.ClassColumn = None,
    top: options.Top = defaults.TOP_LABELS,
    format: options.OutputFormat = Format.TABLE,
    out: options.Out = None,
) -> None:
    """Which tasks are hard? From labels alone."""
    from jaxtask.data import load
    from jaxtask.report.labels import hardness_report
    from jaxtask.studies.labels import measure_hardness

    dataset = load(data, attributes=attributes, class_column=class_column)
    show(hardness_report(measure_hardness(dataset, split=split), top=top), format, out)
