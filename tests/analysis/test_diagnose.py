"""`diagnose` reports each common modelling error, and none for a well-posed problem."""

import numpy as np
import pytest
from helpers import RecordingOperator, build_monotone_affine, evaluate_rotation

import halfstep as hs
from halfstep.analysis import diagnose

M, q = build_monotone_affine(0)


def get_finding_names(*problem, **options):
    return [finding.name for finding in diagnose(*problem, **options).findings]


@pytest.mark.parametrize("curvature", [0, 1])
@pytest.mark.parametrize(("m", "n"), [(1, 1), (3, 5), (120, 80)])
def test_sign_error_is_located_in_flat_vector(curvature, m, n):
    C = np.random.default_rng(0).normal(size=(m, n))

    def evaluate_gradient(z):
        return np.r_[curvature * z[:m] ** 3 + C @ z[m:], z[:m] @ C - curvature * z[m:]]

    report = diagnose(evaluate_gradient, np.ones(m + n))
    assert report.findings[0].name == "flipped_sign"
    assert f"V(x)[{m}:] negated" in report.findings[0].cause
    assert "Negate the maximizer's gradient" in str(report)


def test_negated_operator_is_not_ascribed_to_a_maximizer():
    (finding,) = diagnose(hs.Affine(-M, q), q).findings
    assert "all of V(x) negated" in finding.cause
    assert finding.remedy.startswith("Negate V.")
    assert "maximizer" not in finding.remedy


def test_sign_error_in_block_is_reported_by_key(library):
    A = library.array([[2, -1], [-1, 1]], "float32")

    def evaluate_gradient(z):
        return {"critic": z["model"] @ A - z["critic"], "model": A @ z["critic"]}

    x0 = library.array([0.5, 0.5], "float32")
    domain = hs.Product(critic=hs.Simplex(), model=hs.Simplex())
    report = diagnose(evaluate_gradient, {"critic": x0, "model": x0}, domain)
    assert "V(x)['critic'] negated" in report.findings[0].cause


@pytest.mark.parametrize(
    ("problem", "options", "expected"),
    [
        ((hs.Affine(-M, q), q), {}, ["flipped_sign"]),
        ((lambda x: x**3 - x, [2, 3]), {}, ["gradient_field", "solvable"]),
        ((lambda x: x**3 - x + evaluate_rotation(x), [2, 3]), {}, ["not_monotone", "solvable"]),
        ((np.log, 0.0, hs.NonNegative()), {}, ["not_finite"]),
        ((lambda x: x + next(NOISE_SAMPLES), 1.0), {}, ["random"]),
        (
            (evaluate_rotation, [1, 0]),
            {"method": "fb", "step_size": 0.1},
            ["forward_backward", "solvable"],
        ),
        ((evaluate_rotation, [1, 0]), {"step_size": 0.6}, ["step_too_long", "solvable"]),
        ((evaluate_rotation, [1, 0]), {"method": "eg", "step_size": 0.6}, ["solvable"]),
        ((evaluate_rotation, [1, 0]), {"step_size": 1e-9}, ["step_too_short", "solvable"]),
        ((evaluate_rotation, [0, 0]), {}, ["solved"]),
        ((lambda x: x - 2, 2.0, hs.Box(0, 1)), {}, ["outside", "solvable"]),
        ((lambda x: x - 3, 2.0), {"penalty": hs.L1(1)}, ["solved"]),
        ((lambda x: np.sign(x) + x - 0.5, [0.3, -0.2]), {}, ["discontinuous", "unsolved"]),
        ((lambda x: [x[0], -1], [1, 1], hs.NonNegative()), {}, ["no_solution"]),
        ((hs.Affine(np.diag([1, 1e-6]), [1, 1]), [0, 0]), {}, ["ill_conditioned", "solvable"]),
        (
            (hs.Stochastic(lambda x, rng: M @ x + rng.normal(size=6)), q),
            {"step_size": hs.Decay(1, 10)},
            ["decay_too_fast", "noise"],
        ),
    ],
)
def test_findings(problem, options, expected):
    assert get_finding_names(*problem, **options) == expected


@pytest.mark.parametrize(("sign", "expected"), [(1, "gradient_field"), (-1, "not_monotone")])
def test_sign_error_is_reported_in_nonmonotone_game(sign, expected):
    def evaluate_dirac_gan(z):
        return np.array([z[1], sign * z[0]]) / (1 + np.exp(z[0] * z[1]))

    report = diagnose(evaluate_dirac_gan, [1, 1])
    assert report.findings[0].name == expected
    assert ("flipped sign" in str(report)) is (sign == 1)


@pytest.mark.parametrize(("sign", "expected"), [(1, ["flipped_sign", "noise"]), (-1, ["noise"])])
def test_nonmonotone_samples_do_not_refute_monotone_mean(sign, expected):
    def draw_sample(z, rng):
        return [z[1], sign * z[0]] + 0.3 * rng.normal(size=(2, 2)) @ z

    assert get_finding_names(hs.Stochastic(draw_sample), [1, 1]) == expected


NOISE_SAMPLES = iter(np.random.default_rng(0).normal(size=100))


@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
def test_operator_is_evaluated_only_inside_domain(scale):
    operator = RecordingOperator(lambda x: scale * (M @ x + q + np.sqrt(x)))
    assert get_finding_names(operator, np.zeros(6), hs.NonNegative()) == ["solvable"]
    assert np.min(operator.points) >= 0
