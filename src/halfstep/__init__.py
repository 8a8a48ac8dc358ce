"""Solve variational inequalities: find x in a convex set X with <V(x), y - x> >= 0 for y in X."""

from . import analysis, plot
from .formats.games import read_game
from .formats.traffic import read_network, read_tntp, write_flows
from .methods import AGRAAL, DSEG, EG, FB, OG, PEG, RG, AdaPEG, Decay, EGPlus, Method, OGPlus
from .operators import Affine, FiniteSum, Stochastic
from .operators.gradient import gradient
from .problems import MinMaxResult, NashResult, solve_lcp, solve_minmax, solve_nash
from .problems.games import Game, GameResult, MarkovGame, solve_game
from .problems.traffic import (
    Demand,
    Network,
    TrafficResult,
    VehicleClass,
    price_of_anarchy,
    solve_traffic,
)
from .sets import (
    L1,
    L2,
    AffineSubspace,
    Ball,
    Box,
    CappedSimplex,
    Entropy,
    HalfSpace,
    L1Ball,
    NonNegative,
    Polyhedron,
    PositiveSemidefinite,
    Product,
    Projection,
    SecondOrderCone,
    Simplex,
)
from .solver import Progress, Result, Status

# From their modules, because mkdocstrings takes `solver.solve` for the module of that name.
from .solver.iterate import Iterate, iterate
from .solver.solve import solve
from .solver.stochastic import NoisyResult

__version__ = "0.2.0"

__all__ = [
    "AGRAAL",
    "DSEG",
    "EG",
    "FB",
    "L1",
    "L2",
    "OG",
    "PEG",
    "RG",
    "AdaPEG",
    "Affine",
    "AffineSubspace",
    "Ball",
    "Box",
    "CappedSimplex",
    "Decay",
    "Demand",
    "EGPlus",
    "Entropy",
    "FiniteSum",
    "Game",
    "GameResult",
    "HalfSpace",
    "Iterate",
    "L1Ball",
    "MarkovGame",
    "Method",
    "MinMaxResult",
    "NashResult",
    "Network",
    "NoisyResult",
    "NonNegative",
    "OGPlus",
    "Polyhedron",
    "PositiveSemidefinite",
    "Product",
    "Progress",
    "Projection",
    "Result",
    "SecondOrderCone",
    "Simplex",
    "Status",
    "Stochastic",
    "TrafficResult",
    "VehicleClass",
    "analysis",
    "gradient",
    "iterate",
    "plot",
    "price_of_anarchy",
    "read_game",
    "read_network",
    "read_tntp",
    "solve",
    "solve_game",
    "solve_lcp",
    "solve_minmax",
    "solve_nash",
    "solve_traffic",
    "write_flows",
]
