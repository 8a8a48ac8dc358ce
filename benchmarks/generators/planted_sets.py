"""Each kind of set, with a point and a normal vector there that are exact in float32.

The projections are independent of halfstep's.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.linalg import norm
from scipy.linalg import block_diag, null_space

import halfstep as hs
from generators.families import project_onto_cones, project_onto_simplex
from generators.matrices import round_to_grid


class PlantedSet(NamedTuple):
    point: np.ndarray
    normal: np.ndarray  # in the normal cone at `point`, or a subgradient of the penalty
    minimal_face: np.ndarray  # columns that span the smallest face that contains `point`
    exposed_face: np.ndarray  # columns that span the face that `normal` exposes
    prox: Callable  # (z, step_size), in unscaled variables
    build_domain: Callable  # (scaling factors, operator scale) -> halfstep's set or penalty


def _sample_entries(rng, size):
    """Return multiples of 1/4. They hit the bounds often, which makes solutions degenerate."""
    return round_to_grid(rng.uniform(-2, 2, size), 2)


def _sample_multiplier(rng):
    return rng.choice([0, 0.25, 1, 2])


def _select_axes(mask):
    return np.eye(len(mask))[:, mask]


def sample_integer_norm_vector(rng, n):
    """Return a nonzero vector of multiples of 1/4 and its norm, which is such a multiple too."""
    while True:
        vector = _sample_entries(rng, n)
        if (length := float(norm(vector))) and (4 * length).is_integer():
            return vector, length


def _plant_box(rng, lower, upper, build_domain):
    source = _sample_entries(rng, len(lower))
    point = source.clip(lower, upper)
    return PlantedSet(
        point,
        source - point,
        _select_axes((lower < point) & (point < upper)),
        _select_axes((source == point) & (lower < upper)),
        lambda z, _: z.clip(lower, upper),
        build_domain,
    )


def plant_whole_space(rng, n):
    return _plant_box(rng, np.full(n, -np.inf), np.full(n, np.inf), lambda *_: hs.Box())


def plant_orthant(rng, n):
    return _plant_box(rng, np.zeros(n), np.full(n, np.inf), lambda *_: hs.NonNegative())


def plant_box(rng, n):
    lower, upper = rng.choice([-np.inf, -1, 0], n), rng.choice([0, 1, 1, np.inf], n)
    return _plant_box(rng, lower, upper, lambda scales, _: hs.Box(lower * scales, upper * scales))


def plant_l1_penalty(rng, n):
    source = _sample_entries(rng, n)
    normal = source.clip(-0.5, 0.5)
    return PlantedSet(
        source - normal,
        normal,
        _select_axes(source != normal),
        _select_axes(abs(normal) == 0.5),
        lambda z, step_size: z - z.clip(-step_size / 2, step_size / 2),
        lambda scales, operator_scale: hs.L1(operator_scale / 2 / scales),
    )


def _span_simplex_face(mask, signs=1):
    axes = _select_axes(mask) * np.reshape(signs, (-1, 1))
    return axes[:, 1:] - axes[:, :1]


def _plant_simplex_rows(rng, row_count, n, build_domain):
    points = rng.multinomial(8, rng.dirichlet(np.ones(n), row_count)) / 4
    slacks = (points == 0) * abs(_sample_entries(rng, points.shape))
    return PlantedSet(
        points,
        _sample_entries(rng, (row_count, 1)) - slacks,
        block_diag(*map(_span_simplex_face, points > 0)),
        block_diag(*map(_span_simplex_face, slacks == 0)),
        lambda z, _: np.array([project_onto_simplex(row, 2) for row in z]),
        build_domain,
    )


def plant_simplex(rng, n):
    return _plant_simplex_rows(rng, 1, n, lambda scales, _: hs.Simplex(2 * scales[0]))


def plant_simplex_rows(rng, n):
    side_length = round(n**0.5)
    return _plant_simplex_rows(
        rng, side_length, side_length, lambda scales, _: hs.Simplex(2 * scales[0], axis=1)
    )


def plant_ball(rng, n):
    (direction, length), center = sample_integer_norm_vector(rng, n), _sample_entries(rng, n)
    multiplier = _sample_multiplier(rng)
    radius = length if multiplier else rng.choice([1, 2]) * length
    return PlantedSet(
        center + direction,
        multiplier * direction,
        _select_axes(np.full(n, radius > length)),
        _select_axes(np.full(n, multiplier == 0)),
        lambda z, _: center + (z - center) / max(1, norm(z - center) / radius),
        lambda scales, _: hs.Ball(radius * scales[0], center * scales),
    )


def plant_l1_ball(rng, n):
    source = np.r_[2, _sample_entries(rng, n - 1)]
    normal = source.clip(-1, 1)
    point = source - normal
    radius = abs(point).sum()

    def project(z, _):
        return z if abs(z).sum() <= radius else np.sign(z) * project_onto_simplex(abs(z), radius)

    return PlantedSet(
        point,
        normal,
        _span_simplex_face(point != 0, normal),
        _span_simplex_face(abs(normal) == 1, normal),
        project,
        lambda scales, _: hs.L1Ball(radius * scales[0]),
    )


def plant_half_space(rng, n):
    point, a = _sample_entries(rng, n), np.r_[1, _sample_entries(rng, n - 1)]
    multiplier = _sample_multiplier(rng)
    slack = 0 if multiplier else rng.choice([0, 1])
    b, boundary = a @ point + slack, null_space(a[None])
    return PlantedSet(
        point,
        multiplier * a,
        np.eye(n) if slack else boundary,
        boundary if multiplier else np.eye(n),
        lambda z, _: z - a * max(0, a @ z - b) / (a @ a),
        lambda scales, _: hs.HalfSpace(a, b * scales[0]),
    )


def plant_affine_subspace(rng, n):
    point, row_count = _sample_entries(rng, n), -(-n // 3)
    A = np.c_[np.eye(row_count), _sample_entries(rng, (row_count, n - row_count))]
    basis = null_space(A)
    return PlantedSet(
        point,
        _sample_entries(rng, row_count) @ A,
        basis,
        basis,
        lambda z, _: point + basis @ ((z - point) @ basis),
        lambda scales, _: hs.AffineSubspace(A, A @ point * scales[0]),
    )


def plant_second_order_cone(rng, n):
    direction, length = sample_integer_norm_vector(rng, n - 1)
    ray, axis = np.r_[length, direction], np.eye(n)[0]
    polar_ray, apex, interior = np.r_[-length, direction], np.eye(n, 0), np.eye(n)
    configurations = [
        (ray, polar_ray, ray[:, None], ray[:, None]),
        (ray, 0 * ray, ray[:, None], interior),
        (ray + axis, 0 * ray, interior, interior),
        (0 * ray, polar_ray - axis, apex, apex),
    ]
    return PlantedSet(
        *configurations[rng.choice(4, p=[0.55, 0.1, 0.2, 0.15])],
        lambda z, _: project_onto_cones(z[None])[0],
        lambda *_: hs.SecondOrderCone(),
    )


def plant_semidefinite_cone(rng, n):
    side_length = round(n**0.5)
    # A multiple of a Householder reflection: its columns are orthogonal, with integer entries.
    signs = rng.choice([-1, 1], side_length)
    vectors = side_length * np.eye(side_length) - 2 * np.outer(signs, signs)
    eigenvalues = _sample_entries(rng, side_length) / 2 ** np.ceil(np.log2(n))

    def span_face(mask):
        columns = vectors[:, mask].T / side_length
        products = [np.outer(u, v) for i, u in enumerate(columns) for v in columns[: i + 1]]
        return np.reshape([product + product.T for product in products], (-1, n)).T

    def project(z, _):
        values, basis = np.linalg.eigh((z + z.T) / 2)
        return basis * values.clip(0) @ basis.T

    return PlantedSet(
        vectors * np.maximum(eigenvalues, 0) @ vectors.T,
        vectors * np.minimum(eigenvalues, 0) @ vectors.T,
        span_face(eigenvalues > 0),
        span_face(eigenvalues >= 0),
        project,
        lambda *_: hs.PositiveSemidefinite(),
    )


# Each function takes a generator and a number of entries, which must be a perfect square.
SEPARABLE_SETS = [plant_whole_space, plant_orthant, plant_box, plant_l1_penalty]
ALL_SETS = [
    *SEPARABLE_SETS,
    plant_simplex,
    plant_simplex_rows,
    plant_ball,
    plant_l1_ball,
    plant_half_space,
    plant_affine_subspace,
    plant_second_order_cone,
    plant_semidefinite_cone,
]
