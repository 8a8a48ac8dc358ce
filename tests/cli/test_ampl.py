"""The AMPL protocol, with files that Pyomo writes and reads."""

import general_equilibrium
import numpy as np
import pyomo.environ as pyo
import pytest
from pyomo.mpec import Complementarity, complements
from pyomo.opt import ReaderFactory

import halfstep as hs


@pytest.fixture
def model():
    model = pyo.ConcreteModel()
    model.x, model.y = pyo.Var(), pyo.Var()
    return model


@pytest.fixture
def solve_model(command, tmp_path):
    """Solve in this process. Return the result code, or None if refused, and the message."""

    def run_solver(model, *options):
        pyo.TransformationFactory("mpec.nl").apply_to(model)
        path = tmp_path / "model.nl"
        _, symbol_map_id = model.write(str(path), io_options={"symbolic_solver_labels": True})
        exit_code, stdout, stderr = command(path, "-AMPL", *options)
        if exit_code:
            assert exit_code == 2
            assert not path.with_suffix(".sol").exists()
            return None, stderr
        results = ReaderFactory("sol")(str(path.with_suffix(".sol")))
        symbols = model.solutions.symbol_map[symbol_map_id].bySymbol
        for name, entry in results.solution(0).variable.items() if results.solution else ():
            symbols[name].set_value(entry["Value"], skip_validation=True)
        return results.solver.id, stdout

    return run_solver


def add_condition(model, name, first, second):
    model.add_component(name, Complementarity(expr=complements(first, second)))


@pytest.mark.usefixtures("command_on_path")
def test_general_equilibrium_through_solver_factory():
    (model,) = general_equilibrium.main([0.5])
    prices = {item: price.value for item, price in model.price.items()}
    expected = {"manufacturing": 1.467, "services": 1.006, "labor": 1, "capital": 1.128}
    assert prices == pytest.approx(expected, abs=1e-3)
    assert model.imports.value == 0


def test_idle_activity_starts_under_a_high_tax(solve_model):
    model = general_equilibrium.build_model(2)
    assert solve_model(model)[0] == 0
    assert model.imports.value > 0.1
    assert model.price["manufacturing"].value == pytest.approx(1.6 * model.price["services"].value)
    labor = sum(pyo.value(model.factor_demand[s, "labor"]) for s in general_equilibrium.SECTORS)
    assert labor == pytest.approx(60)


@pytest.mark.parametrize(
    ("build_condition", "expected"),
    [
        (lambda x: (x >= 0, x**3 + x - 10 >= 0), 2),
        (lambda x: (x**3 + x + 10 >= 0, x >= 0), 0),
        (lambda x: (x <= 1, x**3 + x <= 10), 1),
        (lambda x: (x <= 5, 10 - x**3 - x >= 0), 2),
        (lambda x: (2 * x - 6 >= 0, x**3 + x - 10 >= 0), 3),
        (lambda x: (x**3 + x - 10 >= 0, 2 * x - 6 >= 0), 3),
        (lambda x: (10 - x**3 - x >= 0, 2 - 2 * x >= 0), 1),
        (lambda x: (10 - x**3 - x >= 0, 2 * x <= 6), 2),
        (lambda x: (pyo.exp(x) >= 2, x**3 + x >= 10), 2),
        (lambda x: (10 - x**3 - x == 0, x), 2),
        (lambda x: (x >= 0, pyo.sqrt(x) >= 2), 4),
        (lambda x: (x >= 0, pyo.log(x) >= 1), np.e),
    ],
)
def test_forms_of_condition(model, solve_model, build_condition, expected):
    add_condition(model, "condition", *build_condition(model.x))
    assert solve_model(model)[0] == 0
    assert model.x.value == pytest.approx(expected, abs=1e-6)
    for row in model.component_data_objects(pyo.Constraint):
        if row.equality:  # these define Pyomo's slack variables
            assert pyo.value(row.body - row.upper) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("sign", [1, -1])
def test_equation_holds_although_its_variable_starts_on_a_bound(model, solve_model, sign):
    model.x.setlb(0)
    model.equation = pyo.Constraint(expr=sign * (model.x**3 - model.x) == sign * 6)
    assert solve_model(model)[0] == 0
    assert model.x.value == pytest.approx(2)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("upper", [None, 10])
def test_root_within_bounds_is_preferred_to_a_nearer_one_outside(model, solve_model, sign, upper):
    model.x.bounds, model.x.value = (0, upper), 0.1
    model.equation = pyo.Constraint(expr=sign * (model.x + 1) * (model.x - 3) == 0)
    add_condition(model, "market", model.y >= 0, model.y - 2 * model.x >= 0)
    assert solve_model(model)[0] == 0
    assert (model.x.value, model.y.value) == pytest.approx((3, 6))


@pytest.mark.parametrize("constant", [0, 1.5])
def test_constant_objective_is_ignored(model, solve_model, constant):
    model.objective = pyo.Objective(expr=constant)
    add_condition(model, "market", model.x >= 0, model.x**3 >= 8)
    assert solve_model(model)[0] == 0
    assert model.x.value == pytest.approx(2)


def test_equation_that_fails_on_a_bound_is_no_success(model, solve_model):
    model.x.setlb(0)
    model.balance = pyo.Constraint(expr=model.x**3 + model.x == -2)
    result_code, message = solve_model(model)
    assert result_code == 500
    assert "balance cannot hold" in message


@pytest.mark.parametrize(("unit", "start", "offset"), [(1e-7, 0, 5), (1e-8, 1e-8, 1e3)])
def test_violated_bound_in_small_units_is_no_success(model, solve_model, unit, start, offset):
    model.x.setlb(0)
    model.x.value, model.y.value = start, offset
    model.balance = pyo.Constraint(expr=model.x / unit == -1)
    model.total = pyo.Constraint(expr=model.y == offset + model.x / unit)
    assert solve_model(model)[0] in (200, 500)


