"""Linear solvers, Ruiz scaling, probe vectors and the cost model. SciPy is imported lazily."""

from .dense_solvers import DenseLU
from .factorization import (
    factorize_matrix,
    select_linear_solver,
    select_shifted_solver,
    solve_linear_system,
)
from .gmres import LinearMap, estimate_inverse_norm, solve_gmres
from .interface import LinearSolver
from .least_squares import solve_least_squares
from .matrices import (
    add_diagonal,
    extract_block,
    has_finite_entries,
    is_indefinite,
    is_matrix_free,
    is_sparse,
    scale_symmetrically,
    select_storage,
)
from .probes import build_nonzero_probe, build_probe_vector
from .regularization import RegularizedFactorizer, solve_with_refinement
from .ruiz import compute_ruiz_scaling, equilibrate_matrix, run_ruiz_iteration
from .sparse_solvers import SparseLU
from .symmetry import BlockStructure, find_block_structure

__all__ = [
    "BlockStructure",
    "DenseLU",
    "LinearMap",
    "LinearSolver",
    "RegularizedFactorizer",
    "SparseLU",
    "add_diagonal",
    "build_nonzero_probe",
    "build_probe_vector",
    "compute_ruiz_scaling",
    "equilibrate_matrix",
    "estimate_inverse_norm",
    "extract_block",
    "factorize_matrix",
    "find_block_structure",
    "has_finite_entries",
    "is_indefinite",
    "is_matrix_free",
    "is_sparse",
    "run_ruiz_iteration",
    "scale_symmetrically",
    "select_linear_solver",
    "select_shifted_solver",
    "select_storage",
    "solve_gmres",
    "solve_least_squares",
    "solve_linear_system",
    "solve_with_refinement",
]
