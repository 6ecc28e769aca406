import ctypes
import gc
import os
import platform
import sys
from pathlib import Path

import jax
import psutil
import pytest

os.environ["NO_GCE_CHECK"] = "true"
os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Its own pool keeps what it frees.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Most of the tests' time goes to compiling small programs. Set XLA_FLAGS, even to nothing, to optimise them.
QUICK = "--xla_backend_optimization_level=0"
if jax.__version_info__ < (0, 11):  # XLA stops at a flag that it does not know.
    QUICK += " --xla_cpu_use_fusion_emitters=false"  # The older emitters compile faster still.
    QUICK += " --xla_cpu_parallel_codegen_split_count=1 --xla_cpu_opt_preset=CPU_OPT_PRESET_FAST_COMPILE"
os.environ.setdefault("XLA_FLAGS", QUICK)
jax.config.update("jax_num_cpu_devices", 4)
gc.set_threshold(50_000, 20, 20)  # JAX's caches make each full collection slow.
MOST_MEMORY = 1.4e9
GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
if GLIBC:
    GLIBC.mallopt(-8, 1)  # M_ARENA_MAX: otherwise each of XLA's threads keeps the memory that it has freed.


def pytest_collection_finish():
    """What has been imported stays, so no garbage collection need look at it."""
    gc.freeze()


def pytest_sessionfinish():
    """Spares pytest's last collections, which take so long that xdist interrupts its worker."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the tests out of the user's cache, and compiles each program once."""
    os.environ["JAXTASK_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    compiled = Path(__file__).parent.parent / ".pytest_cache" / "compiled"
    shared = {"jax_compilation_cache_dir": str(compiled), "jax_persistent_cache_min_compile_time_secs": 0.0}
    for name, value in shared.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)  # For the processes that tests start.


def release_memory(most=MOST_MEMORY):
    """JAX keeps every program that it has compiled. Forgetting them costs time, so it is done rarely."""
    peers = 0.45e9 if "torch" in sys.modules else 0  # What importing them takes, which cannot be freed.
    if psutil.Process().memory_info().rss > most + peers:
        jax.clear_caches()
        gc.collect()
        if GLIBC:
            GLIBC.malloc_trim(0)


@pytest.fixture(scope="module", autouse=True)
def bounded_memory():
    yield
    release_memory()


@pytest.fixture
def large(monkeypatch):
    """For a test of a full-size network or of millions of rows: free memory, and one copy of the weights."""
    first = jax.local_devices()[:1]
    for name, answer in {"devices": first, "local_devices": first, "local_device_count": 1}.items():
        monkeypatch.setattr(jax, name, lambda answer=answer: answer)
    release_memory(0.7 * MOST_MEMORY)
    yield
    release_memory()


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets."""
    if not os.environ.get("JAXTASK_DATA"):
        pytest.skip("JAXTASK_DATA is not set")
    return Path(os.environ["JAXTASK_DATA"])
