"""The training examples, in short runs."""

import fair_classifier
import pytest
import ring_gan
import torch
import worst_group
from matplotlib.image import imread
from training_quality import FairnessTask


@pytest.fixture
def figure_path(tmp_path):
    yield tmp_path / "figure.png"
    assert imread(tmp_path / "figure.png").std() > 0


def test_gan_reduces_wasserstein_distance(figure_path):
    distances = ring_gan.main(400, figure_path)["averaged"]
    assert distances[-1] < 0.5 * distances[0]


def test_gan_metrics_distinguish_full_ring_from_half_ring():
    torch.manual_seed(0)
    full_ring = ring_gan.sample_ring(4000)
    half_ring = full_ring[full_ring @ torch.tensor([1, 0.4]) > 0]
    assert (ring_gan.count_covered_modes(full_ring), ring_gan.count_covered_modes(half_ring)) == (
        8,
        4,
    )
    assert (
        ring_gan.compute_sliced_wasserstein(full_ring)
        < 0.06
        < 0.6
        < ring_gan.compute_sliced_wasserstein(half_ring)
    )


def test_fair_classifier_matches_scipy_solution(figure_path):
    loss, gap, _, multiplier = fair_classifier.main(1200, figure_path)
    assert gap == pytest.approx(fair_classifier.GAP_LIMIT, abs=1e-4)
    assert loss == pytest.approx(FairnessTask().optimal_loss, abs=1e-3)
    assert multiplier > 0


def test_worst_group_training_equalizes_losses(figure_path):
    baseline, robust = worst_group.main(600, figure_path).values()
    assert robust["Weight"].sum() == pytest.approx(1)
    assert robust["Weight"] @ robust["Training loss"] > 0.95 * robust["Training loss"].max()
    assert robust["Test error"].max() < 0.5 * baseline["Test error"].max()
