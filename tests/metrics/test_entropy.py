import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.stats import entropy
from sklearn.metrics import mutual_info_score
from sklearn.metrics.cluster import contingency_matrix, expected_mutual_information

import jaxtask
from jaxtask import conditional_entropy, conditional_entropy_matrix, entropy_table, hardness

LOG2 = np.log(2)


def close(value, tolerance=3e-6):
    return pytest.approx(jax.tree.map(float, value), abs=tolerance)


def reference(z, y):
    return entropy(np.unique(y, return_counts=True)[1]) - mutual_info_score(z, y)


def related(rows, sizes, seed=0):
    """Columns with the given numbers of classes, each copying a common cause in half of its rows."""
    rng = np.random.default_rng(seed)
    cause = rng.integers(0, 10**6, rows)
    return np.stack([np.where(rng.random(rows) < 0.5, cause, rng.integers(0, k, rows)) % k for k in sizes], 1)


def heldout(**arguments):
    return conditional_entropy(**arguments, estimator="heldout")


PAIR_METRICS = [
    conditional_entropy,
    heldout,
    jaxtask.nce,
    jaxtask.mutual_information,
    jaxtask.permutation_baseline,
]


def test_hand_worked_values():
    assert conditional_entropy(source=[7] * 4, target=[-1, 1, -1, 1]) == close(LOG2)
    assert conditional_entropy(source=[0, 1, 2, 3], target=[0, 0, 1, 1]) == 0
    assert conditional_entropy(source=[0, 0, 1, 1], target=[0, 1, 2, 3]) == close(LOG2)
    assert jaxtask.nce(source=[0, 0, 1, 1], target=[0, 1, 2, 3]) == close(-LOG2)
    assert hardness([3, 3, 3, 3]) == 0
    with pytest.raises(TypeError):
        conditional_entropy([0, 1], [0, 1])


@pytest.mark.parametrize("sizes", [(2, 2), (20, 7), (900, 900)])
def test_agrees_with_scikit_learn(sizes):
    z, y = related(1000, sizes).T
    stated = {"num_source": sizes[0], "num_target": sizes[1]}
    assert conditional_entropy(source=z, target=y) == close(reference(z, y))
    assert conditional_entropy(source=z, target=y, **stated) == close(reference(z, y))
    assert jaxtask.mutual_information(source=z, target=y) == close(mutual_info_score(z, y))
    assert hardness(y) == close(entropy(np.bincount(y)))
    chance = expected_mutual_information(contingency_matrix(z, y, sparse=True), 1000)
    assert jaxtask.permutation_baseline(source=z, target=y) == close(hardness(y) - chance, 1e-5)


def test_permutation_baseline_is_the_mean_over_all_permutations():
    z, y = [0, 0, 0, 0, 1, 1], [0, 0, 0, 0, 1, 2]
    mean = np.mean([reference(z, order) for order in set(itertools.permutations(y))])
    assert jaxtask.permutation_baseline(source=z, target=y) == close(mean)


@pytest.mark.parametrize(
    "recode",
    [
        lambda x: x + 1,
        lambda x: x * 1000 - 7,
        lambda x: x << 32,
        lambda x: x * 256,
        lambda x: (x * 60 - 128).astype(np.int8),
        lambda x: x.astype(np.uint64) + np.uint64(2**63),
        lambda x: 1 + x * 1e-12,
        lambda x: np.array(list("abcde"))[x],
        lambda x: [["a", 1, "1", 2.5, b"a"][i] for i in x],
        lambda x: [2**70 + int(i) for i in x],
        lambda x: pd.Series(x).astype(str).astype("category"),
        lambda x: np.datetime64("2020-01-01") + x.astype("timedelta64[D]"),
        jnp.asarray,
    ],
)
def test_labels_may_be_any_values(recode):
    z, y = related(60, (5, 5)).T
    assert conditional_entropy(source=recode(z), target=recode(y)) == close(reference(z, y))


@pytest.mark.parametrize(
    "target",
    [
        [0, 1, np.nan, 0, 1],
        ["a", "b", None, "a", "b"],
        ["a", "b", np.nan, "a", "b"],
        pd.array([0, 1, None, 0, 1], dtype="Int64"),
        pd.Series([False, True, None, False, True], dtype="boolean"),
        np.ma.masked_equal([0, 1, 9, 0, 1], 9),
    ],
)
def test_missing_labels_are_left_out(target):
    assert hardness(target) == close(LOG2)


