"""TAD and conditional entropy, from NumPy inputs to a NumPy result, beside SciPy, scikit-learn and NumPy."""

from functools import cache, partial

import numpy as np

from experiments.benchmarks.timing import ANYWHERE, Benchmark, Case, Peer, difference

ROWS, IDENTITIES = 202_599, 10_177  # as in CelebA
TOLERANCE = 2e-6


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


def numpy_bincount(source, target, classes=IDENTITIES):
    return conditional_entropies(
        np.bincount(target * classes + source, minlength=2 * classes).reshape(2, -1).T
    )


def distances(folder, toy, way, count, against, every=1, method="exact"):
    """The loop does one in ``every`` novel tasks. There are as many classes and attributes as in CUB."""
    import jaxtask

    rng = np.random.default_rng(0)
    attributes = (rng.random((200, 108)) < 0.2).astype(float)
    # Where CUB's novel and base classes are too few to differ much, tasks are drawn from more.
    pools = np.arange(3, 200, 4), np.arange(0, 200, 2)
    if way > 20:
        pools = (np.arange(1, 200, 2), pools[1]) if way <= 50 else (np.arange(200),) * 2
    sizes = (4, 20) if toy else (count, against)
    novel, train = (
        rng.permuted(np.tile(classes, (size, 1)), axis=1)[:, :way]
        for classes, size in zip(pools, sizes, strict=True)
    )
    some = novel[::every]
    loop = Peer("SciPy loop", partial(scipy_loop, attributes, some, train), len(some) / len(novel))
    marginal = Peer("Marginal TAD by `cdist`", partial(scipy_marginal, attributes, novel, train))
    formula, peers = scipy_loop, [loop, marginal] if way == 5 else [loop]
    if method == "marginal":
        formula, peers = scipy_marginal, [marginal._replace(name="`cdist`")]
    return Case(
        lambda: np.asarray(
            jaxtask.mean_task_distance(attributes, novel_tasks=novel, train_tasks=train, method=method)
        ),
        lambda found: difference(found[:4], formula(attributes, novel[:4], train)),
        TOLERANCE,
        peers,
    )


def all_pairs(folder, toy, rows, tasks, every=None, dtype=np.int8):
    """Beside NumPy, scikit-learn may do one in ``every`` pairs."""
    import jaxtask

    rng = np.random.default_rng(0)
    draws = rng.integers(0, 100, (1000 if toy else rows, tasks), np.int8)
    labels = (draws < rng.integers(10, 90, tasks)).astype(dtype)
    pairs = np.transpose(np.divmod(np.arange(0, tasks**2, every or 1), tasks))
    column = cache(lambda task: labels[:, task].copy())  # Contiguous, which the peer reads faster.

    def one_by_one():
        return [scikit_learn(column(source), column(target)) for source, target in pairs]

    peers = [Peer("scikit-learn", one_by_one, len(pairs) / tasks**2)] if every else []
    return Case(
        lambda: np.asarray(jaxtask.conditional_entropy_matrix(sources=labels, targets=labels)),
        lambda found: difference(found, numpy_gram(labels)),
        TOLERANCE,
        [*peers, Peer("NumPy's X'X", partial(numpy_gram, labels))],
    )


def one_pair(folder, toy):
    import jaxtask

    rng = np.random.default_rng(0)
    source, target = (rng.integers(0, count, 1000 if toy else ROWS, np.int32) for count in (IDENTITIES, 2))
    return Case(
        lambda: float(
            jaxtask.conditional_entropy(source=source, target=target, num_source=IDENTITIES, num_target=2)
        ),
        lambda found: difference(found, scikit_learn(source, target)),
        TOLERANCE,
        [
            Peer("scikit-learn", partial(scikit_learn, source, target)),
            Peer("`bincount`", partial(numpy_bincount, source, target)),
        ],
    )


BENCHMARKS = [
    Benchmark("Exact TAD, 2,400 x 10,000 5-way tasks", distances, (5, 2400, 10_000, 48), ANYWHERE),
    Benchmark("Marginal TAD, the same tasks", distances, (5, 2400, 10_000, 1, "marginal")),
    Benchmark("Exact TAD, 120 x 10,000 10-way tasks", distances, (10, 120, 10_000, 8)),
    Benchmark("Exact TAD, 4 x 500 32-way tasks", distances, (32, 4, 500)),
    Benchmark("Exact TAD, 32 x 2,000 32-way tasks", distances, (32, 32, 2000, 4)),
    Benchmark("Exact TAD, 4 x 2,000 100-way tasks", distances, (100, 4, 2000, 2)),
    Benchmark("Entropy of all pairs of 40 tasks", all_pairs, (ROWS, 40, 37), ANYWHERE),
    Benchmark("Entropy of the same pairs, from int64", all_pairs, (ROWS, 40, None, np.int64)),
    Benchmark("Entropy of the same pairs, ten times the rows", all_pairs, (10 * ROWS, 40)),
    Benchmark("Entropy of one pair, 10,177 source classes", one_pair),
]
