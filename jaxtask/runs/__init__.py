"""Training runs: their settings, making and reopening them, and the features of any model."""

from jaxtask.data.loading import DataSource
from jaxtask.runs.opening import Features, extract_features, open_run
from jaxtask.runs.presets import TRAN_2019, hu_2023, snell_2017
from jaxtask.runs.run import Run
from jaxtask.runs.training import train
from jaxtask.settings.training import TrainSettings

__all__ = [
    "TRAN_2019",
    "DataSource",
    "Features",
    "Run",
    "TrainSettings",
    "extract_features",
    "hu_2023",
    "open_run",
    "snell_2017",
    "train",
]
