"""One checkpoint, and its folder: ``arrays/NAME.msgpack``, and ``progress.json`` with the log and digests."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from flax.serialization import msgpack_restore, msgpack_serialize, to_state_dict

from jaxtask import legacy
from jaxtask._core.digests import digest_bytes
from jaxtask._core.errors import InputError
from jaxtask._core.files import write_whole
from jaxtask.methods import Variables

Line = dict[str, float]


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
