"""The tuned constants of the curvature test."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CurvatureSettings:
    # Difference steps are eps ** step_exponent of each entry's size. That is longer than the
    # textbook square root, because V may itself come from differences.
    step_exponent: float = 0.4
    noise_factor: float = 10.0  # of an error estimate, below which a measurement counts as zero

    max_exact_size: int = 10  # unknowns up to which the Hessian is always formed
    max_fallback_size: int = 256  # up to which it is formed if Lanczos steps are inconclusive
    max_dense_size: int = 1024  # and up to which it is formed to eliminate the followers
    max_lanczos_steps: int = 40  # for each player
    # The iteration stops when its start's component along any direction of negative curvature is
    # shown to be below this fraction of a typical component.
    min_start_component: float = 1e-3
    equilibration_sweeps: int = 8  # each halves the logarithm of a row's imbalance
    # Of eps. It bounds the response of a follower without curvature, such as a multiplier.
    regularization_exponent: float = 0.7

    max_face_count: int = 16  # faces of the critical cone that are searched
    max_pending_faces: int = 7  # kept for backtracking; each takes a vector
    face_shift: float = 30.0  # in difference steps; it exceeds the first face's shift of 6
    max_cone_violation: float = 0.05  # relative; a curved boundary alone causes less

    # The predicted curvature must persist, to this fraction, over steps that grow by this ratio.
    # The effect of noise in V falls with each step, so the last step has the smallest.
    persistence_fraction: float = 0.25
    step_ratio: float = 3.0
    min_confirming_step: float = 9.0  # in difference steps
    search_ratio: float = 2.0  # of later steps, which then skip no minimum of a sinusoid
    bisection_count: int = 6  # the line search then ends where the objective is convex

    # A descent doubles in length after a return to the point just left, and after this many
    # escapes, which ends longer cycles too.
    escapes_per_doubling: int = 10
    max_doubling_count: int = 8
    first_descent_length: int = 100  # iterations
    return_radius: float = 0.1  # relative to the escape step
    descent_reduction: float = 1e-4  # of the largest residual, which ends a descent early
    # Of the escape step, in all entries, so that one descent follows every unstable direction.
    perturbation: float = 1e-2


SETTINGS = CurvatureSettings()
