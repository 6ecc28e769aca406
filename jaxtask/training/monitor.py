"""What happens between steps: the log, validation, the best weights and checkpoints."""

import inspect
import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxtask._core import progress
from jaxtask._core.errors import InputError
from jaxtask.methods import Variables
from jaxtask.training.devices import Layout, to_host
from jaxtask.training.folder import Checkpoint, Line, RunFolder
from jaxtask.training.step import State

Callback = Callable[..., Mapping[str, float] | None]
"""``(step, variables)``, and ``line`` if it takes that, to further figures for the log."""

_SECONDS_BETWEEN_MESSAGES = 10
_SLOW_SECONDS = 3  # Checkpoints that take longer to prepare and write are spaced out in proportion.
_OWN_COLUMNS = {"step", "loss", "accuracy", "validation", "seconds", "waiting"}
_log = logging.getLogger(__name__)


def offering(callback: Callback, **offered: Any) -> Callback:
    """The callback with those of the ``offered`` values that it takes by name."""
    taken = inspect.signature(callback).parameters
    return partial(callback, **{name: value for name, value in offered.items() if name in [*taken][2:]})


@dataclass
class Monitor:
    """Keeps a run's record. Nothing in it depends on the run's length, so a run can be extended exactly.

    Its arguments are those of ``fit``. ``waiting`` is the time spent waiting for data since the last line.
    ``recompute`` gives a state its BatchNorm statistics anew, and all hosts must call it together.
    """

    layout: Layout
    store: RunFolder | None
    recompute: Callable[[State], State] | None
    validate: Callable[[Variables], float] | None
    validate_every: int
    callback: Callback | None
    log_every: int
    checkpoint_seconds: float
    waiting: float = 0
    _best: Variables | None = None
    _best_score: float = -math.inf
    _history: list[Line] = field(default_factory=list)
    _closing: tuple[Line, ...] = ()
    _steps: int = 0
    _settled: State = field(init=False)  # the latest state whose weights are ready for use, on the host
    _settling_seconds: float = 0
    _saving_seconds: float = 0  # These grow with the log, which a checkpoint holds.
    _saved: tuple[int, int] = (0, 0)  # the last checkpoint's step and number of lines
    _logged_at: float = field(default_factory=time.perf_counter)
    _saved_at: float = field(default_factory=time.perf_counter)
    _printed_at: float = field(default_factory=time.perf_counter)

    def resume(self, fresh: State, saved: Checkpoint | None, steps: int) -> State:
        """The state to go on from, on every host. Lines logged after the checkpoint are dropped."""
        self._steps, layout = steps, self.layout
        state = layout.lead(lambda: fresh if saved is None else self._restore(fresh, saved), fresh)
        if layout.anywhere(saved is not None and saved.running is None):  # A run goes on as it began.
            self.recompute = None
        running = (saved and saved.running) or state.variables["batch_stats"]
        self._settled, running = layout.from_leader((state, running))
        self._logged_at = time.perf_counter()
        return self._settled.with_statistics(running)

    def _restore(self, fresh: State, saved: Checkpoint) -> State:
        finished = saved.step == self._steps
        self._best, self._history = saved.best, list(saved.history)
        self._best_score = max(
            (line.get("validation", -math.inf) for line in saved.history), default=-math.inf
        )
        self._closing = saved.closing if finished else ()
        self._saved = saved.step, len(saved.history + saved.closing)
        _log.info("Already trained for %d steps." if finished else "Resuming from step %d.", saved.step)
        if self.store:
            self.store.write_log(saved.log if finished else saved.history)
        optimiser = jax.tree.unflatten(jax.tree.structure(fresh.optimiser), saved.state["optimiser"])
        return State(**{**saved.state, "optimiser": optimiser})

    def stops(self, steps: range) -> list[int]:
        """Where to call ``after`` while these steps are taken: at each line of the log, and at their end."""
        counts = range(steps.start + 1, steps.stop + 1)
        return [n for n in counts if n == steps.stop or n % self.log_every == 0 or self._validates(n)]

    def _validates(self, step: int) -> bool:
        return self.validate is not None and step % self.validate_every == 0

    def after(self, step: int, state: State) -> bool:
        """Does what is due after a step. Returns whether it logged a line, which spends ``state.totals``."""
        validating = self._validates(step)
        logging_now = validating or step % self.log_every == 0
        spacing = max(1, (self._settling_seconds + self._saving_seconds) / _SLOW_SECONDS)
        due = time.perf_counter() - self._saved_at >= self.checkpoint_seconds * spacing
        # Hosts confer only at the lines of the log.
        saving = due and bool(self.store) and step < self._steps and (logging_now or not self.layout.shared)
        if (logging_now or saving) and self.layout.anywhere(validating or saving or bool(self.callback)):
            self._settle(step, state)
        if logging_now:
            line = self._line(step, state, validating)
            if validating and line["validation"] > self._best_score:
                self._best, self._best_score = self._settled.variables, line["validation"]
            self._history.append(line)
            if self.store:
                self.store.extend_log(self._history)
            state = state._replace(totals=np.zeros(3, np.float32))
        if saving:
            self.save(self._checkpoint(step, state))
        return logging_now

    def close(self, step: int, state: State) -> Checkpoint:
        """The finished run. Its last step is logged and validated even if neither was due."""
        last = self._history[-1] if self._history else {"step": 0}
        self._settle(step, state)
        if self.layout.leads and not self._closing:
            if last["step"] < step:
                self._closing = (self._line(step, state, self.validate is not None),)
            elif self.validate and "validation" not in last:
                self._closing = ({"step": step, "validation": self._score(step)},)
        return self._checkpoint(step, state)

    def save(self, checkpoint: Checkpoint) -> None:
        """Writes the checkpoint, unless the folder already has it."""
        mark = checkpoint.step, len(checkpoint.history) + len(checkpoint.closing)
        if self.store and mark != self._saved:
            began = time.perf_counter()
            self.store.save(checkpoint)
            self._saving_seconds = time.perf_counter() - began
            if checkpoint.step == self._steps:
                self.store.write_log(checkpoint.log)
        self._saved, self._saved_at = mark, time.perf_counter()

    def _settle(self, step: int, state: State) -> None:
        if self._settled.step != step:
            state, began = to_host(state), time.perf_counter()
            self._settled = self.recompute(state) if self.recompute else state
            self._settling_seconds = time.perf_counter() - began

    def _checkpoint(self, step: int, state: State) -> Checkpoint:
        arrays = self._settled._replace(totals=to_host(state.totals)).as_stored()
        running = to_host(state.variables["batch_stats"]) if self.recompute else None
        self._require_finite(step, (arrays, running))
        return Checkpoint(step, arrays, self._best, tuple(self._history), self._closing, running)

    def _line(self, step: int, state: State, validating: bool) -> Line:
        loss, accuracy, count = totals = to_host(state.totals).tolist()
        self._require_finite(step, totals)
        line = {"step": step, "loss": loss / count, "accuracy": accuracy / count}
        line |= {"seconds": time.perf_counter() - self._logged_at, "waiting": self.waiting}
        if validating:
            line["validation"] = self._score(step)
        if self.callback and (extra := offering(self.callback, line=dict(line))(step, self._weights())):
            if taken := sorted(_OWN_COLUMNS.intersection(extra)):
                raise InputError(f"The log already has a column {taken[0]!r}. Rename the callback's.")
            line |= {name: float(value) for name, value in extra.items()}
        self.waiting, self._logged_at = 0, time.perf_counter()
        if self._logged_at - self._printed_at > _SECONDS_BETWEEN_MESSAGES:
            names = [name for name in ("loss", "accuracy", "validation") if name in line]
            figures = ", ".join(f"{name} {line[name]:.3f}" for name in names)
            _log.info("%s: %s", progress.of_job(f"Step {step}"), figures)
            self._printed_at = self._logged_at
        return line

    def _weights(self) -> Variables:
        return to_host(self._settled.variables)

    def _score(self, step: int) -> float:
        self._require_finite(step, variables := self._weights())
        score = float(self.validate(variables)) if self.validate else 0.0
        self._require_finite(step, score)
        return score

    def _require_finite(self, step: int, tree: object) -> None:
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)):
            kept = f" The checkpoint of step {self._saved[0]} is intact." if self._saved[0] else ""
            raise FloatingPointError(
                f"Training diverged: the loss or the weights were not finite by step {step}.{kept} "
                "Try a lower learning rate, in a new folder."
            )
