"""Solve on four devices, in one process or as one of two, and print what test_sharding.py checks.

Usage: python sharded.py [ADDRESS RANK]. The device count must be set before JAX starts.
"""

import json
import math
import re
import sys

import jax
import numpy as np
from helpers import build_monotone_affine

import halfstep as hs

SIZE = 64
M, Q = build_monotone_affine(0, n=SIZE)
PAYOFFS = np.random.default_rng(0).normal(size=(SIZE, SIZE))


def get_max_transfer_size(compiled):
    """Return the element count of the largest result of a collective operation."""
    pattern = r"= (.*?) (?:all-gather|all-reduce|all-to-all|collective-permute)(?:-start)?\("
    shapes = re.findall(r"\[([\d,]+)\]", " ".join(re.findall(pattern, compiled.as_text())))
    return max(math.prod(map(int, shape.split(","))) for shape in shapes)


def shard_problem_data(axis_type):
    mesh = jax.make_mesh((4,), ("rows",), (jax.sharding.AxisType[axis_type],))
    return jax.device_put((M, Q, PAYOFFS), jax.NamedSharding(mesh, jax.P("rows")))


def compute_loss(matrix, q, payoffs):
    return hs.solve_lcp(matrix, q).x.sum(), hs.solve_game(payoffs).value


def solve_under_shard_map():
    """Each device solves its own problem, x ** 3 = t, from a start that they share."""
    mesh, start = jax.make_mesh((4,), ("members",)), np.ones(1)

    def solve_member(t):
        return hs.solve(lambda x: x**3 - t, jax.numpy.asarray(start), step_size=0.01).x

    solve = jax.shard_map(
        solve_member, mesh=mesh, in_specs=jax.P("members"), out_specs=jax.P("members")
    )
    t = jax.device_put(np.array([1.0, 8, 27, 64]), jax.NamedSharding(mesh, jax.P("members")))
    return np.array(jax.jit(lambda t: jax.jvp(solve, (t,), (t,)))(t)).tolist()


def run_single_process():
    compute_gradient, data = (
        jax.jit(jax.grad(compute_loss, argnums=(0, 1), has_aux=True)),
        shard_problem_data("Auto"),
    )
    compiled = compute_gradient.lower(*data).compile()
    (_, gradient), value = compiled(*data)
    compute_gradient.trace(
        *shard_problem_data("Explicit")
    )  # here a mismatched sharding is a type error
    return {
        "mapped": solve_under_shard_map(),
        "gradient": gradient.tolist(),
        "value": float(value),
        "max_transfer_size": get_max_transfer_size(compiled),
    }


def run_distributed_process(address, rank):
    jax.distributed.initialize(address, 2, int(rank), coordinator_bind_address=address)
    matrix, q, _ = shard_problem_data("Explicit")
    x = hs.solve(lambda x: matrix @ x + q, q, domain=hs.NonNegative()).x
    replicated_x = jax.device_put(x, q.sharding.update(spec=jax.P()))
    return {"x": replicated_x.tolist(), "is_sharded": x.sharding == q.sharding}


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_disable_most_optimizations", True)  # compiles faster
    jax.config.update("jax_num_cpu_devices", 2 if sys.argv[1:] else 4)
    print(
        "\n"
        + json.dumps(
            run_distributed_process(*sys.argv[1:]) if sys.argv[1:] else run_single_process()
        )
    )
