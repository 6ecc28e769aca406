"""What is in these unlabelled images?"""

from pathlib import Path

from jaxtask._core.errors import InputError
from jaxtask._core.reading import GUESSING, Reading
from jaxtask.data._readers.unlabelled import Unlabelled, list_images
from jaxtask.runs.data import Data, as_dataset
from jaxtask.runs.embedding import backbone_model
from jaxtask.runs.features import Candidate, extract_features, framing_of, open_model
from jaxtask.runs.labelling import Prediction, Reader, from_support, label_images
from jaxtask.runs.run import Run, prediction_of

__all__ = ["Prediction", "predict"]


def predict(
    model: Candidate,
    images: Unlabelled,
    *,
    support: Data | None = None,
    image_size: int | None = None,
    reading: Reading = GUESSING,
) -> Prediction:
    """Labels images by a run's own classes, or by those of ``support``. The run's data is not needed.

    Args:
        model: A run or its folder. With ``support``, also any encoder that ``extract_features`` takes.
        images: As for ``Run.predict``, and so is ``support``.
        image_size: Stretches images to this side for an encoder, in place of its own framing.
        reading: For a table of ``images``.
    """
    if isinstance(model, str | Path) and support is None:
        path = Path(model).expanduser()
        if not (path / "run.json").is_file():
            raise InputError(
                f"{model} is not a run, so it has no classes of yours. Give a folder that jaxtask train "
                "wrote, or add --support with a few images of each class."
            )
    images, opened = list_images(images, reading) if reading.flags() else images, open_model(model)
    if isinstance(opened, Run):
        if image_size not in (None, opened.settings.image_size):
            raise InputError(
                f"{opened.folder} takes images at {opened.settings.image_size} px. Leave out --image-size."
            )
        return prediction_of(opened, images, support)
    if isinstance(opened, Path):
        raise InputError(f"{opened} cannot read images. Train on it with --freeze, and give that run.")
    if support is None:
        raise InputError("An encoder has no classes of yours. Give a few images of each class as support.")
    if image_size is not None and image_size < 4:
        raise InputError(f"image_size must be at least 4, not {image_size}.")
    framing = framing_of(opened, image_size)
    network = backbone_model(opened.backbone, opened.variables, framing.size)
    reader = Reader(
        framing, network.embed, lambda some: extract_features(some, opened, image_size=image_size).values
    )
    return label_images(reader, from_support(reader, as_dataset(support), None), images)
