"""A group's own inner optimizer, simplex centering, memory layouts, hooks and schedulers."""

import copy
import io
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.distributed.checkpoint import state_dict as checkpoint
from torch.optim import SGD, Adagrad, Adam, AdamW, RMSprop, lr_scheduler
from torch.testing import assert_close
from torch_games import (
    BASE_CLASSES,
    WorstGroup,
    build_model_and_optimizer,
    build_parameter,
    stack_weight_variants,
    take_step,
    train_model,
)

import halfstep as hs
import halfstep.torch as ht
from halfstep.torch import tensors


@pytest.mark.parametrize("optimizer_class", BASE_CLASSES)
def test_group_inner_matches_separate_optimizers(optimizer_class, monkeypatch):
    monkeypatch.setattr(tensors, "CPU_BATCH_NUMEL", 2)
    params, references = ([build_parameter([0.2, 0.3, 0.5]) for _ in range(4)] for _ in "12")
    groups = [
        {"params": params[:1], "inner": partial(SGD, momentum=0.5, weight_decay=0), "lr": 0.2},
        {"params": params[1:2]},
        {"params": params[2:3], "inner": RMSprop, "domain": hs.Simplex(), "maximize": False},
    ]
    shared_options = {"weight_decay": 0.1, "maximize": True}
    optimizer = optimizer_class(groups, 0.05, Adam, betas=(0.1, 0.9), **shared_options)
    optimizer.add_param_group({"params": params[3:], "inner": AdamW})
    separate_optimizers = [
        optimizer_class(references[:1], 0.2, SGD, momentum=0.5, maximize=True),
        optimizer_class(references[1:2], 0.05, Adam, betas=(0.1, 0.9), **shared_options),
        optimizer_class(references[2:3], 0.05, RMSprop, domain=hs.Simplex(), weight_decay=0.1),
        optimizer_class(references[3:], 0.05, AdamW, betas=(0.1, 0.9), **shared_options),
    ]
    for _ in range(5):
        take_step(optimizer, lambda: sum(p.sin().sum() for p in params))
        for p, separate_optimizer in zip(references, separate_optimizers, strict=True):
            take_step(separate_optimizer, lambda p=p: p.sin().sum())
    assert_close(params, references, rtol=0, atol=0)


def build_mixed_run(inners=(AdamW, Adagrad, SGD)):
    model = WorstGroup()
    groups = [{**g, "inner": inner} for g, inner in zip(model.build_groups(), inners, strict=True)]
    return model, ht.PastExtraAdam(groups, 0.02, weight_decay=0.1, average=0.9)


@pytest.mark.parametrize("inners", [(AdamW, Adagrad, SGD), (None, AdamW, SGD)])
def test_group_inner_resumes_from_file_and_from_copy(inners):
    run, resumed_run, file = build_mixed_run(inners), build_mixed_run(inners), io.BytesIO()
    train_model(*run, range(3))
    torch.save([part.state_dict() for part in run], file)
    file.seek(0)
    for part, state in zip(resumed_run, torch.load(file, weights_only=True), strict=True):
        part.load_state_dict(state)
    runs = [run, resumed_run, copy.deepcopy(run)]
    for each_run in runs:
        train_model(*each_run, range(3, 6))
        assert torch.equal(stack_weight_variants(*each_run), stack_weight_variants(*run))
    with pytest.raises(ValueError, match="inner SGD, but this optimizer has Adam"):
        build_mixed_run((*inners[:2], None))[1].load_state_dict(run[1].state_dict())


def test_distributed_checkpoint_allocates_state_of_every_inner():
    states = checkpoint.get_optimizer_state_dict(*build_mixed_run())["state"]
    assert {"exp_avg_sq", "lag"} <= states["first.weight"].keys()
    assert {"sum", "lag"} <= states["last.weight"].keys()


def test_invalid_group_inner_is_rejected():
    optimizer = ht.PastExtraAdam([build_parameter([1.0])])
    for options, error, pattern in [
        ({"inner": "sgd"}, TypeError, "inner must be a class"),
        ({"inner": torch.optim.LBFGS}, TypeError, "one plain step"),
        ({"inner": Adagrad, "domain": hs.Ball()}, ValueError, "only a Box"),
    ]:
        with pytest.raises(error, match=pattern):
            optimizer.add_param_group({"params": [build_parameter([1.0, 0.0])], **options})
    optimizer.param_groups[0]["inner"] = SGD
    with pytest.raises(ValueError, match="inner is fixed"):
        optimizer.step()


