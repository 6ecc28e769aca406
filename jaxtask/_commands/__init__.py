"""The front door: a function for each command, which turns its keywords into the call of a study.

A function imports its study only when it is called, so that ``--help`` is instant. Its docstring is its
command's help, where any sentences from "In Python" on are left out.
"""

from jaxtask._commands.pilots import embed, estimate, load, pick, predict, rank
from jaxtask._commands.runs import evaluate, forecast, sweep, train, transfer

__all__ = [
    "embed",
    "estimate",
    "evaluate",
    "forecast",
    "load",
    "pick",
    "predict",
    "rank",
    "sweep",
    "train",
    "transfer",
]
