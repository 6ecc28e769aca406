"""A small result of every kind."""

from dataclasses import replace

import numpy as np
import pandas as pd

from jaxtask.data import Dataset, ImageArrays, digits, load
from jaxtask.runs import TrainSettings, train
from jaxtask.studies.annotation import AnnotationSettings, annotate
from jaxtask.studies.calibration import CalibrationSettings, calibrate
from jaxtask.studies.difficulty import DifficultySettings, measure_difficulty
from jaxtask.studies.distance import DistanceSettings, measure_distance
from jaxtask.studies.embedding import embed
from jaxtask.studies.estimate import EstimateSettings, estimate
from jaxtask.studies.evaluation import EvaluationSettings, evaluate
from jaxtask.studies.forecast import ForecastSettings, forecast
from jaxtask.studies.intervention import InterventionSettings, intervene
from jaxtask.studies.labels import measure_hardness, measure_transferability
from jaxtask.studies.picking import PickSettings, pick
from jaxtask.studies.prediction import predict
from jaxtask.studies.ranking import rank_models
from jaxtask.studies.rivals import Rivals
from jaxtask.studies.sweep import SweepSettings, sweep
from jaxtask.studies.transfer import TransferSettings, measure_transfer
from tests.few_shot import write_birds, write_probe
from tests.models.tiny_clip import write_clip

LABELS = np.arange(80) % 4
FEATURES = np.random.default_rng(0).normal(size=(80, 12)) + 3 * np.eye(12)[LABELS]


def of_features(folder):
    """The results that need no network."""
    data, models = load({"kind": LABELS}), [str(folder / "all.npy"), str(folder / "some.npy")]
    np.save(models[0], FEATURES)
    np.save(models[1], FEATURES[:, 2:])
    yield measure_hardness(data)
    yield measure_transferability(load({"kind": LABELS, "odd": LABELS % 2, "low": LABELS < 2}))
    yield estimate(data, EstimateSettings(models[0], curve=False))
    yield rank_models(data, models)
    yield pick(FEATURES, PickSettings(count=6))
    yield embed(data, models[0], folder / "copy.npy")
    yield predict(train(data, TrainSettings(backbone=models[0], freeze=True), folder / "head"), FEATURES)
    times = pd.DataFrame({"distance": ["fid"], "tasks": 2, "seconds": 0.1, "feature_seconds": 0.2})
    yield Rivals(pd.DataFrame({"fid": [1.0, 2.0]}), times)


def of_episodes(folder):
    """A few-shot run, and the results that test one."""
    write_probe(folder)
    settings, test = (
        TrainSettings("protonet", folder, 16, way=3, freeze=True),
        EvaluationSettings(episodes=20),
    )
    birds = load(write_birds(folder / "birds"))
    yield (run := train(birds, settings, folder / "run"))
    yield evaluate(run, test)
    yield measure_difficulty([run], DifficultySettings(episodes=20, train_tasks=20))
    yield intervene(run, InterventionSettings(test, extra=1, train_tasks=20))
    yield calibrate(run, CalibrationSettings(test, (0.5,), tuning_episodes=20, train_tasks=20))
    yield forecast(run, ForecastSettings(tasks=20, validation_tasks=20))
    yield measure_distance(birds, DistanceSettings(way=3, train_tasks=20))
    yield sweep(birds, SweepSettings(settings, {"seed": [0, 1]}, test), folder / "sweep")


def of_networks(folder):
    """The results that need a network of their own."""
    training = TrainSettings(image_size=16, steps=2, batch_size=32, augmentation="none")
    settings = TransferSettings(training, ("even",), ("prime", "is zero", "loops"))
    yield measure_transfer(digits().subset(np.arange(200)), settings, folder / "transfer")
    things = Dataset(name="things", tasks=("class",), labels=LABELS[:8, None], label_names=(tuple("abcd"),))
    pixels = np.random.default_rng(0).integers(0, 256, (8, 5, 8, 3), np.uint8)
    things = replace(things, class_task="class", images=ImageArrays(pixels))
    (folder / "clip").mkdir()
    yield annotate(things, AnnotationSettings(write_clip(folder / "clip"), ("round", "wet")))
