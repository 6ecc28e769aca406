import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy.io import loadmat

from jaxtask.data import load
from jaxtask.runs import TrainSettings, open_run, train
from tests.data import layouts

WRITERS = {
    "CUB": layouts.write_cub,
    "AwA2": layouts.write_awa2,
    "CelebA": layouts.write_celeba,
    "SUN": layouts.write_sun,
    "miniImageNet": layouts.write_mini_imagenet,
}
ANSWERS = "attributes/image_attribute_labels.txt"


def edit(path, change):
    layouts.write_lines(path, change(path.read_text().splitlines()))


def assert_same(a, b):
    assert (a.tasks, a.label_names) == (b.tasks, b.label_names)
    np.testing.assert_equal(
        (a.labels, a.splits, a.class_splits, a.attributes, a.continuous_attributes, a.parts),
        (b.labels, b.splits, b.class_splits, b.attributes, b.continuous_attributes, b.parts),
    )


@pytest.mark.parametrize("name", WRITERS)
def test_labels_need_no_images(name, tmp_path):
    folder = WRITERS[name](tmp_path / "bare")
    bare, pictured = load(folder), load(WRITERS[name](tmp_path / "pictured", images=True))
    assert bare.name == name
    assert_same(bare, pictured)
    assert_same(bare, load(folder.parent))
    assert len(bare.images) == len(bare.labels)
    assert all(pictured.images.read(row).startswith(b"\xff\xd8") for row in pictured.rows())
    for ask in (bare.images.fingerprint, lambda: bare.images.read(0)):
        with pytest.raises(FileNotFoundError, match=f"images of {name}.*https://"):
            ask()


@pytest.mark.parametrize("name", ["CUB", "AwA2", "CelebA", "miniImageNet"])
def test_files_saved_again_on_windows(name, tmp_path):
    folder = WRITERS[name](tmp_path)
    before = load(folder)
    for i, path in enumerate(sorted([*tmp_path.rglob("*.txt"), *tmp_path.rglob("*.csv")])):
        text = "".join(f"{line} \r\n" for line in [*path.read_text().splitlines(), ""])
        path.write_bytes(text.encode(["utf-8-sig", "utf-16"][i % 2]))
    assert_same(before, load(folder))


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("CUB", "../attributes.txt"),
        ("CUB", ANSWERS),
        ("AwA2", "classes.txt"),
        ("CelebA", "list_attr_celeba.txt"),
        ("SUN", "images.mat"),
        ("miniImageNet", "val.csv"),
    ],
)
def test_a_missing_file_or_folder_names_the_files_and_the_home_page(name, file, tmp_path):
    folder = WRITERS[name](tmp_path)
    (folder / file).unlink()
    with pytest.raises(
        FileNotFoundError, match=f"has no {file.removeprefix('../')}. {name} needs .*https://"
    ):
        load(folder)
    shutil.rmtree(folder)
    with pytest.raises(FileNotFoundError, match=f"does not exist. {name} needs"):
        load(folder)
    folder.mkdir()
    with pytest.raises(FileNotFoundError, match=f"no label files. {name} needs"):
        load(folder)


@pytest.mark.parametrize(
    ("name", "file", "change", "message"),
    [
        ("CUB", ANSWERS, lambda lines: lines[:300], "no line for image 51"),
        ("CUB", ANSWERS, lambda lines: [*lines[:-1], "120 6"], "not a full table"),
        ("CUB", ANSWERS, lambda lines: [*lines[:-1], "120 6 2 3 0"], "only 0, 1"),
        ("CUB", "image_class_labels.txt", lambda lines: lines[1:], "no line for 1"),
        ("CUB", "parts/part_locs.txt", lambda lines: lines[:-1], "each part"),
        ("CUB", "classes.txt", lambda lines: ["<html>"], "not a new id and a name"),
        ("AwA2", "predicate-matrix-binary.txt", lambda lines: lines[1:], "9 x 6, for 10 classes"),
        ("AwA2", "testclasses.txt", lambda lines: ["unicorn"], "'unicorn'"),
        ("AwA2", "Features/ResNet101/AwA2-filenames.txt", lambda lines: lines[:-1], "59 lines"),
        ("CelebA", "list_attr_celeba.txt", lambda lines: lines[:-1], "announces 60 images but lists 59"),
        ("CelebA", "identity_CelebA.txt", lambda lines: lines[:-1], "no line for 000060.jpg"),
        ("CelebA", "identity_CelebA.txt", lambda lines: lines + lines[:1], "000001.jpg twice"),
        ("miniImageNet", "val.csv", lambda lines: [*lines, "x.jpg,n00000000"], "share classes"),
    ],
)
def test_a_damaged_file_is_refused(name, file, change, message, tmp_path):
    folder = WRITERS[name](tmp_path)
    edit(folder / file, change)
    with pytest.raises(ValueError, match=f"damaged or incomplete: .*{message}"):
        load(folder)


