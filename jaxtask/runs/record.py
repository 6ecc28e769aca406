"""What ``run.json`` says of a run of ``train``."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from jaxtask._core.errors import InputError, listing
from jaxtask._core.files import typed
from jaxtask._core.reading import GUESSING, Reading
from jaxtask.data.loading import DataSource
from jaxtask.features.network import NetworkEncoder, digest_of
from jaxtask.features.opening import at_precision, rebuilt
from jaxtask.features.precomputed import Precomputed
from jaxtask.methods import Variables
from jaxtask.metrics import Head
from jaxtask.models import Framing
from jaxtask.models.description import rebuild
from jaxtask.runs.data import Base, Copies
from jaxtask.runs.older import released_head, with_drawn_test
from jaxtask.runs.parts import ROLES, Part, factories_of, is_part
from jaxtask.runs.settings import TrainSettings
from jaxtask.runs.stored import as_heads, read_encoder
from jaxtask.training.checkpoint import Line
from jaxtask.training.folder import REMEDY, RunFolder


@dataclass(frozen=True, kw_only=True)
class Record:
    """All of a run except its weights and its log. The file has the first two fields under "fixed".

    Attributes:
        settings: The settings, with the values that were chosen for those left as None.
        digests: Checksums of the labels, splits and images, and of any weights, parts and attributes.
        source: Where its data was; None for data in memory.
        folder: Where the run was written, to find data that has moved with it.
        classes: The label of each output.
        class_names: Their names.
        attribute_names: The attributes that it predicts.
        class_digests: For a few-shot run, checksums of each class's images.
        network: The kind and sizes of a pretrained backbone.
        framing: How images are stored for it.
        notes: What training left out or assumed.
        reading: The options with which ``source`` is read.
        tasks: The names of the classes of each of its heads.
        encoder: The kind and settings of a base that is no Flax network of images.
        text: If it reads text, the columns that this came from.
        copies: The sets of rows that were kept together when its splits were drawn.
        bits: The bit depth of its 16-bit images; None if it had none. Earlier releases took all 16.
        shapes: If it has the user's own code, the shape of each array of a batch or an episode.
    """

    settings: TrainSettings
    digests: dict[str, str]
    source: tuple[str, str | None, str | None] | None
    folder: str | None = None
    classes: tuple[int, ...]
    class_names: tuple[str, ...] = ()
    attribute_names: tuple[str, ...]
    class_digests: dict[int, str] = field(default_factory=dict)
    network: dict[str, Any] | None = None
    framing: Framing | None = None
    notes: tuple[str, ...]
    reading: Reading = GUESSING
    tasks: dict[str, tuple[str, ...]] = field(default_factory=dict)
    encoder: dict[str, Any] | None = None
    text: tuple[str, ...] | None = None
    copies: Copies = ()
    bits: int | None = 16
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if (
            lacking := {"labels", "splits", "files" if "files" in self.digests else "images"}
            - self.digests.keys()
        ):
            raise InputError(f"it lacks the digests {listing(sorted(lacking))}")
        if len(self.classes) < 2 or len(self.class_names) not in (0, len(self.classes)):
            raise InputError("its classes and their names do not agree")
        if (self.framing is None) == ("weights" in self.digests):
            raise InputError("its backbone is described only in part")
        if self.network:
            rebuild(self.network)
        if self.encoder:
            rebuilt(self.encoder, {})

    @classmethod
    def read(cls, store: RunFolder) -> "Record":
        """The checked record of a folder."""
        stored, place = store.description(), store.path / "run.json"
        if "settings" not in stored.fixed:
            raise InputError(
                f"{place} has no settings, as when fit wrote it, which keeps only weights. For a run that "
                "other commands can open, give your own method, backbone or sampler to train."
            )
        if not isinstance(settings := stored.fixed["settings"], dict):
            raise InputError(f"{place} is damaged: its settings cannot be read. {REMEDY}")
        if unknown := settings.keys() - {known.name for known in fields(TrainSettings)}:
            raise InputError(f"{place} has the unknown settings {listing(sorted(unknown))}. Upgrade jaxtask.")
        settings = settings | {role: Part(settings[role]) for role in ROLES if is_part(settings.get(role))}
        factories_of([part for role in ("method", "backbone") if is_part(part := settings.get(role, ""))])
        flat = stored.about | stored.fixed | {"settings": settings | {"steps": stored.steps}}
        if isinstance(source := flat.get("source"), dict):
            flat["source"] = [source.get(name) for name in DataSource._fields[:3]]
        record = typed(flat, cls, f"{place} is damaged, or from a later jaxtask", REMEDY)
        return (
            replace(record, settings=with_drawn_test(record.settings)) if record.has_released_head else record
        )

    @property
    def data(self) -> DataSource | None:
        """Where its data was, and how it is read."""
        return DataSource(*self.source, self.reading) if self.source else None

    def base(self, folder: Path) -> Base | None:
        """The encoder that the run in ``folder`` is based on, if any."""
        if (framing := self.framing) is None:
            return None

        def build(arrays: dict[str, Any]) -> Base:
            if self.encoder:
                return rebuilt(self.encoder, arrays)
            if self.network is None:
                return Precomputed(arrays["features"], self.settings.backbone)
            digest = digest_of(arrays) if self.settings.freeze else self.digests["weights"]
            return NetworkEncoder(rebuild(self.network), arrays, digest, framing, self.settings.image_size)

        if not self.settings.freeze:
            return build({})
        return at_precision(read_encoder(folder, build, self.digests["weights"]), self.settings.precision)

    def heads(self, variables: Variables, log: Sequence[Line]) -> dict[str, Head]:
        """The heads of a run that took no gradient steps, by task."""
        if self.has_released_head:
            return {str(self.settings.task or "class"): released_head(variables, self.class_names, log[-1])}
        return as_heads(variables, self.tasks)

    @property
    def has_released_head(self) -> bool:
        """Whether an earlier release solved for its head."""
        return self.settings.solved and not self.tasks

    def parts(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """What a resumed run must share with this one, and what may change."""
        about: dict[str, Any] = asdict(self) | {
            "source": self.source and dict(zip(DataSource._fields, self.source, strict=False))
        }
        settings = {name: x for name, x in about.pop("settings").items() if name not in ("steps", "epochs")}
        return {"settings": settings, "digests": about.pop("digests")}, about
