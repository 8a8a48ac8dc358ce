"""The optimizers satisfy the torch.optim contract, tested with the tools that rely on it."""

import copy
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch_games
from torch.distributed.checkpoint import state_dict as checkpoint
from torch.optim import lr_scheduler
from torch.testing import assert_close
from torch_games import (
    BASE_CLASSES,
    RUN_OPTIONS,
    SINGLE_CALL_CLASSES,
    WorstGroup,
    build_model_and_optimizer,
    build_parameter,
    flatten_weights,
    resume_run,
    save_runs,
    stack_weight_variants,
    take_step,
    train_model,
)

import halfstep as hs
import halfstep.torch as ht

ONE_GRADIENT_CLASSES = [*SINGLE_CALL_CLASSES, ht.PastExtraAdam]
ALL_CLASSES = [*BASE_CLASSES, ht.PastExtraAdam]


@pytest.mark.parametrize("optimizer_class", ONE_GRADIENT_CLASSES)
def test_grad_scaler_overflow_skips_batch(optimizer_class):
    model, optimizer = build_model_and_optimizer(optimizer_class, torch.float32, average="uniform")
    scaler = torch.amp.GradScaler("cpu", init_scale=65536)
    for t in range(6):
        optimizer.zero_grad()
        scaler.scale(model(model.build_batch(t))).backward()
        if t == 3:
            model.mix.grad[0] = torch.inf
        scaler.step(optimizer)
        scaler.update()
    reference = build_model_and_optimizer(optimizer_class, torch.float32, average="uniform")
    train_model(*reference, [0, 1, 2, 4, 5])
    assert scaler.get_scale() == 32768
    assert torch.equal(stack_weight_variants(model, optimizer), stack_weight_variants(*reference))


@pytest.mark.parametrize("optimizer_class", [ht.ExtraGradient, ht.PastExtraAdam])
def test_grad_scaler_with_closure_is_rejected(optimizer_class):
    model, optimizer = build_model_and_optimizer(optimizer_class, torch.float32)
    scaler, before = torch.amp.GradScaler("cpu"), flatten_weights(model)

    def closure():
        scaler.scale(model(model.build_batch(0))).backward()

    closure()
    with pytest.raises(RuntimeError, match="cannot unscale"):
        scaler.step(optimizer, closure)
    assert torch.equal(flatten_weights(model), before)


@pytest.mark.parametrize("optimizer_class", ALL_CLASSES)
def test_bfloat16_weights_and_autocast_approximate_float32(optimizer_class):
    # As with any optimizer, bfloat16 weights lose updates below 1/256 of their magnitude.
    lr = 0.02 if optimizer_class is ht.PastExtraAdam else 0.2
    start, expected = (
        flatten_weights(WorstGroup()),
        train_model(*build_model_and_optimizer(optimizer_class, torch.float32, lr), range(10)),
    )
    model, optimizer = build_model_and_optimizer(optimizer_class, torch.float32, lr)
    for t in range(10):
        take_step(optimizer, torch.autocast("cpu")(lambda t=t: model(model.build_batch(t))))
    for low_precision_weights in (
        flatten_weights(model),
        train_model(*build_model_and_optimizer(optimizer_class, torch.bfloat16, lr), range(10)),
    ):
        assert (low_precision_weights - expected).norm() < 0.1 * (start - expected).norm()


def test_bfloat16_average_accumulates_in_float32():
    x = build_parameter([1.0], torch.bfloat16)
    optimizer = ht.PastExtraGradient([x], 0.1, average="uniform")
    x.grad = torch.zeros_like(x)
    for value in [1.0] * 500 + [2.0] * 500:
        x.data.fill_(value)
        optimizer.step()
    with optimizer.averaged_weights():
        assert x.item() == 1.5


@pytest.mark.parametrize("optimizer_class", ONE_GRADIENT_CLASSES)
def test_gradient_accumulation_matches_full_batch(optimizer_class):
    model, optimizer = build_model_and_optimizer(optimizer_class)
    for t in range(6):
        optimizer.zero_grad()
        for half in model.build_batch(t).chunk(2):
            (model(half) / 2).backward()
        optimizer.step()
    assert_close(
        flatten_weights(model),
        train_model(*build_model_and_optimizer(optimizer_class), range(6)),
        rtol=0,
        atol=1e-12,
    )


def test_past_gradient_is_stored_after_clipping():
    x = build_parameter([0.0])
    optimizer = ht.PastExtraGradient([x], 0.1)
    for _ in range(3):
        optimizer.zero_grad()
        (100 * x).sum().backward()
        torch.nn.utils.clip_grad_norm_([x], 1.0)
        optimizer.step()
    assert x.item() == pytest.approx(-0.4)


