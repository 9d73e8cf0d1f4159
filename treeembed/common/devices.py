"""Selection of the PyTorch device, precision and thread count."""

import contextlib
import logging
import socket
from collections.abc import Iterator
from functools import cache

import torch
from llvmlite.binding import get_host_cpu_features

from treeembed.common.errors import TreeembedError
from treeembed.common.threads import get_core_count

_logger = logging.getLogger(__name__)


def select_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@cache
def require_cuda() -> None:
    """Raise `TreeembedError` unless PyTorch can run a kernel on a GPU in this process."""
    try:
        torch.ones(1, device="cuda").add(1).item()
    except (AssertionError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise TreeembedError(
            f"`gpus` is set, but PyTorch {torch.__version__} cannot use a GPU on "
            f"{socket.gethostname()}: {cause}"
        ) from None


@cache
def can_use_triton(device: torch.device) -> bool:
    """Return True if Triton can compile kernels for `device`, which needs a C compiler."""
    if device.type != "cuda" or torch.cuda.get_device_capability(device) < (8, 0):
        return False
    try:
        import triton

        triton.runtime.driver.active.get_current_target()
    except Exception as error:
        _logger.warning("Triton is unavailable, so PyTorch's slower kernels are used: %s", error)
        return False
    return True


@cache
def select_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if `device` supports it natively, else float32: emulation is slower."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = get_host_cpu_features().get("avx512bf16", False)
    return torch.bfloat16 if is_native else torch.float32


def enable_mixed_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, select_dtype(device) == torch.bfloat16)


@contextlib.contextmanager
def limit_torch_threads(task_count: int) -> Iterator[None]:
    """Limit PyTorch's threads so that `task_count` concurrent tasks share the cores evenly."""
    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(max(1, get_core_count() // max(task_count, 1)))
    try:
        yield
    finally:
        torch.set_num_threads(previous_thread_count)
