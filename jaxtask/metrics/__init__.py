"""The measures, as pure JAX functions. Import them from ``jaxtask``."""

from jaxtask._core.errors import InputError

from .attributes import Marginals, attribute_marginals, class_distances
from .bounds import BoundTerms, adaptation_bound, transfer_bound
from .comparison import Comparison, compare_sources
from .counts import LabelCounts, soft_conditional_entropy
from .distance import (
    Explanation,
    explain_task_distance,
    mean_task_distance,
    task_distance,
    task_distance_matrix,
)
from .entropy import (
    PairEntropies,
    conditional_entropy,
    conditional_entropy_matrix,
    entropy_table,
    hardness,
    mutual_information,
    nce,
    permutation_baseline,
)
from .evidence import logme
from .matching import Matching, match
from .neighbours import knn_accuracy
from .probing import Probe, probe
from .rivals import emd, fid, task2vec_distance, task_fids
from .scores import h_score, leep, transrate
from .svm import LinearSVM, linear_svm
from .tasks import expected_marginal_distance, sample_tasks, task_closeness

__all__ = [
    "BoundTerms",
    "Comparison",
    "Explanation",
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
