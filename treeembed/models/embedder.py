"""Selection of the inference path for a model. PyTorch is imported only if that path needs it."""

from functools import lru_cache
from typing import Protocol

from treeembed.common.arrays import FloatArray
from treeembed.models.config import Model
from treeembed.models.cpu_embedder import CpuEmbedder
from treeembed.trees.forest import Forest


class Embedder(Protocol):
    def embed_forest(self, forest: Forest) -> FloatArray:
        """Return a vector per tree. It is thread-safe."""


def load_embedder(model: Model, prefers_gpu: bool = False) -> Embedder:
    """Return the fused CPU path if it supports `model`, and otherwise PyTorch on any device.

    Without attention, the transfer to a GPU and the import of PyTorch cost more than they save,
    except on a worker that has been assigned a GPU for a large job (`prefers_gpu`).
    """
    if not prefers_gpu and CpuEmbedder.is_supported(model):
        return CpuEmbedder(model)
    from treeembed.models.torch_embedder import TorchEmbedder

    return TorchEmbedder.from_model(model)


@lru_cache(maxsize=2)
def get_cached_embedder(model: Model) -> Embedder:
    return load_embedder(model)
