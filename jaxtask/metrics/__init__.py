"""The measures, as pure JAX functions. Import them from ``jaxtask``."""

from jaxtask._core.errors import InputError
from jaxtask.metrics.attributes import (
    Marginals,
    attribute_marginals,
    class_distances,
    sample_tasks,
    task_closeness,
)
from jaxtask.metrics.counts import LabelCounts, soft_conditional_entropy
from jaxtask.metrics.distance import (
    BoundTerms,
    Explanation,
    adaptation_bound,
    expected_marginal_distance,
    explain_task_distance,
    mean_task_distance,
    task_distance,
    task_distance_matrix,
)
from jaxtask.metrics.entropy import (
    Comparison,
    PairEntropies,
    compare_sources,
    conditional_entropy,
    conditional_entropy_matrix,
    entropy_table,
    hardness,
    mutual_information,
    nce,
    permutation_baseline,
    transfer_bound,
)
from jaxtask.metrics.heads import Head, Probe, fit_head, probe
from jaxtask.metrics.matching import Matching, match
from jaxtask.metrics.rivals import emd, fid, task2vec_distance, task_fids
from jaxtask.metrics.scores import h_score, knn_accuracy, leep, logme, transrate
from jaxtask.metrics.svm import LinearSVM, linear_svm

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
