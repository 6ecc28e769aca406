"""Makes a command of a function: the fields of its settings become keywords, with their docstrings' help."""

import csv
import inspect
import os
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from contextvars import copy_context
from dataclasses import replace
from functools import cache, wraps
from numbers import Real
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar, Union, cast, get_args, get_origin

from jaxtask import report
from jaxtask._core.errors import InputError, KeywordError, suggest
from jaxtask._core.files import local
from jaxtask._core.reading import GUESSING, Reading
from jaxtask.settings import require_choice
from jaxtask.settings.parts import CHANGED_CODE_ALLOWED, as_part
from jaxtask.settings.spelling import data_arguments

if TYPE_CHECKING:
    from jaxtask.data import Dataset
    from jaxtask.data.loading import DataSource

File = str | os.PathLike[str]
F = TypeVar("F", bound=Callable[..., Any])

COMMANDS: dict[str, Any] = {}
"""Each command's function, which leaves the saving of a report to its caller."""

_HELP = {
    "data": "A table (such as a CSV file), a data set's folder, or tfds:NAME for TensorFlow Datasets. In "
    "Python, also a DataFrame, a dict of columns or a Dataset.",
    "labels": "A label for each row, or a table of them. ``data`` is then features, texts or images.",
    "split": "Use only the train, val or test rows, or the rows of the base or novel classes. Default: all.",
    "allow_changed_images": "Warn instead of stopping if the images have changed since training.",
    "workers": "Train in N local Dask workers, each with its own GPU if there are GPUs.",
    "scheduler": "Train on the Dask cluster at this address, such as tcp://HOST:8786.",
    "tensorboard": "Also write each run's log for TensorBoard, in the run's folder.",
    "seed": "The random seed.",
    "out": "Write CSV tables, figures and an HTML report to this folder.",
    "code": "Import the custom method or backbone that a run needs, named as module:function.",
    "allow_changed_code": "Warn instead of stopping if that code has been edited since training.",
}
COMMA_LISTS = ("missing", "columns", "train_classes", "classes")
_SECTION = re.compile(r"\n\n(?:Args|Attributes):\n")


class Keyword(NamedTuple):
    """A keyword of a function, and so an option of its command. It sets the ``field`` of some settings."""

    field: str
    parameter: inspect.Parameter
    help: str

    @property
    def types(self) -> tuple[Any, ...]:
        """The members of its annotation's union."""
        annotation = self.parameter.annotation
        return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)

    @property
    def choices(self) -> tuple[str, ...]:
        """The only values that it takes, if its annotation lists them."""
        return next((get_args(kind) for kind in self.types if get_origin(kind) is Literal), ())

    @property
    def takes_several(self) -> bool:
        """Whether it takes a list of values, as a repeated option does."""
        return any(get_origin(kind) in (Sequence, tuple) for kind in self.types)


Keywords = dict[str, Keyword]


