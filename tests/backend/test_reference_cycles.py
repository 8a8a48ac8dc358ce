"""With the cycle collector disabled, user data is freed as soon as its last reference goes."""

import numpy as np
import pytest
from references import assert_freed

import halfstep as hs
from halfstep.backend import build_layout
from halfstep.operators import Oracle
from halfstep.problems.players.costs import JointCosts, SeparateCosts
from halfstep.sets import resolve_domain


def test_layout_does_not_retain_arrays(library):
    def use_objects():
        array = library.array([1, 2])
        layout, vector = build_layout("x", {"u": (array, array), "v": array})
        layout.pack("x", layout.unpack(vector))
        return array, layout

    assert_freed(use_objects)


OPERATOR_BUILDERS = {
    "function": lambda M, layout, x: lambda x: M @ x,
    "affine": lambda M, layout, x: hs.Affine(M),
    "stochastic": lambda M, layout, x: hs.Stochastic(lambda x, rng: M @ x),
    "gradient": lambda M, layout, x: hs.gradient(lambda x: x @ M @ x).bind_layout(layout, x, None),
    "joint costs": lambda M, layout, x: JointCosts(layout, lambda x: M @ x).bind_layout(
        layout, x, None
    ),
    "separate costs": lambda M, layout, x: SeparateCosts(
        layout, dict.fromkeys("ab", lambda a, b: M[0, 0] * a * b)
    ).bind_layout(layout, x, None),
}


@pytest.mark.parametrize("name", OPERATOR_BUILDERS)
def test_oracle_does_not_retain_operator(name, library):
    def use_objects():
        M = library.array([[2, 1], [0, 2]])
        layout, x = build_layout("x", library.array([1, 2]))
        operator = OPERATOR_BUILDERS[name](M, layout, x)
        oracle = Oracle(operator, layout, (), 0)
        oracle.evaluate(x, *[0] * (name == "stochastic"))
        return M, operator, oracle, layout

    assert_freed(use_objects)


def test_bound_sets_do_not_retain_parameters(library):
    def use_objects():
        upper, polyhedron = library.array([1, 1]), hs.Polyhedron([[1, 1]], 1)
        sets = [
            resolve_domain(hs.Box(0, upper), hs.L1()),
            hs.CappedSimplex(1, upper),
            hs.Simplex(axis=0),
            hs.Ball(1, upper),
            hs.HalfSpace(upper),
            hs.AffineSubspace([[1, 1]], 1),
            hs.Projection(lambda x: 0 * upper[0] * x),
            polyhedron,
        ]
        layout, x = build_layout("x", library.array(np.ones((len(sets), 2))))
        geometry = hs.Product(*sets).bind(layout)
        geometry.prox(x, 1.0)
        geometry.get_block_indices(layout.size)
        # JAX's compilation cache keeps the callback of a Polyhedron, for reuse.
        projectors = [] if library.name == "jax" else [polyhedron._projector]
        return upper, layout, geometry.prox, *sets, *projectors

    assert_freed(use_objects)


def test_trace_does_not_retain_function_or_constants():
    jax = pytest.importorskip("jax")
    from halfstep.backend.staging import trace_function

    def use_objects():
        M = jax.numpy.eye(2)

        def operator(x):
            return jax.nn.softplus(M @ x)

        traced_function = trace_function(operator, M[0])
        traced_function.run_on_host(np.ones(2, np.float32))
        return M, operator, traced_function

    assert_freed(use_objects)
