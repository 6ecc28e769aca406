"""Reads tables, folders and published data sets as a `Dataset`, loads images and samples episodes."""

from jaxtask._core.notes import Note
from jaxtask._core.reading import Reading
from jaxtask.data._readers.class_table import load_class_table
from jaxtask.data._readers.digits import digits
from jaxtask.data.dataset import Attributes, Dataset, ImageSource
from jaxtask.data.episodes import Episodes, EpisodeSampler, load_episodes, save_episodes
from jaxtask.data.images import Images, load_images
from jaxtask.data.loading import load
from jaxtask.data.sources import ImageArrays, ImageFiles
from jaxtask.data.splits import ensure_class_splits, ensure_row_splits

__all__ = [
    "Attributes",
    "Dataset",
    "EpisodeSampler",
    "Episodes",
    "ImageArrays",
    "ImageFiles",
    "ImageSource",
    "Images",
    "Note",
    "Reading",
    "digits",
    "ensure_class_splits",
    "ensure_row_splits",
    "load",
    "load_class_table",
    "load_episodes",
    "load_images",
    "save_episodes",
]