def test_cub_labels_splits_and_parts(tmp_path):
    folder = layouts.write_cub(tmp_path)
    data = load(folder)
    for image, attribute, present, certainty, _ in np.loadtxt(folder / ANSWERS).astype(int):
        assert data.labels[image - 1, attribute - 1] == (-1 if certainty == 1 else present)
    assert data.class_task == "species"
    assert data.rows("train").tolist() == list(range(0, 120, 2))
    assert data.class_splits["novel"].tolist() == [3, 7, 11, 15, 19]
    assert data.class_splits["val"].tolist() == [1, 5, 9, 13, 17]
    places = np.loadtxt(folder / "parts/part_locs.txt").reshape(120, 15, 5)
    np.testing.assert_array_equal(data.parts, np.where(places[..., 4:] == 1, places[..., 2:4], np.nan))

    edit(folder / ANSWERS, lambda lines: [line + " 0" * (i % 50 == 7) for i, line in enumerate(lines)][::-1])
    edit(folder / "image_class_labels.txt", reversed)
    (tmp_path / "attributes.txt").rename(folder / "attributes" / "attributes.txt")
    assert_same(data, load(folder))


def test_cub_classes_vote_on_their_attributes(tmp_path):
    folder = layouts.write_cub(tmp_path, classes=13, per_class=3, attributes=2)
    yes, no, unseen = "1 3", "0 4", "0 1"
    votes = [[yes, unseen, unseen], [yes, no, unseen], [yes, no, no], *[[yes, yes, no]] * 8, *[[no] * 3] * 2]
    first = [f"{i} 1 {vote} 0" for i, vote in enumerate(np.ravel(votes), 1)]
    in_nine_classes = [f"{i} 2 {yes if i <= 27 else no} 0" for i in range(1, 40)]
    layouts.write_lines(folder / ANSWERS, first + in_nine_classes)
    attributes = load(folder).attributes
    assert attributes.names == ("has_part_0::kind_0",)
    assert attributes.values[:, 0].tolist() == [1, 1, 0, *[1] * 8, 0, 0]


def test_part_of_cub_keeps_the_official_numbers_and_attributes(tmp_path):
    folder = layouts.write_cub(tmp_path)
    for file in (
        "images.txt",
        "image_class_labels.txt",
        "train_test_split.txt",
        ANSWERS,
        "parts/part_locs.txt",
    ):
        edit(folder / file, lambda lines: [line for line in lines if int(line.split()[0]) > 24])
    edit(folder / ANSWERS, lambda lines: [line for line in lines if line.split()[1] != "1"])
    data = load(folder)
    percent = np.loadtxt(folder / "attributes/class_attribute_labels_continuous.txt")
    np.testing.assert_array_equal(data.attributes.values, percent >= 50)
    assert (len(data.tasks), data.classes[0], data.class_splits["novel"].tolist()) == (6, 4, [7, 11, 15, 19])
    assert "Left out 1 of 6 tasks" in data.notes[0]
    edit(folder / "images.txt", lambda lines: lines[:50])
    assert "Left out 46 labelled images" in load(folder).notes[0]


