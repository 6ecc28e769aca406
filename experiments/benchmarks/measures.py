"""TAD and conditional entropy beside SciPy and scikit-learn: warm time, first call and peak memory.

    python experiments/benchmarks/measures.py [--cub FOLDER] [--only TEXT] [--whole-peer] [--toy]

Each case runs in a process of its own, from NumPy inputs through the public function to a NumPy result, and
must agree with its peer. Times are medians. A slow peer does an even sample of the work, and its time is
scaled up; --whole-peer has it do all. Without --cub, the attributes are random. Labels are int8 in a
matrix and int32 in a pair. NumPy's X'X and bincount are the strongest plain peers; they check nothing.
"""

import argparse
import multiprocessing
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

import numpy as np

ROWS, IDENTITIES = 202_599, 10_177


def timed(function):
    start = time.perf_counter()
    result = np.asarray(function())
    return time.perf_counter() - start, result


def median_time(function, seconds):
    times = [timed(function)[0]]
    while sum(times) < seconds and len(times) < 200:
        times.append(timed(function)[0])
    return statistics.median(times)


def peak_megabytes():
    return (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    )


def scipy_loop(attributes, novel, train):
    """Nothing but the solver is in the inner loop: costs are gathered before it, and summed after."""
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    table, means = cdist(attributes, attributes, "cityblock") / attributes.shape[1], []
    for task in novel:
        costs = np.ascontiguousarray(table[task][:, train].transpose(1, 0, 2))
        columns = np.array([linear_sum_assignment(cost)[1] for cost in costs])
        means.append(np.take_along_axis(costs, columns[..., None], 2).mean())
    return means


def scipy_marginal(attributes, novel, train):
    from scipy.spatial.distance import cdist

    distances = cdist(attributes[novel].mean(1), attributes[train].mean(1), "cityblock")
    return distances.mean(1) / attributes.shape[1]


def scikit_learn(source, target):
    from sklearn.metrics import mutual_info_score

    shares = np.bincount(target) / len(target)
    return -(shares * np.log(shares)).sum() - mutual_info_score(source, target)


def conditional_entropies(joint):
    """Of tables whose first two axes are the source's and the target's classes."""
    return -(joint * np.log(joint.clip(1) / joint.sum(1, keepdims=True).clip(1))).sum((0, 1)) / joint.sum(
        (0, 1)
    )


def numpy_gram(labels):
    """X'X in float32 counts the rows where both tasks say yes, and the other cells follow."""
    x = labels.astype(np.float32)
    both = (x.T @ x).astype(float)
    source, target = np.diag(both)[:, None] - both, np.diag(both)[None] - both
    return conditional_entropies(np.array([[len(x) - source - target - both, target], [source, both]]))


def numpy_bincount(source, target, classes):
    return conditional_entropies(
        np.bincount(target * classes + source, minlength=2 * classes).reshape(2, -1).T
    )


