"""Table 4: accuracy on the 5% of tasks that each distance finds farthest, less that on all, in points.

The paper's is CUB at 1 shot, with ResNet-101. The small preset has ResNet-18 at 96 px, and
Task2Vec on 200 tasks.
"""

from dataclasses import replace

import pandas as pd
from hu_published import CHANGE, SECONDS
from hu_setup import parser, show, study

from jaxtask.studies.rivals import RivalSettings

options = parser(__doc__, episodes=2300, shots=[1])
options.add_argument("--probe", help="a pretrained ResNet, in place of the preset's")
options.add_argument("--probe-size", type=int, help="in place of the preset's")
arguments = options.parse_args()
paper = RivalSettings("timm/resnet101.a1_in1k", image_size=224, task2vec_tasks=arguments.episodes)
small = RivalSettings("timm/resnet18.a1_in1k", image_size=96)
rivals = paper if arguments.preset == "paper" else small
rivals = replace(
    rivals, probe=arguments.probe or rivals.probe, image_size=arguments.probe_size or rivals.image_size
)

tables = []
for setting, result in study(arguments, "rivals", rivals=rivals):
    changes, seconds = (CHANGE, SECONDS) if setting == ("CUB", "CUB", "conv4", 1) else ({}, {})
    effects = result.effects
    table = effects[["distance", "run", "tasks"]].assign(
        shot=setting[-1],
        **100 * effects[["change", "change_low", "change_high"]],
        paper=[changes.get(row.distance, {}).get(row.run) for row in effects.itertuples()],
    )
    table = table.merge(result.times.drop(columns="tasks"), how="left")
    tables.append(table.assign(paper_seconds=table.distance.map(seconds)))
show(pd.concat(tables))
