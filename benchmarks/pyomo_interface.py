"""The cost of halfstep's side of the AMPL protocol, against Pyomo's writing of the file."""

import tempfile
import time
from functools import partial
from pathlib import Path

from reporting import print_header, print_row, print_target

from halfstep.cli.ampl.solution import solve_model
from halfstep.formats.ampl import ComplementarityModel, read_nl


def measure_call(durations, function, *args):
    start_time = time.process_time()
    value = function(*args)
    durations.append(time.process_time() - start_time)
    return value


def compute_largest_violation(model):
    """Evaluate the transformed model in Pyomo, with its slack variables."""
    import pyomo.environ as pyo

    variables = {id(variable): variable for variable in model.component_data_objects(pyo.Var)}
    violations = []
    for row in model.component_data_objects(pyo.Constraint):
        value = pyo.value(row.body)
        if row.equality:
            violations.append(abs(value - row.ub))
        else:
            variable = variables[row._vid]
            violations.append(abs(min(value, variable.value - variable.lb)))
    return max(violations)


def run_pyomo_benchmark():
    import pyomo.environ as pyo
    from generators.pyomo_models import build_reaction_model, build_trade_model

    print_header("Model", "Pyomo writes", "Reading", "Evaluations", "Whole solve", "Violation")
    ratios = []
    for name, build_model in {"Trade": build_trade_model, "Reaction": build_reaction_model}.items():
        model, writing, reading, evaluations, solving = build_model(), [], [], [], []
        pyo.TransformationFactory("mpec.nl").apply_to(model)
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "model.nl"
            _, symbol_map_id = measure_call(writing, model.write, str(path))
            problem = measure_call(
                reading, ComplementarityModel, measure_call(reading, read_nl, path)
            )
        problem.evaluate = partial(measure_call, evaluations, problem.evaluate)
        problem.compute_jacobian = partial(measure_call, evaluations, problem.compute_jacobian)
        x, result_code, _ = measure_call(solving, solve_model, problem, {"max_time": 20})
        symbols = model.solutions.symbol_map[symbol_map_id].bySymbol
        for index, value in enumerate(x.tolist()):
            symbols[f"v{index}"].set_value(value)
        print_row(
            f"{name}, {len(problem.x0):,} equations",
            *(f"{sum(times):.3f} s" for times in (writing, reading, evaluations, solving)),
            f"{compute_largest_violation(model):.1e}" if result_code == 0 else "unsolved",
        )
        ratios.append(
            sum(reading + evaluations) / sum(writing) if result_code == 0 else float("inf")
        )
    print_target(
        "reading and all evaluations cost less than Pyomo's writing",
        f"at most {max(ratios):.2f} times as much",
        max(ratios) < 1,
    )


BENCHMARKS = {"pyomo": run_pyomo_benchmark}
