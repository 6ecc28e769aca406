import numpy as np
import pytest
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

from jaxtask.classify import neighbours
from jaxtask.classify.duplicates import count_copies, find_copies, find_duplicates
from jaxtask.data import load
from tests.pretrained import write_scenes


def planted(originals, repeats, noise=0.05, width=48, seed=0):
    rng = np.random.default_rng(seed)
    of = rng.permutation(np.arange(originals).repeat(repeats))
    return np.float32(rng.normal(size=(originals, width))[of] + rng.normal(0, noise, (len(of), width))), of


@pytest.mark.parametrize("repeats", [1, 2, 7, 150, [1] * 57 + [2, 5, 40]])
@pytest.mark.parametrize("noise", [0, 1e-6, 0.05, 0.25])
def test_planted_copies_are_found_however_many_there_are(repeats, noise):
    features, of = planted(60, repeats, noise)
    assert adjusted_rand_score(of, find_copies(of % 3, features)) == 1


@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1e12, 0), (1, 1000)])
def test_scale_and_offset_change_nothing(scale, offset):
    features, of = planted(60, 3)
    assert adjusted_rand_score(of, find_copies(of % 3, features * np.float32(scale) + offset)) == 1


def test_many_rows_are_searched_by_cells_and_in_blocks(monkeypatch):
    for name, value in {"_ALL_PAIRS_UP_TO": 100, "_CELL": 100, "_ENTRIES_AT_ONCE": 5000}.items():
        monkeypatch.setattr(neighbours, name, value)
    features, of = planted(400, 3)
    assert adjusted_rand_score(of, find_copies(of % 3, features)) == 1


def test_tight_classes_are_no_copies_but_may_hold_some():
    features, classes = planted(30, 8)
    assert count_copies(find_copies(classes, features)) == 0
    assert count_copies(find_copies(np.r_[classes[1], classes[1:]], features)) == 0  # One is mislabelled.
    again = np.r_[np.arange(240), 5, 9]
    found = find_copies(classes[again], features[again] + planted(242, 1)[0] / 1000)
    assert adjusted_rand_score(again, found) == 1


def test_dense_rows_in_few_dimensions_form_no_chains():
    features, labels = make_moons(2000, noise=0.05, random_state=0)
    assert count_copies(find_copies(labels, np.float32(features))) <= 2
    line = np.linspace(0, 1, 500, dtype="f")[:, None] * np.ones(30, "f")
    assert count_copies(find_copies(np.arange(500) // 250, line)) == 0


@pytest.mark.parametrize("rows", [1, 2, 3])
def test_very_few_rows(rows):
    assert find_copies(np.zeros(rows, int), np.eye(3, dtype="f")[:rows]).tolist() == [0, 1, 2][:rows]
    assert find_copies(np.zeros(rows, int), np.ones((rows, 3), "f")).tolist() == [0] * rows


def test_texts_are_copies_if_only_case_spaces_or_punctuation_differ():
    texts = [
        "Where's my card?",
        "wheres  my CARD",
        "Where is my card?",
        "👍",
        "👎",
        "?",
        "!",
        "",
        "",
        "कि",
        "का",
    ]
    assert find_copies(np.zeros(11, int), None, texts=texts).tolist() == [0, 0, *range(1, 10)]


def test_images_that_are_saved_again_resized_or_cropped_are_found_without_a_model(tmp_path):
    data = load(write_scenes(tmp_path))
    (tmp_path / "a" / "00-1.jpg").write_bytes(b"")
    photos = ["damaged" if row == 1 else data.images.name(row)[-8:-6] for row in data.rows()]
    assert adjusted_rand_score(photos, find_duplicates(data, data.rows()).copies) == 1
    originals = data.subset(data.rows()[::4])
    assert find_duplicates(originals, originals.rows()).copies is None


def test_real_drawings_and_birds_are_alike_without_being_copies(real_data):
    for name in ("omniglot", "cub-sample"):
        data = load(real_data / name)
        assert count_copies(find_duplicates(data, rows := data.rows()[:1000]).copies[rows]) < 30
