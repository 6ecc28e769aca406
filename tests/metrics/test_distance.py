import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import jaxtask
from jaxtask import class_distances, match, mean_task_distance, task_distance, task_distance_matrix
from jaxtask.metrics._backend import map_in_parallel

SMOOTH = np.random.default_rng(0).random((40, 9))
BINARY = (SMOOTH < 0.4).astype(float)  # Many ties.


def tasks(count, way, seed=0, classes=40):
    return np.random.default_rng(seed).random((count, classes)).argsort(1)[:, :way]


def reference(a, b, method="exact"):
    if method == "marginal":
        return np.abs(a.mean(0) - b.mean(0)).mean()
    cost = cdist(a, b, "cityblock") / a.shape[1]
    return cost[linear_sum_assignment(cost)].mean()


def reference_matrix(attributes, novel, train, method="exact"):
    return np.array([[reference(attributes[a], attributes[b], method) for b in train] for a in novel])


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_hand_worked_tasks():
    a, b = [[0, 0], [1, 1]], [[0, 1], [1, 0]]
    assert (task_distance(a, b), task_distance(a, b, method="marginal")) == (0.5, 0)


def test_class_distances():
    assert_close(class_distances(SMOOTH, BINARY[:7]), cdist(SMOOTH, BINARY[:7], "cityblock") / 9)
    as_distributions = np.stack([SMOOTH, 1 - SMOOTH], -1)
    assert_close(class_distances(as_distributions, as_distributions), class_distances(SMOOTH, SMOOTH))
    assert class_distances([[[1, 0, 0], [0.5, 0.5, 0]]], [[[0, 0, 1], [0, 0.5, 0.5]]]) == 0.75


def test_unknown_attributes_do_not_enter():
    a, known = np.array([[0.5, -1, 1]]), np.array([[True, False, True]])
    assert class_distances(a, [[0, 0, 0]], where=(known, None)) == 0.75
    with pytest.raises(ValueError, match="no attribute that is known for both"):
        class_distances(a, [[0, 0, 0]], where=(known, ~known))


@pytest.mark.parametrize("method", ["exact", "marginal"])
def test_masks_in_bulk_equal_masks_of_one_pair(method):
    known = np.random.default_rng(1).random(SMOOTH.shape) < 0.8
    values, novel, train = np.where(known, SMOOTH, np.nan), tasks(2, 3), tasks(3, 3, 1)
    expected = [
        [task_distance(values[a], values[b], method, where=(known[a], known[b])) for b in train]
        for a in novel
    ]
    assert_close(
        task_distance_matrix(values, novel_tasks=novel, train_tasks=train, method=method, where=known),
        expected,
    )
    if method == "marginal":
        gap = np.nanmean(values[novel[0]], 0) - np.nanmean(values[train[0]], 0)
        assert_close(expected[0][0], np.nanmean(np.abs(gap)))


def test_a_class_of_which_nothing_is_known_spoils_only_its_tasks():
    known = np.arange(40)[:, None].repeat(9, 1) != 5

    def function(novel):
        return mean_task_distance(SMOOTH, novel_tasks=novel, train_tasks=[[2, 3]], where=known)

    assert np.isnan(jax.jit(function)(np.array([[0, 1], [0, 5]]))).tolist() == [False, True]
    with pytest.raises(ValueError, match="known for both"):
        function([[0, 1], [0, 5]])


@pytest.mark.parametrize("shape", [(1, 1), (4, 4), (3, 5), (5, 3)])
def test_match_agrees_with_brute_force(shape):
    cost = np.random.default_rng(0).normal(size=shape)
    wide = cost if shape[0] <= shape[1] else cost.T
    best = min(
        wide[range(len(wide)), order].mean()
        for order in itertools.permutations(range(max(shape)), min(shape))
    )
    found = match(cost)
    assert_close([found.cost, cost[found.rows, found.columns].mean()], best)
    assert (found.rows.tolist(), found.columns.tolist()) == tuple(
        x.tolist() for x in linear_sum_assignment(cost)
    )


def test_nan_in_a_cost_matrix_gives_nan():
    found = match([[np.nan, 1], [2, 3]])
    assert np.isnan(found.cost)
    assert found.columns.tolist() == [-1, -1]


