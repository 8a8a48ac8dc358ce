"""The mathematics of the PyTorch optimizers."""

from itertools import islice

import numpy as np
import pytest
import torch
from torch.optim import SGD, Adam, AdamW, RMSprop
from torch_games import (
    BASE_CLASSES,
    SINGLE_CALL_CLASSES,
    WorstGroup,
    build_model_and_optimizer,
    build_parameter,
    flatten_weights,
    stack_weight_variants,
    take_step,
    train_model,
)

import halfstep as hs
import halfstep.torch as ht
from halfstep.torch import tensors

A = np.random.default_rng(0).normal(size=(3, 4))
START = np.array([0.3, -0.2, 0.1]), np.array([0.1, 0.2, 0.3, 0.4])


def compute_saddle_loss(x, y):
    return x @ torch.tensor(A) @ y + (x**4).sum() + 2 * x.sum() - y.exp().sum()


def evaluate_operator(point):
    x, y = point
    return A @ y + 4 * x**3 + 2, np.exp(y) - A.T @ x


def flatten_to_numpy(*parts):
    return np.concatenate([part.detach().numpy().ravel() for part in parts])


def assert_near(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-13)


@pytest.mark.parametrize(
    "domain", [(None, None), (hs.Box(-0.4, 1), hs.Simplex()), (hs.Ball(0.5), hs.NonNegative())]
)
@pytest.mark.parametrize("optimizer_class", BASE_CLASSES)
def test_matches_iterate_step_for_step(optimizer_class, domain):
    x, y = map(build_parameter, START)
    groups = [
        {"params": [x], "domain": domain[0]},
        {"params": [y], "domain": domain[1], "maximize": True},
    ]
    optimizer = optimizer_class(groups, 0.1, average="uniform")
    states = list(
        islice(
            hs.iterate(
                evaluate_operator,
                START,
                domain=domain,
                method=optimizer_class.method,
                step_size=0.1,
            ),
            31,
        )
    )
    for t in range(30):
        take_step(optimizer, lambda: compute_saddle_loss(x, y))
        expected_params = (
            states[t].base if optimizer_class is ht.ExtraGradient else states[t + 1].leading
        )
        assert_near(flatten_to_numpy(x, y), np.concatenate(expected_params))
        with optimizer.base_weights():
            assert_near(flatten_to_numpy(x, y), np.concatenate(states[t].base))
    mean = tuple(np.mean([state.leading[i] for state in states[:30]], axis=0) for i in (0, 1))
    with optimizer.averaged_weights():
        assert_near(flatten_to_numpy(x, y), np.concatenate(hs.Product(*domain).prox(mean)))


@pytest.mark.parametrize("domain", [hs.Ball(0.6), hs.Box(-0.25, 0.5), (hs.Ball(0.4), hs.Simplex())])
def test_group_is_projected_as_one_point(domain):
    start = hs.sets.resolve_domain(domain).prox(START)
    x, y = map(build_parameter, start)
    optimizer = ht.PastExtraGradient([x, y], 0.1, domain=domain)
    for state in islice(
        hs.iterate(evaluate_operator, start, domain=domain, method="peg", step_size=0.1), 20
    ):
        assert_near(flatten_to_numpy(x, y), np.concatenate(state.leading))
        x.grad, y.grad = map(
            torch.tensor, evaluate_operator((flatten_to_numpy(x), flatten_to_numpy(y)))
        )
        optimizer.step()


def test_set_with_axis_applies_to_each_tensor():
    tables = [build_parameter([[0.5, 0.5], [1.0, 0.0]]), build_parameter([[0.2, 0.3, 0.5]])]
    optimizer = ht.PastExtraAdam(tables, 0.1, domain=hs.Simplex(axis=1))
    for _ in range(20):
        take_step(optimizer, lambda: sum(table[:, 0].sum() for table in tables))
    assert_near(np.concatenate([flatten_to_numpy(table.sum(1)) for table in tables]), 1)
    assert_near(np.concatenate([flatten_to_numpy(table[:, 0]) for table in tables]), 0)


