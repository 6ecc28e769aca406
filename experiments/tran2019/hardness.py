"""Tables 3, 4 and 5: the hardness of each attribute of CelebA, AwA2 or CUB, beside the paper's."""

from tran_published import AWA2_HARDNESS, CELEBA_HARDNESS, CUB_HARDNESS
from tran_setup import counted_split, parser, show

from jaxtask.data import load
from jaxtask.studies.labels import measure_hardness

dataset = load(parser(__doc__).parse_args().data)
published = {"CelebA": CELEBA_HARDNESS, "AwA2": AWA2_HARDNESS, "CUB": CUB_HARDNESS}.get(dataset.name, {})
tasks = measure_hardness(dataset, split=counted_split(dataset)).tasks
tasks = tasks[tasks.task != dataset.class_task].sort_values("hardness")
show(tasks.assign(paper=tasks.task.map(published))[["task", "hardness", "paper", "majority_error", "rows"]])
