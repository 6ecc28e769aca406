"""What a run stores beside its weights: its record, and its rows as they were read and split."""

import hashlib
import io
import json
import os
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxtask._core import VERSION
from jaxtask._core.digests import has_changed
from jaxtask._core.errors import InputError, listing
from jaxtask._core.files import typed
from jaxtask._core.notes import Note, as_notes
from jaxtask._core.reading import GUESSING, Reading
from jaxtask.data import Attributes, Dataset, ImageFiles
from jaxtask.data.dataset import Sheet, Texts
from jaxtask.data.inputs import at_depth
from jaxtask.data.loading import DataSource, walk
from jaxtask.data.sources import SUFFIXES
from jaxtask.features import as_array
from jaxtask.runs.data import Copies
from jaxtask.settings.parts import ROLES, Part, factories_of, is_part
from jaxtask.settings.training import TrainSettings
from jaxtask.training.folder import REMEDY, RunFolder

IMPLIED = {"settings": asdict(TrainSettings())}
"""What a stored run has if it lacks a setting."""
ROWS_FILE = "rows.npz"
_ARRAY = "__array__"
_MOST_READ = 2**24  # bytes of one file


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Record:
    """All of a run except its weights and its log. The file has the first two fields under "fixed".

    Attributes:
        settings: The settings, with the values that were chosen for those left as None.
        digests: Checksums of the labels, splits and images, and of any weights, parts and attributes.
        classes: The labels that it was trained on. Output ``i`` of a head stands for ``classes[i]``.
        class_names: Their names.
        attribute_names: The attributes that it predicts, if it is an APNet.
        class_digests: Checksums of each class's images, if it is a few-shot run.
        tasks: The names of the classes of each of its heads.
        numbers: The number behind each label's name, by task, if the labels were given as numbers.
        tags: For each column of tags that it learned from, the task of each tag.
        notes: What training left out or assumed.
        source: Where its data was, its class table and its class column; None for data in memory.
        reading: The options with which ``source`` is read.
        source_digest: A checksum of the files of ``source``.
        written_in: Where the run was written, to find data that has moved with it.
        begun_by: The release that began it.
        base_settings: The kind and settings of the encoder that it is based on.
        text: If it reads text, the columns that this came from.
        copies: The sets of rows that were kept together when its splits were drawn.
        learned: The rows that the run which it began from had learned, and that therefore test nothing.
        bits: The bit depth at which it reads 16-bit images; None if it was trained on none.
        shapes: If it has the user's own code, the shape of each array of a batch or an episode.
        code_digests: A checksum of the code of each of the user's own parts, by its name.
    """

    settings: TrainSettings
    digests: dict[str, str]
    classes: Sequence[int]
    class_names: tuple[str, ...] = ()
    attribute_names: tuple[str, ...] = ()
    class_digests: dict[int, str] = field(default_factory=dict)
    tasks: dict[str, tuple[str, ...]] = field(default_factory=dict)
    numbers: dict[str, dict[str, Any]] = field(default_factory=dict)
    tags: dict[str, dict[str, str]] = field(default_factory=dict)
    notes: tuple[str, ...]
    source: tuple[str, str | None, str | None] | None = None
    reading: Reading = GUESSING
    source_digest: str | None = None
    written_in: str | None = None
    begun_by: str = VERSION
    base_settings: dict[str, Any] | None = None
    text: tuple[str, ...] | None = None
    copies: Copies = ()
    learned: tuple[int, ...] = ()
    bits: int | None = None
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    code_digests: dict[str, str] = field(default_factory=dict)


def is_run(model: object) -> bool:
    """Whether this is the path of a run."""
    return isinstance(model, str | os.PathLike) and (Path(model).expanduser() / "run.json").is_file()


def read_record(store: RunFolder) -> Record:
    """The checked record of a run folder."""
    stored, place = store.description(), store.path / "run.json"
    if "settings" not in stored.fixed:
        raise InputError(
            f"{place} has no settings, as when fit wrote it, which keeps only weights. For a run that "
            "other commands can open, give your own method, backbone or sampler to train."
        )
    if not isinstance(settings := stored.fixed["settings"], dict):
        raise InputError(f"{place} is damaged: its settings cannot be read. {REMEDY}")
    if unknown := settings.keys() - IMPLIED["settings"].keys():
        raise InputError(f"{place} has the unknown settings {listing(sorted(unknown))}. Upgrade jaxtask.")
    settings = settings | {role: Part(settings[role]) for role in ROLES if is_part(settings.get(role))}
    factories_of([part for role in ("method", "backbone") if is_part(part := settings.get(role, ""))])
    flat = stored.about | stored.fixed | {"settings": settings | {"steps": stored.steps}}
    if isinstance(source := flat.get("source"), dict):
        flat["source"] = [source.get(name) for name in DataSource._fields[:3]]
    record = typed(flat, Record, f"{place} is damaged, or from a later jaxtask", REMEDY)
    if fault := _fault(record):
        raise InputError(f"{place} is damaged: {fault}. {REMEDY}")
    warned = stored.about.get("warnings") or ()
    return replace(record, notes=tuple(Note(x, "warning" if x in warned else "info") for x in record.notes))


