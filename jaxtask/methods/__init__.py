"""Ways to learn, each a :class:`Method` of pure functions over any backbone."""

from jaxtask.methods import classifiers
from jaxtask.methods._apnet import apnet
from jaxtask.methods._baseline import baseline_plus_plus
from jaxtask.methods._checking import check_method
from jaxtask.methods._maml import maml
from jaxtask.methods._matchingnet import matchingnet
from jaxtask.methods._protonet import protonet
from jaxtask.methods._relationnet import relationnet
from jaxtask.methods._supervised import supervised
from jaxtask.methods.base import Batch, Method, Network, Outcome, Variables, from_network

__all__ = [
    "Batch",
    "Method",
    "Network",
    "Outcome",
    "Variables",
    "apnet",
    "baseline_plus_plus",
    "check_method",
    "classifiers",
    "from_network",
    "maml",
    "matchingnet",
    "protonet",
    "relationnet",
    "supervised",
]
