import pytest

from jaxtask._core.files import write_own_files
from jaxtask.data import Reading, load
from jaxtask.data._readers.folder import read_image_folder
from jaxtask.data.loading import load_new


def read(root, *paths, **options):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()
    return load(root, reading=Reading(**options)) if options else read_image_folder(root)


def lists(splits):
    return {name: list(members) for name, members in splits.items()}


def test_leaves_at_any_depth_are_classes_and_strays_are_ignored(tmp_path):
    strays = [".DS_Store", "cat/._1.jpg", "cat/Thumbs.db", "__MACOSX/cat/1.jpg", "cat/.checkpoints/1.jpg"]
    dataset = read(tmp_path, "cat/2.JPG", "cat/1.png", "bird/gull/a.jpeg", "<b>/x.gif", "cover.png", *strays)
    assert dataset.class_names == ("<b>", "bird/gull", "cat")
    assert dataset.images.relative_paths == ("<b>/x.gif", "bird/gull/a.jpeg", "cat/1.png", "cat/2.JPG")
    assert list(dataset.classes) == [0, 1, 2, 2]
    assert not dataset.splits
    assert "cover.png" in dataset.notes[0]


def test_split_folders_that_share_classes_divide_only_rows(tmp_path):
    dataset = read(tmp_path, "Train/a/1.jpg", "Train/b/1.jpg", "validation/b/2.jpg", "test/unlabelled.jpg")
    assert list(dataset.classes) == [0, 1, 1]
    assert lists(dataset.splits) == {"train": [0, 1], "val": [2]}
    assert not dataset.class_splits
    assert "test/unlabelled.jpg" in dataset.notes[0]


def test_split_folders_with_their_own_classes_divide_classes(tmp_path):
    dataset = read(tmp_path, "train/a/1.jpg", "train/d/1.jpg", "val/b/1.jpg", "test/c/1.jpg")
    assert lists(dataset.class_splits) == {"base": [0, 3], "val": [1], "novel": [2]}


def test_a_class_may_be_called_train(tmp_path):
    assert read(tmp_path, "bus/1.jpg", "train/1.jpg").class_names == ("bus", "train")


def test_links_are_followed_but_not_in_circles(tmp_path):
    read(tmp_path, "data/a/1.jpg", "elsewhere/1.jpg")
    (tmp_path / "data/b").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/a/loop").symlink_to(tmp_path / "data")
    assert read_image_folder(tmp_path / "data").class_names == ("a", "b")


def test_a_folder_without_classes_says_what_is_expected(tmp_path):
    with pytest.raises(ValueError, match=r"cat/1\.jpg"):
        read(tmp_path, "1.jpg")


def test_omniglot(real_data):
    dataset = read_image_folder(real_data / "omniglot")
    assert len(dataset.labels) == 20 * 242
    assert {name: len(classes) for name, classes in dataset.class_splits.items()} == {
        "base": 136,
        "novel": 106,
    }


@pytest.mark.parametrize(
    "layout",
    [
        "{s}/{c}/images/1.jpg",
        "data/{s}/{c}/1.jpg",
        "{c}/{s}/1.jpg",
        "seg_{s}/{c}/1.jpg",
        "{s}2017/{c}/1.jpg",
        "seg_{s}/seg_{s}/{c}/1.jpg",
        "{s}/{c}/{c}/1.jpg",
    ],
)
def test_split_folders_are_never_classes(tmp_path, layout):
    dataset = read(tmp_path, *(layout.format(s=s, c=c) for s in ("train", "test") for c in ("cup", "pot")))
    assert [name.removeprefix("data/") for name in dataset.class_names] == ["cup", "pot"]
    assert [sorted(dataset.classes[rows]) for rows in dataset.splits.values()] == [[0, 1], [0, 1]]


def test_unsorted_images_are_left_out(tmp_path):
    dataset = read(tmp_path, "train/cup/1.jpg", "train/pot/1.jpg", "val/images/1.jpg", "test/unknown/1.jpg")
    assert dataset.class_names == ("cup", "pot") and "2 unlabelled images" in dataset.notes[0]


@pytest.mark.parametrize("layout", ["{}/1.jpg", "images/{}/1.jpg", "{}/images/1.jpg"])
def test_splits_without_classes_are_refused(tmp_path, layout):
    with pytest.raises(ValueError, match=r"metadata\.csv"):
        read(tmp_path, layout.format("train"), layout.format("test"))