@pytest.mark.parametrize(
    "ways", [*((w, w) for w in range(1, 21)), (2, 5), (5, 3), (4, 9), (12, 5), (31, 31), (33, 32)]
)
def test_exact_distance_agrees_with_scipy(ways):
    novel, train = tasks(3, ways[0]), tasks(40, ways[1], 1)
    for attributes in (SMOOTH, BINARY):
        found = task_distance_matrix(attributes, novel_tasks=novel, train_tasks=train)
        assert_close(found, reference_matrix(attributes, novel, train))


@pytest.mark.parametrize("ways", [(32, 32), (50, 50), (40, 70), (128, 128), (129, 129), (150, 3)])
def test_exact_distance_of_many_ways_agrees_with_scipy(ways):
    smooth = np.random.default_rng(2).random((200, 3))
    novel, train = tasks(2, ways[0], 0, 200), tasks(5, ways[1], 1, 200)
    opposite = np.isin(np.arange(200), novel[0])[:, None].repeat(3, 1)  # The longest paths there can be.
    for attributes in (smooth, smooth.round(), opposite.astype(float)):
        found = task_distance_matrix(attributes, novel_tasks=novel, train_tasks=train)
        assert_close(found, reference_matrix(attributes, novel, train))


@pytest.mark.parametrize("ways", [(5, 5), (2, 6), (4, 3), (7, 7), (35, 33)])
def test_explanations_and_gradients_count_scipys_matches(ways):
    attributes = np.random.default_rng(3).random((80, 60))
    novel, train = tasks(1, ways[0])[0], 40 + tasks(30, ways[1], 1)
    counts, slope = np.zeros((ways[0], 80)), np.zeros_like(attributes)
    for task in train:
        rows, columns = linear_sum_assignment(cdist(attributes[novel], attributes[task], "cityblock"))
        counts[rows, task[columns]] += 1
        slope[novel[rows]] += np.sign(attributes[novel[rows]] - attributes[task[columns]])
    found = jaxtask.explain_task_distance(attributes, novel_task=novel, train_tasks=train)
    assert_close(found.matched, counts / 30)
    gradient = jax.grad(lambda x: mean_task_distance(x, novel_tasks=novel[None], train_tasks=train)[0])
    assert_close(gradient(attributes)[:40], slope[:40] / (30 * 60 * min(ways)))


def test_sampled_tasks_do_not_depend_on_the_route():
    sample = partial(jaxtask.sample_tasks, classes=np.arange(3, 200, 4), way=5, count=5000)
    np.testing.assert_array_equal(sample(jax.random.key(1)), jax.jit(sample)(jax.random.key(1)))


@pytest.mark.parametrize(("method", "way"), [("exact", 3), ("exact", 8), ("marginal", 5)])
def test_uneven_tiles_count_each_pair_once(method, way):
    novel, train = tasks(23, way), tasks(1031, way, 1)
    arguments = {"novel_tasks": novel, "train_tasks": train, "method": method}
    expected = reference_matrix(SMOOTH, novel[::11], train, method)
    assert_close(mean_task_distance(SMOOTH, **arguments)[::11], expected.mean(1))
    assert_close(task_distance_matrix(SMOOTH, **arguments)[::11], expected)


def test_large_jobs_are_spread_over_all_devices_in_order():
    used = set()

    def double(rows):
        result = jax.jit(lambda x: 2 * x)(rows)
        used.update(result.devices())
        return result

    assert map_in_parallel(double, np.arange(103), 10).tolist() == list(range(0, 206, 2))
    assert used == set(jax.local_devices())


def test_many_classes_need_no_table_of_all_pairs():
    attributes = np.random.default_rng(0).random((100_000, 3))
    novel, train = np.array([[5, 99_999]]), np.array([[70_000, 3], [8, 3]])

    def function(novel, train):
        return mean_task_distance(attributes, novel_tasks=novel, train_tasks=train)

    assert_close(
        [function(novel, train), jax.jit(function)(novel, train)],
        reference_matrix(attributes, novel, train).mean(),
    )


