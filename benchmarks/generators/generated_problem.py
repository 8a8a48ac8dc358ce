"""The interface between the problem families and benchmarks/false_success.py."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

DEFAULT_TOLERANCES = {"float64": 1e-8, "float32": 1e-4}


class Variant(NamedTuple):
    """How a problem is stored and passed to the solver."""

    dtype: str = "float64"
    library: str = "numpy"
    is_affine: bool = False  # an affine operator is passed as `Affine`, not as a function
    method: str = "auto"
    is_jitted: bool = False

    @property
    def tol(self):
        return DEFAULT_TOLERANCES[self.dtype]

    @property
    def max_error(self):
        """The forward error above which a success is false."""
        return 10 * self.tol**0.5

    def compute_zero_sizes(self, magnitudes):
        """Return the size below which each entry's error is absolute instead of relative.

        `magnitudes` holds the order of magnitude that the generator gave to each entry. An entry
        whose true value is 0 may have an error of 10 * tol times its own magnitude, which is 4e8
        rounding units in float64 and 8,000 in float32. No entry depends on another's size.
        """
        return self.tol**0.5 * np.asarray(magnitudes, float)

    def round_to_dtype(self, values):
        """Return the values as stored in the dtype, converted back to float64."""
        values = values if hasattr(values, "astype") else np.asarray(values)
        return values.astype(self.dtype).astype(float)

    def select_by_dtype(self, float64, float32):
        return float64 if self.dtype == "float64" else float32

    def sample_size(self, rng, sizes):
        """Return one of `sizes`. JAX compiles for each shape, so it always gets the first."""
        return int(sizes[0] if self.library == "jax" else rng.choice(sizes))


@dataclass(frozen=True)
class GeneratedProblem:
    """A problem, and the forward error with respect to its true solution set.

    The true problem is the exact function of the coefficients as stored in the dtype. Rounding
    in the evaluation of a plain function is not part of the problem and excuses no error: where
    it prevents an accurate answer, the solver must report a failure.

    Attributes:
        solve: Calls halfstep. The arguments are `argument` as an array of the library, a
            function that converts other arrays likewise, the library's namespace, and options.
        argument: The start, or a game's payoffs. It is the traced argument under `jax.jit`.
        solution: One true solution, or None if there is none.
        compute_error: Maps a flat float64 x to its forward error.
        condition_number: That of the Jacobian after the generator's diagonal scaling is removed,
            over its nonzero singular values.
        step_size: A stable step size for fixed-step methods, or None if only the default applies.
        build_successor: Maps the solver's x to the next problem of a sequence.
        is_warm_started: Whether the previous result of the sequence is passed as `warm_start`.
    """

    solve: Callable = field(repr=False)
    argument: np.ndarray
    solution: np.ndarray | None = None
    compute_error: Callable = field(default=lambda x: np.inf, repr=False)
    condition_number: float = 1.0
    is_monotone: bool = True
    step_size: float | None = None
    build_successor: Callable[[np.ndarray], Any] | None = field(default=None, repr=False)
    is_warm_started: bool = False
