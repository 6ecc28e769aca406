"""The measures, as pure JAX functions. Import them from ``jaxtask``."""

from jaxtask._core.errors import InputError
from jaxtask.metrics.attributes.classes import Marginals, attribute_marginals, class_distances
from jaxtask.metrics.attributes.distance import (
    Explanation,
    explain_task_distance,
    mean_task_distance,
    task_distance,
    task_distance_matrix,
)
from jaxtask.metrics.attributes.matching import Matching, match
from jaxtask.metrics.attributes.rivals import emd, fid, task2vec_distance, task_fids
from jaxtask.metrics.attributes.tasks import expected_marginal_distance, sample_tasks, task_closeness
from jaxtask.metrics.bounds import BoundTerms, adaptation_bound, transfer_bound
from jaxtask.metrics.entropy.comparison import Comparison, compare_sources
from jaxtask.metrics.entropy.counts import LabelCounts, soft_conditional_entropy
from jaxtask.metrics.entropy.measures import (
    PairEntropies,
    conditional_entropy,
    conditional_entropy_matrix,
    entropy_table,
    hardness,
    mutual_information,
    nce,
    permutation_baseline,
)
from jaxtask.metrics.heads.head import Head, fit_head
from jaxtask.metrics.heads.neighbours import knn_accuracy
from jaxtask.metrics.heads.probing import Probe, probe
from jaxtask.metrics.heads.svm import LinearSVM, linear_svm
from jaxtask.metrics.scores.evidence import logme
from jaxtask.metrics.scores.measures import h_score, leep, transrate

__all__ = [
    "BoundTerms",
    "Comparison",
    "Explanation",
    "Head",
    "InputError",
    "LabelCounts",
    "LinearSVM",
    "Marginals",
    "Matching",
    "PairEntropies",
    "Probe",
    "adaptation_bound",
    "attribute_marginals",
    "class_distances",
    "compare_sources",
    "conditional_entropy",
    "conditional_entropy_matrix",
    "emd",
    "entropy_table",
    "expected_marginal_distance",
    "explain_task_distance",
    "fid",
    "fit_head",
    "h_score",
    "hardness",
    "knn_accuracy",
    "leep",
    "linear_svm",
    "logme",
    "match",
    "mean_task_distance",
    "mutual_information",
    "nce",
    "permutation_baseline",
    "probe",
    "sample_tasks",
    "soft_conditional_entropy",
    "task2vec_distance",
    "task_closeness",
    "task_distance",
    "task_distance_matrix",
    "task_fids",
    "transfer_bound",
    "transrate",
]
