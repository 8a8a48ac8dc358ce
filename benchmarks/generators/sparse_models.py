"""Large sparse complementarity models with synthetic data: V(x) is complementary to the bounds."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse


class SparseModel(NamedTuple):
    operator: Callable[[np.ndarray], np.ndarray]
    jacobian: Callable[[np.ndarray], Any]  # exact and sparse
    x0: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    M: Any = None  # with q, if V(x) = M x + q
    q: Any = None
    primal_size: int = 0  # if V is the KKT operator of a QP: its variables, which come first

    def compute_residual(self, x):
        """Return the largest entry of the natural residual."""
        value = self.operator(x)
        return abs(np.minimum(np.maximum(value, x - self.upper), x - self.lower)).max()


def build_affine_model(M, q, lower, upper, primal_size=0):
    M = sparse.csr_array(M)
    M.eliminate_zeros()
    lower, upper = (np.full(len(q), bound, dtype=float) for bound in (lower, upper))
    x0 = np.clip(0.0, lower, upper)
    return SparseModel(lambda x: M @ x + q, lambda x: M, x0, lower, upper, M, q, primal_size)


def build_electricity_market(node_count=20, hour_count=24, is_cournot=False, seed=0):
    """Dispatch and investment on a DC network with ramp limits (Hobbs 2001), in MW and $/MWh.

    The size is (18 * hour_count - 3) * node_count. With `is_cournot`, four firms own the plants.
    """
    rng, eye = np.random.default_rng(seed), sparse.eye_array
    plant_count, chord_count = 3 * node_count, node_count // 2
    line_count = node_count + chord_count

    def repeat_hourly(block):
        return sparse.kron(eye(hour_count), block, format="csr")

    def sample_uniform(low, high, size):
        return rng.uniform(low, high, size)

    # The network is a ring with short chords. Each node has a base, a mid and a peak plant.
    tails = np.append(np.arange(node_count), rng.integers(node_count, size=chord_count))
    spans = np.append(np.ones(node_count, int), rng.integers(2, 6, chord_count))
    nodes = eye(node_count, format="csr")
    line_nodes = nodes[(tails + spans) % node_count] - nodes[tails]
    node_plants = sparse.kron(nodes, np.ones((1, 3)))
    technology = np.arange(plant_count) % 3
    marginal_costs = np.array([10.0, 35, 80])[technology] * sample_uniform(0.8, 1.2, plant_count)
    investment_costs = hour_count * np.array([45.0, 15, 6])[technology]
    capacities = sample_uniform(50, 400, plant_count)
    ramp_limits = np.array([0.05, 0.2, 0.8])[technology] * capacities
    daily_shape = 1 + 0.35 * np.sin(2 * np.pi * np.arange(hour_count) / 24)
    loads = np.kron(daily_shape, sample_uniform(200, 800, node_count))
    susceptances = sparse.diags_array(sample_uniform(500, 5000, line_count))
    firms = rng.integers(4, size=plant_count)
    flow_limits = np.tile(sample_uniform(50, 300, line_count), hour_count)

    # Columns: generation, consumption, flows, angles and new capacity.
    sizes = [hour_count * n for n in (plant_count, node_count, line_count, node_count)]
    sizes.append(plant_count)
    ramps = sparse.kron(sparse.csr_array(np.diff(np.eye(hour_count), axis=0)), eye(plant_count))
    balance = [repeat_hourly(node_plants), -eye(sizes[1]), repeat_hourly(line_nodes.T), None, None]
    flow_law = [None, None, eye(sizes[2]), repeat_hourly(susceptances @ line_nodes), None]
    capacity = [-eye(sizes[0]), None, None, None, sparse.vstack([eye(plant_count)] * hour_count)]
    A = sparse.block_array(
        [balance, flow_law, capacity, [ramps, *[None] * 4], [-ramps, *[None] * 4]], format="csr"
    )
    equality_count, (row_count, primal_size) = sizes[1] + sizes[2], A.shape
    constants = np.zeros(row_count)
    constants[equality_count:] = np.append(
        np.tile(capacities, hour_count), np.tile(ramp_limits, 2 * (hour_count - 1))
    )

    price_slope = is_cournot * 250 / (loads.mean() * node_count)
    markups = sparse.csr_array(price_slope * (firms[:, None] == firms))
    P = sparse.block_diag([repeat_hourly(markups), sparse.diags_array(250 / loads)], format="csr")
    P.resize(primal_size, primal_size)
    costs = [np.tile(marginal_costs, hour_count), -300.0, 0.0, 0.0, investment_costs]
    max_angles = np.where(np.arange(sizes[3]) % node_count, np.inf, 0.0)

    def join_blocks(values):
        return np.concatenate([np.full(n, v) for n, v in zip(sizes, values, strict=True)])

    lower = join_blocks([0.0, 0.0, -flow_limits, -max_angles, 0.0])
    upper = join_blocks([np.inf, np.inf, flow_limits, max_angles, np.inf])
    return build_affine_model(
        sparse.block_array([[P, -A.T], [A, None]]),
        np.append(join_blocks(costs), constants),
        np.append(lower, np.where(np.arange(row_count) < equality_count, -np.inf, 0.0)),
        np.append(upper, np.full(row_count, np.inf)),
        primal_size,
    )


def build_ramsey_model(period_count=400, capital_ratio=0.8, interest=0.05):
    """Growth in present-value prices (Lau, Pahlke and Rutherford 2002). It is not monotone.

    The 7 * period_count + 3 unknowns are output Y, investment N, capital K, the prices of goods P,
    capital services R, labor W and capital Q, income m, and terminal capital k. The start is the
    balanced path, and the first capital stock is `capital_ratio` times its balanced value.
    """
    T, growth, decay, alpha, sigma = period_count, 0.02, 0.07, 0.36, 0.5
    rent, offsets = interest + decay, np.cumsum([T] * 6 + [T + 1, 1])
    index, present_value = (base ** np.arange(T + 1.0) for base in (1 + growth, 1 / (1 + interest)))
    K0, P0 = alpha / rent * index, present_value[:T]
    N0, labor = (growth + decay) * K0[:T], (1 - alpha) * index[:T]
    C0, first_stock = index[:T] - N0, capital_ratio * K0[0]

    def compute_terms(x):
        Y, N, K, P, R, W, Q, m, k = np.split(x, offsets)
        unit_cost, weights = (R / rent) ** alpha * W ** (1 - alpha), C0 * (P0 / P) ** sigma
        return Y, N, K, P, R, W, Q, m, k, unit_cost, weights / (weights @ P)

    def evaluate_operator(x):
        Y, N, K, P, R, W, Q, m, k, unit_cost, demand_per_income = compute_terms(x)
        zero_profit = unit_cost - P, P - Q[1:], Q[:T] - R - (1 - decay) * Q[1:]
        markets = (
            Y - N - m * demand_per_income,
            K - alpha * unit_cost * Y / R,
            labor - (1 - alpha) * unit_cost * Y / W,
            np.append(first_stock, N + (1 - decay) * K) - np.append(K, k),
        )
        budget = m + Q[T] * k - labor @ W - first_stock * Q[0]
        return np.concatenate([*zero_profit, *markets, budget, N[-1:] / N[-2] - Y[-1] / Y[-2]])

    def evaluate_jacobian(x):
        Y, N, _, P, R, W, Q, m, k, c, d = compute_terms(x)
        iY, iN, iK, iP, iR, iW, iQ, im, ik = np.split(np.arange(len(x)), offsets)
        cR, cW = alpha * c / R, (1 - alpha) * c / W
        cross = -alpha * cW * Y / R
        entries = [
            *[(iY, iP, -1), (iY, iR, cR), (iY, iW, cW), (iN, iP, 1), (iN, iQ[1:], -1)],
            *[(iK, iQ[:T], 1), (iK, iR, -1), (iK, iQ[1:], decay - 1)],
            *[(iP, iY, 1), (iP, iN, -1), (iP, im, -d), (iP, iP, sigma * m * d / P)],
            (iP[:, None], iP, (1 - sigma) * m * np.outer(d, d)),
            *[(iR, iK, 1), (iR, iY, -cR), (iR, iR, (1 - alpha) * cR * Y / R), (iR, iW, cross)],
            *[(iW, iY, -cW), (iW, iW, alpha * cW * Y / W), (iW, iR, cross)],
            *[(iQ[1:], iN, 1), (iQ[1:], iK, 1 - decay), (iQ, np.append(iK, ik), -1)],
            *[(im, im, 1), (im, iQ[T], k), (im, ik, Q[T]), (im, iW, -labor)],
            (im, iQ[0], -first_stock),
            (ik, iN[-2:], np.array([-N[-1] / N[-2], 1]) / N[-2]),
            (ik, iY[-2:], np.array([Y[-1] / Y[-2], -1]) / Y[-2]),
        ]
        return assemble_matrix(entries, len(x))

    blocks = index[:T], N0, K0[:T], P0, rent * P0, P0, (1 + interest) * present_value
    x0 = np.concatenate([*blocks, [P0 @ C0, K0[T]]])
    lower, upper = np.zeros(len(x0)), np.full(len(x0), np.inf)
    lower[3 * T : 6 * T] = 1e-6 * x0[3 * T : 6 * T]
    lower[3 * T] = upper[3 * T] = 1.0  # the numeraire
    return SparseModel(evaluate_operator, evaluate_jacobian, x0, lower, upper)


def build_spatial_price_model(region_count=70, seed=0):
    """Trade under ad valorem tariffs, with isoelastic supply and demand.

    The unknowns are the region_count ** 2 shipments, the producer prices and the consumer prices.
    """
    rng, n, base_price = np.random.default_rng(seed), region_count, 200.0
    sites = rng.uniform(size=(n, 2)) @ [1, 1j]
    origins, destinations = np.divmod(np.arange(n * n), n)
    freight = 60 * abs(sites[origins] - sites[destinations])
    markups = 1 + (origins != destinations) * rng.uniform(0, 0.3, n * n)
    base_quantities = rng.lognormal(7, 1.5, 2 * n)
    signs = np.repeat([1.0, -1.0], n)
    elasticities = signs * rng.uniform(0.2, 1, 2 * n)
    routes, prices = np.arange(n * n), n * n + np.arange(2 * n)

    def compute_quantities(x):
        return signs * base_quantities * (x[prices] / base_price) ** elasticities

    def evaluate_operator(x):
        shipments, (producer, consumer) = x[: n * n].reshape(n, n), x[prices].reshape(2, n)
        margins = markups * (producer[origins] + freight) - consumer[destinations]
        trade = np.append(-shipments.sum(axis=1), shipments.sum(axis=0))
        return np.append(margins, compute_quantities(x) + trade)

    def evaluate_jacobian(x):
        sellers, buyers = prices[origins], prices[n + destinations]
        entries = [(routes, sellers, markups), (routes, buyers, -1)]
        entries += [(sellers, routes, -1), (buyers, routes, 1)]
        entries.append((prices, prices, elasticities * compute_quantities(x) / x[prices]))
        return assemble_matrix(entries, len(x))

    x0, lower = (np.append(np.zeros(n * n), np.full(2 * n, p)) for p in (base_price, 1e-3))
    return SparseModel(evaluate_operator, evaluate_jacobian, x0, lower, np.full(len(x0), np.inf))


def build_hemisphere_obstacle(side_count=1000):
    """A membrane over the unit hemisphere on (-2, 2)^2, with side_count ** 2 interior nodes.

    The boundary has the values of the radial solution, which is logarithmic off the contact set.
    """
    from scipy.optimize import brentq

    contact = brentq(lambda r: r * r * (1 - np.log(r / 2)) - 1, 0.1, 0.99, xtol=1e-15)
    coordinates = np.linspace(-2, 2, side_count + 2)
    radii = np.sqrt(np.add.outer(coordinates[1:-1] ** 2, coordinates[1:-1] ** 2))
    cap_radii = np.minimum(radii, 0.9)  # beyond it, the obstacle follows the tangent cone
    obstacle = (1 - cap_radii * radii) / np.sqrt(1 - cap_radii**2)
    edge_radii = np.hypot(2, coordinates[1:-1])
    edge_values = -(contact**2) / np.sqrt(1 - contact**2) * np.log(edge_radii / 2)
    edge_counts = np.bincount([0, side_count - 1], minlength=side_count)
    loads = np.outer(edge_counts, edge_values)
    line = build_second_difference(side_count)
    M = sparse.kronsum(line, line)
    return build_affine_model(M, -(loads + loads.T).ravel(), obstacle.ravel(), np.inf)


def build_string_obstacle(size=24_000):
    """A string with fixed ends over a wavy obstacle: an LCP with a tridiagonal matrix."""
    t = np.linspace(-1, 1, size + 2)[1:-1]
    obstacle = 0.5 - t**2 + 0.1 * np.sin(9 * t)
    M = build_second_difference(size)
    return build_affine_model(M, M @ obstacle, 0.0, np.inf)


def build_second_difference(size):
    ones = np.ones(size)
    return sparse.diags_array([-ones[1:], 2 * ones, -ones[1:]], offsets=[-1, 0, 1], format="csr")


def assemble_matrix(entries, size):
    """Return the sum of (rows, columns, values) triples, each of which is broadcast."""
    triples = [[part.ravel() for part in np.broadcast_arrays(*triple)] for triple in entries]
    rows, columns, values = map(np.concatenate, zip(*triples, strict=True))
    return sparse.csr_array((values.astype(float), (rows, columns)), shape=(size, size))
