"""``jaxtask sweep``."""

from pathlib import Path
from typing import Annotated

import typer

from jaxtask._core import defaults
from jaxtask._core.errors import InputError
from jaxtask._core.reading import GUESSING, Reading
from jaxtask.cli import _training, options
from jaxtask.cli._reading import with_reading
from jaxtask.cli.options import Format, option
from jaxtask.cli.output import show


@_training.with_options()
@with_reading
def sweep(
    data: options.Data,
    vary: Annotated[
        list[str],
        typer.Option(
            metavar="NAME=A,B",
            help="A training option (or a name that --option takes) and the values to try, as in seed=0,1,2. "
            "Repeat it for more.",
        ),
    ],
    out: Annotated[Path, options.folder("DIR", "The folder for the runs and the report.")],
    training: _training.Given,
    split: options.TestSplit = None,
    episodes: Annotated[int, option("N", "The number of test episodes.")] = defaults.EPISODES,
    test_way: options.Way = None,
    test_shot: options.Shot = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    reading: Reading = GUESSING,
    format: options.OutputFormat = Format.TABLE,
) -> None:
    """Compare training settings, over several seeds.

    It trains and tests a run for every combination of the values in --vary. Run the same command again to
    resume, or to add values.
    """
    values: dict[str, list[str]] = {}
    for text in vary:
        name, _, listed = text.partition("=")
        if not options.names(listed):
            raise InputError(f"--vary takes a name and its values, as in seed=0,1,2, not {text!r}.")
        name = name.strip(" -").replace("-", "_")
        values.setdefault("backbone" if name == "model" else name, []).extend(options.names(listed))

    from jaxtask.studies import sweep as study
    from jaxtask.studies.evaluation import EvaluationSettings

    settings = study.SweepSettings(
        lambda varied: _training.settings_of({**training, **varied}),
        values,
        EvaluationSettings(split, episodes, test_way, test_shot),
    )
    source = _training.data_source(data, training, reading)
    show(study.sweep(source, settings, out, workers=workers, scheduler=scheduler), format, out)
