"""The command line. A command parses its options, imports what it needs only then, and calls one study."""

import inspect
import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from jaxtask._core.errors import UnreadableError, cause_of
from jaxtask._core.version import VERSION
from jaxtask.cli import (
    annotate,
    cache,
    demo,
    distance,
    embed,
    estimate,
    evaluate,
    forecast,
    hardness,
    pick,
    predict,
    process,
    rank,
    sweep,
    train,
    transfer,
    transferability,
)
from jaxtask.cli._code import with_code
from jaxtask.cli._help import Commands, Subcommand
from jaxtask.cli.options import Command
from jaxtask.cli.output import answer, say

__all__ = ["main"]

_LABEL_COMMANDS = ("hardness", "transferability", "distance")
_TRAINING_COMMANDS = ("train", "sweep", "transfer")

app = typer.Typer(
    cls=Commands,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(asked: bool) -> None:
    if asked:
        answer(f"jaxtask {VERSION}\n")
        raise typer.Exit


@app.callback()
def _jaxtask(
    context: typer.Context,
    version: Annotated[
        bool,
        typer.Option("--version", is_eager=True, callback=_print_version, help="Show the version and exit."),
    ] = False,
) -> None:
    """Find out how hard a classification task is before you train. To start, run: jaxtask demo"""
    if context.obj:
        process.spare_accelerators(labels_only=context.invoked_subcommand in _LABEL_COMMANDS)
    if context.obj and context.invoked_subcommand in _TRAINING_COMMANDS:
        process.reuse_memory()


_command: Command
for _command in (
    demo.demo,
    hardness.hardness,
    transferability.transferability,
    distance.distance,
    annotate.annotate,
    cache.cache,
):
    app.command(cls=Subcommand)(_command)
# These may open a run, which may need the user's code.
for _command in (
    estimate.estimate,
    rank.rank,
    pick.pick,
    predict.predict,
    embed.embed,
    train.train,
    evaluate.evaluate,
    sweep.sweep,
    transfer.transfer,
    forecast.forecast,
):
    app.command(cls=Subcommand)(with_code(_command))


def _can_skip(arguments: Sequence[str] | None) -> bool:
    """Whether the command has --skip-unreadable."""
    commands = [each.callback for each in app.registered_commands if each.callback]
    asked = [command for command in commands if [command.__name__] == list(arguments or ())[:1]]
    return any("skip_unreadable" in inspect.signature(command).parameters for command in asked)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status. With JAXTASK_DEBUG set, an error keeps its traceback."""
    if own_process := arguments is None:
        process.exit_on_interrupt()
    try:
        process.keep_compiled_programs()
        process.collect_less(own_process=own_process)
        with process.messages():
            app(args=arguments, prog_name="jaxtask", obj=own_process)
    except SystemExit as stop:
        return int(stop.code or 0)
    except KeyboardInterrupt:
        return process.INTERRUPTED
    except Exception as error:
        if (cause := cause_of(error)) is None or os.environ.get("JAXTASK_DEBUG"):
            raise
        if isinstance(error, UnreadableError) and not _can_skip(sys.argv[1:] if own_process else arguments):
            cause = f"{error.args[0]} Replace it, or remove it from the data."
        say(f"error: {cause}")
        return 1
    return 0
