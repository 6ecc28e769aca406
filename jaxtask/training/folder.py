"""The run folder: ``run.json``, ``metrics.csv``, and ``checkpoints/STEP`` with arrays and progress."""

import csv
import io
import json
import logging
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from filelock import FileLock, Timeout
from flax.serialization import from_state_dict, msgpack_restore, msgpack_serialize, to_state_dict

from jaxtask import legacy
from jaxtask._core import VERSION
from jaxtask._core.digests import digest_bytes
from jaxtask._core.errors import InputError, MissingError, OccupiedError, listing
from jaxtask._core.files import NO_ROOM, local, read_record, write_whole
from jaxtask.methods import Variables
from jaxtask.training.tensorboard import Events

Line = dict[str, float]
REMEDY = "Restore it from a copy, or train again in another folder."

_FORMAT_VERSION = 3
_KEPT = 2  # so that a reader is not overtaken by a run that goes on, and damage to one loses little
_PACKAGES = ("jax", "flax", "optax", "numpy")
_log = logging.getLogger(__name__)


class DamagedError(InputError):
    """A checkpoint was read, and is not what was written. Nothing else is a reason to pass it over."""


class Checkpoint(NamedTuple):
    """A run at one step.

    Attributes:
        step: The number of updates so far.
        state: The loop's state, of which ``state["variables"]`` are the last weights.
        best: The weights with the best score in ``history``; None before the first validation.
        history: The log's lines at their regular steps.
        closing: What was logged only because the run ended. It is dropped if the run is extended, since
            an uninterrupted run would not have had it.
        running: The running statistics that training goes on from, if ``state`` holds recomputed ones.
    """

    step: int
    state: dict[str, Any]
    best: Variables | None = None
    history: tuple[Line, ...] = ()
    closing: tuple[Line, ...] = ()
    running: Any = None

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


def write_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    """Writes each file whole. The same arrays give the same bytes, so a folder may be written again."""
    log = {"history": checkpoint.history, "closing": checkpoint.closing}
    digests = {}
    for name in ("state", "best", "running"):
        if (tree := getattr(checkpoint, name)) is not None:
            content = msgpack_serialize(to_state_dict(tree))
            write_whole(folder / "arrays" / f"{name}.msgpack", content)
            digests[name] = digest_bytes(content)
    progress = {**log, "arrays": digests}
    write_whole(folder / "progress.json", json.dumps({**progress, "digest": _digest(progress)}).encode())


def read_checkpoint(folder: Path) -> Checkpoint:
    """The checkpoint, with its trees as nested dicts of NumPy arrays."""
    try:
        progress = _read_json(folder / "progress.json")
        if progress.keys() == {"history", "closing"}:
            trees = _read_version_1(folder / "arrays")
        elif progress.pop("digest", None) == _digest(progress):
            files = {name: folder / "arrays" / f"{name}.msgpack" for name in progress["arrays"]}
            trees = {name: _read_tree(path, progress["arrays"][name]) for name, path in files.items()}
        else:
            raise DamagedError("progress.json does not match its digest")
    except FileNotFoundError as error:
        raise DamagedError(f"{Path(error.filename).name} is missing") from error
    log = tuple(progress["history"]), tuple(progress["closing"])
    return Checkpoint(int(folder.name), trees["state"], trees.get("best"), *log, trees.get("running"))


def _digest(progress: dict[str, Any]) -> str:
    return digest_bytes(json.dumps(progress).encode())


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise DamagedError(f"{path.name} is not JSON") from error


def _read_tree(path: Path, digest: str) -> dict[str, Any]:
    if digest_bytes(content := path.read_bytes()) != digest:
        raise DamagedError(f"{path.name} does not match its digest")
    return jax.tree.map(np.array, msgpack_restore(content))


def _read_version_1(folder: Path) -> dict[str, Any]:
    try:
        return legacy.read_orbax(folder)
    except (KeyError, ValueError, TypeError) as error:
        raise DamagedError("its arrays cannot be decoded") from error


