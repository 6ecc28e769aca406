"""``jaxtask hardness``."""

from jaxtask._core import defaults
from jaxtask._core.reading import GUESSING, Reading
from jaxtask.cli import options
from jaxtask.cli._reading import with_reading
from jaxtask.cli.options import Format
from jaxtask.cli.output import show


@with_reading
def hardness(
    data: options.Data,
    split: options.Split = None,
    attributes: options.AttributeTable = None,
    class_column: options.ClassColumn = None,
    top: options.Top = defaults.TOP_LABELS,
    reading: Reading = GUESSING,
    format: options.OutputFormat = Format.TABLE,
    out: options.Out = None,
) -> None:
    """Measure how hard each task is, from its labels alone.

    Hardness is the entropy of a task's labels. It needs no images and no training.
    """
    from jaxtask.data.loading import DataSource
    from jaxtask.studies.labels import measure_hardness

    dataset = DataSource(data, str(attributes) if attributes else None, class_column, reading)
    show(measure_hardness(dataset, split=split), format, out, top=top)
