"""Table 1: the hardness and dedicated accuracy of three-class tasks, each merged from two attributes.

Rows that contradict themselves are left out: those with both attributes, or with a goatee and no beard. The
paper does not say so, but its values come out only then. The merges for AwA2 and CUB are our choice.
Without --out it trains nothing, and gives only the hardness.
"""

from dataclasses import replace

import numpy as np
from tran_published import MERGED
from tran_setup import counted_split, parser, show, sweep

from jaxtask.data import load
from jaxtask.studies.labels import measure_hardness

MERGES = {
    "CelebA": list(MERGED),
    "AwA2": ["big,small", "fast,slow", "stripes,spots", "hooves,paws", "swims,flys", "grazer,hunter"],
    "CUB": [
        "has_bill_shape::cone,has_bill_shape::all-purpose",
        "has_bill_shape::dagger,has_bill_shape::needle",
        "has_shape::perching-like,has_shape::duck-like",
        "has_shape::gull-like,has_shape::hawk-like",
        "has_wing_pattern::solid,has_wing_pattern::striped",
        "has_belly_pattern::spotted,has_belly_pattern::striped",
    ],
}


def merged(dataset, merge):
    """0 where the first attribute holds, else 1 where the second does, else 2; -1 if missing or at odds."""
    first, second = merge.split(",")
    a, b = (dataset.labels[:, dataset.task_index(name.removeprefix("!"))] for name in (first, second))
    unusable = (a < 0) | (b < 0) | ((a == 1) & (b == 1))
    return np.select([unusable, a != first.startswith("!"), b != second.startswith("!")], [-1, 0, 1], 2)


options = parser(__doc__, trains=True, out_required=False)
options.add_argument(
    "--merge", action="append", metavar="A,B", help="two attributes; !A means not A; repeatable"
)
arguments = options.parse_args()
dataset = load(arguments.data)
merges = arguments.merge or MERGES.get(dataset.name) or options.error("name some attributes with --merge")
dataset = replace(
    dataset,
    tasks=(*dataset.tasks, *merges),
    labels=np.column_stack([dataset.labels, *(merged(dataset, merge) for merge in merges)]),
    label_names=(*dataset.label_names, *((*merge.split(","), "other") for merge in merges)),
)
tasks = measure_hardness(dataset, split=counted_split(dataset)).tasks
table = tasks.loc[tasks.task.isin(merges), ["task", "hardness"]]
table["paper_hardness"] = table.task.map({merge: figures[0] for merge, figures in MERGED.items()})
if arguments.out:
    sources = sweep(dataset, arguments, merges, merges).sources.set_index("source")
    table = table.assign(
        dedicated_accuracy=1 - table.task.map(sources.dedicated_error),
        paper_accuracy=table.task.map({merge: figures[1] for merge, figures in MERGED.items()}),
        majority_accuracy=1 - table.task.map(sources.majority_error),
    )
show(table)
