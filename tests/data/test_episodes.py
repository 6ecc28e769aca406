import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import chisquare

from jaxtask import InputError, sample_tasks
from jaxtask.data import Dataset, EpisodeSampler, load_episodes, save_episodes
from jaxtask.data.episodes import smallest_class

CLASSES = np.random.default_rng(0).permutation(np.repeat(np.arange(-1, 12), 20))
DATASET = Dataset(
    "birds",
    ("class",),
    CLASSES[:, None],
    (tuple(f"bird {c}" for c in range(12)),),
    "class",
    class_splits={"base": np.arange(0, 12, 2), "novel": np.arange(1, 12, 2)},
)


def sampler(data=DATASET, **changes):
    return EpisodeSampler(data, **{"split": "base", "way": 3, "shot": 2, "query": 4, "seed": 1} | changes)


def test_episodes_are_well_formed_and_fair():
    classes, support, query = sampler().sample(0, 1500)
    assert (classes.shape, support.shape, query.shape) == ((1500, 3), (1500, 3, 2), (1500, 3, 4))
    rows = np.concatenate([support, query], axis=-1)
    assert (CLASSES[rows] == classes[..., None]).all()
    assert np.diff(np.sort(classes)).all()
    assert np.diff(np.sort(rows.reshape(1500, -1))).all()
    assert chisquare(np.bincount(classes[:, 0] // 2)).pvalue > 0.001
    for role in (support, query):
        counts = np.bincount(role.ravel(), minlength=len(CLASSES))
        for c in range(0, 12, 2):
            assert chisquare(counts[c == CLASSES]).pvalue > 0.001


def test_an_episode_depends_on_its_seed_and_number_alone():
    whole = sampler().sample(0, 9)
    np.testing.assert_equal(tuple(sampler().sample(6, 3)), tuple(part[6:] for part in whole))
    np.testing.assert_equal(sampler(shot=5).sample(0, 9).classes, whole.classes)
    assert not np.array_equal(sampler(seed=2).sample(0, 9).support, whole.support)
    assert sampler().sample(4, 0).query.shape == (0, 3, 4)


def test_named_tasks_get_fresh_images():
    episodes = sampler().sample_tasks([[4, 0, 10], [4, 0, 10]])
    assert (CLASSES[episodes.query] == [[4], [0], [10]]).all()
    assert not np.array_equal(*episodes.query)
    for task in ([4, 4, 0], [1, 2, 4], [0, 2]):
        with pytest.raises(ValueError, match="3 different classes"):
            sampler().sample_tasks([task])


def test_base_classes_are_reindexed_for_a_head():
    base = sampler()
    np.testing.assert_array_equal(base.labels * 2, CLASSES[base.rows])
    assert len(base.rows) == 120
    assert len(sampler(split=None).rows) == 240


def test_unreadable_rows_are_never_drawn():
    readable = np.arange(len(CLASSES)) % 4 > 0
    episodes = sampler(readable=readable).sample(0, 50)
    assert readable[episodes.support].all()
    assert readable[episodes.query].all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shot": 5, "query": 16}, r"'bird 0' has 20 images.*needs 21 \(5 shot \+ 16 query\)"),
        ({"readable": CLASSES != 4}, "'bird 4' has 0 images"),
        ({"readable": ~np.isin(CLASSES, (2, 4))}, "'bird 2' has 0 images.*Too small as well: 'bird 4'. "),
        ({"way": 7}, "need 7 classes, but birds has 6"),
        ({"shot": 0}, "shot must be at least 1"),
        ({"split": "val"}, "no 'val' classes"),
    ],
)
def test_what_cannot_be_met_is_refused_at_once(changes, message):
    with pytest.raises(ValueError, match=message):
        sampler(**changes)


def straddling(copies, episodes):
    return np.array([np.isin(copies[s], copies[q]).any() for s, q in zip(*episodes[1:], strict=True)])


def in_sets_of(size):
    """A number for each row, shared by ``size`` rows of one class."""
    return np.argsort(np.argsort(CLASSES, kind="stable")) // size


@pytest.mark.parametrize("shot", [1, 5, 7])
def test_duplicates_stay_on_one_side_of_an_episode(shot):
    data = dataclasses.replace(DATASET, copies=in_sets_of(5))
    assert smallest_class(data, "base", CLASSES >= 0) == 16
    episodes = sampler(data, shot=shot, query=16 - shot).sample(0, 40)
    assert not straddling(data.copies, episodes).any()
    assert (CLASSES[np.concatenate(episodes[1:], axis=-1)] == episodes.classes[..., None]).all()
    with pytest.raises(InputError, match=r"has 16 images if .* duplicates counts as one"):
        sampler(data, shot=shot, query=17 - shot)
    with pytest.raises(InputError, match="duplicates cannot be sampled on the device"):
        sampler(data).sample_tasks([[0, 2, 4]], key=jax.random.key(0))


