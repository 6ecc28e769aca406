"""Settings of the whole process, which a command may make and a library may not."""

import atexit
import gc
import io
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from jaxtask._core.files import cache_folder
from jaxtask.cli.output import LogHandler


def keep_compiled_programs() -> None:
    """Turns on JAX's compilation cache, which JAX reads from the environment when it is imported."""
    if "jax" in sys.modules:
        return
    with suppress(OSError, RuntimeError):  # A read-only or unknown home only costs the compilations.
        folder = cache_folder("compiled")
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
            os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def exit_quickly() -> None:
    """Spares the interpreter its last search for garbage among the many objects of pandas and JAX."""
    atexit.unregister(gc.freeze)
    atexit.register(gc.freeze)


@contextmanager
def messages() -> Iterator[None]:
    """Shows the library's log on standard error, and lets any name be printed in any locale."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logger, handler = logging.getLogger("jaxtask"), LogHandler()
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
