"""Trains the papers' runs at full length, side by side, for so many minutes. Repeat the command to go on.

They are the six methods of Table 1 on CUB and, with --mini, ProtoNet on miniImageNet by Hu's preset and by
Snell's recipe. A run is tested only once it has finished. accuracy.py reuses the runs in the same --out.
"""

import time

import pandas as pd
from hu_published import ACCURACY, METHODS
from hu_setup import command_line, resized, show

from jaxtask.data import load
from jaxtask.runs import hu_2023, snell_2017, train
from jaxtask.studies._jobs import Place, run_all
from jaxtask.studies.evaluation import EvaluationSettings, evaluate
from jaxtask.training.together import stepwise

SNELL = {1: 49.42, 5: 68.20}  # Table 2 of Snell et al. 2017


def train_and_test(deadline, episodes, data, settings, folder):
    def check_time(step, variables):
        if time.time() > deadline:
            raise TimeoutError(f"Time ran out at step {step:,}." if step else "Time ran out.")

    check_time(0, None)
    run = yield from stepwise(train)(data, settings, folder, callback=check_time, checkpoint_seconds=10)
    tested = evaluate(run, EvaluationSettings(episodes=episodes)).summary.iloc[0]
    return {"steps": run.step, "accuracy": 100 * tested.accuracy, "interval": 50 * (tested.high - tested.low)}


def main():
    parser = command_line(__doc__, "CUB", trains=True, presets=False)
    parser.add_argument("--mini", help="the folder of miniImageNet")
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--shots", nargs="+", type=int, default=[1])
    parser.add_argument("--episodes", type=int, default=600, help="to test on")
    parser.add_argument("--workers", type=int, help="as for jaxtask sweep")
    arguments = parser.parse_args()
    deadline, jobs, published = time.time() + 60 * arguments.minutes, {}, {}
    for path in filter(None, (arguments.data, arguments.mini)):
        name = load(path).name
        for shot in arguments.shots:
            methods = arguments.methods if path == arguments.data else ["protonet"]
            runs = {method: hu_2023(method, shot=shot, data=name.lower()) for method in methods}
            paper = {
                method: both[0] for method, both in ACCURACY.get((name, name, "conv4", shot), {}).items()
            }
            if path == arguments.mini:
                runs["snell"], paper["snell"] = snell_2017(shot=shot), SNELL.get(shot)
            for method, settings in runs.items():
                run = f"{name}-conv4-{shot}-shot/{method}"
                jobs[run] = (
                    deadline,
                    arguments.episodes,
                    path,
                    resized(settings, arguments),
                    arguments.out / run,
                )
                published[run] = paper.get(method)
    done, stopped = run_all(train_and_test, jobs, Place(arguments.workers))
    rows = [
        {"run": run, **done.get(run, {}), "paper": published[run], "stopped": stopped.get(run)}
        for run in jobs
    ]
    show(pd.DataFrame(rows))


if __name__ == "__main__":
    main()