@pytest.mark.parametrize(("method", "way"), [("exact", 3), ("exact", 7), ("marginal", 3)])
def test_same_values_and_true_gradients_under_transformations(method, way):
    novel, train = tasks(3, way), tasks(5, way, 1)
    batch = 0.1 + 0.8 * np.random.default_rng(3).random((4, 40, 9))

    def function(x):
        one = task_distance(x[novel[0]], x[train[0]], method)
        return one + mean_task_distance(x, novel_tasks=novel, train_tasks=train, method=method).sum()

    def expected(x):
        matrix = reference_matrix(x, novel, train, method)
        return matrix[0, 0] + matrix.mean(1).sum()

    values = [expected(x) for x in batch]
    assert_close(jax.vmap(function)(batch), values)
    assert_close(jax.pmap(function, backend="cpu")(batch), values)
    direction = batch[1] - 0.5
    slope = (expected(batch[0] + 1e-7 * direction) - expected(batch[0] - 1e-7 * direction)) / 2e-7
    assert_close((jax.jit(jax.grad(function))(batch[0]) * direction).sum(), slope)


def test_equal_tasks_have_no_gradient():
    assert not jax.grad(task_distance)(BINARY[:3], BINARY[:3]).any()


def test_float64_is_kept_when_enabled():
    novel, train = tasks(2, 3), tasks(4, 3, 1)
    with jax.enable_x64():
        found = task_distance_matrix(SMOOTH, novel_tasks=novel, train_tasks=train)
    np.testing.assert_allclose(found, reference_matrix(SMOOTH, novel, train), rtol=1e-13)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"attributes": 100 * SMOOTH}, "percent"),
        ({"attributes": SMOOTH * np.nan}, "NaN"),
        ({"attributes": SMOOTH[0]}, "shape"),
        ({"attributes": SMOOTH.reshape(40, 3, 3)}, "sum to 1"),
        ({"novel_tasks": [[0, 40]]}, "0 to 39"),
        ({"train_tasks": [[-1, 2]]}, "0 to 39"),
        ({"train_tasks": [[2**32, 2]]}, "0 to 39"),
        ({"novel_tasks": [[0.0, 1.0]]}, "integer"),
        ({"novel_tasks": [0, 1]}, "shape"),
        ({"train_tasks": np.zeros((0, 2), int)}, "non-empty"),
        ({"method": "fast"}, "marginal"),
        (dict.fromkeys(["novel_tasks", "train_tasks"], np.zeros((10**6, 1), int)), "limit"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        mean_task_distance(
            **{"attributes": SMOOTH, "novel_tasks": [[0, 1]], "train_tasks": [[2, 3]], **arguments}
        )


@pytest.mark.parametrize("way", [2, 8])
def test_bad_traced_values_give_nan(way):
    novel = tasks(1, way)
    function = jax.jit(lambda x, train: mean_task_distance(x, novel_tasks=novel, train_tasks=train))
    for attributes, train in [(100 * SMOOTH, novel), (SMOOTH * np.nan, novel), (SMOOTH, novel - 40)]:
        assert np.isnan(function(attributes, train)).all()
    assert np.isnan(jax.jit(task_distance)(100 * SMOOTH[:way], SMOOTH[:way]))
    assert np.isnan(jax.jit(class_distances)(-SMOOTH[:way], SMOOTH[:way])).all()


def test_explanation_adds_up_what_scipy_matches():
    novel, train = tasks(1, 4)[0], tasks(30, 3, 1)
    parts, matched = np.zeros((4, 9)), np.zeros((4, 40))
    for task in train:
        rows, columns = linear_sum_assignment(cdist(SMOOTH[novel], SMOOTH[task], "cityblock"))
        parts[rows] += np.abs(SMOOTH[novel[rows]] - SMOOTH[task[columns]]) / (9 * 3 * 30)
        matched[rows, task[columns]] += 1 / 30
    found = jaxtask.explain_task_distance(SMOOTH, novel_task=novel, train_tasks=train)
    for value, expected in zip(found, (parts.sum(), parts.sum(1), parts.sum(0), matched), strict=True):
        assert_close(value, expected)


def test_closed_form_is_the_mean_over_all_training_tasks():
    novel, base = tasks(5, 3), np.arange(0, 16, 2)
    for way in (3, 8):
        expected = reference_matrix(BINARY, novel, all_tasks(base, way), "marginal").mean(1)
        found = jaxtask.expected_marginal_distance(BINARY, novel_tasks=novel, train_classes=base, way=way)
        assert_close(found, expected)
    with pytest.raises(ValueError, match="0/1"):
        jaxtask.expected_marginal_distance(SMOOTH, novel_tasks=novel, train_classes=base)


def all_tasks(classes, way):
    return np.array(list(itertools.combinations(classes, way)))


def test_sampled_tasks_are_seeded_distinct_and_uniform():
    def draw(seed):
        return np.asarray(jaxtask.sample_tasks(jax.random.key(seed), [3, 5, 8, 9], way=3, count=24_000))

    drawn, counts = np.unique(draw(0), axis=0, return_counts=True)
    assert drawn.tolist() == [list(order) for order in itertools.permutations([3, 5, 8, 9], 3)]
    assert np.abs(counts - 1000).max() < 130
    assert (draw(0) == draw(0)).all()
    assert (draw(0) != draw(1)).any()
    for classes, way, count, message in [
        (4, 5, 1, "from 4 classes"),
        ([1, 1], 1, 1, "repeats"),
        (9, 5, 10**9, "limit"),
    ]:
        with pytest.raises(ValueError, match=message):
            jaxtask.sample_tasks(jax.random.key(0), classes, way=way, count=count)


def test_closeness():
    chosen = tasks(6, 4)
    nearest = [np.sort(cdist(SMOOTH[task], SMOOTH[task], "cityblock"))[:, 1].mean() / 9 for task in chosen]
    assert_close(jaxtask.task_closeness(SMOOTH, tasks=chosen), 1 - np.array(nearest))
    assert np.isfinite(jax.grad(lambda x: jaxtask.task_closeness(x, tasks=chosen).sum())(SMOOTH)).all()


def test_marginals_skip_missing_answers():
    labels, classes = np.array([[1, 2], [0, -1], [1, 0], [-1, 1]]), np.array([0, 0, 0, 1])
    binary = jaxtask.attribute_marginals(
        labels[:, :1], classes=classes, num_classes=3, where=labels[:, 0] >= 0
    )
    assert_close(binary.values, [[2 / 3], [0], [0]])
    assert binary.known.tolist() == [[True], [False], [False]]

    def many(x):
        return jaxtask.attribute_marginals(x, classes=classes, num_classes=2, num_values=3, where=x >= 0)

    for found in (many(labels), jax.jit(many)(labels)):
        assert_close(found.values, [[[1 / 3, 2 / 3, 0], [0.5, 0, 0.5]], [[0, 0, 0], [0, 1, 0]]])
    assert np.isnan(jax.jit(many)(labels + 1).values).all()
    with pytest.raises(ValueError, match="num_values"):
        jaxtask.attribute_marginals(labels, classes=classes, num_classes=2, where=labels >= 0)


def test_corollary_terms():
    terms = jaxtask.adaptation_bound(
        train_errors=[0.1, 0.3],
        train_sizes=[1000, 4000],
        distances=jnp.array([0.2, 0.4]),
        vc_dimension=10,
        delta=0.1,
    )
    vc = [np.sqrt(4 / m * (10 * np.log(2 * np.e * m / 10) + np.log(40))) for m in (1000, 4000)]
    assert_close(terms, [0.2, np.mean(vc), 0.3])
    assert jaxtask.adaptation_bound(train_errors=0, train_sizes=85, distances=0, vc_dimension=1e5).vc_term > 1


def test_known_distances_on_cub(real_data):
    from jaxtask.data import load

    attributes = load(real_data / "CUB_200_2011").attributes.values
    a, b = [3, 7, 11, 15, 19], [0, 2, 4, 6, 8]
    for method, expected in [("exact", 0.122222), ("marginal", 0.107407)]:
        assert_close(task_distance(attributes[a], attributes[b], method), expected)
        assert_close(
            mean_task_distance(attributes, novel_tasks=[a], train_tasks=[b], method=method), expected
        )


def test_a_large_job_of_constants_inside_jit_stays_in_the_trace(monkeypatch):
    monkeypatch.setattr("jaxtask.metrics.distance.tile_size", lambda cpu, accelerator: 64)
    arguments = {"novel_tasks": tasks(9, 2), "train_tasks": tasks(7, 2, 1)}
    expected = reference_matrix(SMOOTH, *arguments.values()).mean(1)
    assert_close(mean_task_distance(SMOOTH, **arguments), expected)
    assert_close(jax.jit(lambda: mean_task_distance(SMOOTH, **arguments))(), expected)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.float16, jnp.bfloat16])
