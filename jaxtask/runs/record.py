"""What ``run.json`` says of a run of ``train``."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any

from jaxtask._core.errors import InputError
from jaxtask._core.files import typed
from jaxtask._core.wording import listing
from jaxtask.runs.data import DataSource
from jaxtask.runs.settings import TrainSettings
from jaxtask.training.folder import REMEDY, RunFolder


@dataclass(frozen=True, kw_only=True)
class Record:
    """A run but for its weights and its log. The file has the first two fields under "fixed".

    Attributes:
        settings: With the values that were chosen for those left as None.
        digests: Of the labels, splits and images, and of any parts and attributes that it learned from.
        source: Where its data was; None for data in memory.
        folder: Where the run was written, to find data that has moved with it.
        classes: The label of each output.
        class_names: Their names.
        attribute_names: The attributes that it predicts.
        class_digests: Of a few-shot run, those of each class's images.
        notes: What training left out or assumed.
    """

    settings: TrainSettings
    digests: dict[str, str]
    source: DataSource | None
    folder: str | None = None
    classes: tuple[int, ...]
    class_names: tuple[str, ...] = ()
    attribute_names: tuple[str, ...]
    class_digests: dict[int, str] = field(default_factory=dict)
    notes: tuple[str, ...]

    def __post_init__(self) -> None:
        if lacking := {"labels", "splits", "images"} - self.digests.keys():
            raise InputError(f"it lacks the digests {listing(sorted(lacking))}")
        if len(self.classes) < 2 or len(self.class_names) not in (0, len(self.classes)):
            raise InputError("its classes and their names do not agree")

    @classmethod
    def read(cls, store: RunFolder) -> "Record":
        """The checked record of a folder."""
        stored, place = store.description(), store.path / "run.json"
        if not isinstance(settings := stored.fixed.get("settings"), dict):
            raise InputError(
                f"{place} has no settings. It is damaged, or fit wrote it, and it cannot be rebuilt."
            )
        if unknown := settings.keys() - {known.name for known in fields(TrainSettings)}:
            raise InputError(f"{place} has the unknown settings {listing(sorted(unknown))}. Upgrade jaxtask.")
        flat = stored.about | stored.fixed | {"settings": settings | {"steps": stored.steps}}
        if isinstance(source := flat.get("source"), dict):
            flat["source"] = [source.get(name) for name in DataSource._fields]
        return typed(flat, cls, f"{place} is damaged, or from a later jaxtask", REMEDY)

    def parts(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """What a resumed run must share with this one, and what may change."""
        about: dict[str, Any] = asdict(self) | {"source": self.source and self.source._asdict()}
        settings = {name: x for name, x in about.pop("settings").items() if name not in ("steps", "epochs")}
        return {"settings": settings, "digests": about.pop("digests")}, about
