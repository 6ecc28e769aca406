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
    """An option that takes a value. Without ``flags``, it is named after its parameter."""
    return typer.Option(*flags, metavar=metavar, help=help)


def switch(names: str, help: str) -> Any:
    """An option that takes no value."""
    return typer.Option(names, help=help)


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
    typer.Argument(
        metavar="DATA",
        help="A table (such as a CSV file), a data set's folder, or tfds:NAME for TensorFlow Datasets.",
        show_default=False,
    ),
]
Run = Annotated[
    Path, typer.Argument(metavar="RUN", help="A folder written by jaxtask train.", show_default=False)
]
AttributeTable = Annotated[
    Path | None,
    option("TABLE", "A class table, with one row per class and one column per attribute.", "--attributes"),
]
ClassColumn = Annotated[
    str | None, option("NAME", "The column that holds each row's class. Default: detected.", "--class-column")
]
Split = Annotated[
    str | None,
    option(
        "NAME",
        "Use only the train, val or test rows, or the rows of the base or novel classes. Default: all rows.",
        "--split",
    ),
]
TestSplit = Annotated[
    str | None,
    option("NAME", "The split to test on. Default: the test rows, or the novel classes for a few-shot run."),
]
RunData = Annotated[
    str | None, option("DATA", "Where the training data is now, if it has moved since training.", "--data")
]
Way = Annotated[int | None, option("N", "The number of classes in a test episode. Default: the run's own.")]
Shot = Annotated[
    int | None,
    option("K", "The number of support images per class in a test episode. Default: the run's own."),
]
Query = Annotated[
    int | None,
    option(
        "N",
        f"The number of query images per class. Default: {defaults.TEST_QUERY}, or fewer for small classes.",
    ),
]
MODELS = (
    "a Hugging Face name[@revision], a folder of weights, a run, an .npy or .npz file of embeddings, "
    "tfidf or untrained:BACKBONE."
)
Head = Annotated[
    str,
    option(
        "FORM",
        "The classifier to fit on frozen embeddings: linear, kernel, prototypes, or auto to choose by "
        "cross-validation.",
    ),
]
Model = Annotated[
    str | None,
    option(
        "NAME", f"The encoder: {MODELS} Default: {defaults.ENCODER}, or {defaults.TEXT_ENCODER} for text."
    ),
]
WholeImage = Annotated[
    int | None,
    option("PX", "Resize the whole image to PX by PX pixels. Default: the model's own size and crop."),
]
NetworkPrecision = Annotated[
    Precision,
    typer.Option(
        "--precision", help="The network's precision. bfloat16 is faster on GPUs, TPUs and new CPUs."
    ),
]
SkipUnreadable = Annotated[bool, switch("--skip-unreadable", "Skip unreadable images instead of stopping.")]
KeepCopies = Annotated[
    bool,
    switch(
        "--keep-copies", "Treat duplicates as independent rows, instead of keeping them in the same fold."
    ),
]
Workers = Annotated[
    int | None, option("N", "Train in N local Dask workers, each with its own GPU if there are GPUs.")
]
Scheduler = Annotated[
    str | None, option("ADDRESS", "Train on the Dask cluster at this address, such as tcp://HOST:8786.")
]
AllowChanged = Annotated[
    bool,
    switch("--allow-changed-images", "Warn instead of stopping if the images have changed since training."),
]
Seed = Annotated[int, typer.Option("--seed", min=0, max=2**31 - 1, metavar="N", help="The random seed.")]
Top = Annotated[int, typer.Option("--top", min=1, metavar="N", help="The number of rows to print per table.")]
OutputFormat = Annotated[
    Format,
    typer.Option(
        "--format", case_sensitive=False, help="Print a short summary (table), or the main table in full."
    ),
]
Out = Annotated[Path | None, folder("DIR", "Write CSV tables, figures and an HTML report to this folder.")]
