import os
import subprocess
import sys
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pytest

from jaxtask._core import cache

WRITER = """
import sys
import numpy as np
from jaxtask._core import cache

for start in range(0, int(sys.argv[1]), 50):
    def compute(missing):
        yield missing, np.repeat(start + np.float32(missing)[:, None], 500, 1)

    rows = cache.cached_rows(cache.entry("features", "shared"), [str(start + i) for i in range(50)], compute)
    assert [row[-1] for row in rows] == list(range(start, start + 50))
    print(flush=True)
"""


class Fit(NamedTuple):
    weights: np.ndarray
    details: dict


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXTASK_CACHE", str(tmp_path / "a cache?"))


def numbered(numbers, width=500):
    """Fetches rows that are filled with their numbers, and returns the numbers that had to be computed."""
    numbers, computed = np.array(numbers), []

    def compute(missing):
        computed.extend(numbers[missing])
        yield missing, np.repeat(np.float32(numbers[missing])[:, None], width, 1)

    rows = cache.cached_rows(cache.entry("features", "shared"), list(map(str, numbers)), compute)
    np.testing.assert_array_equal(
        np.array(rows), np.repeat(np.float32(numbers)[:, None], width, 1), strict=True
    )
    return computed


def test_a_nested_result_is_the_same_whether_computed_or_cached():
    result = [Fit(jnp.eye(2), {3: (None, "é\udcff", True), "top": np.int8(4), "none": []}), float("inf")]
    path = cache.entry("estimates", 1)
    first, again = cache.cached(path, lambda: result), cache.cached(path, pytest.fail)
    assert first[1] == again[1] > 0
    for fit, number in (first[0], again[0]):
        assert (type(fit), type(fit.weights), type(fit.details["top"])) == (Fit, np.ndarray, np.int8)
        assert (fit.weights.tolist(), fit.details, number) == ([[1, 0], [0, 1]], result[0].details, np.inf)


def test_quick_results_objects_and_changed_tuples_are_not_served(monkeypatch):
    path = cache.entry("estimates", 1)
    assert cache.cached(path, lambda: 1, above=60)[0] == 1 and not cache.entries()
    with pytest.raises(ValueError, match="allow_pickle"):
        cache.cached(path, lambda: np.array([object()]))
    cache.cached(path, lambda: Fit(np.ones(1), {}))
    monkeypatch.delitem(globals(), "Fit")
    assert cache.cached(path, lambda: 2)[0] == 2


@pytest.mark.parametrize("shape", [(), (3,), (2, 3)])
def test_rows_keep_their_shape_and_a_skipped_key_has_none(shape):
    values, path = np.random.default_rng(0).random((2, *shape)).astype(np.float16), cache.entry("clip")
    cache.cached_rows(path, ["a", "b"], lambda missing: [(missing, values)])
    b, absent, a, twice = cache.cached_rows(path, ["b", "c", "a", "b"], lambda missing: [])
    np.testing.assert_array_equal(np.array([a, b, twice]), values[[0, 1, 1]], strict=True)
    assert absent is None


def test_damage_anywhere_never_gives_a_wrong_row():
    numbered(range(40))
    (path,), rng = cache.entries(), np.random.default_rng(0)
    whole = path.read_bytes()
    for place in [*range(0, 120, 8), *range(7800, 8192, 16), *range(8192, len(whole), 2048)]:
        for damaged in (whole[:place], whole[:place] + rng.bytes(8) + whole[place + 8 :]):
            path.write_bytes(damaged)
            numbered(range(40))
    path.write_bytes(b"no database" * 100)
    assert len(numbered(range(40))) == 40 and not numbered(range(40))


def test_one_entry_stays_within_the_limit_and_keeps_what_is_in_use(monkeypatch):
    monkeypatch.setenv("JAXTASK_CACHE_GB", "0.001")
    for start in range(0, 2000, 100):
        numbered([*range(10), *range(start, start + 100)])
        assert cache.sizes()["features"] <= 1e6
    assert not numbered([*range(10), *range(1800, 2000)]) and numbered([10])


def test_processes_share_an_entry_and_a_kill_loses_nothing():
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    killed, *others = (
        subprocess.Popen([sys.executable, "-c", WRITER, str(count)], stdout=subprocess.PIPE, env=environment)
        for count in (10**7, 2000, 2000)
    )
    with killed:
        for _ in range(50):
            killed.stdout.readline()
        killed.kill()
    for process in others:
        process.communicate()
        assert process.returncode == 0
    assert not numbered(range(2500))