@pytest.mark.parametrize("offset", [0.1, 0.7, 1e3 / 7])
def test_root_on_a_bound_is_accepted_despite_rounding(model, solve_model, offset):
    model.x.setlb(0)
    model.z = pyo.Var(initialize=1)
    model.first = pyo.Constraint(expr=(model.x + offset) ** 2 + 3 * offset == offset * (offset + 3))
    model.second = pyo.Constraint(expr=model.y == 2 * model.x)
    model.third = pyo.Constraint(expr=model.z**3 == 8 + model.y)
    model.x.value = 1
    assert solve_model(model)[0] == 0
    assert (model.x.value, model.y.value, model.z.value) == pytest.approx((0, 0, 2), abs=1e-6)


def test_bound_outside_the_condition_is_reported(model, solve_model):
    model.x.setub(1)
    add_condition(model, "profit", model.x >= 0, 2 * model.x - 6 >= 0)
    result_code, message = solve_model(model)
    assert (result_code, model.x.value) == (100, 1)
    assert "violates profit.c" in message


@pytest.mark.parametrize(("offset", "expected_code"), [(2, 0), (1, 100), (3, 100)])
def test_condition_of_a_fixed_variable_is_tested(model, solve_model, offset, expected_code):
    model.x.fix(1)
    add_condition(model, "numeraire", model.x >= 0, model.y - offset >= 0)
    add_condition(model, "market", model.y >= 0, model.y - 2 * model.x >= 0)
    assert solve_model(model)[0] == expected_code
    assert model.y.value == pytest.approx(2)


def test_equal_bounds_fix_a_variable(model, solve_model):
    model.parameter = pyo.Var(bounds=(3, 3))
    model.x.bounds = 1, 1
    add_condition(model, "first", model.x >= 0, model.y - 100 >= 0)
    add_condition(model, "second", model.y >= 0, model.y - model.parameter * model.x >= 0)
    assert solve_model(model)[0] == 0
    assert (model.x.value, model.y.value, model.parameter.value) == pytest.approx((1, 3, 3))


def test_multiplier_of_an_equality_is_paired_with_it(model, solve_model):
    model.multiplier = pyo.Var()
    add_condition(model, "first", model.x >= 0, model.x + 1 + model.multiplier >= 0)
    add_condition(model, "second", model.y >= 0, model.y - 3 + model.multiplier >= 0)
    model.total = pyo.Constraint(expr=model.x + model.y == 1)
    assert solve_model(model, "method=auto")[0] == 0
    assert (model.x.value, model.y.value, model.multiplier.value) == pytest.approx((0, 1, 2))


def test_infeasible_model(model, solve_model):
    add_condition(model, "first", model.x >= 0, model.x - model.y >= 1)
    add_condition(model, "second", model.y >= 0, model.y - model.x >= 1)
    assert solve_model(model)[0] == 200


def test_failures_name_the_equation(model, solve_model):
    model.x.value = -1
    model.entropy = pyo.Constraint(expr=pyo.log(model.x) == 1)
    result_code, message = solve_model(model)
    assert result_code == 506
    assert "undefined at the start, in entropy" in message
    model.x.value = 1
    result_code, message = solve_model(model, "max_iterations=0", "method=auto")
    assert result_code == 401
    assert "in entropy (paired with x)" in message
    assert "warm_start" not in message


def test_arguments_override_the_environment(model, solve_model, monkeypatch):
    model.equation = pyo.Constraint(expr=pyo.exp(model.x) == 5)
    monkeypatch.setenv("halfstep_options", 'method="auto" max_iterations 0')
    assert solve_model(model)[0] == 401
    assert solve_model(model, "max_iterations=1000.0", "verbose=0")[0] == 0


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("tolerance=1", "unknown option 'tolerance'; choose from atol"),
        ("tol=small", "option tol must be a number, got 'small'"),
        ("max_calls=1.5", "option max_calls must be an integer"),
        ("tol", "option tol must be a number, got ''"),
        ("tol=-1", "tol must be"),
        ("method='auto", "cannot split the options"),
    ],
)
def test_bad_options_are_refused(model, solve_model, option, cause):
    model.equation = pyo.Constraint(expr=model.x == 5)
    assert cause in solve_model(model, option)[1]


@pytest.mark.parametrize(
    ("build_component", "cause"),
    [
        (lambda m: pyo.Objective(expr=m.x**2), "the model has an objective"),
        (lambda m: m.x.__setattr__("domain", pyo.Integers), "integer or binary variables"),
        (lambda m: pyo.Constraint(expr=m.x * m.y <= 2), "complementary variable (extra)"),
        (lambda m: pyo.Constraint(expr=m.x**2 == 25), "2 equations (extra, equation) for 1"),
        (lambda m: m.equation.set_value(m.x + m.y == 1), "for 2 variables (x, y)"),
    ],
)
def test_other_kinds_of_problem_are_refused(model, solve_model, build_component, cause):
    model.equation = pyo.Constraint(expr=model.x == 5)
    model.extra = build_component(model)
    result_code, message = solve_model(model)
    assert result_code is None
    assert cause in message


def test_version_and_option_list(command):
    assert command("-v") == (0, f"halfstep {hs.__version__}\n", "")
    assert "max_time" in command("-=")[1]


def test_missing_stub(command, tmp_path):
    assert "absent.nl: No such file" in command(tmp_path / "absent", "-AMPL")[2]
    assert "expected STUB -AMPL" in command("-AMPL")[2]
