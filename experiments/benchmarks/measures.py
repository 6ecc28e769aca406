"""TAD and conditional entropy beside SciPy and scikit-learn: warm time, first call and peak memory.

    python experiments/benchmarks/measures.py [--cub FOLDER] [--only TEXT] [--whole-peer] [--toy]

Each case runs in a process of its own, from NumPy inputs through the public function to a NumPy result, and
must agree with its peer. Times are medians. A slow peer does an even sample of the work, and its time is
scaled up; --whole-peer has it do all. Without --cub, the attributes are random.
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


def distance_case(options, way, count, peer=scipy_loop, method="exact", every=24):
    """Our call, the peer's, the share of the work that it does, and which of our values it should give."""
    import jaxtask

    rng = np.random.default_rng(0)
    novel, train = (
        rng.permuted(np.tile(classes, (max(n // options.shrink, 1), 1)), axis=1)[:, :way]
        for classes, n in ((np.arange(3, 200, 4), count), (np.arange(0, 200, 2), 10_000))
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


def matrix_case(options, rows, tasks, every):
    import jaxtask

    rng = np.random.default_rng(0)
    labels = rng.binomial(1, rng.uniform(0.1, 0.9, tasks), (rows // options.shrink, tasks))
    sources, targets = np.divmod(np.arange(0, tasks**2, 1 if options.whole_peer else every), tasks)
    column = cache(lambda task: labels[:, task].copy())  # Contiguous, which the peer reads faster.

    def peer():
        return [scikit_learn(column(s), column(t)) for s, t in zip(sources, targets, strict=True)]

    ours = partial(jaxtask.conditional_entropy_matrix, sources=labels, targets=labels)
    return ours, peer, len(sources) / tasks**2, (sources, targets)


def pair_case(options, rows, classes):
    import jaxtask

    rng = np.random.default_rng(0)
    source, target = (rng.integers(0, k, rows // options.shrink) for k in (classes, 2))
    ours = partial(
        jaxtask.conditional_entropy, source=source, target=target, num_source=classes, num_target=2
    )
    return ours, partial(scikit_learn, source, target), 1, ()


CASES = {
    "Exact TAD, 5-way | SciPy loop": partial(distance_case, way=5, count=2400),
    "Exact TAD, 5-way | marginal by cdist": partial(
        distance_case, way=5, count=2400, peer=scipy_marginal, every=1
    ),
    "Marginal TAD, 5-way | cdist": partial(
        distance_case, way=5, count=2400, peer=scipy_marginal, method="marginal", every=1
    ),
    "Exact TAD, 10-way, 240 novel tasks | SciPy loop": partial(distance_case, way=10, count=240, every=4),
    "Exact TAD, 20-way, 60 novel tasks | SciPy loop": partial(distance_case, way=20, count=60, every=3),
    "All pairs of 40 binary tasks | scikit-learn": partial(matrix_case, rows=ROWS, tasks=40, every=11),
    "One pair, 10,177 source classes | scikit-learn": partial(pair_case, rows=ROWS, classes=IDENTITIES),
    "10 x: exact TAD, 24,000 novel tasks | SciPy loop": partial(
        distance_case, way=5, count=24_000, every=240
    ),
    "10 x: all pairs, 2,025,990 rows | scikit-learn": partial(
        matrix_case, rows=10 * ROWS, tasks=40, every=163
    ),
    "10 x: all pairs, 400 tasks | scikit-learn": partial(matrix_case, rows=ROWS, tasks=400, every=1601),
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
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e6 / 1024
    )
    expected = timed(peer)[1]
    if same is not None:
        np.testing.assert_allclose(result[same], expected, atol=2e-6)
    theirs = median_time(peer, 2 / options.shrink) / share
    return (
        f"| {name} | {1e3 * warm:,.2f} | {1e3 * theirs:,.0f} | {theirs / warm:,.1f} "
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
