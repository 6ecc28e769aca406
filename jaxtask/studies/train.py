"""Names of ``jaxtask.runs``, kept at their original import path."""

from jaxtask.runs import TRAN_2019, DataSource, Run, TrainSettings, hu_2023, open_run, train

__all__ = ["TRAN_2019", "DataSource", "Run", "TrainSettings", "hu_2023", "open_run", "train"]
