"""Jobs of several processes."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax
from jax.experimental import multihost_utils

from jaxtask._core.errors import InputError


def join_hosts(coordinator: str | None = None, *, hosts: int | None = None, host: int | None = None) -> int:
    """Joins a job of several processes, before any other use of JAX, and returns this one's number.

    Without arguments, JAX finds the others from a TPU pod, Slurm or MPI. Otherwise give the ``HOST:PORT`` at
    which host 0 will listen, the number of ``hosts``, and this ``host``'s number.
    """
    by_hand = (coordinator, hosts, host) != (None, None, None)
    if by_hand and (not coordinator or hosts is None or host is None or not 0 <= host < hosts):
        raise InputError(
            "To join by hand, give the coordinator, the number of hosts N, and a host in 0..N-1."
        )
    loopback = (coordinator or "").startswith(("127.", "localhost:", "[::1]"))
    try:
        jax.distributed.initialize(
            coordinator,
            hosts,
            host,
            cluster_detection_method="deactivate" if by_hand else None,
            coordinator_bind_address=coordinator if loopback else None,
        )
    except (RuntimeError, ValueError) as error:
        raise ConnectionError(
            f"Could not join the other hosts: {error} Check the coordinator and the hosts' numbers."
        ) from error
    return jax.process_index()


@contextmanager
def together() -> Iterator[None]:
    """Lets no host leave the block before all have reached its end, with or without an error.

    A process that exits waits only five minutes for the others, and then aborts them.
    """
    try:
        yield
    except Exception:
        _wait_for_all()
        raise
    _wait_for_all()


def _wait_for_all() -> None:
    """Of JAX's barriers, only this one has no time limit."""
    if jax.process_count() > 1:
        with multihost_utils.live_devices(jax.devices()):
            pass
