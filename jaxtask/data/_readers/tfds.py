"""Data sets that TensorFlow Datasets has prepared on a local disk. Needs neither TensorFlow nor a network."""

import io
import os
import re
import struct
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from jaxtask._core.digests import digest_bytes
from jaxtask._core.errors import InputError, MissingError, listing
from jaxtask._core.progress import track
from jaxtask._core.sampling import joined
from jaxtask.data._tables.cells import parsing
from jaxtask.data.dataset import MISSING, NO_YES, Dataset
from jaxtask.data.sources import ImageFiles
from jaxtask.data.splits import CLASS_SPLITS, SPLIT_NAMES, disjoint_class_splits

_REMEDY = "prepare the data set again"
_VERSION = re.compile(r"\d+\.\d+\.\d+")
_IDENTITY = "identity/Identity_No"  # CelebA stores its classes as plain integers.


def is_prepared(path: Path) -> bool:
    """Whether a folder is a prepared data set, or holds versions of one."""
    return bool(_prepared_folders(path))


def read_tfds(name_or_folder: str | os.PathLike[str]) -> Dataset:
    """Reads a prepared folder, or ``name[/config][:version]`` from ``TFDS_DATA_DIR``.

    Every ClassLabel and every boolean feature, however nested, is a task. Rows are in the order of the
    records, which TFDS has shuffled.
    """
    folder = _find(os.fspath(name_or_folder))
    tfds = _import_tfds()
    with parsing(folder, _REMEDY):
        builder = tfds.builder_from_directory(folder)
    features = dict(_leaves(builder.info.features, tfds))
    if not (keys := [key for key, feature in features.items() if _is_task(key, feature, tfds)]):
        raise InputError(f"{folder} has no ClassLabel or boolean feature to use as a task: {list(features)}.")
    pictures = [key for key, feature in features.items() if isinstance(feature, tfds.features.Image)]
    image_key = "image" if "image" in pictures else next(iter(pictures), "")
    records = _Records(builder, folder, image_key)
    labels, same = np.empty((len(records), len(keys)), np.int64), np.empty(len(records), int)
    seen: dict[str, int] = {}
    for row in track(range(len(records)), "Reading labels", len(records)):
        example, image = records.example(row)
        labels[row] = [next(iter(example[key].int64_list.value), MISSING) for key in keys]
        same[row] = seen.setdefault(digest_bytes(image), row) if image else row

    label_names = []
    for column, key in enumerate(keys):
        if key == _IDENTITY:
            values, labels[:, column] = np.unique(labels[:, column], return_inverse=True)
            label_names.append(tuple(map(str, values)))
        else:
            label_names.append(tuple(getattr(features[key], "names", NO_YES)))
    ends = ["identity" if key == _IDENTITY else key.rpartition("/")[2] for key in keys]
    tasks = tuple(end if ends.count(end) == 1 else key for key, end in zip(keys, ends, strict=True))
    preferred = (*(builder.info.supervised_keys or ())[1:2], "label", *keys)
    classes = [
        tasks[keys.index(key)] for key in preferred if key in keys and features[key].np_dtype != np.bool_
    ]
    unused = [key for key in features if key not in (*keys, image_key)]
    notes = [f"Left out features that are not labels: {', '.join(unused)}."] if unused else []
    if classes and len(keys) > 1:
        notes.append(f"The classes are those of {classes[0]!r}; --class-column chooses another task.")
    splits = records.splits
    dataset = Dataset(
        name=builder.name,
        tasks=tasks,
        labels=labels.astype(np.int32),
        label_names=tuple(label_names),
        class_task=classes[0] if classes else None,
        splits=splits,
        class_splits=disjoint_class_splits(labels[:, tasks.index(classes[0])], splits) if classes else {},
        images=records if image_key else None,
        notes=tuple(notes),
    )
    return _without_repeats(dataset, same)


def _without_repeats(dataset: Dataset, same: np.ndarray) -> Dataset:
    """Counts rows that two splits share (as in Omniglot's "small1") once, and groups other duplicates."""
    kept, repeating = np.zeros(len(same), bool), []
    for name in sorted(dataset.splits, key=lambda name: name not in CLASS_SPLITS):
        rows = dataset.splits[name]
        kept[rows] = name in CLASS_SPLITS or ~np.isin(same[rows], same[kept])
        if not kept[rows].all():
            repeating.append(name)
    dataset = replace(dataset, groups=joined(np.where(kept, same, MISSING)))
    if dataset.groups is not None:
        dataset = replace(dataset, notes=(*dataset.notes, "Equal images are held out together."))
    if not repeating:
        return dataset
    note = f"{(~kept).sum():,} rows of {listing(repeating)} repeat those of other splits, and count once."
    once = dataset.subset(kept)
    shared = {name: np.flatnonzero(np.isin(same[kept], same[dataset.splits[name]])) for name in repeating}
    return replace(once, splits={**once.splits, **shared}, notes=(*once.notes, note))


