"""The tests of `solve`: the projection is idempotent, and each constraint's `jac` is right."""

import math

import numpy as np

from ...backend import Array
from ...linalg import build_nonzero_probe
from ..constraints import Lagrangian
from ..constraints.nonlinear_rows import NonlinearRows
from ..options import Options
from ..problem import Problem
from ..result import Result
from .evaluation import (
    adapt_function,
    import_array,
    may_be_success,
    reject_result_if,
    select_backend,
)
from .gradients import GradientClaim, verify_gradient

ROUNDING_FACTOR = 1000  # times eps; a projection may round at the scale of its own parameters


def verify_assumptions(
    result: Result, problem: Problem, options: Options, lagrangian: Lagrangian | None
) -> Result:
    """Return the result, unless it is a success that a user's function invalidates."""
    if not may_be_success(result):
        return result
    with np.errstate(all="ignore"):
        if problem.source.domain.has_user_prox:
            result = _verify_idempotence(result, problem, options)
        if lagrangian:
            for k, rows in enumerate(lagrangian.rows):
                if isinstance(rows, NonlinearRows) and rows.jac:
                    multipliers = lagrangian.get_multipliers(k, result.x[1])
                    result = _verify_jacobian(result, lagrangian, rows, multipliers)
    return result


def _verify_idempotence(result: Result, problem: Problem, options: Options) -> Result:
    """With a vanishing step, a penalty's prox is the projection onto the penalty's domain."""
    layout = problem.source.layout
    backend = select_backend(result, layout)
    x, x0 = (import_array(backend, point) for point in (layout.pack("x", result.x), problem.x0))
    projected = adapt_function(backend, layout, problem.source.geometry.prox)(x, backend.tiny)
    tol = max(options.tol or 0.0, math.sqrt(layout.eps))
    # The second term allows for an iterative projection, whose accuracy is normwise.
    tolerance = tol**0.5 * abs(x) + tol**0.75 * abs(x).max()
    tolerance += ROUNDING_FACTOR * layout.eps * (1 + abs(x0).max())
    excess = abs(projected - x) - tolerance
    k = excess.argmax()
    return reject_result_if(
        result,
        excess[k] > 0,
        lambda: (
            f"domain or penalty is not idempotent: projecting the solution again changes entry {k} "
            f"from {x[k]:.9g} to {projected[k]:.9g}. A projection must return the nearest point "
            "of the set; pass a penalty as an object with prox(x, step)"
        ),
    )


def _verify_jacobian(
    result: Result, lagrangian: Lagrangian, rows: NonlinearRows, multipliers: Array
) -> Result:
    """Test the sum of rows that determines x, and a generic sum that includes inactive rows."""
    layout = lagrangian.layout
    probe = layout.backend.asarray(build_nonzero_probe(rows.user_row_count, variant=1))
    x = layout.pack("x", result.x[0])
    for weights in (probe, multipliers) if rows.user_row_count > 1 else (probe,):
        claim = GradientClaim(
            describe=lambda _: f"{rows.name}.jac is not the Jacobian of {rows.name}.fun",
            evaluate_terms=lambda x, _, w=weights: w * rows.evaluate_function(x),  # type: ignore[misc]
            compute_gradient=lambda x, w=weights: rows.multiply_jacobian(x, w),  # type: ignore[misc]
            layout=layout,
            prox=lagrangian.geometry.prox,
            block_indices=np.zeros(layout.size, int),
            tested_blocks=np.zeros(1, int),
        )
        result = verify_gradient(result, claim, [(x, claim.compute_gradient(x))])
    return result