@pytest.mark.parametrize(("groups", "query"), [(None, 18), (in_sets_of(2), 15)], ids=["rows", "groups"])
@pytest.mark.parametrize("other_class", [0, 2])
def test_a_stray_pair_changes_only_the_episodes_that_it_would_straddle(groups, query, other_class):
    plain, copies = dataclasses.replace(DATASET, groups=groups), np.arange(len(CLASSES))
    copies[np.flatnonzero(other_class == CLASSES)[-1]] = np.flatnonzero(CLASSES == 0)[0]
    paired = dataclasses.replace(plain, copies=copies)
    assert smallest_class(paired, "base", CLASSES >= 0) == smallest_class(plain, "base", CLASSES >= 0)
    before, after = (sampler(data, query=query).sample(0, 200) for data in (plain, paired))
    changed = (np.concatenate(before[1:], axis=-1) != np.concatenate(after[1:], axis=-1)).any((1, 2))
    assert changed.any() and not straddling(copies, after).any()
    np.testing.assert_array_equal(changed, straddling(copies, before))
    np.testing.assert_array_equal(after.classes, before.classes)
    assert groups is None or not straddling(groups, after).any()


def test_classes_with_no_row_to_spare_take_their_support_from_rows_without_duplicates():
    copies = np.where(in_sets_of(10) % 2, in_sets_of(2), np.arange(len(CLASSES)) + len(CLASSES))
    data = dataclasses.replace(DATASET, copies=copies)
    assert not straddling(copies, sampler(data, split=None, way=12, shot=1, query=19).sample(0, 5)).any()


def test_saved_episodes_come_back_and_are_checked(tmp_path):
    path, episodes = tmp_path / "episodes.npz", sampler().sample(0, 5)
    save_episodes(path, episodes)
    np.testing.assert_equal(tuple(load_episodes(path, DATASET)), tuple(episodes))
    with pytest.raises(ValueError, match="not drawn from"):
        load_episodes(path, dataclasses.replace(DATASET, labels=DATASET.labels[::-1]))
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ValueError, match="damaged"):
        load_episodes(path)
    np.savez(path, version=2)
    with pytest.raises(ValueError, match="version 2"):
        load_episodes(path)


def test_a_jitted_loop_meets_the_same_episodes():
    own = sampler()
    expected = own.sample(0, 3)

    def step(_, start):
        return None, (
            own.sample(start, 1),
            own.sample_tasks(jnp.asarray(expected.classes)[start, None], start),
        )

    for found in jax.jit(lambda: jax.lax.scan(step, None, jnp.arange(3))[1])():
        chex.assert_trees_all_equal(jax.tree.map(lambda x: x[:, 0], found), expected)


def test_with_a_key_episodes_are_drawn_fairly_on_the_device():
    own = sampler(readable=np.arange(len(CLASSES)) % 7 > 0)  # The classes then differ in size.

    @jax.jit
    def draw(key):
        first, second = jax.random.split(key)
        return own.sample_tasks(sample_tasks(first, own.classes, way=3, count=1500), key=second)

    classes, support, query = jax.device_get(draw(jax.random.key(0)))
    rows = np.concatenate([support, query], axis=-1)
    assert (CLASSES[rows] == classes[..., None]).all() and np.diff(np.sort(rows)).all()
    assert np.isin(rows, own.rows).all()
    assert (
        chisquare(np.bincount(support.ravel(), minlength=len(CLASSES))[own.rows[own.labels == 0]]).pvalue
        > 0.001
    )
    assert "callback" not in draw.lower(jax.random.key(0)).as_text()
    strange = jax.jit(own.sample_tasks)(np.array([[0, 1, 2]]), key=jax.random.key(0))
    assert (strange.query[0] < 0).all(1).tolist() == [False, True, False]


def test_classes_are_drawn_in_turn_by_their_weights():
    weights, draw = np.array([4.0, 3, 0, 2, 1]), jax.jit(sample_tasks, static_argnames=("way", "count"))
    first, second = np.asarray(draw(jax.random.key(0), np.arange(5), way=2, count=6000, weights=weights)).T
    chances = weights[:, None] / 10 * weights / (10 - weights[:, None]) * (1 - np.eye(5))
    counts = np.bincount(5 * first + second, minlength=25).reshape(5, 5)
    assert chisquare(counts[chances > 0], 6000 * chances[chances > 0]).pvalue > 0.001
    assert (draw(jax.random.key(0), np.arange(5), way=2, count=3, weights=-weights) == -1).all()


def test_tasks_are_drawn_from_a_weighted_list():
    found = np.asarray(
        sample_tasks(jax.random.key(0), [[0, 1], [2, 3], [4, 0]], way=2, count=2000, weights=[3, 0, 1])
    )
    tasks, counts = np.unique(found, axis=0, return_counts=True)
    assert tasks.tolist() == [[0, 1], [4, 0]] and chisquare(counts, [1500, 500]).pvalue > 0.001


@pytest.mark.parametrize(
    ("weights", "cause"),
    [([1, -1, 1], "0 or more"), ([1, np.nan, 1], "finite"), ([1, 0, 0], "At least 2"), ([1, 1], "shape")],
)
def test_bad_weights_are_refused(weights, cause):
    with pytest.raises(InputError, match=cause):
        sample_tasks(jax.random.key(0), 3, way=2, count=1, weights=weights)
