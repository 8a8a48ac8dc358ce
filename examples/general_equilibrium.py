"""Who bears a tax on capital? A general equilibrium model in Pyomo, solved by halfstep.

Two sectors make goods from capital and labor, and two households own those factors: the economy
of Shoven and Whalley (1984). A third activity, which imports the manufactured good, runs only if
it breaks even. Needs Pyomo, and the `halfstep` command on the PATH.
"""

import pyomo.environ as pyo
from pyomo.mpec import Complementarity, complements

SECTORS, HOUSEHOLDS = ["manufacturing", "services"], ["rich", "poor"]
FACTORS = ["labor", "capital"]
PRODUCTIVITY = {"manufacturing": 1.5, "services": 2.0}
LABOUR_WEIGHT = {"manufacturing": 0.6, "services": 0.7}
FACTOR_ELASTICITY = {"manufacturing": 2.0, "services": 0.5}
MANUFACTURING_WEIGHT = {"rich": 0.5, "poor": 0.3}
DEMAND_ELASTICITY = {"rich": 1.5, "poor": 0.75}
ENDOWMENT = {"rich": {"labor": 0, "capital": 25}, "poor": {"labor": 60, "capital": 0}}
REVENUE_SHARE = {"rich": 0.4, "poor": 0.6}
TERMS_OF_TRADE = 1.6  # units of services exported for each manufactured unit imported


def build_model(tax_rate):
    """`tax_rate` applies to the capital in manufacturing."""
    model = pyo.ConcreteModel()
    price = model.price = pyo.Var(SECTORS + FACTORS, bounds=(1e-6, None), initialize=1)
    output = model.output = pyo.Var(SECTORS, initialize=30)
    income = model.income = pyo.Var(HOUSEHOLDS, initialize=40)
    model.imports = pyo.Var(initialize=0)
    price["labor"].fix(1)  # the numeraire

    def get_factor_price(sector, factor):
        is_taxed = (sector, factor) == ("manufacturing", "capital")
        return price[factor] * (1 + tax_rate * is_taxed)

    def get_factor_weight(sector, factor):
        return LABOUR_WEIGHT[sector] if factor == "labor" else 1 - LABOUR_WEIGHT[sector]

    @model.Expression(SECTORS)
    def cost_index(_, sector):
        sigma = FACTOR_ELASTICITY[sector]
        terms = [
            get_factor_weight(sector, f) ** sigma * get_factor_price(sector, f) ** (1 - sigma)
            for f in FACTORS
        ]
        return sum(terms) ** (1 / (1 - sigma))

    @model.Expression(SECTORS, FACTORS)
    def factor_demand(_, sector, factor):
        ratio = model.cost_index[sector] / get_factor_price(sector, factor)
        intensity = (get_factor_weight(sector, factor) * ratio) ** FACTOR_ELASTICITY[sector]
        return intensity * output[sector] / PRODUCTIVITY[sector]

    @model.Expression(HOUSEHOLDS, SECTORS)
    def consumption(_, household, good):
        sigma, weight = DEMAND_ELASTICITY[household], MANUFACTURING_WEIGHT[household]
        weights = {"manufacturing": weight, "services": 1 - weight}
        index = sum(weights[g] * price[g] ** (1 - sigma) for g in SECTORS)
        return weights[good] * income[household] / (price[good] ** sigma * index)

    def state_zero_profit(_, sector):
        unit_cost = model.cost_index[sector] / PRODUCTIVITY[sector]
        return complements(output[sector] >= 0, unit_cost >= price[sector])

    def state_market_clearing(_, item):
        if item in FACTORS:
            supply = sum(ENDOWMENT[h][item] for h in HOUSEHOLDS)
            demand = sum(model.factor_demand[s, item] for s in SECTORS)
        else:
            trade = model.imports * (1 if item == "manufacturing" else -TERMS_OF_TRADE)
            supply = output[item] + trade
            demand = sum(model.consumption[h, item] for h in HOUSEHOLDS)
        return complements(price[item] >= 0, supply - demand >= 0)

    @model.Constraint(HOUSEHOLDS)
    def budget(_, household):
        revenue = tax_rate * price["capital"] * model.factor_demand["manufacturing", "capital"]
        earnings = sum(ENDOWMENT[household][f] * price[f] for f in FACTORS)
        return income[household] == earnings + REVENUE_SHARE[household] * revenue

    model.zero_profit = Complementarity(SECTORS, rule=state_zero_profit)
    model.market_clearing = Complementarity(SECTORS + FACTORS, rule=state_market_clearing)
    model.arbitrage = Complementarity(
        expr=complements(
            model.imports >= 0, TERMS_OF_TRADE * price["services"] >= price["manufacturing"]
        )
    )
    return model


def main(tax_rates=(0, 0.5, 2)):
    solver, models = pyo.SolverFactory("asl:halfstep"), []
    for tax_rate in tax_rates:
        models.append(model := build_model(tax_rate))
        pyo.assert_optimal_termination(solver.solve(model, symbolic_solver_labels=True))
        prices = ", ".join(f"{item} {price.value:.3f}" for item, price in model.price.items())
        print(f"Tax {tax_rate:.0%}: imports {model.imports.value:.2f}; prices: {prices}")
    return models


if __name__ == "__main__":
    main()
