"""Large models in Pyomo, with synthetic data."""

import numpy as np
import pyomo.environ as pyo
from pyomo.mpec import Complementarity, complements


def build_trade_model(region_count=100, seed=0):
    """Spatial price equilibrium: a condition for each route, and two for each region."""
    rng, regions = np.random.default_rng(seed), range(region_count)
    positions = rng.uniform(size=(region_count, 2))
    freight = (60 * np.linalg.norm(positions[:, None] - positions, axis=2)).tolist()
    tariff = (1 + rng.uniform(0, 0.3, (region_count,) * 2) * (1 - np.eye(region_count))).tolist()
    supply, demand = rng.lognormal(7, 1.5, (2, region_count)).tolist()
    supply_elasticity, demand_elasticity = rng.uniform(0.2, 1, (2, region_count)).tolist()

    model = pyo.ConcreteModel()
    flow = model.flow = pyo.Var(regions, regions, initialize=0)
    producer = model.producer_price = pyo.Var(regions, bounds=(1e-3, None), initialize=200)
    consumer = model.consumer_price = pyo.Var(regions, bounds=(1e-3, None), initialize=200)

    def state_arbitrage(_, i, j):
        cost = tariff[i][j] * (producer[i] + freight[i][j])
        return complements(flow[i, j] >= 0, cost >= consumer[j])

    def state_supply(_, i):
        output = supply[i] * (producer[i] / 200) ** supply_elasticity[i]
        return complements(producer[i] >= 0, output >= sum(flow[i, :]))

    def state_demand(_, j):
        use = demand[j] * (consumer[j] / 200) ** -demand_elasticity[j]
        return complements(consumer[j] >= 0, sum(flow[:, j]) >= use)

    model.arbitrage = Complementarity(regions, regions, rule=state_arbitrage)
    model.supply = Complementarity(regions, rule=state_supply)
    model.demand = Complementarity(regions, rule=state_demand)
    return model


def build_reaction_model(side_count=100):
    """A square system: diffusion on a grid, with a nonlinear reaction term in every equation."""
    model, indices = pyo.ConcreteModel(), range(side_count)
    u = model.u = pyo.Var(indices, indices, initialize=0.5)

    @model.Constraint(indices, indices)
    def balance(_, i, j):
        neighbors = (i - 1, j), (i + 1, j), (i, j - 1), (i, j + 1)
        diffusion = 4 * u[i, j] - sum(u[k] for k in neighbors if k in u)
        reaction = u[i, j] ** 3 + pyo.exp(u[i, j]) / (1 + u[i, j] ** 2 / 9)
        return side_count**2 * diffusion + reaction == 30 * i / side_count

    return model
