"""A step never synchronizes with the GPU. The last test approximates that check on a CPU."""

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from torch_games import (
    BASE_CLASSES,
    SINGLE_CALL_CLASSES,
    WorstGroup,
    build_deterministic_tensor,
    build_model_and_optimizer,
    stack_weight_variants,
    train_model,
)

import halfstep as hs
import halfstep.torch as ht

DOMAINS = [
    None,
    hs.Box(-0.1, 0.1),
    hs.Box([-0.1] * 4, None),
    hs.Simplex(),
    hs.CappedSimplex(1, 0.5, axis=1),
    hs.Ball(0.5, axis=0),
    hs.L1Ball(0.5),
]


def requires_gpu(test):
    skip = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
    return pytest.mark.gpu(skip(test))


def build_optimizer_with_gradient(optimizer_class, domain, device):
    x = build_deterministic_tensor(10, 4, seed=0).to(device).requires_grad_()
    x.grad = build_deterministic_tensor(10, 4, seed=1).to(device)
    return optimizer_class([x], 0.1, domain=domain, average=0.9)


@requires_gpu
def test_gpu_run_matches_cpu():
    for optimizer_class in (*BASE_CLASSES, ht.PastExtraAdam):
        model, reference = (
            WorstGroup().cuda(),
            build_model_and_optimizer(optimizer_class, average=0.9),
        )
        optimizer = optimizer_class(model.build_groups(), 0.02, average=0.9)
        train_model(model, optimizer, range(5))
        train_model(*reference, range(5))
        assert_close(
            stack_weight_variants(model, optimizer).cpu(), stack_weight_variants(*reference)
        )


@requires_gpu
def test_cpu_checkpoint_resumes_on_gpu():
    reference, model = build_model_and_optimizer(average=0.9), WorstGroup().cuda()
    optimizer = ht.PastExtraAdam(model.build_groups())
    train_model(*reference, range(3))
    model.load_state_dict(reference[0].state_dict())
    optimizer.load_state_dict(reference[1].state_dict())
    assert_close(
        train_model(model, optimizer, range(3, 6)).cpu(), train_model(*reference, range(3, 6))
    )


@requires_gpu
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_gpu_step_never_synchronizes():
    optimizer_classes = *SINGLE_CALL_CLASSES, ht.PastExtraAdam
    optimizers = [
        build_optimizer_with_gradient(optimizer_class, domain, "cuda")
        for optimizer_class in optimizer_classes
        for domain in DOMAINS
    ]
    torch.cuda.set_sync_debug_mode("error")
    try:
        for optimizer in optimizers * 3:
            optimizer.step()
        with pytest.raises(RuntimeError, match="synchroniz"):  # confirms the debug mode is active
            torch.ones((), device="cuda").item()
    finally:
        torch.cuda.set_sync_debug_mode("default")


class CallRecorder(TorchFunctionMode):
    def __init__(self):
        self.names = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.names.add(function.__name__.strip("_"))
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("domain", DOMAINS, ids=repr)
def test_step_makes_no_host_device_transfer(domain):
    host_reads = {
        "item",
        "bool",
        "int",
        "float",
        "index",
        "tolist",
        "numpy",
        "array",
        "cpu",
        "nonzero",
    }
    for optimizer_class in (*SINGLE_CALL_CLASSES, ht.PastExtraAdam):
        optimizer = build_optimizer_with_gradient(optimizer_class, domain, "cpu")
        with CallRecorder() as recorder:
            optimizer.step()
            optimizer.step()
        assert "foreach_copy" in recorder.names
        assert not recorder.names & {*host_reads, "tensor", "as_tensor", "asarray"}
