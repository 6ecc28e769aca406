"""Table 2, rows 9 to 11: SVMs on an identity network against a dedicated network for each attribute.

On CUB and AwA2 the source is the species. Given the --out of correlations.py, it reuses those networks.
"""

from tran_published import DEDICATED_ACCURACY, FROM_IDENTITY_ACCURACY, IDENTITY_ENTROPY
from tran_setup import attributes_of, parser, show, sweep

from jaxtask.data import load

arguments = parser(__doc__, trains=True).parse_args()
dataset = load(arguments.data)
source, attributes = dataset.class_task or "identity", attributes_of(dataset)
dedicated = sweep(dataset, arguments, arguments.sources or attributes, attributes).sources
arguments.job = None
transferred = sweep(dataset, arguments, [source], attributes, folder="classes", small_epochs=12)

pairs = transferred.pairs.sort_values("conditional_entropy")
table = pairs[["target", "conditional_entropy"]].assign(
    paper_entropy=pairs.target.map(IDENTITY_ENTROPY),
    dedicated_accuracy=1 - pairs.target.map(dedicated.set_index("source").dedicated_error),
    paper_dedicated=pairs.target.map(DEDICATED_ACCURACY),
    transferred_accuracy=1 - pairs.test_error,
    paper_transferred=pairs.target.map(FROM_IDENTITY_ACCURACY),
    majority_accuracy=1 - pairs.majority_error,
)
show(table)
