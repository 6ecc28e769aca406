"""What ``--help`` shows: the commands by job, and each option in its one current spelling."""

from copy import copy
from typing import Any

from typer.core import TyperCommand, TyperGroup, TyperOption

JOBS = {
    "Start here": ("demo",),
    "Build a classifier from a few labels": ("estimate", "rank", "pick", "predict", "embed"),
    "Train and test": ("train", "evaluate", "sweep"),
    "Hardness and transfer (Tran et al.)": ("hardness", "transferability", "transfer"),
    "Few-shot difficulty (Hu et al.)": ("distance", "forecast", "annotate"),
    "Maintenance": ("cache",),
}


class Commands(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for job, names in JOBS.items():
            with formatter.section(job):
                formatter.write_dl(
                    [(name.ljust(width), (self.commands[name].help or "").split("\n\n")[0]) for name in names]
                )


class Subcommand(TyperCommand):
    """An option's later spellings are those of earlier releases. They work, but are not shown.

    A default that is a value is added to the option's help. Any other is for that help to describe.
    """

    def format_help(self, ctx: Any, formatter: Any) -> None:
        shown = copy(self)
        shown.params = [copy(each) for each in self.params]
        for each in shown.params:
            each.opts = each.opts[:1]
            if isinstance(each, TyperOption):
                each.show_default = False
                if not each.is_flag and each.default not in (None, ""):
                    each.help = f"{each.help} Default: {each.default}."
        TyperCommand.format_help(shown, ctx, formatter)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if self.name == "transfer" and "--paper" in args:  # It was released as a flag without a value.
            after = args.index("--paper") + 1
            args = args if args[after : after + 1] == ["tran"] else [*args[:after], "tran", *args[after:]]
        return super().parse_args(ctx, args)
