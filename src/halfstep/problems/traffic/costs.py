"""Link costs as a function of link flows.

Inside the solver each vehicle class has its own copy of the links: link a of class k has the index
k * link_count + a. Flows are in passenger-car equivalents.
"""

import numpy as np

from ...backend import Array, as_real_array, to_numpy
from ...linalg import build_nonzero_probe
from ...solver.counter import CallCounter
from .network import Network

SECANT_STEP = 0.01  # relative difference step for slopes that must hold across a whole round
SHRINK_FACTOR, MAX_SHRINK_COUNT = 0.01, 15  # of a secant's step; together they span 1e30
GRADIENT_CHECK_STEP = 1e-3  # relative step and tolerance; large enough for float32 costs
JACOBIAN_STEP = 1e-7  # relative difference step, near the square root of the machine epsilon


class LinkCosts:
    """The drivers' costs, or the marginal social costs for the system optimum."""

    def __init__(
        self, network: Network, *, marginal: bool, counter: CallCounter | None = None
    ) -> None:
        if marginal and network.cost is not None and network.marginal_cost is None:
            raise ValueError(
                "system_optimum=True requires marginal_cost if the network has a cost function; "
                "pass the gradient of the total cost as Network(..., marginal_cost=)"
            )
        self.network, self.counter = network, counter or CallCounter()
        self.function = network.marginal_cost if marginal else network.cost
        self.pce = np.array([[each.pce] for each in network.classes])
        self.fixed_costs = np.array(
            [
                _get_factor(each.toll_factor, network.toll_factor) * network.toll
                + _get_factor(each.distance_factor, network.distance_factor) * network.length
                for each in network.classes
            ]
        )
        self.shape, self.size = self.fixed_costs.shape, self.fixed_costs.size
        self.delay_factor = network.power + 1 if marginal else 1.0  # (flow * delay)' / delay
        if network.cost is None:
            self.fixed_costs += network.free_flow_time

    def __call__(self, flows: Array) -> Array:
        self.counter.add_calls()
        network = self.network
        if self.function is None:
            delays = network.compute_delays(self.sum_classes(flows))
            return (self.fixed_costs + self.delay_factor * delays).ravel()
        vehicles = flows.reshape(self.shape) / self.pce
        argument = vehicles if network.has_classes else vehicles[0]
        times = to_numpy(as_real_array("the cost function's value", self.function(argument)))
        if times.shape not in (argument.shape, self.shape[1:]):
            raise ValueError(
                f"cost must return a time for each link, shape {argument.shape}; "
                f"got shape {times.shape}"
            )
        return (self.fixed_costs + times).ravel()

    def sum_classes(self, values: Array) -> Array:
        """Return each link's sum of `values` over the vehicle classes."""
        return values if self.shape[0] == 1 else values.reshape(self.shape).sum(0)

    def pool_classes(self, values: Array) -> Array:
        """Return `sum_classes`, repeated for each class."""
        return values if self.shape[0] == 1 else np.tile(self.sum_classes(values), self.shape[0])

    def estimate_slopes(self, flows: Array, costs: Array, steps: Array) -> Array:
        """Estimate the Jacobian's row sums by a secant from `flows` to `flows + steps`.

        At zero flow a secant is finite for a power below 1, and positive for a power above 1.
        """
        slopes = abs(self(flows + steps) - costs) / self.pool_classes(steps)
        return np.where(slopes < np.inf, slopes, 0.0)

    def estimate_local_slopes(self, flows: Array, costs: Array) -> tuple[Array, Array]:
        """Return secant slopes, and for each link the flow that its difference step is based on.

        That is the mean flow, but it shrinks for a link whose cost more than doubles across the
        step and is far from linear there, as beside much larger flows. One call is left unspent.
        """
        flow_scales = np.full(self.size, flows.mean())
        slopes = self.estimate_slopes(flows, costs, SECANT_STEP * (flows + flow_scales))
        is_shrinking = np.ones(self.size, bool)
        for _ in range(MAX_SHRINK_COUNT):
            is_shrinking &= slopes * self.pool_classes(SECANT_STEP * (flows + flow_scales)) > costs
            if not (is_shrinking.any() and self.counter.has_call_budget(2)):
                break
            trial_scales = np.where(is_shrinking, SHRINK_FACTOR * flow_scales, flow_scales)
            trial_slopes = self.estimate_slopes(flows, costs, SECANT_STEP * (flows + trial_scales))
            is_shrinking &= trial_slopes < slopes / 2
            slopes = np.where(is_shrinking, trial_slopes, slopes)
            flow_scales = np.where(is_shrinking, trial_scales, flow_scales)
        return slopes, flow_scales

    def find_jacobian_columns(self, links: Array) -> Array:
        """Return the distinct flow variables of `links` on which a cost can depend."""
        if self.network.cost is not None:
            return np.flatnonzero(np.bincount(links))
        # The built-in costs depend only on the sum over the classes.
        links = np.flatnonzero(np.bincount(links % self.shape[1]))
        return links[(self.network.free_flow_time * self.network.b * self.network.power)[links] > 0]

    def estimate_jacobian_factors(
        self, flows: Array, flow_scales: Array, columns: Array
    ) -> tuple[Array, Array]:
        """Return sparse A and B such that A @ B.T is the Jacobian with respect to `columns`.

        This takes two calls, or len(columns) + 1 with the user's cost function.
        """
        from scipy import sparse

        costs, steps = self(flows), JACOBIAN_STEP * (flows + flow_scales)
        if self.network.cost is None:
            selector = sparse.vstack([sparse.eye_array(self.shape[1])] * self.shape[0], "csc")
            slopes = self.estimate_slopes(flows, costs, steps)
            return sparse.diags_array(slopes) @ selector[:, columns], selector[:, columns]
        derivatives = []
        for link in columns:
            perturbed = flows.copy()
            perturbed[link] += steps[link]
            derivatives.append(sparse.csr_array([(self(perturbed) - costs) / steps[link]]))
        return sparse.vstack(derivatives).T, sparse.eye_array(self.size, format="csc")[:, columns]


def verify_marginal_costs(
    network: Network, flows: Array, costs: Array, marginal_costs: Array
) -> None:
    """Raise ValueError unless a central difference of the total cost confirms its gradient."""
    evaluate_costs = LinkCosts(network, marginal=False)
    step = GRADIENT_CHECK_STEP * flows * build_nonzero_probe(len(flows))
    forward = (flows + step) @ (evaluate_costs(flows + step) - costs) + step @ costs
    backward = (flows - step) @ (costs - evaluate_costs(flows - step)) + step @ costs
    expected, actual = (forward + backward) / 2, step @ marginal_costs
    # The one-sided differences disagree by the effect of curvature or of a kink.
    allowance = abs(forward - backward) + GRADIENT_CHECK_STEP * abs(step) @ marginal_costs
    if abs(actual - expected) > allowance:
        raise ValueError(
            "marginal_cost is not the gradient of flows @ cost(flows): for a small change of the "
            f"flows it predicts a change of {actual:.3g}, but the total changes by {expected:.3g}"
        )


def _get_factor(class_factor: float | None, network_factor: float) -> float:
    return network_factor if class_factor is None else class_factor
