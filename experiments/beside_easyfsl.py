"""Five classifiers beside EasyFSL's: how many predictions are equal, and how many times faster ours are.

Both get the same centred unit features of CUB's novel classes, and EasyFSL's default settings. Our time is
for all episodes in one compiled program, and EasyFSL's for a loop over them. Both include looking up the
rows. Install EasyFSL with: pip install --no-deps easyfsl

Times are processor seconds, so run it on one core: taskset -c 0 python experiments/beside_easyfsl.py DATA
"""

import importlib
import importlib.util
import sys
import time
from functools import partial

import jax
import numpy as np
import pandas as pd
import torch
from common import command_line, show
from few_shot import features_of, logits_of

from jaxtask.data import EpisodeSampler
from jaxtask.methods import classifiers
from jaxtask.methods.base import unit

OURS = {
    "simpleshot": classifiers.simpleshot,
    "bdcspn": partial(classifiers.bdcspn, temperature=1.0),
    "laplacianshot": partial(classifiers.laplacianshot, neighbours=2, weight=0.7, iterations=20),
    "tim": partial(classifiers.tim, weight=0.1, temperature=10.0, rate=1e-4, iterations=50, cosine=True),
    "ptmap": partial(classifiers.ptmap, power=0.5, temperature=10.0, rate=0.2, iterations=10),
}
THEIRS = {
    "simpleshot": ("simple_shot", "SimpleShot"),
    "bdcspn": ("bd_cspn", "BDCSPN"),
    "laplacianshot": ("laplacian_shot", "LaplacianShot"),
    "tim": ("tim", "TIM"),
    "ptmap": ("pt_map", "PTMAP"),
}


def peer(name):
    """EasyFSL's classifier. Its package's __init__ is not run, since that alone needs torchvision."""
    spec = importlib.util.find_spec("easyfsl.methods")
    sys.modules.setdefault(spec.name, importlib.util.module_from_spec(spec))
    module, kind = THEIRS[name]
    model = getattr(importlib.import_module(f"easyfsl.methods.{module}"), kind)()
    if name == "ptmap":  # EasyFSL drops negative features, and leaves out the paper's scaling and centring.
        model.compute_features = transformed
    return model


def transformed(rows):
    rows = torch.nn.functional.normalize(rows.sign() * rows.abs().sqrt())
    return torch.nn.functional.normalize(rows - rows.mean(0))


@torch.no_grad()
def their_answers(model, features, episodes):
    features, (_, way, shot) = torch.tensor(features), episodes.support.shape
    labels, answers = torch.arange(way).repeat_interleave(shot), []
    for support, query in zip(*(torch.tensor(rows).flatten(1).long() for rows in episodes[1:]), strict=True):
        model.process_support_set(features[support], labels)
        answers.append(model(features[query]).argmax(1))
    return torch.stack(answers).numpy()


def our_program(name):
    return jax.jit(lambda features, episodes: logits_of(OURS[name], features, episodes).argmax(-1))


def timed(function, *arguments):
    began = time.process_time()
    return np.asarray(function(*arguments)), time.process_time() - began


def compare(root, names, shot, count, most):
    data, features = features_of("CUB", root)
    features = np.asarray(unit(features - features[data.class_rows("base")].mean(0)))
    episodes = EpisodeSampler(data, split="novel", way=5, shot=shot, query=15).sample(0, count)
    table, some = jax.device_put(features), episodes._make(rows[:most] for rows in episodes)
    for name in names:
        program, compiling = our_program(name).lower(table, episodes), time.process_time()
        program, compiling = program.compile(), time.process_time() - compiling
        ours, seconds = timed(program, table, episodes)
        their_answers(model := peer(name), features, episodes._make(rows[:3] for rows in episodes))
        theirs, their_seconds = timed(their_answers, model, features, some)
        their_seconds *= count / len(theirs)
        times = {"compiling": compiling, "seconds": seconds, "easyfsl_seconds": their_seconds}
        yield {
            "method": name,
            "equal": np.mean(ours[:most] == theirs),
            **times,
            "faster": their_seconds / seconds,
        }


if __name__ == "__main__":
    parser = command_line(__doc__, "cub-sample")
    parser.add_argument("--methods", nargs="+", choices=OURS, default=[*OURS])
    parser.add_argument("--shot", type=int, default=1)
    parser.add_argument("--episodes", type=int, default=2000)
    parser.add_argument("--their-episodes", type=int, help="time EasyFSL on fewer, and scale its time up")
    given = parser.parse_args()
    show(pd.DataFrame(compare(given.data, given.methods, given.shot, given.episodes, given.their_episodes)))
