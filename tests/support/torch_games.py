"""Small games for the tests of the PyTorch optimizers. Run as a script, it resumes saved runs."""

import copy
import sys

import torch

import halfstep as hs
import halfstep.torch as ht

SINGLE_CALL_CLASSES = [ht.PastExtraGradient, ht.ReflectedGradient, ht.OptimisticGradient]
BASE_CLASSES = [*SINGLE_CALL_CLASSES, ht.ExtraGradient]


def build_parameter(values, dtype=torch.float64):
    return torch.nn.Parameter(torch.tensor(values, dtype=dtype))


def build_deterministic_tensor(*shape, seed, dtype=torch.float64):
    """Return pseudo-random values that do not depend on PyTorch's random generator."""
    indices = torch.arange(torch.Size(shape).numel(), dtype=torch.float64)
    return torch.sin(seed + 1.7 * indices + 0.3 * indices**2).reshape(shape).to(dtype)


class WorstGroup(torch.nn.Module):
    """A small network, whose last layer is clipped, versus simplex weights on its three outputs."""

    def __init__(self, dtype=torch.float64):
        super().__init__()
        self.first, self.last = torch.nn.Linear(4, 5), torch.nn.Linear(5, 3)
        self.to(dtype)
        with torch.no_grad():
            for seed, p in enumerate(self.parameters()):
                p.copy_(0.25 * build_deterministic_tensor(*p.shape, seed=seed))
        self.mix = build_parameter([0.5, 0.25, 0.25], dtype)

    def forward(self, batch):
        errors = (self.last(self.first(batch).tanh()) - batch[:, :3]) ** 2
        return errors.mean(0) @ self.mix

    def build_batch(self, t):
        return build_deterministic_tensor(8, 4, seed=t).to(self.mix)

    def build_groups(self):
        return [
            {"params": self.first.parameters()},
            {"params": self.last.parameters(), "domain": hs.Box(-0.25, 0.25)},
            {"params": [self.mix], "maximize": True, "domain": hs.Simplex()},
        ]


def build_model_and_optimizer(
    optimizer_class=ht.PastExtraAdam, dtype=torch.float64, lr=0.02, **options
):
    model = WorstGroup(dtype)
    return model, optimizer_class(model.build_groups(), lr, **options)


def take_step(optimizer, compute_loss, set_to_none=True):
    def closure():
        optimizer.zero_grad(set_to_none)
        value = compute_loss()
        value.backward()
        return value

    if isinstance(optimizer, ht.ExtraGradient):
        optimizer.step(closure)
    else:
        closure()
        optimizer.step()


def train_model(model, optimizer, steps, **options):
    for t in steps:
        take_step(optimizer, lambda t=t: model(model.build_batch(t)), **options)
    return flatten_weights(model)


def flatten_weights(model):
    return torch.cat([p.detach().reshape(-1) for p in model.parameters()])


def stack_weight_variants(model, optimizer):
    """Return the live, the base and the averaged weights, one in each row."""
    with optimizer.base_weights():
        base = flatten_weights(model)
    with optimizer.averaged_weights():
        average = flatten_weights(model)
    return torch.stack([flatten_weights(model), base, average])


RUN_OPTIONS = {
    "peg": {"optimizer_class": ht.PastExtraGradient, "average": "uniform"},
    "rg": {"optimizer_class": ht.ReflectedGradient, "average": 0.9, "inner": torch.optim.RMSprop},
    "og": {"optimizer_class": ht.OptimisticGradient, "average": 0.9, "momentum": 0.5},
    "eg": {"optimizer_class": ht.ExtraGradient, "average": "uniform", "inner": torch.optim.AdamW},
    "adam": {"average": 0.9},
    "bfloat16": {"average": "uniform", "dtype": torch.bfloat16},
}


def save_runs(names):
    """Return each run's checkpoint after five steps, with its weights after five more."""
    runs = {}
    for name in names:
        model, optimizer = build_model_and_optimizer(**RUN_OPTIONS[name])
        train_model(model, optimizer, range(5))
        run = copy.deepcopy({"model": model.state_dict(), "optimizer": optimizer.state_dict()})
        train_model(model, optimizer, range(5, 10))
        runs[name] = {**run, "end": stack_weight_variants(model, optimizer)}
    return runs


def resume_run(name, run):
    options = {"optimizer_class": ht.PastExtraAdam, **RUN_OPTIONS[name]}
    model = WorstGroup(options.pop("dtype", torch.float64))
    model.load_state_dict(run["model"])  # the constructor below must not modify the weights
    optimizer = options.pop("optimizer_class")(model.build_groups(), 0.5, **options)
    optimizer.load_state_dict(run["optimizer"])
    train_model(model, optimizer, range(5, 10))
    return stack_weight_variants(model, optimizer)


if __name__ == "__main__":
    runs = torch.load(sys.argv[1], weights_only=True)
    torch.save({name: resume_run(name, run) for name, run in runs.items()}, sys.argv[2])
