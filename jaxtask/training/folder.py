"""The run folder: ``run.json``, ``metrics.csv`` and ``checkpoints/STEP``."""

import csv
import errno
import json
import logging
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from filelock import FileLock, Timeout

from jaxtask._core.errors import InputError, MissingError
from jaxtask._core.files import atomic, require_version
from jaxtask.methods import Variables

_FORMAT_VERSION = 1
_KEPT = 2  # so that a reader is not overtaken by a run that goes on
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_PACKAGES = ("jaxtask", "jax", "flax", "optax", "orbax-checkpoint", "numpy")

Line = dict[str, float]


class Checkpoint(NamedTuple):
    """A run at one step.

    Attributes:
        step: The number of updates so far.
        state: The loop's state, of which ``state["variables"]`` are the last weights.
        best: The weights with the best score in ``history``; None before the first validation.
        history: The log's lines at their regular steps.
        closing: What was logged only because the run ended. It is dropped if the run is extended, since
            an uninterrupted run would not have had it.
    """

    step: int
    state: dict[str, Any]
    best: Variables | None = None
    history: tuple[Line, ...] = ()
    closing: tuple[Line, ...] = ()

    @property
    def log(self) -> tuple[Line, ...]:
        """One line for each logged step."""
        lines = {line["step"]: line for line in self.history}
        for line in self.closing:
            lines[line["step"]] = lines.get(line["step"], {}) | line
        return tuple(lines.values())

    @property
    def best_step(self) -> int:
        """The first step with the best validation score; without validation, the last step."""
        scored = [line for line in self.log if "validation" in line]
        return int(max(scored, key=lambda line: line["validation"])["step"]) if scored else self.step

    @property
    def variables(self) -> Variables:
        """The weights of ``best_step``."""
        return self.state["variables"] if self.best is None or self.best_step == self.step else self.best