def test_past_gradient_starts_at_zero_and_extrapolation_uses_current_lr():
    x = build_parameter(1.0)
    optimizer = ht.PastExtraGradient([x], 0.1)
    take_step(optimizer, lambda: x**4 / 4)
    assert_near(x.item(), 0.8)
    optimizer.param_groups[0]["lr"] = 0.01
    take_step(optimizer, lambda: x**4 / 4)
    assert_near(x.item(), 0.9 - 2 * 0.01 * 0.8**3)


@pytest.mark.parametrize(
    ("inner", "options"),
    [
        (SGD, {"momentum": 0.5, "weight_decay": 0.1}),
        (Adam, {"amsgrad": True}),
        (AdamW, {"weight_decay": 0.3}),
        (RMSprop, {"centered": True}),
        (torch.optim.Adagrad, {}),
    ],
)
def test_inner_optimizer_updates_base_with_leading_gradient(inner, options):
    x, base = build_parameter(START[0]), build_parameter(START[0])
    optimizer = ht.PastExtraGradient([x], 0.05, inner, domain=hs.Box(-0.3, 0.3), **options)
    reference = inner([base], lr=0.05, **options)
    for _ in range(20):
        take_step(optimizer, lambda: compute_saddle_loss(x, torch.tensor(START[1])))
        before, base.grad = base.detach().clone(), x.grad
        reference.step()
        with torch.no_grad():
            update = base - before
            base.clamp_(-0.3, 0.3)
        assert_near(flatten_to_numpy(x), flatten_to_numpy((base + update).clamp(-0.3, 0.3)))


@pytest.mark.parametrize(("lr", "steps"), [(0.05, 1500), (0.01, 14_000)])
def test_past_extra_adam_converges_on_x_times_y(lr, steps):
    point = build_parameter([1.0, 1.0])
    optimizer = ht.PastExtraAdam([point], lr)
    for _ in range(steps):
        point.grad = point.detach().flip(0) * torch.tensor([1, -1])
        optimizer.step()
    assert point.norm() < 1e-2


@pytest.mark.parametrize(
    "options",
    [
        {"inner": Adam, "betas": (0.0, 0.999)},
        {"inner": Adam, "betas": (0.5, 0.9), "amsgrad": True},
        {"inner": RMSprop},
    ],
)
@pytest.mark.parametrize("optimizer_class", [ht.PastExtraGradient, ht.ExtraGradient])
@pytest.mark.parametrize(
    ("domain", "target", "expected"),
    [
        (hs.Simplex(), [2.5, 2.3, 1.0], [0.6, 0.4, 0]),
        (hs.Ball(1), [0.0, 4.8, 1.4], [0, 0.96, 0.28]),
    ],
)
def test_adaptive_inner_converges_on_coupling_set(
    optimizer_class, options, domain, target, expected
):
    x = build_parameter([0.2, 0.3, 0.5])
    optimizer = optimizer_class([x], 0.2, domain=domain, **options)
    for _ in range(120):
        take_step(optimizer, lambda: ((x - torch.tensor(target, dtype=x.dtype)) ** 2).sum())
    np.testing.assert_allclose(flatten_to_numpy(x), expected, atol=1e-4)


def test_past_extra_adam_solves_matrix_game():
    payoffs = torch.tensor([[2.0, -1.0], [-1.0, 1.0]], dtype=torch.float64)
    row, column = build_parameter([1.0, 0.0]), build_parameter([0.5, 0.5])
    groups = [{"params": [row], "maximize": True}, {"params": [column]}]
    optimizer = ht.PastExtraAdam(groups, 0.03, domain=hs.Simplex())
    for _ in range(500):
        take_step(optimizer, lambda: row @ payoffs @ column)
    np.testing.assert_allclose(flatten_to_numpy(row, column), [0.4, 0.6, 0.4, 0.6], atol=1e-4)


@pytest.mark.parametrize("optimizer_class", BASE_CLASSES)
def test_infeasible_start_is_projected_at_first_step(optimizer_class):
    x = build_parameter([5.0, -3.0])
    optimizer = optimizer_class([x], 0.1, domain=hs.Box(-1, 1))
    assert x.tolist() == [5, -3]
    take_step(optimizer, lambda: 0 * x.sum())
    assert x.tolist() == [1, -1]


