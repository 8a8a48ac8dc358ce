"""`diagnose`: the likely causes of a run's failure to converge, and their remedies."""

import math
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import norm

from ..backend import Tree
from ..methods import Decay
from ..methods.schedules import build_schedule
from ..solver import Status, solve
from .finding_messages import FINDING_MESSAGES, NEGATION_REMEDY, SIGN_REMEDY
from .moduli import Constants, compute_exact_constants, estimate_constants, estimate_moments
from .pairs import SamplePairs, sample_pairs
from .probe import Probe, ignore_float_errors
from .regularity import decide_regularity
from .residuals import compute_tangent_residual
from .sign_errors import find_sign_flip, is_gradient
from .solution_checks import Verdict, decide_stampacchia
from .step_sizes import (
    CONSTANT_TOLERANCE,
    PAPER_STEP_LIMITS,
    STEP_LIMITS,
    decay_schedule,
    get_method_name,
    step_limit,
)

NOISE_SAMPLE_COUNT = 200  # for the mean and variance of a stochastic operator
TRIAL_MAX_CALLS = 2000  # max_calls of the trial solve with the default method
MAX_REGULARITY_SIZE = 300  # the largest n at which a solution is tested for regularity
DETERMINISM_SAMPLE_COUNT = 4  # repeated evaluations at x that detect undeclared randomness
MIN_INVERSE_CONDITION = 1e-4  # a smaller modulus / lipschitz is reported as ill-conditioned
MIN_STEP_FRACTION = 1e-3  # a smaller step_size / limit is reported as too short
DIVERGENCE_FACTOR = 1e3  # a trial solve that ends this many sampling radii from 0 has diverged


class Finding(NamedTuple):
    """One finding of `diagnose`: an identifier, a cause and a remedy."""

    name: str  # a stable identifier
    cause: str
    remedy: str


@dataclass(frozen=True, repr=False, eq=False)
class Diagnosis:
    """The measurements near x, and the findings, most severe first. Unmeasured fields are None."""

    findings: list[Finding]
    residual: float | None = None  # the tangent residual at the point of the domain nearest x
    constants: Constants | None = None
    noise_variance: float | None = None
    solution: Verdict | None = None
    regular: Verdict | None = None

    def __repr__(self) -> str:
        rows: dict[str, Any] = {"solution": self.solution, "regular": self.regular}
        for name in "residual", "noise_variance":
            rows[name] = None if (value := getattr(self, name)) is None else f"{value:.3g}"
        rows["constants"] = constants = self.constants
        if constants and constants.lipschitz and constants.monotone is not False:
            limits = (
                f"{name} {step_limit(name, constants.lipschitz):.3g}" for name in PAPER_STEP_LIMITS
            )
            rows["step limits"] = "at most " * (constants.kind == "bounds") + ", ".join(limits)
        lines = [f"{name:>14}: {value}" for name, value in rows.items() if value is not None]
        for number, (_, cause, remedy) in enumerate(self.findings, 1):
            lines += ["", textwrap.fill(f"{number}. {cause}", 88, subsequent_indent="   ")]
            lines.append(textwrap.indent(textwrap.fill(f"Try: {remedy}", 85), "   "))
        return "\n".join(lines).lstrip("\n")


@ignore_float_errors
def diagnose(
    operator: Any,
    x: Tree,
    domain: Any = None,
    *,
    method: Any = None,
    step_size: Any = None,
    penalty: Any = None,
    args: Any = (),
    rng: Any = 0,
) -> Diagnosis:
    """Examine a problem near x, and report the likely causes of a failure with their remedies.

    It costs a few thousand operator calls at most, all inside the domain; more for a stochastic
    operator.

    Args:
        operator: V, as for `solve`.
        x: The point to examine, such as a run's `x0` or `result.x`.
        domain: The set X. None is the whole space.
        method: The run's method, against whose limit `step_size` is checked.
        step_size: The run's step size or schedule.
        penalty: A convex term that is handled by its prox.
        args: Extra arguments for the operator.
        rng: A seed or NumPy generator for the sample points.

    Returns:
        The measurements and the findings. Print it for a readable report.

    Examples:
        The second entry lacks the minus sign that min over u, max over v, of u * v needs.

        >>> import halfstep as hs
        >>> report = hs.analysis.diagnose(lambda z: [z[1], z[0]], [1, 1])
        >>> report.findings[0].name
        'flipped_sign'
    """
    probe = Probe(operator, x, args=args, domain=domain, penalty=penalty, rng=rng, allow_noise=True)
    first_step_size = None if step_size is None else build_schedule(step_size)(1)
    if not np.isfinite(probe.evaluate_operator(probe.projected_x)).all():
        return Diagnosis([_build_finding("not_finite")])
    if not probe.is_stochastic:
        variance = estimate_moments(probe, DETERMINISM_SAMPLE_COUNT)[1]
        # A multithreaded sum may differ between calls by rounding error.
        if variance > probe.eps * float(probe.operator_value @ probe.operator_value):
            return Diagnosis([_build_finding("random")], noise_variance=variance)

    pairs = sample_pairs(probe, probe.sampling_radius)
    constants = compute_exact_constants(probe) or estimate_constants(probe, pairs)
    solution_check = regularity_check = noise_variance = None
    if probe.is_stochastic:
        probe.operator_value, noise_variance = estimate_moments(probe, NOISE_SAMPLE_COUNT)
    elif (
        (solution_check := decide_stampacchia(probe, None))
        and penalty is None
        and probe.n <= MAX_REGULARITY_SIZE
    ):
        regularity_check = decide_regularity(probe)

    findings = list(_check_operator(probe, pairs, constants))
    if first_step_size is not None and constants.lipschitz and constants.monotone is not False:
        findings += _check_step_size(
            constants, method, step_size, first_step_size, probe.is_stochastic
        )
    if not probe.is_feasible:
        findings.append(_build_finding("outside", distance=norm(probe.x - probe.projected_x)))
    if noise_variance is not None:
        findings.append(_build_noise_finding(constants, noise_variance))
    elif solution_check:
        findings.append(_build_finding("solved"))
    elif not any(finding.name == "flipped_sign" for finding in findings):
        findings.append(_run_trial_solve(probe, constants))
    return Diagnosis(
        findings,
        compute_tangent_residual(probe),
        constants,
        noise_variance,
        solution_check,
        regularity_check,
    )