class RunFolder:
    """Reads and writes a run. Whatever stops a write, the folder keeps its last whole checkpoint."""

    def __init__(self, path: str | os.PathLike[str]):
        self.path = Path(path).absolute()
        self._record, self._log = self.path / "run.json", self.path / "metrics.csv"
        self._checkpoints = self.path / "checkpoints"

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Keeps other writers out. The system releases the lock if the process dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.path / ".lock", timeout=0).acquire()
        except Timeout:
            raise InputError(
                f"Another process is training in {self.path}. Wait for it, or choose another folder."
            ) from None
        with held:
            yield

    def record(self) -> dict[str, Any]:
        """The contents of ``run.json``."""
        if not self._record.is_file():
            raise MissingError(f"{self.path} is not a run: it has no run.json. jaxtask train makes one.")
        try:
            record = json.loads(self._record.read_text("utf-8"))
            found = record["format_version"]
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{self._record} is damaged, or was not written by jaxtask.") from None
        require_version(self.path, found, _FORMAT_VERSION)
        return record

    def begin(
        self, steps: int, fixed: Mapping[str, Any], about: Mapping[str, Any], fresh: Any
    ) -> Checkpoint | None:
        """Describes the run, and returns its checkpoint if it has one. That must be shaped like ``fresh``."""
        if self._record.exists():
            before = self.record()["fixed"]
        elif self._checkpoints.exists() or self._log.exists():
            raise InputError(f"{self.path} holds files of another program. Choose another folder.")
        fixed, saved = json.loads(json.dumps(fixed)), self._steps()
        if saved and (changes := list(differences(before, fixed))):
            raise InputError(
                f"{self.path} holds a run with other settings or data: {'; '.join(changes)}. "
                "Only the length of a run may change. Restore them, or choose another folder."
            )
        if saved and saved[-1] > steps:
            raise InputError(
                f"{self.path} has already trained for {saved[-1]} steps. Ask for that many steps or more, "
                f"or choose another folder for {steps}."
            )
        checkpoint = self.restore() if saved else None
        if checkpoint and jax.tree.map(np.shape, checkpoint.state) != jax.tree.map(np.shape, fresh):
            raise InputError(f"{self.path} holds another network or optimiser. Choose another folder.")
        for leftover in self.path.glob(".partial-*"):
            leftover.unlink()
        versions = {name: version(name) for name in _PACKAGES}
        record = {"format_version": _FORMAT_VERSION, "steps": steps, "fixed": fixed, "about": about}
        with self._writing(), atomic(self._record) as scratch:
            scratch.write_text(json.dumps({**record, "versions": versions}, indent=2) + "\n", "utf-8")
        return checkpoint

    def write_log(self, lines: tuple[Line, ...]) -> None:
        """Replaces ``metrics.csv``."""
        columns = dict.fromkeys(["step", *(name for line in lines for name in line)])
        with (
            self._writing(),
            atomic(self._log) as scratch,
            scratch.open("w", encoding="utf-8", newline="") as file,
        ):
            writer = csv.DictWriter(file, list(columns))
            writer.writeheader()
            writer.writerows(lines)

    def save(self, checkpoint: Checkpoint) -> None:
        """Writes a checkpoint under another name, publishes it by renaming, then drops older ones."""
        scratch, final = self._checkpoints / ".partial", self._checkpoints / str(checkpoint.step)
        progress = json.dumps({"history": checkpoint.history, "closing": checkpoint.closing})
        if final.exists():  # the run was told to end at a step that it had saved in passing
            with self._writing(), atomic(final / "progress.json") as file:
                file.write_text(progress, "utf-8")
            return
        arrays = {"state": checkpoint.state} | ({} if checkpoint.best is None else {"best": checkpoint.best})
        shutil.rmtree(scratch, ignore_errors=True)
        try:
            with self._writing():
                _require_room(self.path, sum(array.nbytes for array in jax.tree.leaves(arrays)))
                scratch.mkdir(parents=True)
                _checkpointer().save(scratch / "arrays", arrays)
                (scratch / "progress.json").write_text(progress, "utf-8")
                for path in filter(Path.is_file, scratch.rglob("*")):
                    with path.open("rb+") as written:
                        os.fsync(written.fileno())
                scratch.rename(final)
                for step in self._steps()[:-_KEPT]:
                    shutil.rmtree((self._checkpoints / str(step)).rename(scratch))
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def restore(self) -> Checkpoint:
        """The latest checkpoint, as NumPy arrays."""
        if not (saved := self._steps()):
            raise InputError(f"{self.path} has no checkpoint yet. Repeat its training command.")
        folder = self._checkpoints / str(saved[-1])
        try:
            progress = json.loads((folder / "progress.json").read_text("utf-8"))
            arrays = _checkpointer().restore(folder / "arrays")
            lines = tuple(progress["history"]), tuple(progress["closing"])
            return Checkpoint(saved[-1], arrays["state"], arrays.get("best"), *lines)
        except Exception as error:  # Orbax raises plain Exceptions too
            raise InputError(
                f"The checkpoint {folder} cannot be read. Delete that folder to go on from the one before."
            ) from error

    def _steps(self) -> list[int]:
        return sorted(int(path.name) for path in self._checkpoints.glob("*") if path.name.isdecimal())

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """TensorStore reports a full disk as a long ValueError."""
        try:
            yield
        except (OSError, ValueError) as error:
            code = _lack_of_room(str(error)) or getattr(error, "errno", None) or errno.EIO
            raise OSError(
                code,
                f"Could not write to {self.path}: {os.strerror(code)}. What was saved is intact; "
                "make room and repeat the command to resume.",
            ) from error


def differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    """Names what changed, looking into nested mappings. The values of "digests" would tell a user nothing."""
    for name in {**before, **now}:
        old, new = before.get(name), now.get(name)
        if isinstance(old, Mapping) and isinstance(new, Mapping):
            if name == "digests":
                yield from (f"the {part} differ" for part in {**old, **new} if old.get(part) != new.get(part))
            else:
                yield from differences(old, new)
        elif old != new:
            yield f"{name} was {old!r} and is now {new!r}"


def _require_room(folder: Path, size: int) -> None:
    """Asked first, because TensorStore's abandoned writes print errors that cannot be silenced.

    Reserving the space for a moment also finds a quota, which the disk's free space does not show.
    """
    if hasattr(os, "posix_fallocate"):
        try:
            with tempfile.TemporaryFile(dir=folder) as trial:
                os.posix_fallocate(trial.fileno(), 0, size)
        except OSError as error:
            if error.errno in _NO_ROOM:  # Any other error means that this file system cannot reserve.
                raise


def _lack_of_room(message: str) -> int | None:
    return next((code for code in _NO_ROOM if os.strerror(code) in message), None)


def _is_news(record: logging.LogRecord) -> bool:
    """On a full disk, each of Orbax's threads logs a traceback of the error that it then raises."""
    return not (record.exc_info and _lack_of_room(str(record.exc_info[1])))


def _checkpointer() -> Any:
    """One process works alone: every host has all the weights, so none need wait for another."""
    import orbax.checkpoint as ocp  # slow to import, and needed only here

    logging.getLogger("absl").addFilter(_is_news)
    this = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=this, active_processes={this})
    return ocp.Checkpointer(
        ocp.PyTreeCheckpointHandler(multiprocessing_options=alone), multiprocessing_options=alone
    )