def test_exponential_average_has_geometric_weights():
    model, optimizer = build_model_and_optimizer(ht.PastExtraGradient, average=0.8)
    iterates = [flatten_weights(model)] + [train_model(model, optimizer, [t]) for t in range(9)]
    train_model(model, optimizer, [9])
    expected = np.average(torch.stack(iterates), axis=0, weights=0.8 ** np.arange(10)[::-1])
    assert_near(stack_weight_variants(model, optimizer)[2], expected)


@pytest.mark.parametrize("optimizer_class", BASE_CLASSES)
def test_weight_contexts_do_not_affect_training(optimizer_class):
    reference, inspected = (
        build_model_and_optimizer(optimizer_class, torch.float32, average=0.9) for _ in range(2)
    )
    for t in range(10):
        stack_weight_variants(*inspected)
        assert torch.equal(train_model(*reference, [t]), train_model(*inspected, [t]))


def test_weight_contexts_reject_step_and_save_and_restore_after_error():
    model, optimizer = build_model_and_optimizer(average=0.9)
    before, state = train_model(model, optimizer, range(3)), optimizer.state_dict()
    for operation in (
        optimizer.step,
        optimizer.state_dict,
        optimizer.__getstate__,
        lambda: optimizer.load_state_dict(state),
        lambda: optimizer.averaged_weights().__enter__(),
    ):
        with pytest.raises(RuntimeError, match=r"inside base_weights"), optimizer.base_weights():
            operation()
        assert torch.equal(flatten_weights(model), before)
    with pytest.raises(ValueError, match="averaging is disabled"):
        build_model_and_optimizer()[1].averaged_weights()


def test_weight_contexts_clear_autocast_cache_and_restore_buffers():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    optimizer, batch = ht.PastExtraGradient(model.parameters(), 0.5), torch.eye(2)
    take_step(optimizer, lambda: model[0](batch).sum())
    with torch.autocast("cpu"):
        leading = model[0](batch)
        with optimizer.base_weights(model):
            assert (model[0](batch) > leading + 1).all()
            torch.optim.swa_utils.update_bn([batch], model)
        assert torch.equal(model[0](batch), leading)
    assert model[1].running_mean.tolist() == [0, 0]


@pytest.mark.parametrize("optimizer_class", [*SINGLE_CALL_CLASSES, ht.PastExtraAdam])
@pytest.mark.parametrize(("average", "copy_count"), [(None, 1), (0.9, 2)])
def test_buffer_count_beyond_inner_optimizer(optimizer_class, average, copy_count):
    x = build_parameter(np.ones(100))
    optimizer = optimizer_class([x], 0.1, average=average)
    take_step(optimizer, x.sum)
    buffers = [v for v in optimizer.state[x].values() if torch.is_tensor(v) and v.ndim]
    assert len(buffers) == copy_count + 2 * (optimizer_class is ht.PastExtraAdam)


@pytest.mark.parametrize("inner", [SGD, Adam])
@pytest.mark.parametrize("optimizer_class", SINGLE_CALL_CLASSES)
def test_batched_step_matches_unbatched(optimizer_class, inner, monkeypatch):
    def run_training():
        model = WorstGroup()
        groups = model.build_groups()
        groups[0]["domain"] = hs.Ball(0.5) if inner is Adam else None
        optimizer = optimizer_class(groups, 0.05, inner, average=0.9)
        train_model(model, optimizer, range(5))
        return stack_weight_variants(model, optimizer)

    unbatched_weights = run_training()
    monkeypatch.setattr(tensors, "CPU_BATCH_NUMEL", 4)
    assert torch.equal(run_training(), unbatched_weights)


def test_unknown_inner_optimizer_is_not_batched(monkeypatch):
    class NormalizedSGD(SGD):
        def step(self):
            torch.nn.utils.clip_grad_norm_(self.param_groups[0]["params"], 1.0)
            super().step()

    monkeypatch.setattr(tensors, "CPU_BATCH_NUMEL", 1)
    x, y = build_parameter([0.0]), build_parameter([0.0])
    take_step(ht.PastExtraGradient([x, y], 0.5, NormalizedSGD), lambda: 3 * x + 4 * y)
    assert flatten_to_numpy(x, y) == pytest.approx([-0.6, -0.8])


@pytest.mark.parametrize("optimizer_class", BASE_CLASSES)
def test_scalar_and_array_bounds_agree(optimizer_class):
    def run_training(box):
        model = WorstGroup()
        return train_model(model, optimizer_class(model.parameters(), 0.3, domain=box), range(8))

    assert_near(run_training(hs.Box(-0.1, 0.2)), run_training(hs.Box([-0.1], [0.2])))


