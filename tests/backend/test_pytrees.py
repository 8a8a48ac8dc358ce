"""A start that is a registered pytree comes back with its type."""

from collections import OrderedDict
from dataclasses import dataclass, field

import numpy as np
import pytest
from numpy.testing import assert_allclose

import halfstep as hs

jax = pytest.importorskip("jax")
jnp = jax.numpy


@jax.tree_util.register_dataclass
@dataclass
class Market:
    prices: object
    tax: object
    name: str = field(default="north", metadata={"static": True})


def evaluate_market(market):
    return Market(market.prices - jnp.array([1.0, -2]), market.tax - 3)


def test_registered_dataclass_takes_a_set_for_each_field():
    domain = hs.Product({"prices": hs.NonNegative(), "tax": hs.Box(0, 2)})
    x = hs.solve(evaluate_market, Market(jnp.zeros(2), 0.0), domain=domain).x
    assert (type(x), x.name) == (Market, "north")
    assert_allclose([*x.prices, x.tax], [1, 0, 2], atol=1e-5)


def test_integer_field_with_a_nonconstant_value_is_rejected():
    with pytest.raises(ValueError, match=r"x\['tax'\] = .* is a constant"):
        hs.solve(lambda m: Market(m.prices, m.tax - 0.5), Market(jnp.zeros(2), jnp.array(0)))


def test_equinox_modules_keep_their_functions_and_hyperparameters():
    eqx = pytest.importorskip("equinox")
    layers = [eqx.nn.Linear(2, 1, key=jax.random.key(0)), eqx.nn.Dropout(0.25, inference=True)]
    model, inputs = eqx.nn.Sequential([*layers, eqx.nn.Lambda(jnp.negative)]), jnp.eye(3, 2)

    def compute_loss(model):
        return ((jax.vmap(model)(inputs)[:, 0] - jnp.array([3.0, 5, 1])) ** 2).sum()

    for operator in eqx.filter_grad(compute_loss), hs.gradient(compute_loss):
        fitted = hs.solve(operator, model).x
        assert (type(fitted), fitted[1].p, fitted[2].fn) == (type(model), 0.25, jnp.negative)
        assert_allclose([*fitted[0].weight[0], *fitted[0].bias], [-2, -4, -1], atol=1e-3)
    traced = eqx.filter_eval_shape(lambda model: hs.solve(operator, model, step_size=0.1).x, model)
    assert jax.tree.structure(traced) == jax.tree.structure(model)


def test_players_of_a_minmax_problem_may_be_pytrees():
    def compute_loss(x, y):
        return ((x.prices - 1) ** 2).sum() + x.tax * y.tax + (x.tax - 2) ** 2 - y.tax**2 / 2

    result = hs.solve_minmax(compute_loss, Market(jnp.zeros(2), 0.0), Market(None, jnp.zeros(())))
    assert_allclose([*result.x.prices, result.x.tax, result.y.tax], [1, 1, 4 / 3, 4 / 3], rtol=1e-4)


def test_dataclass_in_the_pytorch_registry_and_ordered_dict_keep_their_types():
    torch = pytest.importorskip("torch")

    @dataclass
    class Layer:
        weights: object

    def evaluate(x):
        return Layer({"w": x.weights["w"] - 1})

    torch.export.register_dataclass(Layer, serialized_type_name="tests.Layer")
    x = hs.solve(evaluate, Layer(OrderedDict(w=torch.zeros(2)))).x
    assert (type(x), type(x.weights)) == (Layer, OrderedDict)
    assert_allclose(x.weights["w"], 1, rtol=1e-5)


def test_cupy_arrays_are_rejected_by_name():
    array = type("ndarray", (), {"__module__": "cupy", "shape": (2,)})()
    matrix = type("csr_matrix", (), {"__module__": "cupyx.scipy.sparse._csr", "tocsr": None})()
    for call in (
        lambda: hs.solve(lambda x: x, array),
        lambda: hs.solve(lambda x: array, np.ones(2)),
        lambda: hs.Affine(matrix),
        lambda: hs.solve_game(array),
    ):
        with pytest.raises(TypeError, match="CuPy is not supported"):
            call()