def _fault(record: Record) -> str | None:
    needed = {"labels", "splits", "files" if "files" in record.digests else "images"}
    if lacking := needed - record.digests.keys():
        return f"it lacks the digests {listing(sorted(lacking))}"
    if unset := [name for name in ("backbone", "image_size") if getattr(record.settings, name) is None]:
        return f"it lacks the settings {listing(unset)}"
    if len(record.classes) < 2 or len(record.class_names) not in (0, len(record.classes)):
        return "its classes and their names do not agree"
    if (record.base_settings is None) == ("weights" in record.digests):
        return "its backbone is described only in part"
    return None


def edited_parts(record: Record, parts: Iterable[Part]) -> list[Part]:
    """Those of the parts whose code is no longer what the run was trained with."""
    known = record.code_digests
    return [part for part in parts if part in known and has_changed(known[part], part.factory)]


def as_stored(record: Record) -> dict[str, Any]:
    """What ``RunFolder.begin`` takes: what a resumed run must share with this one, and what may change."""
    about = {each.name: getattr(record, each.name) for each in fields(Record)}
    about["classes"], about["reading"] = [*map(int, record.classes)], asdict(record.reading)
    about["source"] = record.source and dict(zip(DataSource._fields, record.source, strict=False))
    about["warnings"] = [note for note in as_notes(record.notes) if note.kind == "warning"]
    fixed = {"settings": asdict(about.pop("settings")), "digests": about.pop("digests")}
    del fixed["settings"]["steps"], fixed["settings"]["epochs"]
    return {"fixed": fixed, "implied": IMPLIED, "about": about}


def source_digest(source: DataSource) -> str | None:
    """A digest of a source's file names and the contents of all but images. A large file gives its date."""
    if not Path((source := source.absolute()).path).exists():
        return None
    total = hashlib.sha256()
    for given in map(Path, filter(None, (source.path, source.attributes))):
        files = [] if given.is_dir() else [given]
        for folder, names in () if files else walk(given):
            total.update(ascii((folder, names)).encode() if names else b"")
            files += [Path(given, *folder, n) for n in names if n[n.rfind(".") :].lower() not in SUFFIXES]
        for path in filter(Path.is_file, files):
            stamp = ascii((size := path.stat().st_size, path.stat().st_mtime_ns)).encode()
            with suppress(PermissionError):  # No reader can have read it either.
                total.update(hashlib.sha256(stamp if size > _MOST_READ else path.read_bytes()).digest())
    return total.hexdigest()[:16]


def rows_file(dataset: Dataset, source: Dataset | DataSource) -> bytes:
    """The data set as an .npz file. Image files are kept by their paths from the source, and no others."""
    fields, arrays = vars(dataset) | {"images": dataset.images is not None}, list[np.ndarray]()
    if isinstance(files := dataset.images, ImageFiles):
        root = files.root if isinstance(source, Dataset) else os.path.relpath(files.root, source.path)
        fields["images"] = str(root), files.relative_paths
    if texts := dataset.texts:
        fields["texts"] = texts, texts.columns, texts.files

    def set_aside(array: np.ndarray) -> dict[str, int]:
        arrays.append(array.astype(str) if array.dtype == object else array)
        return {_ARRAY: len(arrays) - 1}

    text = json.dumps(fields, default=set_aside)
    np.savez_compressed(content := io.BytesIO(), *arrays, fields=as_array(text))
    return content.getvalue()


def stored_rows(
    record: Record, folder: Path, data: Dataset | DataSource | None, *, changed: bool = False
) -> Dataset | None:
    """The run's own rows, unless ``data`` may be other data, or is needed for images that are no files.

    With ``changed``, they are given even if the data's files have changed since.
    """
    if isinstance(data, Dataset) or not (folder / ROWS_FILE).exists():
        return None
    if data and not changed and _differs(record, data):
        return None
    fields = _read(folder / ROWS_FILE)
    if (images := fields.pop("images")) is True:
        images = data.load().images if data and not (changed and _differs(record, data)) else None
        if images is None or len(images) != len(fields["labels"]):
            return None
    elif images:
        images = ImageFiles(
            os.path.normpath(Path(data.absolute().path if data else "", images[0])), images[1]
        )
        if images.none_exists():
            return None
    for name in ("attributes", "continuous_attributes"):
        if own := fields[name]:
            fields[name] = Attributes(tuple(own[0]), own[1], tuple(map(tuple, own[2])))
    fields["tasks"], fields["label_names"] = tuple(fields["tasks"]), tuple(map(tuple, fields["label_names"]))
    fields["texts"] = fields["texts"] and Texts(*fields["texts"])
    fields["sheet"] = fields["sheet"] and Sheet(*fields["sheet"])
    return at_depth(Dataset(**fields, images=images or None), record.bits)


def _differs(record: Record, data: DataSource) -> bool:
    known = record.source and record.source_digest and (record.source[2], record.reading)
    return known != (data.class_column, data.reading) or record.source_digest != source_digest(data)


def _read(path: Path) -> dict[str, Any]:
    try:
        with np.load(path) as stored:
            return json.loads(
                stored["fields"].tobytes(),
                object_hook=lambda own: stored[f"arr_{own[_ARRAY]}"] if _ARRAY in own else own,
            )
    except (KeyError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged. Delete it, and the data is read again. {REMEDY}") from error