@pytest.mark.parametrize("optimizer_class", ALL_CLASSES)
def test_result_is_independent_of_set_to_none(optimizer_class):
    weights_with_zeroed_grads = train_model(
        *build_model_and_optimizer(optimizer_class), range(5), set_to_none=False
    )
    assert torch.equal(
        weights_with_zeroed_grads,
        train_model(*build_model_and_optimizer(optimizer_class), range(5)),
    )


@pytest.mark.parametrize("optimizer_class", ALL_CLASSES)
def test_closure_is_called_once_per_gradient(optimizer_class):
    (model, optimizer), losses = build_model_and_optimizer(optimizer_class), []

    def closure():
        optimizer.zero_grad()
        losses.append(model(model.build_batch(0)))
        losses[-1].backward()
        return losses[-1]

    with torch.no_grad():
        assert optimizer.step(closure) is losses[0]
    assert len(losses) == (2 if optimizer_class is ht.ExtraGradient else 1)
    assert torch.equal(
        flatten_weights(model), train_model(*build_model_and_optimizer(optimizer_class), [0])
    )


@pytest.mark.parametrize("optimizer_class", ALL_CLASSES)
@pytest.mark.parametrize("domain", [None, hs.Box(-9, 9)])
def test_parameter_without_gradient_is_skipped(optimizer_class, domain):
    active, intermittent, unused, reference_param = (build_parameter([1.0]) for _ in range(4))
    optimizer, reference = (
        optimizer_class([active, intermittent, unused], 0.1, domain=domain),
        optimizer_class([reference_param], 0.1),
    )
    for has_gradient in (False, True, False, False, True):
        take_step(
            optimizer,
            lambda has_gradient=has_gradient: active**2 + (intermittent**2 if has_gradient else 0),
        )
        if has_gradient:
            take_step(reference, lambda: reference_param**2)
        assert_close(intermittent, reference_param)
    assert unused == 1
    assert unused not in optimizer.state


def test_coupling_set_updates_tensor_without_gradient():
    x, y = build_parameter([0.0]), build_parameter([1.0])
    optimizer = ht.PastExtraAdam([x, y], 0.1, domain=hs.Ball(1))
    for _ in range(100):
        take_step(optimizer, x.sum)
    assert (x.item(), y.item()) == pytest.approx((-1, 0), abs=1e-3)


@pytest.mark.parametrize("optimizer_class", SINGLE_CALL_CLASSES)
def test_external_edits_are_preserved_and_clearing_state_resets_lag(optimizer_class):
    x = build_parameter([5.0])
    optimizer = optimizer_class([x], 0.01)
    take_step(optimizer, x.sum)
    x.data.clamp_(max=1)
    take_step(optimizer, x.sum)
    assert x.item() == pytest.approx(0.99)
    optimizer.state.clear()
    x.data.zero_()
    take_step(optimizer, lambda: 0 * x.sum())
    assert x == 0


@pytest.mark.parametrize("optimizer_class", [ht.PastExtraGradient, ht.ExtraGradient])
def test_interrupted_step_preserves_base(optimizer_class):
    class InterruptibleSGD(torch.optim.SGD):
        should_interrupt = False

        def step(self):
            if self.should_interrupt:
                raise KeyboardInterrupt
            super().step()

    x = build_parameter([5.0])
    optimizer = optimizer_class([x], 0.5, InterruptibleSGD)
    take_step(optimizer, x.sum)
    InterruptibleSGD.should_interrupt = True
    with pytest.raises(KeyboardInterrupt):
        take_step(optimizer, x.sum)
    with optimizer.base_weights():
        assert x == 4.5


def test_fused_adam_matches_unfused_for_any_memory_layout():
    def run_steps(**options):
        strided, transposed = (torch.arange(12.0).reshape(3, 4) for _ in range(2))
        params = [
            torch.nn.Parameter(t) for t in (strided[:, ::2], transposed.T, torch.ones(2) * 1j)
        ]
        optimizer = ht.PastExtraAdam([{"params": [p]} for p in params], 0.1, **options)
        for t in range(3):
            for p in params:
                p.grad = torch_games.build_deterministic_tensor(*p.shape, seed=t, dtype=p.dtype)
            optimizer.step()
        return params, [group["fused"] for group in optimizer.param_groups]

    (params, fused), (expected, _) = run_steps(), run_steps(fused=False)
    assert fused == [None, True, None]
    assert_close(params, expected)


