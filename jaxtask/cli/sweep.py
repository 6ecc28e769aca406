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
            help="An option of train or of a part, and its values, as in seed=0,1,2. Repeat it for more.",
        ),
    ],
    out: Annotated[Path, options.folder("DIR", "Keeps the runs and the report.")],
    training: _training.Given,
    split: Annotated[
        str | None, option("NAME", "What to test on; the test rows, or the novel classes.")
    ] = None,
    episodes: Annotated[int, option("N", f"Episodes to test on; {defaults.EPISODES}.")] = defaults.EPISODES,
    test_way: Annotated[int | None, option("N", "Their classes; as trained.")] = None,
    test_shot: Annotated[int | None, option("K", "Their support images a class; as trained.")] = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    reading: Reading = GUESSING,
    format: options.OutputFormat = Format.TABLE,
) -> None:
    """Which settings are best? Trains and tests, over seeds.

    The same command again resumes it, and may add values.
    """
    values: dict[str, list[str]] = {}
    for text in vary:
        name, _, listed = text.partition("=")
        if not options.names(listed):
            raise InputError(f"--vary takes a name and its values, as in seed=0,1,2, not {text!r}.")
        name = name.strip(" -").replace("-", "_")
        values.setdefault("backbone" if name == "model" else name, []).extend(options.names(listed))

    from jaxtask.report.studies.sweep import sweep_report
    from jaxtask.studies import sweep as study
    from jaxtask.studies.evaluation import EvaluationSettings

    settings = study.SweepSettings(
        lambda varied: _training.settings_of({**training, **varied}),
        values,
        EvaluationSettings(split, episodes, test_way, test_shot),
    )
    source = _training.data_source(data, training, reading)
    show(sweep_report(study.sweep(source, settings, out, workers=workers, scheduler=scheduler)), format, out)