@pytest.mark.parametrize("metric", PAIR_METRICS)
def test_masks_drop_rows_and_row_order_is_nothing(metric):
    z, y = related(90, (4, 3)).T
    keep = np.arange(90) % 3 > 0
    expected = metric(source=z[keep][::-1], target=y[keep][::-1])
    assert metric(source=np.where(keep, z, -9), target=y, where=keep, num_source=4) == close(expected)


@pytest.mark.parametrize("stated", [{}, {"num_source": 4, "num_target": 3}])
def test_same_values_under_transformations(stated):
    labels = related(4 * 300, (4, 3)).reshape(4, 300, 2)

    def function(x):
        return jnp.stack([metric(source=x[:, 0], target=x[:, 1], **stated) for metric in PAIR_METRICS])

    expected = np.array([function(x) for x in labels])
    np.testing.assert_allclose(jax.jit(jax.vmap(function))(labels), expected, atol=3e-6)
    np.testing.assert_allclose(jax.pmap(function, backend="cpu")(labels), expected, atol=3e-6)
    bare = jax.vmap(lambda x: conditional_entropy(source=x[:, 0], target=x[:, 1], **stated))
    np.testing.assert_allclose(bare(labels), expected[:, 0], atol=3e-6)


@pytest.mark.parametrize("estimator", ["plugin", "heldout"])
def test_whole_weights_repeat_rows(estimator):
    z, y, weights = related(90, (4, 3, 5)).T
    repeated = conditional_entropy(source=z.repeat(weights), target=y.repeat(weights), estimator=estimator)
    assert conditional_entropy(source=z, target=y, weights=weights, estimator=estimator) == close(repeated)


def test_weights_have_the_gradient_of_the_formula():
    z, y = np.array([0, 0, 0, 1, 1]), np.array([0, 0, 1, 1, 1])
    gradient = jax.grad(lambda w: conditional_entropy(source=z, target=y, weights=w))(jnp.ones(5))
    losses = -np.log([2 / 3, 2 / 3, 1 / 3, 1, 1])
    np.testing.assert_allclose(gradient, (losses - losses.mean()) / 5, atol=1e-6)


def test_counts_do_not_stall_past_two_to_the_24(large):
    y = np.zeros(2**24 + 2**23, np.int8)
    y[: 2**22] = 1
    assert hardness(y) == close(entropy([1, 5]))
    assert hardness(y, weights=np.full(len(y), 0.1, np.float32)) == close(entropy([1, 5]))


def test_the_number_of_rows_is_exact_past_two_to_the_24():
    labels = np.zeros((2**24 + 1, 1), np.int8)
    assert entropy_table(sources=labels, targets=labels).rows.item() == 2**24 + 1


