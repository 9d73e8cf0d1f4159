"""Arrays that are PyTorch tensors on a GPU, and NumPy arrays otherwise.

Importing PyTorch takes seconds, so this module imports it only on a host with a CUDA driver.
"""

import ctypes
import sys
from functools import cache
from typing import Any

import numpy as np

# A NumPy array or a PyTorch tensor.
Array = Any


@cache
def has_gpu() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    import torch

    return torch.cuda.is_available()


def get_namespace(array: Array) -> Any:
    """Return the module, `numpy` or `torch`, whose functions operate on `array`."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def to_gpu(array: np.ndarray) -> Array:
    import torch

    return torch.tensor(array, device="cuda")


def to_numpy(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def convert_dtype(array: Array, dtype: Any) -> Array:
    """Return `array` with `dtype`, without a copy if it has that type."""
    return get_namespace(array).asarray(array, dtype=dtype)
