"""The command line, derived from the front door: a function is a command, and its keywords are options.

Importing ``_commands`` and ``commands`` fills the table ``COMMANDS``.
"""

import inspect
import os
import re
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import click
from click.core import ParameterSource

from jaxtask import _commands, report  # noqa: F401
from jaxtask._core import VERSION, defaults
from jaxtask._core.errors import InputError, OptionError, UnreadableError, cause_of
from jaxtask._core.notes import as_notes
from jaxtask._keywords import (
    COMMA_LISTS,
    COMMANDS,
    READING,
    Keyword,
    Keywords,
    described,
    names,
    report_folder,
)
from jaxtask.cli import commands, process  # noqa: F401
from jaxtask.cli.config import config_option
from jaxtask.cli.process import answer, say

__all__ = ["main"]

JOBS = {
    "Start here": ("demo",),
    "Build a classifier from a few labels": ("estimate", "rank", "pick", "predict", "embed"),
    "Train and test": ("train", "evaluate", "sweep"),
    "Hardness and transfer (Tran et al.)": ("hardness", "transferability", "transfer"),
    "Few-shot difficulty (Hu et al.)": ("distance", "forecast", "annotate"),
    "Maintenance": ("cache",),
}
_TOP = {
    **dict.fromkeys(("estimate", "hardness", "transferability"), defaults.TOP_LABELS),
    **dict.fromkeys(("distance", "forecast"), defaults.TOP_TASKS),
    "annotate": defaults.TOP_ATTRIBUTES,
}
_GROUPS = {
    "Optimisation": "batch_size augmentation optimiser learning_rate decay_epochs schedule weight_decay "
    "layer_decay recompute_statistics validate validate_every draw_val",
    "Few-shot learning": "way shot query episodes episodes_from train_way test_way test_shot unbalanced "
    "sampler validation_episodes transductive scaled first_order inner_steps inner_rate beta parts",
    "Several devices": "distributed coordinator hosts host job workers scheduler",
    "Reading the data": " ".join(["class_column attributes skip_unreadable", *READING]),
    "Output": "out format top per_task tensorboard",
}
_METAVARS = {
    "A": "accuracy",
    "A,B,...": " ".join(COMMA_LISTS),
    "ADDRESS": "scheduler coordinator",
    "CLASS=R": "recall",
    "COLUMN": "class_column tags group text",
    "DATA": "data test_data support labelled calibration",
    "FACTOR": "layer_decay beta",
    "FILE": "episodes_from prompts calibration_features",
    "I": "host",
    "I/N": "job",
    "K": "shot test_shot",
    "MODULE:FUNCTION": "code",
    "NAME=A,B": "vary",
    "NAME=VALUE": "option",
    "PATTERN": "images new_images",
    "PX": "image_size",
    "RATE": "learning_rate inner_rate weight_decay",
    "SHARE": "random_share false_alarms",
    "TABLE": "attributes test_attributes table truth",
    "TASK": "source target",
}
_TYPES = {"seed": click.IntRange(0, 2**31 - 1), "per_class": click.IntRange(1)} | dict.fromkeys(
    COMMA_LISTS, names
)
_SEVERAL = {"runs": "RUN...", "inputs": "NEW..."}
_LENGTHS = ("steps", "epochs")  # Two ways to give one setting.
_PYTHON_ONLY = ("callback", "labels", "models")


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
        say(f"error: {cause}")
        return 2 if isinstance(error, OptionError) else 1
    return 0


def _run(name: str, /, **parsed: Any) -> None:
    """Calls a command's function with the options that were given, and shows its result."""
    keywords, source = COMMANDS[name].keywords, click.get_current_context().get_parameter_source
    given = {key: parsed[key] for key in keywords if source(key) is ParameterSource.COMMANDLINE}
    overruled = _LENGTHS if given.keys() & _LENGTHS else ()
    in_file = [key for key in keywords if source(key) is ParameterSource.DEFAULT_MAP and key not in overruled]
    given |= {key: parsed[key] for key in in_file}
    try:
        if name == "predict":
            given["inputs"] = _paths(given["inputs"])
        result = COMMANDS[name](**given)
        if name != "train" or sys.modules["jax"].process_index() == 0:  # Of several hosts, one answers.
            _show(result, parsed, report_folder(name, result, parsed.get("out")))
    except KeyboardInterrupt:  # Click would turn it into a failure.
        sys.exit(process.INTERRUPTED)
    except UnreadableError as error:
        if "skip_unreadable" in keywords:
            raise
        raise InputError(f"{error.args[0]} Replace it, or remove it from the data.") from error


def _paths(inputs: Sequence[str]) -> list[Any]:
    """What is typed after a run is paths, and never the texts themselves."""
    from jaxtask.data.loading import Typed
    from jaxtask.runs.record import is_run

    if other := next(filter(is_run, inputs), None):
        raise InputError(
            f"{other} is a run, and predict takes one. After it, give the images or texts to label."
        )
    return [*map(Typed, inputs)]


