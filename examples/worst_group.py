"""Train a digit classifier for its worst class, when three of the ten classes are rare.

The data are the handwritten digits of Alpaydin and Kaynak (1998), which scikit-learn ships.
A second player puts weights, on a simplex, on the classes' losses.

Run: python examples/worst_group.py
"""

import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from torch.nn.functional import cross_entropy

import halfstep as hs
from halfstep.torch import PastExtraAdam

RARE_CLASSES = torch.tensor([3, 5, 8])


def load_imbalanced_digits():
    """Return the training and the test half. Training keeps a fifth of the rare classes."""
    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    images, indices = images.float() / 16, torch.arange(len(labels))
    is_test = indices % 2 == 1
    is_training = ~is_test & (~torch.isin(labels, RARE_CLASSES) | (indices % 5 == 0))
    return (images[is_training], labels[is_training]), (images[is_test], labels[is_test])


def compute_class_means(values, labels):
    return torch.zeros(10).index_add(0, labels, values) / labels.bincount()


def train_classifier(images, labels, step_count, *, robust):
    torch.manual_seed(0)
    model = torch.nn.Linear(64, 10)
    weights = (labels.bincount() / len(labels)).requires_grad_(robust)
    players = [
        {"params": model.parameters(), "weight_decay": 0.01},
        {"params": [weights], "maximize": True, "domain": hs.Simplex()},
    ]
    optimizer = PastExtraAdam(players, lr=0.01)
    # With a constant lr, Adam becomes intermittently unstable once the gradients are small.
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, step_count)
    for _ in range(step_count):
        losses = compute_class_means(cross_entropy(model(images), labels, reduction="none"), labels)
        optimizer.zero_grad()
        (weights @ losses).backward()
        optimizer.step()
        scheduler.step()
    return model, weights.detach(), losses.detach()


def main(step_count=2000, figure_path="worst-group.png"):
    training_set, (images, labels) = load_imbalanced_digits()
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    panels, results = figure.subplots(1, 3), {}
    for name, bar_offset in (("average loss", -0.2), ("worst class", 0.2)):
        model, weights, losses = train_classifier(
            *training_set, step_count, robust=name == "worst class"
        )
        errors = compute_class_means((model(images).argmax(dim=1) != labels).float(), labels)
        print(f"{name}: highest training loss {losses.max():.3f}, test error {errors.max():.1%}")
        results[name] = {"Weight": weights, "Training loss": losses, "Test error": errors}
        for axes, (title, values) in zip(panels, results[name].items(), strict=True):
            axes.bar(np.arange(10) + bar_offset, values.numpy(), width=0.4, label=name)
            axes.set(title=title, xlabel="Digit", xticks=range(10))
    panels[2].legend(title="Trained for")
    figure.savefig(figure_path)
    return results


if __name__ == "__main__":
    main()
