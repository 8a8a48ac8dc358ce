"""An electricity market whose five firms share one cap on emissions.

Each firm chooses its output, knowing that more output lowers the price. The cap's multiplier is
the price of a permit. As the cap tightens, gas replaces coal and the price of power rises.
"""

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import LinearConstraint

import halfstep as hs

FIRMS = ["Hydro", "Nuclear", "Gas", "Coal", "Lignite"]
COLORS = ["tab:blue", "tab:green", "tab:orange", "tab:gray", "tab:brown"]
FUEL_COST = np.array([5.0, 12, 55, 32, 20])  # euros a megawatt-hour
COST_SLOPE = np.array([0.02, 0.004, 0.004, 0.006, 0.008])  # the increase per megawatt of output
EMISSION_RATE = np.array([0, 0, 0.37, 0.85, 1.1])  # tonnes a megawatt-hour
CAPACITY = np.array([900.0, 1500, 3000, 2500, 2500])  # megawatts
PRICE_INTERCEPT, PRICE_SLOPE = 220, 0.02  # of the linear inverse demand function


def build_cost_function(i):
    return lambda *q: (
        q[i] * (FUEL_COST[i] + COST_SLOPE[i] * q[i] / 2 - (PRICE_INTERCEPT - PRICE_SLOPE * sum(q)))
    )


def solve_equilibrium(cap, previous=None):
    return hs.solve_nash(
        [build_cost_function(i) for i in range(len(FIRMS))],
        np.zeros(len(FIRMS)),
        domain=hs.Box(0, CAPACITY),
        constraints=LinearConstraint(EMISSION_RATE, ub=cap),
        convex=True,
        warm_start=previous,
    )


def main(output_path="emission_cap.png"):
    caps, results = np.linspace(4500, 300, 22), [None]
    for cap in caps:
        results.append(solve_equilibrium(cap, results[-1]))
    assert all(result.success for result in results[1:])
    outputs = np.array([result.x for result in results[1:]])
    permit_prices = np.array([result.multipliers[0][0] for result in results[1:]])
    print(
        f"At a cap of {caps[-1]:.0f} tonnes an hour a permit costs {permit_prices[-1]:.2f} euros."
    )

    figure = Figure((10, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True)
    left.stackplot(caps, outputs.T, labels=FIRMS, colors=COLORS)
    left.set(ylabel="Output, MW", xlim=(caps[0], caps[-1]))
    right.plot(caps, PRICE_INTERCEPT - PRICE_SLOPE * outputs.sum(axis=1), label="Power, per MWh")
    right.plot(caps, permit_prices, label="Permit, per tonne")
    right.set(ylabel="Price, euros")
    for axes in left, right:
        axes.set(xlabel="Cap, tonnes an hour")
        axes.legend(reverse=axes is left)
    figure.savefig(output_path, dpi=150)
    return caps, outputs, permit_prices


if __name__ == "__main__":
    main()
