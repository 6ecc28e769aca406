"""What the scripts for Hu et al. share: their options, their presets, and their runs."""

import sys
from dataclasses import replace
from pathlib import Path

from hu_published import METHODS

from jaxtask.data import load
from jaxtask.report.difficulty import difficulty_report
from jaxtask.runs import hu_2023, train
from jaxtask.studies.difficulty import DifficultySettings, measure_difficulty

sys.path.append(str(Path(__file__).parent.parent))
from common import command_line, publish, resized, show

__all__ = ["command_line", "parser", "resized", "show", "study"]


def parser(description, *, episodes, shots=(1, 5)):
    found = command_line(description, "CUB, SUN or miniImageNet", trains=True)
    found.add_argument("--target", help="test on this data set, as CUB after miniImageNet")
    found.add_argument("--attributes", help="a class table for DATA, as from jaxtask annotate")
    found.add_argument("--target-attributes", help="a class table for the target")
    found.add_argument("--methods", nargs="+", choices=METHODS, help="by default, those in the paper")
    found.add_argument("--shots", nargs="+", type=int, default=shots)
    found.add_argument("--episodes", type=int, default=episodes, help="to test on")
    return found


def training(arguments, data, method, shot, backbone):
    """The paper's settings. The small preset has 32 px, 1,000 episodes and gentler augmentation."""
    settings = hu_2023(method, shot=shot, backbone=backbone, data=data.lower())
    if arguments.preset == "small":
        steps = 2000 if method == "baseline++" else 1000 // settings.batch
        settings = replace(
            settings,
            image_size=32,
            steps=steps,
            epochs=None,
            query=None,
            augmentation="shift-flip",
            validate_every=steps // 4,
            validation_episodes=100,
        )
    return resized(settings, arguments)


def study(arguments, name, *, backbone="conv4", rivals=None):
    """Yields each shot's result, and writes its report. Scripts with the same --out share their runs."""
    dataset, backbone = load(arguments.data), arguments.backbone or backbone
    target = load(arguments.target, attributes=arguments.target_attributes) if arguments.target else None
    with_apnet = backbone == "conv4" and dataset.attributes is not None and target is None
    methods = arguments.methods or [method for method in METHODS if method != "apnet" or with_apnet]
    for shot in arguments.shots:
        folder, runs = arguments.out / f"{dataset.name}-{backbone}-{shot}-shot", []
        for method in methods:
            data = load(dataset, attributes=arguments.attributes) if method == "apnet" else dataset
            runs.append(
                train(data, training(arguments, dataset.name, method, shot, backbone), folder / method)
            )
        settings = DifficultySettings(episodes=arguments.episodes, rivals=rivals)
        result = measure_difficulty(runs, settings, target=target, attributes=arguments.attributes)
        publish(difficulty_report(result), folder / f"{name}-on-{(target or dataset).name}")
        yield (dataset.name, (target or dataset).name, backbone, shot), result
