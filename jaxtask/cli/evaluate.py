"""``jaxtask evaluate``."""

from typing import Annotated

import typer

from jaxtask.cli import options
from jaxtask.cli.options import Format
from jaxtask.cli.output import show


def evaluate(
    run: options.Run,
    data: Annotated[
        str | None, typer.Option("--data", metavar="DATA", help="The run's own data, if it has moved.")
    ] = None,
    target: Annotated[
        str | None, typer.Option("--target", metavar="DATA", help="Test a few-shot run on another data set.")
    ] = None,
    split: Annotated[
        str | None, typer.Option(metavar="NAME", help="What to test on; the test rows, or the novel classes.")
    ] = None,
    episodes: Annotated[int, typer.Option(metavar="N", help="How many episodes.")] = 600,
    way: Annotated[int | None, typer.Option(metavar="N", help="Classes in an episode; as trained.")] = None,
    shot: Annotated[int | None, typer.Option(metavar="K", help="Support images a class; as trained.")] = None,
    query: Annotated[int | None, typer.Option(metavar="N", help="Queries a class; 15, or what fits.")] = None,
    transductive: Annotated[
        bool | None,
        typer.Option("--transductive/--inductive", help="The mode of MAML and RelationNet; as trained."),
    ] = None,
    seed: options.Seed = 0,
    format: options.OutputFormat = Format.TABLE,
    out: options.Out = None,
) -> None:
    """How accurate is a trained run, on rows or classes that it has not seen?"""
    from jaxtask.data import load
    from jaxtask.report.evaluation import evaluation_report
    from jaxtask.studies import evaluation
    from jaxtask.studies.train import open_run

    settings = evaluation.EvaluationSettings(split, episodes, way, shot, query, seed, transductive)
    opened = open_run(run, data)
    result = evaluation.evaluate(opened, settings, target=None if target is None else load(target))
    show(evaluation_report(result, opened.log), format, out)
