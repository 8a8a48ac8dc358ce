"""Utilities shared by the experiments: method iteration, slope fitting and claims."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ..backend import Array
from ..methods import EG, OG, PEG, RG, Method
from ..operators import Stochastic
from ..solver import iterate

# The single-call methods use the warm start that the paper's theorems assume.
METHODS: dict[str, Method] = {
    "EG": EG(),
    "PEG": PEG(warm=True),
    "RG": RG(warm=True),
    "OG": OG(warm=True),
}
FIT_RANGE_RATIO = 30  # the last iteration of a fit over its first, which excludes the transient


class Claim(NamedTuple):
    statement: str
    holds: bool


class Step(NamedTuple):
    t: int
    calls: int
    base: Array  # X_{t+1}
    leading: Array  # X_{t+1/2}


def iterate_method(
    evaluate_mean: Callable[[Array], Array],
    x0: Array,
    method: str,
    step_size: Any,
    *,
    domain: Any = None,
    noise_std: Any = None,
    rng: Any = None,
) -> Iterator[Step]:
    """Yield a method's steps indefinitely, adding Gaussian noise of `noise_std` to each entry.

    The rows of x0 are independent runs, if `evaluate_mean` and `domain` act on each row separately.
    """
    call_count = 0

    def evaluate_counted(x: Array) -> Array:
        nonlocal call_count
        call_count += 1
        return evaluate_mean(x)

    def draw_sample(x: Array, rng: np.random.Generator) -> Array:
        return evaluate_counted(x) + noise_std * rng.standard_normal(x.shape, dtype=x.dtype)

    operator = evaluate_counted if noise_std is None else Stochastic(draw_sample)
    options = {"domain": domain, "method": METHODS[method], "step_size": step_size, "rng": rng}
    for t, state in enumerate(iterate(operator, x0, **options), 1):
        yield Step(t, call_count, state.base, state.leading)


def count_calls(method: str, iterations: Array) -> Array:
    """Return the operator calls of that many iterations, with those of a warm start."""
    first, second = islice(iterate_method(np.positive, np.ones(1), method, 0.1), 2)
    return first.calls + (second.calls - first.calls) * (iterations - 1)


def build_checkpoints(last: int, count: int) -> list[int]:
    """Return up to `count` logarithmically spaced integers from 1 to `last`."""
    return sorted({round(t) for t in np.geomspace(1, last, count).tolist()})


def select_fit_range(t: Array) -> Array:
    """Return a mask of the iterations that a slope is fitted to."""
    return t >= t[-1] // FIT_RANGE_RATIO


def fit_log_slope(x: Any, errors: Any) -> float:
    """Return the least-squares slope of log(errors) against x."""
    return float(np.polyfit(x, np.log(errors), 1)[0])


def compute_squared_norms(rows: Array) -> Array:
    return np.square(rows, dtype=np.float64).sum(axis=-1)
