"""The regularity test: z'Jz > 0 for every direction z of the tangent cone?

This is strict copositivity, which is hard in general, so "undecided" is a possible result.
"""

import math
from itertools import combinations
from typing import Any

import numpy as np
from numpy.linalg import eigh, eigvalsh, norm

from .. import checks
from ..backend import Array, Tree, as_real_array
from ..linalg import is_sparse
from .probe import MAX_DENSE_SIZE, Probe, ignore_float_errors, require_finite, to_dense
from .solution_checks import Verdict, decide_stampacchia
from .spectrum import MIN_BANDED_SIZE, compute_min_curvature
from .tangent_cone import TangentCone

MAX_FACET_COUNT = 12  # the faces of this many facets are enumerated, which is exponential
RANDOM_START_COUNT = 8  # for the witness search, in addition to the eigenvectors
MAX_POWER_ITERATIONS = 200  # for each start of the witness search


@ignore_float_errors
def check_regular(
    operator: Any,
    x: Tree,
    *,
    domain: Any = None,
    jacobian: Any = None,
    jac_sparsity: Any = None,
    tol: float | None = None,
    args: Any = (),
    rng: Any = 0,
) -> Verdict:
    """Decide whether x is a solution at which z'Jz > 0 for every z in the tangent cone.

    The local convergence theorems assume this of the Jacobian J.

    Args:
        operator: V, as for `solve`.
        x: The point to check. The result is undecided if `check_stampacchia` rejects it.
        domain: The set X. None is the whole space.
        jacobian: J at x flattened, as a matrix or a function of (x, *args). Without it, an
            operator that is not `Affine` is differenced inside the domain, and a value within the
            error of those differences is undecided.
        jac_sparsity: The pattern of J, as for `solve`. With it, a function of over 3000 unknowns
            is differenced too.
        tol: The relative tolerance, as for `check_stampacchia`.
        args: Extra arguments for the operator.
        rng: A seed or NumPy generator for the search.

    Returns:
        The verdict. Its witness is a unit tangent direction z with z'Jz <= 0.

    Examples:
        >>> import halfstep as hs
        >>> print(hs.analysis.check_regular(lambda x: x**3 - x, [1]))
        yes: z'Jz >= 2 for unit z along the domain
    """
    probe = Probe(operator, x, args=args, domain=domain, rng=rng, jac_sparsity=jac_sparsity)
    if callable(jacobian):
        jacobian = jacobian(probe.export_point(probe.x), *checks.to_argument_tuple(args))
    if jacobian is not None:
        jacobian = _convert_jacobian(jacobian, probe.n)
    if not (solution_check := decide_stampacchia(probe, tol)):
        return Verdict(None, f"x is not a solution ({solution_check.reason})")
    return decide_regularity(probe, jacobian)


def _convert_jacobian(jacobian: Any, size: int) -> Any:
    """Validate it, and return a float64 matrix that is sparse if it was."""
    if is_sparse(jacobian):
        from scipy import sparse

        jacobian = sparse.csr_array(jacobian)
        jacobian.data = require_finite("jacobian", as_real_array("jacobian", jacobian.data))
    else:
        jacobian = require_finite("jacobian", as_real_array("jacobian", jacobian))
    if math.prod(jacobian.shape) != size**2:
        raise ValueError(f"jacobian has shape {jacobian.shape}, but x has {size} entries")
    return jacobian if jacobian.shape == (size, size) else to_dense(jacobian).reshape(size, size)