def distance_case(options, way, count, peer=scipy_loop, method="exact", every=24):
    """Our call, the peer's, the share of the work that it does, and which of our values it should give."""
    import jaxtask

    rng = np.random.default_rng(0)
    # CUB's novel and base classes. Where those are too few to differ much, tasks are drawn from more.
    pools = np.arange(3, 200, 4), np.arange(0, 200, 2)
    if way > 20:
        pools = (np.arange(1, 200, 2), pools[1]) if way <= 50 else (np.arange(200),) * 2
    novel, train = (
        rng.permuted(np.tile(classes, (max(n // options.shrink, 1), 1)), axis=1)[:, :way]
        for classes, n in zip(pools, (count, 10_000 if way <= 20 else 2000), strict=True)
    )
    sample = slice(None, None, 1 if options.whole_peer else every)
    ours = partial(
        jaxtask.mean_task_distance, options.attributes, novel_tasks=novel, train_tasks=train, method=method
    )
    same = sample if (method == "exact") == (peer is scipy_loop) else None
    return (
        ours,
        partial(peer, options.attributes, novel[sample], train),
        len(novel[sample]) / len(novel),
        same,
    )


def matrix_case(options, rows, tasks, every=None, dtype=np.int8):
    """Without ``every``, the peer is NumPy."""
    import jaxtask

    rng = np.random.default_rng(0)
    draws = rng.integers(0, 100, (rows // options.shrink, tasks), np.int8)
    labels = (draws < rng.integers(10, 90, tasks)).astype(dtype)
    ours = partial(jaxtask.conditional_entropy_matrix, sources=labels, targets=labels)
    if every is None:
        return ours, partial(numpy_gram, labels), 1, ()
    sources, targets = np.divmod(np.arange(0, tasks**2, 1 if options.whole_peer else every), tasks)
    column = cache(lambda task: labels[:, task].copy())  # Contiguous, which the peer reads faster.

    def peer():
        return [scikit_learn(column(s), column(t)) for s, t in zip(sources, targets, strict=True)]

    return ours, peer, len(sources) / tasks**2, (sources, targets)


def pair_case(options, rows, classes, counts=True, plain=False):
    import jaxtask

    rng = np.random.default_rng(0)
    source, target = (rng.integers(0, k, rows // options.shrink, np.int32) for k in (classes, 2))
    given = {"num_source": classes, "num_target": 2} if counts else {}
    ours = partial(jaxtask.conditional_entropy, source=source, target=target, **given)
    peer = partial(numpy_bincount, classes=classes) if plain else scikit_learn
    return ours, partial(peer, source, target), 1, ()


CASES = {
    "Exact TAD, 5-way | SciPy loop": partial(distance_case, way=5, count=2400),
    "Exact TAD, 5-way | marginal by cdist": partial(
        distance_case, way=5, count=2400, peer=scipy_marginal, every=1
    ),
    "Marginal TAD, 5-way | cdist": partial(
        distance_case, way=5, count=2400, peer=scipy_marginal, method="marginal", every=1
    ),
    "Exact TAD, 10-way, 240 novel tasks | SciPy loop": partial(distance_case, way=10, count=240, every=12),
    "Exact TAD, 20-way, 60 novel tasks | SciPy loop": partial(distance_case, way=20, count=60, every=10),
    "Exact TAD, 32-way, 32 x 2,000 tasks | SciPy loop": partial(distance_case, way=32, count=32, every=4),
    "Exact TAD, 50-way, 16 x 2,000 tasks | SciPy loop": partial(distance_case, way=50, count=16, every=4),
    "Exact TAD, 100-way, 4 x 2,000 tasks | SciPy loop": partial(distance_case, way=100, count=4, every=2),
    "All pairs of 40 binary tasks | scikit-learn": partial(matrix_case, rows=ROWS, tasks=40, every=37),
    "All pairs of 40 binary tasks | NumPy's X'X": partial(matrix_case, rows=ROWS, tasks=40),
    "All pairs, from int64 | NumPy's X'X": partial(matrix_case, rows=ROWS, tasks=40, dtype=np.int64),
    "One pair, 10,177 source classes | scikit-learn": partial(pair_case, rows=ROWS, classes=IDENTITIES),
    "One pair, counts not given | scikit-learn": partial(
        pair_case, rows=ROWS, classes=IDENTITIES, counts=False
    ),
    "One pair, 10,177 source classes | NumPy's bincount": partial(
        pair_case, rows=ROWS, classes=IDENTITIES, plain=True
    ),
    "10 x: exact TAD, 24,000 novel tasks | SciPy loop": partial(
        distance_case, way=5, count=24_000, every=240
    ),
    "10 x: all pairs, 2,025,990 rows | NumPy's X'X": partial(matrix_case, rows=10 * ROWS, tasks=40),
    "10 x: all pairs, 400 tasks | NumPy's X'X": partial(matrix_case, rows=ROWS, tasks=400),
    "10 x: one pair, rows and classes | scikit-learn": partial(
        pair_case, rows=10 * ROWS, classes=10 * IDENTITIES
    ),
}


def measure(name, options):
    import jax

    device = jax.devices()[0]
    ours, peer, share, same = CASES[name](options)
    first, result = timed(ours)
    warm = median_time(ours, 2 / options.shrink)
    peak = peak_megabytes()
    expected = timed(peer)[1]
    if same is not None:
        np.testing.assert_allclose(result[same], expected, atol=2e-6)
    theirs = median_time(peer, 2 / options.shrink) / share
    return (
        f"| {name} | {1e3 * warm:,.2f} | {1e3 * theirs:,.1f} | {theirs / warm:,.1f} "
        f"| {first:.2f} | {peak:,.0f} | {device.device_kind} |"
    )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cub", help="The CUB_200_2011 folder, for its 108 attributes.")
    parser.add_argument("--only", default="", help="Only the cases with this text in their name.")
    parser.add_argument("--whole-peer", action="store_true", help="Let slow peers do all of the work.")
    parser.add_argument(
        "--toy", dest="shrink", action="store_const", const=200, default=1, help="A quick check."
    )
    options = parser.parse_args(arguments)
    if options.cub:
        from jaxtask.data import load

        options.attributes = load(options.cub).attributes.values.astype(float)
    else:
        options.attributes = (np.random.default_rng(0).random((200, 108)) < 0.2).astype(float)

    print("| Work | Peer | jaxtask, ms | Peer, ms | Times faster | First call, s | Peak host MB | Device |")
    print("|---|---|--:|--:|--:|--:|--:|---|")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in (name for name in CASES if options.only in name):
            print(pool.submit(measure, name, options).result(), flush=True)


if __name__ == "__main__":
    main()
