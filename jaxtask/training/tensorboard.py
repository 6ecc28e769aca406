"""A run's log as TensorBoard reads it."""

from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from jaxtask._core.errors import InputError

_SECONDS_BETWEEN_WRITES = 5


def require_tensorboard() -> None:
    """Refuses before any work is done."""
    if not find_spec("tensorboardX"):
        raise InputError("--tensorboard needs an extra: pip install 'jaxtask[tensorboard]'.")


class Events:
    """Writes each figure of a log once. It replaces earlier events, which may be ahead of the checkpoint."""

    def __init__(self, folder: Path):
        require_tensorboard()
        self._folder, self._written = folder, set[tuple[float, str]]()
        self._writer: Any = None

    def add(self, lines: Iterable[Mapping[str, float]]) -> None:
        """Adds the figures that are new. The first call must give the whole log so far."""
        if self._writer is None:
            from tensorboardX import SummaryWriter

            for earlier in self._folder.glob("events.out.tfevents.*"):
                earlier.unlink()
            self._writer = SummaryWriter(str(self._folder), flush_secs=_SECONDS_BETWEEN_WRITES)
        for line in lines:
            for name, value in line.items():
                if name != "step" and (line["step"], name) not in self._written:
                    self._writer.add_scalar(name, value, line["step"])
                    self._written.add((line["step"], name))

    def close(self) -> None:
        """Writes what is still queued."""
        if self._writer:
            self._writer.close()