@pytest.mark.parametrize("lr", [0.1, torch.tensor(0.1, dtype=torch.float64)])
@pytest.mark.parametrize(
    "build_scheduler",
    [
        lambda optimizer: lr_scheduler.StepLR(optimizer, 2, 0.5),
        lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda t: t / 6),
        lambda optimizer: lr_scheduler.OneCycleLR(optimizer, 0.1, 7, cycle_momentum=False),
    ],
)
def test_scheduler_sets_lr_of_update_and_extrapolation(build_scheduler, lr):
    x, base, leading = build_parameter(1.0), 1.0, 1.0
    optimizer = ht.PastExtraGradient([x], copy.deepcopy(lr))
    scheduler = build_scheduler(optimizer)
    for _ in range(6):
        step_update = -float(scheduler.get_last_lr()[0]) * leading**3
        base, leading = base + step_update, base + 2 * step_update
        take_step(optimizer, lambda: x**4 / 4)
        scheduler.step()
        assert x.item() == pytest.approx(leading, rel=1e-12)


@pytest.mark.parametrize("optimizer_class", ALL_CLASSES)
def test_add_param_group_after_first_step(optimizer_class):
    x, added_param, reference_param = (
        build_parameter([1.0]),
        build_parameter([0.0]),
        build_parameter([0.0]),
    )
    optimizer = optimizer_class([x], 0.1)
    take_step(optimizer, x.sum)
    with pytest.raises(TypeError, match="domain"):
        optimizer.add_param_group({"params": [added_param], "domain": 3})
    options = {"maximize": True, "domain": hs.Box(0, 0.5), "lr": 0.2}
    group = {"params": [added_param], **options}
    optimizer.add_param_group(group)
    reference = optimizer_class([reference_param], **options)
    for _ in range(4):
        take_step(optimizer, lambda: x.sum() + added_param.sum())
        take_step(reference, reference_param.sum)
        assert added_param == reference_param
    assert added_param == 0.5
    assert group == {"params": [added_param], **options}


@pytest.mark.parametrize("copy_run", [copy.deepcopy, lambda run: pickle.loads(pickle.dumps(run))])
@pytest.mark.parametrize("name", RUN_OPTIONS)
def test_copied_optimizer_continues_independently(name, copy_run):
    run = build_model_and_optimizer(**RUN_OPTIONS[name])
    train_model(*run, range(3))
    copied_run = copy_run(run)
    train_model(*run, range(3, 6))
    train_model(*copied_run, range(3, 6))
    assert torch.equal(stack_weight_variants(*copied_run), stack_weight_variants(*run))


def test_saved_run_resumes_bit_identically_in_new_process(tmp_path):
    runs, paths = save_runs(RUN_OPTIONS), [tmp_path / "runs.pt", tmp_path / "ends.pt"]
    torch.save(runs, paths[0])
    subprocess.run([sys.executable, torch_games.__file__, *paths], check=True)
    final_weights = torch.load(paths[1], weights_only=True)
    for name, run in runs.items():
        assert torch.equal(final_weights[name], run["end"]), name


def test_format_1_still_loads():
    """The file was written by `save_runs` and represents users' files: never regenerate it."""
    runs = torch.load(
        Path(__file__).parents[1] / "stored/optimizers-format-1.pt", weights_only=True
    )
    assert len(runs) == 5
    for name, run in runs.items():
        assert_close(resume_run(name, run), run["end"], rtol=0, atol=1e-12)


def test_load_state_dict_does_not_alias_source():
    run = save_runs(["adam"])["adam"]
    assert torch.equal(resume_run("adam", run), resume_run("adam", run))


def test_incompatible_state_dict_is_rejected():
    model, optimizer = build_model_and_optimizer()
    train_model(model, optimizer, [0])
    newer_state, reshaped_state = (copy.deepcopy(optimizer.state_dict()) for _ in range(2))
    newer_state["param_groups"][0]["halfstep_format"] = 3
    reshaped_state["state"][0]["lag"] = torch.zeros(1)
    for pattern, state in {
        "upgrade halfstep": newer_state,
        r"shape \(1,\)": reshaped_state,
        "not saved by a halfstep": torch.optim.Adam(model.parameters()).state_dict(),
        "method rg": build_model_and_optimizer(ht.ReflectedGradient, inner=torch.optim.Adam)[
            1
        ].state_dict(),
        "inner SGD": build_model_and_optimizer(ht.PastExtraGradient)[1].state_dict(),
    }.items():
        with pytest.raises(ValueError, match=pattern):
            optimizer.load_state_dict(state)


@pytest.mark.parametrize("name", RUN_OPTIONS)
def test_distributed_checkpoint_init_step_only_allocates_state(name):
    run, (model, optimizer) = (
        save_runs([name])[name],
        build_model_and_optimizer(**RUN_OPTIONS[name]),
    )
    template = checkpoint.get_optimizer_state_dict(model, optimizer)
    assert [set(state) for state in template["state"].values()] == [
        set(state) for state in run["optimizer"]["state"].values()
    ]
    train_model(model, optimizer, range(10))
    assert torch.equal(stack_weight_variants(model, optimizer), run["end"])