def test_backward_assigns_each_group_its_loss_gradient():
    x, y, z, frozen = (
        build_parameter(1.0),
        build_parameter(2.0),
        build_parameter(3.0),
        torch.tensor(1.0),
    )
    optimizer = ht.PastExtraGradient([{"params": [p]} for p in (x, y, z, frozen)], 0.1)
    shared = x * y * z / 3
    ht.backward(optimizer, shared, -shared, None, shared)
    assert (x.grad, y.grad, z.grad) == (2, -1, None)
    shared = x * y * z / 3
    ht.backward(optimizer, shared, -shared, shared, None)
    assert_near(flatten_to_numpy(x.grad, y.grad, z.grad), [4, -2, 2 / 3])
    with pytest.raises(ValueError, match="each of the 4 groups, got 1"):
        ht.backward(optimizer, shared)
    with pytest.raises(TypeError, match="loss of group 0"):
        ht.backward(optimizer, 1.0, None, None, None)


def test_alternating_play_on_one_optimizer_equals_two_optimizers():
    x, y, u, v = (build_parameter(1.0) for _ in range(4))
    joint_optimizer = ht.PastExtraGradient([{"params": [x]}, {"params": [y]}], 0.1)
    first, second = ht.PastExtraGradient([u], 0.1), ht.PastExtraGradient([v], 0.1)
    for _ in range(5):
        for losses in (lambda: (x * y, None), lambda: (None, -x * y)):
            joint_optimizer.zero_grad()
            ht.backward(joint_optimizer, *losses())
            joint_optimizer.step()
        take_step(first, lambda: u * v)
        take_step(second, lambda: -u * v)
    assert (x, y) == (u, v)


@pytest.mark.parametrize(
    ("options", "group", "error", "pattern"),
    [
        ({"lr": float("nan")}, {}, ValueError, "lr must be"),
        ({}, {"lr": -1}, ValueError, "lr must be"),
        ({"average": 1}, {}, ValueError, "average must be"),
        ({}, {"average": True}, ValueError, "'uniform' or a decay"),
        ({"inner": torch.optim.LBFGS}, {}, TypeError, "one plain step"),
        ({"inner": "adam"}, {}, TypeError, "inner must be a class"),
        ({"differentiable": True}, {}, ValueError, "differentiable"),
        ({}, {"domain": hs.Simplex}, TypeError, r"write Simplex\(\)"),
        ({}, {"domain": hs.L1(1)}, TypeError, "add a penalty to the loss"),
        ({}, {"domain": hs.Box([0, 0, 0], 1)}, ValueError, r"shape \(3,\)"),
        ({"inner": torch.optim.Adamax}, {"domain": hs.Ball()}, ValueError, "only a Box"),
    ],
)
def test_invalid_options_are_rejected(options, group, error, pattern):
    with pytest.raises(error, match=pattern):
        ht.PastExtraGradient(
            [{"params": [build_parameter([1.0, 0.0])], **group}], **{"lr": 1, **options}
        )


def test_step_rejects_missing_closure_and_changed_domain():
    with pytest.raises(TypeError, match="needs a closure"):
        build_model_and_optimizer(ht.ExtraGradient)[1].step()
    _, optimizer = build_model_and_optimizer()
    optimizer.param_groups[0]["domain"] = hs.Ball()
    with pytest.raises(ValueError, match="domain is fixed"):
        optimizer.step()


@pytest.mark.parametrize("key", ["maximise", "Maximize", "minimize", "domian", "averaging"])
def test_misspelled_group_key_is_rejected_and_other_keys_are_kept(key):
    first, second = ({"params": [torch.zeros(1, requires_grad=True)]} for _ in range(2))
    with pytest.raises(ValueError, match=f"key '{key}' meant as"):
        ht.PastExtraAdam([{**first, key: True}])
    optimizer = ht.PastExtraAdam([{**first, "name": "critic", "max_lr": 1}])
    with pytest.raises(ValueError, match="meant as"):
        optimizer.add_param_group({**second, key: True})
    assert [group["name"] for group in optimizer.param_groups] == ["critic"]