def described(source: Callable[..., Any]) -> tuple[str, dict[str, str]]:
    """A docstring's description, and what it says of each argument or attribute."""
    description, *section = _SECTION.split(inspect.getdoc(source) or "")
    entries = re.findall(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", "".join(section), re.MULTILINE)
    return description, {name: " ".join(text.split()) for name, text in entries}


def keywords_of(source: Callable[..., Any], /, without: str = "", **spellings: str) -> Keywords:
    """The parameters of a dataclass or a function, but for some. ``spellings`` are ``keyword="field"``."""
    names, helps = {field: name for name, field in spellings.items()}, described(source)[1]
    return {
        names.get(field, field): Keyword(field, parameter, helps.get(field, ""))
        for field, parameter in inspect.signature(source).parameters.items()
        if field not in without.split() and parameter.kind is not parameter.VAR_KEYWORD
    }


class Loading(NamedTuple):
    """The keywords that say how to load a command's data.

    Attributes:
        attributes: A class table, with one row per class and one column per attribute.
        class_column: The column that holds each row's class. Default: detected.
        reading: How to read a table.
    """

    attributes: Any = None
    class_column: str | None = None
    reading: Reading = GUESSING

    def source(self, data: Any, task: Any = None) -> "Dataset | DataSource":
        """Files stay a ``DataSource``, which runs remember and reports name. Data in memory is read."""
        from jaxtask.data.loading import DataSource, as_source, load

        if isinstance(data, str | os.PathLike) and isinstance(self.attributes, str | os.PathLike | None):
            table = None if self.attributes is None else os.fspath(self.attributes)
            return as_source(DataSource(os.fspath(data), table, self.class_column, self.reading), task)
        if self.attributes is None and self == DETECTED:
            return as_source(data, task)
        return load(data, **self._asdict(), tasks=task)

    def examples(
        self, data: Any, labels: Any, model: Any = None, task: Any = None
    ) -> "tuple[Dataset | DataSource, Any]":
        """The data; and if that is features with their labels, the features, which replace a model."""
        import numpy as np

        from jaxtask.data.loading import from_examples
        from jaxtask.metrics._checks import require_aligned

        if labels is None:
            if isinstance(data, list):
                raise InputError("These inputs have no labels. Give a list of labels as the second argument.")
            return self.source(data, task), None
        require_aligned("index", data=data, labels=labels)
        dataset = from_examples(
            data, labels, class_column=self.class_column, reading=self.reading, tasks=task
        )
        features = None
        if dataset.images is None and dataset.texts is None:
            features = data if hasattr(data, "columns") else np.asarray(data)
        if features is not None and model is not None:
            raise InputError("The inputs are features already, so no model can embed them. Leave out model.")
        return Loading(self.attributes).source(dataset), features

    def calibrated(
        self, data: Any, source: Any, model: Any, *, calibration: Any = None, calibration_features: Any = None
    ) -> tuple[Any, Any]:
        """The ``source`` that ``data`` gave, and its model, with any calibration sample added.

        Args:
            calibration: Labelled rows that were drawn at random from the real inputs. The head learns from
                them too, and its accuracy and thresholds come from them alone. If the data is itself such a
                sample, give it again. In Python, also a pair of inputs and labels, or True for the data.
            calibration_features: If the model is a file of embeddings, those of ``calibration``.
        """
        if calibration is None or calibration is False:
            if calibration_features is not None:
                raise InputError("--calibration-features belong to the rows of --calibration. Give that too.")
            return source, model
        from jaxtask.classify.calibration import as_sample, load_sample, with_sample
        from jaxtask.data.loading import DataSource, as_dataset

        pilot = as_dataset(source)
        if isinstance(source, DataSource):
            pilot = replace(pilot, origin=data_arguments(source.absolute()))
        first, second = (
            os.path.realpath(x) if isinstance(x, str | os.PathLike) else id(x) for x in (calibration, data)
        )
        if calibration is True or first == second:
            return as_sample(pilot), model
        if isinstance(calibration, tuple) and len(calibration) == 2:
            sample, calibration_features = self.examples(*calibration, task=pilot.tasks)
        else:
            sample = load_sample(calibration, pilot, self.reading)
        return with_sample(pilot, as_dataset(sample), model, calibration_features)


CALIBRATION = keywords_of(Loading.calibrated, without="self data source model")
DETECTED = Loading()
READING, _LOADING = keywords_of(Reading), keywords_of(Loading, without="reading")


def only(keywords: Keywords, listed: str) -> Keywords:
    """The keywords with these names."""
    return {name: keywords[name] for name in listed.split()}


def _common(*, out: File | None = None, code: Sequence[str] = (), allow_changed_code: bool = False) -> None:
    """The keywords that ``command`` itself acts on."""


def command(settings: Keywords | None = None, without: str = "") -> Callable[[F], F]:
    """Makes a command of a function. It gains the keywords of its ``settings``, and ``out`` and ``code``."""

    def decorate(function: F) -> F:
        takes_out = "out" in keywords_of(function)

        @wraps(function)
        def prepared(*, out: File | None = None, code: Sequence[str] = (), **options: Any) -> Any:
            folder = None if out is None else local(out)  # A URL is refused before any work.
            for part in [code] if callable(code) else code:
                as_part(part)
            context = copy_context()
            context.run(CHANGED_CODE_ALLOWED.set, options.pop("allow_changed_code", False))
            return context.run(function, **options | ({"out": folder} if takes_out and folder else {}))

        common = keywords_of(_common, "allow_changed_code" if "code" in without.split() else "")
        answer = with_keywords(prepared, (settings or {}) | common, without)
        COMMANDS[function.__name__] = answer

        @wraps(answer)
        def saving(*arguments: Any, **given: Any) -> Any:
            result = answer(*arguments, **given)
            if folder := report_folder(function.__name__, result, given.get("out")):
                report.save(result, folder)
            return result

        return cast(F, saving)

    return decorate


def report_folder(name: str, result: Any, out: File | None) -> File | None:
    """Where a command's report goes. The ``out`` of train and embed is for a run and for an array."""
    return None if name in ("train", "embed") or (name == "transfer" and result.unfinished) else out


def with_keywords(function: F, fields: Keywords | None = None, without: str = "") -> F:
    """The function with ``fields`` in its signature and its docstring. Its ``keywords`` list them all.

    It gets those that are given in its ``**options``, each under its field's name. A parameter
    ``reading`` or ``loading`` is replaced by its fields. None stands for a keyword's default.
    """
    own = keywords_of(function)
    loads = own.pop("loading", None) is not None
    reads = loads or own.pop("reading", None) is not None
    added = (fields or {}) | (_LOADING if loads else {}) | (READING if reads else {})
    keywords = own | {
        name: each._replace(parameter=each.parameter.replace(name=name, kind=inspect.Parameter.KEYWORD_ONLY))
        for name, each in added.items()
        if name not in (*own, *without.split())
    }
    keywords = {name: each._replace(help=each.help or _HELP.get(name, "")) for name, each in keywords.items()}
    signature = inspect.signature(function).replace(parameters=[x.parameter for x in keywords.values()])

    @wraps(function)
    def call(*arguments: Any, **given: Any) -> Any:
        reading = given.pop("reading", GUESSING) if reads else GUESSING
        _require_known(function.__name__, given, keywords)
        given = {
            name: _checked(name, keywords[name], value)
            for name, value in signature.bind(*arguments, **given).arguments.items()
            if value is not None or keywords[name].parameter.default is inspect.Parameter.empty
        }
        options = {keywords[name].field: value for name, value in given.items()}
        if reads:
            options["reading"] = replace(reading, **{x: options.pop(x) for x in READING if x in options})
        if loads:
            options["loading"] = Loading(**{x: options.pop(x) for x in Loading._fields if x in options})
        return function(**options)

    entries = [_entry(name, each.help) for name, each in keywords.items()]
    call.__doc__ = "\n".join([described(function)[0], "", "Args:", *entries])
    vars(call).update(__signature__=signature, keywords=keywords)
    return cast(F, call)


@cache  # Commands share most of their keywords.
def _entry(name: str, help: str) -> str:
    return textwrap.fill(f"{name}: {help}", 100, initial_indent=" " * 4, subsequent_indent=" " * 8)


def _require_known(function: str, given: Mapping[str, Any], keywords: Keywords) -> None:
    spelled = {each.field: name for name, each in keywords.items()} | {"bfloat16": "precision"}
    for name in given.keys() - keywords.keys():
        advice = suggest(spelled.get(name, name), keywords)
        if name in ("top", "format"):
            advice = "The result has every row. For its report, see jaxtask.report.show."
        raise KeywordError(f"{function} has no keyword {name!r}. {advice}")


def _checked(name: str, keyword: Keyword, value: Any) -> Any:
    """The value as its field takes it: one value stands for a list of one."""
    if keyword.choices:
        require_choice(name, value, keyword.choices)
    if (kinds := {*keyword.types} - {NoneType}) <= {int, float} and value is not None:
        if not (isinstance(value, Real) or getattr(value, "ndim", None) == 0):
            raise InputError(f"{name} takes a number, not {value!r:.60}.")
        if float not in kinds and value % 1:
            raise InputError(f"{name} takes a whole number, not {value}.")
        value = value if float in kinds else int(value)
    if name in COMMA_LISTS and isinstance(value, str):
        value = names(value)
    if name == "classes" and len(value) and isinstance(value[0], str):
        return [value]
    return [value] if keyword.takes_several and isinstance(value, str | os.PathLike) else value


def names(text: str) -> list[str]:
    """Names between commas. One that holds a comma goes in double quotes.

    >>> names('fox, "crow, hooded",')
    ['fox', 'crow, hooded']
    """
    lines = csv.reader(text.splitlines(), skipinitialspace=True)
    return [name.strip() for line in lines for name in line if name.strip()]