@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
@pytest.mark.parametrize(
    "options",
    [
        {"lr": torch.tensor(0.02)},
        {"optimizer_class": ht.PastExtraGradient, "inner": torch.optim.RMSprop},
    ],
)
def test_compiled_model_and_step_match_eager_without_recompilation(options):
    def run_training(compile_):
        model, optimizer = build_model_and_optimizer(
            dtype=torch.float32, average=0.9, **copy.deepcopy(options)
        )
        scheduler = lr_scheduler.ExponentialLR(optimizer, 0.9)
        forward, update = compile_(model), compile_(lambda: optimizer.step())
        for t in range(6):
            with torch._dynamo.config.patch(error_on_recompile=t > 1):
                optimizer.zero_grad()
                forward(model.build_batch(t)).backward()
                update()
            scheduler.step()
        return stack_weight_variants(model, optimizer)

    torch.compiler.reset()
    assert_close(
        run_training(lambda f: torch.compile(f, backend="aot_eager")), run_training(lambda f: f)
    )


@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
def test_backward_supports_shared_compiled_graph_with_grad_scaler():
    def compute_gradients(compile_, scaler):
        model, optimizer = build_model_and_optimizer(dtype=torch.float32)
        losses = compile_(lambda batch: (model(batch).exp(), model(batch).sin()))
        first, second = scaler.scale(losses(model.build_batch(0)))
        ht.backward(optimizer, first, first, second)
        scaler.unscale_(optimizer)
        return [p.grad for p in model.parameters()]

    assert_close(
        compute_gradients(torch.compile(backend="aot_eager"), torch.amp.GradScaler("cpu")),
        compute_gradients(lambda f: f, torch.amp.GradScaler("cpu", enabled=False)),
    )


def test_named_parameters_and_sparse_gradients():
    def train_embedding(sparse):
        table = torch.nn.Embedding.from_pretrained(torch.eye(3), freeze=False, sparse=sparse)
        optimizer = ht.PastExtraGradient(table.named_parameters(), 0.1, domain=hs.Ball(axis=1))
        for row in (0, 2, 0):
            take_step(optimizer, lambda row=row: table(torch.tensor([row])).sum())
        assert optimizer.param_groups[0]["param_names"] == ["weight"]
        return table

    assert_close(train_embedding(True).weight, train_embedding(False).weight)
    table = train_embedding(True)
    with pytest.raises(RuntimeError, match="does not support sparse"):
        ht.PastExtraAdam(table.parameters()).step()


@pytest.mark.filterwarnings("ignore:::lightning")
@pytest.mark.parametrize("optimizer_class", [ht.PastExtraAdam, ht.ExtraGradient])
def test_lightning_trains_validates_and_resumes(optimizer_class, tmp_path):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.game = WorstGroup(torch.float32)

        def configure_optimizers(self):
            return optimizer_class(self.game.build_groups(), 0.02, average=0.9)

        def training_step(self, batch, index):
            return self.game(self.game.build_batch(self.global_step))

        def on_train_epoch_end(self):
            with self.optimizers().averaged_weights():
                self.averaged = flatten_weights(self.game)
                with pytest.raises(RuntimeError, match="inside averaged_weights"):
                    self.trainer.optimizers[0].state_dict()

    def fit_module(epochs, **options):
        disabled_options = dict.fromkeys(
            ["logger", "enable_checkpointing", "enable_progress_bar"], False
        )
        trainer = lightning.Trainer(
            max_epochs=epochs, accelerator="cpu", default_root_dir=tmp_path, **disabled_options
        )
        trainer.fit(Module(), [0, 1, 2], **options)
        return trainer

    fit_module(1).save_checkpoint(tmp_path / "run.ckpt")
    module = fit_module(2, ckpt_path=tmp_path / "run.ckpt", weights_only=True).lightning_module
    reference = build_model_and_optimizer(optimizer_class, torch.float32, average=0.9)
    assert torch.equal(flatten_weights(module.game), train_model(*reference, range(6)))
    assert torch.equal(module.averaged, stack_weight_variants(*reference)[2])


@pytest.mark.parametrize(("module", "extra"), [("torch", "torch"), ("optax", "jax")])
def test_missing_extra_error_quotes_install_command(module, extra):
    code = f"import sys; sys.modules['{module}'] = None; import halfstep.{module}"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert process.stderr.splitlines()[-1].startswith("ImportError")
    assert f'pip install ".[{extra}]"' in process.stderr
