"""The map from a seed to a family, a variant and a problem."""

from itertools import count, islice
from typing import NamedTuple

import numpy as np

from generators import (
    big_m_problems,
    constrained_problems,
    dense_problems,
    friction_lcps,
    planted_problems,
    stencil_problems,
    unsolvable_problems,
)
from generators.generated_problem import GeneratedProblem, Variant

FAMILIES = {  # the builder, and the number of cases in each cycle of consecutive seeds
    "sets": (planted_problems.build_planted_problem, 5),
    "ill-conditioned": (dense_problems.build_ill_conditioned_problem, 3),
    "near-start": (dense_problems.build_near_start_problem, 2),
    "warm-start": (dense_problems.build_warm_start_problem, 1),
    "mixed-size": (dense_problems.build_mixed_size_problem, 2),
    "offset": (dense_problems.build_offset_problem, 1),
    "quadratic-penalty": (dense_problems.build_quadratic_penalty_problem, 1),
    "penalty-rows": (stencil_problems.build_penalty_row_problem, 1),
    "second-order": (stencil_problems.build_second_order_problem, 1),
    "fourth-order": (stencil_problems.build_fourth_order_problem, 1),
    "time-stepping": (stencil_problems.build_time_stepping_problem, 1),
    "linear-constraints": (constrained_problems.build_linear_constraint_problem, 1),
    "nonlinear-constraints": (constrained_problems.build_nonlinear_constraint_problem, 1),
    "friction": (friction_lcps.build_friction_lcp, 1),
    "big-m-game": (big_m_problems.build_big_m_game, 1),
    "big-m-traffic": (big_m_problems.build_big_m_network, 1),
    "no-solution": (unsolvable_problems.build_unsolvable_problem, 2),
}
SCHEDULE = [family for family, (_, weight) in FAMILIES.items() for _ in range(weight)]
LIBRARY_PROBABILITIES = {"numpy": 0.92, "torch": 0.07, "jax": 0.01}  # JAX takes seconds to compile
FIXED_STEP_METHODS = ["eg", "peg", "og", "fbf"]
NAMED_METHODS = [*FIXED_STEP_METHODS, "agraal", "adapeg"]
FLOAT32_PROBABILITY, NAMED_METHOD_PROBABILITY, JIT_PROBABILITY = 0.25, 0.05, 0.4


class Case(NamedTuple):
    seed: int
    family: str
    variant: Variant
    problem: GeneratedProblem


def get_family(seed):
    return SCHEDULE[seed % len(SCHEDULE)]


def select_seeds(first_seed, seed_count, family=None):
    """Return the first `seed_count` seeds from `first_seed`, of one family or of all."""
    seeds = (seed for seed in count(first_seed) if family in (None, get_family(seed)))
    return list(islice(seeds, seed_count))


def sample_variant(rng):
    library = str(rng.choice(list(LIBRARY_PROBABILITIES), p=list(LIBRARY_PROBABILITIES.values())))
    dtype = "float32" if rng.uniform() < FLOAT32_PROBABILITY else "float64"
    method = str(rng.choice(NAMED_METHODS)) if rng.uniform() < NAMED_METHOD_PROBABILITY else "auto"
    is_affine, is_jitted = rng.uniform() < 0.5, rng.uniform() < JIT_PROBABILITY
    return Variant(dtype, library, is_affine, method, is_jitted and library == "jax")


def build_case(seed, **overrides):
    """Build the case of a seed. `overrides` replace fields of its `Variant`."""
    rng, family = np.random.default_rng(seed), get_family(seed)
    variant = sample_variant(rng)._replace(**overrides)
    if family == "big-m-traffic":  # `solve_traffic` computes in NumPy and float64
        variant = Variant()
    problem = FAMILIES[family][0](rng, variant)
    if problem.step_size is None:
        variant = variant._replace(method="auto")
    return Case(seed, family, variant, problem)
