"""PyTorch's implicit modes that would change a solve's result. PyTorch is never imported."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from .torch_transforms import is_transform_active

AUTOCAST_DEVICE_TYPES = "cpu", "cuda", "mps", "xpu"


def reject_forward_mode(value: Any) -> None:
    """Raise for a dual tensor, whose tangent a solve would silently drop."""
    torch = sys.modules.get("torch")
    if not (torch and isinstance(value, torch.Tensor)) or is_transform_active():
        return
    if torch.autograd.forward_ad.unpack_dual(value).tangent is not None:
        raise TypeError(
            "a solve depends on a dual tensor of torch.autograd.forward_ad, whose tangent it would "
            "drop. Use torch.func.jvp for a forward-mode derivative"
        )


@contextmanager
def use_full_torch_precision() -> Iterator[None]:
    """Disable autocast, and TF32 and bfloat16 in float32 products. It is also a decorator."""
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            for device_type in filter(torch.is_autocast_enabled, AUTOCAST_DEVICE_TYPES):
                stack.enter_context(torch.autocast(device_type, enabled=False))
            stack.callback(_PRECISION_OVERRIDE.release)
            _PRECISION_OVERRIDE.acquire(torch)
        yield


class _PrecisionOverride:
    """Unlike autocast these settings are process-wide, so the last solve to end restores them."""

    def __init__(self) -> None:
        self._lock, self._holder_count, self._restorers = threading.Lock(), 0, ExitStack()

    def acquire(self, torch: Any) -> None:
        with self._lock:
            self._holder_count += 1
            self._override_settings(torch)

    def release(self) -> None:
        with self._lock:
            self._holder_count -= 1
            if self._holder_count == 0:
                self._restorers.close()

    def _override_settings(self, torch: Any) -> None:
        backends, mkldnn, cudnn = torch.backends, torch.backends.mkldnn, torch.backends.cudnn
        uses_cudnn = torch.cuda.is_initialized()  # its default is TF32
        settings = [backends.cuda.matmul, mkldnn.matmul, mkldnn.conv, mkldnn.rnn]
        settings += [cudnn.conv, cudnn.rnn] if uses_cudnn else []
        precisions = [setting.fp32_precision for setting in settings]
        if {"ieee", "none"}.issuperset(precisions):
            return
        for setting, precision in zip(settings, precisions, strict=True):
            self._restorers.callback(_restore_precision, setting, precision)
        # PyTorch's older flags must agree with those settings. Reading one raises if it does not.
        with suppress(RuntimeError):
            precision = torch.get_float32_matmul_precision()
            self._restorers.callback(torch.set_float32_matmul_precision, precision)
        torch.set_float32_matmul_precision("highest")
        with suppress(RuntimeError):
            if uses_cudnn and cudnn.allow_tf32:
                self._restorers.callback(setattr, cudnn, "allow_tf32", True)
                cudnn.allow_tf32 = False
        for setting in settings:
            setting.fp32_precision = "ieee"


def _restore_precision(setting: Any, precision: str) -> None:
    # "none" inherits `torch.backends.fp32_precision`, which may have been the source.
    setting.fp32_precision = "none"
    if setting.fp32_precision != precision:
        setting.fp32_precision = precision


_PRECISION_OVERRIDE = _PrecisionOverride()
