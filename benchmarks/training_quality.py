"""Final error of each optimizer for the same gradient budget, seeds and learning-rate grid."""

import runpy
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from reporting import print_header, print_row, print_target
from scipy.optimize import minimize

import halfstep as hs

SEEDS, LEARNING_RATES, AVERAGE_DECAY = range(5), (0.001, 0.004, 0.016, 0.064, 0.256), 0.99


def load_example(name):
    return SimpleNamespace(**runpy.run_path(f"{Path(__file__).parents[1]}/examples/{name}.py"))


class RingTask:
    """The example's GAN, scored by its sliced Wasserstein distance."""

    gradient_count, domain = 4000, None

    def __init__(self):
        self.example = load_example("ring_gan")
        self.model_class = self.example.GAN

    def compute_scores(self, model):
        points = model.sample(5000)
        distance = self.example.compute_sliced_wasserstein(points)
        return distance, self.example.count_covered_modes(points)


class FairnessTask:
    """The example's classifier on batches of 64, scored against SciPy's solution."""

    gradient_count, domain = 2000, hs.NonNegative()

    def __init__(self):
        self.example = load_example("fair_classifier")
        self.patients = self.example.load_patients()
        self.features, self.labels, self.is_older = (t.numpy() for t in self.patients)
        constraints = {
            "type": "ineq",
            "fun": lambda w: self.example.GAP_LIMIT + self.compute_gap(w) * np.r_[1, -1],
        }
        self.optimal_loss = minimize(
            self.compute_loss, np.zeros(11), constraints=constraints, tol=1e-12
        ).fun
        self.model_class = self.build_lagrangian_class()

    def compute_loss(self, w):
        logits = self.features @ w[:-1] + w[-1]
        return np.mean(np.logaddexp(0, logits) - self.labels * logits)

    def compute_gap(self, w):
        probabilities = 1 / (1 + np.exp(-self.features @ w[:-1] - w[-1]))
        return probabilities[self.is_older].mean() - probabilities[~self.is_older].mean()

    def build_lagrangian_class(self):
        import torch

        features, labels, is_older = self.patients
        contrast = is_older / is_older.float().mean() - ~is_older / (~is_older).float().mean()
        limit = self.example.GAP_LIMIT

        class Lagrangian(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.linear = torch.nn.Linear(10, 1)
                self.multipliers = torch.nn.Parameter(torch.zeros(2))

            def build_groups(self):
                return [{"params": self.linear.parameters()}, {"params": [self.multipliers]}]

            def forward(self):
                batch = torch.randint(len(labels), (64,))
                logits = self.linear(features[batch]).squeeze(1)
                loss = (torch.nn.functional.softplus(logits) - labels[batch] * logits).mean()
                gap = (contrast[batch] * logits.sigmoid()).mean()
                value = loss + self.multipliers @ (torch.stack([gap, -gap]) - limit)
                return value, -value

        return Lagrangian

    def compute_scores(self, model):
        w = np.append(model.linear.weight.double(), model.linear.bias.double())
        return (
            abs(self.compute_loss(w) - self.optimal_loss)
            + max(0, abs(self.compute_gap(w)) - self.example.GAP_LIMIT),
        )


def build_optimizer_factories(domain):
    """Return, by name, functions from two players' groups and an lr to a list of optimizers."""
    from cooper.optim import ExtraAdam, nuPI
    from torch.optim import Adam

    from halfstep.torch import PastExtraAdam

    def build_joint_factory(optimizer_class, **options):
        return lambda first, second, lr: [optimizer_class([first, second], lr, **options)]

    build_nupi = partial(nuPI, Kp=1.0, Ki=1.0)
    factories = {
        "PastExtraAdam": lambda a, b, lr: [PastExtraAdam([a, {**b, "domain": domain}], lr)],
        "Adam (0.5, 0.9)": build_joint_factory(Adam, betas=(0.5, 0.9)),
        "Adam (0, 0.999)": build_joint_factory(Adam, betas=(0.0, 0.999)),
        "ExtraAdam (0.5, 0.9)": build_joint_factory(ExtraAdam, betas=(0.5, 0.9)),
        "ExtraAdam (0, 0.999)": build_joint_factory(ExtraAdam, betas=(0.0, 0.999)),
        "nuPI": lambda a, b, lr: [build_nupi([a], lr), build_nupi([b], lr)],
    }
    if domain:  # the use that nuPI is designed for
        factories["Adam, nuPI multipliers"] = lambda a, b, lr: [Adam([a], lr), build_nupi([b], lr)]
    return factories


def train_task(task, build_optimizers):
    """Return the scores, indexed by live or averaged weights, rate, seed and metric.

    All runs share one batched forward pass. A player's weights at one rate are a matrix with a row
    for each seed. Every update is elementwise, so the runs stay independent.
    """
    import torch
    from torch.func import functional_call, vmap
    from torch.nn.utils import parameters_to_vector, vector_to_parameters

    from halfstep.torch import backward

    initial_weights = []
    for seed in SEEDS:
        torch.manual_seed(seed)
        model = task.model_class()
        initial_weights.append(
            [parameters_to_vector(group["params"]) for group in model.build_groups()]
        )
    players = [
        [torch.stack(rows).detach().requires_grad_() for _ in LEARNING_RATES]
        for rows in zip(*initial_weights, strict=True)
    ]
    optimizers = [
        optimizer
        for first, second, lr in zip(*players, LEARNING_RATES, strict=True)
        for optimizer in build_optimizers({"params": [first]}, {"params": [second]}, lr)
    ]
    groups = SimpleNamespace(param_groups=[{"params": player} for player in players])
    player_params = [list(group["params"]) for group in model.build_groups()]
    names = {p: name for name, p in model.named_parameters()}

    def compute_losses(*vectors):
        weights = {
            names[p]: part.view(p.shape)
            for params, vector in zip(player_params, vectors, strict=True)
            for p, part in zip(params, vector.split([p.numel() for p in params]), strict=True)
        }
        return functional_call(model, weights)

    def get_live_weights():
        return torch.cat([torch.stack(player) for player in players], dim=-1).detach()

    averaged = get_live_weights()
    for gradient_index in range(task.gradient_count):
        values = vmap(compute_losses, randomness="different")(*map(torch.cat, players))
        backward(groups, *map(torch.sum, values))
        for optimizer in optimizers:
            is_extrapolation_step = gradient_index % 2 == 0 and hasattr(optimizer, "extrapolation")
            optimizer.extrapolation() if is_extrapolation_step else optimizer.step()
            optimizer.zero_grad()
        for multipliers in players[1] if task.domain else ():  # the peers have no `domain`
            multipliers.data.clamp_(min=0)
        averaged.lerp_(get_live_weights(), 1 - AVERAGE_DECAY)

    @torch.no_grad()
    def score_weights(vector):
        vector_to_parameters(vector, player_params[0] + player_params[1])
        return task.compute_scores(model)

    scores = [
        [list(map(score_weights, runs)) for runs in weights]
        for weights in (get_live_weights(), averaged)
    ]
    return np.nan_to_num(scores, nan=np.inf, posinf=np.inf)


def summarize_best_rate(scores):
    """Return the lowest median error and its table cell. The indices are rate, seed, metric."""
    best_index = np.median(scores[..., 0], axis=1).argmin()
    errors, *modes = scores[best_index].T
    lr = LEARNING_RATES[best_index]
    cell = f"{np.median(errors):.3g} ({errors.min():.2g} to {errors.max():.2g}) at {lr:g}"
    return np.median(errors), cell + "".join(f", {np.median(m):.0f} modes" for m in modes)


def compare_optimizers(task_class):
    task, results = task_class(), {}
    print_header(
        "Optimizer", *(f"Rate {lr:g}" for lr in LEARNING_RATES), "Best, live", "Best, averaged"
    )
    for name, build_optimizers in build_optimizer_factories(task.domain).items():
        live, averaged = train_task(task, build_optimizers)
        results[name], cells = zip(
            summarize_best_rate(live), summarize_best_rate(averaged), strict=True
        )
        print_row(name, *(f"{error:.3g}" for error in np.median(live[..., 0], axis=1)), *cells)
    halfstep_errors = results.pop("PastExtraAdam")
    for i, weights in enumerate(("live", "averaged")):
        best_peer = min(results, key=lambda name: results[name][i])
        error, peer_error = halfstep_errors[i], results[best_peer][i]
        measurement = f"{error:.3g}, against {peer_error:.3g} for {best_peer}"
        print_target(f"as good as every peer, {weights} weights", measurement, error <= peer_error)


BENCHMARKS = {
    "gan-quality": partial(compare_optimizers, RingTask),
    "fairness-quality": partial(compare_optimizers, FairnessTask),
}
