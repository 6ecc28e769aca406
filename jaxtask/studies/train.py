"""The names of ``jaxtask.runs`` under their first path."""

from jaxtask.runs import TRAN_2019, DataSource, Run, TrainSettings, hu_2023, open_run, train

__all__ = ["TRAN_2019", "DataSource", "Run", "TrainSettings", "hu_2023", "open_run", "train"]
