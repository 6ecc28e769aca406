"""The two uses of Task Attribute Distance, each against its control, on the novel classes of few-shot runs.

intervention: extra support images for the tasks that TAD or the forecast finds hardest, against random tasks.
calibration: prototypes mixed with their matched base classes, against random ones and the mean of all.
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd
from common import show

from jaxtask.runs import open_run
from jaxtask.studies.calibration import CalibrationSettings, calibrate
from jaxtask.studies.evaluation import EvaluationSettings
from jaxtask.studies.forecast import ForecastSettings, forecast
from jaxtask.studies.intervention import InterventionSettings, intervene


def forecast_error(run, validation_tasks, tasks):
    """The error rate that is forecast for each task of class indices."""
    named = np.array(run.dataset.class_names)[tasks].tolist()
    result = forecast(run, ForecastSettings(named, validation_tasks=validation_tasks))
    expected = dict(zip(map(tuple, result.members), result.tasks.accuracy, strict=True))
    return np.array([1 - expected[tuple(task)] for task in tasks])


def measure(run, arguments):
    shared = {
        "evaluation": EvaluationSettings(episodes=arguments.tasks),
        "train_tasks": arguments.train_tasks,
    }
    if arguments.use == "calibration":
        return calibrate(
            run, CalibrationSettings(**shared, tuning_episodes=arguments.validation_tasks or 600)
        )
    scores = {"forecast": partial(forecast_error, run, arguments.validation_tasks or 400)}
    return intervene(run, InterventionSettings(**shared, extra=arguments.extra), scores=scores)


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("use", choices=["intervention", "calibration"])
parser.add_argument("runs", nargs="+", help="folders of few-shot runs on data with attributes")
parser.add_argument("--data", help="their data, if it has moved")
parser.add_argument("--tasks", type=int, default=2400)
parser.add_argument(
    "--extra", type=int, default=4, help="more support images for each class of a chosen task"
)
parser.add_argument("--validation-tasks", type=int, help="400 for the forecast, 600 for calibration")
parser.add_argument("--train-tasks", type=int, default=10_000)
arguments = parser.parse_args()

runs = [open_run(folder, arguments.data) for folder in arguments.runs]
tables = [measure(run, arguments).summary for run in runs]
table = pd.concat(tables, keys=[run.settings.method for run in runs], names=["method", None])
show(table.reset_index("method"))
