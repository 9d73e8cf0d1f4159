import os

import pytest
import torch


@pytest.fixture(scope="session", autouse=True)
def require_gpu():
    if not torch.cuda.is_available():
        report = pytest.fail if os.environ.get("TREEEMBED_REQUIRE_GPU") else pytest.skip
        report("PyTorch has no CUDA device")