def test_many_classes_on_both_sides_allocate_no_table():
    z = np.arange(200_000) // 2

    def function(z, y):
        return conditional_entropy(source=z, target=y, num_source=100_000, num_target=100_000)

    compiled = jax.jit(function).lower(z, z).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 50e6
    assert compiled(z, np.roll(z, 1)) == close(LOG2, 1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": [0, 1]}, "shape"),
        ({"source": [], "target": []}, "non-empty"),
        ({"source": np.eye(4)}, "shape"),
        ({"num_source": 3}, "label 3 in row 3"),
        ({"target": [0, -1, 1, 1], "num_target": 2}, "label -1"),
        ({"target": [0, 2**32, 1, 1], "num_target": 2}, "label 4294967296"),
        ({"target": [0, 0.5, 1, 1], "num_target": 2}, "label 0.5"),
        ({"target": list("abab"), "num_target": 2}, "text"),
        ({"num_source": 0}, "positive integer"),
        ({"where": [False] * 4}, "No row counts"),
        ({"where": [0, 1, 2, 3]}, "mask"),
        ({"weights": [1, -1, 1, 1]}, "0 or more"),
        ({"weights": [0, 0, 0, 0]}, "No row counts"),
        ({"weights": [0.5] * 4, "estimator": "heldout"}, "whole-number"),
        ({"estimator": "best"}, "plugin"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        conditional_entropy(**{"source": [0, 1, 2, 3], "target": [0, 0, 1, 1], **arguments})


@pytest.mark.parametrize("scale", [3e-38, 1e38])
def test_weights_at_the_ends_of_float32_give_no_number(scale):
    z, y, weights = np.zeros(4, int), np.array([0, 0, 1, 1]), np.array([3, 2, 0.1, 0.3]) * scale
    counts = jaxtask.LabelCounts.zeros(num_source=1, num_target=2)
    for function in (
        lambda w: conditional_entropy(source=z, target=y, weights=w),
        lambda w: conditional_entropy_matrix(sources=z[:, None], targets=y[:, None], weights=w),
        lambda w: jaxtask.soft_conditional_entropy(source=np.ones((4, 1)), target=np.eye(2)[y], weights=w),
        lambda w: counts.update(source=z, target=y, weights=w).hardness(),
    ):
        assert function(weights / scale).item() == close(entropy([5, 0.4]))
        with pytest.raises(ValueError, match=r"Scale them|a bad weight"):
            function(weights)
        assert np.isnan(jax.jit(function)(weights)).all()


def test_bad_traced_values_give_nan():
    @jax.jit
    def function(z, weights, where):
        return conditional_entropy(source=z, target=[0, 1, 1], num_source=2, weights=weights, where=where)

    good, ones, everything = np.array([0, 0, 1]), np.ones(3), np.ones(3, bool)
    assert function(good, ones, everything) == close(2 / 3 * LOG2)
    assert function(np.array([0, 0, 2]), ones, np.array([True, True, False])) == close(LOG2)
    for label in (2, -1, 256):
        assert np.isnan(function(np.array([0, 0, label]), ones, everything))
    assert np.isnan(function(good, -ones, everything))
    assert np.isnan(function(good, ones, ~everything))
    assert np.isnan(function(good, ones, np.array([1, 0.5, 1])))


def test_narrow_traced_labels_are_checked_against_a_wide_count():
    labels = np.array([0, 255, 3, 3], np.uint8)
    assert jax.jit(lambda y: hardness(y, num_classes=256))(labels) == close(1.5 * LOG2)
    assert np.isnan(jax.jit(lambda y: hardness(y, num_classes=2))(np.array([0, 2**32 - 1], np.uint32)))


@pytest.mark.parametrize("sizes", [(2, 2, 2), (2, 300, 9, 3)])
def test_matrix_and_table_use_the_rows_that_both_tasks_label(sizes):
    labels = related(700, sizes)
    given = np.random.default_rng(1).random(labels.shape) < 0.8
    table = entropy_table(sources=labels, targets=labels[:, :2], where=(given, given[:, :2]))
    for s, t in np.ndindex(len(sizes), 2):
        both = given[:, s] & given[:, t]
        z, y = labels[both, s], labels[both, t]
        counts = np.bincount(y)
        chance = expected_mutual_information(contingency_matrix(z, y, sparse=True), len(y))
        expected = {
            "conditional_entropy": reference(z, y),
            "hardness": entropy(counts),
            "mutual_information": mutual_info_score(z, y),
            "majority_error": 1 - counts.max() / len(y),
            "rows": len(y),
            "source_classes": len(set(z)),
            "shuffled": entropy(counts) - chance,
        }
        assert {name: float(getattr(table, name)[s, t]) for name in expected} == close(expected, 1e-5)
    both = given[:, 1] & given[:, 0]
    assert table.heldout[1, 0] == close(heldout(source=labels[:, 1], target=labels[:, 0], where=both))


@pytest.mark.parametrize("counts", [None, 20, (2, 20, 3)])
def test_matrix_traced_and_weighted(counts):
    labels, weights = related(200, (2, 20, 3)), np.arange(200) % 3
    repeated = labels.repeat(weights, 0)
    expected = [[reference(z, y) for y in repeated.T] for z in repeated.T]

    def function(x, weights=None):
        return conditional_entropy_matrix(
            sources=x, targets=x, num_source=counts, num_target=counts, weights=weights
        )

    np.testing.assert_allclose(jax.jit(function)(repeated), expected, atol=3e-6)
    np.testing.assert_allclose(function(labels, weights), expected, atol=3e-6)


@pytest.mark.parametrize("rows", [31, 32, 33, 480, 512])
def test_matrix_counts_the_rows_of_a_last_partial_word(rows):
    labels = related(rows, (2, 3, 2))
    expected = [[reference(z, y) for y in labels.T] for z in labels.T]
    np.testing.assert_allclose(
        conditional_entropy_matrix(sources=labels, targets=labels), expected, atol=3e-6
    )


@pytest.mark.parametrize("share", [1, 0.99])
def test_table_of_many_rows_agrees_with_scikit_learn_and_with_the_traced_one(share):
    sizes = (2, 3, 300, 400)
    labels = related(2**16 + 5, sizes)
    given = np.random.default_rng(1).random(labels.shape) < share
    table = entropy_table(sources=labels, targets=labels, where=(given, given))
    for s, t in np.ndindex(4, 4):
        both = given[:, s] & given[:, t]
        assert table.conditional_entropy[s, t] == close(reference(labels[both, s], labels[both, t]), 1e-5)
    traced = jax.jit(
        lambda x: entropy_table(
            sources=x[:, 2:], targets=x, num_source=400, num_target=sizes, where=(given[:, 2:], given)
        )
    )
    for found, expected in zip(table, traced(labels), strict=True):
        assert isinstance(found, jax.Array) and found.dtype == expected.dtype
        np.testing.assert_allclose(found[2:], expected, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64, ">i4", float])
@pytest.mark.parametrize("shift", [0, 7, -3])
def test_pair_of_many_rows_with_gaps_between_labels(dtype, shift):
    z, y = (3 * related(2**16, (30, 2)) + shift).astype(dtype).T
    assert conditional_entropy(source=z, target=y) == close(reference(z.astype(int), y.astype(int)))


@pytest.mark.parametrize("metric", PAIR_METRICS)
def test_many_rows_of_which_none_counts_are_refused(metric):
    for classes in (2, 1000):
        labels = np.arange(2**16) % classes
        with pytest.raises(ValueError, match="No row counts"):
            metric(source=labels, target=labels, where=labels < 0)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, bool])
