"""A solve runs at full precision whatever PyTorch's modes are, and restores them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import halfstep as hs

torch = pytest.importorskip("torch")

SETTINGS = torch.backends, torch.backends.cuda.matmul, torch.backends.mkldnn.matmul
TIMEOUT = 30


@pytest.fixture(autouse=True)
def reset_precision():
    yield
    torch.set_float32_matmul_precision("highest")
    for setting in SETTINGS:
        setting.fp32_precision = "none"


def get_precisions():
    try:
        legacy_precision = torch.get_float32_matmul_precision()
    except RuntimeError:  # if only the newer settings were changed
        legacy_precision = None
    return [legacy_precision, *(setting.fp32_precision for setting in SETTINGS[1:])]


def test_autocast_does_not_reduce_accuracy():
    M, q = torch.diag(torch.tensor([3.0, 7.01])), (-torch.ones(2)).requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        results = hs.solve_lcp(M, q), hs.solve(lambda x: M @ x + q, torch.zeros(2))
        assert_allclose(hs.Affine(M)(torch.ones(2)), [3, 7.01], rtol=1e-6)
        for result in results:
            assert result.success, result.message
            assert_allclose(result.x.detach(), [1 / 3, 1 / 7.01], rtol=2e-4)
            assert_allclose(torch.autograd.grad(result.x.sum(), q)[0], -1 / M.diag(), rtol=1e-5)
        assert (M @ M).dtype == torch.bfloat16


@pytest.mark.parametrize(
    "reduce_precision",
    [
        lambda: torch.set_float32_matmul_precision("medium"),
        lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
        lambda: setattr(torch.backends.mkldnn.matmul, "fp32_precision", "bf16"),
        lambda: setattr(torch.backends, "fp32_precision", "tf32"),
    ],
)
def test_matmul_precision_is_overridden_and_restored_after_an_exception(reduce_precision):
    def evaluate(x):
        assert get_precisions() == ["highest", "ieee", "ieee"]
        assert not torch.backends.cuda.matmul.allow_tf32
        raise ZeroDivisionError

    reduce_precision()
    expected = get_precisions()
    with pytest.raises(ZeroDivisionError):
        hs.solve(evaluate, torch.zeros(2))
    assert get_precisions() == expected


def test_solve_that_ends_first_leaves_another_thread_at_full_precision():
    started, finished = threading.Event(), threading.Event()

    def evaluate_in_thread(x):
        started.set()
        assert finished.wait(TIMEOUT)
        assert torch.get_float32_matmul_precision() == "highest"
        return x - 1

    def evaluate_first(x):
        if not futures:
            futures.append(executor.submit(hs.solve, evaluate_in_thread, torch.zeros(1)))
            assert started.wait(TIMEOUT)
        return x - 1

    torch.set_float32_matmul_precision("medium")
    futures = []
    with ThreadPoolExecutor(1) as executor:
        hs.solve(evaluate_first, torch.zeros(1))
        finished.set()
        assert futures[0].result().success
    assert torch.get_float32_matmul_precision() == "medium"


@pytest.mark.parametrize(
    ("operator", "x0"),
    [
        (lambda x: x.bfloat16() - 1 / 3, torch.zeros(2)),
        (lambda x: {"u": x["u"].half() - 1 / 3}, {"u": torch.zeros(2)}),
        (lambda x: np.float16(x) - 1 / 3, np.zeros(2)),
        (hs.gradient(lambda x: ((x.half() - 1 / 3) ** 2).sum()), torch.zeros(2)),
    ],
)
def test_half_precision_value_is_rejected(operator, x0):
    with pytest.raises(TypeError, match=r"has dtype b?float16"):
        hs.solve(operator, x0)
