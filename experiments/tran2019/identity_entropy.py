"""Table 2, row 9: each attribute's entropy given CelebA's identity, or the species elsewhere."""

from tran_published import IDENTITY_ENTROPY
from tran_setup import counted_split, parser, show

from jaxtask.data import load
from jaxtask.studies.labels import measure_transferability

dataset = load(parser(__doc__).parse_args().data)
source = dataset.class_task or "identity"
result = measure_transferability(dataset, sources=[source], split=counted_split(dataset), rank_by="entropy")
pairs = result.pairs.assign(paper=result.pairs.target.map(IDENTITY_ENTROPY))
columns = "target conditional_entropy paper heldout_entropy hardness mutual_information rows"
show(pairs[columns.split()])
