import flax.linen as nn
import jax
import jax.numpy as jnp
import pytest

from jaxtask import InputError
from jaxtask.methods import Network, check_method, from_network, protonet
from jaxtask.methods.table import METHODS


@pytest.mark.parametrize("name", METHODS)
def test_our_methods_pass(name):
    assert check_method(METHODS[name].build, **({"inner_steps": 1} if name == "maml" else {})) is None


def nearness(query, support):
    return -jnp.square(query[:, None] - support.mean(1)[None]).mean(-1)


def scored_by(function, **flags):
    class Own(Network):
        def score(self, query, support, train):
            return function(query, support)

    return lambda backbone, *, shot: from_network(Own(backbone), shot=shot, **flags)


def centred(query, support):
    return nearness(query - query.mean(0) + support.mean((0, 1)), support)


def by_place(query, support):
    return nearness(query, support) + jnp.eye(len(support)).repeat(len(query) // len(support), 0)


@pytest.mark.parametrize(
    ("factory", "fault"),
    [
        (scored_by(centred), "other queries"),
        (scored_by(by_place, transductive=True), "its place"),
        (scored_by(lambda *given: jax.lax.stop_gradient(nearness(*given))), "should fall"),
        (
            scored_by(lambda query, support: nearness(query, support) + jnp.sqrt(0 * query[:, :1])),
            "not finite",
        ),
        (scored_by(lambda *given: jnp.tile(nearness(*given), 2)), r"\[queries, way\]"),
        (lambda backbone, *, shot: protonet(backbone, shot=1), "given shot=2"),
        (lambda backbone, *, shot: protonet(backbone, shot=2), "given shot=3"),
        (lambda backbone, *, classes: protonet(backbone, shot=1), "takes shot"),
        (scored_by(lambda *given: nearness(*given).T), r"\[queries, way\]"),
        (lambda backbone, *, shot, margin: None, "margin"),
        (protonet(None, shot=1), "function that builds"),
    ],
)
def test_a_fault_is_named(factory, fault):
    with pytest.raises(InputError, match=fault):
        check_method(factory)


def test_a_support_that_is_read_in_the_wrong_order_gets_a_warning(caplog):
    check_method(scored_by(nearness))
    assert not caplog.text
    check_method(
        scored_by(lambda query, x: nearness(query, x.reshape(x.shape[1], len(x), -1).swapaxes(0, 1)))
    )
    assert "order of the classes" in caplog.text


def test_a_method_may_use_dropout():
    class Dropped(Network):
        @nn.compact
        def score(self, query, support, train):
            return nearness(nn.Dropout(0.2, deterministic=not train)(query), support)

    assert check_method(lambda backbone, *, shot: from_network(Dropped(backbone), shot=shot)) is None


def test_a_transductive_method_may_read_the_other_queries():
    assert check_method(scored_by(centred, transductive=True)) is None
