import io
import json
import shutil
import socket
import struct
import sys

import numpy as np
import pytest
from PIL import Image

from jaxtask.data import load, load_images
from jaxtask.data._readers.tfds import is_prepared, read_tfds

tfds = pytest.importorskip("tensorflow_datasets")
SPLITS = {"train": range(12), "validation": range(12, 16), "test": range(16, 20)}


class Faces(tfds.core.GeneratorBasedBuilder, skip_registration=True):
    """Shaped like CelebA. An image's grey level tells its number."""

    name = "faces"
    VERSION = tfds.core.Version("1.10.0")

    def _info(self):
        features = {
            "image": tfds.features.Image(shape=(6, 4, 3)),
            "label": tfds.features.ClassLabel(names=["cat", "dog", "owl"]),
            "attributes": {"Smiling": np.bool_, "Young": np.bool_},
            "identity": {"Identity_No": np.int64},
            "landmarks": {"nose_x": np.int64},
        }
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        return {name: self._generate_examples(numbers) for name, numbers in SPLITS.items()}

    def _generate_examples(self, numbers):
        for n in numbers:
            image = io.BytesIO()
            Image.new("RGB", (4, 6), (10 * n,) * 3).save(image, "PNG")
            example = {
                "image": image.getvalue(),
                "label": n % 3 if n < 19 else -1,
                "attributes": {"Smiling": n % 2 == 1, "Young": n < 5},
                "identity": {"Identity_No": 100 + n // 4},
                "landmarks": {"nose_x": n},
            }
            yield n, example


@pytest.fixture(scope="module", autouse=True)
def offline():
    def refuse(*address):
        pytest.fail(f"The network was asked for {address}")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
        patch.setattr(socket.socket, "connect", refuse)
        patch.setattr(socket, "getaddrinfo", refuse)
        yield


@pytest.fixture(scope="module")
def homes(tmp_path_factory):
    """A TFDS data folder per file format."""
    homes = {name: tmp_path_factory.mktemp(name) for name in ("array_record", "parquet", "tfrecord")}
    for file_format in ("array_record", "parquet"):
        builder = Faces(data_dir=homes[file_format], file_format=file_format)
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    # Only TensorFlow writes TFRecords, so the same records are framed here, with blank checksums.
    folder = shutil.copytree(builder.data_dir, homes["tfrecord"] / "faces/1.10.0")
    for split in SPLITS:
        records = builder.as_data_source(split, deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES)
        frames = [struct.pack("<Q4x", len(record)) + bytes(record) + bytes(4) for record in records]
        (folder / f"faces-{split}.tfrecord-00000-of-00001").write_bytes(b"".join(frames))
    info = json.loads((folder / "dataset_info.json").read_text())
    (folder / "dataset_info.json").write_text(json.dumps(info | {"fileFormat": "tfrecord"}))
    return homes


@pytest.mark.parametrize("file_format", ["array_record", "parquet", "tfrecord"])
def test_labels_stay_with_their_shuffled_images(homes, file_format):
    dataset = read_tfds(homes[file_format] / "faces/1.10.0")
    n = load_images(dataset, size=4).pixels[:, 0, 0, 0] // 10
    assert dataset.tasks == ("Smiling", "Young", "identity", "label")
    assert dataset.label_names[1:] == (
        ("no", "yes"),
        ("100", "101", "102", "103", "104"),
        ("cat", "dog", "owl"),
    )
    labels = np.where(n < 19, n.astype(int) % 3, -1)
    np.testing.assert_array_equal(dataset.labels, np.stack([n % 2, n < 5, n // 4, labels], axis=1))
    for ours, theirs in zip(("train", "val", "test"), SPLITS.values(), strict=True):
        assert sorted(n[dataset.splits[ours]]) == list(theirs)
    assert list(n[dataset.splits["train"]]) != list(range(12))
    assert dataset.class_task == "label"
    assert "landmarks/nose_x" in dataset.notes[0]


def test_a_name_finds_the_newest_version_or_the_stated_one(homes, tmp_path, monkeypatch):
    shutil.copytree(homes["parquet"] / "faces", tmp_path / "faces")
    (tmp_path / "faces/1.9.0").mkdir()
    (tmp_path / "faces/1.9.0/features.json").write_text("{")
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    for source in ("faces", "tfds:faces", "tfds:faces:1.10.0", tmp_path / "faces"):
        assert len(read_tfds(source).labels) == 20
    with pytest.raises(ValueError, match=r"1\.9\.0 cannot be read"):
        read_tfds("tfds:faces:1.9.0")
    with pytest.raises(FileNotFoundError, match="tfds build celeb_a"):
        read_tfds("tfds:celeb_a")


def test_several_configurations_are_not_guessed_between(homes, tmp_path):
    for config in ("large", "small"):
        shutil.copytree(homes["parquet"] / "faces", tmp_path / config)
    with pytest.raises(ValueError, match="large, small"):
        read_tfds(tmp_path)
    assert is_prepared(tmp_path / "small")
    assert not is_prepared(tmp_path / "absent")


@pytest.mark.parametrize("file_format", ["array_record", "parquet", "tfrecord"])
def test_a_file_cut_short_is_an_error(homes, tmp_path, file_format):
    folder = shutil.copytree(homes[file_format] / "faces/1.10.0", tmp_path / "cut")
    (shard,) = folder.glob(f"*-train.{file_format}*")
    shard.write_bytes(shard.read_bytes()[:300])
    with pytest.raises(ValueError, match="prepare the data set again"):
        read_tfds(folder)


def test_without_tfds_the_extra_is_named(homes, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    with pytest.raises(ValueError, match=r"jaxtask\[tfds\]"):
        read_tfds(homes["parquet"] / "faces")


class Sprites(Faces, skip_registration=True):
    """Pixels of 0 and 1, and a split that repeats rows of another. Image n has n pixels set."""

    name = "sprites"

    def _split_generators(self, dl_manager):
        return {
            name: self._generate_examples(n) for name, n in {"train": range(6), "small1": range(4, 8)}.items()
        }

    def _generate_examples(self, numbers):
        for n, example in super()._generate_examples(numbers):
            Image.fromarray(np.uint8(np.arange(24).reshape(6, 4) < n)).convert("RGB").save(
                file := io.BytesIO(), "PNG"
            )
            yield n, example | {"image": file.getvalue()}


def test_overlapping_splits_binary_pixels_and_a_local_folder_of_the_same_name(tmp_path, monkeypatch):
    builder = Sprites(data_dir=tmp_path / "home", file_format="array_record")
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sprites").mkdir()
    for name in "dataset_info.json", "features.json":
        (tmp_path / "sprites" / name).write_text("{")
    dataset = load("tfds:sprites")
    n = np.array([dataset.images.read(row)[..., 0].sum() / 255 for row in dataset.rows()])
    assert sorted(n) == list(range(8)) and dataset.groups is None
    assert [sorted(n[dataset.splits[name]]) for name in ("train", "small1")] == [list(range(6)), [4, 5, 6, 7]]
    assert any("classes are those of 'label'" in note for note in dataset.notes)
