"""What ``run.json`` says of a run of ``train``."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from jaxtask._core.code import has_changed
from jaxtask._core.errors import InputError, listing
from jaxtask._core.files import typed
from jaxtask._core.reading import GUESSING, Reading
from jaxtask._core.version import VERSION
from jaxtask.data.loading import DataSource
from jaxtask.runs.data import Copies
from jaxtask.settings.parts import ROLES, Part, factories_of, is_part
from jaxtask.settings.training import TrainSettings
from jaxtask.training.folder import REMEDY, RunFolder

IMPLIED = {"settings": asdict(TrainSettings())}
"""What a stored run has if it lacks a setting."""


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
        notes: What training left out or assumed.
        source: Where its data was, its class table and its class column; None for data in memory.
        reading: The options with which ``source`` is read.
        source_digest: A checksum of the files of ``source``.
        written_in: Where the run was written, to find data that has moved with it.
        begun_by: The release that began it.
        base_settings: The kind and settings of the encoder that it is based on.
        text: If it reads text, the columns that this came from.
        copies: The sets of rows that were kept together when its splits were drawn.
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
    notes: tuple[str, ...]
    source: tuple[str, str | None, str | None] | None = None
    reading: Reading = GUESSING
    source_digest: str | None = None
    written_in: str | None = None
    begun_by: str = VERSION
    base_settings: dict[str, Any] | None = None
    text: tuple[str, ...] | None = None
    copies: Copies = ()
    bits: int | None = None
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    code_digests: dict[str, str] = field(default_factory=dict)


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
    return record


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
    settings = {
        name: x for name, x in asdict(about.pop("settings")).items() if name not in ("steps", "epochs")
    }
    return {
        "fixed": {"settings": settings, "digests": about.pop("digests")},
        "implied": IMPLIED,
        "about": about,
    }