def paths(*folders):
    return [f"{folder}/{name}/1.jpg" for folder in folders for name in ("cup", "pot")]


@pytest.mark.parametrize(
    ("folders", "splits"),
    [
        (["train", "eval"], ["train", "val"]),
        (["Train", "dev", "holdout"], ["train", "val", "test"]),
        (["train", "val", "eval"], ["train", "val", "eval"]),
        (["train", "test", "test_ood"], ["train", "test", "test_ood"]),
        (["training", "final check"], ["train", "final check"]),
    ],
)
def test_a_folder_with_the_training_classes_is_a_split_and_none_is_merged(tmp_path, folders, splits):
    dataset = read(tmp_path, *paths(*folders))
    assert dataset.class_names == ("cup", "pot") and list(dataset.splits) == splits
    assert all(len(rows) == 2 for rows in dataset.splits.values())
    assert f"2 classes ('cup', 'pot') and {2 * len(splits)} images: 2 train" in dataset.notes[-1]


def test_a_class_called_train_may_have_kinds(tmp_path):
    dataset = read(tmp_path, "train/steam/1.jpg", "train/red/1.jpg", "bus/school/1.jpg", "bus/red/1.jpg")
    assert len(dataset.class_names) == 4 and not dataset.splits


def test_repeated_names_are_noted_with_the_option_that_joins_them(tmp_path):
    dataset = read(tmp_path, *paths("day1", "day2"))
    assert len(dataset.class_names) == 4 and "--class-depth -1" in dataset.notes[0]
    for depth, names in ((-1, ("cup", "pot")), (2, ("cup", "pot")), (1, ("day1", "day2"))):
        joined = read(tmp_path, class_depth=depth)
        assert (
            joined.class_names == names
            and len(joined.labels) == 4
            and "--class-depth" not in str(joined.notes)
        )
    with pytest.raises(ValueError, match="None is at --class-depth 3"):
        read(tmp_path, class_depth=3)


def test_folders_within_a_class_belong_to_it_but_a_cover_picture_makes_no_class(tmp_path):
    dataset = read(
        tmp_path, "cup/0.png", "cup/from phone/0.png", "bird/cover.png", "bird/gull/1.png", "bird/tern/1.png"
    )
    assert dataset.class_names == ("bird/gull", "bird/tern", "cup") and dataset.classes.tolist() == [
        0,
        1,
        2,
        2,
    ]
    assert "bird/cover.png" in dataset.notes[0] and "'cup/from phone'" in dataset.notes[1]


def test_two_spellings_are_one_class_as_in_a_table(tmp_path):
    dataset = read(tmp_path, "train/tea_cup/1.jpg", "test/Tea cup/1.jpg", "train/a/1.jpg", "test/A/1.jpg")
    assert dataset.class_names == ("A", "a", "tea_cup") and "'Tea cup' is read as" in dataset.notes[0]
    assert read(tmp_path / "genes", "AaBb/1.jpg", "aabb/1.jpg").class_names == ("AaBb", "aabb")


@pytest.mark.parametrize("name", ["_unlabeled", "Unlabelled images", "to_sort", "unsorted/may"])
def test_images_that_wait_for_labels_are_rows_without_one(tmp_path, name):
    dataset = read(tmp_path, "cup/1.jpg", "unknown/1.jpg", f"{name}/1.jpg")
    assert dataset.class_names == ("cup", "unknown") and sorted(dataset.classes) == [-1, 0, 1]


def test_no_picture_is_passed_over_in_silence(tmp_path):
    dataset = read(tmp_path, "cup/1.jpg", "cup/1.xml", "cup/2.CR2", "pot/IMG_1.HEIC", "pot/IMG_2")
    assert len(dataset.labels) == 2 and dataset.notes[0].kind == "warning"
    assert "2 files" in dataset.notes[0] and "'cup/2.CR2', 'pot/IMG_2'" in dataset.notes[0]


def test_a_class_called_train_is_no_doubled_folder(tmp_path):
    dataset = read(
        tmp_path, *(f"{split}/{name}/1.jpg" for split in ("train", "test") for name in ("bus", "train"))
    )
    assert dataset.class_names == ("bus", "train") and len(dataset.labels) == 4