@pytest.mark.parametrize("order", ["C", "F"])
def test_binary_matrix_in_several_steps_leaves_its_labels_alone(dtype, order):
    labels = np.array(related(20_003, (2,) * 40), dtype, order=order)
    before = labels.copy()
    found = conditional_entropy_matrix(sources=labels, targets=labels)
    assert [found[s, 39 - s] for s in (0, 7)] == close(
        [reference(before[:, s], before[:, 39 - s]) for s in (0, 7)]
    )
    assert labels.flags.writeable and (labels == before).all()


def test_matrix_of_many_tasks_in_tiles():
    labels = related(100, [2] * 401)
    matrix = conditional_entropy_matrix(sources=np.asfortranarray(labels), targets=labels[:, ::-1])
    for s, t in [(0, 0), (200, 17), (201, 400), (400, 3)]:
        assert matrix[s, t] == close(reference(labels[:, s], labels[:, 400 - t]))


def test_matrix_marks_only_the_pairs_it_cannot_give():
    frame = pd.DataFrame({"a": ["x", "y", None, None], "b": [None, None, 1, 2]})
    assert np.isnan(conditional_entropy_matrix(sources=frame, targets=frame)).tolist() == [[0, 1], [1, 0]]
    traced = jax.jit(
        lambda x: conditional_entropy_matrix(sources=x, targets=x[:, :1], num_source=2, num_target=2)
    )
    assert np.isnan(traced(np.array([[0, 1], [1, 2]]))).tolist() == [[False], [True]]


def test_too_large_a_matrix_is_refused():
    wide = np.zeros((2, 100_000), np.int8)
    with pytest.raises(ValueError, match="limit"):
        conditional_entropy_matrix(sources=wide, targets=wide)


def test_heldout_is_free_of_the_small_sample_bias():
    rng = np.random.default_rng(0)
    z, y = rng.integers(0, 1000, 1000), rng.integers(0, 10, 1000)
    assert conditional_entropy(source=z, target=y) == close(0.5, 0.05)
    assert heldout(source=z, target=y) == close(np.log(10), 0.1)
    z = np.arange(1000) // 20
    assert heldout(source=z, target=z % 10) < 0.1


