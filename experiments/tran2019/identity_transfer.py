"""Table 2, rows 9 to 11: SVMs on an identity network against a dedicated network for each attribute.

On CUB and AwA2 the source is the species. The small preset trains dedicated networks for six attributes.
"""

from tran_published import DEDICATED_ACCURACY, FROM_IDENTITY_ACCURACY, IDENTITY_ENTROPY
from tran_setup import attributes_of, parser, show, spread, sweep

from jaxtask.data import load

arguments = parser(__doc__, trains=True).parse_args()
dataset = load(arguments.data)
source, attributes = dataset.class_task or "identity", attributes_of(dataset)
result = sweep(dataset, arguments, [source, *spread(attributes, arguments)], attributes)

pairs = result.pairs[result.pairs.source == source].sort_values("conditional_entropy")
table = pairs[["target", "conditional_entropy"]].assign(
    paper_entropy=pairs.target.map(IDENTITY_ENTROPY),
    dedicated_accuracy=1 - pairs.target.map(result.sources.set_index("source").dedicated_error),
    paper_dedicated=pairs.target.map(DEDICATED_ACCURACY),
    transferred_accuracy=1 - pairs.test_error,
    paper_transferred=pairs.target.map(FROM_IDENTITY_ACCURACY),
    majority_accuracy=1 - pairs.majority_error,
)
show(table)
