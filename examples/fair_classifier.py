"""Train a classifier that flags older and younger patients at nearly the same rate.

The data are the diabetes study of Efron, Hastie, Johnstone and Tibshirani (2004), which
scikit-learn ships. The task is to predict progression above the median. Each side of the
constraint has a multiplier, and the multipliers are a second player that stays at or above zero.

Run: python examples/fair_classifier.py
"""

import torch
from matplotlib.figure import Figure
from sklearn.datasets import load_diabetes
from torch.nn.functional import binary_cross_entropy_with_logits

import halfstep as hs
from halfstep.torch import PastExtraGradient

GAP_LIMIT = 0.02  # on the difference between the groups' mean predicted probabilities


def load_patients():
    features, progression = (torch.tensor(a).float() for a in load_diabetes(return_X_y=True))
    labels = (progression > progression.median()).float()
    return features / features.std(dim=0), labels, features[:, 0] > 0


def train_classifier(gap_limit, step_count):
    """Return the loss, the gap, the accuracy and the multiplier at each step."""
    features, labels, is_older = load_patients()
    torch.manual_seed(0)
    model = torch.nn.Linear(10, 1)
    multipliers = torch.zeros(2, requires_grad=True)
    players = [
        {"params": model.parameters()},
        {"params": [multipliers], "maximize": True, "domain": hs.NonNegative()},
    ]
    optimizer = PastExtraGradient(players, lr=0.3)
    history = []
    for _ in range(step_count):
        logits = model(features).squeeze(1)
        loss = binary_cross_entropy_with_logits(logits, labels)
        gap = logits[is_older].sigmoid().mean() - logits[~is_older].sigmoid().mean()
        optimizer.zero_grad()
        (loss + multipliers @ (torch.stack([gap, -gap]) - gap_limit)).backward()
        optimizer.step()
        accuracy = ((logits > 0) == labels).float().mean()
        history.append(torch.stack([loss, gap, accuracy, multipliers.max()]).detach())
    return torch.stack(history)


def main(step_count=5000, figure_path="fair-classifier.png"):
    runs = {
        "unconstrained": train_classifier(1.0, step_count),
        "constrained": train_classifier(GAP_LIMIT, step_count),
    }
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    panels = figure.subplots(1, 3)
    titles = {0: "Training loss", 1: "Older minus younger: mean prediction", 3: "Multiplier"}
    for name, history in runs.items():
        loss, gap, accuracy, _ = history[-1]
        print(f"{name}: gap {gap:.4f}, training loss {loss:.4f} and accuracy {accuracy:.1%}")
        for axes, (column, title) in zip(panels, titles.items(), strict=True):
            axes.semilogx(range(1, step_count + 1), history[:, column].numpy(), label=name)
            axes.set(title=title, xlabel="Steps")
    panels[1].axhspan(-GAP_LIMIT, GAP_LIMIT, color="0.9", label="allowed")
    panels[1].legend()
    figure.savefig(figure_path)
    return runs["constrained"][-1].tolist()


if __name__ == "__main__":
    main()