def decide_regularity(probe: Probe, jacobian: Any = None) -> Verdict:
    jacobian = probe.matrix if jacobian is None else jacobian
    if probe.n > MAX_DENSE_SIZE:
        estimate = probe.estimate_sparse_jacobian() if jacobian is None else (jacobian, 0.0)
        return _check_least_eigenvector(probe, *estimate)
    is_large_and_sparse = is_sparse(jacobian) and probe.n > MIN_BANDED_SIZE
    if is_large_and_sparse and (verdict := _check_least_eigenvector(probe, jacobian, 0.0)):
        return verdict
    cone = TangentCone(probe)
    if not cone.basis.size:
        return Verdict(True, "the domain is one point")
    images, error = (
        _estimate_jacobian(probe, cone) if jacobian is None else (jacobian @ cone.basis, 0.0)
    )
    if not np.isfinite(error):
        return Verdict(None, "V is not finite next to x")
    form = (cone.basis.T @ images + images.T @ cone.basis) / 2
    eigenvalues, eigenvectors = eigh(form)
    rounding_error = 16 * probe.eps * float(norm(images))
    if eigenvalues[0] > error + rounding_error:
        return Verdict(True, f"z'Jz >= {eigenvalues[0] - error:.3g} for unit z along the domain")

    spectral_radius = float(abs(eigenvalues).max())
    margin = error + rounding_error + cone.direction_error * spectral_radius
    candidate = _find_candidate_witness(cone, form - margin * np.eye(len(form)))
    if candidate is None:
        return Verdict(True, "z'Jz > 0 on the tangent cone, though not on all of its span")
    starts = [
        candidate,
        *eigenvectors.T[:3],
        *-eigenvectors.T[:3],
        *probe.rng.normal(size=(RANDOM_START_COUNT, len(form))),
    ]
    starts.append(np.eye(len(form))[np.argmin(np.diag(form))])
    value, z = min(
        (_minimize_form(cone, form, spectral_radius, start) for start in starts),
        key=lambda result: result[0],
    )
    if value <= (rounding_error if jacobian is not None else -error - rounding_error):
        value = 0.0 if value > -rounding_error else value
        return Verdict(
            False, f"z'Jz = {value:.3g} along the witness", probe.export_point(cone.basis @ z)
        )
    if value <= 2 * margin:
        hint = "; pass an Affine operator or the jacobian" * (jacobian is None)
        return Verdict(None, f"the least z'Jz is zero to within its error of {margin:.1e}{hint}")
    return Verdict(None, "the cone has too many faces to examine, and a search found no witness")


def _check_least_eigenvector(probe: Probe, jacobian: Any, error: float) -> Verdict:
    """Test only the least eigenvector, for a problem too large for face enumeration."""
    basis = probe.identity if probe.hull_basis is None else probe.hull_basis
    if jacobian is not None and (eigenpair := compute_min_curvature(jacobian, basis)):
        (value, z), step = eigenpair, probe.eps**0.4 * probe.x_scale
        probe_vector = probe.rng.standard_normal(probe.n)
        error += probe.eps**0.4 * norm(jacobian @ probe_vector) / norm(probe_vector)
        if value > error:
            return Verdict(True, f"z'Jz >= {value:.3g} for unit z along the domain")
        for endpoint in probe.project_neighbors(probe.projected_x, step, [z]):
            z = (endpoint - probe.projected_x) / norm(endpoint - probe.projected_x)
            if (value := z @ (jacobian @ z)) < -error:
                return Verdict(
                    False, f"z'Jz = {value:.3g} along the witness", probe.export_point(z)
                )
    return Verdict(None, f"x has more than {MAX_DENSE_SIZE} entries, too many for the full test")


def _estimate_jacobian(probe: Probe, cone: TangentCone) -> tuple[Array, float]:
    """Return J times the cone's basis, and its error estimated from two difference steps."""
    x, step, fits = probe.projected_x, probe.relative_error ** (1 / 3) * probe.sampling_radius, []
    for length in step, step / 4:
        points = probe.project_neighbors(x, length)
        changes = (
            np.array([probe.evaluate_operator(point) for point in points]) - probe.operator_value
        )
        if not np.isfinite(changes).all():
            return changes, math.inf
        displacements = (points - x) @ cone.basis
        fits.append(np.linalg.lstsq(displacements, changes)[0].T)
    # Nondifferentiability causes a relative misfit that a shorter step does not reduce.
    misfit = norm(changes - displacements @ fits[1].T, axis=1).max() / length
    rounding_error = (
        probe.relative_error
        * (norm(probe.operator_value) + norm(fits[1]) * probe.sampling_radius)
        / length
    )
    return fits[1], float(2 * norm(fits[0] - fits[1]) + 2 * misfit + 4 * rounding_error)


