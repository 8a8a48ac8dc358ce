"""A thousand markets in one vmap: which tax on output maximizes revenue?

Five firms with different costs choose their outputs. As the tax rises, the costliest exit.
"""

import jax
import jax.numpy as jnp
from matplotlib.figure import Figure

import halfstep as hs

COSTS = jnp.array([10.0, 13.0, 16.0, 19.0, 22.0])


def compute_price(total):
    return 100 * jnp.exp(-total / 50)


def solve_market(tax):
    def build_loss_function(firm):
        return lambda *outputs: outputs[firm] * (COSTS[firm] + tax - compute_price(sum(outputs)))

    return hs.solve_nash(
        [build_loss_function(k) for k in range(5)], jnp.ones(5), domains=hs.NonNegative()
    )


def main(output_path="tax_sweep.png"):
    taxes = jnp.linspace(0, 88, 1000)
    results = jax.jit(jax.vmap(solve_market))(taxes)
    revenue = taxes * results.x.sum(axis=1)
    print(results.message)
    print(f"A tax of {taxes[revenue.argmax()]:.1f} raises the most: {revenue.max():.0f}")

    figure = Figure((9, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.plot(taxes, results.x, label=[f"cost {cost:.0f}" for cost in COSTS])
    left.set(xlabel="Tax", ylabel="Output")
    left.legend()
    right.plot(taxes, revenue)
    right.set(xlabel="Tax", ylabel="Revenue")
    figure.savefig(output_path)
    return taxes, results


if __name__ == "__main__":
    main()
