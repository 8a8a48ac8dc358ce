"""Merit functions, operator constants, solution checks, step-size bounds and diagnostics."""

from .diagnosis import Diagnosis, Finding, diagnose
from .moduli import Constants, constants, noise_variance
from .regularity import check_regular
from .residuals import distance, natural_residual, stampacchia_gap, tangent_residual
from .restricted import Bracket, restricted_error
from .solution_checks import Verdict, check_minty, check_stampacchia
from .step_sizes import averaging_step, decay_schedule, local_schedule, step_limit

__all__ = [
    "Bracket",
    "Constants",
    "Diagnosis",
    "Finding",
    "Verdict",
    "averaging_step",
    "check_minty",
    "check_regular",
    "check_stampacchia",
    "constants",
    "decay_schedule",
    "diagnose",
    "distance",
    "local_schedule",
    "natural_residual",
    "noise_variance",
    "restricted_error",
    "stampacchia_gap",
    "step_limit",
    "tangent_residual",
]
