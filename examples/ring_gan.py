"""Train a GAN on a ring of eight Gaussians, with one gradient and one step for each batch.

Run: python examples/ring_gan.py
"""

import torch
from matplotlib.figure import Figure
from torch import nn
from torch.nn.functional import softplus

from halfstep.torch import PastExtraAdam, backward

ANGLES = torch.arange(8) * torch.pi / 4
CENTERS = 2 * torch.stack([ANGLES.cos(), ANGLES.sin()], dim=1)
MODE_STD, LATENT_SIZE, HIDDEN_SIZE, BATCH_SIZE = 0.1, 8, 32, 128


def sample_ring(count):
    return CENTERS[torch.randint(8, (count,))] + MODE_STD * torch.randn(count, 2)


def build_network(input_size, output_size):
    hidden = (
        nn.Linear(input_size, HIDDEN_SIZE),
        nn.Tanh(),
        nn.Linear(HIDDEN_SIZE, HIDDEN_SIZE),
        nn.Tanh(),
    )
    return nn.Sequential(*hidden, nn.Linear(HIDDEN_SIZE, output_size))


class GAN(nn.Module):
    def __init__(self):
        super().__init__()
        self.generator, self.critic = build_network(LATENT_SIZE, 2), build_network(2, 1)

    def build_groups(self):
        return [{"params": self.generator.parameters()}, {"params": self.critic.parameters()}]

    def sample(self, count):
        return self.generator(torch.randn(count, LATENT_SIZE))

    def forward(self):
        """Return the generator's non-saturating loss and the critic's, on a new batch."""
        fake, real = self.critic(self.sample(BATCH_SIZE)), self.critic(sample_ring(BATCH_SIZE))
        return softplus(-fake).mean(), (softplus(fake) + softplus(-real)).mean()


def count_covered_modes(points):
    """Count the Gaussians with at least 1/32 of the points within three standard deviations."""
    fractions = (torch.cdist(points, CENTERS) < 3 * MODE_STD).float().mean(dim=0)
    return int((fractions >= 1 / 32).sum())


def compute_sliced_wasserstein(points):
    """Return the mean distance W1 between the points and the ring, along 64 directions."""
    angles = torch.arange(64) * torch.pi / 64
    directions = torch.stack([angles.cos(), angles.sin()])
    projected_points, projected_ring = (
        (x @ directions).sort(dim=0).values for x in (points, sample_ring(len(points)))
    )
    return float((projected_points - projected_ring).abs().mean())


def main(step_count=20_000, figure_path="ring-gan.png"):
    torch.manual_seed(0)
    gan = GAN()
    optimizer = PastExtraAdam(gan.build_groups(), lr=1e-3, average=0.99)
    history = {"live": [], "averaged": []}
    evaluation_steps = range(step_count // 20, step_count + 1, step_count // 20)
    for step in range(1, step_count + 1):
        optimizer.zero_grad()
        backward(optimizer, *gan())
        optimizer.step()
        if step in evaluation_steps:
            with torch.no_grad():
                points = {"live": gan.sample(5000)}
                with optimizer.averaged_weights():
                    points["averaged"] = gan.sample(5000)
            for name, sample in points.items():
                history[name].append(compute_sliced_wasserstein(sample))

    figure = Figure(figsize=(12, 4), layout="constrained")
    *scatter_axes, distance_axes = figure.subplots(1, 3)
    for axes, (name, sample), color in zip(scatter_axes, points.items(), ("C0", "C1"), strict=True):
        summary = f"{count_covered_modes(sample)} of 8 modes, distance {history[name][-1]:.3f}"
        print(f"{name} weights: {summary}")
        axes.scatter(*sample.T, s=2, alpha=0.3, color=color)
        axes.scatter(*CENTERS.T, marker="+", color="black")
        axes.set(title=f"{name.capitalize()}: {summary}", xlim=(-3, 3), ylim=(-3, 3), aspect=1)
        distance_axes.semilogy(evaluation_steps, history[name], label=f"{name} weights")
    distance_axes.set(title="Sliced Wasserstein distance", xlabel="Gradients")
    distance_axes.legend()
    figure.savefig(figure_path)
    return history


if __name__ == "__main__":
    main()