def _show(result: object, parsed: dict[str, Any], folder: Any) -> None:
    """Saves the result's report in ``folder`` if that is given, and prints it and its notes."""
    per_task = bool(parsed.get("per_task"))
    shown = report.show(result, top=parsed.get("top"), per_task=per_task)
    page = None if folder is None else report.save(result if per_task else shown, folder)
    gap = "\n" if parsed["format"] == "table" and (shown.notes or page) else ""
    answer(shown.formatted(parsed["format"]) + gap)
    for note in as_notes(shown.notes):
        say(f"{'warning' if note.kind == 'warning' else 'note'}: {note}")
    if page:
        say(f"Report: {page}")


def _command(name: str) -> click.Command:
    keywords: Keywords = COMMANDS[name].keywords
    params = [_parameter(name, key, keywords) for key in keywords if key not in (*_PYTHON_ONLY, "format")]
    params.append(config_option())
    formats = click.Choice(["table", "csv", "json"], case_sensitive=False)
    text = "Print a short summary (table), or the main table in full. Default: table."
    params.append(click.Option(["--format"], type=formats, default="table", help=text))
    if name in _TOP:
        text = f"The number of rows to print per table. Default: {_TOP[name]}."
        params.append(click.Option(["--top"], type=click.IntRange(1), metavar="N", help=text))
    return _Command(name, callback=partial(_run, name), params=params, help=described(COMMANDS[name])[0])


def _parameter(command: str, name: str, keywords: Keywords) -> click.Parameter:
    keyword, flag = keywords[name], name.replace("_", "-")
    default, help = keyword.parameter.default, _help(name, keywords)
    required = default is inspect.Parameter.empty
    if keyword.parameter.kind is not inspect.Parameter.KEYWORD_ONLY:
        nargs = -1 if name in _SEVERAL else 1
        return click.Argument([name], required=True, nargs=nargs, metavar=_SEVERAL.get(name, name.upper()))
    if bool in keyword.types:
        opposite = {"transductive": "inductive", "scaled": "unscaled"}.get(name, f"no-{flag}")
        return click.Option(
            [f"--{flag}" if default is False else f"--{flag}/--{opposite}"], is_flag=True, help=help
        )
    kind: Any = _TYPES.get(name) or next((kind for kind in (int, float) if kind in keyword.types), str)
    metavar = _row_of(name, _METAVARS) or ("NAME" if kind is str else "N")
    if keyword.choices:
        kind, metavar = click.Choice(keyword.choices), f"[{'|'.join(keyword.choices)}]"
    if name == "out":
        kind, metavar = click.Path(file_okay=command == "embed"), "FILE.npy" if command == "embed" else "DIR"
    extra: dict[str, Any] = {"default": default} if name == "out" and not required else {}
    multiple = _repeats(name, keyword)
    return click.Option(
        [f"--{flag}"], type=kind, metavar=metavar, multiple=multiple, required=required, help=help, **extra
    )


def _repeats(name: str, keyword: Keyword) -> bool:
    return keyword.takes_several and (name == "classes" or name not in COMMA_LISTS)


def _help(name: str, keywords: Keywords) -> str:
    """A keyword's help with its default, in which other keywords are spelled as options."""

    def spelled(quoted: re.Match[str]) -> str:
        return f"--{quoted[1].replace('_', '-')}" if quoted[1] in options else quoted[1]

    keyword, options = keywords[name], keywords.keys() - {"data"}
    text = re.sub(r"``(.+?)``", spelled, keyword.help.partition(" In Python")[0])
    text, label, default = text.partition(" Default: ")
    if type(value := keyword.parameter.default) in (str, int, float) and not label:
        label, default = " Default: ", f"{value}."
    return text + (" Repeat it for more." if _repeats(name, keyword) else "") + label + default


def _row_of(name: str, table: dict[str, str]) -> str | None:
    return next((title for title, listed in table.items() if name in listed.split()), None)


class _Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Lists the arguments, and then the options in groups."""
        sections: dict[str, list[tuple[str, str]]] = {
            title: [] for title in ("Arguments", "Options", *_GROUPS)
        }
        for each in self.get_params(ctx):
            name = str(each.name)
            if isinstance(each, click.Option):
                usage, _ = each.get_help_record(ctx) or ("", "")
                text = f"{each.help} [required]" if each.required else str(each.help)
                sections[_row_of(name, _GROUPS) or "Options"].append((usage, text))
            else:
                sections["Arguments"].append(
                    (str(each.metavar), _help(name, COMMANDS[str(self.name)].keywords))
                )
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


class _Commands(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Lists the commands by job."""
        width = max(map(len, COMMANDS))
        for job, listed in JOBS.items():
            with formatter.section(job):
                formatter.write_dl(
                    [(x.ljust(width), str(self.commands[x].help).split("\n")[0]) for x in listed]
                )


@click.group(
    cls=_Commands,
    commands=[*map(_command, COMMANDS)],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(VERSION, message="jaxtask %(version)s")
@click.pass_context
def app(context: click.Context) -> None:
    """Find out how hard a classification task is before you train. To start, run: jaxtask demo"""
    name = context.invoked_subcommand
    if context.obj:
        process.spare_accelerators(labels_only=name in ("hardness", "transferability", "distance"))
    if context.obj and name in ("train", "sweep", "transfer"):
        process.reuse_memory()
