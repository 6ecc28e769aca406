"""Several runs at once, in one thread: each on devices of its own, or as one program on the same device.

Training is a generator, which yields each call that it wants of the devices and is sent the result. So a run
is the same code whether it trains alone or beside others, and its failure is its own.
"""

import inspect
import itertools
import logging
import time
import traceback
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from contextvars import Context, copy_context
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar, get_args

import jax
import numpy as np

from jaxtask._core import progress
from jaxtask._core.errors import cause_of
from jaxtask.training import devices
from jaxtask.training.step import Program, Shard, State, compiled_stack, compiled_step

P = ParamSpec("P")
T = TypeVar("T")

_MOST_STACKED = 8
_FEWEST_STEPS = 500  # Fewer would not repay the compiling of a second program.
_SECONDS_BETWEEN_LOOKS = 1e-4
_log = logging.getLogger(__name__)


class Call(NamedTuple):
    """A request to take ``state`` through ``work``: a chunk and a step to stop at. ``left`` steps remain."""

    program: Program
    state: State
    work: tuple[Shard, np.ndarray]
    left: int


Reply = tuple[State, Any]
Steps = Generator[Call, Reply, T]


def at_once(work: Callable[P, Steps[T]]) -> Callable[P, T]:
    """Makes an ordinary function of a generator of calls. ``stepwise`` gives the generator back."""

    @wraps(work)
    def alone(*arguments: P.args, **keywords: P.kwargs) -> T:
        return finished(work(*arguments, **keywords))

    signature = inspect.signature(work)
    returned = get_args(signature.return_annotation)[-1]
    vars(alone)["__signature__"] = signature.replace(return_annotation=returned)
    alone.__annotations__ = work.__annotations__ | {"return": returned}
    return alone


def stepwise(work: Callable[P, T]) -> Callable[P, Steps[T]]:
    """The generator behind a function that ``at_once`` has made."""
    return vars(work)["__wrapped__"]


def finished(steps: Steps[T]) -> T:
    """The result of one run."""
    with closing(steps):
        reply: Any = None
        while True:
            try:
                call = steps.send(reply)
            except StopIteration as end:
                return end.value
            reply = _alone(call)


def shares_devices() -> bool:
    """Whether runs may train at the same time. On one CPU, a single run already uses every core."""
    return jax.process_count() == 1 and (jax.local_device_count() > 1 or not devices.on_cpu())


@dataclass(eq=False)
class _Job:
    name: str
    steps: Steps[Any]
    context: Context
    room: int = 0  # for how many runs like it there is room
    reply: Reply | Exception | None = None

    def resume(self) -> Call:
        if isinstance(self.reply, Exception):
            return self.context.run(self.steps.throw, self.reply)
        return self.context.run(self.steps.send, self.reply)  # type: ignore[arg-type]

    def is_ready(self) -> bool:
        return not isinstance(self.reply, tuple) or self.reply[1].is_ready()


def side_by_side(jobs: Mapping[str, Steps[Any]]) -> Iterator[tuple[str, Any]]:
    """Each job's name and its result or error, as it ends. They start in order, as there is room."""
    waiting, live, shared = deque(jobs), dict[_Job, int](), len(jobs) > 1 and shares_devices()
    running: deque[list[_Job]] = deque()  # The jobs of each program that is on its way.
    with ExitStack() as stack:
        while waiting or running:
            due, calls = _next_ready(running), dict[_Job, Call]()
            while due or (waiting and all(len(live) < job.room for job in live)):
                if not due:
                    job = _Job(name := waiting.popleft(), jobs[name], copy_context())
                    _log.info("Starting %s", name)
                    live[job] = next(turn for turn in itertools.count() if turn not in live.values())
                    job.context.run(devices.turn.set, live[job])
                    job.context.run(progress.job.set, name if shared else progress.job.get())
                    stack.callback(job.context.run, job.steps.close)
                else:
                    job = due.pop(0)
                try:
                    calls[job] = job.resume()
                    job.room = job.room or (_room(calls[job]) if shared else 1)
                except Exception as outcome:
                    del live[job]
                    job.reply = None
                    if cause_of(outcome):  # Its frames would keep the run's arrays on the device.
                        traceback.clear_frames(outcome.__traceback__)
                    yield job.name, outcome.value if isinstance(outcome, StopIteration) else outcome
            running.extend(_dispatched(calls))


def _next_ready(running: deque[list[_Job]]) -> list[_Job]:
    """The jobs of a program that has ended, so that a slow run does not hold up the others' devices."""
    while len(running) > 1 and not running[0][0].is_ready():
        running.rotate(-1)
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    return running.popleft() if running else []


def _room(call: Call) -> int:
    """How many such runs the devices take: one for each set that they need, or a stack if memory allows."""
    size = sum(leaf.nbytes for leaf in jax.tree.leaves((call.state, call.work)))
    stacks = call.left >= _FEWEST_STEPS and devices.fits(2 * _MOST_STACKED * size, call.program.devices)
    return jax.local_device_count() // len(call.program.devices) * (_MOST_STACKED if stacks else 1)


def _dispatched(calls: Mapping[_Job, Call]) -> Iterator[list[_Job]]:
    """Starts the calls, and gives the jobs of each kind of program and shape."""
    alike = defaultdict(list)
    for job, call in calls.items():
        shapes = tuple((leaf.shape, leaf.dtype) for leaf in jax.tree.leaves((call.state, call.work)))
        alike[call.program, shapes, job if job.room < _MOST_STACKED else None].append(job)
    for kind, jobs in alike.items():
        own = [calls[job] for job in jobs]
        try:
            forms = [_in_turn, _stacked] if len(jobs) > 1 else [_in_turn]
            form = devices.fastest((kind, len(jobs)), forms, partial(_on_copies, own))
            replies: Sequence[Reply | Exception] = form(own)
        except Exception as error:
            replies = [error] * len(jobs)
        for job, reply in zip(jobs, replies, strict=True):
            job.reply = reply
        yield jobs


def _alone(call: Call) -> Reply:
    return compiled_step(call.program)(call.state, call.work)


def _in_turn(calls: list[Call]) -> list[Reply]:
    return [*map(_alone, calls)]


def _stacked(calls: list[Call]) -> list[Reply]:
    """One program for all. Repeats fill it to a power of two, so that few sizes are compiled."""
    filled = calls + calls[:1] * (2 ** (len(calls) - 1).bit_length() - len(calls))
    replies = compiled_stack(calls[0].program)([x.state for x in filled], [x.work for x in filled])
    return replies[: len(calls)]


def _on_copies(calls: list[Call], form: Callable[[list[Call]], list[Reply]]) -> list[Reply]:
    """A trial must not use up the runs' states."""
    return form([call._replace(state=jax.device_put(call.state, may_alias=False)) for call in calls])
