"""The cause and the remedy of each finding of `diagnose`."""

SIGN_REMEDY = (
    "Negate the maximizer's gradient: for min over u, max over v, of L, the operator is "
    "(dL/du, -dL/dv). The minimizer's gradient keeps its sign."
)
NEGATION_REMEDY = (
    "Negate V. Pass the gradient of a cost, not that of a profit, "
    "and excess supply, not excess demand."
)
FINDING_MESSAGES = {
    "not_finite": (
        "V is NaN or infinite at x.",
        "Start where V is finite, and exclude singularities, as domain=Box(1e-9, None) does.",
    ),
    "random": (
        "V gave different values at the same point, but is not declared stochastic.",
        "Wrap it as Stochastic(sample), and draw only from the rng that sample receives.",
    ),
    "flipped_sign": (
        "Likely sign error: V is not monotone, but passes every test with {entries} negated.",
        "{remedy}",
    ),
    "gradient_field": (
        "V is not monotone, and is the gradient of one function. In a min-max problem that means "
        "a flipped sign: both players are minimizing.",
        f"{SIGN_REMEDY} In a minimization problem, a solution may be only a local minimum or a "
        "saddle point.",
    ),
    "not_monotone": (
        "V is not monotone: <V(y) - V(z), y - z> is {modulus:.3g} |y - z|^2 at the pair "
        "constants.witness. Only the local theorems apply.",
        "Check that each maximizer's gradient is negated. If the signs are correct, start nearer "
        "a solution, or add a multiple of x to V to make it monotone.",
    ),
    "discontinuous": (
        "V is discontinuous, like the subgradient of an absolute value or a maximum. The residual "
        "need not converge to zero.",
        "Move the nonsmooth term into penalty=, as L1(weight) does, or smooth it.",
    ),
    "undefined": (
        "V is NaN or infinite at some points of the domain near x.",
        "Restrict the domain to where V is finite.",
    ),
    "ill_conditioned": (
        "The Lipschitz constant is {ratio:.1e} times the modulus. A method with one step size "
        "needs about that many steps for each digit.",
        "Use the default method, and units in which the entries of x have similar sizes.",
    ),
    "forward_backward": (
        "V is not strongly monotone, so no step_size guarantees that forward-backward converges. "
        "On a bilinear game it diverges.",
        'Use method="peg", which also costs one call per step, or the default.',
    ),
    "step_too_long": (
        "step_size = {step:.3g} exceeds the limit of {limit:.3g} for {method}.",
        "Decrease step_size, or omit method and step_size.",
    ),
    "step_too_short": (
        "step_size = {step:.3g} is far below the limit of {limit:.3g} for {method}, so convergence "
        "is slow.",
        "Increase step_size, or omit method and step_size.",
    ),
    "decay_too_fast": (
        "step_size decays too fast: gamma * modulus = {product:.3g}, and the rate 1/t "
        "needs more than 1.",
        'Increase gamma and b together, or use power=0.5 with point="average".',
    ),
    "outside": (
        "x is {distance:.3g} outside the domain, so the nearest point inside was examined.",
        "Check the domain. If x comes from iterate, take OG's leading state or RG's base state.",
    ),
    "noise": (
        "V is noisy, so the residual above is uncertain by about {error:.2g}. At a constant step "
        "the last iterate does not converge.",
        "Omit step_size and pass max_calls{schedule}.",
    ),
    "solved": (
        "x is a solution.",
        "If a run ended here without success, its tol was tighter than this test's: increase it.",
    ),
    "solvable": (
        "The default method solves the problem from x in {calls} calls.",
        "solve(operator, x) on this domain, with no method or step_size.",
    ),
    "no_solution": (
        "V appears monotone, but the default method diverges. There may be no solution.",
        "Check that the constraints are feasible and the costs are bounded below, or bound the "
        "domain.",
    ),
    "unsolved": (
        "From x, the default method ends at residual {residual:.3g} after {calls} calls.",
        "{message}",
    ),
}