@pytest.mark.parametrize("domain", [hs.Simplex(), hs.Simplex(axis=1), hs.CappedSimplex(1, 0.4)])
@pytest.mark.parametrize("optimizer_class", BASE_CLASSES)
def test_constant_added_to_losses_does_not_change_simplex_iterates(optimizer_class, domain):
    def run_training(offset):
        x = build_parameter([[0.2, 0.3, 0.5], [0.1, 0.0, 0.9]])
        optimizer = optimizer_class([x], 0.05, Adam, domain=domain)
        for _ in range(10):
            take_step(optimizer, lambda: (x * (x + offset)).sum())
        assert x.grad.min() >= offset - 2  # the user's gradient is not centered
        return x

    assert_close(run_training(1000), run_training(0), rtol=0, atol=1e-9)


@pytest.mark.parametrize("optimizer_class", [ht.PastExtraGradient, ht.ExtraGradient])
@pytest.mark.parametrize("options", [{"inner": Adam, "amsgrad": True}, {"momentum": 0.5}])
def test_fused_kernel_follows_memory_format_change(optimizer_class, options):
    def run_training(fused):
        model = torch.nn.Module()
        model.weight = torch.nn.Parameter(torch.arange(24.0).reshape(2, 3, 2, 2))
        optimizer = optimizer_class(model.parameters(), 0.1, fused=fused, **options)
        for memory_format in [torch.contiguous_format, torch.channels_last] * 2:
            model.to(memory_format=memory_format)
            take_step(optimizer, lambda: model.weight.square().sum())
        model.weight.data = model.weight.data.repeat(1, 1, 1, 2)[..., :2]  # not dense
        take_step(optimizer, lambda: model.weight.square().sum())
        return model.weight

    assert_close(run_training(True), run_training(False))


def test_load_state_dict_hooks_apply_to_average_and_precede_validation():
    model, optimizer = build_model_and_optimizer(average=0.9)
    train_model(model, optimizer, range(2))
    saved_state = copy.deepcopy(optimizer.state_dict())

    def unwrap_state(_, wrapped_state):
        wrapped_state["run"]["state"][0]["average"].fill_(7)
        return wrapped_state["run"]

    optimizer.register_load_state_dict_pre_hook(unwrap_state)
    optimizer.register_load_state_dict_post_hook(
        lambda _: optimizer.state[model.first.bias]["average"].fill_(8)
    )
    optimizer.load_state_dict({"run": saved_state})
    with optimizer.averaged_weights():
        assert (model.first.weight == 7).all()
        assert (model.first.bias == 8).all()


@pytest.mark.parametrize("optimizer_class", [ht.PastExtraAdam, ht.PastExtraGradient])
@pytest.mark.parametrize(
    "build_scheduler",
    [
        partial(lr_scheduler.OneCycleLR, max_lr=0.1, total_steps=20),
        partial(lr_scheduler.CyclicLR, base_lr=0.01, max_lr=0.1),
    ],
)
def test_scheduler_cycles_momentum_only_if_group_has_it(optimizer_class, build_scheduler):
    def run_training(cycle_momentum, **options):
        model, optimizer = build_model_and_optimizer(optimizer_class, **options)
        scheduler = build_scheduler(optimizer, cycle_momentum=cycle_momentum)
        for t in range(4):
            final_weights = train_model(model, optimizer, [t])
            scheduler.step()
        return final_weights

    with pytest.warns(UserWarning, match="cycle_momentum=True is ignored"):
        assert torch.equal(run_training(True), run_training(False))
    options = {"betas": (0.5, 0.9)} if optimizer_class is ht.PastExtraAdam else {"momentum": 0.5}
    assert not torch.equal(run_training(True, **options), run_training(False, **options))


def build_elementwise_run(optimizer_class):
    """A run without matrix products, whose rounding would depend on the BLAS kernel."""
    model = torch.nn.ParameterList(build_parameter([0.2, 0.3, 0.5]) for _ in range(3))
    domains = [None, hs.Box(0, 0.4), hs.Simplex()]
    groups = [{"params": [p], "domain": domain} for p, domain in zip(model, domains, strict=True)]
    options = {} if optimizer_class is ht.PastExtraAdam else {"inner": RMSprop}
    return model, optimizer_class(groups, 0.01, average=0.9, **options)


def train_elementwise_run(model, optimizer):
    for _ in range(5):
        take_step(optimizer, lambda: sum((p * p + 3 * p).sum() for p in model))
    return stack_weight_variants(model, optimizer)


@pytest.mark.parametrize("optimizer_class", [*BASE_CLASSES, ht.PastExtraAdam])
def test_format_1_resumes_bit_identically(optimizer_class):
    """Release 0.1 wrote the file, after five steps and five more: never regenerate it."""
    path = Path(__file__).parents[1] / "stored/optimizers-elementwise-format-1.pt"
    stored_run = torch.load(path, weights_only=True)[optimizer_class.__name__]
    model, optimizer = build_elementwise_run(optimizer_class)
    model.load_state_dict(stored_run["model"])
    optimizer.load_state_dict(stored_run["optimizer"])
    assert torch.equal(train_elementwise_run(model, optimizer), stored_run["end"])
