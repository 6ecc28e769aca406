"""What a command may do to its process and a library may not: change its settings, and print."""

import atexit
import ctypes
import gc
import io
import logging
import os
import platform
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from jaxtask._core import cache
from jaxtask.report.text import visible

INTERRUPTED = 130
_CLOSED_PIPE = 128 + getattr(signal, "SIGPIPE", 13)
_TRIM_ABOVE, _MAPPED_BLOCKS, _ARENAS = -1, -4, -8  # mallopt's numbers for its settings


def exit_on_interrupt() -> None:
    """Ends the process at once on Ctrl-C, which all stored work survives.

    A KeyboardInterrupt may be swallowed by a callback of the garbage collector, or break a library's import.
    """

    def stop(*_: object) -> None:
        try:
            os.write(2, b"\x1b[?25h\n" if os.isatty(2) else b"")  # A progress bar hides the cursor.
        finally:
            os._exit(INTERRUPTED)

    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, stop)


def spare_accelerators(*, labels_only: bool) -> None:
    """Left alone, JAX takes 75% of every GPU at its first operation. The user's own settings stand."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if labels_only:
        os.environ.setdefault("JAX_PLATFORMS", "cpu")


def reuse_memory() -> None:
    """XLA frees a step's memory, and glibc would hand it back, to fault each page in again at the next."""
    if platform.libc_ver()[0] == "glibc":
        for setting, value in ((_ARENAS, 1), (_MAPPED_BLOCKS, 0), (_TRIM_ABOVE, -1)):
            ctypes.CDLL(None).mallopt(setting, value)


def keep_compiled_programs() -> None:
    """Turns on JAX's compilation cache, which JAX reads from the environment when it is imported."""
    if "jax" in sys.modules:
        return
    with suppress(OSError, RuntimeError):  # A read-only or unknown home only costs the compilations.
        folder = cache.root() / "compiled"
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
            if os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder)) == str(folder):
                _clear_programs_on_warning()


def _clear_programs_on_warning() -> None:
    """JAX warns of an entry that a kill has cut short, but neither names nor replaces it."""
    show = warnings.showwarning

    def handle(message: Any, category: Any, filename: str, *rest: Any) -> None:
        if Path(filename).parts[-3:] != ("jax", "_src", "compiler.py"):
            show(message, category, filename, *rest)
            return
        logging.getLogger(__name__).info("Emptied the cache of compiled programs. %s", message)
        with suppress(OSError):
            cache.clear("compiled")

    warnings.showwarning = handle  # type: ignore[assignment]


def collect_less(*, own_process: bool) -> None:
    """Spares most searches for garbage among the many objects of pandas and JAX, and the last at exit."""
    if own_process:
        gc.set_threshold(100_000)
    atexit.unregister(gc.freeze)
    atexit.register(gc.freeze)


@contextmanager
def messages() -> Iterator[None]:
    """Shows the library's log on standard error, and lets any name be printed in any locale."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logger, handler = logging.getLogger("jaxtask"), _LogHandler()
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


def answer(text: str) -> None:
    """Prints to standard output, and stops quietly if its reader has gone, as ``head`` does."""
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(_CLOSED_PIPE)


def say(message: str) -> None:
    """Prints to standard error, where all but the answer goes."""
    print(*map(visible, message.split("\n")), sep="\n", file=sys.stderr, flush=True)


class _LogHandler(logging.Handler):
    """Says the library's messages, through a progress bar if one is showing."""

    def emit(self, record: logging.LogRecord) -> None:
        say(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())