def _find_candidate_witness(cone: TangentCone, form: Array) -> Array:
    """Return None if the form is positive on the cone, or else a direction where it may not be.

    A cutting-plane method: an outer approximation of the cone gains a facet whenever its minimizing
    direction is not tangent. Irrelevant constraints are never generated.
    """
    if cone.signs is not None and _is_definite_plus_nonnegative(form, cone.signs):
        return None
    normals = np.zeros((0, len(form)))
    while (z := _find_nonpositive_direction(form, normals)) is not None:
        if (
            len(normals) == MAX_FACET_COUNT
            or norm(z - cone.project(z)) <= cone.direction_error + 1e-9
        ):
            break
        normals = np.vstack([normals, cone.find_separating_normal(z)])
    return z


def _find_nonpositive_direction(form: Array, normals: Array) -> Array:
    """Return a unit z with normals @ z <= 0 and z'Fz <= 0, or None if there is none."""
    rank, axes = _compute_row_space(normals)
    range_basis, null_basis = axes[:rank].T, axes[rank:].T
    eigenvalues, eigenvectors = eigh(null_basis.T @ form @ null_basis)
    if len(eigenvalues) and eigenvalues[0] <= 0:
        return null_basis @ eigenvectors[:, 0]
    # The free part of z is eliminated (a Schur complement), leaving at most one unknown per normal.
    null_basis = null_basis @ eigenvectors
    embedding = range_basis - null_basis @ (
        null_basis.T @ form @ range_basis / eigenvalues[:, None]
    )
    form = embedding.T @ form @ embedding
    normals = normals @ embedding
    min_value = 0.0
    minimizer = None
    # A minimizer lies inside some face, so it is the least eigenvector on that face's span.
    for active_count in range(rank):
        for active in combinations(normals, active_count):
            active_rank, axes = _compute_row_space(np.reshape(active, (active_count, rank)))
            eigenvalues, eigenvectors = eigh(axes[active_rank:] @ form @ axes[active_rank:].T)
            for z in (
                eigenvectors[:, 0] @ axes[active_rank:],
                -eigenvectors[:, 0] @ axes[active_rank:],
            ):
                if eigenvalues[0] <= min_value and (normals @ z <= 1e-7).all():
                    min_value, minimizer = eigenvalues[0], embedding @ z / norm(embedding @ z)
    return minimizer


def _compute_row_space(rows: Array) -> tuple[int, Array]:
    """Return the rank, and an orthogonal matrix whose first rows span the given ones."""
    _, singular_values, axes = np.linalg.svd(rows)
    return int((singular_values > 1e-8).sum()), axes


def _is_definite_plus_nonnegative(form: Array, signs: Array) -> bool:
    """Whether, on an orthant, the form is a positive definite one plus nonnegative products."""
    is_free, is_active = signs == 0, signs != 0
    free_block, coupling = form[is_free][:, is_free], form[is_free][:, is_active] * signs[is_active]
    if (eigvalsh(free_block) <= 0).any():
        return False
    schur_complement = form[is_active][:, is_active] * np.outer(signs[is_active], signs[is_active])
    schur_complement -= coupling.T @ np.linalg.solve(free_block, coupling)
    is_diagonal = np.eye(len(schur_complement), dtype=bool)
    definite_part = np.where(is_diagonal, schur_complement, np.minimum(schur_complement, 0))
    return bool((eigvalsh(definite_part) > 0).all())


def _minimize_form(
    cone: TangentCone, form: Array, spectral_radius: float, z: Array
) -> tuple[float, Array]:
    """Minimize z'Fz over the cone's unit directions by projected power iteration."""
    z, best = z / norm(z), (math.inf, z)
    for _ in range(MAX_POWER_ITERATIONS):
        z = cone.project(z)
        if norm(z) < 1e-3:
            break
        z = z / norm(z)
        gradient = form @ z
        if not z @ gradient < best[0] - 1e-9 * spectral_radius:
            break
        best = float(z @ gradient), z
        z = z - (gradient - best[0] * z) / (2 * spectral_radius or 1.0)
    return best