@dataclass(frozen=True)
class Description:
    """``run.json``. Whoever calls ``fit`` decides what ``fixed`` and ``about`` hold."""

    format_version: int
    steps: int
    fixed: dict[str, Any]
    about: dict[str, Any]
    versions: dict[str, str] = field(default_factory=dict)


class RunFolder:
    """Reads and writes a run. Whatever stops a write, the folder keeps its last whole checkpoint."""

    def __init__(self, path: str | os.PathLike[str], tensorboard: bool = False):
        self.path = local(path).absolute()
        self._events = Events(self.path / "tensorboard") if tensorboard else None
        self._record, self._log = self.path / "run.json", self.path / "metrics.csv"
        self._checkpoints = self.path / "checkpoints"
        self._columns: list[str] = []  # of the log, once this object has written it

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
        with held, closing(self._events) if self._events else nullcontext():
            yield

    def description(self) -> Description:
        """The contents of ``run.json``."""
        if not self._record.is_file():
            raise MissingError(f"{self.path} is not a run: it has no run.json. jaxtask train makes one.")
        stored = read_record(self._record, Description, newest=_FORMAT_VERSION, remedy=REMEDY)
        legacy.upgrade_run(stored.format_version, stored.fixed, stored.about)
        return stored

    def begin(
        self,
        steps: int,
        fresh: dict[str, Any],
        *,
        fixed: Mapping[str, Any],
        implied: Mapping[str, Any],
        about: Mapping[str, Any],
        files: Mapping[str, bytes] | None = None,
    ) -> Checkpoint | None:
        """Describes the run, and returns its checkpoint if it has one. That must be shaped like ``fresh``."""
        names = [self._checkpoints.name, self._log.name, *(files or ())]
        if not self._record.exists() and (taken := [name for name in names if (self.path / name).exists()]):
            raise OccupiedError(
                f"{self.path} holds files of another program: {listing(taken)}. Choose another folder."
            )
        before = self.description().fixed if self._record.exists() else {}
        fixed, implied = json.loads(json.dumps([fixed, implied]))
        if self._steps() and (changes := list(differences(before, fixed, implied))):
            raise InputError(
                f"{self.path} holds a run with other settings or data: {'; '.join(changes)}. "
                "To train again, give --out another folder. To resume this one, change only its length."
            )
        checkpoint = self._resume(steps, fresh) if self._steps() else None
        for leftover in self.path.rglob(".partial-*"):
            leftover.unlink()
        versions = {"jaxtask": VERSION} | {name: version(name) for name in _PACKAGES}
        record = asdict(Description(_FORMAT_VERSION, steps, dict(fixed), dict(about), versions))
        with self._writing():
            write_whole(self._record, json.dumps(record, indent=2).encode() + b"\n")
            for name, content in (files or {}).items():
                write_whole(self.path / name, content)
        return checkpoint

    def _resume(self, steps: int, fresh: dict[str, Any]) -> Checkpoint:
        saved = self.restore()
        if saved.step > steps:
            raise InputError(
                f"{self.path} has already trained for {saved.step} steps. Ask for that many steps or more, "
                f"or choose another folder for {steps}."
            )
        if jax.tree.map(np.shape, saved.state) != jax.tree.map(np.shape, to_state_dict(fresh)):
            raise InputError(f"{self.path} holds another network or optimiser. Choose another folder.")
        for step in self._steps():
            if step > saved.step:  # It is damaged, and its name is needed.
                shutil.rmtree(aside := self._checkpoints / f"{step}.damaged", ignore_errors=True)
                (self._checkpoints / str(step)).rename(aside)
        best = saved.best and from_state_dict(fresh["variables"], saved.best)
        running = saved.running and from_state_dict(fresh["variables"]["batch_stats"], saved.running)
        return saved._replace(state=from_state_dict(fresh, saved.state), best=best, running=running)

    def write_log(self, lines: Sequence[Line]) -> None:
        """Replaces ``metrics.csv``."""
        self._columns = list(dict.fromkeys(["step", *(name for line in lines for name in line)]))
        writer = csv.DictWriter(text := io.StringIO(), self._columns)
        writer.writeheader()
        writer.writerows(lines)
        with self._writing():
            write_whole(self._log, text.getvalue().encode())
            if self._events:
                self._events.add(lines)

    def extend_log(self, lines: Sequence[Line]) -> None:
        """Appends the last of ``lines`` to ``metrics.csv``, or replaces the file if that needs a new column.

        It does not wait for the disk, since a resumed run writes the log anew from its checkpoint.
        """
        if not lines[-1].keys() <= set(self._columns) or not self._log.exists():
            self.write_log(lines)
            return
        size = self._log.stat().st_size
        with self._writing():
            try:
                with self._log.open("a", encoding="utf-8", newline="") as file:
                    csv.DictWriter(file, self._columns).writerow(lines[-1])
            except OSError:
                os.truncate(self._log, size)  # Part of a line would read as other numbers.
                raise
            if self._events:
                self._events.add(lines[-1:])

    def save(self, checkpoint: Checkpoint) -> None:
        """Writes a checkpoint under another name, publishes it by renaming, then drops older ones."""
        scratch, final = self._checkpoints / ".partial", self._checkpoints / str(checkpoint.step)
        shutil.rmtree(scratch, ignore_errors=True)
        try:
            with self._writing():
                if final.exists():  # the run was told to end at a step that it had saved in passing
                    write_checkpoint(final, checkpoint)
                    return
                write_checkpoint(scratch, checkpoint)
                scratch.rename(final)
                for step in self._steps()[:-_KEPT]:
                    shutil.rmtree((self._checkpoints / str(step)).rename(scratch))
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def restore(self) -> Checkpoint:
        """The latest checkpoint that is sound. Passing over a damaged one gives a warning."""
        faults: list[str] = []
        for step in reversed(self._steps()):
            try:
                checkpoint = read_checkpoint(self._checkpoints / str(step))
            except DamagedError as cause:
                faults.append(f"The checkpoint {self._checkpoints / str(step)} is damaged: {cause}.")
                continue
            if faults:
                _log.warning("%s Using that of step %d.", " ".join(faults), step)
            return checkpoint
        if faults:
            raise InputError(f"{' '.join(faults)} The run has no sound checkpoint. {REMEDY}")
        raise InputError(f"{self.path} has no checkpoint yet. Repeat its training command.")

    def has_checkpoint(self) -> bool:
        """Whether there is anything to resume."""
        return bool(self._steps())

    def _steps(self) -> list[int]:
        """The saved steps. Unlike ``glob``, ``iterdir`` does not take an unreadable folder for empty."""
        held = self._checkpoints.iterdir() if self._checkpoints.exists() else ()
        return sorted(int(path.name) for path in held if path.name.isdecimal())

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            remedy = "make room" if error.errno in NO_ROOM else "fix that"
            raise OSError(
                error.errno,
                f"Could not write to {self.path}: {error.strerror}. What was saved is intact; "
                f"{remedy} and repeat the command to resume.",
            ) from error


def differences(
    before: Mapping[str, Any], now: Mapping[str, Any], implied: Mapping[str, Any]
) -> Iterator[str]:
    """Names what changed, looking into nested mappings. What ``before`` lacks has its ``implied`` value."""
    for name in {**before, **now}:
        old, new = before.get(name, implied.get(name)), now.get(name)
        if isinstance(old, Mapping) and isinstance(new, Mapping):
            if name == "digests":  # Their values would tell a user nothing.
                yield from (f"the {part} differ" for part in {**old, **new} if old.get(part) != new.get(part))
            else:
                yield from differences(old, new, implied.get(name) or {})
        elif old != new:
            yield f"{name} was {old!r} and is now {new!r}"