def test_narrow_answers_neither_overflow_nor_stall(dtype):
    answers = (np.arange(4000)[:, None] % 4 > 0).astype(dtype)
    assert jaxtask.attribute_marginals(answers, classes=[0] * 4000, num_classes=1).values == 0.75


def test_narrow_traced_indices_are_checked_against_a_wide_count():
    attributes, chosen = np.linspace(0, 1, 301)[:, None], np.array([[60, 210]], np.uint8)
    assert_close(jax.jit(jaxtask.task_closeness)(attributes, tasks=chosen), [0.5])


def test_masked_arrays_and_percent_under_grad_are_refused():
    with pytest.raises(ValueError, match="mask them with `where`"):
        task_distance(np.ma.masked_less(SMOOTH[:2], 0.5), SMOOTH[:2])
    with pytest.raises(ValueError, match="percent"):
        jax.grad(task_distance)(100 * SMOOTH[:2], SMOOTH[:2])


@pytest.mark.parametrize("attributes", [SMOOTH, BINARY, np.stack([SMOOTH / 2, SMOOTH / 2, 1 - SMOOTH], -1)])
def test_mean_marginal_distance_of_many_tasks(attributes):
    novel, train = tasks(130, 4), tasks(10_000, 2, 1)
    distances = cdist(*(attributes[x].mean(1).reshape(len(x), -1) for x in (novel, train)), "cityblock")
    found = mean_task_distance(attributes, novel_tasks=novel, train_tasks=train, method="marginal")
    assert_close(found, distances.mean(1) / (9 if attributes.ndim == 2 else 18))