def test_numbered_parts_of_a_split_are_that_split(tmp_path):
    assert lists(read(tmp_path / "a", *paths("train_1", "train_2", "test")).splits) == {
        "train": [2, 3, 4, 5],
        "test": [0, 1],
    }
    with pytest.raises(ValueError, match="no class folders"):
        read(tmp_path / "b", "train/train/cat.1.jpg", "test1/test1/1.jpg")


def test_a_nested_copy_is_pointed_out_and_padded_numbers_are_one_class(tmp_path):
    assert "'again/cup', 'cup'" in read(tmp_path / "a", *paths(".", "again")).notes[0]
    assert read(tmp_path / "b", "Train/00001/a.png", "Test/1/a.png").class_names == ("00001",)
    assert read(tmp_path / "c", "cup/images/1.jpg", "pot/images/1.jpg", class_depth=-1).class_names == (
        "cup",
        "pot",
    )


def pictures(*layouts):
    return [own.format(c=c, n=f"{c}{n}", i=n) for own in layouts for c in ("cup", "pot") for n in range(3)]


@pytest.mark.parametrize(
    ("originals", "derived"),
    [
        ("images/{c}/{i}.jpg", "masks/{c}/{i}.png"),
        ("images/{c}/{i}.jpg", "Labels/{c}/m{i}.png"),
        ("JPEGImages/{c}/{n}.jpg", "SegmentationClass/{n}.png"),
        ("train/images/{c}/{i}.jpg", "train/masks/{c}/{i}.png"),
        ("{c}/images/{i}.jpg", "{c}/lung masks/{i}.png"),
        ("photos/{c}/{i}.jpg", "masks/{c}/{i}_mask.png"),
        ("{c}/{n}.jpg", "masks/{n}.png"),
        ("{c}/{i}.jpg", "{c}/thumbs/small{i}.jpg"),
        ("{c}/{i}.jpg", "thumbnails/{i}.jpg"),
        ("{c}/{c} ({i}).png", "{c}/{c} ({i})_mask.png"),
        ("train/{c}/{i}.png", "ground_truth/{c}/{i}_mask.png"),
    ],
)
def test_masks_and_thumbnails_change_nothing(tmp_path, originals, derived):
    clean, mixed = read(tmp_path, *pictures(originals)), read(tmp_path, *pictures(derived))
    assert mixed.class_names == clean.class_names and len(mixed.class_names) == 2
    assert mixed.images.relative_paths == clean.images.relative_paths and "masks" in mixed.notes[0]
    assert len(load_new(tmp_path, Reading(), None).names) == 6


@pytest.mark.parametrize(
    "classes",
    [
        ["mask", "no_mask"],
        ["masks", "gloves", "gowns"],
        ["labels", "photos", "receipts"],
        ["Ford GT", "GT", "Fiat"],
        ["thumbs_up", "thumbs_down", "fist"],
        ["mask_images", "normal_images"],
        ["segmented", "band"],
    ],
)
@pytest.mark.parametrize(
    "layout", ["{c}/{i}.jpg", "{s}/{c}/{i}.jpg", "{c}/{s}/{i}.jpg", "images/{c}/{i}.jpg"]
)
def test_a_class_may_be_called_masks(tmp_path, classes, layout):
    files = {layout.format(s=s, c=c, i=i) for s in ("train", "test") for c in classes for i in range(3)}
    dataset = read(tmp_path, *files)
    assert len(dataset.class_names) == len(classes) and len(dataset.labels) == len(files)


def test_files_of_one_stem_are_both_read(tmp_path):
    assert len(read(tmp_path, "a/1.jpg", "a/1.png", "a/2_mask.png", "b/2.png").labels) == 4


@pytest.mark.parametrize("suffix", ["jpg", "txt"])
def test_reports_and_runs_inside_the_data_are_no_part_of_it(tmp_path, suffix):
    read(tmp_path, "cup/1.jpg", "pot/1.jpg")
    for path in list(tmp_path.glob("*/1.jpg")):
        path.rename(path.with_suffix(f".{suffix}")).write_text("words")
    clean = load(tmp_path)
    for folder in ("", "cup", "report", "out/run"):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        write_own_files(tmp_path / folder, "estimate", {"curve.png": b"", "estimate.html": b""})
    (tmp_path / "out/run/checkpoints").mkdir()
    for name in ("run.json", "checkpoints/state.msgpack"):
        (tmp_path / "out/run" / name).touch()
    mixed = load(tmp_path)
    assert (mixed.class_names, len(mixed.labels), mixed.notes) == (("cup", "pot"), 2, clean.notes)
