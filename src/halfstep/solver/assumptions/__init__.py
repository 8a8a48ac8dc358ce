"""Tests of what the certificate assumes about the user's projection and derivatives."""

from .gradients import GradientClaim, verify_gradient
from .solution import verify_assumptions

__all__ = ["GradientClaim", "verify_assumptions", "verify_gradient"]
