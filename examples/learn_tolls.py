"""Learn tolls by gradient descent through an equilibrium.

Drivers choose among four parallel roads until every road in use costs the same. Each ignores the
delay that they cause the others, so the total time is above its minimum. Tolls can correct that.
"""

import jax
import jax.numpy as jnp
import optax

import halfstep as hs

FREE_FLOW_MINUTES = jnp.array([10.0, 12.0, 15.0, 18.0])
CAPACITY = jnp.array([1.0, 1.5, 2.0, 1.0])  # thousands of cars
DEMAND = 6.0


def compute_travel_times(flows):
    return FREE_FLOW_MINUTES * (1 + 0.5 * (flows / CAPACITY) ** 2)


def compute_mean_travel_time(tolls):
    result = hs.solve(
        lambda flows: compute_travel_times(flows) + tolls, CAPACITY, domain=hs.Simplex(DEMAND)
    )
    return result.x @ compute_travel_times(result.x) / DEMAND


def main(step_count=150):
    value_and_grad = jax.jit(jax.value_and_grad(compute_mean_travel_time))
    optimizer, tolls, mean_times = optax.sgd(10.0, momentum=0.5), jnp.zeros(4), []
    state = optimizer.init(tolls)
    for _ in range(step_count):
        mean_time, gradients = value_and_grad(tolls)
        updates, state = optimizer.update(gradients, state)
        tolls = optax.apply_updates(tolls, updates)
        mean_times.append(float(mean_time))
    tolls -= tolls.min()  # only their differences matter
    initial, final = mean_times[0], mean_times[-1]
    print(f"A trip takes {initial:.2f} minutes, and {final:.2f} with tolls of {tolls}")
    return tolls, mean_times


if __name__ == "__main__":
    main()