def test_marginal_gradient_is_the_same_with_and_without_visiting_pairs():
    arguments = {"novel_tasks": tasks(130, 2), "train_tasks": tasks(9, 2, 1), "method": "marginal"}

    def gradient(function):
        return jax.jit(jax.grad(lambda x: function(x, **arguments).mean()))(SMOOTH)

    assert_close(gradient(mean_task_distance), gradient(task_distance_matrix))


def test_other_tasks_of_many_classes_reuse_the_compiled_program(caplog):
    attributes, novel = np.random.default_rng(0).random((300, 3)), np.arange(40).reshape(20, 2)
    mean_task_distance(attributes, novel_tasks=novel, train_tasks=novel)
    with jax.log_compiles():
        found = mean_task_distance(attributes, novel_tasks=novel % 37, train_tasks=novel)
    assert "Compiling" not in caplog.text
    assert_close(found, reference_matrix(attributes, novel % 37, novel).mean(1))


def test_the_gaps_of_nullable_frames_are_nan():
    frame = pd.DataFrame({"a": pd.array([1, None, 0], "Int64"), "b": pd.array([0.5, 1, None], "Float64")})
    found = jaxtask.attribute_marginals(frame, classes=[0, 0, 0], num_classes=1)
    assert found.values.tolist() == [[0.5, 0.75]]
    with pytest.raises(ValueError, match="holds NaN"):
        jaxtask.class_distances(frame, frame)


def test_a_batch_of_tasks_is_pointed_to_vmap():
    batch = np.random.default_rng(0).random((4, 3, 6))
    with pytest.raises(ValueError, match="vmap, or task_distance_matrix"):
        jaxtask.task_distance(batch, batch)
    with pytest.raises(ValueError, match="vmap, or task_distance_matrix"):
        jax.jit(jaxtask.task_distance)(batch, batch[0])


@pytest.mark.parametrize("function", [task_distance, class_distances])
def test_a_batch_is_never_taken_for_distributions(function):
    first, second = np.eye(6)[np.random.default_rng(0).integers(0, 6, (2, 4, 3))]
    for call, a in (function, first), (jax.jit(function), first), (jax.jit(function), first / 2):
        with pytest.raises(ValueError, match=r"vmap.*num_values=6"):
            call(a, second)
    differ = (first.argmax(2)[:, None] != second.argmax(2)[None]).mean(2)
    expected = differ if function is class_distances else differ[linear_sum_assignment(differ)].mean()
    assert_close(jax.jit(partial(function, num_values=6))(first, second), expected)
