"""Figures 1 to 4 and the hardness correlation: a network for each attribute, transferred to all the others.

CelebA gives Figure 1 and AwA2 Figures 2 to 4, as transfer-test-error*.png. The small preset has six sources.
"""

from tran_setup import attributes_of, parser, spread, sweep

from jaxtask.data import load
from jaxtask.report.terminal import to_text
from jaxtask.report.transfer import transfer_report

arguments = parser(__doc__, trains=True).parse_args()
dataset = load(arguments.data)
attributes = attributes_of(dataset)
print(to_text(transfer_report(sweep(dataset, arguments, spread(attributes, arguments), attributes))), end="")
