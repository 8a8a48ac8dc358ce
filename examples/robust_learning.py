"""Distributionally robust logistic regression: an adversary reweights the samples.

A twentieth of the data come from a group that follows another rule. Minimizing the mean loss
misclassifies that group. The adversary, penalized by the divergence from uniform weights, makes
the classifier fit it too.
"""

import numpy as np
from matplotlib.figure import Figure
from scipy.special import expit

import halfstep as hs

RIDGE, DIVERGENCE_WEIGHT = 0.05, 0.02


def generate_samples(sample_count=400):
    """Return features with a column of ones, labels of +1 and -1, and the minority mask."""
    rng = np.random.default_rng(0)
    labels, is_minority = (
        rng.choice([-1.0, 1.0], sample_count),
        np.arange(sample_count) < sample_count // 20,
    )
    centers = labels[:, None] * np.where(is_minority[:, None], [-2.0, 1.0], [2.0, 1.0])
    points = centers + rng.normal(size=(sample_count, 2)) * [0.5, 0.45]
    return np.c_[points, np.ones(sample_count)], labels, is_minority


def fit_robust_classifier(features, labels):
    """Return the saddle point of the weighted loss, over coefficients w and weights p."""
    sample_count, signed_features = len(labels), labels[:, None] * features

    def compute_loss(w, p):
        divergence = DIVERGENCE_WEIGHT * ((sample_count * p - 1) ** 2).mean() / 2
        return p @ np.logaddexp(0, -signed_features @ w) + RIDGE * w @ w / 2 - divergence

    def compute_gradients(w, p):  # with JAX or PyTorch arrays, the loss is sufficient
        gradient_w = RIDGE * w - (p * expit(-signed_features @ w)) @ signed_features
        return gradient_w, np.logaddexp(0, -signed_features @ w) - DIVERGENCE_WEIGHT * (
            sample_count * p - 1
        )

    start = np.zeros(features.shape[1]), np.full(sample_count, 1 / sample_count)
    return hs.solve_minmax(
        compute_loss, *start, domain_y=hs.Simplex(), gradients=compute_gradients, convex=True
    )


def main(output_path="robust_learning.png"):
    features, labels, is_minority = generate_samples()
    signed_features, robust = labels[:, None] * features, fit_robust_classifier(features, labels)
    mean_loss = hs.gradient(
        lambda w: np.logaddexp(0, -signed_features @ w).mean() + RIDGE * w @ w / 2
    )
    baseline = hs.solve(mean_loss, np.zeros(3))
    assert baseline.success
    assert robust.success

    figure, x_limits = Figure((10, 3.8), layout="constrained"), np.array([-4, 4])
    cases = {"Mean loss": (baseline.x, 1), "Robust": (robust.x, len(labels) * robust.y)}
    for axes, (name, (w, weights)) in zip(figure.subplots(1, 2), cases.items(), strict=True):
        is_correct = signed_features @ w > 0
        title = f"{name}: {is_correct[~is_minority].mean():.0%} of the majority correct, "
        print(title := title + f"{is_correct[is_minority].mean():.0%} of the minority")
        colors = np.where(labels > 0, "tab:blue", "tab:orange")
        axes.scatter(*features[:, :2].T, s=3 + 7 * weights, c=colors, alpha=0.6, linewidths=0)
        axes.plot(x_limits, -(w[0] * x_limits + w[2]) / w[1], "k")
        axes.set(xlim=x_limits, ylim=(-2.8, 2.8), xlabel="A dot's area grows with its weight")
        axes.set_title(title, size=10)
    figure.savefig(output_path, dpi=150)
    return baseline, robust


if __name__ == "__main__":
    main()
