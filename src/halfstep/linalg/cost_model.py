"""Run times in seconds, estimated from sizes for a typical laptop.

No clock is read, so decisions based on these estimates are the same on every run. Only their
ratios matter.
"""

from typing import Any

from .matrices import is_sparse

# A first-order step.
STEP_OVERHEAD_SECONDS = 2e-5  # the interpreter's time, whatever the size
STEP_SECONDS_PER_UNKNOWN = 3e-8  # a few dozen passes over vectors
MATVEC_SECONDS_PER_ENTRY = 1.5e-10  # a dense product is bound by memory bandwidth
SPARSE_MATVEC_SLOWDOWN = 7  # per stored entry, because of indirect addressing
FUNCTION_SPEEDUP = 3  # over a dense product: a prior for an operator whose cost is unknown

# A dense factorization.
DENSE_OVERHEAD_SECONDS = 5e-5  # the interpreter's and LAPACK's time, whatever the size
DENSE_SECONDS_PER_ENTRY = 1e-8  # to copy, scale and shift the matrix
DENSE_OPERATIONS_PER_SECOND = 1e11  # of blocked LU, counting size**3 operations

# A sparse factorization.
SPARSE_OVERHEAD_SECONDS = 3e-4  # to construct and convert SciPy's sparse arrays
SPARSE_SECONDS_PER_ROW = 4e-7  # for the ordering and the symbolic analysis
SPARSE_SECONDS_PER_ENTRY = 2e-7  # the same, where it is proportional to the stored entries
SPARSE_OPERATIONS_PER_SECOND = 3e9  # of SuperLU and QDLDL

# A data-centre GPU.
DEVICE_STEP_OVERHEAD_SECONDS = 5e-4  # to launch the kernels of a step
DEVICE_STEP_SECONDS_PER_UNKNOWN = 5e-10
DEVICE_MATVEC_SECONDS_PER_ENTRY = 2e-12
DEVICE_LU_SECONDS_PER_ROW = 5e-6  # the pivots are sequential
DEVICE_OPERATIONS_PER_SECOND = 1e13

PROX_DERIVATIVE_SECONDS_PER_ENTRY = 3e-7  # to assemble its dense blocks into a sparse array


def estimate_step_seconds(size: int, matrix: Any = None) -> float:
    """Estimate one first-order step on an operator with this Jacobian, or with an unknown one."""
    if is_sparse(matrix):
        entry_count = matrix.nnz * SPARSE_MATVEC_SLOWDOWN
    else:
        entry_count = size**2 / (FUNCTION_SPEEDUP if matrix is None else 1)
    vector_seconds = STEP_OVERHEAD_SECONDS + STEP_SECONDS_PER_UNKNOWN * size
    return float(vector_seconds + MATVEC_SECONDS_PER_ENTRY * entry_count)


def estimate_device_step_seconds(size: int, entry_count: int | None) -> float:
    """Estimate one first-order step on an accelerator, whose operator reads this many entries."""
    vector_seconds = DEVICE_STEP_OVERHEAD_SECONDS + DEVICE_STEP_SECONDS_PER_UNKNOWN * size
    return vector_seconds + DEVICE_MATVEC_SECONDS_PER_ENTRY * (entry_count or 0)


def estimate_device_lu_seconds(size: int) -> float:
    setup_seconds = 2 * DEVICE_STEP_OVERHEAD_SECONDS + DEVICE_LU_SECONDS_PER_ROW * size
    return setup_seconds + size**3 / DEVICE_OPERATIONS_PER_SECOND


def estimate_prox_derivative_seconds(block_sizes: list[int], step_seconds: float) -> float:
    """Estimate the finite-difference Jacobian of a prox, which is dense within each block."""
    assembly_seconds = PROX_DERIVATIVE_SECONDS_PER_ENTRY * sum(size**2 for size in block_sizes)
    return SPARSE_OVERHEAD_SECONDS + max(block_sizes) * step_seconds + assembly_seconds


def estimate_game_step_seconds(shape: tuple[int, ...], entry_seconds: float) -> float:
    """Estimate a PDHG step: its overhead, two simplex projections and two products."""
    return 1e-4 + 2e-8 * sum(shape) + entry_seconds * shape[0] * shape[1]


def estimate_interior_point_seconds(row_count: int, column_count: int) -> float:
    """Estimate 12 steps on a dense matrix game, each of which forms the normal equations."""
    entry_seconds = DENSE_SECONDS_PER_ENTRY + 1.5e-11 * min(row_count, column_count)
    return 12 * (2e-4 + row_count * column_count * entry_seconds)


def estimate_cfr_step_seconds(sequence_count: int, entry_count: int) -> float:
    """Estimate a CFR step with compiled tree traversals: its overhead, products and vectors."""
    return 5e-5 + 2e-9 * entry_count + 1e-8 * sequence_count


def estimate_traversal_seconds(sequence_count: int, level_count: int) -> float:
    """Estimate the time that NumPy's tree traversals add to a CFR step."""
    return 1e-5 * level_count + 2.5e-8 * sequence_count


def estimate_sequence_form_lp_seconds(sequence_count: int, entry_count: int) -> float:
    """Estimate HiGHS, whose time grows quadratically beyond 10,000 sequences."""
    return 1e-5 * (entry_count + sequence_count) * max(1, sequence_count / 10_000)


def estimate_dense_lu_seconds(size: int) -> float:
    setup_seconds = DENSE_OVERHEAD_SECONDS + DENSE_SECONDS_PER_ENTRY * size**2
    return setup_seconds + size**3 / DENSE_OPERATIONS_PER_SECOND


def estimate_route_step_seconds(size: int, entry_count: int) -> float:
    """Estimate one first-order step on route flows, with a sparse route-link incidence matrix."""
    return 1e-4 + 6e-8 * size + 1.5e-9 * entry_count


def estimate_low_rank_solve_seconds(rank: int, entry_count: int) -> float:
    """Estimate the assembly from sparse factors, and the LU, of Woodbury's capacitance matrix."""
    return 1e-3 + SPARSE_SECONDS_PER_ENTRY * entry_count + estimate_dense_lu_seconds(rank)


def estimate_dense_schur_solve_seconds(size: int) -> float:
    """Estimate the LU of a dense Schur complement, and its assembly at twice that cost."""
    return 2e-4 + 3 * estimate_dense_lu_seconds(size)


def estimate_sparse_lu_seconds(size: int, operation_count: float) -> float:
    """`operation_count` is the sum of the squared lengths of the factor's columns."""
    setup_seconds = SPARSE_OVERHEAD_SECONDS + SPARSE_SECONDS_PER_ROW * size
    return setup_seconds + operation_count / SPARSE_OPERATIONS_PER_SECOND


def estimate_elimination_seconds(entry_count: int) -> float:
    """Estimate one round of the analysis that predicts the fill-in."""
    return 3 * SPARSE_OVERHEAD_SECONDS + SPARSE_SECONDS_PER_ENTRY / 4 * entry_count