def test_awa2_images_inherit_the_attributes_of_their_class(tmp_path):
    folder = layouts.write_awa2(tmp_path, per_class=5, attributes=3, images=True)
    edit(folder / "predicate-matrix-continuous.txt", lambda lines: [" 50.00  -1.00 100.00", *lines[1:]])
    data = load(folder)
    np.testing.assert_array_equal(data.continuous_attributes.values[0], [0.5, np.nan, 1])
    assert all(data.class_names[data.classes[row]] in data.images.name(row) for row in data.rows())
    assert data.class_names[0] == "animal+10"
    binary = np.loadtxt(folder / "predicate-matrix-binary.txt")
    np.testing.assert_array_equal(data.labels[:, :3], binary[data.classes])
    assert np.bincount(data.classes[data.rows("test")]).tolist() == [1] * 10
    assert data.class_splits["novel"].tolist() == [8, 9]
    assert sorted([*data.class_splits["base"], *data.class_splits["val"]]) == list(range(8))

    shutil.rmtree(folder / "Features")
    assert_same(data, load(folder))
    shutil.rmtree(folder / "JPEGImages")
    assert len(load(folder).labels) == 10
    assert "each class counts as one row" in load(folder).notes[0]


def test_celeba_in_every_layout(tmp_path):
    folder = layouts.write_celeba(tmp_path, identities=12)
    data = load(folder)
    signs = np.loadtxt(folder / "list_attr_celeba.txt", skiprows=2, usecols=range(1, 7))
    np.testing.assert_array_equal(data.labels[:, :6], signs > 0)
    assert (data.class_task, data.classes.tolist()) == ("identity", list(range(12)) * 6)
    assert [len(data.rows(split)) for split in ("train", "val", "test")] == [44, 14, 14]

    edit(folder / "identity_CelebA.txt", reversed)
    edit(folder / "list_eval_partition.txt", reversed)
    assert_same(data, load(folder))
    nested = load(layouts.write_celeba(tmp_path / "nested", identities=12, layout="nested", images=True))
    assert_same(data, nested)
    kaggle = load(layouts.write_celeba(tmp_path / "kaggle", identities=12, layout="kaggle", images=True))
    assert_same(
        replace(data, tasks=data.tasks[:6], labels=data.labels[:, :6], label_names=data.label_names[:6]),
        kaggle,
    )
    assert nested.images.read(5) == kaggle.images.read(5)
    np.testing.assert_array_equal(load(folder / "list_attr_celeba.txt").labels, signs > 0)


def test_sun_thresholds_its_votes(tmp_path):
    folder = layouts.write_sun(tmp_path, images=True)
    (folder / "images").rename(tmp_path / "images")
    data = load(folder)
    votes = loadmat(folder / "attributeLabels_continuous.mat")["labels_cv"]
    means = votes.reshape(60, 4, 6).mean(axis=1)
    np.testing.assert_array_equal(data.labels[:, :6], np.rint(3 * votes) >= 2)
    np.testing.assert_allclose(data.continuous_attributes.values, means)
    np.testing.assert_array_equal(data.attributes.values, means > means.mean())
    assert data.class_names[:2] == ("scene_00/indoor", "scene_00/outdoor")
    assert data.images.read(0).startswith(b"\xff\xd8")
    (folder / "images.mat").write_text("<html>Not found</html>")
    with pytest.raises(ValueError, match=r"images\.mat is damaged"):
        load(folder)


def test_another_class_column_drops_what_was_known_of_the_classes(tmp_path):
    data = load(layouts.write_awa2(tmp_path), class_column="trait0")
    assert (data.class_names, data.attributes, data.class_splits) == (("no", "yes"), None, {})


def test_paths_that_name_no_one_data_set(tmp_path):
    layouts.write_lines(tmp_path / "train.csv", ["filename,label", "a.jpg,cat"])
    with pytest.raises(ValueError, match=r"give its file: .*train\.csv"):
        load(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"Did you mean 'train\.csv'"):
        load(tmp_path / "trian.csv")
    layouts.write_awa2(tmp_path)
    layouts.write_celeba(tmp_path)
    with pytest.raises(ValueError, match="several data sets"):
        load(tmp_path)


def test_a_celeba_with_only_some_of_its_images_trains_as_it_is(tmp_path):
    folder = layouts.write_celeba(tmp_path, images=True)
    for image in sorted((folder / "img_align_celeba").iterdir())[::3]:
        image.unlink()
    run = train(folder, TrainSettings(task="Trait_0", image_size=16, steps=1, batch_size=4), tmp_path / "run")
    assert len(load(folder).labels) == 60 and len(open_run(run.folder).dataset.labels) == 40
    assert any("Only 40 of the 60 images" in note for note in run.notes)