class _Records:
    """The records of all splits, end to end, as an ``ImageSource``."""

    def __init__(self, builder: Any, folder: Path, image_key: str):
        from tensorflow_datasets.proto import tf_example_pb2

        self._folder, self._image_key = folder, image_key
        self._parse, self._lock = tf_example_pb2.Example.FromString, threading.Lock()
        self._names = sorted(name for name, split in builder.info.splits.items() if split.num_examples)
        with parsing(folder, _REMEDY):
            self._sources = [_open_split(builder, name) for name in self._names]
        self._starts = np.cumsum([0, *map(len, self._sources)])
        rows = np.split(np.arange(len(self)), self._starts[1:])
        self.splits = {SPLIT_NAMES.get(name, name): own for name, own in zip(self._names, rows, strict=False)}

    def __len__(self) -> int:
        return int(self._starts[-1])

    def _locate(self, row: int) -> tuple[int, int]:
        split = int(np.searchsorted(self._starts, row, side="right")) - 1
        return split, int(row - self._starts[split])

    def example(self, row: int) -> tuple[Any, bytes]:
        """A record's features, and its encoded image if it has one."""
        split, index = self._locate(row)
        with self._lock, parsing(self._folder, _REMEDY):
            features = self._parse(bytes(self._sources[split][index])).features.feature
        return features, b"".join(features[self._image_key].bytes_list.value)

    def name(self, row: int) -> str:
        split, index = self._locate(row)
        return f"{self._folder} ({self._names[split]} record {index})"

    def read(self, row: int) -> bytes | np.ndarray:
        _, image = self.example(row)
        return 255 * _pixels(image).clip(max=1) if self._is_binary else image

    @cached_property
    def _is_binary(self) -> bool:
        """Whether pixels are 0 or 1, as dSprites' are, by a sample from all splits."""
        sample = np.unique(np.linspace(0, len(self) - 1, 100).astype(int)).tolist()
        with suppress(OSError):  # Decoding will say what is wrong with an image.
            return all(_pixels(self.example(row)[1]).max() <= 1 for row in sample)
        return False

    def fingerprint(self) -> str:
        return ImageFiles(self._folder, sorted(self._folder.iterdir())).fingerprint() + self._image_key


def _pixels(content: bytes) -> np.ndarray:
    from PIL import Image

    return np.asarray(Image.open(io.BytesIO(content)).convert("RGB"))


class _TFRecords:
    """Random access to TFRecord files, which TFDS itself reads only through TensorFlow.

    A record is its length in 8 bytes, a 4-byte checksum, the content and another checksum.
    """

    def __init__(self, paths: Sequence[Path], expected: int):
        self._places = []
        for path in paths:
            with path.open("rb") as file:
                size = path.stat().st_size
                while len(header := file.read(12)) == 12:
                    (length,) = struct.unpack_from("<Q", header)
                    if file.tell() + length + 4 > size:
                        raise ValueError(f"{path.name} is cut short")
                    self._places.append((path, file.tell(), length))
                    file.seek(length + 4, os.SEEK_CUR)
        if len(self._places) != expected:
            raise ValueError(f"a split has {len(self._places)} records of {expected}")

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> bytes:
        path, offset, length = self._places[index]
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)


def _open_split(builder: Any, name: str) -> Any:
    if builder.info.file_format is None or builder.info.file_format.value == "tfrecord":
        split = builder.info.splits[name]
        return _TFRecords([Path(path) for path in split.filepaths], split.num_examples)
    return builder.as_data_source(name, deserialize_method=_import_tfds().decode.DeserializeMethod.RAW_BYTES)


def _import_tfds() -> ModuleType:
    os.environ.setdefault("NO_GCE_CHECK", "true")
    try:
        import tensorflow_datasets
    except ImportError as error:
        raise InputError("Reading TFDS data needs an extra: pip install 'jaxtask[tfds]'.") from error
    return tensorflow_datasets


def _leaves(feature: Any, tfds: ModuleType, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    if isinstance(feature, tfds.features.FeaturesDict):
        for name in sorted(feature.keys()):
            yield from _leaves(feature[name], tfds, (*path, name))
    else:
        yield "/".join(path), feature


def _is_task(key: str, feature: Any, tfds: ModuleType) -> bool:
    if isinstance(feature, tfds.features.ClassLabel):
        return bool(feature.num_classes)
    scalar = isinstance(feature, tfds.features.Tensor) and feature.shape == ()
    return scalar and (feature.np_dtype == np.bool_ or key == _IDENTITY)


def _prepared_folders(path: Path) -> list[Path]:
    """The folder itself, or those below it at ``version`` or ``config/version``, newest last."""
    if (path / "dataset_info.json").is_file() and (path / "features.json").is_file():
        return [path]
    found = [file.parent for depth in ("*.*.*", "*/*.*.*") for file in path.glob(f"{depth}/features.json")]
    versions = [folder for folder in found if _VERSION.fullmatch(folder.name)]
    return sorted(versions, key=lambda folder: [int(part) for part in folder.name.split(".")])


def _find(source: str) -> Path:
    """The local folder of a prepared data set. TFDS's own look-up is avoided: it can use the network."""
    home = Path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets").expanduser()
    name, _, version = source.removeprefix("tfds:").partition(":")
    found = [] if source.startswith("tfds:") else _prepared_folders(Path(source).expanduser())
    found = found or [folder for folder in _prepared_folders(home / name) if version in ("", folder.name)]
    if not found:
        raise MissingError(
            f"No prepared TFDS data set {source!r} is in {home}. Prepare it with `tfds build {name}`, which "
            "needs TensorFlow installed. Or set TFDS_DATA_DIR to the local folder that holds it, or give the "
            "folder with its dataset_info.json. See https://www.tensorflow.org/datasets/catalog/overview."
        )
    if len(configs := sorted({folder.parent.name for folder in found})) > 1:
        raise InputError(f"{source} has several configurations. Add one after a slash: {', '.join(configs)}.")
    return found[-1].absolute()
