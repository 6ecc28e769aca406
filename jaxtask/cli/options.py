"""The arguments and options that several commands share."""

import csv
import inspect
from collections.abc import Callable, Collection
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxtask._core import defaults
from jaxtask._core.files import local

Command = Callable[..., None]


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


class Precision(StrEnum):
    FLOAT32 = "float32"
    BFLOAT16 = "bfloat16"


def option(metavar: str, help: str, *flags: str) -> Any:
    """An option named after its parameter, whose help gives its default."""
    return typer.Option(*flags, metavar=metavar, help=help, show_default=False)


def switch(names: str, help: str) -> Any:
    """An option that takes no value."""
    return typer.Option(names, help=help, show_default=False)


def folder(metavar: str, help: str) -> Any:
    """``--out``. A URL is refused before any work."""
    return typer.Option("--out", file_okay=False, metavar=metavar, help=help, callback=_local)


def _local(path: Path | None) -> Path | None:
    return path and local(path)


def names(text: str) -> list[str]:
    """Names between commas. One that holds a comma goes in double quotes.

    >>> names('fox, "crow, hooded",')
    ['fox', 'crow, hooded']
    """
    lines = csv.reader(text.splitlines(), skipinitialspace=True)
    return [name.strip() for line in lines for name in line if name.strip()]


def expanded(
    name: str, declared: Command, build: Callable[[dict[str, Any]], Any], only: Collection[str] = ()
) -> Callable[[Command], Command]:
    """Replaces a command's parameter ``name`` by those of ``declared``, from whose values it is built."""
    shared = {key: p for key, p in inspect.signature(declared).parameters.items() if not only or key in only}

    def decorate(command: Command) -> Command:
        @wraps(command)
        def gather(**given: Any) -> None:
            built = build({key: given.pop(key) for key in shared})
            command(**given, **{name: built})

        own = inspect.signature(command).parameters
        listed = [p for key in own for p in (shared.values() if key == name else [own[key]])]
        gather.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in listed])  # type: ignore[attr-defined]
        gather.__annotations__ = {p.name: p.annotation for p in listed}
        return gather

    return decorate


Data = Annotated[
    str,
    typer.Argument(metavar="DATA", help="A table, a data set's folder, or tfds:NAME.", show_default=False),
]
Run = Annotated[
    Path, typer.Argument(metavar="RUN", help="A folder written by jaxtask train.", show_default=False)
]
AttributeTable = Annotated[
    Path | None,
    typer.Option(
        "--attributes", metavar="TABLE", help="A class table: a row per class, a column per attribute."
    ),
]
ClassColumn = Annotated[
    str | None, typer.Option("--class-column", metavar="NAME", help="The column that holds each row's class.")
]
Split = Annotated[
    str | None,
    typer.Option(
        "--split", metavar="NAME", help="Use only the rows of train, val or test, or of base or novel."
    ),
]
MODELS = (
    "A Hugging Face name[@revision], a folder of weights, a run, an .npy or .npz file of features, "
    "tfidf or untrained:BACKBONE."
)
Head = Annotated[
    str, option("FORM", f"linear, kernel or prototypes; {defaults.HEAD} chooses on held-out rows (default).")
]
Model = Annotated[
    str | None,
    option("NAME", f"{MODELS} By default {defaults.ENCODER}, or {defaults.TEXT_ENCODER} for text."),
]
WholeImage = Annotated[
    int | None, option("PX", "Show a model the whole image at this side; by default as it was published.")
]
NetworkPrecision = Annotated[
    Precision, typer.Option("--precision", help="bfloat16 makes a network faster on GPUs, TPUs and new CPUs.")
]
SkipUnreadable = Annotated[bool, switch("--skip-unreadable", "Leave out damaged images.")]
KeepCopies = Annotated[bool, switch("--keep-copies", "Repeats are real: do not hold copies out together.")]
Workers = Annotated[int | None, option("N", "Train in N local Dask workers, each with its own GPU if any.")]
Scheduler = Annotated[str | None, option("ADDRESS", "Train on this Dask cluster, as in tcp://HOST:8786.")]
AllowChanged = Annotated[
    bool, switch("--allow-changed-images", "Go on, with a warning, if the images are not those of training.")
]
Seed = Annotated[
    int, typer.Option("--seed", min=0, max=2**31 - 1, metavar="N", help="Seeds all that is random.")
]
Top = Annotated[int, typer.Option("--top", min=1, metavar="N", help="How many rows the terminal shows.")]
OutputFormat = Annotated[
    Format, typer.Option("--format", case_sensitive=False, help="A short table, or every row as CSV or JSON.")
]
Out = Annotated[Path | None, folder("DIR", "Write tables, figures and an HTML report here.")]
