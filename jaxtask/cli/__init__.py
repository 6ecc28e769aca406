"""The command line. A command parses its options, imports what it needs only then, and calls one study."""

import os
from collections.abc import Sequence
from typing import Annotated

import typer

from jaxtask.cli import (
    annotate,
    demo,
    distance,
    evaluate,
    forecast,
    hardness,
    rank,
    train,
    transfer,
    transferability,
)
from jaxtask.cli.output import answer, say
from jaxtask.cli.process import exit_quickly, keep_compiled_programs, messages

__all__ = ["main"]

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        answer(f"jaxtask {version('jaxtask')}\n")
        raise typer.Exit


@app.callback()
def _jaxtask(
    version: Annotated[
        bool,
        typer.Option("--version", is_eager=True, callback=_print_version, help="Show the version and exit."),
    ] = False,
) -> None:
    """How hard is a task, what transfers to it, and which few-shot tasks will fail? Try: jaxtask demo"""


# Commands, in the order of --help.
app.command()(demo.demo)
app.command()(hardness.hardness)
app.command()(transferability.transferability)
app.command()(distance.distance)
app.command()(transfer.transfer)
app.command()(train.train)
app.command()(evaluate.evaluate)
app.command()(forecast.forecast)
app.command()(rank.rank)
app.command()(annotate.annotate)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status. With JAXTASK_DEBUG set, an error keeps its traceback."""
    keep_compiled_programs()
    exit_quickly()
    try:
        with messages():
            app(args=arguments, prog_name="jaxtask")
    except SystemExit as stop:
        return int(stop.code or 0)
    except KeyboardInterrupt:
        return 130
    except (ValueError, OSError, ImportError, FloatingPointError, MemoryError) as error:
        if os.environ.get("JAXTASK_DEBUG"):
            raise
        say(f"error: {_describe(error)}")
        return 1
    return 0


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return f"Out of memory; ask for a smaller job. {error}"
    return str(error)