def _check_operator(probe: Probe, pairs: SamplePairs, constants: Constants) -> Iterator[Finding]:
    if constants.monotone is False:
        if flip := find_sign_flip(probe, pairs):
            remedy = NEGATION_REMEDY if flip.mask.all() else SIGN_REMEDY
            yield _build_finding("flipped_sign", entries=flip.name, remedy=remedy)
        elif is_gradient(probe):
            yield _build_finding("gradient_field")
        else:
            yield _build_finding("not_monotone", modulus=constants.modulus)
    if constants.kind != "exact" and pairs.endpoints and _is_discontinuous(probe, pairs):
        yield _build_finding("discontinuous")
    if pairs.has_nonfinite_values:
        yield _build_finding("undefined")
    if 0 < constants.modulus < MIN_INVERSE_CONDITION * constants.lipschitz:
        yield _build_finding("ill_conditioned", ratio=constants.lipschitz / constants.modulus)


def _is_discontinuous(probe: Probe, pairs: SamplePairs) -> bool:
    """Whether V's change on the steepest pair persists under bisection, as at a discontinuity."""
    steepest_index = int(np.argmax(pairs.lipschitz_ratios))
    (a, value_a), (b, value_b) = pairs.endpoints[steepest_index]
    initial_change = norm(value_a - value_b)
    rounding_error = pairs.errors[steepest_index] * pairs.lengths[steepest_index]
    for _ in range(int(-0.75 * math.log2(probe.eps))):
        midpoint_value = probe.evaluate_operator(midpoint := probe.project((a + b) / 2))
        if norm(midpoint_value - value_a) > norm(midpoint_value - value_b):
            b, value_b = midpoint, midpoint_value
        else:
            a, value_a = midpoint, midpoint_value
    return bool(
        norm(value_a - value_b) > max(probe.eps**0.25 * initial_change, 100 * rounding_error)
    )


def _check_step_size(
    constants: Constants, method: Any, step_size: Any, first_step_size: float, is_stochastic: bool
) -> Iterator[Finding]:
    name = "peg" if method in (None, "auto") else get_method_name(method) or ""
    if name not in ("fb", *STEP_LIMITS):
        return
    limit = step_limit(name, constants.lipschitz, min(constants.modulus, constants.lipschitz))
    if limit == 0:
        yield _build_finding("forward_backward")
    elif first_step_size >= limit:
        yield _build_finding("step_too_long", step=first_step_size, method=name, limit=limit)
    elif first_step_size < MIN_STEP_FRACTION * limit and not is_stochastic:
        yield _build_finding("step_too_short", step=first_step_size, method=name, limit=limit)
    is_harmonic = isinstance(step_size, Decay) and step_size.power == 1
    if is_harmonic and step_size.gamma * constants.modulus <= 1:
        yield _build_finding("decay_too_fast", product=step_size.gamma * constants.modulus)


def _build_noise_finding(constants: Constants, variance: float) -> Finding:
    schedule_hint = ""
    if 0 < constants.modulus <= constants.lipschitz * (1 + CONSTANT_TOLERANCE):
        decay = decay_schedule(constants.lipschitz, constants.modulus)
        schedule_hint = f", or use step_size=Decay({decay.gamma:.3g}, {decay.b:.3g})"
    return _build_finding(
        "noise", error=math.sqrt(variance / NOISE_SAMPLE_COUNT), schedule=schedule_hint
    )


def _run_trial_solve(probe: Probe, constants: Constants) -> Finding:
    result = solve(
        probe.operator, probe.export_point(probe.x), max_calls=TRIAL_MAX_CALLS, **probe.options
    )
    if result.success:
        return _build_finding("solvable", calls=result.calls)
    has_diverged = (
        result.status is Status.DIVERGED
        or norm(probe.pack_point("x", result.x)) > DIVERGENCE_FACTOR * probe.sampling_radius
    )
    if has_diverged and constants.modulus == 0:
        return _build_finding("no_solution")
    remedy = result.message.replace("warm_start=result", "a warm start")
    return _build_finding("unsolved", residual=result.residual, calls=result.calls, message=remedy)


def _build_finding(name: str, **values: Any) -> Finding:
    cause, remedy = FINDING_MESSAGES[name]
    return Finding(name, cause.format(**values), remedy.format(**values))