def test_heldout_equals_leaving_each_row_out():
    z, y = related(60, (6, 3)).T

    def loss(strength):
        chances = []
        for row in range(60):
            zs, ys = np.delete(z, row), np.delete(y, row)
            marginal = ((ys == y[row]).sum() + 0.5) / (59 + 1.5)
            peers = ys[zs == z[row]]
            chances.append(((peers == y[row]).sum() + strength * marginal) / (len(peers) + strength))
        return -np.log(chances).mean()

    assert heldout(source=z, target=y) == close(min(loss(s) for s in np.geomspace(0.01, 1e4, 60)), 1e-3)


def test_comparison_finds_the_better_source_and_seldom_a_false_one():
    def compare(key, noise):
        keys = jax.random.split(key, 6)
        y = jax.random.randint(keys[0], (200,), 0, 3)
        first, second = (
            jnp.where(
                jax.random.uniform(keys[i], (200,)) < p, jax.random.randint(keys[i + 2], (200,), 0, 9), y
            )
            for i, p in ((1, noise[0]), (2, noise[1]))
        )
        found = jaxtask.compare_sources(jax.random.key(1), first=first, second=second, target=y)
        return found, (first, second, y)

    keys = jax.random.split(jax.random.key(0), 60)
    many = jax.jit(lambda noise: jax.vmap(compare, (0, None))(keys, noise))  # One draw of resamples for all.
    found, (first, second, y) = many((0.3, 0.7))
    assert (found.high < 0).mean() > 0.9
    difference = heldout(source=first[0], target=y[0]) - heldout(source=second[0], target=y[0])
    assert found.difference[0] == close(difference)
    for noise in (0.5, 1.0):
        found, _ = many((noise, noise))
        assert ((found.high < 0) | (found.low > 0)).mean() < 0.12


def test_comparison_uses_rows_with_all_three_labels():
    found = jaxtask.compare_sources(
        jax.random.key(0), first=["a", "b", "a", None], second=[0, 1, 0, 1], target=[0, 1, 0, 0]
    )
    assert (found.rows, found.difference, found.low, found.high) == (3, 0, 0, 0)


def test_transfer_bound_holds_for_the_papers_head():
    rng = np.random.default_rng(0)
    z, y = related(200, (4, 3)).T
    model = np.asarray(jax.nn.softmax(3 * np.eye(4)[z] + rng.normal(size=(200, 4))))
    table = contingency_matrix(z, y)
    head = model @ (table / table.sum(1, keepdims=True))
    likelihood = np.log(model[np.arange(200), z]).mean()
    bound = jaxtask.transfer_bound(source_log_likelihood=likelihood, source=z, target=y)
    assert bound == close(likelihood - reference(z, y))
    assert np.log(head[np.arange(200), y]).mean() >= bound
    with pytest.raises(ValueError, match="negative"):
        jaxtask.transfer_bound(source_log_likelihood=0.3, source=z, target=y)


def test_the_nulls_of_an_arrow_dictionary_are_missing():
    labels = pa.array(["a", None, "b", None]).dictionary_encode()
    for given in labels, pa.chunked_array([labels]), pd.Series(pd.arrays.ArrowExtensionArray(labels)):
        assert jaxtask.hardness(given) == pytest.approx(np.log(2))


@pytest.mark.parametrize(("tasks", "missing"), [((40, 2), 0), ((3, 40), 0.1), ((40, 1), 0)])
def test_long_sides_of_different_widths_keep_their_rows_together(tasks, missing):
    rng = np.random.default_rng(0)
    cause = rng.integers(0, 2, (120_003, 1))
    z, y = (cause ^ (rng.random((len(cause), count)) < 0.1) for count in tasks)
    known = rng.random(len(cause)) >= missing
    expected = entropy(np.bincount(y[known, 0])) - mutual_info_score(z[known, -1], y[known, 0])

    def last(targets):
        return jaxtask.conditional_entropy_matrix(sources=z, targets=targets, num_target=2, where=known)[
            -1, 0
        ]

    assert [last(y), jax.jit(last)(y)] == pytest.approx([expected] * 2, abs=1e-5)


def test_a_failed_traced_check_spoils_its_own_call_alone():
    def both(labels):
        return hardness(labels, num_classes=2), hardness(labels, num_classes=3)

    with jax.checking_leaks():
        bad, good = jax.jit(both)(np.arange(3))
    assert np.isnan(bad) and good == close(np.log(3))
    with pytest.raises(ValueError, match="label 2"):
        both(np.arange(3))
    assert hardness([0, 1]) == close(LOG2)
