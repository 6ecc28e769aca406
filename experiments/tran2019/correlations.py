"""Figures 1 to 4 and the hardness correlation: a network for each attribute, transferred to all the others.

CelebA gives Figure 1 and AwA2 Figures 2 to 4, as transfer-test-error*.png.
"""

from tran_setup import attributes_of, parser, sweep

from jaxtask.data import load
from jaxtask.report.terminal import to_text
from jaxtask.report.transfer import transfer_report

arguments = parser(__doc__, trains=True).parse_args()
dataset = load(arguments.data)
attributes = attributes_of(dataset)
result = sweep(dataset, arguments, arguments.sources or attributes, attributes)
print(to_text(transfer_report(result)), end="")
